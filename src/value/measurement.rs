//! What one worker process reports about its runtime and its timed calls.

use indexmap::IndexMap;
use itertools::izip;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DoubtName, Notice, Traffic};

/// A process stops timing here, whatever its `duration`.
pub const MAX_SAMPLES: usize = 1_000_000;

/// Between a picosecond and a year, every figure derived from a time stays finite.
pub const POSSIBLE_MS: std::ops::Range<f64> = 1e-9..3.2e10;

/// What did the work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Runtime {
    /// Library names and their versions.
    #[serde(default)]
    pub versions: IndexMap<String, String>,
    /// How much of the graph a delegate or provider took.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    /// For a model that was quantised while it loaded: the size of its weights as they run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight_bytes: Option<u64>,
    /// What a reader needs to know to understand the figures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What could make the figures mislead. Each becomes the doubt `worker-warning`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What a built-in backend has to say. It is no part of the protocol of other workers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub notices: Vec<Notice>,
}

impl Runtime {
    pub fn of(library: &str, version: &str) -> Self {
        Self { versions: IndexMap::from([(library.into(), version.into())]), ..Self::default() }
    }

    pub fn with_note(mut self, note: &str) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Moves out all that the worker had to say. Only its author knows what a warning of its own
    /// means, so each is a doubt.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let mut notices = std::mem::take(&mut self.notices);
        for warning in self.warnings.drain(..) {
            notices.push(DoubtName::WorkerWarning.because(warning).into());
        }
        notices
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    pub accelerator: String,
    pub nodes: usize,
    pub total_nodes: usize,
}

/// The figures of one fresh worker process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Process {
    /// The wall time of each timed call, in order.
    pub samples_ms: Vec<f64>,
    pub load_ms: f64,
    /// CPU time over the timed calls, on all threads.
    pub cpu_ms: f64,
    /// `VmHWM` of the worker and its children, before outputs are serialised. For a server it is
    /// the server's, and absent unless `runner` started that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_rss_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_device_bytes: Option<u64>,
    /// The very first call, whether it was warm-up or timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_call_ms: Option<f64>,
    /// For `generate`: the time to the first token within each timed call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_token_ms: Vec<f64>,
    /// The cores that the worker could use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cores: Option<usize>,
    /// The worker's operating-system threads after the last timed call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<usize>,
    /// For `generate`: the mean number of new tokens in a timed call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work_per_call: Option<f64>,
    /// For a server: the requests, of which `samples_ms` has those that were answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Box<Traffic>>,
    /// Set by `runner`: processes of one group with the same round were measured together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round: Option<usize>,
    /// Set by `runner`: whether it took turns with the others of its round.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_turns: bool,
    /// Set by `runner`, where there is a speed golden.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probes: Option<Probes>,
    /// The worker's own figures.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub metrics: IndexMap<String, f64>,
}

impl Process {
    /// How many of its requests were whole and met its objective, if it has one.
    pub fn good_requests(&self) -> Option<usize> {
        let traffic = self.traffic.as_deref()?;
        let objective = traffic.objective?;
        let answers = izip!(
            0..,
            &self.first_token_ms,
            &traffic.tpot_ms,
            &self.samples_ms,
            &traffic.new_tokens
        );
        let good = answers.filter(|&(place, &first, &per_token, &whole, &tokens)| {
            objective.is_met([first, whole], per_token, tokens, traffic.uncounted == 0)
                && traffic.early_answers.binary_search(&place).is_err()
        });
        Some(good.count())
    }

    /// The mean work of a timed call over all of `processes`, where each has counted it.
    pub fn mean_work(processes: &[Self]) -> Option<f64> {
        let mut work = 0.0;
        let mut calls = 0.0;
        for process in processes {
            work += process.work_per_call? * process.samples_ms.len() as f64;
            calls += process.samples_ms.len() as f64;
        }
        Some(work / calls)
    }
}

/// How fast the machine itself was, between one process's turns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Probes {
    /// The time of a fixed loop of integer sums.
    pub integer_ms: f64,
    /// The time to read 128 MiB.
    pub memory_ms: f64,
    /// The share of its turns for which the process had to wait for a CPU.
    pub queued_share: f64,
}
