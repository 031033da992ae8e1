//! `runner SPEC…`.

use std::path::Path;

use anyhow::{Result, bail};

use super::args::{Choice, RunArgs};
use crate::exec::signals;
use crate::machine::Machine;
use crate::render::{self, Faulty};
use crate::report::Verdict;
use crate::run::{self, Finished, Plan, Saver, Scratch};
use crate::spec::Invalid;
use crate::text::printable;
use crate::value::Remark;
use crate::{console, files};

/// Reads one spec, and keeps the cells that `--only` picks.
pub fn load(spec: &Path, choice: &Choice, has_base: bool) -> Result<Plan, Invalid> {
    let (plan, used) = load_chosen(spec, choice, has_base)?;
    check_patterns(choice, &used)?;
    Ok(plan)
}

/// Also returns the patterns of `--only` that picked any of its cells.
fn load_chosen<'a>(
    spec: &Path,
    choice: &'a Choice,
    has_base: bool,
) -> Result<(Plan, Vec<&'a String>), Invalid> {
    let mut plan = Plan::load(spec, &choice.overrides())?;
    plan.check_used(has_base)?;
    let used = plan.choose(&choice.only)?;
    Ok((plan, used))
}

/// A mistyped pattern would leave out the very model that was to be checked.
fn check_patterns(choice: &Choice, used: &[&String]) -> Result<(), Invalid> {
    match choice.only.iter().find(|pattern| !used.contains(pattern)) {
        Some(idle) => Err(Invalid::new(format!(
            "--only {idle} matches no cell\nhelp: `runner plan` lists the cells"
        ))),
        None => Ok(()),
    }
}

pub fn run(args: &RunArgs) -> Result<Verdict> {
    signals::install()?;
    console::set_verbose(args.options.verbose);
    let saver = args.output.saver().inspect_err(|_| {
        withdraw_all(args, &args.output.saver_without_templates());
    })?;
    let plans = load_all(args).inspect_err(|_| withdraw_all(args, &saver))?;
    if let Some(flag) = args.choice.count_flag().filter(|_| args.options.verify) {
        let remark = Remark::CountIgnored { flag: flag.into(), command: "--verify".into() };
        console::say(&format!("warning: {remark}"));
    }
    let mut finished = Vec::new();
    let verdict = run_each(plans, args, &saver, &mut finished);
    // An interrupted command must not repeat the specs that it finished, and no other reuses them.
    if signals::check().is_ok() {
        for scratch in finished {
            scratch.discard();
        }
    }
    verdict
}

/// No spec will run. One that cannot be read is taken to be named after its file.
fn withdraw_all(args: &RunArgs, saver: &Saver) {
    for path in &args.specs {
        let name = match Plan::load(path, &args.choice.overrides()) {
            Ok(plan) => name_on_this_machine(&plan, args),
            Err(_) => path.file_stem().unwrap_or_default().to_string_lossy().into(),
        };
        withdraw(&name, args, saver);
    }
}

fn withdraw(name: &str, args: &RunArgs, saver: &Saver) {
    saver.withdraw(name, args.choice.shard.map(|shard| [shard.index, shard.count]));
}

/// Adds to `finished` the scratch folder of each spec whose report is safe.
fn run_each(
    plans: Vec<Plan>,
    args: &RunArgs,
    saver: &Saver,
    finished: &mut Vec<Scratch>,
) -> Result<Verdict> {
    let mut verdict = Verdict::Unchecked;
    let mut plans = plans.into_iter();
    while let Some(mut plan) = plans.next() {
        match run_one(&mut plan, args, saver, finished) {
            Ok(own) => verdict = verdict.max(own),
            // One spec's missing file does not cost the others their run.
            Err(error) if !error.is::<Invalid>() && !error.is::<Faulty>() => {
                super::complain(&error);
                verdict = Verdict::Fail;
            }
            Err(error) => {
                for unstarted in plans {
                    withdraw(&name_on_this_machine(&unstarted, args), args, saver);
                }
                return Err(error);
            }
        }
        signals::check().inspect_err(|_| {
            console::say("help: the same command with --resume goes on from here")
        })?;
    }
    Ok(verdict)
}

