//! A classifier's maps and string labels, as plain tensors. Start at [`Classes`].
//!
//! scikit-learn's converters give a map from class to score for each row, and the best class by
//! its name. A map becomes a row of scores, and a name its index. Those no longer say what the
//! classes were, so the output [`FINGERPRINT`] does: other classes never compare as equal.

use std::collections::HashMap;

use anyhow::{Context, Result};
use itertools::Itertools;
use ort::value::{DynMapValueType, DynValue, Outlet, TensorElementType as Element, ValueType};
use prost::Message;
use prost::bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::value::{Dim, Dtype, Tensor, TensorInfo};

pub const FINGERPRINT: &str = "class_keys";
/// It has a bit in each element, so that no tolerance which passes anything sound can bridge two.
/// And it is no single row, which would be taken for scores.
const FINGERPRINT_SHAPE: [usize; 2] = [8, 8];

/// Every element of these operators' outputs is one of their first input's.
const PASSING_ON: [&str; 8] = [
    "Identity",
    "Cast",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Gather",
    "ArrayFeatureExtractor",
];

/// The outputs of a model that are maps or labels, and whose classes its graph lists.
#[derive(Default)]
pub struct Classes(Vec<ClassOutput>);

pub struct ClassOutput {
    pub info: TensorInfo,
    form: Form,
    /// The class of each column, or of each index.
    keys: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    MapsByInteger,
    MapsByString,
    Labels,
}

impl Form {
    fn of(outlet: &Outlet) -> Option<Self> {
        match outlet.dtype() {
            ValueType::Tensor { ty: Element::String, .. } => Some(Self::Labels),
            ValueType::Sequence(inner) => match **inner {
                ValueType::Map { key: Element::Int64, value: Element::Float32 } => {
                    Some(Self::MapsByInteger)
                }
                ValueType::Map { key: Element::String, value: Element::Float32 } => {
                    Some(Self::MapsByString)
                }
                _ => None,
            },
            _ => None,
        }
    }
}

impl Classes {
    /// `read_model` gives the model's bytes. Loading is timed, so few models are read again.
    pub fn find(outlets: &[Outlet], read_model: impl FnOnce() -> Result<Bytes>) -> Result<Self> {
        if outlets.iter().all(|outlet| Form::of(outlet).is_none()) {
            return Ok(Self::default());
        }
        // A file in the runtime's own format is no protobuf, and its outputs stay uncompared.
        let Some(graph) = Model::decode(read_model()?).ok().and_then(|model| model.graph) else {
            return Ok(Self::default());
        };
        let mut outputs =
            outlets.iter().filter_map(|outlet| ClassOutput::find(outlet, &graph)).collect_vec();
        // A label's index must be that of its column in the maps.
        let maps = outputs.iter().filter(|output| output.form == Form::MapsByString);
        let columns = maps.map(|output| output.keys.clone()).collect_vec();
        for output in outputs.iter_mut().filter(|output| output.form == Form::Labels) {
            let sorted = output.keys.iter().cloned().sorted().dedup().collect_vec();
            if columns.contains(&sorted) {
                output.keys = sorted;
            }
        }
        Ok(Self(outputs))
    }

    pub fn output(&self, name: &str) -> Option<&ClassOutput> {
        self.0.iter().find(|output| output.info.name == name)
    }

    /// The classes in the order of the scores, if all outputs have the same.
    pub fn names(&self) -> Option<&[String]> {
        self.0.iter().map(|output| &output.keys[..]).all_equal_value().ok()
    }

    /// Whether a string label is given as its index among [`Self::names`].
    pub fn has_indexed_labels(&self) -> bool {
        self.0.iter().any(|output| output.form == Form::Labels)
    }

    /// There is none for the classes 0, 1, 2, …, which any row of scores has.
    pub fn fingerprint(&self) -> Result<Option<(TensorInfo, Tensor)>> {
        let are_indices = |output: &ClassOutput| {
            output.form == Form::MapsByInteger
                && output.keys.iter().enumerate().all(|(index, key)| *key == index.to_string())
        };
        if self.0.iter().all(are_indices) {
            return Ok(None);
        }
        // A model has the same one with and without its maps.
        let lists = match self.names() {
            Some(names) => vec![names],
            None => self.0.iter().map(|output| &output.keys[..]).collect(),
        };
        let hash = Sha256::digest(serde_json::to_vec(&lists)?);
        let bits = (0..FINGERPRINT_SHAPE.iter().product())
            .map(|at: usize| f64::from((hash[at / 8] >> (at % 8)) & 1));
        let tensor = Tensor::from_values(Dtype::Int32, FINGERPRINT_SHAPE.into(), bits)?;
        let shape = FINGERPRINT_SHAPE.map(Dim::Fixed).into();
        Ok(Some((info(FINGERPRINT, Dtype::Int32, shape), tensor)))
    }
}

