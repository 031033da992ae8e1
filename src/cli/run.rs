//! `runner SPEC…`.

use std::path::Path;

use anyhow::{Result, bail};

use super::args::{Choice, RunArgs};
use crate::console;
use crate::exec::signals;
use crate::render::Faulty;
use crate::report::Verdict;
use crate::run::{self, Finished, Plan, Saver};
use crate::spec::Invalid;
use crate::text::printable;

/// Reads a spec, and keeps the cells that `--only` picks.
pub fn load(spec: &Path, choice: &Choice) -> Result<Plan, Invalid> {
    let mut plan = Plan::load(spec, &choice.overrides())?;
    plan.choose(&choice.only)?;
    Ok(plan)
}

pub fn run(args: &RunArgs) -> Result<Verdict> {
    signals::install()?;
    console::set_verbose(args.options.verbose);
    let plans = load_all(args)?;
    let saver = args.output.saver()?;
    let mut verdict = Verdict::Pass;
    let mut saved = Vec::new();
    for mut plan in plans {
        match run_one(&mut plan, args, &saver) {
            Ok(finished) => {
                verdict = verdict.max(finished.report.verdict);
                saved.push(finished.scratch);
            }
            // One spec's missing file does not cost the others their run.
            Err(error) if !error.is::<Invalid>() && !error.is::<Faulty>() => {
                super::complain(&error);
                verdict = Verdict::Fail;
            }
            Err(error) => return Err(error),
        }
        signals::check().inspect_err(|_| {
            console::say("help: the same command with --resume goes on from here")
        })?;
    }
    // This waits until now, because a resumed command must not repeat the specs that it finished.
    for scratch in saved {
        scratch.discard();
    }
    Ok(verdict)
}

/// Validates every spec before any runs.
fn load_all(args: &RunArgs) -> Result<Vec<Plan>, Invalid> {
    let mut plans: Vec<Plan> = Vec::new();
    let mut faults = Vec::new();
    for path in &args.specs {
        match load(path, &args.choice) {
            Ok(plan) if plans.iter().any(|other| report_name(other) == report_name(&plan)) => {
                faults.push(format!(
                    "{}: another of these specs is also named `{}`, \
                     and their reports would collide\nhelp: set `name`",
                    path.display(),
                    report_name(&plan)
                ));
            }
            Ok(plan) => plans.push(plan),
            Err(invalid) => faults.push(invalid.to_string()),
        }
    }
    for job in plans.iter_mut().flat_map(|plan| &mut plan.jobs).filter(|_| args.options.verify) {
        job.cell.run = job.cell.run.clone().once();
    }
    if faults.is_empty() { Ok(plans) } else { Err(Invalid::new(faults.join("\n\nerror: "))) }
}

fn report_name(plan: &Plan) -> String {
    plan.spec.report.name(&plan.spec.name, "<platform>")
}

fn run_one(plan: &mut Plan, args: &RunArgs, saver: &Saver) -> Result<Finished> {
    if plan.chosen().next().is_none() {
        bail!(
            "{}: no cell is left to run\n\
             help: `runner plan` lists the cells; check --only and `exclude`",
            plan.document.path.display()
        );
    }
    if let Some(revision) = &args.options.base {
        plan.add_base(revision, &args.choice.overrides(), &saver.out)?;
    }
    if let Some(shard) = args.choice.shard {
        plan.split(shard);
    }
    let finished = run::run(plan, &args.options, &saver.out)?;
    let presented = super::present(&finished.report, Some(saver));
    super::print(&printable(
        &finished.blessed.iter().map(|change| format!("bless: {change}\n")).collect::<String>(),
    ))?;
    presented.map(|_| finished)
}
