//! Invented cells and reports, for unit tests.

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Cell, MeasuredCell, Report};
use crate::machine::Machine;
use crate::stats::Latency;
use crate::value::{Axes, Label, Output, Process, Runtime};

/// The label `<model>/x/threads=1`.
pub fn label(model: &str) -> Label {
    Label::new(model, "x", Axes::from([("threads".into(), 1.into())]), false)
}

/// A cell that was measured in rounds, whose processes each made one call of so many milliseconds.
pub fn measured(model: &str, times_ms: &[f64]) -> MeasuredCell {
    let processes = times_ms.iter().enumerate().map(|(round, &ms)| Process {
        samples_ms: vec![ms],
        round: Some(round),
        ..Process::default()
    });
    let latency_ms = Latency::of(&[times_ms.chunks(1).collect_vec()]);
    MeasuredCell {
        label: label(model),
        processes: processes.collect(),
        throughput: 1e3 / latency_ms.mean,
        latency_ms,
        metrics: IndexMap::new(),
        quality: IndexMap::new(),
        quality_changes: IndexMap::new(),
        model_bytes: None,
        work: IndexMap::new(),
        output: Output::new(0).unwrap(),
        deterministic: None,
        oversubscribed: false,
        group: Some(0),
        looks: 1,
        machine: None,
        runtime: Runtime::default(),
        notices: Vec::new(),
    }
}

/// A server's cell of one process, whose traffic has these `keys` and is otherwise empty.
pub fn served(keys: Value) -> MeasuredCell {
    let mut traffic = json!({
        "load": { "concurrency": 1 }, "wall_ms": 1, "new_tokens": [], "tpot_ms": [],
        "prompt_tokens": 0, "uncounted": 0, "ended_early": 0, "chunks": 0, "late_ms": 0,
        "errors": [], "untimed_errors": [], "rechecked": 0, "differed": 0,
    });
    traffic.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let mut cell = measured("a", &[1.0]);
    cell.processes[0].traffic = Some(serde_json::from_value(traffic).unwrap());
    cell
}

/// A report whose baseline is the model `a`, with no checks yet.
pub fn report(cells: impl IntoIterator<Item = MeasuredCell>) -> Report {
    Report {
        baseline: "a".into(),
        cells: cells.into_iter().map(|cell| Cell::Measured(Box::new(cell))).collect(),
        ..Report::new("example", "infer", Machine::this_one())
    }
}
