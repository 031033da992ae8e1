//! `runner merge`: the reports of a spec's parts, as the one report of the whole.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;

use super::judge;
use crate::check::{self, Evidence};
use crate::report::{Cell, Report};
use crate::spec::{Invalid, Limit};
use crate::value::Label;

pub fn merge(parts: &[(&Path, Report)], strict: bool) -> Result<Report> {
    let Some((_, first)) = parts.first() else { bail!("there is no report to merge") };
    alike(parts)?;
    let (cells, mut merged) = (cells(parts)?, first.clone());
    let reports = || parts.iter().map(|(_, report)| report);
    merged.assets = reports()
        .flat_map(|report| report.assets.clone())
        .collect::<IndexSet<_>>()
        .into_iter()
        .collect();
    if let Some(asset) = merged
        .assets
        .iter()
        .find(|one| merged.assets.iter().any(|other| other.path == one.path && other != *one))
    {
        bail!(
            "the parts ran on different files at {}\nhelp: run them all on the same one",
            asset.path
        );
    }
    merged.warnings = reports().flat_map(|report| report.warnings.clone()).collect();

    // Limits are judged again, now that every cell is here. Other checks need whole outputs.
    let kept = reports().flat_map(|report| &report.checks).filter(|check| check.kind != "limit");
    let kept: IndexMap<_, _> = kept
        .map(|check| ((&check.kind, &check.cell, &check.reference, &check.message), check.clone()))
        .collect();
    merged.checks = kept.into_values().collect();
    merged.checks.sort_by_key(|check| {
        (check.kind != "parity", check.kind != "outputs", cells.get_index_of(&check.cell))
    });
    merged.cells = cells.into_values().collect();
    if !merged.verify {
        let limits = Option::<Vec<Limit>>::deserialize(&merged.spec["limit"])?.unwrap_or_default();
        let labels: Vec<&Label> = merged.cells.iter().map(|cell| &cell.label).collect();
        let evidence = Evidence {
            labels: &labels,
            cells: merged.cells.iter().map(|cell| (cell.label.id.as_str(), cell)).collect(),
            outputs: HashMap::new(),
            load: &|_| bail!("a report has no whole outputs"),
            scores: &HashMap::new(),
            rate: &judge::rate(merged.task),
        };
        merged.checks.extend(check::limit::checks(&limits, &merged.baseline, &evidence));
    }
    if strict || reports().filter_map(|report| report.part.as_ref()).any(|part| part.strict) {
        check::make_strict(&mut merged.checks);
    }
    (merged.complete, merged.part) = (true, None);
    merged.conclude(false);
    Ok(merged)
}

fn alike(parts: &[(&Path, Report)]) -> Result<()> {
    let (first_path, first) = &parts[0];
    for (path, report) in parts {
        if (&report.name, &report.spec, report.verify) != (&first.name, &first.spec, first.verify) {
            let message = format!(
                "{} and {} are not parts of one run: their specs or flags differ",
                first_path.display(),
                path.display()
            );
            return Err(Invalid::new(message).into());
        }
        if report.part.as_ref().is_some_and(|part| part.interrupted) {
            bail!("{} is of an interrupted run\nhelp: finish it with --resume", path.display());
        }
    }
    Ok(())
}

/// Every cell once, in the spec's order, each with the machine that it ran on.
fn cells(parts: &[(&Path, Report)]) -> Result<IndexMap<String, Cell>> {
    let mut found: IndexMap<&String, Vec<(&Path, Cell)>> = IndexMap::new();
    for (path, report) in parts {
        for id in report.part.iter().flat_map(|part| &part.planned) {
            found.entry(id).or_default();
        }
        for cell in &report.cells {
            let machine = cell.machine.clone().or(Some(report.machine.clone()));
            found.entry(&cell.label.id).or_default().push((path, Cell { machine, ..cell.clone() }));
        }
    }
    let faults = found.iter().filter_map(|(id, copies)| match &copies[..] {
        [] => Some((id.as_str(), "missing from every report".into())),
        [_] => None,
        [(one, _), (other, _), ..] => {
            Some((id.as_str(), format!("doubled, in {} and in {}", one.display(), other.display())))
        }
    });
    let faults = crate::report::warnings::gather(faults);
    if !faults.is_empty() {
        bail!("{}\nhelp: give each shard's report exactly once", faults.join("\n"));
    }
    Ok(found.into_values().flatten().map(|(_, cell)| (cell.label.id.clone(), cell)).collect())
}
