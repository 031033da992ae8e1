//! `runner explain SPEC`.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::Result;

use super::args::{ExplainArgs, RunArgs};
use crate::check::base::Answers;
use crate::exec::signals;
use crate::render::explanation;
use crate::report::{Check, CheckKind, Report, Verdict};
use crate::run::{self, Options, Plan};
use crate::value::Remark;
use crate::{console, files};

/// This gates nothing: it fails only where a cell did not run.
pub fn explain(args: &ExplainArgs) -> Result<Verdict> {
    signals::install()?;
    console::set_verbose(args.verbose);
    if let Some(flag) = args.choice.count_flag() {
        let remark = Remark::CountIgnored { flag: flag.into(), command: "explain".into() };
        console::say(&format!("warning: {remark}"));
    }
    let mut plan = super::run::load(&args.spec, &args.choice, args.base.is_some())?;
    for job in &mut plan.jobs {
        job.cell.run = job.cell.run.clone().once();
        // Answers that are meant to change are compared too, since that is what is asked about.
        let as_golden = Answers { rule: Rc::clone(&job.golden_rule), parity: None };
        job.base_terms.answers.get_or_insert(as_golden);
    }
    let options = Options {
        verify: true,
        keeps_nan: true,
        offline: args.offline,
        launcher: args.launcher.clone(),
        base: args.base.clone(),
        new_rules: args.base.is_some(),
        ..Options::default()
    };
    plan.add_base(&options, &args.choice.overrides(), &args.out)?;
    if let Some(shard) = args.choice.shard {
        plan.split(shard);
    }
    let (found, has_run) = run::explain(&plan, &options, &args.out)?;
    super::print(&explanation::terminal(&found))?;
    let stem = format!("{}.explain", files::file_name(&plan.spec.name));
    run::save_explanation(&explanation::files(&found, &stem)?, &args.out, &stem)?;
    console::say(&format!(
        "wrote {}.md, .html, .json and .trace.json",
        args.out.join(stem).display()
    ));
    Ok(if has_run { Verdict::Pass } else { Verdict::Fail })
}

/// After a failed parity between two models that can be opened up, prints the command that looks
/// for its cause.
pub fn suggest(report: &Report, plan: &Plan, RunArgs { choice, options, .. }: &RunArgs) {
    let measured: HashSet<&String> = report.measured().iter().map(|cell| &cell.label.id).collect();
    let can_be_opened = |id: &str| {
        plan.jobs.iter().any(|job| {
            let is_own = !job.backend.is_external() && job.needs.server.is_none();
            job.cell.label.id == id && is_own && measured.contains(&job.cell.label.id)
        })
    };
    let failed: Vec<&Check> = report
        .checks
        .iter()
        .filter(|check| matches!(check.kind, CheckKind::Parity { reference: Some(_) }))
        .filter(|check| check.finding.verdict == Verdict::Fail)
        .filter(|check| check.cell_ids().all(can_be_opened))
        .collect();
    if !plan.task.info().has_layers || failed.is_empty() {
        return;
    }
    let mut words =
        vec!["runner".to_owned(), "explain".into(), plan.document.path.display().to_string()];
    let mut older = plan.labels().into_iter().filter(|label| label.is_older());
    if older.any(|label| failed.iter().any(|check| check.kind.reference() == Some(&label.id))) {
        words.extend(options.base.iter().flat_map(|revision| ["--base".into(), revision.clone()]));
    }
    for change in choice.overrides().iter().filter(|change| {
        !change.key.to_string().starts_with("run.") || change.flag.starts_with("--set")
    }) {
        words.extend(change.flag.splitn(2, ' ').map(String::from));
    }
    words.extend(choice.only.iter().flat_map(|pattern| ["--only".into(), pattern.clone()]));
    let command = console::command_line(&words);
    console::say(&format!("help: to find the layer where they part, run: {command}"));
}
