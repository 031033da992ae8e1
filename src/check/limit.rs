//! `[[limit]]`: budgets on a cell's figures. Start at [`checks`].

use itertools::Itertools;
use serde_json::json;

use super::Evidence;
use super::speed::{self, Band};
use crate::report::{Check, CheckKind, Finding, MeasuredCell, Verdict};
use crate::spec::Limit;
use crate::stats::{Estimate, Latency};
use crate::text::short;
use crate::value::{Label, Metric, Process};

/// The metric that compares a cell with the baseline's.
pub const SPEEDUP: &str = "speedup";

pub const LATENCY_FIGURES: [&str; 7] = ["mean", "median", "p95", "p99", "min", "max", "stddev"];

/// The figure that `p95`, `p95_ms` or `latency_ms.p95` names.
pub fn latency_figure(metric: &str) -> Option<&'static str> {
    let bare = metric.strip_prefix("latency_ms.").or(metric.strip_suffix("_ms")).unwrap_or(metric);
    LATENCY_FIGURES.into_iter().find(|figure| *figure == bare)
}

/// A cell that a limit applies to.
pub struct Target<'a> {
    pub label: &'a Label,
    /// For a speed-up, the baseline's cell that it is over.
    pub base: Option<&'a Label>,
}

/// The cells among `labels` that a limit applies to.
pub fn targets<'a>(limit: &Limit, baseline: &str, labels: &[&'a Label]) -> Vec<Target<'a>> {
    let selected = labels.iter().copied().filter(|label| label.matches(&limit.selector));
    if limit.metric != SPEEDUP {
        return selected.map(|label| Target { label, base: None }).collect();
    }
    let bases = labels.iter().copied().filter(|label| label.model == baseline).collect_vec();
    let mut targets = Vec::new();
    for label in selected.filter(|label| label.model != baseline) {
        let partners = bases.iter().filter(|base| base.pairs_with(label)).collect_vec();
        if partners.is_empty() {
            targets.push(Target { label, base: None });
        }
        targets.extend(partners.into_iter().map(|&base| Target { label, base: Some(base) }));
    }
    targets
}

/// One check for each limit and each cell of this run that it applies to.
pub fn checks(limits: &[Limit], baseline: &str, evidence: &Evidence) -> Vec<Check> {
    let mut checks = Vec::new();
    for limit in limits {
        let targets = targets(limit, baseline, &evidence.labels);
        if targets.is_empty() {
            let message = format!(
                "no cell that matches {} has a {}, so there was nothing to check",
                json!(limit.selector),
                limit.metric
            );
            let kind = CheckKind::Limit { metric: None, baseline: None };
            checks.push(Finding::fail(message).into_check(kind, ""));
        }
        for target in targets.iter().filter(|target| evidence.has(target.label)) {
            let finding = judge(limit, target, evidence).unwrap_or_else(|lack| lack);
            let kind = CheckKind::Limit {
                metric: Some(limit.metric.clone()),
                baseline: target.base.map(|base| base.id.clone()),
            };
            checks.push(finding.into_check(kind, &target.label.id));
        }
    }
    checks
}

enum Figure {
    /// A logarithm, from each process's own figure.
    Noisy(Estimate),
    /// An extreme, a size or a worker's own figure: held against the limit as it is reported.
    Exact(f64),
}

fn judge(limit: &Limit, target: &Target, evidence: &Evidence) -> Result<Finding, Finding> {
    let name = match target.base {
        Some(base) => format!("speedup over {}", base.id),
        None => limit.metric.clone(),
    };
    let figure = match target.base {
        Some(base) => speedup(target.label, base, evidence)?,
        None => figure(evidence.measured(target.label)?, &limit.metric, evidence),
    };
    let figure = figure.ok_or_else(|| Finding::fail(format!("the cell has no {name}")))?;
    let band = Band {
        min: limit.min.unwrap_or(f64::NEG_INFINITY),
        max: limit.max.unwrap_or(f64::INFINITY),
        includes_max: true,
    };
    let (verdict, value, shown) = match figure {
        Figure::Noisy(logarithm) => {
            (band.judge(logarithm), logarithm.exp().0, speed::describe(logarithm))
        }
        Figure::Exact(value) if band.contains(value) => (Verdict::Pass, value, short(value)),
        Figure::Exact(value) => (Verdict::Fail, value, short(value)),
    };
    let (bounds, expected) = match (limit.min, limit.max) {
        (Some(min), Some(max)) => (format!("at least {min} and at most {max}"), json!([min, max])),
        (Some(min), None) => (format!("at least {min}"), json!(min)),
        (None, max) => (format!("at most {}", band.max), json!(max)),
    };
    let message = format!("{name} is {shown}, and must be {bounds}");
    Ok(Finding::new(verdict, message).values(expected, value))
}

fn speedup(label: &Label, base: &Label, evidence: &Evidence) -> Result<Option<Figure>, Finding> {
    let cells = evidence.both_measured([label, base])?;
    if cells[0].ran_unlike(cells[1]) {
        let message = format!("it and {} ran on unlike machines", base.id);
        return Err(Finding::new(Verdict::Inconclusive, message));
    }
    let [candidate, reference] = cells.map(|cell| speed::typical(&evidence.throughputs(cell)));
    Ok(candidate.zip(reference).map(|(candidate, reference)| Figure::Noisy(candidate - reference)))
}

fn figure(cell: &MeasuredCell, metric: &str, evidence: &Evidence) -> Option<Figure> {
    let of_processes =
        cell.processes.iter().filter_map(|process| process_figure(cell, process, metric, evidence));
    if let Some(typical) = speed::typical(&of_processes.collect_vec()) {
        return Some(Figure::Noisy(typical));
    }
    let exact = match latency_figure(metric) {
        Some("min") => cell.latency_ms.min,
        Some("max") => cell.latency_ms.max,
        Some("stddev") => cell.latency_ms.stddev,
        _ => cell.figure(metric)?,
    };
    Some(Figure::Exact(exact))
}

fn process_figure(
    cell: &MeasuredCell,
    process: &Process,
    metric: &str,
    evidence: &Evidence,
) -> Option<f64> {
    let latency = || Latency::of(&[vec![&process.samples_ms[..]]]);
    match latency_figure(metric) {
        Some("mean") => Some(latency().mean),
        Some("median") => Some(latency().median),
        Some("p95") => Some(latency().p95),
        Some("p99") => Some(latency().p99),
        _ if metric == Metric::LOAD.name => Some(process.load_ms),
        _ => (evidence.rate)(cell, process, metric),
    }
}
