//! `runner merge`: the reports of a spec's parts, as the one report of the whole.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::check::Evidence;
use crate::check::limit::Gate;
use crate::check::metric::LatencyFigure;
use crate::report::{Asset, Cell, Check, CheckKind, Report, Revision, Subject, warnings};
use crate::run::judge::{self, doubts, figures};
use crate::spec::{Invalid, Limit};
use crate::task;

/// A saved report, and the file that it came from.
type Saved<'a> = (&'a Path, Report);

/// Joins reports that together have every cell of one spec once.
pub fn merge(parts: &[Saved], strict: bool) -> Result<Report> {
    let Some((_, first)) = parts.first() else { bail!("there is no report to merge") };
    check_alike(parts)?;
    let mut cells = cells(parts)?;
    check_parities_made(parts)?;
    restore_doubts(parts, &mut cells);
    let mut merged = Report {
        complete: true,
        part: None,
        assets: assets(parts)?,
        warnings: parts.iter().flat_map(|(_, report)| report.remarks()).cloned().collect(),
        checks: kept_checks(parts),
        cells: cells.into_values().collect(),
        ..first.clone()
    };
    judge_across_parts(&mut merged)?;
    let was_strict = parts.iter().flat_map(|(_, report)| &report.part).any(|part| part.strict);
    judge::conclude(&mut merged, strict || was_strict);
    Ok(merged)
}

fn check_alike(parts: &[Saved]) -> Result<()> {
    let (first_path, first) = &parts[0];
    for (path, report) in parts {
        if report.is_search() {
            bail!("{} is of a search, which has no parts\nhelp: run it whole", path.display());
        }
        if report.name != first.name
            || report.spec != first.spec
            || report.spec_checksum != first.spec_checksum
            || report.verify != first.verify
            || flags(report) != flags(first)
        {
            let message = format!(
                "{} and {} are not parts of one run: their specs or flags differ",
                first_path.display(),
                path.display()
            );
            return Err(Invalid::new(message).into());
        }
        if let Some((own, other)) =
            commits(report).zip(commits(first)).filter(|(own, other)| own != other)
        {
            bail!(
                "{} ran at {own}, and {} at {other}\nhelp: run every part again, at one commit",
                path.display(),
                first_path.display()
            );
        }
        if let Some(name) = changed_file(report, first) {
            bail!(
                "{name} was not the same for {} and for {}\nhelp: run every part again",
                first_path.display(),
                path.display()
            );
        }
        if report.is_interrupted() {
            bail!("{} is of an interrupted run\nhelp: finish it with --resume", path.display());
        }
    }
    Ok(())
}

fn flags(report: &Report) -> &[String] {
    report.part.as_ref().map_or(&[], |part| &part.flags)
}

fn commits(report: &Report) -> Option<String> {
    let Revision { commit, base, clean } = report.revision.as_ref()?;
    let changes = if *clean { "" } else { " with changes" };
    let against = base.iter().map(|base| format!(" against {base:.7}")).join("");
    Some(format!("{commit:.7}{changes}{against}"))
}

/// A script or golden that both parts had, with other contents.
fn changed_file<'a>(report: &'a Report, other: &Report) -> Option<&'a String> {
    let others = &other.part.as_ref()?.hashes;
    let mut hashes = report.part.as_ref()?.hashes.iter();
    let changed = hashes.find(|(name, own)| others.get(*name).is_some_and(|other| other != *own));
    changed.map(|(name, _)| name)
}

/// A report has no whole outputs, so a parity whose cells ran apart cannot be made up for.
fn check_parities_made(parts: &[Saved]) -> Result<()> {
    for (path, report) in parts {
        let ids: HashSet<&str> = report.cells.iter().map(|cell| cell.label().id.as_str()).collect();
        for check in &report.checks {
            if let CheckKind::Parity { reference: Some(reference) } = &check.kind
                && !check.cell_ids().all(|id| ids.contains(id))
            {
                bail!(
                    "{} has only one of {reference} and {}, so their parity was never checked\n\
                     help: run both together; --shard keeps them so",
                    path.display(),
                    check.subject.name()
                );
            }
        }
    }
    Ok(())
}

