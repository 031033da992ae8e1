//! A verdict with its evidence, and what it is about. Start at [`Check`].

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::value::{Aspect, DoubtName, Label};

/// Of a check, a model or a run, in order of how much each matters to the whole.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Skipped,
    // A model or a run that had nothing asked of it. No check has this verdict.
    Unchecked,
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
    pub subject: Subject,
    pub finding: Finding,
    /// The doubts that it rests on, and that the spec does not accept.
    pub doubts: Vec<DoubtName>,
}

/// What a check is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Run,
    Model(String),
    /// The cells that differ only in their threads, by the id that they share.
    Work(String),
    Cell(String),
    /// One request in another tool's result files.
    Request(String),
}

impl Subject {
    pub fn cell(label: &Label) -> Self {
        Self::Cell(label.id.clone())
    }

    /// The subjects that a cell is a part of, other than the whole run.
    pub fn around(label: &Label) -> [Self; 3] {
        [
            Self::cell(label),
            Self::Work(label.id_without_threads()),
            Self::Model(label.model.clone()),
        ]
    }

    /// The id of the cell, if it is one.
    pub fn cell_id(&self) -> Option<&str> {
        match self {
            Self::Cell(id) => Some(id),
            Self::Run | Self::Model(_) | Self::Work(_) | Self::Request(_) => None,
        }
    }

    /// What reports call it. The whole run has no name.
    pub fn name(&self) -> &str {
        match self {
            Self::Run => "",
            Self::Model(name) | Self::Work(name) | Self::Cell(name) | Self::Request(name) => name,
        }
    }
}

/// What was checked. A check that could pair no cells has no `reference` or `baseline`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CheckKind {
    Parity {
        reference: Option<String>,
    },
    Limit {
        metric: Option<String>,
        about: Option<Aspect>,
        baseline: Option<String>,
    },
    /// Whether a search has a confirmed choice.
    Choice,
    /// Whether a server meets its `objective` at any load.
    Objective,
    /// Under `--base`, a cell's speed against its older revision's.
    BaseSpeed {
        base: Option<String>,
    },
    /// Under `--base`, a cell's quality against its older revision's.
    BaseQuality {
        base: Option<String>,
    },
    /// Under `--base`, whether the older revision's gate still stands.
    Rules,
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
    /// One of each kind that a run makes. A kind that is missing here cannot be read back.
    fn each(
        reference: Option<String>,
        metric: Option<String>,
        about: Option<Aspect>,
    ) -> [Self; 13] {
        [
            Self::Parity { reference: reference.clone() },
            Self::Limit { metric, about, baseline: reference.clone() },
            Self::BaseSpeed { base: reference.clone() },
            Self::BaseQuality { base: reference },
            Self::Rules,
            Self::Choice,
            Self::Objective,
            Self::GoldenOutputs,
            Self::GoldenSpeed,
            Self::GoldenMemory,
            Self::Tolerance,
            Self::Bless,
            Self::SaveOutputs,
        ]
    }

    /// Its name in a report.
    pub fn name(&self) -> &str {
        match self {
            Self::Parity { .. } => "parity",
            Self::Limit { .. } => "limit",
            Self::BaseSpeed { .. } => "base",
            Self::BaseQuality { .. } => "quality",
            Self::Rules => "rules",
            Self::Choice => "choice",
            Self::Objective => "objective",
            Self::GoldenOutputs => "outputs",
            Self::GoldenSpeed => "speed",
            Self::GoldenMemory => "memory",
            Self::Tolerance => "tolerance",
            Self::Bless => "bless",
            Self::SaveOutputs => "save-outputs",
            Self::Field(name) => name,
        }
    }

    /// What its verdict rests on, and so which doubts withhold it.
    pub fn about(&self) -> Option<Aspect> {
        match self {
            Self::Parity { .. } | Self::BaseQuality { .. } | Self::GoldenOutputs => {
                Some(Aspect::Answers)
            }
            Self::Limit { about, .. } => *about,
            Self::BaseSpeed { .. } | Self::GoldenSpeed | Self::Objective => Some(Aspect::Speed),
            Self::GoldenMemory => Some(Aspect::Memory),
            Self::Choice
            | Self::Rules
            | Self::Tolerance
            | Self::Bless
            | Self::SaveOutputs
            | Self::Field(_) => None,
        }
    }

    /// The id of the other cell, where the check compares two.
    pub fn reference(&self) -> Option<&str> {
        match self {
            Self::Parity { reference } => reference.as_deref(),
            Self::Limit { baseline, .. } => baseline.as_deref(),
            Self::BaseSpeed { base } | Self::BaseQuality { base } => base.as_deref(),
            _ => None,
        }
    }
}

