//! A task's part in `runner init`. Start at [`Starter`].

use std::path::PathBuf;

use serde::Serialize;
use serde_json::Value;

use super::FoundFile;
use crate::value::Signature;

pub struct Starter {
    /// A template that extends `templates/init/spec.toml.j2`.
    pub template: &'static str,
    /// The ending and the content of a sample input, whose path the template gets as `sample`.
    pub sample: Option<(&'static str, &'static str)>,
    /// Works out what the template gets as `advice`. Its `notes` are also said to the user.
    pub advise: fn(&[StarterModel], Option<&StarterData>) -> Value,
    /// The names of files to look for beside each model. `{stem}` stands for the model's own.
    pub companions: &'static [&'static [&'static str]],
    /// The endings of each kind of data that `--data` may name.
    pub data_endings: &'static [&'static [&'static str]],
    /// Whether it takes `--truth`, and a pair of columns.
    pub scores: bool,
    pub takes_prompts: bool,
}

impl Starter {
    /// A starter that is its template alone.
    pub fn plain(template: &'static str) -> Self {
        Self {
            template,
            sample: None,
            advise: |_, _| Value::Null,
            companions: &[],
            data_endings: &[],
            scores: false,
            takes_prompts: false,
        }
    }
}

/// A model that `init` has recognised.
#[derive(Clone, Default, Serialize)]
pub struct StarterModel {
    pub name: String,
    pub task: &'static str,
    pub backend: &'static str,
    /// For the backend `worker`: which of those that runner carries.
    pub builtin: Option<&'static str>,
    /// Its file, folder or repository.
    pub path: Option<String>,
    /// The name of a built-in vocabulary, which it has in place of a path.
    pub encoding: Option<&'static str>,
    /// For a server, whose address is its `path`: the name that requests give.
    pub served_as: Option<String>,
    pub api_key_env: Option<String>,
    pub is_folder: bool,
    pub is_for_edge_tpu: bool,
    /// The size of its file.
    pub bytes: u64,
    /// This is there if the task needs it, and the model could be loaded.
    #[serde(skip)]
    pub signature: Option<Signature>,
    #[serde(skip)]
    pub companions: Vec<Companion>,
}

/// A file that was found beside a model.
#[derive(Clone)]
pub struct Companion {
    /// Its entry in [`Starter::companions`].
    pub pattern: &'static str,
    /// What a spec should call it.
    pub source: String,
    pub path: PathBuf,
}

/// What `--data` names.
#[derive(Serialize)]
pub struct StarterData {
    pub path: String,
    /// How many items it has at least.
    pub count: usize,
    /// The column of a corpus, or the two of a pair. Plain text has none.
    pub columns: Vec<String>,
    pub truth: Option<String>,
    /// The column of a question's choices.
    pub choices: Option<String>,
    pub are_prompts: bool,
    pub kind: DataKind,
    /// Where `path` has queries: the documents that they search.
    pub documents: Option<String>,
    /// The standard deviation of a table's truth, if that is of numbers.
    pub truth_spread: Option<f64>,
    #[serde(skip)]
    pub files: Vec<FoundFile>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DataKind {
    Pictures,
    /// Pictures whose truth is masks.
    Masked,
    Audio,
    Text,
    Table,
}

impl StarterData {
    pub fn has_pictures(&self) -> bool {
        matches!(self.kind, DataKind::Pictures | DataKind::Masked)
    }
}
