//! The messages between the parent and a worker: one [`Request`], then [`Event`]s, each a line
//! of JSON. `docs/workers.md` describes them for authors of workers.

mod reply;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::value::{Payload, Process, Runtime, Setup, Signature, Table, Unavailable};
pub use reply::{Measurement, Notice, Reply};

pub const VERSION: u32 = 1;

pub const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "runner worker request")]
pub struct Request {
    pub protocol: u32,
    /// An offer: a worker whose `output` has `stays` too then reads another request, or null.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stays: bool,
    #[serde(flatten)]
    pub action: Action,
    #[serde(flatten)]
    pub setup: Setup,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Action {
    /// Answer with `signature`.
    Describe,
    /// Answer with `loaded`, `samples` and `output`.
    Measure(Measure),
    /// An untimed question of the task's own, such as `score`: answer with `output`.
    #[serde(untagged)]
    Ask(Question),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Measure {
    pub data: Payload,
    /// Untimed calls, made first.
    pub warmup: usize,
    /// Timed calls: exactly this many, or with `duration_ms`, at most this many.
    pub timed: usize,
    /// Stop after the first timed call that ends later than this.
    pub duration_ms: Option<f64>,
    /// An empty folder for the output's files.
    pub output_folder: PathBuf,
    /// An offer, which a worker accepts by sending `waiting` after its warm-up.
    #[serde(default)]
    pub turns: bool,
    /// Timed calls, counted from 0, whose outputs may be sent as `earlier_outputs`.
    #[serde(default)]
    pub checked_calls: Vec<usize>,
    /// For a server: whether a limit on `error_rate` lets some requests fail.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tolerates_errors: bool,
    /// Counts the cell's processes. A search for a load draws other arrivals in each.
    #[serde(default)]
    pub round: usize,
}

/// The parent's answer to `waiting`.
#[derive(Serialize, Deserialize)]
pub struct Turn {
    /// The share of its timed calls that the worker should have made before it waits again.
    /// With none, it sends its `samples` and `output`.
    pub until: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// The share of the timed calls, or of `duration_ms`, that is done: from 0 to 1.
    pub done: f64,
    /// About how long all timed calls will take, if that is known.
    pub total_ms: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    #[schemars(extend("not" = { "enum": ["describe", "measure"] }))]
    pub action: String,
    pub data: Payload,
    #[serde(flatten)]
    pub arguments: Table,
    /// An empty folder for the answer's files.
    pub output_folder: PathBuf,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "lowercase")]
#[schemars(title = "runner worker event")]
pub enum Event {
    /// The model's inputs and outputs. With no inputs, the spec alone shapes the tensors.
    Signature(Signature),
    Loaded(Runtime),
    /// Optional, and never from within the timed calls.
    Progress {
        message: String,
    },
    /// Only where `turns` was offered. The worker then reads a line: `{"until": share or null}`.
    Waiting(Waiting),
    Samples(Process),
    /// The task's output; `docs/workers.md` has each task's form.
    Output {
        output: Value,
        /// The outputs of the `checked_calls`, each in the same form.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        earlier_outputs: Vec<Value>,
        /// The files of code that the worker ran. `--resume` repeats a process if one has changed.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        code: Vec<PathBuf>,
        /// Whether it can stay for further requests to the same model, and takes items with a `count`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        stays: bool,
    },
    Error {
        message: String,
        /// A library or device is missing: an optional model is skipped, not failed.
        #[serde(default)]
        unavailable: bool,
    },
}

impl From<&anyhow::Error> for Event {
    fn from(error: &anyhow::Error) -> Self {
        Self::Error { message: format!("{error:#}"), unavailable: error.is::<Unavailable>() }
    }
}
