//! One row for each model, with all that it takes to choose among them. Start at [`decide`].

use std::collections::HashMap;
use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::speedup::{self, Row};
use super::{Cell, Check, Report, Status, Verdict};
use crate::quality::{Changes, Qualities};
use crate::stats::{Estimate, Interval};
use crate::value::{Axes, Metric};

/// The figures are those of the model's fastest thread count, at the other axes' first values.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub model: String,
    /// Over all of the model's cells and their checks.
    pub verdict: ModelVerdict,
    pub axes: Option<Axes>,
    /// Over the baseline on its own fastest thread count.
    pub speedup: Option<f64>,
    pub ci95: Option<Interval>,
    /// On the first input that has a truth.
    pub quality: Qualities,
    /// Against the baseline, on that input.
    pub quality_change: Changes,
    /// The size of the model's files.
    pub model_bytes: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum ModelVerdict {
    /// None of its cells ran.
    Skipped,
    /// It ran, and no check was made of it.
    Unchecked,
    Pass,
    Inconclusive,
    Fail,
}

impl fmt::Display for ModelVerdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Each model's fastest row. Only cells that do the same work can be ranked, so the free axes
/// stay at their first values.
pub fn best_rows(report: &Report) -> IndexMap<&str, Row<'_>> {
    let rows = speedup::rows(&report.measured());
    let of_baseline = rows.iter().find(|row| row[0].label.model == report.baseline);
    let Some(first) = of_baseline.or(rows.first()) else { return IndexMap::new() };
    let mut by_model: IndexMap<&str, Vec<&Row>> = IndexMap::new();
    for row in rows.iter().filter(|row| same_work(row, first)) {
        by_model.entry(&row[0].label.model).or_default().push(row);
    }
    let mut best = IndexMap::new();
    for (model, rows) in by_model {
        let comparable = rows.iter().copied().filter(|row| same_work(row, rows[0]));
        best.extend(speedup::fastest(comparable).map(|row| (model, row.clone())));
    }
    best
}

fn same_work(row: &Row, other: &Row) -> bool {
    row.iter().cartesian_product(other).any(|(cell, other)| cell.label.same_work(&other.label))
}

/// The rows of a report whose checks are all made, in the spec's order.
pub fn decide(report: &Report) -> Vec<Decision> {
    let rows = best_rows(report);
    let base = rows.get(report.baseline.as_str());
    let measured = report.measured();
    let mut decisions = Vec::new();
    for (model, verdict) in verdicts(report) {
        let row = rows.get(model).map_or(&[][..], Vec::as_slice);
        let ratio = match base.filter(|_| !report.verify) {
            Some(_) if model == report.baseline => Some((1.0, None)),
            Some(base) => speedup::of(row, base).map(Estimate::exp),
            None => None,
        };
        let others = measured.iter().filter(|cell| cell.label.model == model);
        let scored = row.iter().chain(others).find(|cell| !cell.quality.is_empty());
        let change = scored.and_then(|cell| {
            let mut changes = cell.quality_changes.iter();
            changes.find(|(id, _)| id.starts_with(&format!("{}/", report.baseline)))
        });
        let memory = row.iter().filter_map(|cell| cell.metric(Metric::PEAK_MEMORY));
        decisions.push(Decision {
            model: model.into(),
            verdict,
            axes: row.first().map(|cell| cell.label.axes.clone()),
            speedup: ratio.map(|(speedup, _)| speedup),
            ci95: ratio.and_then(|(_, interval)| interval),
            quality: scored.map(|cell| cell.quality.clone()).unwrap_or_default(),
            quality_change: change.map(|(_, changes)| changes.clone()).unwrap_or_default(),
            model_bytes: row.first().and_then(|cell| cell.model_bytes),
            peak_rss_bytes: memory.map(|bytes| bytes as u64).max(),
        });
    }
    decisions
}

fn verdicts(report: &Report) -> IndexMap<&str, ModelVerdict> {
    let mut verdicts = IndexMap::new();
    let mut models = HashMap::new();
    for cell in report.cells.iter().filter(|cell| cell.label().base_of.is_none()) {
        let label = cell.label();
        models.insert(&label.id, label.model.as_str());
        let verdict = verdicts.entry(label.model.as_str()).or_insert(ModelVerdict::Skipped);
        *verdict = of_cell(cell).max(*verdict);
    }
    // A model has not passed while a check of the whole run has failed, or the run is unfinished.
    let mut is_in_doubt = report.is_interrupted();
    for check in &report.checks {
        let Some(of_check) = of_check(check) else { continue };
        match models.get(&check.cell) {
            Some(model) => verdicts[model] = of_check.max(verdicts[model]),
            None => is_in_doubt |= !check.finding.passed(),
        }
    }
    for verdict in verdicts.values_mut() {
        if is_in_doubt && *verdict == ModelVerdict::Pass {
            *verdict = ModelVerdict::Inconclusive;
        }
    }
    verdicts
}

/// The worst of one cell's status and its own checks.
pub fn of_checked_cell(cell: &Cell, report: &Report) -> ModelVerdict {
    let checks = report.checks.iter().filter(|check| check.cell == cell.label().id);
    checks.filter_map(of_check).fold(of_cell(cell), ModelVerdict::max)
}

fn of_check(check: &Check) -> Option<ModelVerdict> {
    match check.finding.verdict {
        Verdict::Skipped => None,
        Verdict::Pass => Some(ModelVerdict::Pass),
        Verdict::Inconclusive => Some(ModelVerdict::Inconclusive),
        Verdict::Fail => Some(ModelVerdict::Fail),
    }
}

fn of_cell(cell: &Cell) -> ModelVerdict {
    match cell.status() {
        Status::Ok => ModelVerdict::Unchecked,
        Status::Failed => ModelVerdict::Fail,
        Status::Skipped => ModelVerdict::Skipped,
    }
}
