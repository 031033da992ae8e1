//! A task's part in `runner init`. Start at [`Starter`].

use serde::Serialize;
use serde_json::Value;

use crate::value::Signature;

pub struct Starter {
    /// A template that extends `templates/init/spec.toml.j2`.
    pub template: &'static str,
    /// The ending and the content of a sample input, whose path the template gets as `sample`.
    pub sample: Option<(&'static str, &'static str)>,
    /// Works out what the template gets as `advice`.
    pub advise: fn(&[StarterModel]) -> Value,
}

impl Starter {
    /// A starter that is its template alone.
    pub fn plain(template: &'static str) -> Self {
        Self { template, sample: None, advise: |_| Value::Null }
    }
}

/// A model that `init` has recognised.
#[derive(Clone, Default, Serialize)]
pub struct StarterModel {
    pub name: String,
    pub task: &'static str,
    pub backend: &'static str,
    /// Its file, folder or repository.
    pub path: Option<String>,
    /// The name of a built-in vocabulary, which it has in place of a path.
    pub encoding: Option<&'static str>,
    pub is_folder: bool,
    pub is_for_edge_tpu: bool,
    /// The size of its file.
    pub bytes: u64,
    /// This is there if the task needs it, and the model could be loaded.
    #[serde(skip)]
    pub signature: Option<Signature>,
}
