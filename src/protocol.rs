//! The messages between the parent and a worker: one [`Request`], then [`Event`]s, each a line
//! of JSON. `docs/workers.md` describes them for authors of workers.
//!
//! Any program can be a worker, so [`Reply`] takes nothing on trust.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machine::Machine;
use crate::value::Setup;
use crate::value::{MAX_SAMPLES, POSSIBLE_MS};
use crate::value::{Payload, Process, Runtime, Signature, Unavailable};

pub const VERSION: u32 = 1;

pub const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "runner worker request")]
pub struct Request {
    pub protocol: u32,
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
    /// For parity of `generate`: answer with `output`.
    Score(Score),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    pub data: Payload,
    pub prompt_tokens: Vec<u32>,
    /// The tokens to score, which follow the prompt.
    pub tokens: Vec<u32>,
    pub output_folder: PathBuf,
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
    Samples(Process),
    /// The task's output; `docs/workers.md` has each task's form.
    Output {
        output: Value,
    },
    Error {
        message: String,
        /// A library or device is missing: an optional model is skipped, not failed.
        #[serde(default)]
        unavailable: bool,
    },
}

/// How to start one worker, and the limits on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<String>,
    pub folder: PathBuf,
    pub env: Vec<(String, String)>,
    pub affinity: Option<Affinity>,
    pub timeout: Duration,
    /// Of resident memory. Address space is never capped: threads and mapped files reserve
    /// far more than they use.
    pub memory_limit: Option<u64>,
    /// A launcher may queue before its timeout starts, and is given time to cancel its job.
    pub is_launcher: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Affinity {
    /// This many of the usable CPUs.
    Count(usize),
    Cpus(Vec<usize>),
}

/// What `runner worker` gets behind a launcher, as `{"errand": …}`. Only `runner` reads or writes it.
#[derive(Serialize, Deserialize)]
pub struct Errand {
    /// A folder that it must be able to see.
    pub shared: Option<PathBuf>,
    pub worker: Option<(Launch, Request)>,
}

/// Its first line, after which come the worker's own.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub machine: Machine,
}

/// The events of one process, gathered.
#[derive(Default)]
pub struct Reply {
    signature: Option<Signature>,
    runtime: Option<Runtime>,
    process: Option<Process>,
    output: Option<Value>,
}

impl Reply {
    /// Takes one line, and returns its message if it is progress.
    pub fn take(&mut self, line: &[u8]) -> Result<Option<String>> {
        fn once<T>(slot: &mut Option<T>, value: T, name: &str) -> Result<Option<String>> {
            if slot.replace(value).is_some() {
                bail!("the worker sent `{name}` twice")
            } else {
                Ok(None)
            }
        }
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let event = serde_json::from_slice(line).map_err(|cause| {
            let start = String::from_utf8_lossy(&line[..line.len().min(200)]);
            anyhow::anyhow!(
                "the worker wrote a line that is not a JSON event ({cause}): {}\n\
                 help: keep stdout for the protocol, and print to stderr",
                start.trim_end()
            )
        })?;
        match event {
            Event::Signature(signature) => once(&mut self.signature, signature, "signature"),
            Event::Loaded(runtime) => once(&mut self.runtime, runtime, "loaded"),
            Event::Samples(process) => once(&mut self.process, process, "samples"),
            Event::Output { output } => once(&mut self.output, output, "output"),
            Event::Progress { message } => Ok(Some(message)),
            Event::Error { message, unavailable: true } => Err(Unavailable(message).into()),
            Event::Error { message, unavailable: false } => bail!(message),
        }
    }

    pub fn signature(self) -> Result<Signature> {
        self.signature.context("the worker ended without answering `describe` with a `signature`")
    }

    pub fn measured(mut self, asked: &Measure) -> Result<(Runtime, Process, Value)> {
        let runtime = self.runtime.take().context("the worker ended without a `loaded` event")?;
        let process = self.process.take().context("the worker ended without its `samples`")?;
        let count = process.samples_ms.len();
        if count == 0
            || count > MAX_SAMPLES
            || (asked.duration_ms.is_none() && count != asked.timed)
        {
            bail!(
                "the worker sent {count} samples, and {} were asked for",
                asked.duration_ms.map_or(asked.timed.to_string(), |_| "some".into())
            );
        }
        if let Some((index, ms)) =
            process.samples_ms.iter().enumerate().find(|(_, ms)| !POSSIBLE_MS.contains(*ms))
        {
            bail!(
                "the worker's sample {index} is {ms} ms, which is no possible time: it must be above 0"
            );
        }
        let first_tokens = &process.first_token_ms;
        let within_calls = first_tokens.len() == count
            && first_tokens
                .iter()
                .zip(&process.samples_ms)
                .all(|(first, call)| *first > 0.0 && first <= call);
        if !first_tokens.is_empty() && !within_calls {
            bail!("the worker's `first_token_ms` must have one time within each timed call");
        }
        let figures = IndexMap::from([("load_ms", process.load_ms), ("cpu_ms", process.cpu_ms)]);
        if let Some((name, ms)) = figures.iter().find(|(_, ms)| **ms < 0.0) {
            bail!("the worker's `{name}` is {ms}, and a time cannot be negative");
        }
        if process.peak_rss_bytes == 0 {
            bail!("the worker's `peak_rss_bytes` is 0, and every process has some memory");
        }
        if let Some(coverage) =
            runtime.coverage.as_ref().filter(|coverage| coverage.nodes > coverage.total_nodes)
        {
            bail!(
                "the worker's `coverage` has {} of {} nodes",
                coverage.nodes,
                coverage.total_nodes
            );
        }
        Ok((runtime, process, self.output()?))
    }

    pub fn output(self) -> Result<Value> {
        self.output
            .filter(|output| !output.is_null())
            .context("the worker ended without an `output`")
    }
}
