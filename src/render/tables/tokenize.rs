//! The tables of `tokenize`.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;

use super::{by_cell, by_output, distinct, with_cost, with_threads};
use crate::render::format::{self, number};
use crate::render::table::Table;
use crate::report::{Cell, Report, Status};
use crate::value::Output;

/// Tokenizers down, threads across.
pub fn pivot(report: &Report) -> Option<Table> {
    let mut series: IndexMap<String, Vec<&Cell>> = IndexMap::new();
    report
        .cells
        .iter()
        .for_each(|cell| series.entry(cell.label.id_without_threads()).or_default().push(cell));
    let firsts: Vec<&Cell> = series
        .values()
        .map(|cells| {
            cells.iter().copied().find(|cell| cell.status == Status::Ok).unwrap_or(cells[0])
        })
        .collect();
    let table = by_cell("Throughput in MB/s", &firsts).text("Runs on", |cell| {
        let versions = cell.runtime.versions.iter().filter(|(name, _)| *name != "python");
        Some(
            versions
                .map(|(name, version)| format!("{name} {version}"))
                .collect::<Vec<_>>()
                .join(", "),
        )
    });
    let counts: BTreeSet<usize> = report.cells.iter().map(|cell| cell.label.threads()).collect();
    let table = counts.into_iter().fold(table, |table, threads| {
        table.column(&format::count(threads, "thread"), true, |first| {
            let cell = series[&first.label.id_without_threads()]
                .iter()
                .find(|cell| cell.label.threads() == threads)?;
            Some(
                cell.metric("mb_per_s").map_or("N/A".into(), number)
                    + if cell.oversubscribed { " †" } else { "" },
            )
        })
    });
    let any = |test: fn(&Cell) -> bool, note| if report.cells.iter().any(test) { note } else { "" };
    table
        .note(any(|cell| cell.oversubscribed, "† More threads than usable cores."))
        .note(any(
            |cell| cell.status != Status::Ok,
            "N/A: the cell failed or was skipped, for the reason given below.",
        ))
        .finish()
}

pub fn rates(report: &Report, cells: &[&Cell]) -> Option<Table> {
    let threads: HashMap<&str, usize> =
        cells.iter().map(|cell| (cell.label.id.as_str(), cell.label.threads())).collect();
    let efficiency = report.scaling.iter().filter_map(|scaled| {
        let ideal = *threads.get(scaled.cell.as_str())? as f64
            / *threads.get(scaled.baseline.as_str())? as f64;
        Some((scaled.cell.as_str(), format!("{:.0} %", 100.0 * scaled.speedup / ideal)))
    });
    let efficiency: HashMap<&str, String> = efficiency.collect();
    let table = with_threads(by_cell("Rates", cells), cells)
        .number("MB/s", |cell| cell.metric("mb_per_s"))
        .number("First pass", |cell| cell.metric("first_pass_mb_per_s"))
        .number("Texts/s", |cell| cell.metric("texts_per_s"))
        .number("Tokens/s", |cell| cell.metric("tokens_per_s"))
        .number("Bytes/token", |cell| cell.metric("bytes_per_token"))
        .column("Efficiency", true, |cell| efficiency.get(cell.label.id.as_str()).cloned())
        .note("First pass is the MB/s of each process's first call.");
    with_cost(table, report).finish()
}

pub fn corpora(cells: &[&Cell]) -> Option<Table> {
    let encoded = |cell: &Cell| match &cell.output {
        Some(Output::Tokenize(encoded)) => Some(encoded.clone()),
        _ => None,
    };
    by_output("Outputs", &distinct(cells))
        .column("Documents", true, |cell| Some(encoded(cell)?.documents.to_string()))
        .column("Null or empty", true, |cell| Some(encoded(cell)?.skipped.to_string()))
        .column("Corpus MB", true, |cell| Some(format::mebibytes(encoded(cell)?.bytes as f64)))
        .number("Mean bytes", |cell| {
            encoded(cell).map(|encoded| encoded.bytes as f64 / encoded.documents as f64)
        })
        .column("Tokens", true, |cell| Some(encoded(cell)?.tokens.to_string()))
        .finish()
}
