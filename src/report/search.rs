//! What `[choose]` found. Start at [`Search`].

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::score::Change;
use crate::stats::Interval;
use crate::value::{Axes, Better};

/// One choice among the candidates that do the same work.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Search {
    /// The value of each axis that changes the work.
    pub work: Axes,
    pub metric: String,
    pub better: Better,
    /// The name of the candidate that speed-ups and changes are against.
    pub baseline: String,
    /// Null if no candidate qualifies.
    pub choice: Option<Choice>,
    /// Of the candidates that were passed over for a rule, the one that came nearest.
    pub nearest: Option<Nearest>,
    /// The best first.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    pub model: String,
    pub axes: Axes,
    /// Whether it met every rule on rounds and items that played no part in choosing it.
    pub confirmed: bool,
    /// The metric, from those.
    pub value: f64,
    pub ci95: Option<Interval>,
    /// How that is made of several inputs' figures: "geometric mean" or "greatest".
    pub of_inputs: Option<String>,
    /// Whether a parity or a limit held its answers to anything.
    pub answers_checked: bool,
    /// The names of the candidates that it cannot be told from.
    pub ties: Vec<String>,
    /// The lines of a spec that run just this.
    pub pin: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Nearest {
    pub model: String,
    pub axes: Axes,
    pub name: String,
    /// What it lacked.
    pub reason: String,
}

/// Its figures are from confirming, if it got that far. Any other's only steered the search.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub name: String,
    pub model: String,
    pub axes: Axes,
    pub cells: Vec<String>,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub rounds: usize,
    pub value: Option<f64>,
    /// Over the baseline.
    pub speedup: Option<f64>,
    pub speedup_ci95: Option<Interval>,
    /// Its first quality's name, and the change in that against the baseline, on the input where it moved most.
    /// Null if it was not scored.
    pub quality_metric: Option<String>,
    pub quality_change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "CandidateOutcome")]
pub enum Outcome {
    Chosen,
    /// The data could not show that it meets the rules.
    Unconfirmed,
    /// It broke a rule, or failed to build or to run.
    RuledOut,
    /// It cannot be told from the choice by the metric.
    Tie,
    Behind,
}
