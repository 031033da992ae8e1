//! From the cells' results to checks, doubts and a verdict. Start at [`Judge::judge`].
//!
//! `answers` needs the run's whole outputs and its workers, so its checks are made once, and
//! stored. `figures` and `doubts` need only what a report holds, so `runner merge` makes theirs
//! again. Every command that gives a verdict ends in [`conclude`].

mod answers;
mod conclude;
pub mod doubts;
pub mod figures;
mod goldens;
mod precision;
mod revisions;

use std::collections::HashSet;

use itertools::Itertools;

use super::Options;
use super::measure::{CellRun, Goals, Questions};
use super::prepare::Setting;
use crate::check::Evidence;
use crate::check::parity::WholeOutputs;
use crate::exec::signals;
use crate::golden::{self, Goldens};
use crate::report::{Check, CheckKind, Finding, OpenDoubts, Report, Subject};
use crate::spec::GoldenCheck;
pub use conclude::{conclude, exit_code, withhold};
use doubts::is_trend;
pub use goldens::{golden_path, open_goldens};

pub struct Judge<'a> {
    setting: &'a Setting<'a>,
    goldens: Option<Goldens>,
}

impl Goals for Judge<'_> {
    fn first_goal(&self, cell: &CellRun) -> usize {
        let run = &cell.job.cell.run;
        match self.setting.options {
            Options { bless: false, .. } => run.processes,
            Options { verify: false, .. } if self.has_speed_golden() => run.max_processes,
            // It takes a second process to see whether an output repeats.
            _ => run.processes.max(2),
        }
    }

    fn needs_probes(&self, cell: &CellRun) -> bool {
        let is_exempt = self.setting.options.verify || cell.job.cell.model.golden == Some(false);
        !is_exempt
            && self.has_speed_golden()
            && self.goldens.as_ref().is_some_and(|goldens| {
                self.setting.options.bless || goldens.has_probes(&cell.job.cell.label)
            })
    }

    fn undecided(&self, cells: &[CellRun]) -> HashSet<String> {
        let mut undecided = HashSet::new();
        with_results(self.setting, cells, |run| {
            let raised = doubts::raise(run.evidence, &self.setting.plan.spec.accept, run.is_timed);
            let open = OpenDoubts::among(&raised);
            for check in self.figure_checks(run) {
                if wants_rounds(&check, &open, run.evidence) {
                    undecided.extend(check.cell_ids().map(String::from));
                }
            }
        });
        for shortfall in precision::shortfalls(self.setting.plan, cells) {
            undecided.extend(shortfall.cells);
        }
        undecided
    }
}

/// No number of rounds ends a doubt, but for a trend that so few processes may show by chance.
fn wants_rounds(check: &Check, open: &OpenDoubts, evidence: &Evidence) -> bool {
    const SURE_OF_A_TREND: usize = 5;
    let ids = check.cell_ids().collect_vec();
    let doubts = check.kind.about().map(|about| open.on(&ids, about)).unwrap_or_default();
    if doubts.is_empty() {
        return check.finding.wants_rounds;
    }
    let mut cells = ids.iter().filter_map(|id| evidence.cell(id)?.measured());
    doubts.iter().all(|doubt| is_trend(doubt.name))
        && cells.any(|cell| cell.processes.len() < SURE_OF_A_TREND)
}

impl<'a> Judge<'a> {
    pub fn new(setting: &'a Setting, goldens: Option<Goldens>) -> Self {
        Self { setting, goldens }
    }

    /// Gives a report of the cells its checks, its doubts and its verdict.
    pub fn judge(&self, cells: &[CellRun], report: &mut Report) {
        let Setting { plan, options, .. } = self.setting;
        with_results(self.setting, cells, |run| {
            report.checks.extend(answers::checks(plan, run));
            if let Some(goldens) = self.gating_goldens() {
                report.checks.extend(goldens.output_checks(run, &mut report.warnings));
            }
            let named = &report.rules.named_outputs;
            report.checks.extend(figures::unknown_outputs(named, run.evidence, plan.task));
            report.checks.extend(self.figure_checks(run));
            report.doubts = doubts::raise(run.evidence, &plan.spec.accept, run.is_timed);
        });
        report.warnings.extend(precision::remarks(plan, cells));
        conclude(report, options.strict);
    }

