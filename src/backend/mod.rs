//! What does the work: the registry, and what each [`Backend`] provides.
//!
//! A backend's keys are always compiled, so that every build reads every spec; only its
//! `load` depends on a cargo feature.

mod candle;
pub mod external;
mod onnx;
mod tflite;
mod tiktoken;
mod tokenizers;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::spec::{Keys, NativeLibrary, Problem, Table, TaskName, Want};
use crate::task::{self, Engine};
use crate::value::Runtime;

pub const ALL: &[Backend] = &[
    tflite::BACKEND,
    onnx::BACKEND,
    tiktoken::BACKEND,
    tokenizers::BACKEND,
    candle::FOR_GENERATE,
    candle::FOR_SPEECH,
    external::BACKEND,
];

pub fn find(name: &str, task: TaskName) -> Option<&'static Backend> {
    ALL.iter().find(|backend| backend.name == name && backend.tasks.contains(&task))
}

pub struct Backend {
    pub name: &'static str,
    pub tasks: &'static [TaskName],
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    /// Validates a model's keys, and says what it needs. Opens nothing.
    pub needs: fn(&Keys) -> Result<Needs, Problem>,
    pub loader: Loader,
}

#[derive(Clone, Copy)]
pub enum Loader {
    /// Runs inside `runner worker`.
    BuiltIn(fn(&Setup) -> Result<(Engine, Runtime)>),
    /// Left out of this build, for want of the named cargo feature.
    #[allow(dead_code, reason = "a build with every feature has none")]
    Missing(&'static str),
    /// The user's own program.
    External,
}

#[derive(Default)]
pub struct Needs {
    pub wants: Vec<Want>,
    /// Fetched as the file `library`, unless one of `wants` has that name.
    pub library: Option<&'static NativeLibrary>,
    pub options: Table,
    /// Empty for a built-in backend.
    pub command: Vec<String>,
    /// The model whose input tensors this one gets.
    pub like: Option<String>,
    /// Shown when a worker dies of a signal.
    pub crash_help: Option<&'static str>,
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
    fn file(&self, name: &str) -> Result<&Path> {
        self.files
            .get(name)
            .map(PathBuf::as_path)
            .with_context(|| format!("the request has no file `{name}`"))
    }

    fn options<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(T::deserialize(&self.options)?)
    }
}

/// The named keys of a model, to travel as [`Setup::options`].
fn options(keys: &Keys, names: &[&str]) -> Table {
    names.iter().filter_map(|&name| Some((name.into(), keys.table().get(name)?.clone()))).collect()
}

const EVERY_TASK: &[TaskName] = &task::ALL;
