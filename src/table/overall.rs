//! The tables that any task may have, across its inputs or thread counts.

use std::collections::HashSet;

use itertools::Itertools;

use super::cells::{DOUBTED_NOTE, doubted};
use super::{Builder, Role, Table};
use crate::report::{MeasuredCell, Report, Summary, speedup};
use crate::value::Metric;
use crate::{stats, text};

/// One model at one value of each axis, over all inputs.
pub struct SummaryRow<'a> {
    summary: &'a Summary,
    pub cells: Vec<&'a MeasuredCell>,
}

impl SummaryRow<'_> {
    /// The mean of a metric over the inputs, if every one has it.
    pub fn mean(&self, metric: Metric) -> Option<f64> {
        Some(stats::mean(&self.values(metric)?))
    }

    fn values(&self, metric: Metric) -> Option<Vec<f64>> {
        self.cells.iter().map(|cell| cell.metric(metric)).collect()
    }

    fn is_doubted(&self, baseline: &str) -> bool {
        self.summary.model != baseline && !self.summary.doubts.is_empty()
    }

    fn peak_memory(&self) -> Option<f64> {
        self.values(Metric::PEAK_MEMORY)?.into_iter().reduce(f64::max)
    }
}

pub type SummaryTable<'a, 'b> = Builder<'a, SummaryRow<'b>>;

/// A row for each model, where there are several inputs. The task may add columns of its own.
pub fn summary(
    report: &Report,
    add_own_columns: for<'a, 'b> fn(SummaryTable<'a, 'b>) -> SummaryTable<'a, 'b>,
) -> Option<Table> {
    let mut cells = report.measured();
    cells.retain(|cell| !cell.label.is_older());
    if report.summary.len() >= cells.len() {
        return None;
    }
    let rows = report.summary.iter().zip(speedup::rows(&cells));
    let rows = rows.map(|(summary, cells)| SummaryRow { summary, cells }).collect_vec();
    let table = Builder::new("Over all inputs", Role::Speed, &rows)
        .text("Model", |row| Some(row.summary.model.clone()))
        .text("Axes", |row| Some(text::axes(&row.summary.axes)))
        .keys()
        .number("Mean ms", |row| Some(row.summary.latency_ms.mean))
        .number("Min ms", |row| Some(row.summary.latency_ms.min))
        .minor()
        .number("Max ms", |row| Some(row.summary.latency_ms.max))
        .minor();
    add_own_columns(table)
        .number("Load ms", |row| row.mean(Metric::LOAD))
        .minor()
        .figure("Memory MiB", |row| row.peak_memory().map(text::mebibytes))
        .figure("Speed-up", |row| speedup_entry(row.summary, &report.baseline))
        .figure("Improvement", |row| improvement_entry(row.summary, &report.baseline))
        .minor()
        .note_if(rows.iter().any(|row| row.is_doubted(&report.baseline)), DOUBTED_NOTE)
        .note("Speed-up is the geometric mean over inputs.")
        .note("Improvement is the share of the baseline's time saved on the same work.")
        .finish()
}

fn speedup_entry(summary: &Summary, baseline: &str) -> Option<String> {
    if summary.model == baseline {
        return Some("baseline".into());
    }
    Some(doubted(text::speedup(summary.speedup?, summary.ci95), &summary.doubts))
}

fn improvement_entry(summary: &Summary, baseline: &str) -> Option<String> {
    let percent = summary.improvement_percent.filter(|_| summary.model != baseline)?;
    Some(format!("{percent:.1} %"))
}

/// A model with fixed threads against each of the baseline's thread counts, where it meets several.
pub fn pinned(report: &Report) -> Option<Table> {
    let labels = report.cells.iter().map(|cell| cell.label());
    let pinned: HashSet<&String> =
        labels.filter(|label| label.pinned).map(|label| &label.id).collect();
    let mut rows = report.comparisons_with_baseline();
    rows.retain(|row| pinned.contains(&row.cell));
    if rows.iter().map(|row| &row.cell).all_unique() {
        return None;
    }
    Builder::new("Pinned models", Role::Speed, &rows)
        .text("Cell", |row| Some(row.cell.clone()))
        .text("Against", |row| Some(row.baseline.clone()))
        .figure("Speed-up", |row| Some(doubted(text::speedup(row.speedup, row.ci95), &row.doubts)))
        .note_if(rows.iter().any(|row| !row.doubts.is_empty()), DOUBTED_NOTE)
        .finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{OpenDoubts, examples};

    #[test]
    fn the_older_revision_of_a_pinned_model_is_none_of_the_baselines_thread_counts() {
        let mut cells = ["a", "b", "b"].map(|model| examples::measured(model, &[1.0, 2.0]));
        cells[1].label.pinned = true;
        cells[2].label = cells[1].label.at_base();
        let mut report = examples::report(cells);
        let compared = speedup::Compared::among(&report.measured(), "a", &OpenDoubts::among(&[]));
        report.comparisons = compared.rivals;

        assert_eq!(report.comparisons.len(), 2);
        assert!(pinned(&report).is_none());
    }
}
