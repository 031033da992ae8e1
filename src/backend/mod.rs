//! What does the work: the registry, and what each [`Backend`] provides.
//!
//! A backend's keys are always compiled, so that every build reads every spec; only its
//! `load` depends on a cargo feature.

mod candle;
pub mod external;
pub mod onnx;
pub mod openai;
mod recognise;
pub mod tflite;
mod tiktoken;
mod tokenizers;

use anyhow::Result;
use indexmap::IndexMap;
use schemars::{Schema, SchemaGenerator};
use serde::Serialize;

use crate::spec::{Form, Keys, NativeLibrary, Problem, Source, Table, Want};
use crate::task::Engine;
use crate::value::{Runtime, Setup};
pub use recognise::{FILE_ENDINGS, built_in_models, is_server, recognise, served_models};

pub const ALL: &[Backend] = &[
    tflite::BACKEND,
    onnx::BACKEND,
    tiktoken::BACKEND,
    tokenizers::BACKEND,
    candle::FOR_GENERATE,
    candle::FOR_SPEECH,
    openai::BACKEND,
    external::BACKEND,
];

/// The backend of this name that can do the task.
pub fn find(name: &str, task: &str) -> Option<&'static Backend> {
    ALL.iter().find(|backend| backend.name == name && backend.can_do(task))
}

pub struct Backend {
    pub name: &'static str,
    /// The tasks that it has code for. A user's own program can do any.
    tasks: &'static [&'static str],
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    /// Validates a model's keys, and says what it needs. Opens nothing.
    pub needs: fn(&Keys) -> Result<Needs, Problem>,
    pub loader: Loader,
}

impl Backend {
    pub fn can_do(&self, task: &str) -> bool {
        self.is_external() || self.tasks.contains(&task)
    }

    /// Whether the user's own program is the worker.
    pub fn is_external(&self) -> bool {
        matches!(self.loader, Loader::External)
    }
}

/// A model that is ready for its task, and what runs it.
pub type Loaded = (Box<dyn Engine>, Runtime);

#[derive(Clone, Copy)]
pub enum Loader {
    /// Runs inside `runner worker`.
    BuiltIn(fn(&Setup) -> Result<Loaded>),
    /// Left out of this build, for want of the named cargo feature.
    #[allow(dead_code, reason = "a build with every feature has none")]
    Missing(&'static str),
    /// The user's own program.
    External,
}

/// The [`Loader`] of a backend whose `load` is compiled only with a cargo feature.
macro_rules! built_in {
    ($feature:literal, $load:path) => {{
        #[cfg(feature = $feature)]
        let loader = $crate::backend::Loader::BuiltIn($load);
        #[cfg(not(feature = $feature))]
        let loader = $crate::backend::Loader::Missing($feature);
        loader
    }};
}
use built_in;

#[derive(Default)]
pub struct Needs {
    pub wants: Vec<Want>,
    /// Which of those is the model, if the files beside it say how runner must feed it.
    pub model: Option<&'static str>,
    /// Fetched as the file `library`, unless one of `wants` has that name.
    pub library: Option<&'static NativeLibrary>,
    pub options: Table,
    /// The user's own program, if there is one: a worker, or a server.
    pub command: Vec<String>,
    /// Variables for its worker. The model's own `env` wins over them.
    pub env: &'static [(&'static str, &'static str)],
    /// The model whose input tensors this one gets.
    pub like: Option<String>,
    /// Shown when a worker dies of a signal.
    pub crash_help: Option<&'static str>,
    /// This is there if the model sits behind a server.
    pub server: Option<ServerNeeds>,
}

/// What a server's worker takes from the environment, which no report may show.
pub struct ServerNeeds {
    pub url: String,
    pub key_variable: Option<String>,
}

/// The entries of a model's `files`, each under the name that the spec gives it.
fn named_files(keys: &Keys, files: IndexMap<String, Source>, form: Form) -> Vec<Want> {
    let wants = files.into_iter().map(|(name, source)| {
        let want = Want::new(keys, &["files", &name], source, form);
        Want { name, ..want }
    });
    wants.collect()
}

/// A backend's own keys, as they travel to its worker in [`Setup::options`].
fn options(keys: &impl Serialize) -> Table {
    serde_json::to_value(keys).and_then(serde_json::from_value).expect("keys are a table")
}
