//! One row for each model, with all that it takes to choose among them. Start at [`decide`].

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::speedup::{self, Row};
use super::{Cell, MeasuredCell, OpenDoubts, Report, Status, Subject, Verdict};
use crate::score::{Changes, Qualities};
use crate::stats::{Estimate, Interval};
use crate::value::{Aspect, Axes, DoubtName, Metric};

/// The figures are those of the model's fastest thread count, at the other axes' first values.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub model: String,
    /// Over all of the model's cells and their checks.
    pub verdict: Verdict,
    /// The doubts about its figures that the spec does not accept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<DoubtName>,
    pub axes: Option<Axes>,
    /// Over the baseline on its own fastest thread count. It is null where it is in doubt.
    pub speedup: Option<f64>,
    pub ci95: Option<Interval>,
    /// Each metric, on the first input that has it.
    pub quality: Qualities,
    /// Against the baseline, on the same inputs.
    pub quality_change: Changes,
    /// The size of the model's files, or of its weights if they were quantised while loading.
    pub model_bytes: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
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
    let open = report.doubts.iter().filter(|doubt| !doubt.accepted);
    let crowded: HashSet<&String> = open
        .filter(|doubt| doubt.name == DoubtName::Oversubscribed)
        .flat_map(|doubt| &doubt.cells)
        .collect();
    let mut best = IndexMap::new();
    for (model, rows) in by_model {
        let comparable = rows.iter().copied().filter(|row| same_work(row, rows[0]));
        // A thread count that the machine cannot hold is no choice, while there is another.
        let fitting = comparable.clone().filter(|row| !crowded.contains(&row[0].label.id));
        let fastest = speedup::fastest(fitting).or_else(|| speedup::fastest(comparable));
        best.extend(fastest.map(|row| (model, row.clone())));
    }
    best
}

fn same_work(row: &Row, other: &Row) -> bool {
    row.iter().cartesian_product(other).any(|(cell, other)| cell.label.same_work(&other.label))
}

/// The open doubts under a figure that these cells give together, such as one row's over another's.
pub fn doubts_on(report: &Report, cells: &[&MeasuredCell], aspect: Aspect) -> Vec<DoubtName> {
    let ids = cells.iter().map(|cell| cell.label.id.as_str()).collect_vec();
    // Two rows may be on unlike threads, while a pair's doubt names the cell on the same.
    let models: HashSet<&String> = cells.iter().map(|cell| &cell.label.model).collect();
    let labels = report.cells.iter().map(Cell::label).filter(|label| models.contains(&label.model));
    let partners = labels.map(|label| label.id.as_str()).collect_vec();
    let open = OpenDoubts::among(&report.doubts);
    open.between(&ids, &partners, aspect).iter().map(|doubt| doubt.name).collect()
}

/// The rows of a report whose checks are all made, in the spec's order.
pub fn decide(report: &Report) -> Vec<Decision> {
    if report.is_search() {
        return Vec::new();
    }
    let rows = best_rows(report);
    let base = rows.get(report.baseline.as_str());
    let measured = report.measured();
    let of_baseline = measured.iter().filter(|cell| cell.label.model == report.baseline);
    let of_baseline: HashSet<&String> = of_baseline.map(|cell| &cell.label.id).collect();
    let mut decisions = Vec::new();
    for (model, verdict) in verdicts(report) {
        let row = rows.get(model).map_or(&[][..], Vec::as_slice);
        let own = measured.iter().copied().filter(|cell| cell.label.model == model).collect_vec();
        let mut doubts = doubts_on(report, row, Aspect::Speed);
        let mut ratio = None;
        if let Some(base) = base.filter(|_| !report.verify && !row.is_empty()) {
            doubts = doubts_on(report, &[row, base].concat(), Aspect::Speed);
            if model == report.baseline {
                ratio = Some((1.0, None));
            } else if doubts.is_empty() {
                ratio = speedup::of(row, base).map(Estimate::exp);
            }
        }
        doubts.extend(doubts_on(report, &own, Aspect::Answers));
        let (mut quality, mut quality_change) = (Qualities::new(), Changes::new());
        for cell in row.iter().chain(&own) {
            let changes = cell.quality_changes.iter().find(|(id, _)| of_baseline.contains(id));
            for (name, figure) in &cell.quality {
                if !quality.contains_key(name) {
                    quality.insert(name.clone(), figure.clone());
                    let change = changes.and_then(|(_, changes)| changes.get(name));
                    quality_change.extend(change.map(|change| (name.clone(), change.clone())));
                }
            }
        }
        let memory = row.iter().filter_map(|cell| cell.metric(Metric::PEAK_MEMORY));
        decisions.push(Decision {
            model: model.into(),
            verdict,
            doubts: doubts.into_iter().unique().collect(),
            axes: row.first().map(|cell| cell.label.axes.clone()),
            speedup: ratio.map(|(speedup, _)| speedup),
            ci95: ratio.and_then(|(_, interval)| interval),
            quality,
            quality_change,
            model_bytes: row.first().and_then(|cell| cell.model_bytes),
            peak_rss_bytes: memory.map(|bytes| bytes as u64).max(),
        });
    }
    decisions
}

fn verdicts(report: &Report) -> IndexMap<&str, Verdict> {
    let checks = WorstChecks::of(report);
    // A model has not passed while a check of the whole run has not, or the run is unfinished.
    let of_run = checks.0.get(&Subject::Run).is_some_and(|verdict| *verdict > Verdict::Pass);
    let is_held_back = of_run || report.is_interrupted();
    let mut verdicts = IndexMap::new();
    for cell in report.cells.iter().filter(|cell| !cell.label().is_older()) {
        let own = match checks.with_status(cell) {
            Verdict::Pass if is_held_back => Verdict::Inconclusive,
            own => own,
        };
        let verdict = verdicts.entry(cell.label().model.as_str()).or_insert(own);
        *verdict = own.max(*verdict);
    }
    verdicts
}

/// The worst verdict of the checks on each subject.
pub struct WorstChecks<'a>(HashMap<&'a Subject, Verdict>);

impl<'a> WorstChecks<'a> {
    pub fn of(report: &'a Report) -> Self {
        let verdicts = report.checks.iter().map(|check| (&check.subject, check.finding.verdict));
        Self(verdicts.into_grouping_map().max())
    }

    /// The worst of the checks on a cell, its work and its model.
    pub fn on(&self, cell: &Cell) -> Option<Verdict> {
        Subject::around(cell.label())
            .iter()
            .filter_map(|subject| self.0.get(subject))
            .copied()
            .max()
    }

    /// The worse of that and the cell's own status.
    pub fn with_status(&self, cell: &Cell) -> Verdict {
        let of_status = match cell.status() {
            Status::Ok => Verdict::Unchecked,
            Status::Failed => Verdict::Fail,
            Status::Skipped => Verdict::Skipped,
        };
        self.on(cell).map_or(of_status, |of_checks| of_checks.max(of_status))
    }
}
