//! The tables of `tokenize`.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    BYTES_PER_TOKEN, FIRST_PASS, MB_PER_S, NOTABLY_UNKNOWN, ROUND_TRIP, TEXTS_PER_S, TOKENS_PER_S,
    Tokenize,
};
use crate::report::{Cell, Report};
use crate::table::cells::{
    OVERSUBSCRIBED_NOTE, by_cell, by_label, by_output, marked, with_distinct_outputs,
};
use crate::table::{Role, Table};
use crate::task::Task;
use crate::text;

/// Tokenizers down, and threads across.
pub fn by_threads(report: &Report) -> Option<Table> {
    let mut rows: IndexMap<String, Vec<&Cell>> = IndexMap::new();
    for cell in &report.cells {
        rows.entry(cell.label().id_without_threads()).or_default().push(cell);
    }
    let rows = rows.into_values().collect_vec();
    let mut table = by_label("Throughput in MB/s", Role::Speed, &rows, |row| row[0].label())
        .text("Runs on", |row| Some(libraries(row)));
    for threads in report.cells.iter().map(|cell| cell.label().threads()).sorted().dedup() {
        table = table.figure(&text::count(threads, "thread"), |row| {
            row.iter().find(|cell| cell.label().threads() == threads).map(|cell| throughput(cell))
        });
    }
    let measured = report.measured();
    table
        .note_if(measured.iter().any(|cell| cell.oversubscribed), OVERSUBSCRIBED_NOTE)
        .note_if(
            measured.len() < report.cells.len(),
            "N/A: the cell failed or was skipped, for the reason given below.",
        )
        .finish()
}

fn libraries(row: &[&Cell]) -> String {
    let Some(cell) = row.iter().find_map(|cell| cell.measured()) else { return String::new() };
    let versions = cell.runtime.versions.iter().filter(|(name, _)| *name != "python");
    versions.map(|(name, version)| format!("{name} {version}")).join(", ")
}

fn throughput(cell: &Cell) -> String {
    cell.measured().map_or("N/A".into(), |cell| marked(text::number(cell.throughput), cell))
}

pub fn rates(report: &Report) -> Option<Table> {
    let efficiencies = efficiencies(report);
    by_cell("Rates", &report.measured())
        .metric("MB/s", MB_PER_S)
        .metric("First pass", FIRST_PASS)
        .minor()
        .metric("Texts/s", TEXTS_PER_S)
        .minor()
        .metric("Tokens/s", TOKENS_PER_S)
        .minor()
        .metric("Bytes/token", BYTES_PER_TOKEN)
        .figure("Efficiency", |cell| {
            efficiencies.get(&cell.label.id).map(|share| format!("{:.0} %", 100.0 * share))
        })
        .minor()
        .note("First pass is the MB/s of each process's first call.")
        .memory_and_speedup(report)
        .finish()
}

/// Each cell's speed-up from more threads, as a share of the ideal one.
fn efficiencies(report: &Report) -> HashMap<&String, f64> {
    let labels = report.cells.iter().map(Cell::label);
    let threads: HashMap<_, _> = labels.map(|label| (&label.id, label.threads() as f64)).collect();
    let shares = report.scaling.iter().filter_map(|scaled| {
        let ideal = threads.get(&scaled.cell)? / threads.get(&scaled.baseline)?;
        Some((&scaled.cell, scaled.speedup / ideal))
    });
    shares.collect()
}

pub fn outputs(report: &Report) -> Option<Table> {
    by_output("Outputs", Role::Outputs, &with_distinct_outputs(&report.measured()))
        .count("Documents", |cell| Some(Tokenize::output(cell)?.documents))
        .figure("Null or empty", |cell| Some(Tokenize::output(cell)?.skipped.to_string()))
        .figure("Corpus MB", |cell| Some(text::mebibytes(Tokenize::output(cell)?.bytes as f64)))
        .number("Mean bytes", |cell| {
            Tokenize::output(cell).map(|output| output.bytes as f64 / output.documents as f64)
        })
        .figure("Tokens", |cell| Some(Tokenize::output(cell)?.tokens.to_string()))
        .figure("Unknown", |cell| {
            Some(format!("{:.2} %", 100.0 * Tokenize::output(cell)?.unknown_share()?))
        })
        .figure("Decode back", |cell| Some(format!("{:.2} %", 100.0 * cell.metric(ROUND_TRIP)?)))
        .finish()
}

/// Each tokenizer's slices, the one with the fewest bytes a token first.
pub fn slices(report: &Report) -> Option<Table> {
    let mut rows = Vec::new();
    for cell in with_distinct_outputs(&report.measured()) {
        let slices = Tokenize::output(cell).into_iter().flat_map(|output| &output.slices);
        let own = slices.map(|(name, slice)| {
            let unknown = slice.unknown_tokens as f64 / slice.tokens as f64;
            let size =
                (unknown < NOTABLY_UNKNOWN).then(|| slice.bytes as f64 / slice.tokens as f64);
            (cell, name, slice.documents, size, unknown)
        });
        rows.extend(
            own.sorted_by(|one, other| one.3.unwrap_or(0.0).total_cmp(&other.3.unwrap_or(0.0))),
        );
    }
    by_label("Slices", Role::Outputs, &rows, |(cell, ..)| &cell.label)
        .text("Slice", |(_, name, ..)| Some(name.to_string()))
        .count("Documents", |(_, _, documents, ..)| Some(*documents))
        .number("Bytes/token", |(.., size, _)| *size)
        .figure("Unknown", |(.., share)| (*share > 0.0).then(|| format!("{:.2} %", 100.0 * share)))
        .finish()
}
