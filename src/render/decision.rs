//! The table that a report opens with, and the tables of quality behind it. Start at [`table`].

use std::collections::HashMap;

use bytesize::ByteSize;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::report::{Cell, Decision, MeasuredCell, Report, Summary, load};
use crate::score::{Change, Quality};
use crate::stats::Interval;
use crate::table::cells::{by_label, telling_threads, with_distinct_outputs};
use crate::table::{Builder, Role, Table};
use crate::text;
use crate::value::Metric;

/// One row for each model. Of the task's `metrics`, it shows the first that any model has, and any `seconds`.
pub fn table(report: &Report, metrics: &[Metric], seconds: &[Metric]) -> Option<Table> {
    let rows = &report.decision;
    let has_rivals = rows.len() > 1;
    let has_thread_counts = !report.cells.iter().map(|cell| cell.label().threads()).all_equal();
    let mut table = Builder::new("Decision", Role::Detail, rows)
        .text("Model", |row| Some(row.model.clone()))
        .verdict(|row| row.verdict)
        .figure("Threads", |row| threads(row).filter(|_| has_thread_counts && !report.verify))
        .figure("Speed-up", |row| speedup(row, &report.baseline).filter(|_| has_rivals));
    for (load, summaries) in later_loads(report) {
        table = table.figure(&format!("At {load}"), |row| {
            let summary =
                summaries.iter().find(|own| own.model == row.model && own.doubts.is_empty())?;
            let ratio = text::speedup(summary.speedup?, summary.ci95);
            Some(if row.model == report.baseline { "baseline".into() } else { ratio })
                .filter(|_| has_rivals)
        });
    }
    let is_shown = |metric: &&Metric| rows.iter().any(|row| row.quality.contains_key(metric.name));
    let first = metrics.iter().find(is_shown);
    if let Some(metric) = first {
        table = table
            .figure(&title(metric), |row| row.quality.get(metric.name).map(value_text))
            .figure("Change", |row| row.quality_change.get(metric.name).map(change_text))
            .figure("Flips", |row| flips_text(row.quality_change.get(metric.name)?));
    }
    for metric in seconds.iter().filter(|&metric| Some(metric) != first) {
        table = table.figure(&title(metric), |row| row.quality.get(metric.name).map(value_text));
    }
    let axes = rows.iter().filter_map(|row| row.axes.as_ref()).flatten();
    let free_axes =
        text::axes(axes.filter(|(name, _)| *name != "threads").unique_by(|axis| axis.0));
    table
        .figure("Size", |row| row.model_bytes.map(|bytes| ByteSize(bytes).to_string()))
        .figure("Memory MiB", |row| row.peak_rss_bytes.map(|bytes| text::mebibytes(bytes as f64)))
        .text("Doubts", |row| (!row.doubts.is_empty()).then(|| row.doubts.iter().join(", ")))
        .note_if(has_thread_counts && !report.verify, "Each model is on its fastest thread count.")
        .note_if(!free_axes.is_empty(), &format!("The figures are at {free_axes}."))
        .note_if(
            rows.iter().any(|row| !row.quality_change.is_empty()),
            "Change is against the baseline, on the same items, with the 95 % interval.",
        )
        .finish()
}

/// Servers rank otherwise under another load. So these are the summaries at each load of a sweep
/// but the one at which the decision stands, and otherwise at the decision's own axes.
fn later_loads(report: &Report) -> IndexMap<String, Vec<&Summary>> {
    let mut loads: IndexMap<String, Vec<&Summary>> = IndexMap::new();
    for sweep in load::sweeps(&report.measured()).into_values().filter(|_| !report.verify) {
        let is_decided = |cell: &MeasuredCell| {
            report.decision.iter().any(|row| {
                row.model == cell.label.model && row.axes.as_ref() == Some(&cell.label.axes)
            })
        };
        if !sweep.iter().any(|cell| is_decided(cell)) {
            continue;
        }
        for cell in sweep.into_iter().filter(|cell| !is_decided(cell)) {
            let summary = report
                .summary
                .iter()
                .find(|own| own.model == cell.label.model && own.axes == cell.label.axes);
            loads.entry(cell.load().iter().join("")).or_default().extend(summary);
        }
    }
    loads
}

