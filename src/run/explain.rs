//! The order of things in `runner explain`. Start at [`explain`].
//!
//! It begins as a run with `--verify`, which gives each parity its verdict and its worst items.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::judge::Judge;
use super::measure::{self, CellRun, Measurer};
use super::prepare::{self, Ready, Setting, terms};
use super::{Options, Plan, publish};
use crate::console;
use crate::exec::signals;
use crate::explain::layers::{self, Worker};
use crate::explain::questions::{PROFILE, ProcessProfile};
use crate::explain::time::{Profile, TimeDifference};
use crate::explain::{Diagnosis, Explanation, Pair, Unexplained};
use crate::plan::{Pairs, Reason};
use crate::report::{Cell, CheckKind, Report, Verdict};
use crate::spec::Table;
use crate::task::Traceable;

/// Each round gives every cell a fresh process under its profiler.
const ROUNDS: usize = 5;

/// Returns the explanation, and whether every cell that had to run did.
pub fn explain(plan: &Plan, options: &Options, out: &Path) -> Result<(Explanation, bool)> {
    let setting = Setting::new(plan, options, prepare::machine(options)?, out)?;
    let explained = explain_in(&setting);
    setting.scratch.discard();
    explained
}

fn explain_in(setting: &Setting) -> Result<(Explanation, bool)> {
    let judge = Judge::new(setting, None);
    let measured = Measurer::new(setting)?.measure(prepare::cells(setting), &judge);
    signals::check()?;
    let mut report = publish::draft(setting, &measured);
    judge.judge(&measured.cells, &mut report);
    setting.redactor.report(&mut report);

    let cells = measured.cells.iter().zip(&report.cells).map(|(run, result)| Subject {
        run,
        result,
        setting,
    });
    let cells = cells.collect_vec();
    let pairs = explain_pairs(setting, &cells, &report);
    let (profiles, unexplained) = profile(&cells);
    signals::check()?;
    let has_run = !report.measured().is_empty()
        && !report.cells.iter().any(|cell| matches!(cell, Cell::Failed(_)));
    let explanation = Explanation {
        format: 1,
        differences: compare_times(&report, &pairs, &profiles),
        name: report.name,
        task: report.task,
        pairs,
        profiles,
        unexplained,
        warnings: report.warnings,
        machine: report.machine,
    };
    Ok((explanation, has_run))
}

/// A cell after the run that verified it.
struct Subject<'a> {
    run: &'a CellRun<'a>,
    result: &'a Cell,
    setting: &'a Setting<'a>,
}

impl Subject<'_> {
    /// Fails with the reason why it cannot be opened up.
    fn ready(&self) -> Result<&Ready> {
        let job = self.run.job;
        let model = &job.cell.label.model;
        let task = self.setting.plan.task.info();
        if let Some(reason) = self.result.reason() {
            bail!("{model} did not run: {reason}");
        } else if job.backend.is_external() {
            bail!("{model} runs in a worker, whose model runner cannot see into");
        } else if job.needs.server.is_some() {
            bail!("{model} is behind a server, which shows only its answers");
        } else if !task.has_layers {
            bail!("runner opens up no model of the task `{}`", task.name);
        }
        self.run.ready.as_ref().context("the cell was never prepared")
    }

    fn shown(&self, error: &anyhow::Error) -> String {
        self.setting.redactor.text(&format!("{error:#}"))
    }
}

/// One side's workers, whose scratch folders have its role in their names.
struct Side<'a> {
    ready: &'a Ready,
    setting: &'a Setting<'a>,
    role: &'static str,
}

impl Worker for Side<'_> {
    fn ask(&self, action: &str, arguments: Table, folder: &str) -> Result<Value> {
        measure::ask(
            self.ready,
            self.setting,
            action,
            arguments,
            &format!("{}-{folder}", self.role),
        )
    }

    fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        self.setting.scratch.empty_folder(&format!("{}-{name}", self.role))
    }
}

