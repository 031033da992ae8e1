//! Hands the cells' results to the checks and the goldens. Start at [`Judge`].

mod precision;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use super::Options;
use super::measure::{CellRun, Goals, Questions};
use super::prepare::{Files, Job, Plan, Setting};
use crate::check::parity::{self, WholeOutputs};
use crate::check::{Evidence, base, limit};
use crate::exec::signals;
use crate::files;
use crate::golden::{self, Goldens, Subject};
use crate::machine::Machine;
use crate::report::{Check, CheckKind, Finding, MeasuredCell, Report, Verdict};
use crate::spec::{GoldenCheck, Invalid, Key, expand};
use crate::task::{AnyTask, Timing};
use crate::value::{Label, Metric, Process};

/// Reads the spec's goldens, if the run uses any.
pub fn open_goldens(
    plan: &Plan,
    options: &Options,
    machine: &Machine,
) -> Result<Option<Goldens>, Invalid> {
    let Plan { spec, document, .. } = plan;
    if spec.golden.is_none() && options.bless {
        let problem = Key::default().problem("--bless needs a [golden] table");
        let help = "add `[golden]` with `path = \"golden/name.json\"`";
        return Err(document.invalid([problem.help(help)]));
    }
    let Some(keys) = spec.golden.as_ref().filter(|_| !options.no_golden) else { return Ok(None) };
    let key = Key::of(&["golden", "path"]);
    let path: PathBuf = match &keys.path {
        Some(path) => {
            expand(path).map_err(|cause| document.invalid([key.problem(cause.to_string())]))?.into()
        }
        None => format!("golden/{}.json", files::file_name(&spec.name)).into(),
    };
    let path = document.base(&key).join(path);
    Goldens::open(path, keys, plan.task, &options.platform(machine), options.bless).map(Some)
}

/// A task's metrics for one process alone.
pub fn process_rates(
    task: &'static dyn AnyTask,
) -> impl Fn(&MeasuredCell, &Process) -> Vec<(Metric, f64)> {
    move |cell, process| task.rates(&cell.output, Timing::of(std::slice::from_ref(process)))
}

pub struct Judge<'a> {
    setting: &'a Setting<'a>,
    goldens: Option<Goldens>,
}

impl Goals for Judge<'_> {
    fn first_goal(&self, cell: &CellRun) -> usize {
        let run = &cell.job.cell.run;
        let is_blessing_speed = self.setting.options.bless && self.has_speed_golden();
        if is_blessing_speed { run.max_processes } else { run.processes }
    }

    fn needs_probes(&self, cell: &CellRun) -> bool {
        let is_exempt = self.setting.options.verify || cell.job.cell.model.golden == Some(false);
        !is_exempt
            && self.has_speed_golden()
            && self.goldens.as_ref().is_some_and(|goldens| {
                self.setting.options.bless || goldens.has_probes(&cell.job.cell.label)
            })
    }

    fn in_doubt(&self, cells: &[CellRun]) -> HashSet<String> {
        let checks = with_results(self.setting, cells, |run| self.speed_checks(run));
        let mut doubtful = HashSet::new();
        for check in
            checks.into_iter().filter(|check| check.finding.verdict == Verdict::Inconclusive)
        {
            doubtful.extend(check.kind.reference().map(String::from));
            doubtful.insert(check.cell);
        }
        for shortfall in precision::shortfalls(self.setting.plan, cells) {
            doubtful.extend(shortfall.cells);
        }
        doubtful
    }
}

impl<'a> Judge<'a> {
    pub fn new(setting: &'a Setting, goldens: Option<Goldens>) -> Self {
        Self { setting, goldens }
    }

    /// Adds every check to the report.
    pub fn check(&self, cells: &[CellRun], report: &mut Report) {
        with_results(self.setting, cells, |run| {
            report.checks.extend(self.parity_checks(run));
            report.checks.extend(self.base_output_checks(run));
            report.checks.extend(self.unknown_outputs(run));
            if let Some(goldens) = self.gating_goldens() {
                report.checks.extend(goldens.output_checks(run, &mut report.warnings));
            }
            report.checks.extend(self.speed_checks(run));
        });
        report.warnings.extend(precision::warnings(self.setting.plan, cells));
    }

