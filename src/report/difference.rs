//! What differs between two reports, other than speed and memory. Each function gives [`Change`]s.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use super::{Check, CheckKind, MeasuredCell, Report};
use crate::files;
use crate::value::{Metric, MetricKind, Output, Real, axis_text};

/// Short texts by the name of what each tells of.
pub type Facts = IndexMap<String, String>;

pub struct Change {
    pub subject: String,
    /// `None` where that report does not have it.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A list of ids as a fact: how many there are, and their hash.
pub fn describe_ids(ids: &[u32]) -> String {
    format!("{} tokens, sha256 {:.12}", ids.len(), files::sha256(format!("{ids:?}").as_bytes()))
}

/// Each cell that both reports measured, the old one first.
pub fn measured_in_both<'a>(old: &'a Report, new: &'a Report) -> Vec<[&'a MeasuredCell; 2]> {
    let old_cells: HashMap<&str, &MeasuredCell> =
        old.measured().into_iter().map(|cell| (cell.label.id.as_str(), cell)).collect();
    let new_cells = new.measured().into_iter();
    new_cells.filter_map(|cell| Some([*old_cells.get(cell.label.id.as_str())?, cell])).collect()
}

/// Changes in the verdict of the run, of each cell, and of each check.
pub fn verdicts(old: &Report, new: &Report) -> Vec<Change> {
    between([old, new].map(verdict_facts))
}

fn verdict_facts(report: &Report) -> Facts {
    let mut facts = Facts::from([("the run".into(), report.verdict.to_string())]);
    for cell in &report.cells {
        facts.insert(cell.label().id.clone(), cell.status().to_string());
    }
    for check in &report.checks {
        let verdict = check.finding.verdict;
        // Two limits can be on one figure of one cell.
        facts
            .entry(check_name(check))
            .and_modify(|known| *known += &format!(" {verdict}"))
            .or_insert_with(|| verdict.to_string());
    }
    facts
}

fn check_name(check: &Check) -> String {
    let mut name = check.kind.name().to_owned();
    if let CheckKind::Limit { metric: Some(metric), .. } = &check.kind {
        name += &format!(" on {metric}");
    }
    name += &format!(" of {}", check.subject.name());
    if let Some(reference) = check.kind.reference() {
        name += &format!(" against {reference}");
    }
    name
}

/// Changes in the cells' outputs, as the task's `summarise` tells of each.
pub fn outputs(old: &Report, new: &Report, summarise: impl Fn(&Output) -> Facts) -> Vec<Change> {
    let mut changes = Vec::new();
    for [old, new] in measured_in_both(old, new) {
        if old.output == new.output {
            continue;
        }
        for change in between([&old.output, &new.output].map(&summarise)) {
            let subject = format!("{}: {}", new.label.id, change.subject);
            changes.push(Change { subject, ..change });
        }
    }
    changes
}

/// Changes in the figures that follow from the outputs: scores, and those of the task's `metrics`
/// that are neither speed nor memory.
pub fn quality(old: &Report, new: &Report, metrics: &[Metric]) -> Vec<Change> {
    let both = measured_in_both(old, new);
    let facts = both.into_iter().map(|cells| cells.map(|cell| quality_facts(cell, metrics)));
    facts.flat_map(between).collect()
}

fn quality_facts(cell: &MeasuredCell, metrics: &[Metric]) -> Facts {
    let scores = cell.quality.iter().map(|(name, quality)| (name.as_str(), quality.value));
    let of_outputs = metrics.iter().filter(|metric| metric.kind == MetricKind::Quality);
    let others = of_outputs.filter_map(|&metric| Some((metric.name, cell.metric(metric)?)));
    let facts = scores.chain(others).map(|(name, value)| {
        // Five digits show one item in 50,000, and not the order in which floats were summed.
        let rounded = Real(format!("{value:.4e}").parse().unwrap_or(value));
        (format!("{}: {name}", cell.label.id), rounded.to_string())
    });
    facts.collect()
}

/// How the work that the second cell was given differs from the first's, a phrase each.
pub fn of_work(first: &MeasuredCell, second: &MeasuredCell) -> Vec<String> {
    of_facts(&first.work, &second.work)
}

/// The same for any facts. One that only a side has is no difference.
pub fn of_facts(first: &Facts, second: &Facts) -> Vec<String> {
    let known = between([first.clone(), second.clone()]).into_iter().filter_map(|change| {
        Some(format!("{} is {}, against {}", change.subject, change.after?, change.before?))
    });
    known.collect()
}

/// Changes in the files that the runs read.
pub fn assets(old: &Report, new: &Report) -> Vec<Change> {
    between([old, new].map(|report| {
        let facts = report.assets.iter().map(|asset| {
            (asset.path.clone(), format!("{} bytes, sha256 {:.12}", asset.size, asset.sha256))
        });
        facts.collect()
    }))
}

/// Changes in the spec, as each report shows it.
pub fn spec(old: &Report, new: &Report) -> Vec<Change> {
    // A change that is shown moves the checksum too.
    let is_hidden =
        old.spec == new.spec && old.spec_checksum.is_some() && new.spec_checksum.is_some();
    between([old, new].map(|report| {
        let mut facts = Facts::new();
        add_leaves("", &report.spec, &mut facts);
        let checksum = report.spec_checksum.clone().filter(|_| is_hidden);
        facts.extend(checksum.map(|own| ("a hidden value, by the spec's checksum".into(), own)));
        facts
    }))
}

fn add_leaves(key: &str, value: &Value, facts: &mut Facts) {
    let Some(table) = value.as_object() else {
        facts.insert(key.trim_start_matches('.').into(), axis_text(value));
        return;
    };
    for (name, member) in table {
        add_leaves(&format!("{key}.{name}"), member, facts);
    }
}

/// Changes in the versions of `runner` and the runtimes.
pub fn versions(old: &Report, new: &Report) -> Vec<Change> {
    between([old, new].map(|report| report.machine.versions.clone()))
}

/// The names whose values differ.
pub fn between([old, new]: [Facts; 2]) -> Vec<Change> {
    new.keys()
        .chain(old.keys())
        .unique()
        .filter(|&name| old.get(name) != new.get(name))
        .map(|name| Change {
            subject: name.clone(),
            before: old.get(name).cloned(),
            after: new.get(name).cloned(),
        })
        .collect()
}