/// Every cell once, in the spec's order, each with the machine that it ran on.
fn cells(parts: &[Saved]) -> Result<IndexMap<String, Cell>> {
    let mut copies: IndexMap<&String, Vec<(&Path, Cell)>> = IndexMap::new();
    for (path, report) in parts {
        for id in report.part.iter().flat_map(|part| &part.planned) {
            copies.entry(id).or_default();
        }
        for cell in &report.cells {
            let mut copy = cell.clone();
            copy.set_default_machine(&report.machine);
            copies.entry(&cell.label().id).or_default().push((path, copy));
        }
    }
    let faults = copies.iter().filter_map(|(id, copies)| match &copies[..] {
        [] => Some((id.as_str(), "missing from every report".into())),
        [_] => None,
        [(one, _), (other, _), ..] => {
            Some((id.as_str(), format!("doubled, in {} and in {}", one.display(), other.display())))
        }
    });
    let faults = warnings::gather(faults);
    if !faults.is_empty() {
        bail!("{}\nhelp: give each shard's report exactly once", faults.join("\n"));
    }
    Ok(copies.into_values().flatten().map(|(_, cell)| (cell.label().id.clone(), cell)).collect())
}

fn assets(parts: &[Saved]) -> Result<Vec<Asset>> {
    let assets = parts.iter().flat_map(|(_, report)| report.assets.clone()).unique().collect_vec();
    if let Some(path) = assets.iter().map(|asset| &asset.path).duplicates().next() {
        bail!("the parts ran on different files at {path}\nhelp: run them all on the same one");
    }
    Ok(assets)
}

/// Gives each cell the doubts that its own part saw in it. Those of pairs are found again.
fn restore_doubts(parts: &[Saved], cells: &mut IndexMap<String, Cell>) {
    let all = parts.iter().flat_map(|(_, report)| &report.doubts);
    for doubt in all.filter(|doubt| doubt.against.is_none()) {
        for id in &doubt.cells {
            if let Some(Cell::Measured(cell)) = cells.get_mut(id) {
                cell.notices.push(doubt.name.because(&doubt.message).into());
            }
        }
    }
}

/// The checks that cannot be made again, because they need whole outputs, goldens or the spec.
fn kept_checks(parts: &[Saved]) -> Vec<Check> {
    let mut kept: Vec<Check> = Vec::new();
    for (_, report) in parts {
        // Every part makes the checks that are about no cell of its own.
        let known: HashSet<_> = kept.iter().map(identity).collect();
        let stored = report.checks.iter().filter(|check| {
            !matches!(
                check.kind,
                CheckKind::Limit { .. } | CheckKind::Objective | CheckKind::Tolerance
            ) && !known.contains(&identity(check))
        });
        let new = stored.cloned().collect_vec();
        kept.extend(new);
    }
    kept
}

fn identity(check: &Check) -> (&CheckKind, &Subject, &String) {
    (&check.kind, &check.subject, &check.finding.message)
}

/// Judges the figures again, now that every cell is here.
fn judge_across_parts(report: &mut Report) -> Result<()> {
    let task = task::find(&report.task).context("the reports are of an unknown task")?;
    let labels = report.cells.iter().map(Cell::label).collect();
    let rates = figures::process_rates(task);
    let evidence = Evidence::new(labels, &report.cells, &report.baseline, &[], &rates);
    let metrics = task.info().with_own(&report.rules.own_metrics).metrics();
    let gates = report.rules.limits.iter().map(|limit| {
        // A stored limit may name a latency figure as the CSV or the JSON does.
        let metric = LatencyFigure::respell(&limit.metric).unwrap_or(&limit.metric);
        Gate::new(&Limit { metric: metric.into(), ..limit.clone() }, &metrics)
    });
    let older = report.rules.older_limits.iter();
    let gates = gates.chain(older.map(|limit| Gate::new(limit, &metrics).of_older_revision()));
    let is_timed = !report.verify;
    report.checks.extend(figures::unknown_outputs(&report.rules.named_outputs, &evidence, task));
    report.checks.extend(figures::limits(&gates.collect_vec(), &evidence, is_timed));
    report.doubts = doubts::raise(&evidence, &report.rules.accept, is_timed);
    Ok(())
}
