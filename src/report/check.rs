//! A verdict with its evidence, and what it is about. Start at [`Check`].

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// In order of how much each matters to the whole.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Skipped,
    Pass,
    Inconclusive,
    Fail,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(into = "WireCheck", from = "WireCheck")]
pub struct Check {
    pub kind: CheckKind,
    /// The id of the cell that it is about, or nothing if it is about the whole run.
    pub cell: String,
    pub finding: Finding,
}

/// What was checked. A check that could pair no cells has no `reference` or `baseline`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CheckKind {
    Parity {
        reference: Option<String>,
    },
    Limit {
        metric: Option<String>,
        baseline: Option<String>,
    },
    /// Under `--base`, a cell's speed against its older revision's.
    BaseSpeed {
        base: Option<String>,
    },
    GoldenOutputs,
    GoldenSpeed,
    GoldenMemory,
    /// A tolerance names an output that nothing gives.
    Tolerance,
    /// A cell could not be blessed.
    Bless,
    /// `--save-outputs` could not write its files.
    SaveOutputs,
    /// One field of another tool's result files.
    Field(String),
}

impl CheckKind {
    /// Its name in a report.
    pub fn name(&self) -> &str {
        match self {
            Self::Parity { .. } => "parity",
            Self::Limit { .. } => "limit",
            Self::BaseSpeed { .. } => "base",
            Self::GoldenOutputs => "outputs",
            Self::GoldenSpeed => "speed",
            Self::GoldenMemory => "memory",
            Self::Tolerance => "tolerance",
            Self::Bless => "bless",
            Self::SaveOutputs => "save-outputs",
            Self::Field(name) => name,
        }
    }

    /// The id of the other cell, where the check compares two.
    pub fn reference(&self) -> Option<&str> {
        match self {
            Self::Parity { reference } => reference.as_deref(),
            Self::Limit { baseline, .. } => baseline.as_deref(),
            Self::BaseSpeed { base } => base.as_deref(),
            _ => None,
        }
    }
}

/// A verdict and its evidence, before it is filed under a cell.
#[derive(Clone, Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub message: String,
    pub expected: Value,
    pub actual: Value,
    pub details: IndexMap<String, Value>,
    /// Why a pass may mean little. These become warnings of the report.
    pub cautions: Vec<String>,
}

impl Finding {
    pub fn new(verdict: Verdict, message: impl Into<String>) -> Self {
        Self {
            verdict,
            message: message.into(),
            expected: Value::Null,
            actual: Value::Null,
            details: IndexMap::new(),
            cautions: Vec::new(),
        }
    }

    pub fn pass(message: impl Into<String>) -> Self {
        Self::new(Verdict::Pass, message)
    }

    pub fn fail(message: impl Into<String>) -> Self {
        Self::new(Verdict::Fail, message)
    }

    pub fn skipped(message: impl Into<String>) -> Self {
        Self::new(Verdict::Skipped, message)
    }

    /// A pass or a failure.
    pub fn judged(passed: bool, message: impl Into<String>) -> Self {
        if passed { Self::pass(message) } else { Self::fail(message) }
    }

    /// Adds what the JSON report shows as `expected` and `actual`.
    pub fn values(self, expected: impl Into<Value>, actual: impl Into<Value>) -> Self {
        Self { expected: expected.into(), actual: actual.into(), ..self }
    }

    /// Adds a further figure.
    pub fn detail(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.details.insert(name.into(), value.into());
        self
    }

    /// Puts words before its message.
    pub fn prefixed(mut self, prefix: &str) -> Self {
        self.message.insert_str(0, prefix);
        self
    }

    /// Puts words after its message.
    pub fn suffixed(mut self, suffix: &str) -> Self {
        self.message.push_str(suffix);
        self
    }

    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Pass
    }

    /// The first of the gravest findings. Where there is none, that is a failure.
    pub fn worst(findings: impl IntoIterator<Item = Self>) -> Self {
        let worst = findings.into_iter().min_by_key(|finding| std::cmp::Reverse(finding.verdict));
        worst.unwrap_or_else(|| Self::fail("there was nothing to compare"))
    }

    /// One finding that passes only if all do. It tells of every failure, or else of all.
    pub fn joined(findings: Vec<Self>) -> Self {
        let mut worst = Self::worst(findings.iter().cloned());
        if !findings.is_empty() {
            let as_grave = findings.iter().filter(|finding| finding.verdict == worst.verdict);
            worst.message = as_grave.map(|finding| &finding.message).join("\n");
        }
        worst.cautions = findings.into_iter().flat_map(|finding| finding.cautions).collect();
        worst
    }

    /// Files it under a cell's id.
    pub fn into_check(self, kind: CheckKind, cell: &str) -> Check {
        Check { kind, cell: cell.into(), finding: self }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct WireCheck {
    kind: String,
    cell: String,
    verdict: Verdict,
    expected: Value,
    actual: Value,
    message: String,
    /// The other cell, where the check compares two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reference: Option<String>,
    /// Further figures, by name.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    details: IndexMap<String, Value>,
}

impl From<Check> for WireCheck {
    fn from(check: Check) -> Self {
        let Finding { verdict, message, expected, actual, mut details, .. } = check.finding;
        if let CheckKind::Limit { metric: Some(metric), .. } = &check.kind {
            details.insert("metric".into(), metric.as_str().into());
        }
        Self {
            kind: check.kind.name().into(),
            cell: check.cell,
            verdict,
            expected,
            actual,
            message,
            reference: check.kind.reference().map(Into::into),
            details,
        }
    }
}

impl From<WireCheck> for Check {
    fn from(wire: WireCheck) -> Self {
        let WireCheck { verdict, expected, actual, message, reference, details, .. } = wire;
        let metric = details.get("metric").and_then(Value::as_str).map(Into::into);
        let known = [
            CheckKind::Parity { reference: reference.clone() },
            CheckKind::BaseSpeed { base: reference.clone() },
            CheckKind::Limit { metric, baseline: reference },
            CheckKind::GoldenOutputs,
            CheckKind::GoldenSpeed,
            CheckKind::GoldenMemory,
            CheckKind::Tolerance,
            CheckKind::Bless,
            CheckKind::SaveOutputs,
        ];
        let kind = known.into_iter().find(|kind| kind.name() == wire.kind);
        Self {
            kind: kind.unwrap_or(CheckKind::Field(wire.kind)),
            cell: wire.cell,
            finding: Finding { verdict, message, expected, actual, details, cautions: Vec::new() },
        }
    }
}

#[cfg(test)]
impl Finding {
    #[track_caller]
    pub fn assert_is(&self, passed: bool, message: &str) {
        assert_eq!((self.passed(), self.message.as_str()), (passed, message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn findings_join_as_their_first_gravest() {
        let joined = Finding::joined(vec![
            Finding::pass("a"),
            Finding::fail("b").values(1, 2),
            Finding::fail("c").values(3, 4),
        ]);

        joined.assert_is(false, "b\nc");
        assert_eq!([joined.expected, joined.actual], [1, 2]);
        Finding::joined(Vec::new()).assert_is(false, "there was nothing to compare");
    }
}
