//! Results to verdicts, as far as that is the same for every task. Start at [`Evidence`].
//!
//! Three rules hold everywhere: a check that had nothing to compare fails, NaN never passes,
//! and a failed cell fails its checks.
#![expect(
    clippy::result_large_err,
    reason = "a finding is the answer either way, and is made once a check"
)]

pub mod base;
pub mod limit;
pub mod parity;
mod quality;
pub mod speed;
pub mod tensor;

use std::collections::HashMap;

use crate::report::{Cell, Check, Finding, MeasuredCell, Verdict};
use crate::value::{Blobs, Label, Metric, Output, Process};

/// A task's way of comparing outputs, with a spec's tolerances bound to it.
pub trait Rule {
    /// Whether one model still gives what it gave. This is the rule for goldens.
    fn same_output(&self, reference: &Output, candidate: &Output, blobs: &Blobs) -> Finding;

    /// Whether two models give the same answers.
    fn parity(&self, pair: &parity::Pair<Output>) -> Finding;

    /// Whether parity rests on questions to the workers, and not on the outputs alone.
    fn asks_workers(&self) -> bool;
}

/// The task's metrics for one process alone.
pub type ProcessRates<'a> = &'a dyn Fn(&MeasuredCell, &Process) -> Vec<(Metric, f64)>;

/// The cells that checks look at.
pub struct Evidence<'a> {
    /// Every cell of the spec, whether or not this run had it.
    pub labels: Vec<&'a Label>,
    cells: HashMap<&'a str, &'a Cell>,
    throughput: Metric,
    qualities: &'static [Metric],
    rates: ProcessRates<'a>,
}

impl<'a> Evidence<'a> {
    pub fn new(
        labels: Vec<&'a Label>,
        cells: &'a [Cell],
        throughput: Metric,
        qualities: &'static [Metric],
        rates: ProcessRates<'a>,
    ) -> Self {
        let cells = cells.iter().map(|cell| (cell.label().id.as_str(), cell)).collect();
        Self { labels, cells, throughput, qualities, rates }
    }

    /// The cell with this id, if it is part of this run.
    pub fn cell(&self, id: &str) -> Option<&'a Cell> {
        self.cells.get(id).copied()
    }

    /// Whether the cell is part of this run.
    pub fn has(&self, label: &Label) -> bool {
        self.cell(&label.id).is_some()
    }

    /// The cells of this run, in the spec's order.
    pub fn chosen(&self) -> impl Iterator<Item = &'a Cell> {
        self.labels.iter().filter_map(|label| self.cell(&label.id))
    }

    /// A cell's result, or else what its lack means for a check.
    pub fn measured(&self, label: &Label) -> Result<&'a MeasuredCell, Finding> {
        let id = &label.id;
        match self.cell(id) {
            Some(Cell::Measured(cell)) => Ok(cell),
            Some(Cell::Failed(_)) => Err(Finding::fail(format!("{id} failed"))),
            Some(Cell::Skipped(_)) => Err(Finding::skipped(format!("{id} was skipped"))),
            None => Err(Finding::skipped(format!("{id} is not part of this run"))),
        }
    }

    /// Like [`Self::measured`], for two cells. The graver lack counts.
    pub fn both_measured(&self, labels: [&Label; 2]) -> Result<[&'a MeasuredCell; 2], Finding> {
        match labels.map(|label| self.measured(label)) {
            [Ok(one), Ok(other)] => Ok([one, other]),
            results => Err(Finding::worst(results.into_iter().filter_map(Result::err))),
        }
    }

    fn quality_metric(&self, name: &str) -> Option<&Metric> {
        self.qualities.iter().find(|metric| metric.name == name)
    }

    /// The metric that the task's speed-ups compare.
    pub fn throughput_metric(&self) -> Metric {
        self.throughput
    }
}

/// For `--strict`: whatever did not pass, fails.
pub fn make_strict(checks: &mut [Check]) {
    for Check { finding, .. } in checks {
        if matches!(finding.verdict, Verdict::Skipped | Verdict::Inconclusive) {
            let prefix = format!("{}, which --strict counts as failed: ", finding.verdict);
            finding.message.insert_str(0, &prefix);
            finding.verdict = Verdict::Fail;
        }
    }
}
