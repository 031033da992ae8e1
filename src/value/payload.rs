//! Each task's input and output as they travel between the parent and a worker.
//!
//! Bulk data is in files of raw little-endian values, which any language can read.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Dtype, Quantization, Real, Tensor};

/// What the parent prepared for the task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Payload {
    /// Timed calls cycle through the items.
    Infer {
        items: Vec<InputItem>,
    },
    Tokenize(Corpus),
    Generate(Prompt),
    Speech(super::Speech),
}

/// A prompt and the task's settings, with their defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    pub prompt: String,
    pub max_new_tokens: usize,
    pub max_length: Option<usize>,
    pub truncate: Option<usize>,
    pub temperature: f64,
    pub top_p: f64,
    pub ignore_eos: bool,
    pub chat: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Corpus {
    /// The documents in UTF-8, with nothing between them.
    pub text: PathBuf,
    /// The offset at which each document ends, as u64.
    pub ends: PathBuf,
    pub documents: usize,
    pub bytes: u64,
    /// Null and empty documents, which are not in `text`.
    pub skipped: u64,
}

/// A worker's output for `tokenize`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RawTokenization {
    /// Every document's ids in order, as u32.
    pub ids: PathBuf,
    /// How many ids each document has, as u32.
    pub lengths: PathBuf,
}

/// A worker's answer to `score`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RawScores {
    /// `[tokens, vocabulary]`, or only the given tokens' as `[tokens]`; null if it cannot score.
    pub logprobs: Option<RawTensor>,
}

/// Reads a file's content as u32.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InputItem {
    /// The file's name within a folder or glob; empty for a lone input.
    pub name: String,
    pub tensors: Vec<RawTensor>,
}

/// A worker's output for `infer`: the output tensors of each item, in the items' order.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RawInference {
    pub items: Vec<Vec<RawTensor>>,
}

/// A tensor whose row-major elements are in the file at `path`, or else in `values`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RawTensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<Real>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
}

impl RawTensor {
    pub fn write(name: &str, tensor: &Tensor, path: PathBuf) -> Result<Self> {
        fs::write(&path, tensor.bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        let (dtype, shape) = (tensor.dtype(), tensor.shape().into());
        Ok(Self {
            name: name.into(),
            dtype,
            shape,
            path: Some(path),
            values: None,
            quantization: None,
        })
    }

    pub fn read(&self) -> Result<Tensor> {
        let read = || match (&self.path, &self.values) {
            (Some(path), None) => {
                let unreadable = || format!("cannot read {}", path.display());
                let size = fs::metadata(path).with_context(unreadable)?.len();
                let expected = self.dtype.bytes_for(&self.shape)?;
                if size != expected as u64 {
                    bail!(
                        "{} of shape {:?} has {expected} bytes, not {size}",
                        self.dtype,
                        self.shape
                    );
                }
                let bytes =
                    if size == 0 { Vec::new() } else { fs::read(path).with_context(unreadable)? };
                Tensor::new(self.dtype, self.shape.clone(), bytes)
            }
            (None, Some(values)) => Tensor::from_exact_values(
                self.dtype,
                self.shape.clone(),
                values.iter().map(|real| real.0),
            ),
            _ => bail!("it needs one of `path` and `values`"),
        };
        read().with_context(|| format!("tensor `{}`", self.name))
    }
}
