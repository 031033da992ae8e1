//! What one process saw of a server under load. Start at [`Traffic`].

use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The timed requests of one process. Its lists, like the process's own `samples_ms`, have an
/// entry for each request that was answered, so a failure never counts as a fast answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub load: Load,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objective: Option<Objective>,
    /// Where the load was searched for. The requests here are then those that confirmed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Bracket>,
    /// From the start of the load to the end of its last request, without the waits between turns.
    pub wall_ms: f64,
    pub new_tokens: Vec<usize>,
    /// The time per token after the first; null where an answer's chunks do not tell it.
    pub tpot_ms: Vec<Option<f64>>,
    /// The sum over the answered requests, as far as the server told.
    pub prompt_tokens: usize,
    /// How many of those the server had cached; null if it does not tell.
    pub cached_tokens: Option<usize>,
    /// The answers to a prompt that the server had been sent before.
    #[serde(default)]
    pub repeated: usize,
    /// The answers whose tokens all came at once.
    #[serde(default)]
    pub in_one_piece: usize,
    /// The answers that came with no `usage`. For those, `new_tokens` counts chunks.
    pub uncounted: usize,
    /// The answers that ended early, although the server was told to ignore end tokens.
    pub ended_early: usize,
    /// The place of each of those in the lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub early_answers: Vec<usize>,
    /// The chunks of text that the client took in.
    pub chunks: usize,
    /// The mean time by which a request was sent after it was due.
    pub late_ms: f64,
    pub errors: Vec<FaultCount>,
    /// Those of the warm-up, and of the requests that check answers.
    pub untimed_errors: Vec<FaultCount>,
    /// The timed requests that were asked again alone.
    pub rechecked: usize,
    /// How many of those had another answer then.
    pub differed: usize,
}

/// Where one process found a server's capacity to lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bracket {
    /// The highest load that met the objective; null if the lowest did not.
    pub held: Option<f64>,
    /// The lowest above it that did not; null if the top of the range held.
    pub missed: Option<f64>,
}

/// How requests are sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Load {
    /// A closed loop: each of so many callers sends a request when its last one has ended.
    Concurrency(usize),
    /// An open loop: so many requests a second, whether or not the server keeps up.
    Rate(f64),
}

/// What a good request meets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Objective {
    /// the longest wait for the first token
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub ttft_ms: Option<f64>,
    /// the most time per token after the first
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub tpot_ms: Option<f64>,
    /// the longest that a whole request takes
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub latency_ms: Option<f64>,
    /// the share of requests that must be good for a load to meet the objective; by default 0.95
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    pub attainment: Option<f64>,
}

/// Why one request has no answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{kind}: {detail}")]
pub struct Fault {
    pub kind: FaultKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    #[error("connection refused")]
    Refused,
    #[error("no connection")]
    Unreachable,
    #[error("HTTP {0}")]
    Status(u16),
    #[error("an error after HTTP 200")]
    InStream,
    #[error("a cut stream")]
    Cut,
    #[error("a stalled stream")]
    Stalled,
    #[error("an endless stream")]
    Endless,
    #[error("an empty answer")]
    Empty,
    #[error("an unreadable answer")]
    Unreadable,
    #[error("a filtered answer")]
    Filtered,
    #[error("an answer cut short")]
    Short,
    #[error("an impossible count of tokens")]
    Miscounted,
    #[error("an answer that breaks its `response_format` or `tools`")]
    Malformed,
}

/// The faults of one kind, with the detail of the first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FaultCount {
    #[serde(flatten)]
    pub first: Fault,
    pub count: usize,
}

impl Traffic {
    pub fn answered(&self) -> usize {
        self.new_tokens.len()
    }

    pub fn failed(&self) -> usize {
        FaultCount::total(&self.errors)
    }

    pub fn sent(&self) -> usize {
        self.answered() + self.failed()
    }

    /// The new tokens of all callers together.
    pub fn tokens(&self) -> usize {
        self.new_tokens.iter().sum()
    }

    /// The same, or NaN if the server did not count them.
    pub fn counted_tokens(&self) -> f64 {
        if self.uncounted == 0 { self.tokens() as f64 } else { f64::NAN }
    }

    /// A sentence that counts and names its errors, if it had any.
    pub fn describe_errors(&self) -> Option<String> {
        let mut parts = Vec::new();
        if !self.errors.is_empty() {
            let kinds = self.errors.iter().join("; ");
            parts.push(format!("{} of {} requests failed: {kinds}", self.failed(), self.sent()));
        }
        if !self.untimed_errors.is_empty() {
            let kinds = self.untimed_errors.iter().join("; ");
            parts.push(format!("some untimed requests failed: {kinds}"));
        }
        (!parts.is_empty()).then(|| parts.join("; and "))
    }
}

impl Load {
    /// A load of the same kind, to whole callers or four digits of a rate.
    pub fn with_value(self, value: f64) -> Self {
        match self {
            Self::Concurrency(_) => Self::Concurrency(value.round() as usize),
            Self::Rate(_) => Self::Rate(format!("{value:.3e}").parse().unwrap_or(value)),
        }
    }

    /// The number of callers, or the rate.
    pub fn value(self) -> f64 {
        match self {
            Self::Concurrency(callers) => callers as f64,
            Self::Rate(rate) => rate,
        }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Concurrency(1) => write!(f, "1 caller"),
            Self::Concurrency(callers) => write!(f, "{callers} callers"),
            Self::Rate(rate) => write!(f, "{rate}/s"),
        }
    }
}

impl Objective {
    /// Whether an answered request is good. `is_counted` says whether the server counted its `tokens`.
    pub fn is_met(
        &self,
        [ttft_ms, latency_ms]: [f64; 2],
        tpot_ms: Option<f64>,
        tokens: usize,
        is_counted: bool,
    ) -> bool {
        // Tokens that could not be timed can only be known to have taken no longer than this. A
        // lone one has no time per token to miss.
        let at_most = latency_ms / tokens.saturating_sub(1).max(1) as f64;
        let tpot_ms = tpot_ms.or((tokens != 1 || !is_counted).then_some(at_most));
        self.ttft_ms.is_none_or(|most| ttft_ms <= most)
            && self.tpot_ms.zip(tpot_ms).is_none_or(|(most, tpot_ms)| tpot_ms <= most)
            && self.latency_ms.is_none_or(|most| latency_ms <= most)
    }

    pub fn least_attainment(&self) -> f64 {
        self.attainment.unwrap_or(0.95)
    }
}

impl Fault {
    pub fn new(kind: FaultKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into() }
    }
}

impl FaultCount {
    /// Counts so many more of a fault's kind.
    pub fn add(counts: &mut Vec<Self>, fault: Fault, count: usize) {
        match counts.iter_mut().find(|known| known.first.kind == fault.kind) {
            Some(known) => known.count += count,
            None => counts.push(Self { first: fault, count }),
        }
    }

    pub fn total(counts: &[Self]) -> usize {
        counts.iter().map(|kind| kind.count).sum()
    }
}

impl fmt::Display for FaultCount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} with {} ({})", self.count, self.first.kind, self.first.detail)
    }
}
