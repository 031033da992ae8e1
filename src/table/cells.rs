//! The columns that every task's tables of cells share. Start at [`by_cell`].

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Builder, Role};
use crate::report::{Comparison, MeasuredCell, Report, speedup};
use crate::text;
use crate::value::{DoubtName, Label, Metric, axis_text};

pub const OVERSUBSCRIBED_NOTE: &str = "† More threads than usable cores.";

pub const DOUBTED_NOTE: &str = "? The speed-up is in doubt.";

/// A table with a row for each of some cells.
pub type CellTable<'a> = Builder<'a, &'a MeasuredCell>;

/// Starts a table with the columns that tell its rows apart, other than threads.
pub fn by_label<'a, T>(
    title: &str,
    role: Role,
    items: &'a [T],
    label: impl Fn(&T) -> &Label,
) -> Builder<'a, T> {
    let inputs_differ = !items.iter().map(|item| &label(item).input).all_equal();
    let mut table = Builder::new(title, role, items)
        .text("Model", |item| Some(label(item).model.clone()))
        .text("Input", |item| inputs_differ.then(|| label(item).input.clone()));
    let axes = items.iter().flat_map(|item| label(item).free_axes()).map(|(name, _)| name);
    for axis in axes.unique() {
        table = table.figure(axis, |item| label(item).axes.get(axis).map(axis_text));
    }
    table.keys()
}

/// Starts a table of speeds, with the columns that tell its cells apart.
pub fn by_cell<'a>(title: &str, cells: &'a [&'a MeasuredCell]) -> CellTable<'a> {
    by_label(title, Role::Speed, cells, |cell| &cell.label)
        .figure("Threads", |cell| Some(marked(cell.label.threads().to_string(), cell)))
        .keys()
        .note_if(cells.iter().any(|cell| cell.oversubscribed), OVERSUBSCRIBED_NOTE)
}

/// Marks an entry of a cell that had more threads than cores.
pub fn marked(entry: String, cell: &MeasuredCell) -> String {
    if cell.oversubscribed { entry + " †" } else { entry }
}

/// Marks a speed-up that has open doubts.
pub fn doubted(entry: String, doubts: &[DoubtName]) -> String {
    if doubts.is_empty() { entry } else { entry + " ?" }
}

/// One cell for each distinct output: thread counts that agree are not repeated.
pub fn with_distinct_outputs<'a>(cells: &[&'a MeasuredCell]) -> Vec<&'a MeasuredCell> {
    let mut kept: IndexMap<String, Vec<&MeasuredCell>> = IndexMap::new();
    for &cell in cells {
        let same_work = kept.entry(cell.label.id_without_threads()).or_default();
        if same_work.iter().all(|other| other.output != cell.output) {
            same_work.push(cell);
        }
    }
    kept.into_values().flatten().collect()
}

/// For [`with_distinct_outputs`]: gives a cell's threads only if they made a difference to any.
pub fn telling_threads(cells: &[&MeasuredCell]) -> impl Fn(&MeasuredCell) -> Option<usize> + use<> {
    let threads_matter = !cells.iter().map(|cell| cell.label.id_without_threads()).all_unique();
    move |cell| threads_matter.then(|| cell.label.threads())
}

/// Starts a table of [`with_distinct_outputs`].
pub fn by_output<'a>(title: &str, role: Role, cells: &'a [&'a MeasuredCell]) -> CellTable<'a> {
    let threads = telling_threads(cells);
    by_label(title, role, cells, |cell| &cell.label).count("Threads", |cell| threads(cell))
}

impl CellTable<'_> {
    /// Adds the mean latency.
    pub fn mean_ms(self) -> Self {
        self.number("Mean ms", |cell| Some(cell.latency_ms.mean))
    }

    /// Adds one of the task's metrics.
    pub fn metric(self, title: &str, metric: Metric) -> Self {
        self.number(title, |cell| cell.metric(metric))
    }

    /// Ends a table with the columns that every task has.
    pub fn memory_and_speedup(self, report: &Report) -> Self {
        let over_base = speedup::least(report.comparisons_with_base());
        let over_baseline = speedup::least(report.comparisons_with_baseline());
        let over_fewest_threads = speedup::least(&report.scaling);
        let shown = [&over_base, &over_baseline, &over_fewest_threads];
        let shown = shown.into_iter().find(|one| !one.is_empty()).unwrap_or(&over_base);
        let table = self
            .note_if(shown.values().any(|comparison| !comparison.doubts.is_empty()), DOUBTED_NOTE)
            .note_if(
                shown.values().any(|comparison| comparison.unlike_machines),
                "‡ The two cells ran on unlike machines.",
            )
            .figure("Memory MiB", |cell| cell.metric(Metric::PEAK_MEMORY).map(text::mebibytes))
            .figure("Device MiB", |cell| {
                cell.metric(Metric::PEAK_DEVICE_MEMORY).map(text::mebibytes)
            });
        if !over_base.is_empty() {
            return table
                .figure("Speed-up", |cell| speedup_entry(&over_base, cell))
                .note("Speed-up is over the older revision, with the 95 % interval.");
        }
        if over_baseline.is_empty() {
            let note =
                "Speed-up is over the same model on its fewest threads, with the 95 % interval.";
            return table
                .figure("Speed-up", |cell| speedup_entry(&over_fewest_threads, cell))
                .note_if(!over_fewest_threads.is_empty(), note);
        }
        let note = format!(
            "Speed-up is over {} on the same threads (for a model with fixed threads, its fastest), \
             with the 95 % interval.",
            report.baseline
        );
        table.note(&note).figure("Speed-up", |cell| {
            if cell.label.model == report.baseline {
                return Some("baseline".into());
            }
            speedup_entry(&over_baseline, cell)
        })
    }
}

fn speedup_entry(comparisons: &HashMap<&str, &Comparison>, cell: &MeasuredCell) -> Option<String> {
    let comparison = comparisons.get(cell.label.id.as_str())?;
    let entry = doubted(text::speedup(comparison.speedup, comparison.ci95), &comparison.doubts);
    Some(if comparison.unlike_machines { entry + " ‡" } else { entry })
}
