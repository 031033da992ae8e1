//! The commands that work on saved reports: `render`, `compare`, `history` and `merge`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::args::Output;
use crate::git::Repository;
use crate::report::{Report, Verdict};
use crate::spec::Invalid;
use crate::{console, run, task};

pub fn render(path: &Path, output: &Output) -> Result<Verdict> {
    let saver = output.saver()?;
    let report = read(path)?;
    let stem = saver.stem(&report);
    // A lesser run's Markdown links to its charts under the name that it was given then.
    let kept = ["partial", "verify"]
        .map(|kind| format!("{stem}.{kind}"))
        .into_iter()
        .find(|name| path.file_stem().is_some_and(|own| own == name.as_str()));
    let stem = kept.unwrap_or(stem);
    saver.check_is_same_run(&report, &stem)?;
    saver.save(&report, &stem)?;
    Ok(Verdict::Pass)
}

pub fn compare(before: &Path, after: &Path) -> Result<Verdict> {
    let old = read(before)?;
    let new = read(after)?;
    if old.task != new.task {
        let tasks = format!(
            "{} is of the task `{}`, and {} of `{}`: they cannot be compared",
            before.display(),
            old.task,
            after.display(),
            new.task
        );
        return Err(Invalid::new(tasks).into());
    }
    let task = task::find(&new.task).context("the reports are of an unknown task")?;
    super::print(&crate::render::comparison(&old, &new, task)?)?;
    Ok(Verdict::Pass)
}

pub fn history(path: &Path, last: usize) -> Result<Verdict> {
    let name = path.display();
    let folder = std::path::absolute(path)?.with_file_name("");
    let repository = Repository::around(&folder)
        .map_err(|cause| Invalid::new(format!("{name} is in no git repository: {cause:#}")))?;
    let mut reports = Vec::new();
    for version in repository.versions(&repository.relative(path)?, last)?.into_iter().rev() {
        match repository.read(&version).and_then(|text| run::parse_report(path, &text)) {
            Ok(report) => reports.push((version, report)),
            Err(cause) => console::say(&format!("warning: at {:.7}, {cause:#}", version.commit)),
        }
    }
    if reports.is_empty() {
        let help = "help: give a .json report that is committed";
        return Err(Invalid::new(format!("git has no report at {name}\n{help}")).into());
    }
    super::print(&crate::render::history(&reports)?)?;
    Ok(Verdict::Pass)
}

pub fn merge(paths: &[PathBuf], strict: bool, output: &Output) -> Result<Verdict> {
    let parts =
        paths.iter().map(|path| Ok((path.as_path(), read(path)?))).collect::<Result<Vec<_>>>()?;
    let saver = output.saver()?;
    let merged = run::merge(&parts, strict).inspect_err(|_| {
        let names = parts.iter().map(|(_, part)| part.rules.files.name(&part.name, &part.platform));
        for name in names.unique() {
            saver.withdraw(&name, None);
        }
    })?;
    super::present(&merged, Some(&saver))
}

fn read(path: &Path) -> Result<Report, Invalid> {
    run::read_report(path).map_err(|cause| {
        Invalid::new(format!("{cause:#}\nhelp: give the .json file that a run wrote"))
    })
}
