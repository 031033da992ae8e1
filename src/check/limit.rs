//! `[[limit]]`: budgets on a cell's figures. Start at [`checks`].

use itertools::Itertools;
use serde_json::json;

use super::Evidence;
use super::quality::{self, Bound};
use super::speed::{self, Band, Figure};
use crate::quality::CHANGE_SUFFIX;
use crate::report::{Cell, Check, CheckKind, Finding, MeasuredCell, Verdict, speedup};
use crate::spec::Limit;
use crate::stats::{Estimate, Latency};
use crate::text::short;
use crate::value::{Label, Metric, MetricKind, Traffic, WorkIndex};

/// By the first factor, the ratio of two means may differ from the typical round's unremarked. No
/// busy neighbour makes them differ by the second.
const NOTABLE_GAP: f64 = 1.5;
const DOUBTFUL_GAP: f64 = 4.0;

/// The metric that compares a cell with the baseline's.
pub const SPEEDUP: &str = "speedup";

pub const LATENCY_FIGURES: [&str; 7] = ["mean", "median", "p95", "p99", "min", "max", "stddev"];

/// The figure that `p95`, `p95_ms` or `latency_ms.p95` names.
pub fn latency_figure(metric: &str) -> Option<&'static str> {
    let bare = metric.strip_prefix("latency_ms.").or(metric.strip_suffix("_ms")).unwrap_or(metric);
    LATENCY_FIGURES.into_iter().find(|figure| *figure == bare)
}

/// A cell that a limit applies to.
struct Target<'a> {
    label: &'a Label,
    /// For a speed-up or a change in quality, the baseline's cell that it is against.
    base: Option<&'a Label>,
}

/// The cells of the spec that a limit applies to.
fn targets<'a>(limit: &Limit, baseline: &str, evidence: &Evidence<'a>) -> Vec<Target<'a>> {
    let labels = &evidence.labels;
    let current = labels.iter().copied().filter(|label| label.base_of.is_none());
    let selected = current.filter(|label| label.matches(&limit.selector));
    // A worker may report a figure of its own under any name.
    let mut measured = evidence.chosen().filter_map(Cell::measured);
    let is_change = limit.metric.ends_with(CHANGE_SUFFIX)
        && measured.all(|cell| cell.figure(&limit.metric).is_none());
    if limit.metric != SPEEDUP && !is_change {
        let metric = evidence.quality_metric(&limit.metric);
        let is_agreement = metric.is_some_and(|metric| metric.kind == MetricKind::Agreement);
        let selected = selected.filter(|label| !is_agreement || label.model != baseline);
        return selected.map(|label| Target { label, base: None }).collect();
    }
    let mut bases = WorkIndex::of(baseline, labels);
    let mut targets = Vec::new();
    for label in selected.filter(|label| label.model != baseline) {
        let partners = bases.partners(label);
        if partners.is_empty() {
            targets.push(Target { label, base: None });
        }
        targets.extend(partners.into_iter().map(|base| Target { label, base: Some(base) }));
    }
    targets
}

