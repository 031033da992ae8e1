//! The tables of `speech-tokens`.

use std::collections::{HashMap, HashSet};

use super::{by_cell, with_cost, with_threads};
use crate::render::format;
use crate::render::table::Table;
use crate::report::{Cell, Check, Report, speedup};
use crate::value::Output;

fn tokens(cell: &Cell) -> Option<&[u32]> {
    match &cell.output {
        Some(Output::Speech(speech)) => Some(&speech.tokens),
        _ => None,
    }
}

/// A row for each pair that parity compared.
pub fn parity(report: &Report) -> Option<Table> {
    let cells: HashMap<&str, &Cell> =
        report.cells.iter().map(|cell| (cell.label.id.as_str(), cell)).collect();
    let pairs = report.checks.iter().filter(|check| check.kind == "parity");
    let pairs: Vec<(&Cell, &Cell, &Check)> = pairs
        .filter_map(|check| {
            Some((
                *cells.get(check.cell.as_str())?,
                *cells.get(check.reference.as_deref()?)?,
                check,
            ))
        })
        .collect();
    let candidates: Vec<&Cell> = pairs.iter().map(|(candidate, ..)| *candidate).collect();
    let mean = |cell: &Cell| Some(cell.latency_ms.as_ref()?.mean);
    let table = with_threads(by_cell("Parity", &candidates), &candidates)
        .rows_from(&pairs)
        .text("Reference", |(_, theirs, _)| Some(theirs.label.model.clone()))
        .number("Reference ms", |(_, theirs, _)| mean(theirs))
        .number("Model ms", |(ours, ..)| mean(ours))
        .column("Speed-up", true, |(ours, theirs, _)| {
            let (ratio, ends) = speedup::of(&[ours], &[theirs])?.exp();
            Some(format::speedup(ratio, ends))
        })
        .column("Lengths", true, |(ours, theirs, _)| Some(format!("{} / {}", tokens(theirs)?.len(), tokens(ours)?.len())))
        .column("Miss rate", true, |(.., check)| Some(format!("{:.3} %", 100.0 * check.actual.as_f64()?)))
        .column("First difference", true, |(.., check)| Some(check.details.get("first_difference")?.as_u64().map_or("none".into(), |at| at.to_string())))
        .text("Verdict", |(.., check)| Some(check.verdict.to_string()))
        .note("Times are of one call, without loading. Lengths are the reference's, then the model's.");
    table.finish()
}

pub fn speed(report: &Report, cells: &[&Cell]) -> Option<Table> {
    let table = with_threads(by_cell("Speed", cells), cells)
        .number("Mean ms", |cell| Some(cell.latency_ms.as_ref()?.mean))
        .number("Audio s/s", |cell| cell.metric("audio_s_per_s"))
        .number("Load ms", |cell| cell.metric("load_ms"))
        .column("Tokens", true, |cell| Some(tokens(cell)?.len().to_string()))
        .column("Distinct", true, |cell| {
            Some(tokens(cell)?.iter().collect::<HashSet<_>>().len().to_string())
        });
    with_cost(table, report).finish()
}
