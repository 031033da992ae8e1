//! The tables of `infer`.

use itertools::Itertools;

use super::output::Inference;
use super::{FPS, Infer};
use crate::report::Report;
use crate::table::cells::{by_cell, by_output, with_distinct_outputs};
use crate::table::{Role, Table};
use crate::task::Task;
use crate::text;

pub fn latency(report: &Report) -> Option<Table> {
    by_cell("Latency", &report.measured())
        .mean_ms()
        .figure("95 % interval", |cell| cell.latency_ms.ci95.map(text::interval))
        .number("Median ms", |cell| Some(cell.latency_ms.median))
        .number("p95 ms", |cell| Some(cell.latency_ms.p95))
        .metric("FPS", FPS)
        .memory_and_speedup(report)
        .finish()
}

pub fn outputs(report: &Report) -> Option<Table> {
    by_output("Outputs", Role::Outputs, &with_distinct_outputs(&report.measured()))
        .count("Items", |cell| Some(Infer::output(cell)?.items.len()).filter(|&count| count > 0))
        .text("First item", |cell| Some(Infer::output(cell)?.items.first()?.name.clone()))
        .text("Tensors", |cell| Infer::output(cell).map(first_tensors))
        .text("Top classes", |cell| Infer::output(cell).and_then(top_classes))
        .finish()
}

fn first_tensors(output: &Inference) -> String {
    let tensors = output.tensors.iter().take(8);
    tensors.map(|tensor| format!("{}: {} {:?}", tensor.name, tensor.dtype, tensor.shape)).join("; ")
}

fn top_classes(output: &Inference) -> Option<String> {
    let mut classes = output.top.iter().map(|class| {
        let name = class.label.clone().unwrap_or_else(|| format!("class {}", class.index));
        format!("{name} ({})", text::number(class.score.0))
    });
    (!output.top.is_empty()).then(|| classes.join(", "))
}
