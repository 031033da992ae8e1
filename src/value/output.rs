//! Each task's output, as reports hold it. Start at [`Output`].
//!
//! Bulk data appears by its sha256 only; the bytes are in [`super::Blobs`].

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Dtype, Quantization, Real};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Output {
    Infer(Inference),
    Tokenize(Tokenization),
    Generate(Generation),
    Speech(super::SpeechTokens),
}

impl Output {
    /// The sha256 of each piece of its bulk.
    pub fn blobs(&self) -> Vec<&String> {
        match self {
            Self::Infer(inference) => inference
                .each_item()
                .into_iter()
                .flat_map(|(_, tensors)| tensors)
                .map(|tensor| &tensor.sha256)
                .collect(),
            Self::Tokenize(encoded) => vec![&encoded.sha256, &encoded.lengths_sha256],
            Self::Generate(_) | Self::Speech(_) => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inference {
    /// Of the first item, where there are several.
    pub tensors: Vec<TensorDigest>,
    /// The five best classes, where an output is one row of scores.
    pub top: Vec<Class>,
    /// One output for each file of a folder or glob.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
}

impl Inference {
    /// Each item's name and tensors. A lone input is one item with no name.
    pub fn each_item(&self) -> Vec<(&str, &[TensorDigest])> {
        match self.items.as_slice() {
            [] => vec![("", &self.tensors)],
            items => {
                items.iter().map(|item| (item.name.as_str(), item.tensors.as_slice())).collect()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    pub name: String,
    pub tensors: Vec<TensorDigest>,
    pub top: Vec<Class>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TensorDigest {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Of the raw bytes, row-major, as the model gave them.
    pub sha256: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Class {
    pub index: usize,
    pub label: Option<String>,
    /// A real value, also where the tensor is quantised.
    pub score: Real,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tokenization {
    pub documents: usize,
    pub bytes: u64,
    pub tokens: u64,
    /// Null and empty documents.
    pub skipped: u64,
    /// Of all ids, in order, as little-endian u32.
    pub sha256: String,
    /// Of each document's number of ids, likewise.
    pub lengths_sha256: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Generation {
    #[serde(default)]
    pub prompt_tokens: Vec<u32>,
    pub generated_tokens: Vec<u32>,
    /// The model's own for each new token, before temperature. Empty if a worker gives none.
    #[serde(default)]
    pub logprobs: Vec<Real>,
    #[serde(default)]
    pub generated_text: String,
    /// For each greedy token, by how much its log-probability led the next best.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub margins: Vec<Real>,
}
