//! The order of things in a run. Start at [`run`].

mod contact;
mod export;
mod job;
mod judge;
mod prepare;
mod progress;
mod redact;
mod resolve;
mod save;
mod score;
mod scratch;
mod trial;

use std::path::{Path, PathBuf};

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use crate::assets::Store;
use crate::exec::{Interrupted, signals};
use crate::machine::Machine;
use crate::report::{Report, warnings};
use crate::{check, files};
pub use job::Plan;
use judge::Judge;
use progress::Progress;
use redact::Redactor;
pub use save::save;
use scratch::Scratch;
use trial::Trial;

/// How to run, as the command line says it.
#[derive(clap::Args)]
pub struct Options {
    /// Forbid every download
    #[arg(long)]
    pub offline: bool,
    /// Check outputs only, in one call a cell
    #[arg(long)]
    pub verify: bool,
    /// Count any skipped or inconclusive check as failed
    #[arg(long)]
    pub strict: bool,
    /// Write the goldens
    #[arg(long)]
    pub bless: bool,
    /// Ignore the goldens
    #[arg(long, conflicts_with = "bless")]
    pub no_golden: bool,
    /// Name the class of machine that speed and memory goldens belong to
    #[arg(long, value_name = "NAME")]
    pub platform: Option<String>,
    /// Keep each cell's whole inputs and outputs, as .npy files
    #[arg(long, value_name = "DIR")]
    pub save_outputs: Option<PathBuf>,
}

pub struct Finished {
    pub report: Report,
    /// What `--bless` changed, a line each.
    pub blessed: Vec<String>,
}

/// Measures and checks a plan's chosen cells. From the first measurement on, an interrupt is
/// left pending for the caller, who gets a report of what was done.
pub fn run(plan: &Plan, options: &Options, out: &Path) -> Result<Finished> {
    signals::defer(false);
    let machine = Machine::this_one();
    let platform = options.platform.clone().unwrap_or_else(|| machine.platform());
    let goldens = judge::open_goldens(plan, options, &platform)?;
    let mut store = Store::from_environment(options.offline);
    let resolved = resolve::resolve(plan, &mut store)?;
    let scratch = Scratch::open(out, &plan.spec.name)?;
    let mut trials = prepare::trials(plan, &resolved, &scratch);

    signals::defer(true);
    let mut judge = Judge {
        plan,
        options,
        resolved: &resolved,
        scratch: &scratch,
        machine: &machine,
        goldens,
        scores: Default::default(),
    };
    let order = ChaCha8Rng::seed_from_u64(plan.spec.run.seed());
    let interrupted = Rounds { scratch: &scratch, order, progress: Progress::new() }
        .until_decided(&mut trials, &judge)
        .is_err();

    if !interrupted {
        judge.scores = score::scores(plan, &trials, &scratch);
    }
    let interrupted = signals::check().is_err();
    if interrupted {
        judge.scores.clear();
    }

    let mut report = Report {
        complete: !interrupted && trials.len() == plan.jobs.len(),
        verify: options.verify,
        baseline: plan.spec.baseline.clone(),
        spec: redact::spec(&plan.document.root),
        assets: resolved.assets.clone(),
        warnings: store.warnings,
        cells: trials.iter().map(Trial::to_cell).collect(),
        ..Report::new(&plan.spec.name, plan.spec.task, machine.clone())
    };
    judge.check(&trials, &mut report);
    // The measurements are worth a report even if these two cannot write their files.
    let mut blessed = Vec::new();
    if options.bless && !interrupted {
        let outcome = judge.bless(&trials, &mut report).map(|changes| blessed = changes);
        note_failure("bless", outcome, &mut report);
    }
    if let Some(folder) =
        options.save_outputs.as_ref().map(|folder| folder.join(files::file_name(&plan.spec.name)))
    {
        note_failure(
            "save-outputs",
            trials.iter().try_for_each(|trial| export::export(trial, &scratch.blobs, &folder)),
            &mut report,
        );
    }
    if options.strict {
        check::make_strict(&mut report.checks);
    }
    annotate(&mut report, &trials);
    Redactor::new(plan, scratch.path()).report(&mut report);
    report.conclude(interrupted);
    Ok(Finished { report, blessed })
}

