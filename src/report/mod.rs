//! The report's types. Start at [`Report`]; `schema/report.schema.json` is made from them.

pub mod difference;
mod read;
pub mod speedup;
pub mod warnings;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machine::Machine;
use crate::stats::{Interval, Latency};
use crate::value::TaskName;
use crate::value::{Axes, Label, Output, Process, Runtime};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "runner report")]
pub struct Report {
    #[schemars(extend("const" = FORMAT))]
    pub format: u32,
    pub name: String,
    pub task: TaskName,
    #[schemars(extend("not" = { "const": "skipped" }))]
    pub verdict: Verdict,
    /// Whether every cell of the spec was run to its end.
    pub complete: bool,
    /// What `runner merge` needs to know of a report that is not complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
    /// Whether this was `--verify`, whose one call a cell says nothing about speed.
    #[serde(default)]
    pub verify: bool,
    pub baseline: String,
    /// The spec as it ran, without the values of `env`.
    pub spec: Value,
    /// Under a launcher, one that it started workers on; in a merged report, the first part's.
    pub machine: Machine,
    /// `--platform`, or else the machine's class.
    #[serde(default)]
    pub platform: String,
    pub assets: Vec<Asset>,
    pub warnings: Vec<String>,
    pub cells: Vec<Cell>,
    /// Each cell against the baseline's.
    pub comparisons: Vec<Comparison>,
    /// Each cell against the same work on its model's fewest threads.
    pub scaling: Vec<Comparison>,
    /// Each model and axis value, over all inputs.
    pub summary: Vec<Summary>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    /// The id of every cell of the spec.
    pub planned: Vec<String>,
    /// K and N of `--shard`.
    pub shard: Option<[usize; 2]>,
    pub interrupted: bool,
    pub strict: bool,
}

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

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Asset {
    /// As the spec names it, unexpanded.
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Failed,
    Skipped,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A cell that is not `ok` has a reason, and no figures or output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cell {
    #[serde(flatten)]
    pub label: Label,
    pub status: Status,
    pub reason: Option<String>,
    pub processes: Vec<Process>,
    pub latency_ms: Option<Latency>,
    /// The first is the task's throughput.
    pub metrics: IndexMap<String, serde_json::Number>,
    /// Of the first process.
    pub output: Option<Output>,
    /// Whether every process gave the same output; null with fewer than two.
    pub deterministic: Option<bool>,
    /// More threads than the worker had usable cores.
    pub oversubscribed: bool,
    /// Where it ran, under a launcher or in a merged report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    #[serde(flatten)]
    pub runtime: Runtime,
}

impl Cell {
    pub fn without_result(label: Label, status: Status, reason: String) -> Self {
        Self {
            label,
            status,
            reason: Some(reason),
            processes: Vec::new(),
            latency_ms: None,
            metrics: IndexMap::new(),
            output: None,
            deterministic: None,
            oversubscribed: false,
            machine: None,
            runtime: Runtime::default(),
        }
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        self.metrics.get(name)?.as_f64()
    }

    /// Whether the two ran on machines of different classes, whose speeds differ by themselves.
    pub fn ran_unlike(&self, other: &Self) -> bool {
        self.machine
            .as_ref()
            .zip(other.machine.as_ref())
            .is_some_and(|(own, theirs)| own.platform() != theirs.platform())
    }

    pub fn samples(&self) -> Vec<&[f64]> {
        self.processes.iter().map(|process| &process.samples_ms[..]).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub cell: String,
    pub baseline: String,
    /// The cell's throughput over the baseline's.
    pub speedup: f64,
    pub ci95: Option<Interval>,
    /// The two ran on machines of different classes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlike_machines: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub model: String,
    pub axes: Axes,
    pub latency_ms: Latency,
    /// The geometric mean over inputs. A pinned model meets the baseline's fastest thread count.
    pub speedup: Option<f64>,
    pub ci95: Option<Interval>,
    /// The share of the baseline's time saved on the same work: 100 × (1 − 1 ÷ speedup).
    pub improvement_percent: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub kind: String,
    pub cell: String,
    pub verdict: Verdict,
    pub expected: Value,
    pub actual: Value,
    pub message: String,
    /// The other cell, where the check compares two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Further figures, by name.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub details: IndexMap<String, Value>,
}

impl Report {
    /// A report of nothing, which has therefore not passed.
    pub fn new(name: &str, task: TaskName, machine: Machine) -> Self {
        Self {
            format: FORMAT,
            name: name.into(),
            task,
            verdict: Verdict::Fail,
            complete: true,
            part: None,
            platform: machine.platform(),
            verify: false,
            baseline: String::new(),
            spec: Value::Null,
            machine,
            assets: Vec::new(),
            warnings: Vec::new(),
            cells: Vec::new(),
            comparisons: Vec::new(),
            scaling: Vec::new(),
            summary: Vec::new(),
            checks: Vec::new(),
        }
    }

    /// Fills in what follows from the cells and checks: versions, comparisons and verdict.
    pub fn conclude(&mut self, interrupted: bool) {
        self.comparisons = speedup::comparisons(&self.cells, &self.baseline);
        self.scaling = speedup::scaling(&self.cells);
        self.summary = speedup::summary(&self.cells, &self.baseline);
        for (name, version) in self.cells.iter().flat_map(|cell| &cell.runtime.versions) {
            let known =
                self.machine.versions.entry(name.clone()).or_insert_with(|| version.clone());
            if !known.split(" and ").any(|other| other == version) {
                *known += &format!(" and {version}");
            }
        }
        let warnings: IndexSet<String> =
            self.warnings.drain(..).chain(warnings::unlike(&self.cells)).collect();
        self.warnings = warnings.into_iter().collect();
        let has = |status| self.cells.iter().any(|cell| cell.status == status);
        let cells = if has(Status::Failed) || !(interrupted || has(Status::Ok)) {
            Verdict::Fail
        } else if interrupted {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        };
        self.verdict = self.checks.iter().map(|check| check.verdict).fold(cells, Verdict::max);
    }
}
