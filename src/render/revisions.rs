//! Under `--base`, each model before and after. Start at [`table`].

use std::collections::HashMap;

use bytesize::ByteSize;
use itertools::Itertools;

use super::decision::{change_text, value_text};
use crate::report::{Comparison, MeasuredCell, Report, Verdict};
use crate::table::{Builder, Role, Table};
use crate::text;
use crate::value::Metric;

/// A cell and its older revision.
#[derive(Clone, Copy)]
struct Twins<'a> {
    before: &'a MeasuredCell,
    after: &'a MeasuredCell,
    comparison: &'a Comparison,
}

impl Twins<'_> {
    /// Such as `10.0 → 12.5`, if both have the figure.
    fn both(self, figure: impl Fn(&MeasuredCell) -> Option<String>) -> Option<String> {
        Some(format!("{} → {}", figure(self.before)?, figure(self.after)?))
    }
}

struct Row<'a> {
    model: &'a str,
    verdict: Verdict,
    /// Its cell whose speed has fared worst, and its first that has a quality.
    slowest: Option<Twins<'a>>,
    scored: Option<Twins<'a>>,
}

/// One row for each model. Of the task's `metrics`, it shows the first that any model has.
pub fn table(report: &Report, metrics: &[Metric]) -> Option<Table> {
    let twins = twins(report);
    if twins.is_empty() {
        return None;
    }
    let has = |twins: &Twins, metric: &Metric| twins.before.quality.contains_key(metric.name);
    let metric = metrics.iter().find(|metric| twins.iter().any(|twins| has(twins, metric)));
    let rows = report.decision.iter().map(|decision| {
        let own = twins.iter().copied().filter(|twins| twins.after.label.model == decision.model);
        Row {
            model: &decision.model,
            verdict: decision.verdict,
            scored: own.clone().find(|twins| metric.is_some_and(|metric| has(twins, metric))),
            slowest: own
                .min_by(|one, other| one.comparison.speedup.total_cmp(&other.comparison.speedup)),
        }
    });
    let rows = rows.collect_vec();
    let mut table = Builder::new("Before and after", Role::Detail, &rows)
        .text("Model", |row| Some(row.model.into()))
        .verdict(|row| row.verdict)
        .figure("Threads", |row| {
            let twins =
                row.slowest.filter(|own| own.before.label.threads() != own.after.label.threads());
            twins?.both(|cell| Some(cell.label.threads().to_string()))
        });
    if !report.verify {
        table = table
            .figure("Mean ms", |row| {
                row.slowest?.both(|cell| Some(text::number(cell.latency_ms.mean)))
            })
            .figure("Speed-up", |row| row.slowest.map(|twins| speedup(twins.comparison)));
    }
    if let Some(Metric { name, unit, .. }) = metric {
        table = table
            .figure(unit, |row| row.scored?.both(|cell| cell.quality.get(*name).map(value_text)))
            .figure("Change", |row| row.scored?.comparison.quality.get(*name).map(change_text));
    }
    table
        .figure("Size", |row| {
            row.slowest?.both(|cell| Some(ByteSize(cell.model_bytes?).to_string()))
        })
        .figure("Memory MiB", |row| {
            row.slowest?.both(|cell| cell.metric(Metric::PEAK_MEMORY).map(text::mebibytes))
        })
        .note("The older revision comes first, and brackets hold 95 % intervals.")
        .note_if(
            twins.len() > rows.len() && !report.verify,
            "Of a model's cells, this is the one whose speed has fared worst.",
        )
        .finish()
}

fn twins(report: &Report) -> Vec<Twins<'_>> {
    let cells: HashMap<&String, &MeasuredCell> =
        report.measured().into_iter().map(|cell| (&cell.label.id, cell)).collect();
    let twins = report.comparisons_with_base().into_iter().filter_map(|comparison| {
        let (before, after) = (cells.get(&comparison.baseline)?, cells.get(&comparison.cell)?);
        Some(Twins { before, after, comparison })
    });
    twins.collect()
}

fn speedup(comparison: &Comparison) -> String {
    match &comparison.doubts[..] {
        [] => text::speedup(comparison.speedup, comparison.ci95),
        doubts => format!("in doubt ({})", doubts.iter().join(", ")),
    }
}

/// A sentence for each rule that has changed, after one that says which rules held.
pub fn rule_changes(report: &Report) -> Vec<String> {
    let rules = &report.rules;
    let lent = report.spec["base"]["files"]
        .as_array()
        .filter(|_| !report.comparisons_with_base().is_empty());
    let lent = lent
        .map(|files| format!("both revisions read the working tree's {}", files.iter().join(", ")));
    let opening = match (rules.are_new, rules.changes.is_empty()) {
        (true, _) => "--new-rules set the older revision's rules, cells and data aside",
        (false, false) => "the rules have changed, and the older revision's hold too",
        (false, true) => return Vec::from_iter(lent),
    };
    [opening.to_owned()].into_iter().chain(rules.changes.iter().cloned()).chain(lent).collect()
}