fn note_failure(step: &str, outcome: Result<()>, report: &mut Report) {
    report.checks.extend(
        outcome
            .err()
            .map(|error| check::Finding::fail(format!("{error:#}")).into_check(step, "", None)),
    );
}

struct Rounds<'a> {
    scratch: &'a Scratch,
    order: ChaCha8Rng,
    progress: Progress,
}

impl Rounds<'_> {
    /// Gives every cell its processes, then more to those on which a check is in doubt.
    fn until_decided(&mut self, trials: &mut [Trial], judge: &Judge) -> Result<(), Interrupted> {
        let mut goals: Vec<usize> = trials.iter().map(|trial| judge.first_goal(trial)).collect();
        loop {
            self.measure(trials, &goals)?;
            let (doubtful, before) = (judge.in_doubt(trials), goals.clone());
            for (trial, goal) in trials.iter().zip(&mut goals) {
                if doubtful.contains(&trial.job.cell.label.id) {
                    *goal = check::speed::next_goal(*goal, trial.job.cell.run.max_processes);
                }
            }
            if goals == before {
                return Ok(());
            }
        }
    }

    /// Brings each trial to its goal of processes: one a round, in a fresh order each round,
    /// so that drift in the machine hits every cell alike.
    fn measure(&mut self, trials: &mut [Trial], goals: &[usize]) -> Result<(), Interrupted> {
        let owed = |trials: &[Trial], index: usize| {
            trials[index]
                .state
                .as_ref()
                .map_or(0, |ready| goals[index].saturating_sub(ready.processes.len()))
        };
        loop {
            let mut round: Vec<usize> =
                (0..trials.len()).filter(|&index| owed(trials, index) > 0).collect();
            if round.is_empty() {
                return Ok(());
            }
            round.shuffle(&mut self.order);
            let mut left: usize = round.iter().map(|&index| owed(trials, index)).sum();
            for index in round {
                let before = owed(trials, index);
                self.one_process(&mut trials[index], left)?;
                left -= before - owed(trials, index);
            }
        }
    }

    fn one_process(&mut self, trial: &mut Trial, left: usize) -> Result<(), Interrupted> {
        let (Ok(ready), id) = (&mut trial.state, &trial.job.cell.label.id) else { return Ok(()) };
        self.progress.start(id, left);
        match ready.measure(trial.job, self.scratch, &|message| {
            self.progress.say(&format!("{id}: {message}"))
        }) {
            Ok(measured) => ready.add(measured),
            Err(error) => {
                signals::check()?;
                trial.state = Err(error.into());
            }
        }
        Ok(())
    }
}

/// Adds what the cells say about the run as a whole: runtime versions and warnings.
fn annotate(report: &mut Report, trials: &[Trial]) {
    for (name, version) in report.cells.iter().flat_map(|cell| &cell.runtime.versions) {
        let known = report.machine.versions.entry(name.clone()).or_insert_with(|| version.clone());
        if !known.split(" and ").any(|other| other == version) {
            *known += &format!(" and {version}");
        }
    }
    let of_cells = report.cells.iter().zip(trials).flat_map(|(cell, trial)| {
        let own = trial.state.iter().flat_map(|ready| ready.warnings.iter().cloned());
        own.chain(warnings::of_cell(cell)).map(|warning| (cell.label.id.as_str(), warning))
    });
    let mut all: indexmap::IndexSet<String> = report.warnings.drain(..).collect();
    all.extend(warnings::gather(of_cells));
    report.warnings = all.into_iter().collect();
}