/// One check for each limit and each cell of this run that it applies to.
pub fn checks(limits: &[Limit], baseline: &str, evidence: &Evidence) -> Vec<Check> {
    let mut checks = Vec::new();
    for limit in limits {
        let targets = targets(limit, baseline, evidence);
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

/// The figure that a limit names. Its value is always the one that the report prints.
enum Reading {
    /// It varies from process to process.
    Noisy(Figure),
    /// An extreme, a size, a property of the output or a worker's own figure.
    Exact(f64),
}

fn judge(limit: &Limit, target: &Target, evidence: &Evidence) -> Result<Finding, Finding> {
    let band = Band {
        min: limit.min.unwrap_or(f64::NEG_INFINITY),
        max: limit.max.unwrap_or(f64::INFINITY),
        includes_max: true,
    };
    let (bounds, expected) = match (limit.min, limit.max) {
        (Some(min), Some(max)) => (format!("at least {min} and at most {max}"), json!([min, max])),
        (Some(min), None) => (format!("at least {min}"), json!(min)),
        (None, max) => (format!("at most {}", band.max), json!(max)),
    };
    let name = &limit.metric;
    let bound = Bound { metric: name, band, words: &bounds, range: range(name, evidence) };
    if let Some(base) = target.base {
        let finding = match name.strip_suffix(CHANGE_SUFFIX) {
            Some(metric) => judge_change(metric, [target.label, base], &bound, evidence)?,
            None => judge_speedup(target.label, base, band, &bounds, evidence)?,
        };
        return Ok(Finding { expected, ..finding });
    }
    let cell = evidence.measured(target.label)?;
    if let Some(own) = cell.quality.get(name) {
        return Ok(Finding { expected, ..quality::judge(own, &bound) });
    }
    if cell.lacks_answers_for(name) {
        let answered = cell.total(Traffic::answered);
        let message = format!("{answered} answered requests are too few for {name}: raise `timed`");
        return Err(Finding::new(Verdict::Inconclusive, message));
    }
    match read(cell, name, evidence) {
        Some(Reading::Noisy(figure)) => {
            let finding = speed::finding(name, figure, band, &bounds, cell.processes.len());
            Ok(finding.values(expected, figure.value))
        }
        Some(Reading::Exact(value)) => {
            let message = format!("{name} is {}, and must be {bounds}", short(value));
            Ok(Finding::judged(band.contains(value), message).values(expected, value))
        }
        None => Err(Finding::fail(format!("the cell has no {name}"))),
    }
}

/// The values that a quality, or a change in one, can have.
fn range(name: &str, evidence: &Evidence) -> [f64; 2] {
    let bare = name.strip_suffix(CHANGE_SUFFIX);
    let metric = evidence.quality_metric(bare.unwrap_or(name));
    let [least, most] = metric.map_or([f64::NEG_INFINITY, f64::INFINITY], |metric| metric.range);
    // A correlation could change by 2, but a bound of 1 there too is a point written in per cent.
    if bare.is_some() { [-most, most] } else { [least, most] }
}

/// Holds the change in one metric, from the second cell to the first, against a limit.
fn judge_change(
    metric: &str,
    labels: [&Label; 2],
    bound: &Bound,
    evidence: &Evidence,
) -> Result<Finding, Finding> {
    let [cell, base] = evidence.both_measured(labels)?;
    let id = &base.label.id;
    match cell.quality_changes.get(id).and_then(|changes| changes.get(metric)) {
        Some(change) => Ok(quality::judge_change(change, bound)),
        None => Err(Finding::fail(format!(
            "it and {id} have no {metric} on the same items, from the same run"
        ))),
    }
}

/// Holds a cell's speed-up over `base` against a band, which `bounds` puts in words.
pub fn judge_speedup(
    label: &Label,
    base: &Label,
    band: Band,
    bounds: &str,
    evidence: &Evidence,
) -> Result<Finding, Finding> {
    let name = format!("speedup over {}", base.id);
    let [cell, base] = evidence.both_measured([label, base])?;
    if cell.ran_unlike(base) {
        let message = format!("it and {} ran on unlike machines", base.label.id);
        return Err(Finding::new(Verdict::Inconclusive, message));
    }
    let ratio = speedup::of(&[cell], &[base])
        .ok_or_else(|| Finding::fail(format!("the cell has no {name}")))?;
    let figure = Figure::from_logarithm(ratio);
    let rounds = cell.processes.len().min(base.processes.len());
    let mut finding = speed::finding(&name, figure, band, bounds, rounds);
    // Trimming forgives a disturbed process, but must not hide one that is many times slower.
    let of_means = cell.throughput / base.throughput;
    let gap = (of_means / figure.value).max(figure.value / of_means);
    if finding.passed() && gap > NOTABLE_GAP && !band.contains(of_means) {
        let remark = format!("a few processes bring the ratio of the means to {}", short(of_means));
        finding.message += &format!(", but {remark}");
        finding.cautions.push(remark);
        if gap > DOUBTFUL_GAP {
            finding.verdict = Verdict::Inconclusive;
        }
    }
    Ok(finding.values(band.min, figure.value))
}

fn read(cell: &MeasuredCell, name: &str, evidence: &Evidence) -> Option<Reading> {
    let latency = &cell.latency_ms;
    let reading = match latency_figure(name) {
        Some("mean") => Reading::Noisy(Figure { value: latency.mean, interval: latency.ci95 }),
        Some("median") => quantile(cell, |latency| latency.median),
        Some("p95") => quantile(cell, |latency| latency.p95),
        Some("p99") => quantile(cell, |latency| latency.p99),
        Some("min") => Reading::Exact(latency.min),
        Some("max") => Reading::Exact(latency.max),
        Some(_) => Reading::Exact(latency.stddev),
        None if name == evidence.throughput.name => {
            Reading::Noisy(Figure::from_logarithm(speedup::log_throughput(cell)?))
        }
        None if name == Metric::LOAD.name => {
            with_spread(cell.figure(name)?, cell.processes.iter().map(|process| process.load_ms))
        }
        None => {
            let rates = cell.processes.iter().flat_map(|process| (evidence.rates)(cell, process));
            let own = rates.filter(|(rate, _)| rate.name == name && rate.kind == MetricKind::Speed);
            with_spread(cell.figure(name)?, own.map(|(_, value)| value))
        }
    };
    Some(reading)
}

fn quantile(cell: &MeasuredCell, pick: fn(&Latency) -> f64) -> Reading {
    let each = cell.samples().into_iter().map(|samples| pick(&Latency::of(&[vec![samples]])));
    with_spread(pick(&cell.latency_ms), each)
}

/// Gives a figure of all processes together the spread of each one's own, where they have one.
fn with_spread(value: f64, of_processes: impl Iterator<Item = f64>) -> Reading {
    let logarithms = of_processes.map(f64::ln).collect_vec();
    if logarithms.is_empty() || logarithms.iter().any(|logarithm| !logarithm.is_finite()) {
        return Reading::Exact(value);
    }
    let (_, interval) = Estimate::around(value.ln(), &logarithms).exp();
    Reading::Noisy(Figure { value, interval })
}
