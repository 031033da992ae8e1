//! What became of one cell. Start at [`Cell`].

use std::fmt;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::capacity::Capacity;
use super::difference::Facts;
use crate::machine::Machine;
use crate::score::{Changes, Qualities};
use crate::stats::Latency;
use crate::value::{Doubt, Label, Metric, Notice, Output, POSSIBLE_MS, Process, Remark, Runtime};

/// Only a measured cell has figures, so no other's can be printed by mistake.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(into = "WireCell", try_from = "WireCell")]
#[schemars(description = "")]
pub enum Cell {
    Measured(Box<MeasuredCell>),
    Failed(Box<UnmeasuredCell>),
    Skipped(Box<UnmeasuredCell>),
}

#[derive(Clone, Debug)]
pub struct MeasuredCell {
    pub label: Label,
    pub processes: Vec<Process>,
    pub latency_ms: Latency,
    pub metrics: IndexMap<String, Number>,
    pub quality: Qualities,
    /// Its quality less that of each cell that it is compared with, by that cell's id.
    pub quality_changes: IndexMap<String, Changes>,
    /// The size of its model's files, or of its weights if they were quantised while loading.
    pub model_bytes: Option<u64>,
    /// What in its input decides how much work it is.
    pub work: Facts,
    /// The metric that the task's speed-ups compare.
    pub throughput: f64,
    /// This is the first process's.
    pub output: Output,
    /// Whether every call that was looked at gave the same output. One process cannot show that.
    pub deterministic: Option<bool>,
    /// Whether it had more threads than its workers had usable cores.
    pub oversubscribed: bool,
    /// Cells with the same number were measured in the same rounds.
    pub group: Option<usize>,
    /// How often the run may stop to judge its speed.
    pub looks: usize,
    /// Where it ran, under a launcher or in a merged report.
    pub machine: Option<Machine>,
    pub runtime: Runtime,
    /// What its input, its processes and its evaluation had to say. A report stores these as its `doubts` and `warnings`.
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug)]
pub struct UnmeasuredCell {
    pub label: Label,
    pub reason: String,
    /// Where it was to run, in a merged report.
    pub machine: Option<Machine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Failed,
    Skipped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl Cell {
    pub fn failed(label: Label, reason: &str) -> Self {
        Self::Failed(Box::new(UnmeasuredCell { label, reason: reason.into(), machine: None }))
    }

    pub fn skipped(label: Label, reason: &str) -> Self {
        Self::Skipped(Box::new(UnmeasuredCell { label, reason: reason.into(), machine: None }))
    }

    pub fn label(&self) -> &Label {
        match self {
            Self::Measured(cell) => &cell.label,
            Self::Failed(cell) | Self::Skipped(cell) => &cell.label,
        }
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Measured(_) => Status::Ok,
            Self::Failed(_) => Status::Failed,
            Self::Skipped(_) => Status::Skipped,
        }
    }

    /// Its figures, if it has any.
    pub fn measured(&self) -> Option<&MeasuredCell> {
        match self {
            Self::Measured(cell) => Some(cell),
            Self::Failed(_) | Self::Skipped(_) => None,
        }
    }

    /// Why it has no figures.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Measured(_) => None,
            Self::Failed(cell) | Self::Skipped(cell) => Some(&cell.reason),
        }
    }

    /// Where it ran, if that may differ from the report's machine.
    pub fn machine(&self) -> Option<&Machine> {
        match self {
            Self::Measured(cell) => cell.machine.as_ref(),
            Self::Failed(cell) | Self::Skipped(cell) => cell.machine.as_ref(),
        }
    }

    /// Notes where it ran, unless that is known.
    pub fn set_default_machine(&mut self, machine: &Machine) {
        let slot = match self {
            Self::Measured(cell) => &mut cell.machine,
            Self::Failed(cell) | Self::Skipped(cell) => &mut cell.machine,
        };
        slot.get_or_insert_with(|| machine.clone());
    }
}

impl MeasuredCell {
    /// The value of a metric, if the cell has it.
    pub fn metric(&self, metric: Metric) -> Option<f64> {
        self.figure(metric.name)
    }

    /// Like [`Self::metric`], by a name that may also be one of the worker's own figures.
    pub fn figure(&self, name: &str) -> Option<f64> {
        if name == Metric::MODEL_SIZE.name {
            return self.model_bytes.map(|bytes| bytes as f64);
        }
        self.metrics.get(name)?.as_f64()
    }

    /// Whether the two ran on machines of different classes, whose speeds differ by themselves.
    pub fn ran_unlike(&self, other: &Self) -> bool {
        match (&self.machine, &other.machine) {
            (Some(machine), Some(other_machine)) => machine.platform() != other_machine.platform(),
            _ => false,
        }
    }

    pub fn doubts(&self) -> impl Iterator<Item = &Doubt> {
        self.notices.iter().filter_map(|notice| match notice {
            Notice::Doubt(doubt) => Some(doubt),
            Notice::Remark(_) => None,
        })
    }

