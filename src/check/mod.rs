//! Results to verdicts, as far as that is the same for every task. Start at [`Evidence`].
//!
//! Four rules hold everywhere: a check that had nothing to compare fails, NaN never passes, a
//! failed cell fails its checks, and a cell that ran does not pass without its reference.
#![expect(
    clippy::result_large_err,
    reason = "a finding is the answer either way, and is made once a check"
)]

pub mod base;
pub mod limit;
pub mod metric;
pub mod parity;
mod quality;
pub mod requests;
pub mod speed;
pub mod tensor;

use std::collections::{HashMap, HashSet};

use crate::plan::Pairs;
use crate::report::{Cell, Finding, MeasuredCell};
use crate::spec::Parity;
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

/// The cells that checks look at, and the pairs among them.
pub struct Evidence<'a> {
    /// Every cell of the spec, whether or not this run had it.
    pub labels: Vec<&'a Label>,
    pub baseline: &'a str,
    pub pairs: Pairs<'a>,
    /// The ids of the cells that other shards run.
    pub in_other_shards: HashSet<&'a str>,
    cells: HashMap<&'a str, &'a Cell>,
    rates: ProcessRates<'a>,
}

impl<'a> Evidence<'a> {
    pub fn new(
        labels: Vec<&'a Label>,
        cells: &'a [Cell],
        baseline: &'a str,
        parities: &[Parity],
        rates: ProcessRates<'a>,
    ) -> Self {
        Self {
            pairs: Pairs::among(&labels, baseline, parities),
            labels,
            baseline,
            in_other_shards: HashSet::new(),
            cells: cells.iter().map(|cell| (cell.label().id.as_str(), cell)).collect(),
            rates,
        }
    }

    /// The cell with this id, if it is part of this run.
    pub fn cell(&self, id: &str) -> Option<&'a Cell> {
        self.cells.get(id).copied()
    }

    /// Whether the cell is part of this run.
    pub fn has(&self, label: &Label) -> bool {
        self.cell(&label.id).is_some()
    }

    pub fn is_in_another_shard(&self, label: &Label) -> bool {
        self.in_other_shards.contains(label.id.as_str())
    }

    /// Every cell of the spec, without those of an older revision.
    pub fn current(&self) -> impl Iterator<Item = &'a Label> {
        self.labels.iter().copied().filter(|label| !label.is_older())
    }

    /// The cells of this run, in the spec's order.
    pub fn chosen(&self) -> impl Iterator<Item = &'a Cell> {
        self.labels.iter().filter_map(|label| self.cell(&label.id))
    }

    /// The result of the cell that a check is about, or else what its lack means for the check.
    pub fn measured(&self, label: &Label) -> Result<&'a MeasuredCell, Finding> {
        let id = &label.id;
        match self.cell(id) {
            Some(Cell::Measured(cell)) => Ok(cell),
            Some(Cell::Failed(_)) => Err(Finding::fail(format!("{id} failed"))),
            Some(Cell::Skipped(_)) => Err(Finding::skipped(format!("{id} was skipped"))),
            None => Err(Finding::skipped(format!("{id} is not part of this run"))),
        }
    }

    /// Like [`Self::measured`], with the cell that it is held against.
    pub fn both_measured(
        &self,
        label: &Label,
        against: &Label,
    ) -> Result<[&'a MeasuredCell; 2], Finding> {
        let cell = self.measured(label)?;
        let id = &against.id;
        match self.cell(id) {
            Some(Cell::Measured(other)) => Ok([cell, other]),
            Some(Cell::Failed(_)) => Err(Finding::fail(format!("{id} failed"))),
            Some(Cell::Skipped(_)) => Err(Finding::inconclusive(format!(
                "{id} was skipped, so there was nothing to hold it against"
            ))),
            None => Err(Finding::inconclusive(format!(
                "{id} is not part of this run, so there was nothing to hold it against: \
                 add it with another --only"
            ))),
        }
    }
}
