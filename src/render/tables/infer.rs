//! The tables of `infer`.

use super::{by_cell, by_output, distinct, with_cost, with_threads};
use crate::render::format::{self, number};
use crate::render::table::Table;
use crate::report::{Cell, Report};
use crate::value::Output;

pub fn latency(report: &Report, cells: &[&Cell]) -> Option<Table> {
    let table = with_threads(by_cell("Latency", cells), cells)
        .number("Mean ms", |cell| Some(cell.latency_ms.as_ref()?.mean))
        .column("95 % interval", true, |cell| cell.latency_ms.as_ref()?.ci95.map(format::interval))
        .number("Median ms", |cell| Some(cell.latency_ms.as_ref()?.median))
        .number("p95 ms", |cell| Some(cell.latency_ms.as_ref()?.p95))
        .number("FPS", |cell| cell.metric("fps"));
    with_cost(table, report).finish()
}

pub fn classes(cells: &[&Cell]) -> Option<Table> {
    let inference = |cell: &Cell| match &cell.output {
        Some(Output::Infer(inference)) => Some(inference.clone()),
        _ => None,
    };
    by_output("Outputs", &distinct(cells))
        .column("Items", true, |cell| {
            Some(inference(cell)?.items.len())
                .filter(|&count| count > 0)
                .map(|count| count.to_string())
        })
        .text("First item", |cell| Some(inference(cell)?.items.first()?.name.clone()))
        .text("Tensors", |cell| {
            let tensors = inference(cell)?
                .tensors
                .into_iter()
                .map(|tensor| format!("{}: {} {:?}", tensor.name, tensor.dtype, tensor.shape));
            Some(tensors.take(8).collect::<Vec<_>>().join("; "))
        })
        .text("Top classes", |cell| {
            let classes = inference(cell)?.top.into_iter().map(|class| {
                format!(
                    "{} ({})",
                    class.label.unwrap_or_else(|| format!("class {}", class.index)),
                    number(class.score.0)
                )
            });
            Some(classes.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
        })
        .finish()
}
