//! Which tables a report has, and the columns that they share. The first answers the question.

mod generate;
mod infer;
mod overall;
mod speech;
mod tokenize;

use indexmap::{IndexMap, IndexSet};

use super::format;
use super::table::{Builder, Table};
use crate::report::{Cell, Comparison, Report, Status, speedup};
use crate::value::TaskName;
use crate::value::axis_text;

pub fn tables(report: &Report) -> Vec<Table> {
    let cells: Vec<&Cell> = report.cells.iter().filter(|cell| cell.status == Status::Ok).collect();
    let (speed, outputs) = match report.task {
        TaskName::Infer => (vec![infer::latency(report, &cells)], infer::classes(&cells)),
        TaskName::Generate => (vec![generate::generation(report, &cells)], generate::texts(&cells)),
        TaskName::Tokenize => (
            vec![tokenize::pivot(report), tokenize::rates(report, &cells)],
            tokenize::corpora(&cells),
        ),
        TaskName::SpeechTokens => {
            (vec![speech::parity(report), speech::speed(report, &cells)], None)
        }
    };
    let speed = speed
        .into_iter()
        .chain([overall::summary(report), overall::pinned(report)])
        .filter(|_| !report.verify);
    speed.chain([outputs]).flatten().collect()
}

/// Starts a table with the columns that tell its cells apart.
fn by_cell<'a, 'b>(title: &str, cells: &'a [&'b Cell]) -> Builder<'a, &'b Cell> {
    let inputs: IndexSet<&str> = cells.iter().map(|cell| cell.label.input.as_str()).collect();
    let axes: IndexSet<&String> =
        cells.iter().flat_map(|cell| cell.label.free_axes().map(|(name, _)| name)).collect();
    let table = Builder::new(title, cells)
        .text("Model", |cell| Some(cell.label.model.clone()))
        .text("Input", |cell| (inputs.len() > 1).then(|| cell.label.input.clone()));
    axes.into_iter().fold(table, |table, axis| {
        table.column(axis, true, |cell| cell.label.axes.get(axis).map(axis_text))
    })
}

fn with_threads<'a, 'b>(table: Builder<'a, &'b Cell>, cells: &[&Cell]) -> Builder<'a, &'b Cell> {
    let marked = cells.iter().any(|cell| cell.oversubscribed);
    table.column("Threads", true, |cell| Some(threads(cell))).note(if marked {
        "† More threads than usable cores."
    } else {
        ""
    })
}

fn threads(cell: &Cell) -> String {
    format!("{}{}", cell.label.threads(), if cell.oversubscribed { " †" } else { "" })
}

/// Ends a table with the columns that every task has.
fn with_cost<'a, 'b>(table: Builder<'a, &'b Cell>, report: &Report) -> Builder<'a, &'b Cell> {
    let (speedups, scaling) =
        (speedup::least(&report.comparisons), speedup::least(&report.scaling));
    let shown = |found: &&Comparison| {
        format::speedup(found.speedup, found.ci95) + if found.unlike_machines { " ‡" } else { "" }
    };
    let unlike = speedups.values().chain(scaling.values()).any(|found| found.unlike_machines);
    let table = table
        .note(if unlike { "‡ The two cells ran on unlike machines." } else { "" })
        .column("Memory MiB", true, |cell| cell.metric("peak_rss_bytes").map(format::mebibytes))
        .column("Device MiB", true, |cell| cell.metric("peak_device_bytes").map(format::mebibytes));
    if speedups.is_empty() {
        let note = if scaling.is_empty() {
            ""
        } else {
            "Speed-up is over the same model on its fewest threads, with the 95 % interval."
        };
        return table
            .column("Speed-up", true, |cell| scaling.get(cell.label.id.as_str()).map(shown))
            .note(note);
    }
    let baseline = |cell: &Cell| (cell.label.model == report.baseline).then(|| "baseline".into());
    table
        .column("Speed-up", true, |cell| speedups.get(cell.label.id.as_str()).map(shown).or(baseline(cell)))
        .note(&format!("Speed-up is over {} on the same threads (for a pinned model, its fastest), with the 95 % interval.", report.baseline))
}

/// One cell for each distinct output: thread counts that agree are not repeated.
fn distinct<'a>(cells: &[&'a Cell]) -> Vec<&'a Cell> {
    let mut kept: IndexMap<String, Vec<&Cell>> = IndexMap::new();
    for &cell in cells {
        let same_work = kept.entry(cell.label.id_without_threads()).or_default();
        if same_work.iter().all(|other| other.output != cell.output) {
            same_work.push(cell);
        }
    }
    kept.into_values().flatten().collect()
}

fn by_output<'a, 'b>(title: &str, distinct: &'a [&'b Cell]) -> Builder<'a, &'b Cell> {
    let works: IndexSet<String> =
        distinct.iter().map(|cell| cell.label.id_without_threads()).collect();
    by_cell(title, distinct).column("Threads", true, |cell| {
        (works.len() < distinct.len()).then(|| cell.label.threads().to_string())
    })
}