    /// Under `--bless`, writes the goldens of the cells that a concluded report has nothing against.
    /// Returns what that changed, a line each.
    pub fn bless(&mut self, cells: &[CellRun], report: &mut Report) -> Vec<String> {
        let is_asked = self.setting.options.bless && signals::check().is_ok();
        let Some(goldens) = self.goldens.as_mut().filter(|_| is_asked) else { return Vec::new() };
        match with_results(self.setting, cells, |run| goldens.bless(run, report)) {
            Ok(mut blessing) => {
                report.checks.extend(blessing.refusals);
                report.warnings.extend(blessing.warnings);
                if blessing.changes.is_empty() {
                    blessing.changes.push("nothing to change".into());
                }
                blessing.changes
            }
            // The measurements are worth a report even so.
            Err(error) => {
                let finding = Finding::fail(format!("{error:#}"));
                report.checks.push(finding.into_check(CheckKind::Bless, Subject::Run));
                Vec::new()
            }
        }
    }

    fn has_speed_golden(&self) -> bool {
        self.goldens.as_ref().is_some_and(|goldens| goldens.has(GoldenCheck::Speed))
    }

    fn gating_goldens(&self) -> Option<&Goldens> {
        self.goldens.as_ref().filter(|_| !self.setting.options.bless)
    }

    /// The checks that more processes can change, and with them the other limits.
    fn figure_checks(&self, run: &golden::Run) -> Vec<Check> {
        let plan = self.setting.plan;
        let mut checks = figures::limits(&plan.gates, run.evidence, run.is_timed);
        if let Some(goldens) = self.gating_goldens() {
            checks.extend(goldens.platform_checks(run));
        }
        if run.is_timed {
            checks.extend(revisions::speeds(plan, run.evidence));
        }
        checks
    }
}

/// Lays out the results so far as checks and goldens take them, and hands them to `consumer`.
fn with_results<T>(
    setting: &Setting,
    cells: &[CellRun],
    consumer: impl FnOnce(&golden::Run) -> T,
) -> T {
    let Setting { plan, options, scratch, .. } = setting;
    let results = cells.iter().map(|cell| cell.to_cell(plan.task)).collect_vec();
    let rates = figures::process_rates(plan.task);
    let spec = &plan.spec;
    let mut evidence = Evidence::new(plan.labels(), &results, &spec.baseline, &spec.parity, &rates);
    evidence.in_other_shards = plan.in_other_shards.iter().map(String::as_str).collect();
    let with_outputs = cells.iter().filter(|cell| !cell.outputs().is_empty());
    let mut bless_command = format!("runner {} --bless", plan.document.path.display());
    if let Some(platform) = &options.platform {
        bless_command += &format!(" --platform {platform}");
    }
    consumer(&golden::Run {
        evidence: &evidence,
        outputs: &WholeOutputs {
            by_cell: with_outputs.map(|cell| (cell.id(), cell.outputs())).collect(),
            blobs: &scratch.blobs,
            workers: &Questions::new(cells, setting),
        },
        machine: &setting.machine,
        terms: goldens::terms(setting),
        rename: &|id| plan.paths.in_text(id),
        bless_command,
        is_timed: !options.verify,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Cell, examples};
    use crate::value::DoubtName;

    #[test]
    fn a_trend_gets_more_rounds_until_five_processes_show_it_and_no_other_doubt_gets_any() {
        for (name, processes, expected) in [
            (DoubtName::SlowingDown, 4, true),
            (DoubtName::SlowingDown, 5, false),
            (DoubtName::Oversubscribed, 4, false),
        ] {
            let mut cell = examples::measured("a", &vec![1.0; processes]);
            cell.notices.push(name.because("").into());
            let label = cell.label.clone();
            let cells = [Cell::Measured(Box::new(cell))];
            let evidence = Evidence::new(vec![&label], &cells, "a", &[], &|_, _| Vec::new());
            let raised = doubts::raise(&evidence, &[], true);
            let check = Finding::pass("").into_check(CheckKind::GoldenSpeed, Subject::cell(&label));

            assert_eq!(wants_rounds(&check, &OpenDoubts::among(&raised), &evidence), expected);
        }
    }
}