fn flips_text(change: &Change) -> Option<String> {
    let flips = change.flips.filter(|flips| flips.to_wrong + flips.to_right > 0)?;
    Some(format!("{} wrong, {} right", flips.to_wrong, flips.to_right))
}

fn threads(row: &Decision) -> Option<String> {
    Some(row.axes.as_ref()?.get("threads")?.to_string())
}

fn speedup(row: &Decision, baseline: &str) -> Option<String> {
    let ratio = row.speedup?;
    Some(if row.model == baseline { "baseline".into() } else { text::speedup(ratio, row.ci95) })
}

/// Every metric of every cell, and then its changes against other cells.
pub fn quality_tables(report: &Report, metrics: &[Metric]) -> Vec<Table> {
    let mut values = Vec::new();
    let mut changes = Vec::new();
    let labels = report.cells.iter().map(Cell::label);
    let models: HashMap<&String, &str> =
        labels.map(|label| (&label.id, label.model.as_str())).collect();
    let cells = with_distinct_outputs(&report.measured());
    let threads = telling_threads(&cells);
    for &cell in &cells {
        for metric in metrics {
            values.extend(cell.quality.get(metric.name).map(|quality| (cell, metric, quality)));
            let of_metric = cell.quality_changes.iter().filter_map(|(id, changes)| {
                let against = models.get(id).copied().unwrap_or(id);
                Some(ChangeRow { cell, metric, against, change: changes.get(metric.name)? })
            });
            changes.extend(of_metric.unique_by(|row| row.against));
        }
    }
    let values = by_label("Quality", Role::Detail, &values, |(cell, ..)| &cell.label)
        .count("Threads", |(cell, ..)| threads(cell))
        .text("Metric", |(_, metric, _)| Some(title(metric)))
        .figure("Value", |(.., quality)| Some(value_text(quality)))
        .figure("95 % interval", |(.., quality)| interval_text(quality))
        .count("Items", |(.., quality)| Some(quality.items))
        .note("Intervals are over items.")
        .finish();
    let flipped = flipped(&changes);
    let changes = by_label("Changes in quality", Role::Detail, &changes, |row| &row.cell.label)
        .count("Threads", |row| threads(row.cell))
        .text("Against", |row| Some(row.against.into()))
        .text("Metric", |row| Some(title(row.metric)))
        .figure("Change", |row| Some(change_text(row.change)))
        .count("Turned wrong", |row| Some(row.change.flips?.to_wrong))
        .count("Turned right", |row| Some(row.change.flips?.to_right))
        .text("Worst items", |row| {
            Some(row.change.worst.join("\n")).filter(|names| !names.is_empty())
        })
        .finish();
    values.into_iter().chain(changes).chain(flipped).chain(slices(report, metrics)).collect()
}

fn flipped(changes: &[ChangeRow]) -> Option<Table> {
    let rows = changes.iter().flat_map(|row| row.change.flipped.iter().map(move |own| (row, own)));
    by_label("Some flipped questions", Role::Detail, &rows.collect_vec(), |(row, _)| {
        &row.cell.label
    })
    .text("Against", |(row, _)| Some(row.against.into()))
    .text("Turned", |(_, own)| Some(if own.turned_right { "right" } else { "wrong" }.into()))
    .text("Question", |(_, own)| Some(format!("{}: {}", own.item, own.question)))
    .text("Truth", |(_, own)| Some(own.truth.clone()))
    .text("Before", |(_, own)| Some(own.before.clone()))
    .text("After", |(_, own)| Some(own.after.clone()))
    .finish()
}

