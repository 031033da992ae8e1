//! `runner SPEC…`.

use std::path::Path;

use anyhow::{Result, bail};

use super::args::{Choice, RunArgs};
use crate::exec::signals;
use crate::render::format::printable;
use crate::report::{Status, Verdict};
use crate::run::{self, Options, Plan};
use crate::spec::Invalid;
use crate::{files, render};

pub fn load(spec: &Path, choice: &Choice) -> Result<Plan, Invalid> {
    let mut plan = Plan::load(spec, &choice.overrides())?;
    plan.choose(&choice.only)?;
    Ok(plan)
}

pub fn run(args: &RunArgs) -> Result<Verdict> {
    signals::install()?;
    let mut verdict = Verdict::Pass;
    for plan in load_all(args)? {
        // One spec's missing file does not cost the others their run.
        verdict = verdict.max(run_one(&plan, args).unwrap_or_else(|error| {
            super::complain(&error);
            Verdict::Fail
        }));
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
    for job in plans.iter_mut().flat_map(|plan| &mut plan.jobs).filter(|_| args.verify) {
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
    let options = Options {
        out: args.output.out.clone(),
        offline: args.offline,
        verify: args.verify,
        strict: args.strict,
        save_outputs: args.save_outputs.clone(),
    };
    let report = run::run(plan, &options)?;
    let saved = run::save(&report, &args.output.out, &args.output.format);
    for warning in &report.warnings {
        files::say(&printable(&format!("warning: {warning}")));
    }
    let failed = report.cells.iter().filter(|cell| cell.status == Status::Failed);
    for failure in crate::report::warnings::gather(
        failed.filter_map(|cell| Some((cell.label.id.as_str(), cell.reason.clone()?))),
    ) {
        files::say(&printable(&format!("error: {failure}")));
    }
    // Printed even if saving failed, so that the measurement is not lost.
    super::print(&render::terminal(&report))?;
    let paths: Vec<String> = saved?.iter().map(|path| path.display().to_string()).collect();
    files::say(&printable(&format!("wrote {}", paths.join(", "))));
    Ok(report.verdict)
}
