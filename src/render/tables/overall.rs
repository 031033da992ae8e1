//! The tables that any task may have, across its inputs or thread counts.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::generate::generated;
use crate::render::format;
use crate::render::table::{Builder, Table};
use crate::report::{Cell, Comparison, Report, Status, Summary, speedup};
use crate::stats;
use crate::value::Label;

pub fn summary(report: &Report) -> Option<Table> {
    let measured = report.cells.iter().filter(|cell| cell.status == Status::Ok).count();
    let rows = speedup::rows(&report.cells);
    let cells: HashMap<String, &Vec<&Cell>> = rows
        .iter()
        .map(|row| (format!("{:?}", (&row[0].label.model, &row[0].label.axes)), row))
        .collect();
    let each = |row: &Summary, figure: &dyn Fn(&Cell) -> Option<f64>| -> Option<Vec<f64>> {
        cells
            .get(&format!("{:?}", (&row.model, &row.axes)))?
            .iter()
            .map(|cell| figure(cell))
            .collect()
    };
    let mean =
        |row: &Summary, metric: &str| Some(stats::mean(&each(row, &|cell| cell.metric(metric))?));
    let tokens = |row: &Summary| {
        Some(
            each(row, &|cell| Some(generated(cell)?.generated_tokens.len() as f64))?
                .iter()
                .sum::<f64>(),
        )
    };
    Builder::new("Over all inputs", &report.summary)
        .text("Model", |row| Some(row.model.clone()))
        .text("Axes", |row| Some(format::axes(&row.axes)))
        .number("Mean ms", |row| Some(row.latency_ms.mean))
        .number("Min ms", |row| Some(row.latency_ms.min))
        .number("Max ms", |row| Some(row.latency_ms.max))
        .column("Tokens", true, |row| Some(tokens(row)?.to_string()))
        .number("Tokens/s", |row| Some(1e3 * tokens(row)? / each(row, &|cell| Some(cell.latency_ms.as_ref()?.mean))?.iter().sum::<f64>()))
        .number("First token ms", |row| mean(row, "ttft_ms"))
        .number("Decode tokens/s", |row| mean(row, "decode_tokens_per_s"))
        .number("Load ms", |row| mean(row, "load_ms"))
        .column("Memory MiB", true, |row| each(row, &|cell| cell.metric("peak_rss_bytes"))?.into_iter().reduce(f64::max).map(format::mebibytes))
        .column("Speed-up", true, |row| match row.model == report.baseline {
            true => Some("baseline".into()),
            false => Some(format::speedup(row.speedup?, row.ci95)),
        })
        .column("Improvement", true, |row| row.improvement_percent.filter(|_| row.model != report.baseline).map(|percent| format!("{percent:.1} %")))
        .note("Speed-up is the geometric mean over inputs. Improvement is the share of the baseline's time saved on the same work.")
        .finish()
        .filter(|_| report.summary.len() < measured)
}

/// A pinned model meets each of the baseline's thread counts.
pub fn pinned(report: &Report) -> Option<Table> {
    let labels: HashMap<&str, &Label> =
        report.cells.iter().map(|cell| (cell.label.id.as_str(), &cell.label)).collect();
    let is_pinned = |comparison: &&Comparison| {
        labels.get(comparison.cell.as_str()).is_some_and(|label| label.pinned)
    };
    let comparisons: Vec<&Comparison> = report.comparisons.iter().filter(is_pinned).collect();
    let cells: IndexSet<&str> =
        comparisons.iter().map(|comparison| comparison.cell.as_str()).collect();
    Builder::new("Pinned models", &comparisons)
        .text("Cell", |row| Some(row.cell.clone()))
        .text("Against", |row| Some(row.baseline.clone()))
        .column("Speed-up", true, |row| Some(format::speedup(row.speedup, row.ci95)))
        .finish()
        .filter(|_| cells.len() < comparisons.len())
}
