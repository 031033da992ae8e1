//! Hands the trials' results to the checks and the goldens.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::Options;
use super::job::Plan;
use super::resolve::{Files, Resolved};
use super::score::ScoreTable;
use super::scratch::Scratch;
use super::trial::Trial;
use crate::check::{self, Evidence};
use crate::golden::{Circumstances, Goldens, Subject};
use crate::machine::Machine;
use crate::report::{Cell, Check, Report, Verdict};
use crate::spec::{GoldenCheck, Invalid, Key, expand};
use crate::task::Timing;
use crate::value::{Label, Process, TaskName};
use crate::{files, stats, task};

/// Reads the spec's goldens, so that a damaged one stops the run before it starts.
pub fn open_goldens(
    plan: &Plan,
    options: &Options,
    platform: &str,
) -> Result<Option<Goldens>, Invalid> {
    let (spec, key) = (&plan.spec, Key::of(&["golden", "path"]));
    let Some(keys) = spec.golden.as_ref().filter(|_| !options.no_golden) else {
        let problem = Key::default()
            .problem("--bless needs a [golden] table")
            .help("add `[golden]` with `path = \"golden/name.json\"`");
        return if options.bless { Err(plan.document.invalid([problem])) } else { Ok(None) };
    };
    let path: PathBuf = match &keys.path {
        Some(path) => expand(path)
            .map_err(|cause| plan.document.invalid([key.problem(cause.to_string())]))?
            .into(),
        None => format!("golden/{}.json", files::file_name(&spec.name)).into(),
    };
    Goldens::open(plan.document.base(&key).join(path), keys, spec.task, platform, options.bless)
        .map(Some)
}

/// A task's metric for one process alone, from its median call.
pub fn rate(task: TaskName) -> impl Fn(&Cell, &Process, &str) -> Option<f64> {
    move |cell, process, name| {
        let timing =
            Timing::of(std::slice::from_ref(process), |times| stats::median(times.iter().copied()));
        let rates = task::get(task).rates(cell.output.as_ref()?, timing);
        rates.into_iter().find(|(known, _)| *known == name).map(|(_, rate)| rate)
    }
}

pub struct Judge<'a> {
    pub plan: &'a Plan,
    pub options: &'a Options,
    pub resolved: &'a Resolved,
    pub scratch: &'a Scratch,
    pub machine: &'a Machine,
    pub goldens: Option<Goldens>,
    pub scores: ScoreTable,
}

impl Judge<'_> {
    /// The processes that a cell gets before any check is looked at.
    pub fn first_goal(&self, trial: &Trial) -> usize {
        let blessing_speed = self.options.bless
            && self.goldens.as_ref().is_some_and(|goldens| goldens.has(GoldenCheck::Speed));
        if blessing_speed { trial.job.cell.run.max_processes } else { trial.job.cell.run.processes }
    }

    /// The ids of the cells on which a check is too noisy to decide.
    pub fn in_doubt(&self, trials: &[Trial]) -> HashSet<String> {
        let checks = self.look(trials, |evidence, run| self.speed_checks(evidence, run));
        let doubtful = checks.into_iter().filter(|check| check.verdict == Verdict::Inconclusive);
        doubtful.flat_map(|check| check.reference.into_iter().chain([check.cell])).collect()
    }

    pub fn check(&self, trials: &[Trial], report: &mut Report) {
        self.look(trials, |evidence, run| {
            report.checks.extend(check::outputs(&self.plan.spec, evidence));
            report.checks.extend(
                self.gating()
                    .into_iter()
                    .flat_map(|goldens| goldens.output_checks(evidence, run, &mut report.warnings)),
            );
            report.checks.extend(self.speed_checks(evidence, run));
        });
    }

    /// Returns what it changed, a line each.
    pub fn bless(mut self, trials: &[Trial], report: &mut Report) -> Result<Vec<String>> {
        let Some(mut goldens) = self.goldens.take() else { return Ok(Vec::new()) };
        let blessing = self.look(trials, |evidence, run| goldens.bless(evidence, run))?;
        report.checks.extend(blessing.refusals);
        report.warnings.extend(blessing.warnings);
        Ok(if blessing.changes.is_empty() {
            vec!["nothing to change".into()]
        } else {
            blessing.changes
        })
    }

    fn gating(&self) -> Option<&Goldens> {
        self.goldens.as_ref().filter(|_| !self.options.bless)
    }

    fn speed_checks(&self, evidence: &Evidence, run: &Circumstances) -> Vec<Check> {
        let mut checks =
            self.gating().map_or_else(Vec::new, |goldens| goldens.platform_checks(evidence, run));
        if run.timed {
            let limits =
                check::limit::checks(&self.plan.spec.limit, &self.plan.spec.baseline, evidence);
            // A speed-up over a cell of another shard is left to `runner merge`.
            let is_here = |check: &Check| {
                check.reference.as_deref().is_none_or(|id| evidence.cells.contains_key(id))
            };
            checks.extend(limits.into_iter().filter(|check| !run.sharded || is_here(check)));
        }
        checks
    }

    fn look<T>(&self, trials: &[Trial], look: impl FnOnce(&Evidence, &Circumstances) -> T) -> T {
        let Self { plan, options, .. } = self;
        let labels: Vec<&Label> = plan.jobs.iter().map(|job| &job.cell.label).collect();
        let cells: Vec<Cell> = trials.iter().map(Trial::to_cell).collect();
        let outputs = trials.iter().filter_map(|trial| {
            Some((trial.job.cell.label.id.as_str(), &trial.state.as_ref().ok()?.outputs[..]))
        });
        let evidence = Evidence {
            labels: &labels,
            cells: cells.iter().map(|cell| (cell.label.id.as_str(), cell)).collect(),
            outputs: outputs.collect(),
            load: &|sha256| self.scratch.blobs.get(sha256),
            scores: &self.scores,
            rate: &rate(plan.spec.task),
        };
        let subjects =
            self.resolved.jobs.iter().map(|(&index, files)| (&plan.jobs[index].cell, files));
        let subjects =
            subjects.filter(|(cell, _)| cell.model.golden != Some(false)).map(|(cell, files)| {
                let assets = files.as_ref().map(Files::hashes).unwrap_or_default();
                (
                    cell.label.id.as_str(),
                    Subject { tolerances: [&cell.model.tolerance, &plan.spec.tolerance], assets },
                )
            });
        let platform =
            options.platform.iter().map(|name| format!(" --platform {name}")).collect::<String>();
        let run = Circumstances {
            machine: self.machine,
            cells: subjects.collect(),
            bless_command: format!("runner {} --bless{platform}", plan.document.path.display()),
            timed: !options.verify,
            sharded: plan.shard.is_some(),
        };
        look(&evidence, &run)
    }
}
