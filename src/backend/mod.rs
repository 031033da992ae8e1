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

use anyhow::Result;
use schemars::{Schema, SchemaGenerator};

use crate::spec::{Keys, NativeLibrary, Problem, Table, TaskName, Want};
use crate::task::{self, Engine};
use crate::value::{Runtime, Setup};
pub use candle::ARCHITECTURES;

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

/// The named keys of a model, to travel as [`Setup::options`].
fn options(keys: &Keys, names: &[&str]) -> Table {
    names.iter().filter_map(|&name| Some((name.into(), keys.table().get(name)?.clone()))).collect()
}

const EVERY_TASK: &[TaskName] = &task::ALL;
