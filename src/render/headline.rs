//! The one sentence that a report opens with.

use itertools::Itertools;

use crate::report::speedup::{self, Row};
use crate::report::{Report, Status, Verdict};
use crate::stats::Interval;
use crate::text::{self, count, number};

/// What did not pass, if anything, and then what was measured.
pub fn headline(report: &Report) -> String {
    match trouble(report) {
        Some(trouble) => format!("{trouble} {}", finding(report)),
        None => finding(report),
    }
}

/// A sentence that names the first of the things that gave the report its verdict.
pub fn trouble(report: &Report) -> Option<String> {
    let word = match report.verdict {
        Verdict::Fail => "Failed",
        Verdict::Inconclusive => "Inconclusive",
        Verdict::Pass | Verdict::Skipped => return None,
    };
    let failed = report.cells.iter().filter(|cell| cell.status() == Status::Failed);
    let checks = report.checks.iter().filter(|check| check.finding.verdict == report.verdict);
    let of_checks = checks.map(|check| match check.cell.as_str() {
        "" => format!("the {} check", check.kind.name()),
        cell => format!("the {} check of {cell}", check.kind.name()),
    });
    let mut causes = failed.map(|cell| format!("the cell {}", cell.label().id)).chain(of_checks);
    let Some(first) = causes.next() else {
        return report.is_interrupted().then(|| "Interrupted.".into());
    };
    Some(match causes.count() {
        0 => format!("{word}: {first}."),
        more => format!("{word}: {first}, and {more} more."),
    })
}

fn finding(report: &Report) -> String {
    if report.cells.is_empty() && !report.checks.is_empty() {
        let agrees = if report.verdict == Verdict::Pass { "agree" } else { "do not agree" };
        return format!("The current results {agrees} with the golden ones.");
    }
    if report.is_empty_shard() {
        return "No cell fell to this shard, because compared cells stay together.".into();
    }
    let rows = speedup::rows(&report.measured());
    let of_baseline = rows.iter().find(|row| row[0].label.model == report.baseline);
    let Some(first) = of_baseline.or(rows.first()) else { return "No cell ran.".into() };
    if report.verify {
        return "Outputs only were checked, in one call a cell: this run says nothing about speed."
            .into();
    }
    if let Some(sentence) = against_base(report) {
        return sentence;
    }
    let model = &first[0].label.model;
    // Only cells that do the same work can be ranked, so the free axes stay at their first values.
    let (own, others): (Vec<&Row>, Vec<&Row>) = rows
        .iter()
        .filter(|row| same_work(row, first))
        .partition(|row| row[0].label.model == *model);
    let best = speedup::fastest(own.iter().copied()).unwrap_or(first);
    let rival = speedup::fastest(others.into_iter());
    let fewest_threads = own.iter().min_by_key(|row| threads(row));
    let comparison = match (rival, fewest_threads) {
        (Some(rival), _) if own.len() > 1 => {
            compare(rival, best, &format!("{}, its best thread count", name(best)))
        }
        (Some(rival), _) => compare(rival, best, &name(best)),
        (None, Some(fewest)) if fewest[0].label != best[0].label => {
            compare(best, fewest, &format!("on {}", count(threads(fewest), "thread")))
        }
        (None, _) => None,
    };
    let mut sentence = comparison.unwrap_or_else(|| alone(best));
    if rival.is_none() && report.cells.iter().any(|cell| cell.label().model != *model) {
        sentence += "; no other model has a result to compare";
    }
    sentence + "."
}

fn same_work(row: &Row, other: &Row) -> bool {
    row.iter().cartesian_product(other).any(|(cell, other)| cell.label.same_work(&other.label))
}

fn threads(row: &Row) -> usize {
    row[0].label.threads()
}

fn compare(row: &Row, base: &Row, base_name: &str) -> Option<String> {
    let (ratio, ends) = speedup::of(row, base)?.exp();
    let mut evidence = describe_interval(ends);
    if row.iter().cartesian_product(base).any(|(cell, other)| cell.ran_unlike(other)) {
        evidence += "; on unlike machines";
    }
    let name = name(row);
    let ratio = number(ratio);
    let unclear = ends.filter(|_| text::includes_one(ends));
    Some(match unclear.map(text::same_to_within) {
        None => format!("{name} is {ratio}× as fast as {base_name} ({evidence})"),
        Some(Some(percent)) => format!(
            "{name} is as fast as {base_name}, to within {percent} % ({ratio}×, {evidence})"
        ),
        Some(None) => format!(
            "There is no clear difference between {name} and {base_name} ({ratio}×, {evidence}): \
             the samples are too few to tell"
        ),
    })
}

/// Under `--base`, tells of the cell that has fared worst against its older revision.
fn against_base(report: &Report) -> Option<String> {
    let commit = report.revision.as_ref()?.base.as_ref()?;
    let comparisons = report.comparisons_with_base();
    let worst = comparisons.iter().min_by(|one, other| one.speedup.total_cmp(&other.speedup))?;
    let cells = report.measured();
    let [newer, older] = [&worst.cell, &worst.baseline]
        .map(|id| cells.iter().copied().filter(|cell| cell.label.id == *id).collect_vec());
    let sentence = compare(&newer, &older, &format!("at {commit:.7}"))?;
    Some(match comparisons.len() {
        1 => format!("{sentence}."),
        all => format!("{sentence}; that is the worst of {all} cells."),
    })
}

fn alone(row: &Row) -> String {
    let latency = speedup::latency(row);
    let evidence = describe_interval(latency.ci95);
    format!("{} takes {} ms a call ({evidence})", name(row), number(latency.mean))
}

fn describe_interval(ends: Option<Interval>) -> String {
    match ends {
        Some(ends) => format!("95 % interval {}", text::interval(ends)),
        None => "one process, so no interval".into(),
    }
}

fn name(row: &Row) -> String {
    let label = &row[0].label;
    let threads = count(label.threads(), "thread");
    match text::axes(label.free_axes()).as_str() {
        "" => format!("{} on {threads}", label.model),
        axes => format!("{} at {axes} on {threads}", label.model),
    }
}