/// Validates every spec before any runs.
fn load_all(args: &RunArgs) -> Result<Vec<Plan>, Invalid> {
    let mut plans: Vec<Plan> = Vec::new();
    let mut faults = Vec::new();
    let mut used_patterns = Vec::new();
    for path in &args.specs {
        match load_chosen(path, &args.choice, args.options.base.is_some()) {
            Ok((plan, _)) if plans.iter().any(|other| report_name(other) == report_name(&plan)) => {
                faults.push(format!(
                    "{}: another of these specs is also named `{}`, \
                     and their reports would collide\nhelp: set `name`",
                    path.display(),
                    report_name(&plan)
                ));
            }
            Ok((plan, used)) => match flag_against_a_search(&plan, args) {
                Some((flag, why)) => {
                    faults.push(format!(
                        "{}: [choose] cannot run with {flag}: {why}",
                        path.display()
                    ));
                }
                None => {
                    plans.push(plan);
                    used_patterns.extend(used);
                }
            },
            Err(invalid) => faults.push(invalid.to_string()),
        }
    }
    if !faults.is_empty() {
        return Err(Invalid::new(faults.join("\n\nerror: ")));
    }
    check_patterns(&args.choice, &used_patterns)?;
    if args.options.verify {
        for job in plans.iter_mut().flat_map(|plan| &mut plan.jobs) {
            job.cell.run = job.cell.run.clone().once();
        }
    }
    Ok(plans)
}

/// The first flag that a spec with `[choose]` cannot take, and why.
fn flag_against_a_search(plan: &Plan, args: &RunArgs) -> Option<(&'static str, &'static str)> {
    let flags = [
        (
            args.choice.shard.is_some(),
            "--shard",
            "each step of a search depends on the last\nhelp: to use another machine, pass --launcher",
        ),
        (
            !args.choice.only.is_empty(),
            "--only",
            "it could leave out the baseline or the input of a rule\nhelp: narrow the matrix with --set",
        ),
        (
            args.options.verify,
            "--verify",
            "a search needs its rounds\nhelp: pin the choice in a spec of its own, and verify that",
        ),
        (
            args.options.base.is_some(),
            "--base",
            "each revision could choose another candidate\nhelp: pin the choice in a spec of its own, and gate that",
        ),
    ];
    let (_, flag, why) =
        flags.into_iter().find(|(is_set, ..)| *is_set && plan.spec.choose.is_some())?;
    Some((flag, why))
}

fn report_name(plan: &Plan) -> String {
    plan.spec.report.name(&plan.spec.name, "<platform>")
}

fn name_on_this_machine(plan: &Plan, args: &RunArgs) -> String {
    plan.spec.report.name(&plan.spec.name, &args.options.platform(&Machine::this_one()))
}

fn measure(plan: &mut Plan, args: &RunArgs, saver: &Saver) -> Result<Finished> {
    if plan.chosen().next().is_none() {
        bail!(
            "{}: no cell is left to run\n\
             help: `runner plan` lists the cells; check --only and `exclude`",
            plan.document.path.display()
        );
    }
    plan.add_base(&args.options, &args.choice.overrides(), &saver.out)?;
    if let Some(shard) = args.choice.shard {
        plan.split(shard);
    }
    let stem = files::file_name(&name_on_this_machine(plan, args));
    saver.check_targets(&stem)?;
    run::run(plan, &args.options, &saver.out)
}

fn run_one(
    plan: &mut Plan,
    args: &RunArgs,
    saver: &Saver,
    safe: &mut Vec<Scratch>,
) -> Result<Verdict> {
    let name = name_on_this_machine(plan, args);
    let finished = measure(plan, args, saver).inspect_err(|_| withdraw(&name, args, saver))?;
    let presented = super::present(&finished.report, Some(saver));
    if presented.is_ok() {
        saver.remove_interrupted(&finished.report);
        if let Some(path) = &args.for_python {
            std::fs::write(path, render::for_python(&finished.report)?)?;
        }
    }
    super::explain::suggest(&finished.report, plan, args);
    super::print(&printable(
        &finished.blessed.iter().map(|change| format!("bless: {change}\n")).collect::<String>(),
    ))?;
    // A golden that could not be written is worth a `--resume`, as a report is.
    let lacks_golden = args.options.bless && finished.blessed.is_empty();
    if !lacks_golden && presented.as_ref().err().is_none_or(|error| error.is::<Faulty>()) {
        safe.push(finished.scratch);
    }
    presented
}
