//! The metrics of a server under load. Start at [`rates`].

use itertools::Itertools;

use crate::report::capacity;
use crate::stats::{self, supports_percentile};
use crate::task::Timing;
use crate::task::generate::metrics::{FIRST_TOKEN, TOKENS_PER_S, TOTAL_TOKENS_PER_S};
use crate::value::{Better, Metric, MetricKind, Process, Traffic};

pub const REQUESTS_PER_S: Metric = Metric::rate("requests_per_s", "requests/s");
pub const TIME_PER_TOKEN: Metric = Metric::time("tpot_ms");
pub const ERROR_RATE: Metric =
    Metric { better: Better::Lower, ..Metric::quality(Metric::ERROR_RATE, "share") };
pub const GOODPUT: Metric = Metric::rate("goodput", "requests/s");
pub const ATTAINMENT: Metric =
    Metric { kind: MetricKind::Speed, ..Metric::quality(Metric::ATTAINMENT, "share") };

pub const PERCENTS: [usize; 3] = [50, 95, 99];
pub const FIRST_TOKEN_AT: [Metric; 3] =
    [Metric::time("ttft_p50_ms"), Metric::time("ttft_p95_ms"), Metric::time("ttft_p99_ms")];
pub const TIME_PER_TOKEN_AT: [Metric; 3] =
    [Metric::time("tpot_p50_ms"), Metric::time("tpot_p95_ms"), Metric::time("tpot_p99_ms")];
pub const LATENCY_AT: [Metric; 3] = [
    Metric::time("latency_p50_ms"),
    Metric::time("latency_p95_ms"),
    Metric::time("latency_p99_ms"),
];

#[rustfmt::skip]
pub const METRICS: &[Metric] = &[
    REQUESTS_PER_S, TIME_PER_TOKEN, ERROR_RATE, GOODPUT, ATTAINMENT, Metric::CAPACITY,
    FIRST_TOKEN_AT[0], FIRST_TOKEN_AT[1], FIRST_TOKEN_AT[2],
    TIME_PER_TOKEN_AT[0], TIME_PER_TOKEN_AT[1], TIME_PER_TOKEN_AT[2],
    LATENCY_AT[0], LATENCY_AT[1], LATENCY_AT[2],
];

/// The requests of all processes are pooled.
pub fn rates(timing: Timing) -> Vec<(Metric, f64)> {
    let processes = timing.processes;
    let all = processes.iter().filter_map(|process| process.traffic.as_deref()).collect_vec();
    let total = |count: fn(&Traffic) -> usize| all.iter().copied().map(count).sum::<usize>() as f64;
    let seconds = all.iter().map(|traffic| traffic.wall_ms).sum::<f64>() / 1e3;
    let mut rates = Vec::new();
    let are_counted = total(|traffic| traffic.uncounted) == 0.0;
    if are_counted {
        rates.push((TOKENS_PER_S, total(Traffic::tokens) / seconds));
    }
    rates.push((REQUESTS_PER_S, total(Traffic::answered) / seconds));
    rates.push((ERROR_RATE, total(Traffic::failed) / total(Traffic::sent)));
    if are_counted && all.iter().all(|traffic| traffic.prompt_tokens > 0) {
        let tokens = total(Traffic::tokens) + total(|traffic| traffic.prompt_tokens);
        rates.push((TOTAL_TOKENS_PER_S, tokens / seconds));
    }
    if let Some(good) = processes.iter().map(Process::good_requests).sum::<Option<usize>>() {
        rates.push((GOODPUT, good as f64 / seconds));
        rates.push((ATTAINMENT, good as f64 / total(Traffic::sent)));
    }

    rates.extend(capacity::logarithm(processes).map(|own| (Metric::CAPACITY, own.value.exp())));

    let first_tokens =
        processes.iter().flat_map(|process| &process.first_token_ms).copied().collect_vec();
    let mut per_token =
        all.iter().flat_map(|traffic| &traffic.tpot_ms).flatten().copied().collect_vec();
    // The answers that could be timed stand for the others only if they are most of them.
    let long_enough = all.iter().flat_map(|own| &own.new_tokens).filter(|&&tokens| tokens > 2);
    if 4 * per_token.len() < 3 * long_enough.count() {
        per_token.clear();
    }
    let latencies = processes.iter().flat_map(|process| &process.samples_ms).copied().collect_vec();
    for (times, mean, percentiles) in [
        (first_tokens, Some(FIRST_TOKEN), FIRST_TOKEN_AT),
        (per_token, Some(TIME_PER_TOKEN), TIME_PER_TOKEN_AT),
        (latencies, None, LATENCY_AT),
    ] {
        if times.is_empty() {
            continue;
        }
        rates.extend(mean.map(|metric| (metric, stats::mean(&times))));
        for (metric, percent) in percentiles.into_iter().zip(PERCENTS) {
            if timing.is_part || supports_percentile(times.len(), percent) {
                rates.push((metric, stats::percentile(&times, percent)));
            }
        }
    }
    rates
}