    /// Under `--bless`, writes the goldens. Returns what that changed, a line each.
    pub fn bless(&mut self, cells: &[CellRun], report: &mut Report) -> Vec<String> {
        let is_asked = self.setting.options.bless && signals::check().is_ok();
        let Some(goldens) = self.goldens.as_mut().filter(|_| is_asked) else { return Vec::new() };
        match with_results(self.setting, cells, |run| goldens.bless(run)) {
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
                report.checks.push(finding.into_check(CheckKind::Bless, ""));
                Vec::new()
            }
        }
    }

    fn has_speed_golden(&self) -> bool {
        self.goldens.as_ref().is_some_and(|goldens| goldens.has(GoldenCheck::Speed))
    }

    /// Under `--base`: each chosen job of the working tree, with its older twin if it has one.
    fn with_twins(&self) -> Vec<(&Job, Option<&Label>)> {
        let plan = self.setting.plan;
        let labels = plan.labels().into_iter();
        let twins: HashMap<&String, &Label> =
            labels.filter_map(|label| Some((label.base_of.as_ref()?, label))).collect();
        let current =
            plan.chosen().filter(|job| plan.base.is_some() && job.cell.label.base_of.is_none());
        current.map(|job| (job, twins.get(&job.cell.label.id).copied())).collect()
    }

    fn base_output_checks(&self, run: &golden::Run) -> Vec<Check> {
        let checks = self.with_twins().into_iter().map(|(job, twin)| {
            let label = &job.cell.label;
            let Some(twin) = twin else {
                let finding = Finding::skipped("the older revision has no such cell");
                return finding.into_check(CheckKind::BaseSpeed { base: None }, &label.id);
            };
            base::outputs_check(label, twin, job.golden_rule.as_ref(), run.evidence, run.outputs)
        });
        checks.collect()
    }

    fn gating_goldens(&self) -> Option<&Goldens> {
        self.goldens.as_ref().filter(|_| !self.setting.options.bless)
    }

    fn parity_checks(&self, run: &golden::Run) -> Vec<Check> {
        let plan = self.setting.plan;
        let mut all = Vec::new();
        for (keys, rule) in plan.spec.parity.iter().zip(&plan.parity_rules) {
            let mut checks = parity::checks(keys, rule.as_ref(), run.evidence, run.outputs);
            if rule.asks_workers() && signals::check().is_err() {
                for check in &mut checks {
                    check.finding = Finding::skipped("the run was interrupted before it was made");
                }
            }
            all.extend(checks);
        }
        all
    }

    /// A tolerance for an output that nothing gives is a typo, and would leave the real output
    /// under a rule that its author did not mean.
    fn unknown_outputs(&self, run: &golden::Run) -> Vec<Check> {
        let plan = self.setting.plan;
        let outputs = &run.outputs.by_cell;
        if outputs.len() < plan.jobs.len() {
            // A cell without a result might have given it.
            return Vec::new();
        }
        let given: HashSet<&str> =
            outputs.values().flat_map(|outputs| plan.task.output_names(&outputs[0])).collect();
        let of_parities = plan.spec.parity.iter().map(|parity| &parity.tolerance);
        let of_models = plan.jobs.iter().map(|job| &job.cell.model.tolerance);
        let tables = [&plan.spec.tolerance].into_iter().chain(of_parities).chain(of_models);
        let names = tables.flat_map(|table| table.output_names()).unique();
        let findings = names.filter(|name| !given.contains(name.as_str())).map(|name| {
            Finding::fail(format!("`tolerance.outputs` names {name}, which no model gives"))
        });
        findings.map(|finding| finding.into_check(CheckKind::Tolerance, "")).collect()
    }

    /// The checks that more processes can change.
    fn speed_checks(&self, run: &golden::Run) -> Vec<Check> {
        let spec = &self.setting.plan.spec;
        let mut checks =
            self.gating_goldens().map(|goldens| goldens.platform_checks(run)).unwrap_or_default();
        if run.is_timed {
            let mut limits = limit::checks(&spec.limit, &spec.baseline, run.evidence);
            if run.is_sharded {
                // A speed-up over a cell of another shard is left to `runner merge`.
                limits.retain(|check| {
                    check.kind.reference().is_none_or(|id| run.evidence.cell(id).is_some())
                });
            }
            checks.extend(limits);
            for (job, twin) in self.with_twins() {
                let label = &job.cell.label;
                checks.extend(
                    twin.map(|twin| base::speed_check(label, twin, job.bands, run.evidence)),
                );
            }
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
    let rates = process_rates(plan.task);
    let with_outputs = cells.iter().filter(|cell| !cell.outputs().is_empty());
    let mut bless_command = format!("runner {} --bless", plan.document.path.display());
    if let Some(platform) = &options.platform {
        bless_command += &format!(" --platform {platform}");
    }
    consumer(&golden::Run {
        evidence: &Evidence::new(plan.labels(), &results, plan.task.info().throughput, &rates),
        outputs: &WholeOutputs {
            by_cell: with_outputs.map(|cell| (cell.id(), cell.outputs())).collect(),
            blobs: &scratch.blobs,
            workers: &Questions::new(cells, setting),
        },
        machine: &setting.machine,
        subjects: golden_subjects(setting),
        bless_command,
        is_timed: !options.verify,
        is_sharded: plan.shard.is_some(),
    })
}

fn golden_subjects<'a>(setting: &Setting<'a>) -> HashMap<&'a str, Subject<'a>> {
    let mut subjects = HashMap::new();
    for (&index, files) in &setting.resolved.jobs {
        let job = &setting.plan.jobs[index];
        if job.cell.model.golden != Some(false) {
            let assets = files.as_ref().map(Files::hashes).unwrap_or_default();
            let subject = Subject { rule: job.golden_rule.as_ref(), bands: job.bands, assets };
            subjects.insert(job.cell.label.id.as_str(), subject);
        }
    }
    subjects
}
