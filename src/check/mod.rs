//! Results to verdicts. Start at [`outputs`] and [`limit::checks`].
//!
//! Three rules hold everywhere: a check that had nothing to compare fails, NaN never passes,
//! and a failed cell fails its checks.
#![expect(
    clippy::result_large_err,
    reason = "a finding is the answer either way, and is made once a check"
)]

mod corpus;
mod finding;
pub mod generation;
mod inference;
pub mod limit;
pub mod parity;
pub mod scores;
mod speech;
pub mod speed;
mod tensor;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use anyhow::Result;

use crate::report::{Cell, Check, Status, Verdict};
use crate::spec::{Spec, Tolerance};
use crate::value::{Label, Output, Process};
pub use finding::{Finding, short};

/// Gives the bytes that have a sha256.
pub type Load<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>>;

/// All that checks may look at. They open nothing themselves.
pub struct Evidence<'a> {
    /// Every cell of the spec, whether or not this run had it.
    pub labels: &'a [&'a Label],
    pub cells: HashMap<&'a str, &'a Cell>,
    /// Every distinct output of each cell: all of them must pass.
    pub outputs: HashMap<&'a str, &'a [Output]>,
    pub load: Load<'a>,
    /// By the scoring cell's id, and the id of the cell whose tokens it scored.
    pub scores: &'a HashMap<(String, String), scores::Scores>,
    /// A task's metric for one process alone, from its median call.
    pub rate: &'a dyn Fn(&Cell, &Process, &str) -> Option<f64>,
}

impl<'a> Evidence<'a> {
    /// The cells with their results, or else what their lack means for a check.
    pub fn measured<const N: usize>(&self, labels: [&Label; N]) -> Result<[&'a Cell; N], Finding> {
        let cells = labels.map(|label| match self.cells.get(label.id.as_str()) {
            Some(&cell) if cell.status == Status::Ok => Ok(cell),
            Some(cell) if cell.status == Status::Failed => {
                Err(Finding::fail(format!("{} failed", label.id)))
            }
            Some(_) => Err(Finding::new(Verdict::Skipped, format!("{} was skipped", label.id))),
            None => {
                Err(Finding::new(Verdict::Skipped, format!("{} is not part of this run", label.id)))
            }
        });
        let measured: Vec<&Cell> = cells.iter().flatten().copied().collect();
        measured.try_into().map_err(|_| Finding::worst(cells.into_iter().filter_map(Result::err)))
    }

    /// The cells of this run, in the spec's order.
    pub fn chosen(&self) -> impl Iterator<Item = &'a Label> {
        self.labels.iter().copied().filter(|label| self.has(label))
    }

    /// Each process's throughput, from its median call.
    pub fn throughputs(&self, cell: &Cell) -> Vec<f64> {
        let Some((name, _)) = cell.metrics.first() else { return Vec::new() };
        cell.processes.iter().filter_map(|process| (self.rate)(cell, process, name)).collect()
    }

    fn has(&self, label: &Label) -> bool {
        self.cells.contains_key(label.id.as_str())
    }
}

/// The checks on outputs, which need not be repeated when a cell gets more processes.
pub fn outputs(spec: &Spec, evidence: &Evidence) -> Vec<Check> {
    let mut checks: Vec<Check> = spec
        .parity
        .iter()
        .flat_map(|parity| parity::checks(parity, &spec.tolerance, evidence))
        .collect();
    checks.extend(inference::unused_tolerances(spec, evidence));
    checks
}

/// Whether one model still gives what it gave: the rule for goldens, with no allowance for
/// renamed outputs or stray items.
pub fn same_output(
    expected: (&Output, Load),
    actual: (&Output, Load),
    tolerance: Tolerance,
) -> Finding {
    match (expected.0, actual.0) {
        (Output::Infer(wanted), Output::Infer(got)) => {
            let rules = inference::Rules { tolerance, names: None, min_pass_rate: 1.0 };
            inference::compare((wanted, expected.1), (got, actual.1), &rules)
        }
        (Output::Tokenize(wanted), Output::Tokenize(got)) => {
            corpus::compare((wanted, expected.1), (got, actual.1))
        }
        (Output::Generate(wanted), Output::Generate(got)) => {
            generation::compare(wanted, got, tolerance.logprobs())
        }
        (Output::Speech(wanted), Output::Speech(got)) => speech::compare(wanted, got, 0.0),
        _ => Finding::fail("the outputs are of different tasks"),
    }
}

/// For `--strict`: whatever did not pass, fails.
pub fn make_strict(checks: &mut [Check]) {
    for check in checks
        .iter_mut()
        .filter(|check| matches!(check.verdict, Verdict::Skipped | Verdict::Inconclusive))
    {
        check.message =
            format!("{}, which --strict counts as failed: {}", check.verdict, check.message);
        check.verdict = Verdict::Fail;
    }
}
