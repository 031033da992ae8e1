//! The few parts of ONNX's protobuf messages that are read outside ONNX Runtime.
//! The tags are those of `onnx.proto`; fields that are not declared are skipped.

use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexSet;
use prost::Message;

#[derive(Message)]
pub struct Model {
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = "25")]
    functions: Vec<Function>,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "15")]
    sparse_initializers: Vec<SparseTensor>,
}

#[derive(Message)]
struct Function {
    #[prost(message, repeated, tag = "7")]
    nodes: Vec<Node>,
}

#[derive(Message)]
pub struct Node {
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(message, optional, tag = "5")]
    pub tensor: Option<Tensor>,
    #[prost(message, optional, tag = "6")]
    graph: Option<Graph>,
    #[prost(message, repeated, tag = "10")]
    tensors: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    graphs: Vec<Graph>,
}

#[derive(Message)]
pub struct Tensor {
    #[prost(message, repeated, tag = "13")]
    external_data: Vec<Entry>,
}

#[derive(Message)]
struct SparseTensor {
    #[prost(message, optional, tag = "1")]
    values: Option<Tensor>,
    #[prost(message, optional, tag = "2")]
    indices: Option<Tensor>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

impl Tensor {
    /// `location`, `offset` or `length` of data that is kept in another file.
    pub fn external(&self, key: &str) -> Option<&str> {
        self.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    }
}

pub fn read(path: &Path) -> Result<Model> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Model::decode(prost::bytes::Bytes::from(bytes))
        .with_context(|| format!("{} is not an ONNX model, or is truncated", path.display()))
}

/// The files beside a model that hold its weights. A damaged model is left for the runtime
/// to refuse, so that it fails its cell and is not taken for a missing file.
pub fn external_files(path: &Path) -> Result<Vec<String>> {
    let model = read(path).unwrap_or_default();
    let mut graphs: Vec<&Graph> = model.graph.iter().collect();
    let mut nodes: Vec<&Node> =
        model.functions.iter().flat_map(|function| &function.nodes).collect();
    let mut tensors: Vec<&Tensor> = Vec::new();
    while !graphs.is_empty() || !nodes.is_empty() {
        for graph in graphs.drain(..) {
            nodes.extend(&graph.nodes);
            tensors.extend(&graph.initializers);
            tensors.extend(
                graph
                    .sparse_initializers
                    .iter()
                    .flat_map(|sparse| sparse.values.iter().chain(&sparse.indices)),
            );
        }
        for attribute in nodes.drain(..).flat_map(|node| &node.attributes) {
            tensors.extend(attribute.tensor.iter().chain(&attribute.tensors));
            graphs.extend(attribute.graph.iter().chain(&attribute.graphs));
        }
    }
    let names: IndexSet<&str> =
        tensors.iter().filter_map(|tensor| tensor.external("location")).collect();
    Ok(names.into_iter().map(Into::into).collect())
}
