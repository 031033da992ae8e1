//! The tables of servers under load.

use itertools::Itertools;

use super::figures::{
    ATTAINMENT, FIRST_TOKEN_AT, GOODPUT, LATENCY_AT, PERCENTS, REQUESTS_PER_S, TIME_PER_TOKEN_AT,
};
use crate::report::{MeasuredCell, Report, load};
use crate::table::cells::{CellTable, by_label};
use crate::table::{Builder, Role, Table};
use crate::task::generate::metrics::TOKENS_PER_S;
use crate::value::{Load, Metric, Traffic};

pub fn all(report: &Report) -> Vec<Option<Table>> {
    let mut cells = report.measured();
    cells.retain(|cell| cell.load().is_some());
    vec![
        capacity(&cells, report),
        throughput(&cells, report),
        latency(&cells),
        objective(&cells).filter(|_| !report.verify),
        requests(&cells),
    ]
}

/// Starts a table with the columns that tell its cells apart.
fn by_load<'a>(title: &str, role: Role, cells: &'a [&'a MeasuredCell]) -> CellTable<'a> {
    let threads_differ = !cells.iter().map(|cell| cell.label.threads()).all_equal();
    let has_axes = cells.iter().all(|cell| {
        let load = cell.load().map(Load::value);
        cell.label.free_axes().any(|(_, value)| value.as_f64() == load)
    });
    by_label(title, role, cells, |cell| &cell.label)
        .figure("Load", |cell| match cell.has_searched() {
            true => Some("its capacity".into()),
            false => Some(cell.load()?.to_string()).filter(|_| !has_axes),
        })
        .count("Threads", |cell| threads_differ.then(|| cell.label.threads()))
        .keys()
}

fn capacity(cells: &[&MeasuredCell], report: &Report) -> Option<Table> {
    let cells = cells.iter().copied().filter(|cell| cell.has_searched()).collect_vec();
    let held = |traffic: &Traffic| traffic.search?.held.map(|_| traffic.load.to_string());
    by_label("Capacity", Role::Speed, &cells, |cell| &cell.label)
        .figure("Capacity", |cell| Some(cell.capacity().map_or("none".into(), |own| own.to_string())))
        .text("Confirmed in each process", |cell| {
            Some(cell.traffic().map(|own| held(own).unwrap_or("none".into())).join(", "))
        })
        .note("Capacity is the highest load that meets the objective, with its 95 % interval. A speed-up is the ratio of two.")
        .memory_and_speedup(report)
        .finish()
}

fn throughput(cells: &[&MeasuredCell], report: &Report) -> Option<Table> {
    let has_rate = cells.iter().any(|cell| matches!(cell.load(), Some(Load::Rate(_))));
    by_load("Under load", Role::Speed, cells)
        .metric("Tokens/s", TOKENS_PER_S)
        .metric("Requests/s", REQUESTS_PER_S)
        .minor()
        .metric("First token ms", FIRST_TOKEN_AT[0])
        .metric("Per token ms", TIME_PER_TOKEN_AT[0])
        .metric("Goodput/s", GOODPUT)
        .minor()
        .count("Errors", |cell| Some(cell.total(Traffic::failed)).filter(|&count| count > 0))
        .metric("Load ms", Metric::LOAD)
        .minor()
        .note("Rates are of all callers together, and times are medians.")
        .note_if(has_rate, "Under a rate, a speed-up compares the time for which callers waited.")
        .memory_and_speedup(report)
        .finish()
}

fn latency(cells: &[&MeasuredCell]) -> Option<Table> {
    let mut table = by_load("Latency in ms", Role::Speed, cells);
    for (name, metrics) in
        [("First token", FIRST_TOKEN_AT), ("Per token", TIME_PER_TOKEN_AT), ("Whole", LATENCY_AT)]
    {
        for (metric, percent) in metrics.into_iter().zip(PERCENTS) {
            table = table.metric(&format!("{name} p{percent}"), metric);
        }
    }
    let lacks_one = cells.iter().any(|cell| cell.metric(LATENCY_AT[2]).is_none());
    table
        .note_if(lacks_one, "It takes 20 answered requests to give p95, and 100 to give p99.")
        .finish()
}

/// The highest load of each sweep that met its objective.
fn objective(cells: &[&MeasuredCell]) -> Option<Table> {
    let mut sweeps = load::sweeps(cells);
    sweeps.retain(|_, sweep| sweep[0].metric(ATTAINMENT).is_some() && !sweep[0].has_searched());
    let rows = sweeps
        .iter()
        .map(|(id, sweep)| (id, sweep.iter().copied().rfind(|cell| meets_objective(cell)), sweep));
    Builder::new("Highest load within the objective", Role::Outputs, &rows.collect_vec())
        .text("Cells", |(id, ..)| Some(id.to_string()))
        .figure("Highest load", |(_, best, _)| {
            let load = best.and_then(MeasuredCell::load);
            Some(load.map_or("none".into(), |load| load.to_string()))
        })
        .number("Goodput/s", |(_, best, _)| best.as_ref()?.metric(GOODPUT))
        .text("Good requests at each load", |(.., sweep)| {
            Some(sweep.iter().filter_map(|cell| describe_attainment(cell)).join(", "))
        })
        .note(
            "A load is within the objective when 95 % of its requests are good, or the \
             objective's own `attainment`. Brackets hold 95 % intervals.",
        )
        .finish()
}

fn meets_objective(cell: &MeasuredCell) -> bool {
    let objective = cell.traffic().find_map(|traffic| traffic.objective);
    objective
        .zip(cell.metric(ATTAINMENT))
        .is_some_and(|(objective, share)| share >= objective.least_attainment())
}

fn describe_attainment(cell: &MeasuredCell) -> Option<String> {
    Some(format!("{}: {}", cell.load()?.value(), describe_share(cell, Metric::ATTAINMENT)?))
}

fn describe_share(cell: &MeasuredCell, name: &str) -> Option<String> {
    let share = cell.share(name)?;
    let [low, high] = share.interval_after(1).map(|end| 100.0 * end);
    Some(format!("{:.1} % ({low:.1}–{high:.1})", 100.0 * share.value()))
}

fn requests(cells: &[&MeasuredCell]) -> Option<Table> {
    by_load("Requests", Role::Detail, cells)
        .count("Sent", |cell| Some(cell.total(Traffic::sent)))
        .figure("Failed", |cell| describe_share(cell, Metric::ERROR_RATE))
        .text("Errors", |cell| {
            let kinds = cell
                .errors()
                .into_iter()
                .map(|kind| format!("{} with {}", kind.count, kind.first.kind));
            Some(kinds.collect_vec().join(", ")).filter(|text| !text.is_empty())
        })
        .number("Prompt tokens", |cell| per_answer(cell, |traffic| traffic.prompt_tokens))
        .number("Of those, cached", |cell| {
            let cached: Option<usize> = cell.traffic().map(|traffic| traffic.cached_tokens).sum();
            Some(cached? as f64 / cell.total(Traffic::answered) as f64)
        })
        .number("New tokens", |cell| {
            per_answer(cell, Traffic::tokens).filter(|_| cell.metric(TOKENS_PER_S).is_some())
        })
        .figure("Another answer alone", |cell| {
            let rechecked = cell.total(|traffic| traffic.rechecked);
            (rechecked > 0)
                .then(|| format!("{} of {rechecked}", cell.total(|traffic| traffic.differed)))
        })
        .note(
            "Tokens are means over the answered requests. Some timed requests were asked \
             again alone, to see whether load changes answers.",
        )
        .finish()
}

fn per_answer(cell: &MeasuredCell, count: fn(&Traffic) -> usize) -> Option<f64> {
    let total = cell.total(count);
    (total > 0).then(|| total as f64 / cell.total(Traffic::answered) as f64)
}
