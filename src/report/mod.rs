//! The report's types. Start at [`Report`]; `schema/report.schema.json` is made from them.

pub mod capacity;
mod cell;
mod check;
pub mod decision;
pub mod difference;
mod doubts;
#[cfg(test)]
pub mod examples;
pub mod load;
pub mod search;
pub mod speedup;
pub mod symptoms;
pub mod warnings;

use std::collections::HashSet;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machine::Machine;
use crate::score::Changes;
use crate::score::keys::OwnMetric;
use crate::spec::{Bands, Limit, ReportKeys};
use crate::stats::{Interval, Latency};
use crate::value::{Axes, DoubtName};
pub use cell::{Cell, MeasuredCell, Status};
pub use check::{Check, CheckKind, Finding, Subject, Verdict};
pub use decision::Decision;
pub use doubts::{OpenDoubts, RaisedDoubt};
use search::{Choice, Nearest, Search};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "runner report")]
pub struct Report {
    #[schemars(extend("const" = FORMAT))]
    pub format: u32,
    pub name: String,
    pub task: String,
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
    /// Under `[choose]`: that of the first of the `searches`.
    #[serde(default)]
    pub choice: Option<Choice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nearest: Option<Nearest>,
    /// Under `[choose]`: one for each value of the axes that change the work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub searches: Vec<Search>,
    /// A row for each model. A search has its candidates in place of these.
    #[serde(default)]
    pub decision: Vec<Decision>,
    /// The spec as it ran, without the values of `env`. It is there to be shown.
    pub spec: Value,
    /// Where that has hidden values: it tells specs apart that differ only in those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec_checksum: Option<String>,
    /// What `runner merge` and `runner render` need of the spec.
    #[serde(default)]
    pub rules: Rules,
    /// Under a launcher, one that it started workers on; in a merged report, the first part's.
    pub machine: Machine,
    /// `--platform`, or else the machine's class.
    #[serde(default)]
    pub platform: String,
    /// The commit that the spec's folder was at, if it is in a git repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    pub assets: Vec<Asset>,
    /// Why a figure or an answer may not mean what it seems to.
    #[serde(default)]
    pub doubts: Vec<RaisedDoubt>,
    /// A sentence for each doubt, and then for each remark.
    pub warnings: Vec<String>,
    pub cells: Vec<Cell>,
    /// Each cell against its older revision under `--base`, and against the baseline's.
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
    /// The other flags that decide which checks are made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    /// A hash of each worker's script and of the golden file, by the name that the spec gives it.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub hashes: IndexMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub commit: String,
    /// Whether no tracked file differed from it, other than reports.
    pub clean: bool,
    /// The commit that `--base` named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Rules {
    /// The spec's `[report]`.
    pub files: ReportKeys,
    /// How far speed and memory may move before `update = "on-change"` writes the files again.
    pub bands: Bands,
    pub limits: Vec<Limit>,
    /// Under `--base`: the limits that only the older revision has, and that hold too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub older_limits: Vec<Limit>,
    /// Under `--base`: a sentence for each rule or cell that differs from the older revision's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// Whether `--new-rules` set the older revision's aside.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub are_new: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub named_outputs: Vec<NamedOutput>,
    /// The doubts that withhold no verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accept: Vec<DoubtName>,
    /// Those that a function of the user's own gives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own_metrics: Vec<OwnMetric>,
}

/// An output that has a tolerance of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NamedOutput {
    pub name: String,
    /// The models of which one must give it. If none is named, any may.
    pub models: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Asset {
    /// As the spec names it, unexpanded.
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub cell: String,
    pub baseline: String,
    /// The cell's throughput over the baseline's.
    pub speedup: f64,
    pub ci95: Option<Interval>,
    /// The doubts about the speed-up that the spec does not accept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<DoubtName>,
    /// Whether it comes from ratios within rounds.
    #[serde(default)]
    pub paired: bool,
    /// The two ran on machines of different classes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlike_machines: bool,
    /// By metric: the cell's quality less the baseline's, on the same items.
    #[serde(default, skip_serializing_if = "Changes::is_empty")]
    pub quality: Changes,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub model: String,
    pub axes: Axes,
    pub latency_ms: Latency,
    /// The geometric mean over inputs. A model with fixed threads meets the baseline's fastest thread count.
    pub speedup: Option<f64>,
    pub ci95: Option<Interval>,
    /// The doubts about the speed-up that the spec does not accept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<DoubtName>,
    /// The share of the baseline's time saved on the same work: 100 × (1 − 1 ÷ speedup).
    pub improvement_percent: Option<f64>,
}

impl Report {
    /// A report of nothing, which has therefore not passed.
    pub fn new(name: &str, task: &str, machine: Machine) -> Self {
        Self {
            format: FORMAT,
            name: name.into(),
            task: task.into(),
            verdict: Verdict::Fail,
            complete: true,
            part: None,
            platform: machine.platform(),
            verify: false,
            baseline: String::new(),
            spec_checksum: None,
            choice: None,
            nearest: None,
            searches: Vec::new(),
            decision: Vec::new(),
            spec: Value::Null,
            rules: Rules::default(),
            machine,
            revision: None,
            assets: Vec::new(),
            doubts: Vec::new(),
            warnings: Vec::new(),
            cells: Vec::new(),
            comparisons: Vec::new(),
            scaling: Vec::new(),
            summary: Vec::new(),
            checks: Vec::new(),
        }
    }

    /// The cells that have figures.
    pub fn measured(&self) -> Vec<&MeasuredCell> {
        self.cells.iter().filter_map(Cell::measured).collect()
    }

    /// Whether it has cells of an older revision.
    pub fn has_base(&self) -> bool {
        self.cells.iter().any(|cell| cell.label().is_older())
    }

    /// Each cell against its older revision, under `--base`.
    pub fn comparisons_with_base(&self) -> Vec<&Comparison> {
        self.parted_comparisons().0
    }

    /// Each cell against those of the baseline that it pairs with.
    pub fn comparisons_with_baseline(&self) -> Vec<&Comparison> {
        self.parted_comparisons().1
    }

    fn parted_comparisons(&self) -> (Vec<&Comparison>, Vec<&Comparison>) {
        let labels = self.cells.iter().map(Cell::label);
        let older: HashSet<&String> =
            labels.filter(|label| label.is_older()).map(|label| &label.id).collect();
        self.comparisons.iter().partition(|comparison| older.contains(&comparison.baseline))
    }

    /// Its warnings, without the sentences of its doubts.
    pub fn remarks(&self) -> impl Iterator<Item = &String> {
        let of_doubts: HashSet<String> = self.doubts.iter().map(ToString::to_string).collect();
        self.warnings.iter().filter(move |warning| !of_doubts.contains(*warning))
    }

    /// Whether this is a shard to which no cell fell, because compared cells stay together.
    pub fn is_empty_shard(&self) -> bool {
        self.cells.is_empty() && self.part.as_ref().is_some_and(|part| part.shard.is_some())
    }

    /// Whether its spec has `[choose]`. An interrupted search may have no `searches`.
    pub fn is_search(&self) -> bool {
        !self.spec["choose"].is_null()
    }

    /// Whether the run was stopped before its end.
    pub fn is_interrupted(&self) -> bool {
        self.part.as_ref().is_some_and(|part| part.interrupted)
    }
}
