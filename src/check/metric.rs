//! What a limit's `metric` names. Start at [`LimitMetric::parse`].

use crate::score::CHANGE_SUFFIX;
use crate::stats::Latency;
use crate::value::{Aspect, Better, Metric, MetricKind};

/// The metrics of one task.
pub struct Metrics {
    /// The one that its speed-ups compare.
    pub throughput: Metric,
    /// Its other figures, those that every task has among them.
    pub others: Vec<Metric>,
    /// What it can score against a truth.
    pub qualities: &'static [Metric],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitMetric {
    /// A cell's throughput over the baseline's.
    Speedup,
    Throughput,
    Latency(LatencyFigure),
    Figure(Metric),
    Quality(Metric),
    /// A quality less the baseline's, on the same items.
    Change(Metric),
    /// A figure that a worker reports, of which only the name is known.
    OfWorker(Aspect),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LatencyFigure {
    Mean,
    Median,
    P95,
    P99,
    Min,
    Max,
    Stddev,
}

impl LatencyFigure {
    pub const NAMED: [(&str, Self); 7] = [
        ("mean", Self::Mean),
        ("median", Self::Median),
        ("p95", Self::P95),
        ("p99", Self::P99),
        ("min", Self::Min),
        ("max", Self::Max),
        ("stddev", Self::Stddev),
    ];

    pub fn of(self, latency: &Latency) -> f64 {
        match self {
            Self::Mean => latency.mean,
            Self::Median => latency.median,
            Self::P95 => latency.p95,
            Self::P99 => latency.p99,
            Self::Min => latency.min,
            Self::Max => latency.max,
            Self::Stddev => latency.stddev,
        }
    }

    /// The figure's own name, if `name` is that of its column in the CSV or its path in the JSON.
    pub fn respell(name: &str) -> Option<&'static str> {
        let bare = name.strip_prefix("latency_ms.").or(name.strip_suffix("_ms"))?;
        Self::NAMED.into_iter().map(|(own, _)| own).find(|own| *own == bare)
    }
}

impl LimitMetric {
    pub const SPEEDUP: &str = "speedup";
    /// That is what a speed-up is, between servers whose load was searched for.
    pub const CAPACITY_RATIO: &str = "capacity_ratio";

    pub fn parse(name: &str, metrics: &Metrics) -> Self {
        let changed = name.strip_suffix(CHANGE_SUFFIX);
        if name == Self::SPEEDUP || name == Self::CAPACITY_RATIO {
            Self::Speedup
        } else if name == metrics.throughput.name {
            Self::Throughput
        } else if let Some((_, figure)) = LatencyFigure::NAMED.iter().find(|(own, _)| *own == name)
        {
            Self::Latency(*figure)
        } else if let Some(metric) = find(metrics.qualities, name) {
            Self::Quality(metric)
        } else if let Some(metric) = changed.and_then(|name| find(metrics.qualities, name)) {
            Self::Change(metric)
        } else if let Some(metric) = find(&metrics.others, name) {
            Self::Figure(metric)
        } else if name.ends_with("_ms") || name.ends_with("_per_s") {
            Self::OfWorker(Aspect::Speed)
        } else {
            Self::OfWorker(Aspect::Answers)
        }
    }

    pub fn about(self) -> Aspect {
        match self {
            Self::Speedup | Self::Throughput | Self::Latency(_) => Aspect::Speed,
            Self::Figure(Metric { kind: MetricKind::Speed, .. }) => Aspect::Speed,
            Self::Figure(Metric { kind: MetricKind::Size, .. }) => Aspect::Memory,
            Self::Figure(_) | Self::Quality(_) | Self::Change(_) => Aspect::Answers,
            Self::OfWorker(aspect) => aspect,
        }
    }

    /// Only its author knows that of a worker's own figure.
    pub fn better(self) -> Option<Better> {
        match self {
            Self::Speedup | Self::Throughput => Some(Better::Higher),
            Self::Latency(_) => Some(Better::Lower),
            Self::Figure(metric) | Self::Quality(metric) | Self::Change(metric) => {
                Some(metric.better)
            }
            Self::OfWorker(_) => None,
        }
    }

    /// The least and the greatest value that it can have.
    pub fn range(self) -> [f64; 2] {
        match self {
            Self::Speedup | Self::Throughput | Self::Latency(_) => Metric::POSITIVE,
            Self::Figure(metric) | Self::Quality(metric) => metric.range,
            // A correlation could change by 2, but a bound of 1 there too is a point in per cent.
            Self::Change(Metric { range: [_, most], .. }) => [-most, most],
            Self::OfWorker(_) => [f64::NEG_INFINITY, f64::INFINITY],
        }
    }
}

fn find(metrics: &[Metric], name: &str) -> Option<Metric> {
    metrics.iter().copied().find(|metric| metric.name == name)
}

#[cfg(test)]
impl Metrics {
    pub fn example() -> Self {
        const QUALITIES: &[Metric] =
            &[Metric::quality("top1", "top-1"), crate::score::metrics::edits::WER.metric];
        Self {
            throughput: Metric::rate("fps", "FPS"),
            others: Metric::COMMON.into(),
            qualities: QUALITIES,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_which_doubts_a_limit_rests_on() {
        let metrics = Metrics::example();
        for (names, about) in [
            (&["speedup", "fps", "p95", "load_ms", "own_ms", "own_per_s"][..], Aspect::Speed),
            (&["peak_rss_bytes"], Aspect::Memory),
            (&["top1", "top1_change", "loss"], Aspect::Answers),
        ] {
            for name in names {
                assert_eq!(LimitMetric::parse(name, &metrics).about(), about, "{name}");
            }
        }
    }

    #[test]
    fn only_a_quality_has_a_change() {
        let metrics = Metrics::example();

        assert!(matches!(LimitMetric::parse("top1_change", &metrics), LimitMetric::Change(_)));
        assert!(matches!(LimitMetric::parse("fps_change", &metrics), LimitMetric::OfWorker(_)));
    }
}
