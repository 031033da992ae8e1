//! The tasks by name, and what a worker needs to load a model for one.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub type Table = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TaskName {
    Infer,
    Tokenize,
    Generate,
    SpeechTokens,
}

impl TaskName {
    /// The metric that speed-ups compare.
    pub fn throughput(self) -> &'static str {
        match self {
            Self::Infer => "fps",
            Self::Tokenize => "mb_per_s",
            Self::Generate => "tokens_per_s",
            Self::SpeechTokens => "audio_s_per_s",
        }
    }
}

impl fmt::Display for TaskName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a worker needs to load a model.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Setup {
    pub task: TaskName,
    pub backend: String,
    pub threads: usize,
    /// For the `worker` backend, the model's `options`.
    pub options: Table,
    /// Absolute paths by name. For the `worker` backend, the model's `files`.
    pub files: IndexMap<String, PathBuf>,
    /// The input's keys and the task's settings, with each file as an absolute path.
    pub input: Table,
    pub seed: u64,
}

impl Setup {
    pub fn file(&self, name: &str) -> Result<&Path> {
        self.files
            .get(name)
            .map(PathBuf::as_path)
            .with_context(|| format!("the request has no file `{name}`"))
    }

    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(T::deserialize(&self.options)?)
    }
}