impl ClassOutput {
    fn find(outlet: &Outlet, graph: &Graph) -> Option<Self> {
        let form = Form::of(outlet)?;
        let listed = graph.classes_of(outlet.name())?;
        // A map has no order of its own, so two that list their keys otherwise are still equal.
        let keys = match form {
            Form::MapsByInteger => {
                listed.integers.iter().sorted().dedup().map(i64::to_string).collect_vec()
            }
            Form::MapsByString => texts(&listed.strings)?.into_iter().sorted().dedup().collect(),
            Form::Labels => texts(&listed.strings)?,
        };
        if keys.is_empty() {
            return None;
        }
        let open = || Dim::Open(String::new());
        let info = match outlet.dtype() {
            ValueType::Tensor { shape, .. } => {
                let dims = shape.iter().map(|&size| size.try_into().map_or(open(), Dim::Fixed));
                info(outlet.name(), Dtype::Int64, dims.collect())
            }
            _ => info(outlet.name(), Dtype::Float32, vec![open(), Dim::Fixed(keys.len())]),
        };
        Some(Self { info, form, keys })
    }

    pub fn tensor(&self, value: &DynValue) -> Result<Tensor> {
        if self.form == Form::Labels { self.indices(value) } else { self.scores(value) }
    }

    fn indices(&self, value: &DynValue) -> Result<Tensor> {
        let (shape, labels) = value.try_extract_strings()?;
        let places: HashMap<&String, u32> = self.keys.iter().zip(0..).collect();
        let mut indices = Vec::new();
        for label in &labels {
            let index = places.get(label).with_context(|| {
                format!("`{}` has {label:?}, which is none of the graph's classes", self.info.name)
            })?;
            indices.push(f64::from(*index));
        }
        let shape = shape.iter().map(|&size| usize::try_from(size)).try_collect()?;
        Tensor::from_values(Dtype::Int64, shape, indices.into_iter())
    }

    fn scores(&self, value: &DynValue) -> Result<Tensor> {
        let maps = value.try_extract_sequence::<DynMapValueType>()?;
        let mut bytes = Vec::new();
        for map in &maps {
            let scores: HashMap<String, f32> = if self.form == Form::MapsByString {
                map.try_extract_map()?
            } else {
                let pairs = map.try_extract_key_values::<i64, f32>()?;
                pairs.into_iter().map(|(key, score)| (key.to_string(), score)).collect()
            };
            for key in &self.keys {
                let score = scores.get(key).with_context(|| {
                    format!("`{}` has no score for the class {key:?}", self.info.name)
                })?;
                bytes.extend(score.to_le_bytes());
            }
        }
        Tensor::new(Dtype::Float32, vec![maps.len(), self.keys.len()], bytes)
    }
}

fn info(name: &str, dtype: Dtype, shape: Vec<Dim>) -> TensorInfo {
    TensorInfo { name: name.into(), alias: None, partner: None, dtype, shape, quantization: None }
}

fn texts(strings: &[Bytes]) -> Option<Vec<String>> {
    strings.iter().map(|bytes| String::from_utf8(bytes.to_vec()).ok()).collect()
}

// These are leaner than the messages of `proto`. A forest's attributes have millions of elements,
// and decoding them would count in the time and memory of loading.

#[derive(Message)]
struct Model {
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    initializers: Vec<Strings>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    outputs: Vec<String>,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    attributes: Vec<Bytes>,
}

/// A `TensorProto`.
#[derive(Message)]
struct Strings {
    #[prost(bytes = "bytes", repeated, tag = "6")]
    strings: Vec<Bytes>,
    #[prost(string, tag = "8")]
    name: String,
}

/// An `AttributeProto`, for its name alone.
#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

/// An `AttributeProto` that lists classes.
#[derive(Message)]
struct Listed {
    #[prost(int64, repeated, tag = "8")]
    integers: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "9")]
    strings: Vec<Bytes>,
}

impl Graph {
    /// Follows a value back to the node or the constant that lists its classes.
    fn classes_of<'a>(&'a self, mut name: &'a str) -> Option<Listed> {
        // The runtime has accepted the graph, so it has no circle.
        while let Some(node) =
            self.nodes.iter().find(|node| node.outputs.iter().any(|own| own == name))
        {
            if !PASSING_ON.contains(&node.operator.as_str()) {
                return node.classes();
            }
            name = node.inputs.first()?;
        }
        let constant = self.initializers.iter().find(|constant| constant.name == name)?;
        Some(Listed { integers: Vec::new(), strings: constant.strings.clone() })
    }
}

impl Node {
    fn classes(&self) -> Option<Listed> {
        let lists = self.attributes.iter().filter(|attribute| {
            Named::decode(&attribute[..]).is_ok_and(|named| named.name.starts_with("classlabels_"))
        });
        lists
            .filter_map(|attribute| Listed::decode(attribute.clone()).ok())
            .find(|listed| !listed.integers.is_empty() || !listed.strings.is_empty())
    }
}
