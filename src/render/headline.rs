//! The one sentence that a report opens with.

use super::format::{self, number};
use crate::report::{Cell, Report, Verdict, speedup};

pub fn headline(report: &Report) -> String {
    if report.cells.is_empty() && !report.checks.is_empty() {
        let agrees = if report.verdict == Verdict::Pass { "agree" } else { "do not agree" };
        return format!("The current results {agrees} with the golden ones.");
    }
    let rows = speedup::rows(&report.cells);
    let Some(first) =
        rows.iter().find(|row| row[0].label.model == report.baseline).or(rows.first())
    else {
        return "No cell ran.".into();
    };
    if report.verify {
        return "Outputs only were checked, in one call a cell: this run says nothing about speed."
            .into();
    }
    // Only cells that do the same work can be ranked, so the free axes stay at their first values.
    let alike = || {
        rows.iter().filter(|row| {
            row.iter().any(|own| first.iter().any(|other| own.label.same_work(&other.label)))
        })
    };
    let model = &first[0].label.model;
    let own = || alike().filter(|row| row[0].label.model == *model);
    let best = speedup::fastest(own()).unwrap_or(first);
    let rival = speedup::fastest(alike().filter(|row| row[0].label.model != *model));
    let fewest =
        own().min_by_key(|row| row[0].label.threads()).filter(|row| row[0].label != best[0].label);
    let sentence = match (rival, fewest) {
        (Some(rival), _) => {
            let at_best = if own().count() > 1 { ", its best thread count" } else { "" };
            compare(rival, best, &format!("{}{at_best}", name(best)))
        }
        (None, Some(fewest)) => compare(
            best,
            fewest,
            &format!("on {}", format::count(fewest[0].label.threads(), "thread")),
        ),
        (None, None) => None,
    };
    let sentence = sentence.unwrap_or_else(|| alone(best));
    let lost = rival.is_none() && report.cells.iter().any(|cell| cell.label.model != *model);
    format!("{sentence}{}.", if lost { "; no other model has a result to compare" } else { "" })
}

fn compare(row: &[&Cell], base: &[&Cell], base_name: &str) -> Option<String> {
    let (ratio, ends) = speedup::of(row, base)?.exp();
    let evidence = ends.map_or("one process, so no interval".into(), |ends| {
        format!("95 % interval {}", format::interval(ends))
    });
    let unlike = row.iter().any(|own| base.iter().any(|other| own.ran_unlike(other)));
    let evidence = if unlike { format!("{evidence}; on unlike machines") } else { evidence };
    let (own, ratio) = (name(row), number(ratio));
    Some(if format::includes_one(ends) {
        format!("There is no clear difference between {own} and {base_name} ({ratio}×, {evidence})")
    } else {
        format!("{own} is {ratio}× as fast as {base_name} ({evidence})")
    })
}

fn alone(row: &[&Cell]) -> String {
    let latency =
        crate::stats::Latency::of(&row.iter().map(|cell| cell.samples()).collect::<Vec<_>>());
    let evidence = latency.ci95.map_or("one process, so no interval".into(), |ends| {
        format!("95 % interval {}", format::interval(ends))
    });
    format!("{} takes {} ms a call ({evidence})", name(row), number(latency.mean))
}

fn name(row: &[&Cell]) -> String {
    let label = &row[0].label;
    let free = format::axes(
        &label.free_axes().map(|(name, value)| (name.clone(), value.clone())).collect(),
    );
    let at = if free.is_empty() { free } else { format!(" at {free}") };
    format!("{}{at} on {}", label.model, format::count(label.threads(), "thread"))
}
