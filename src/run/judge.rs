//! Hands the trials' results to the checks.

use std::collections::HashSet;

use super::job::Plan;
use super::scratch::Scratch;
use super::trial::Trial;
use crate::check::{self, Evidence};
use crate::report::{Cell, Check, Verdict};
use crate::value::{Label, Process};
use crate::{stats, task};

pub struct Judge<'a> {
    pub plan: &'a Plan,
    pub scratch: &'a Scratch,
    pub verify: bool,
}

impl Judge<'_> {
    /// The ids of the cells on which a check is too noisy to decide.
    pub fn in_doubt(&self, trials: &[Trial]) -> HashSet<String> {
        let checks = self.with_evidence(trials, |evidence| self.speed_checks(evidence));
        let doubtful = checks.into_iter().filter(|check| check.verdict == Verdict::Inconclusive);
        doubtful.flat_map(|check| check.reference.into_iter().chain([check.cell])).collect()
    }

    pub fn checks(&self, trials: &[Trial]) -> Vec<Check> {
        self.with_evidence(trials, |evidence| {
            [check::outputs(&self.plan.spec, evidence), self.speed_checks(evidence)].concat()
        })
    }

    fn speed_checks(&self, evidence: &Evidence) -> Vec<Check> {
        if self.verify { Vec::new() } else { check::limit::checks(&self.plan.spec, evidence) }
    }

    pub fn with_evidence<T>(&self, trials: &[Trial], look: impl FnOnce(&Evidence) -> T) -> T {
        let labels: Vec<&Label> = self.plan.jobs.iter().map(|job| &job.cell.label).collect();
        let cells: Vec<Cell> = trials.iter().map(Trial::to_cell).collect();
        let outputs = trials.iter().filter_map(|trial| {
            Some((trial.job.cell.label.id.as_str(), &trial.state.as_ref().ok()?.outputs[..]))
        });
        let rate = |cell: &Cell, process: &Process, name: &str| {
            let seconds = stats::median(process.samples_ms.iter().copied()) / 1e3;
            let rates = task::get(self.plan.spec.task).rates(
                cell.output.as_ref()?,
                std::slice::from_ref(process),
                seconds,
            );
            rates.into_iter().find(|(known, _)| *known == name).map(|(_, rate)| rate)
        };
        look(&Evidence {
            labels: &labels,
            cells: cells.iter().map(|cell| (cell.label.id.as_str(), cell)).collect(),
            outputs: outputs.collect(),
            load: &|sha256| self.scratch.blobs.get(sha256),
            rate: &rate,
        })
    }
}
