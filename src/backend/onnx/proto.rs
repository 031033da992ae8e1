//! The few parts of ONNX's protobuf messages that are read outside ONNX Runtime.
//! The tags are those of `onnx.proto`; fields that are not declared are skipped.

use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexSet;
use prost::Message;
use prost::bytes::Bytes;

// These are the codes of `TensorProto.DataType` that `Tensor::element` is compared with.
pub const FLOAT: i32 = 1;
const UINT8: i32 = 2;
const INT8: i32 = 3;
const UINT16: i32 = 4;
const INT16: i32 = 5;
const INT32: i32 = 6;
const INT64: i32 = 7;
const BOOL: i32 = 9;
pub const FLOAT16: i32 = 10;
pub const BFLOAT16: i32 = 16;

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
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub operator: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int64, repeated, tag = "8")]
    integers: Vec<i64>,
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
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub element: i32,
    /// Packed floats, which on the wire are their little-endian bytes.
    #[prost(bytes = "bytes", tag = "4")]
    pub float_data: Bytes,
    /// Packed varints, for every type of 32 bits or fewer but floats.
    #[prost(bytes = "bytes", tag = "5")]
    int32_data: Bytes,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw_data: Bytes,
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

impl Node {
    /// Its own inputs, and what the graphs inside it read.
    pub fn all_inputs(&self) -> Vec<String> {
        let graphs = self.attributes.iter().flat_map(|one| one.graph.iter().chain(&one.graphs));
        let inner = graphs.flat_map(|graph| &graph.nodes).flat_map(Self::all_inputs);
        self.inputs.iter().cloned().chain(inner).collect()
    }

    /// The first integer of the attribute that has this name.
    pub fn integer(&self, name: &str) -> Option<i64> {
        let attribute = self.attributes.iter().find(|attribute| attribute.name == name)?;
        attribute.integers.first().copied()
    }
}

impl Tensor {
    /// Its only element, if it is a scale or a zero point.
    pub fn scalar(&self) -> Option<f64> {
        if self.dims.iter().any(|&size| size != 1) {
            return None;
        }
        let raw = &self.raw_data[..];
        Some(match self.element {
            FLOAT => {
                f32::from_le_bytes(*raw.first_chunk().or(self.float_data.first_chunk())?).into()
            }
            UINT8 | INT8 | UINT16 | INT16 if raw.is_empty() => {
                (prost::encoding::decode_varint(&mut &self.int32_data[..]).ok()? as i32).into()
            }
            UINT8 => raw[0].into(),
            INT8 => raw[0].cast_signed().into(),
            UINT16 => u16::from_le_bytes(*raw.first_chunk()?).into(),
            INT16 => i16::from_le_bytes(*raw.first_chunk()?).into(),
            _ => return None,
        })
    }

    /// Whether this is a weight. A lone number is not, and nor is a shape or a mask, which is known
    /// by its type.
    pub fn is_weight(&self) -> bool {
        self.dims.iter().any(|&size| size > 1) && ![INT32, INT64, BOOL].contains(&self.element)
    }

    /// The `location`, `offset` or `length` of data that is kept in another file.
    pub fn external(&self, key: &str) -> Option<&str> {
        self.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    }
}

/// Reads and decodes a model file.
pub fn read(path: &Path) -> Result<Model> {
    Ok(read_with_bytes(path)?.0)
}

/// Like [`read`], and also returns the file's bytes. The model's tensors are slices of those, not
/// copies.
pub fn read_with_bytes(path: &Path) -> Result<(Model, Bytes)> {
    let bytes = read_bytes(path)?;
    let model = Model::decode(bytes.clone())
        .with_context(|| format!("{} is not an ONNX model, or is truncated", path.display()))?;
    Ok((model, bytes))
}

pub fn read_bytes(path: &Path) -> Result<Bytes> {
    Ok(std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?.into())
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
            for sparse in &graph.sparse_initializers {
                tensors.extend(&sparse.values);
                tensors.extend(&sparse.indices);
            }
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
