//! What a worker needs to load a model.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub type Table = serde_json::Map<String, serde_json::Value>;

/// What a worker needs to load a model.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Setup {
    pub task: String,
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
    /// The path of a file that the backend asked for.
    pub fn file(&self, name: &str) -> Result<&Path> {
        self.files
            .get(name)
            .map(PathBuf::as_path)
            .with_context(|| format!("the request has no file `{name}`"))
    }

    /// Reads `options` as the backend's own type.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(T::deserialize(&self.options)?)
    }
}
