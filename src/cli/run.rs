//! `runner SPEC…`.

use std::path::Path;

use anyhow::{Result, bail};

use super::args::{Choice, RunArgs};
use crate::exec::signals;
use crate::render::format::printable;
use crate::report::Verdict;
use crate::run::{self, Finished, Plan};
use crate::spec::Invalid;

pub fn load(spec: &Path, choice: &Choice) -> Result<Plan, Invalid> {
    let mut plan = Plan::load(spec, &choice.overrides())?;
    plan.choose(&choice.only)?;
    Ok(plan)
}

pub fn run(args: &RunArgs) -> Result<Verdict> {
    signals::install()?;
    let mut verdict = Verdict::Pass;
    for plan in load_all(args)? {
        verdict = verdict.max(match run_one(&plan, args) {
            // One spec's missing file does not cost the others their run.
            Err(error) if !error.is::<Invalid>() => {
                super::complain(&error);
                Verdict::Fail
            }
            outcome => outcome?,
        });
        signals::check()?;
    }
    Ok(verdict)
}

/// Validates every spec before any runs.
fn load_all(args: &RunArgs) -> Result<Vec<Plan>, Invalid> {
    let (mut plans, mut faults) = (Vec::<Plan>::new(), Vec::new());
    for path in &args.specs {
        match load(path, &args.choice) {
            Ok(plan) if plans.iter().any(|other| other.spec.name == plan.spec.name) => faults.push(format!(
                "{}: another of these specs is also named `{}`, and their reports would collide\nhelp: set `name`",
                path.display(),
                plan.spec.name
            )),
            Ok(plan) => plans.push(plan),
            Err(invalid) => faults.push(invalid.to_string()),
        }
    }
    for job in plans.iter_mut().flat_map(|plan| &mut plan.jobs).filter(|_| args.options.verify) {
        job.cell.run = job.cell.run.clone().once();
    }
    if faults.is_empty() { Ok(plans) } else { Err(Invalid::new(faults.join("\n\nerror: "))) }
}

fn run_one(plan: &Plan, args: &RunArgs) -> Result<Verdict> {
    if plan.chosen().next().is_none() {
        bail!(
            "{}: no cell is left to run\nhelp: `runner plan` lists the cells; check --only and `exclude`",
            plan.document.path.display()
        );
    }
    let Finished { report, blessed } = run::run(plan, &args.options, args.output.folder())?;
    let verdict = super::present(&report, Some(&args.output));
    super::print(&printable(
        &blessed.iter().map(|change| format!("bless: {change}\n")).collect::<String>(),
    ))?;
    verdict
}
