//! `[[limit]]`: budgets on a cell's figures. Start at [`checks`].

use serde_json::json;

use super::Evidence;
use super::finding::{Finding, short};
use super::speed::{self, Band};
use crate::report::{Cell, Check, Verdict};
use crate::spec::Limit;
use crate::stats::{Estimate, Latency};
use crate::value::{Label, Process};

pub const LATENCY_FIGURES: [&str; 7] = ["mean", "median", "p95", "p99", "min", "max", "stddev"];

/// The figure that `p95`, `p95_ms` or `latency_ms.p95` names.
pub fn latency_figure(metric: &str) -> Option<&'static str> {
    let bare = metric.strip_prefix("latency_ms.").or(metric.strip_suffix("_ms")).unwrap_or(metric);
    LATENCY_FIGURES.into_iter().find(|figure| *figure == bare)
}

pub fn checks(limits: &[Limit], baseline: &str, evidence: &Evidence) -> Vec<Check> {
    let bases: Vec<&Label> =
        evidence.labels.iter().copied().filter(|label| label.model == baseline).collect();
    let of_limit = |limit: &Limit| {
        let chosen = evidence.labels.iter().copied().filter(|label| label.matches(&limit.selector));
        let targets: Vec<(&Label, Option<&Label>)> = if limit.metric == "speedup" {
            let partners = |label| {
                let paired: Vec<_> =
                    bases.iter().copied().filter(|base| base.pairs_with(label)).map(Some).collect();
                if paired.is_empty() { vec![None] } else { paired }
                    .into_iter()
                    .map(move |base| (label, base))
            };
            chosen.filter(|label| label.model != baseline).flat_map(partners).collect()
        } else {
            chosen.map(|label| (label, None)).collect()
        };
        if targets.is_empty() {
            let message = format!(
                "no cell that matches {} has a {}, so there was nothing to check",
                json!(limit.selector),
                limit.metric
            );
            return vec![Finding::fail(message).into_check("limit", "", None)];
        }
        let check = |(label, base): (&Label, Option<&Label>)| {
            let finding = judge(limit, label, base, evidence).unwrap_or_else(|lack| lack);
            finding.detail("metric", limit.metric.as_str()).into_check(
                "limit",
                &label.id,
                base.map(|base| base.id.as_str()),
            )
        };
        targets.into_iter().filter(|(label, _)| evidence.has(label)).map(check).collect()
    };
    limits.iter().flat_map(of_limit).collect()
}

enum Figure {
    /// A logarithm, from each process's own figure.
    Noisy(Estimate),
    /// An extreme, a size or a worker's own figure: held against the limit as it is reported.
    Exact(f64),
}

fn judge(
    limit: &Limit,
    label: &Label,
    base: Option<&Label>,
    evidence: &Evidence,
) -> Result<Finding, Finding> {
    let (name, figure) = match base {
        Some(base) => {
            let cells = evidence.measured([label, base])?;
            if cells[0].ran_unlike(cells[1]) {
                return Err(Finding::new(
                    Verdict::Inconclusive,
                    format!("it and {} ran on unlike machines", base.id),
                ));
            }
            let [own, theirs] = cells.map(|cell| speed::typical(&evidence.throughputs(cell)));
            (
                format!("speedup over {}", base.id),
                own.zip(theirs).map(|(own, theirs)| Figure::Noisy(own - theirs)),
            )
        }
        None => {
            (limit.metric.clone(), figure(evidence.measured([label])?[0], &limit.metric, evidence))
        }
    };
    let band = Band {
        min: limit.min.unwrap_or(f64::NEG_INFINITY),
        max: limit.max.unwrap_or(f64::INFINITY),
        includes_max: true,
    };
    let (verdict, value, shown) = match figure
        .ok_or_else(|| Finding::fail(format!("the cell has no {name}")))?
    {
        Figure::Noisy(logarithm) => {
            (band.judge(logarithm), logarithm.exp().0, speed::describe(logarithm))
        }
        Figure::Exact(value) => {
            (if band.contains(value) { Verdict::Pass } else { Verdict::Fail }, value, short(value))
        }
    };
    let bounds = [("at least", limit.min), ("at most", limit.max)];
    let bounds: Vec<String> =
        bounds.iter().filter_map(|(words, bound)| Some(format!("{words} {}", (*bound)?))).collect();
    let expected = if limit.min.is_some() && limit.max.is_some() {
        json!([limit.min, limit.max])
    } else {
        json!(limit.min.or(limit.max))
    };
    Ok(Finding::new(verdict, format!("{name} is {shown}, and must be {}", bounds.join(" and ")))
        .values(expected, value))
}

fn figure(cell: &Cell, metric: &str, evidence: &Evidence) -> Option<Figure> {
    let latency = cell.latency_ms.as_ref()?;
    let of_process = |process: &Process| {
        let own = || Latency::of(&[vec![&process.samples_ms[..]]]);
        match latency_figure(metric) {
            Some("mean") => Some(own().mean),
            Some("median") => Some(own().median),
            Some("p95") => Some(own().p95),
            Some("p99") => Some(own().p99),
            _ if metric == "load_ms" => Some(process.load_ms),
            _ => (evidence.rate)(cell, process, metric),
        }
    };
    let noisy = speed::typical(&cell.processes.iter().filter_map(of_process).collect::<Vec<_>>());
    noisy.map(Figure::Noisy).or(match latency_figure(metric) {
        Some("min") => Some(Figure::Exact(latency.min)),
        Some("max") => Some(Figure::Exact(latency.max)),
        Some("stddev") => Some(Figure::Exact(latency.stddev)),
        _ => cell.metric(metric).map(Figure::Exact),
    })
}
