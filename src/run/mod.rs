//! The order of things in a run. Start at [`run`].

mod contact;
mod export;
mod job;
mod journal;
mod judge;
mod launcher;
mod merge;
mod prepare;
mod progress;
mod redact;
mod relay;
mod resolve;
mod rounds;
mod save;
mod score;
mod scratch;
mod trial;

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::assets::Store;
use crate::backend::Loader;
use crate::exec::signals;
use crate::machine::{Machine, Neighbours};
use crate::report::{Part, Report, warnings};
use crate::value::Signature;
use crate::{check, files};
pub use job::Plan;
use journal::{Fingerprint, Journal};
use judge::Judge;
use launcher::Launcher;
pub use merge::merge;
use redact::Redactor;
pub use relay::relay;
use rounds::Rounds;
pub use save::Saver;
use scratch::Scratch;
use trial::Trial;

/// How to run, as the command line says it.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Running")]
pub struct Options {
    /// Check outputs only, in one call a cell
    #[arg(long)]
    pub verify: bool,
    /// Count any skipped or inconclusive check as failed
    #[arg(long)]
    pub strict: bool,
    /// Write the goldens
    // Shards that each rewrote the one file would undo one another.
    #[arg(long, conflicts_with = "shard")]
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
    /// Go on from where the same command was interrupted
    #[arg(long)]
    pub resume: bool,
    /// Start each worker through this command, such as "srun -n 1 -c 4"
    #[arg(long, value_name = "COMMAND", value_parser = Launcher::parse)]
    pub launcher: Option<Launcher>,
    /// Forbid every download
    #[arg(long)]
    pub offline: bool,
    /// Show no progress.
    #[arg(skip)]
    pub quiet: bool,
}

pub struct Finished {
    pub report: Report,
    /// What `--bless` changed, a line each.
    pub blessed: Vec<String>,
    /// For the caller to discard, once the report is safe.
    pub scratch: Scratch,
}

/// Measures and checks a plan's chosen cells. From the first measurement on, an interrupt is
/// left pending for the caller, who gets a report of what was done.
pub fn run(plan: &Plan, options: &Options, out: &Path) -> Result<Finished> {
    signals::defer(false);
    let launcher = options.launcher.as_ref();
    let machine = launcher.map_or_else(|| Ok(Machine::this_one()), Launcher::machine)?;
    let platform = options.platform.clone().unwrap_or_else(|| machine.platform());
    let goldens = judge::open_goldens(plan, options, &platform)?;
    let mut store = Store::from_environment(options.offline);
    let resolved = resolve::resolve(plan, &mut store)?;
    let scratch = Scratch::open(out, &scratch_name(plan, options), options.resume)?;
    // Under a launcher, each process has its own machine on record.
    let home = if launcher.is_some() { "a launcher's".into() } else { machine.platform() };
    let (journal, entries) =
        Journal::open(scratch.path(), &Fingerprint::of(plan, &resolved, &home))?;
    let mut trials = prepare::trials(plan, &resolved, &scratch, launcher);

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
    let (rounds, neighbours) =
        (Rounds::new(&scratch, journal, plan.spec.run.seed(), options.quiet), Neighbours::watch());
    if options.resume {
        files::say(&format!(
            "resuming, with {} of the processes finished",
            rounds.replay(&mut trials, entries)
        ));
    }
    if rounds.until_decided(&mut trials, &judge).is_ok() {
        judge.scores = score::scores(plan, &trials, &scratch);
    }
    let interrupted = signals::check().is_err();
    if interrupted {
        judge.scores.clear();
    }
    let timed_here = launcher.is_none() && !options.verify;
    store.warnings.extend(neighbours.share().filter(|_| timed_here).and_then(warnings::busy));

    let complete = !interrupted && trials.len() == plan.jobs.len() && plan.shard.is_none();
    let mut report = Report {
        complete,
        part: (!complete).then(|| Part {
            planned: plan.jobs.iter().map(|job| job.cell.label.id.clone()).collect(),
            shard: plan.shard.map(|shard| [shard.index, shard.count]),
            interrupted,
            strict: options.strict,
        }),
        verify: options.verify,
        platform,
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
        let outcome =
            trials.iter().try_for_each(|trial| export::export(trial, &scratch.blobs, &folder));
        note_failure("save-outputs", outcome, &mut report);
    }
    if options.strict {
        check::make_strict(&mut report.checks);
    }
    warn(&mut report, &trials);
    Redactor::new(plan, scratch.path()).report(&mut report);
    report.conclude(interrupted);
    scratch.shrink();
    Ok(Finished { report, blessed, scratch })
}

/// The inputs and outputs of each cell's model, as its worker describes them.
pub fn describe(plan: &Plan, store: &mut Store) -> Result<Vec<Result<Signature, String>>> {
    let (resolved, folder) = (resolve::resolve(plan, store)?, tempfile::tempdir()?);
    Ok(prepare::signatures(plan, &resolved, &Scratch::open(folder.path(), "describe", false)?))
}

/// A quick run of a few cells, or another shard, must not take a long run's journal.
fn scratch_name(plan: &Plan, options: &Options) -> String {
    let chosen: Vec<bool> = plan.jobs.iter().map(|job| job.chosen).collect();
    let part = if chosen.contains(&false) {
        format!(".{:.12}", files::sha256(format!("{chosen:?}").as_bytes()))
    } else {
        String::new()
    };
    format!("{}{part}{}", plan.spec.name, if options.verify { ".verify" } else { "" })
}

fn note_failure(step: &str, outcome: Result<()>, report: &mut Report) {
    report.checks.extend(
        outcome
            .err()
            .map(|error| check::Finding::fail(format!("{error:#}")).into_check(step, "", None)),
    );
}

fn warn(report: &mut Report, trials: &[Trial]) {
    let built_in =
        trials.iter().any(|trial| matches!(trial.job.backend.loader, Loader::BuiltIn(_)));
    if cfg!(debug_assertions) && built_in && !report.verify {
        report.warnings.push("this is a debug build of runner, whose own code is many times slower; build it with --release".into());
    }
    let of_cells = report.cells.iter().zip(trials).flat_map(|(cell, trial)| {
        let own = trial.state.iter().flat_map(|ready| ready.warnings.iter().cloned());
        own.chain(warnings::of_cell(cell)).map(|warning| (cell.label.id.as_str(), warning))
    });
    report.warnings.extend(warnings::gather(of_cells));
}