/// Each slice's figure and change, the worst first.
fn slices(report: &Report, metrics: &[Metric]) -> Option<Table> {
    let mut rows = Vec::new();
    for (cell, metric) in
        with_distinct_outputs(&report.measured()).into_iter().cartesian_product(metrics)
    {
        let Some(whole) = cell.quality.get(metric.name) else { continue };
        let mut changes = cell.quality_changes.iter();
        let (against, change) =
            changes.find_map(|(id, own)| Some((id.as_str(), own.get(metric.name)?))).unzip();
        let worse =
            change.map(|change| change.worse_slices(metric.better, 0.0)).unwrap_or_default();
        let of_cell = whole.slices.iter().map(|(name, quality)| SliceRow {
            cell,
            metric,
            name,
            quality,
            against,
            change: change.and_then(|change| change.slices.get(name)),
            is_worse: worse.contains(&name.as_str()),
        });
        let gain = |row: &SliceRow| {
            metric.better.gain(row.change.map_or(row.quality.value, |own| own.change))
        };
        rows.extend(of_cell.sorted_by(|one, other| gain(one).total_cmp(&gain(other))));
    }
    // Without an older revision, every change is against the baseline.
    let has_base = report.has_base();
    by_label("Slices", Role::Detail, &rows, |row| &row.cell.label)
        .text("Metric", |row| Some(title(row.metric)))
        .text("Slice", |row| Some(row.name.into()))
        .count("Items", |row| Some(row.quality.items))
        .figure("Value", |row| Some(value_text(row.quality)))
        .figure("Change", |row| row.change.map(change_text))
        .text("Against", |row| row.against.filter(|_| has_base).map(Into::into))
        .text("Clearly worse", |row| row.is_worse.then(|| "yes".into()))
        .note(
            "The worst come first. A slice is clearly worse only after allowing for their number.",
        )
        .finish()
}

struct SliceRow<'a> {
    cell: &'a MeasuredCell,
    metric: &'a Metric,
    name: &'a str,
    quality: &'a Quality,
    against: Option<&'a str>,
    change: Option<&'a Change>,
    is_worse: bool,
}

struct ChangeRow<'a> {
    cell: &'a MeasuredCell,
    metric: &'a Metric,
    /// The other cell's model.
    against: &'a str,
    change: &'a Change,
}

fn title(metric: &Metric) -> String {
    metric.unit.into()
}

/// Four, or enough to show two digits of a small figure, as an error in the truth's own unit may be.
pub(super) fn decimals(value: f64) -> usize {
    (4..12).find(|&count| value.abs() * 10_f64.powi(count) >= 10.0).unwrap_or(4) as usize
}

/// A share of items is shown in per cent.
pub(super) fn value_text(quality: &Quality) -> String {
    match quality.right {
        Some(_) => format!("{:.2} %", 100.0 * quality.value),
        None => format!("{:.*}", decimals(quality.value), quality.value),
    }
}

pub(super) fn interval_text(quality: &Quality) -> Option<String> {
    let [low, high] = quality.ci95?;
    Some(match quality.right {
        Some(_) => format!("{:.2} to {:.2}", 100.0 * low, 100.0 * high),
        None => format!("{low:.0$} to {high:.0$}", decimals(quality.value)),
    })
}

pub(super) fn change_text(change: &Change) -> String {
    let sizes = change.ci95.into_iter().flatten().map(f64::abs);
    let (scale, digits, unit) = match change.flips {
        Some(_) => (100.0, 2, " points"),
        None => (1.0, decimals(sizes.fold(change.change.abs(), f64::max)), ""),
    };
    let signed = |value: f64| format!("{:+.digits$}", scale * value);
    let ends = |[low, high]: Interval| format!(" ({} to {})", signed(low), signed(high));
    format!("{}{unit}{}", signed(change.change), change.ci95.map(ends).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_figure_keeps_two_digits() {
        let shown =
            [12.5, 0.0012, -0.00012, 3.1e-5, 0.0].map(|own| format!("{own:.*}", decimals(own)));

        assert_eq!(shown, ["12.5000", "0.0012", "-0.00012", "0.000031", "0.0000"]);
    }
}