/// Thread counts share one explanation, which is that of the worst.
fn explain_pairs(setting: &Setting, cells: &[Subject], report: &Report) -> Vec<Pair> {
    let by_id: HashMap<&str, &Subject> = cells.iter().map(|cell| (cell.run.id(), cell)).collect();
    let labels = cells.iter().map(|cell| cell.result.label()).collect_vec();
    let mut verdicts: HashMap<_, Vec<_>> = HashMap::new();
    for check in report.checks.iter().rev() {
        if let CheckKind::Parity { reference: Some(reference) } = &check.kind {
            verdicts
                .entry([reference, check.subject.name()])
                .or_default()
                .push(check.finding.verdict);
        }
    }
    let mut explained = Vec::new();
    let spec = &setting.plan.spec;
    let all = Pairs::among(&labels, &spec.baseline, &spec.parity);
    for reason in (0..spec.parity.len()).map(Reason::Parity).chain([Reason::Revision]) {
        let pairs = match reason {
            Reason::Revision => all.of_revisions().collect_vec(),
            _ => all.because(reason).collect(),
        };
        let judged = pairs.into_iter().map(|pair| {
            let pair = [pair.against, pair.cell];
            let verdict = verdicts.get_mut(&pair.map(|label| label.id.as_str())).and_then(Vec::pop);
            (pair, verdict.unwrap_or(Verdict::Unchecked))
        });
        let worst_first = judged.sorted_by_key(|(_, verdict)| std::cmp::Reverse(*verdict));
        for (pair, verdict) in
            worst_first.unique_by(|(pair, _)| pair.map(|label| label.id_without_threads()))
        {
            let sides = pair.map(|label| by_id[label.id.as_str()]);
            console::say(&format!("tracing {} against {}", pair[1].id, pair[0].id));
            let diagnosis = diagnose(sides, reason, verdict == Verdict::Pass);
            explained.push(Pair {
                reference: pair[0].model.clone(),
                candidate: pair[1].model.clone(),
                reference_cell: pair[0].id.clone(),
                candidate_cell: pair[1].id.clone(),
                parity: verdict,
                diagnosis: diagnosis
                    .unwrap_or_else(|error| Diagnosis::unknown(&sides[0].shown(&error))),
            });
        }
    }
    explained
}

fn diagnose(cells: [&Subject; 2], reason: Reason, has_passed: bool) -> Result<Diagnosis> {
    let setting = cells[0].setting;
    let (spec, cell) = (&setting.plan.spec, &cells[1].run.job.cell);
    let (keys, tolerances) = match reason {
        Reason::Parity(index) => (spec.parity[index].clone(), spec.parity_tolerances(index).into()),
        _ => (terms::parity(cell, spec), terms::tolerances(cell, spec)),
    };
    let reference = Side { ready: cells[0].ready()?, setting, role: "reference" };
    let candidate = Side { ready: cells[1].ready()?, setting, role: "candidate" };
    let traceable = Traceable {
        outputs: cells.map(|cell| &cell.run.outputs()[0]),
        datasets: [&reference, &candidate].map(|side| &side.ready.input.dataset),
        keys: &keys,
        blobs: &setting.scratch.blobs,
        folder: &setting.scratch.empty_folder("traced-items")?,
    };
    let items = setting.plan.task.worst_items(&traceable, &tolerances)?;
    layers::explain([&reference, &candidate], &items, has_passed)
}

fn profile(cells: &[Subject]) -> (Vec<Profile>, Vec<Unexplained>) {
    let mut all: Vec<Result<Vec<ProcessProfile>>> =
        cells.iter().map(|cell| cell.ready().map(|_| Vec::new())).collect();
    console::say("profiling");
    for (_, at) in (0..ROUNDS).cartesian_product(0..cells.len()) {
        let Ok(processes) = &mut all[at] else { continue };
        match profile_once(&cells[at]) {
            Ok(process) => processes.push(process),
            Err(error) => all[at] = Err(error),
        }
    }
    let results = cells.iter().zip(all).map(|(cell, processes)| match processes {
        Ok(processes) => Ok(Profile::new(cell.run.id(), processes)),
        Err(error) => Err(Unexplained { cell: cell.run.id().into(), reason: cell.shown(&error) }),
    });
    results.partition_result()
}

fn profile_once(cell: &Subject) -> Result<ProcessProfile> {
    let answer = measure::ask(cell.ready()?, cell.setting, PROFILE, Table::new(), "profile")?;
    Ok(ProcessProfile::deserialize(answer)?)
}

/// The pairs of each parity, and each cell against the baseline's.
fn compare_times(report: &Report, pairs: &[Pair], profiles: &[Profile]) -> Vec<TimeDifference> {
    let by_id: HashMap<&String, &Profile> =
        profiles.iter().map(|profile| (&profile.cell, profile)).collect();
    let of_speed =
        report.comparisons.iter().map(|comparison| [&comparison.cell, &comparison.baseline]);
    let of_parity = pairs.iter().map(|pair| [&pair.candidate_cell, &pair.reference_cell]);
    let distinct =
        of_parity.chain(of_speed).unique_by(|[one, other]| [*one.min(other), *one.max(other)]);
    distinct
        .filter_map(|[cell, baseline]| Some(by_id.get(cell)?.against(by_id.get(baseline)?)))
        .collect()
}