    pub fn remarks(&self) -> impl Iterator<Item = &Remark> {
        self.notices.iter().filter_map(|notice| match notice {
            Notice::Doubt(_) => None,
            Notice::Remark(remark) => Some(remark),
        })
    }

    /// The times of each process's calls, in milliseconds.
    pub fn samples(&self) -> Vec<&[f64]> {
        self.processes.iter().map(|process| &process.samples_ms[..]).collect()
    }
}

/// A cell that is not `ok` has a reason, and no figures or output.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct WireCell {
    #[serde(flatten)]
    label: Label,
    status: Status,
    reason: Option<String>,
    processes: Vec<Process>,
    latency_ms: Option<Latency>,
    /// The first is the task's throughput.
    metrics: IndexMap<String, Number>,
    /// Where the load was searched for. It follows from the processes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    capacity: Option<Capacity>,
    /// By metric, where the input has a `truth`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    quality: Qualities,
    /// Its quality less that of each cell that it is compared with, by that cell's id.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    quality_changes: IndexMap<String, Changes>,
    /// The size of its model's files, or of its weights if they were quantised while loading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    model_bytes: Option<u64>,
    /// What in its input decides how much work it is.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    work: Facts,
    /// Of the first process.
    output: Option<Output>,
    /// Whether every call that was looked at gave the same output; null if one process did.
    deterministic: Option<bool>,
    /// More threads than the worker had usable cores.
    oversubscribed: bool,
    /// Cells with the same number were measured in the same rounds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    group: Option<usize>,
    /// How often the run could stop to judge its speed. The looks share the chance of a wrong verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    looks: Option<usize>,
    /// Where it ran, under a launcher or in a merged report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    machine: Option<Machine>,
    #[serde(flatten)]
    runtime: Runtime,
}

impl From<Cell> for WireCell {
    fn from(cell: Cell) -> Self {
        let status = cell.status();
        match cell {
            Cell::Measured(cell) => Self {
                capacity: cell.capacity(),
                label: cell.label,
                status,
                reason: None,
                processes: cell.processes,
                latency_ms: Some(cell.latency_ms),
                metrics: cell.metrics,
                quality: cell.quality,
                quality_changes: cell.quality_changes,
                model_bytes: cell.model_bytes,
                work: cell.work,
                output: Some(cell.output),
                deterministic: cell.deterministic,
                oversubscribed: cell.oversubscribed,
                group: cell.group,
                looks: Some(cell.looks),
                machine: cell.machine,
                runtime: cell.runtime,
            },
            Cell::Failed(cell) | Cell::Skipped(cell) => Self {
                label: cell.label,
                status,
                reason: Some(cell.reason),
                processes: Vec::new(),
                latency_ms: None,
                metrics: IndexMap::new(),
                capacity: None,
                quality: IndexMap::new(),
                quality_changes: IndexMap::new(),
                model_bytes: None,
                work: Facts::new(),
                output: None,
                deterministic: None,
                oversubscribed: false,
                group: None,
                looks: None,
                machine: cell.machine,
                runtime: Runtime::default(),
            },
        }
    }
}

impl TryFrom<WireCell> for Cell {
    type Error = String;

    /// Only the task knows which metric is the throughput, so the reader of a report sets that.
    fn try_from(wire: WireCell) -> Result<Self, String> {
        let WireCell { label, processes, machine, .. } = wire;
        if wire.status != Status::Ok {
            let reason = wire.reason.unwrap_or_default();
            let cell = Box::new(UnmeasuredCell { label, reason, machine });
            let is_failed = wire.status == Status::Failed;
            return Ok(if is_failed { Self::Failed(cell) } else { Self::Skipped(cell) });
        }
        let lacks = |what: &str| format!("the cell {} is ok, but lacks {what}", label.id);
        let has_times = !processes.is_empty() && processes.iter().all(has_possible_times);
        let latency_ms =
            wire.latency_ms.filter(|_| has_times).ok_or_else(|| lacks("times above 0"))?;
        let output = wire.output.ok_or_else(|| lacks("an output"))?;
        Ok(Self::Measured(Box::new(MeasuredCell {
            label,
            processes,
            latency_ms,
            metrics: wire.metrics,
            quality: wire.quality,
            quality_changes: wire.quality_changes,
            model_bytes: wire.model_bytes,
            work: wire.work,
            throughput: f64::NAN,
            output,
            deterministic: wire.deterministic,
            oversubscribed: wire.oversubscribed,
            group: wire.group,
            looks: wire.looks.unwrap_or(1),
            machine,
            runtime: wire.runtime,
            notices: Vec::new(),
        })))
    }
}

fn has_possible_times(process: &Process) -> bool {
    !process.samples_ms.is_empty() && process.samples_ms.iter().all(|ms| POSSIBLE_MS.contains(ms))
}
