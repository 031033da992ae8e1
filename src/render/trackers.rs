//! A run's figures as the JSON of Bencher and of github-action-benchmark, which keep their history.
//!
//! A tracker raises alerts on whatever it is given, so it gets no figure that is in doubt.

use serde_json::{Map, Value, json};

use crate::check::metric::LimitMetric;
use crate::report::{MeasuredCell, OpenDoubts, Report, speedup};
use crate::stats::Interval;
use crate::task::TaskInfo;
use crate::text::short;
use crate::value::{Aspect, Better, Metric};

const LATENCY: Metric = Metric::time("latency");
const SPEEDUP: Metric = Metric::rate(LimitMetric::SPEEDUP, "×");

struct Tracked {
    /// The report's name and the cell's id.
    benchmark: String,
    metric: Metric,
    value: f64,
    interval: Option<Interval>,
}

/// Version 0 of the Bencher Metric Format: by benchmark and by measure, a value and its bounds.
pub fn bencher(report: &Report) -> Value {
    let mut benchmarks = Map::new();
    for Tracked { benchmark, metric, value, interval } in tracked(report) {
        // Its own measure `latency` is in nanoseconds.
        let scale = if metric == LATENCY { 1e6 } else { 1.0 };
        let mut entry = json!({ "value": value * scale });
        if let Some([low, high]) = interval {
            entry["lower_value"] = json!(low * scale);
            entry["upper_value"] = json!(high * scale);
        }
        benchmarks.entry(benchmark).or_insert(json!({}))[metric.name.replace('_', "-")] = entry;
    }
    benchmarks.into()
}

/// The entries of which less is better, and those of which more is.
pub fn github_benchmark(report: &Report) -> [Value; 2] {
    let all = tracked(report);
    [Better::Lower, Better::Higher].map(|better| {
        let entries = all.iter().filter(|own| own.metric.better == better).map(|own| {
            let name = format!("{} {}", own.benchmark, own.metric.name);
            let mut entry = json!({ "name": name, "unit": own.metric.unit, "value": own.value });
            if let Some([low, high]) = own.interval {
                entry["range"] = format!("{} to {}", short(low), short(high)).into();
            }
            entry
        });
        entries.collect()
    })
}

fn tracked(report: &Report) -> Vec<Tracked> {
    let Some(task) = TaskInfo::of(report) else { return Vec::new() };
    let metrics = task.metrics();
    let open = OpenDoubts::among(&report.doubts);
    let speedups = speedup::least(report.comparisons_with_baseline());
    let mut all = Vec::new();
    for cell in report.measured().into_iter().filter(|cell| !cell.label.is_older()) {
        let id = cell.label.id.as_str();
        let mut figures = speeds(cell, metrics.throughput);
        if let Some(comparison) = speedups.get(id).filter(|own| own.doubts.is_empty()) {
            figures.push((SPEEDUP, Aspect::Speed, comparison.speedup, comparison.ci95));
        }
        for &metric in &metrics.others {
            let about = LimitMetric::Figure(metric).about();
            figures.extend(cell.metric(metric).map(|value| (metric, about, value, None)));
        }
        for &metric in metrics.qualities {
            let quality = cell.quality.get(metric.name);
            figures.extend(quality.map(|own| (metric, Aspect::Answers, own.value, own.ci95)));
        }
        for (metric, about, value, interval) in figures {
            // Under `--verify`, the times are those of one cold call.
            let is_untimed = report.verify && about == Aspect::Speed;
            if value.is_finite() && !is_untimed && open.on(&[id], about).is_empty() {
                let interval = interval.filter(|ends| ends.iter().all(|end| end.is_finite()));
                all.push(Tracked {
                    benchmark: format!("{}/{id}", report.name),
                    metric,
                    value,
                    interval,
                });
            }
        }
    }
    all
}

fn speeds(cell: &MeasuredCell, throughput: Metric) -> Vec<(Metric, Aspect, f64, Option<Interval>)> {
    let mut figures = vec![(LATENCY, Aspect::Speed, cell.latency_ms.mean, cell.latency_ms.ci95)];
    if let Some(value) = cell.metric(throughput) {
        let interval = speedup::log_throughput(cell).and_then(|estimate| estimate.exp().1);
        figures.push((throughput, Aspect::Speed, value, interval));
    }
    figures
}
