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
use crate::report::{
    Check, CheckKind, Finding, MeasuredCell, NamedOutput, Report, Verdict, warnings,
};
use crate::spec::{GoldenCheck, Invalid, Key, Limit, expand};
use crate::task::{AnyTask, Timing};
use crate::value::{Label, Metric, MetricKind, Process};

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
    let path = golden_path(plan)?;
    let may_replace = options.bless && plan.jobs.iter().all(|job| job.chosen);
    let mut goldens =
        Goldens::open(path, keys, plan.task, &options.platform(machine), may_replace)?;
    goldens.rename_cells(|id| plan.paths.in_text(id));
    Ok(Some(goldens))
}

/// Where the golden outputs are, or would be.
pub fn golden_path(plan: &Plan) -> Result<PathBuf, Invalid> {
    let Plan { spec, document, .. } = plan;
    let key = Key::of(&["golden", "path"]);
    let path = match spec.golden.as_ref().and_then(|keys| keys.path.as_ref()) {
        Some(path) => {
            expand(path).map_err(|cause| document.invalid([key.problem(cause.to_string())]))?
        }
        None => format!("golden/{}.json", files::file_name(&spec.name)),
    };
    Ok(document.base(&key).join(path))
}

/// A task's metrics for one process alone.
pub fn process_rates(
    task: &'static dyn AnyTask,
) -> impl Fn(&MeasuredCell, &Process) -> Vec<(Metric, f64)> {
    move |cell, process| task.rates(&cell.output, Timing::of_one(process))
}

/// A tolerance for an output that its models do not give is a typo, and would leave the real
/// output under a rule that its author did not mean.
pub fn unknown_outputs(report: &Report, all_models: &[&str], task: &dyn AnyTask) -> Vec<Check> {
    let mut checks = Vec::new();
    for NamedOutput { name, models } in &report.rules.named_outputs {
        let models = if models.is_empty() {
            all_models.into()
        } else {
            models.iter().map(String::as_str).collect_vec()
        };
        let cells =
            report.cells.iter().filter(|cell| models.contains(&cell.label().model.as_str()));
        let cells = cells.collect_vec();
        // A model that is left to another part of the run may give it.
        let has_all =
            models.iter().all(|model| cells.iter().any(|cell| cell.label().model == *model));
        let outputs = cells.iter().filter_map(|cell| cell.measured()).map(|cell| &cell.output);
        let given = outputs.map(|output| task.output_names(output)).collect_vec();
        if has_all && !given.is_empty() && !given.iter().flatten().contains(&name.as_str()) {
            let which = if models.len() == all_models.len() {
                "model".into()
            } else {
                format!("one of {}", models.join(", "))
            };
            let message = format!("`tolerance.outputs` names {name}, which no {which} gives");
            checks.push(Finding::fail(message).into_check(CheckKind::Tolerance, ""));
        }
    }
    checks
}

/// Under `--verify`, the limits that are no matter of speed.
pub fn limits_to_check(limits: &[Limit], task: &dyn AnyTask, verify: bool) -> Vec<Limit> {
    let info = task.info();
    let is_speed = |name: &str| {
        let known =
            [info.other_metrics, info.served_metrics, &[info.throughput], &Metric::COMMON].concat();
        match known.iter().find(|metric| metric.name == name) {
            Some(metric) => metric.kind == MetricKind::Speed,
            // Of a worker's own figure, only the name is known.
            None => {
                name == limit::SPEEDUP
                    || limit::latency_figure(name).is_some()
                    || ["_ms", "_per_s"].iter().any(|unit| name.ends_with(unit))
            }
        }
    };
    limits.iter().filter(|limit| !verify || !is_speed(&limit.metric)).cloned().collect()
}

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

    fn in_doubt(&self, cells: &[CellRun]) -> HashSet<String> {
        let checks = with_results(self.setting, cells, |run| self.speed_checks(run));
        let mut doubtful = HashSet::new();
        // Quality is scored after the timing, so a limit on it is never in doubt here.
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
            report.checks.extend(self.unknown_outputs(report));
            if let Some(goldens) = self.gating_goldens() {
                report.checks.extend(goldens.output_checks(run, &mut report.warnings));
            }
            report.checks.extend(self.speed_checks(run));
        });
        let cautions = report.checks.iter().flat_map(|check| {
            check.finding.cautions.iter().map(|caution| (check.cell.as_str(), caution))
        });
        report.warnings.extend(warnings::gather(cautions.unique()));
        report.warnings.extend(precision::warnings(self.setting.plan, cells));
    }

    /// Under `--bless`, writes the goldens. Returns what that changed, a line each.
    pub fn bless(&mut self, cells: &[CellRun], report: &mut Report) -> Vec<String> {
        let is_asked = self.setting.options.bless && signals::check().is_ok();
        let Some(goldens) = self.goldens.as_mut().filter(|_| is_asked) else { return Vec::new() };
        match with_results(self.setting, cells, |run| goldens.bless(run, &report.checks)) {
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

    fn unknown_outputs(&self, report: &Report) -> Vec<Check> {
        let plan = self.setting.plan;
        let models = plan.spec.models.keys().map(String::as_str).collect_vec();
        unknown_outputs(report, &models, plan.task)
    }

    /// The checks that more processes can change, and with them the other limits.
    fn speed_checks(&self, run: &golden::Run) -> Vec<Check> {
        let spec = &self.setting.plan.spec;
        let mut checks =
            self.gating_goldens().map(|goldens| goldens.platform_checks(run)).unwrap_or_default();
        let limits = limits_to_check(&spec.limit, self.setting.plan.task, !run.is_timed);
        let mut limits = limit::checks(&limits, &spec.baseline, run.evidence);
        if run.is_sharded {
            // A speed-up over a cell of another shard is left to `runner merge`.
            limits.retain(|check| {
                check.kind.reference().is_none_or(|id| run.evidence.cell(id).is_some())
            });
        }
        checks.extend(limits);
        for (job, twin) in self.with_twins().into_iter().filter(|_| run.is_timed) {
            let label = &job.cell.label;
            checks.extend(twin.map(|twin| base::speed_check(label, twin, job.bands, run.evidence)));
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
        evidence: &Evidence::new(
            plan.labels(),
            &results,
            plan.task.info().throughput,
            plan.task.info().quality_metrics,
            &rates,
        ),
        outputs: &WholeOutputs {
            by_cell: with_outputs.map(|cell| (cell.id(), cell.outputs())).collect(),
            blobs: &scratch.blobs,
            workers: &Questions::new(cells, setting),
        },
        machine: &setting.machine,
        subjects: golden_subjects(setting),
        rename: &|id| plan.paths.in_text(id),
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