impl Check {
    /// The id of its cell, and then of the one that it holds that against.
    pub fn cell_ids(&self) -> impl Iterator<Item = &str> {
        self.subject.cell_id().into_iter().chain(self.kind.reference())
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
    /// Whether it is inconclusive only for noise, which more rounds may settle.
    pub wants_rounds: bool,
}

impl Finding {
    pub fn new(verdict: Verdict, message: impl Into<String>) -> Self {
        Self {
            verdict,
            message: message.into(),
            expected: Value::Null,
            actual: Value::Null,
            details: IndexMap::new(),
            wants_rounds: false,
        }
    }

    pub fn pass(message: impl Into<String>) -> Self {
        Self::new(Verdict::Pass, message)
    }

    pub fn fail(message: impl Into<String>) -> Self {
        Self::new(Verdict::Fail, message)
    }

    pub fn inconclusive(message: impl Into<String>) -> Self {
        Self::new(Verdict::Inconclusive, message)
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
        worst
    }

    pub fn into_check(self, kind: CheckKind, subject: Subject) -> Check {
        Check { kind, subject, finding: self, doubts: Vec::new() }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct WireCheck {
    kind: WireKind,
    /// The name of its subject. It is empty for the whole run.
    cell: String,
    /// What `cell` names.
    #[serde(default)]
    subject: Option<WireSubject>,
    /// What its verdict rests on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    about: Option<Aspect>,
    #[schemars(extend("not" = { "const": "unchecked" }))]
    verdict: Verdict,
    expected: Value,
    actual: Value,
    message: String,
    /// The other cell, where the check compares two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reference: Option<String>,
    /// The doubts that it rests on, and that the spec does not accept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    doubts: Vec<DoubtName>,
    /// Further figures, by name.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    details: IndexMap<String, Value>,
}

/// One of the examples; or, from `runner check`, the name of a field.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "CheckKind")]
#[schemars(extend("examples" = CheckKind::each(None, None, None).map(|kind| kind.name().to_owned())))]
struct WireKind(String);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum WireSubject {
    Run,
    Model,
    Work,
    Cell,
    Request,
}

impl From<Check> for WireCheck {
    fn from(check: Check) -> Self {
        let Finding { verdict, message, expected, actual, mut details, .. } = check.finding;
        if let CheckKind::Limit { metric: Some(metric), .. } = &check.kind {
            details.insert("metric".into(), metric.as_str().into());
        }
        let subject = match check.subject {
            Subject::Run => WireSubject::Run,
            Subject::Model(_) => WireSubject::Model,
            Subject::Work(_) => WireSubject::Work,
            Subject::Cell(_) => WireSubject::Cell,
            Subject::Request(_) => WireSubject::Request,
        };
        Self {
            kind: WireKind(check.kind.name().into()),
            cell: check.subject.name().into(),
            subject: Some(subject),
            about: check.kind.about(),
            verdict,
            expected,
            actual,
            message,
            reference: check.kind.reference().map(Into::into),
            doubts: check.doubts,
            details,
        }
    }
}

impl From<WireCheck> for Check {
    fn from(wire: WireCheck) -> Self {
        let WireCheck { kind: WireKind(name), verdict, expected, actual, message, details, .. } =
            wire;
        let metric = details.get("metric").and_then(Value::as_str).map(Into::into);
        let mut known = CheckKind::each(wire.reference, metric, wire.about).into_iter();
        let kind = known.find(|kind| kind.name() == name).unwrap_or(CheckKind::Field(name));
        let subject = match wire.subject.unwrap_or_else(|| implied_subject(&kind, &wire.cell)) {
            WireSubject::Run => Subject::Run,
            WireSubject::Model => Subject::Model(wire.cell),
            WireSubject::Work => Subject::Work(wire.cell),
            WireSubject::Cell => Subject::Cell(wire.cell),
            WireSubject::Request => Subject::Request(wire.cell),
        };
        let finding = Finding { expected, actual, details, ..Finding::new(verdict, message) };
        Self { kind, subject, finding, doubts: wire.doubts }
    }
}

/// In a stored check that has no `subject`, the kind tells what `cell` names.
fn implied_subject(kind: &CheckKind, cell: &str) -> WireSubject {
    match kind {
        _ if cell.is_empty() => WireSubject::Run,
        CheckKind::Parity { reference: None } => WireSubject::Model,
        CheckKind::Bless => WireSubject::Work,
        CheckKind::Field(_) => WireSubject::Request,
        _ => WireSubject::Cell,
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

    #[test]
    fn every_kind_and_subject_is_read_back_as_it_was_written() {
        let kinds = CheckKind::each(Some("r".into()), Some("fps".into()), Some(Aspect::Speed));
        let named = [Subject::Model, Subject::Work, Subject::Cell, Subject::Request];
        let subjects = named.map(|subject| subject("s".into())).into_iter().chain([Subject::Run]);
        for (kind, subject) in kinds.into_iter().cartesian_product(subjects) {
            let written = Finding::pass("").into_check(kind, subject);
            let read: Check = serde_json::from_value(serde_json::json!(written)).unwrap();

            assert_eq!((read.kind, read.subject), (written.kind, written.subject));
        }
    }
}
