//! The answer that a report opens with.

use std::collections::HashSet;

use itertools::Itertools;

use crate::report::speedup::{self, Row};
use crate::report::{Cell, Report, Status, Subject, Verdict, decision};
use crate::stats::{Estimate, Interval};
use crate::text::{self, count, number};
use crate::value::Aspect;

/// What did not pass, if anything, and then what was measured.
pub fn headline(report: &Report) -> String {
    if report.is_search() {
        return super::search::headline(report);
    }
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
        Verdict::Pass | Verdict::Unchecked | Verdict::Skipped => return None,
    };
    let failed = report.cells.iter().filter(|cell| cell.status() == Status::Failed);
    let checks = report.checks.iter().filter(|check| check.finding.verdict == report.verdict);
    let of_checks = checks.map(|check| match &check.subject {
        Subject::Run => format!("the {} check", check.kind.name()),
        subject => format!("the {} check of {}", check.kind.name(), subject.name()),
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
    if report.is_empty_shard() {
        return "No cell fell to this shard, because compared cells stay together.".into();
    }
    if report.cells.is_empty() && !report.checks.is_empty() {
        let agrees = if report.verdict == Verdict::Pass { "agree" } else { "do not agree" };
        return format!("The current results {agrees} with the golden ones.");
    }
    let rows = decision::best_rows(report);
    let Some((model, best)) = rows.get_key_value(report.baseline.as_str()).or(rows.first()) else {
        let has_older = report.measured().iter().any(|cell| cell.label.is_older());
        let sentence = if has_older { "Only the older revision ran." } else { "No cell finished." };
        return sentence.into();
    };
    if report.verify {
        return "Outputs only were checked, in one call a cell: this run says nothing about speed."
            .into();
    }
    if let Some(sentence) = against_base(report) {
        return sentence;
    }
    let own = speedup::rows(&report.measured());
    let own = own
        .iter()
        .filter(|row| row[0].label.id_without_threads() == best[0].label.id_without_threads());
    let own = own.collect_vec();
    let best_name = match own.len() {
        1 => name(best),
        _ => format!("{}, its best thread count", name(best)),
    };
    // A model that failed, or may have, is never held up as the one to choose.
    for verdict in [Verdict::Pass, Verdict::Unchecked] {
        let rivals =
            report.decision.iter().filter(|row| row.verdict == verdict && row.model != *model);
        let rivals = rivals.filter_map(|row| rows.get(row.model.as_str()));
        let (sure, doubted): (Vec<&Row>, Vec<&Row>) =
            rivals.partition(|row| describe_doubts(report, row, best).is_none());
        let rival = speedup::fastest(sure.into_iter()).or(doubted.first().copied());
        if let Some(rival) = rival
            && let Some(sentence) = compare(report, rival, best, &best_name)
        {
            let is_fastest = doubted.is_empty() && is_clearly_faster(rival, best);
            return format!("{sentence}. {}", standing(report, verdict, rival, is_fastest));
        }
    }
    let fewest =
        own.iter().min_by_key(|row| threads(row)).filter(|row| threads(row) != threads(best));
    let scaling = fewest.and_then(|row| {
        compare(report, best, row, &format!("on {}", count(threads(row), "thread")))
    });
    let sentence = scaling.unwrap_or_else(|| alone(report, best));
    match (report.decision.len(), rows.len()) {
        (1, _) => format!("{sentence}."),
        (_, 1) => format!("{sentence}; no other model has a result to compare."),
        _ => format!("{sentence}; no rival has passed."),
    }
}

/// What the checks say of the best of the baseline's rivals.
fn standing(report: &Report, verdict: Verdict, rival: &Row, is_fastest: bool) -> String {
    let model = &rival[0].label.model;
    let subjects: HashSet<Subject> = report
        .cells
        .iter()
        .map(Cell::label)
        .filter(|label| label.model == *model)
        .map(Subject::cell)
        .collect();
    let has_answers_checked = report.checks.iter().any(|check| {
        check.kind.about() == Some(Aspect::Answers)
            && check.finding.passed()
            && subjects.contains(&check.subject)
    });
    match verdict {
        Verdict::Pass if !has_answers_checked => {
            format!("{model} passed, but its answers were not checked.")
        }
        Verdict::Pass if is_fastest => "It is the fastest model that passed.".into(),
        Verdict::Pass => format!("{model} passed."),
        _ => format!("{model} was not checked."),
    }
}

fn is_clearly_faster(row: &Row, base: &Row) -> bool {
    let ratio = speedup::of(row, base).map(Estimate::exp);
    ratio.is_some_and(|(ratio, ends)| ratio > 1.0 && !text::includes_one(ends))
}

/// The names of the open doubts about the speed of a row, or about its speed-up over another.
fn describe_doubts(report: &Report, row: &Row, base: &Row) -> Option<String> {
    let names = decision::doubts_on(report, &[&row[..], base].concat(), Aspect::Speed);
    (!names.is_empty()).then(|| names.iter().join(", "))
}

fn threads(row: &Row) -> usize {
    row[0].label.threads()
}

fn compare(report: &Report, row: &Row, base: &Row, base_name: &str) -> Option<String> {
    let (ratio, ends) = speedup::of(row, base)?.exp();
    if let Some(doubts) = describe_doubts(report, row, base) {
        return Some(format!(
            "Whether {} is as fast as {base_name} is in doubt ({doubts})",
            name(row)
        ));
    }
    let unclear = ends.filter(|_| text::includes_one(ends));
    let is_slower = unclear.is_none() && text::is_slower(ratio);
    let (ratio, ends) = if is_slower { text::at_least_one(ratio, ends) } else { (ratio, ends) };
    let mut evidence = describe_interval(ends);
    if row.iter().cartesian_product(base).any(|(cell, other)| cell.ran_unlike(other)) {
        evidence += "; on unlike machines";
    }
    let name = name(row);
    let ratio = number(ratio);
    Some(match unclear.map(text::same_to_within) {
        None if is_slower => format!("{name} is {ratio}× slower than {base_name} ({evidence})"),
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
    let sentence = compare(report, &newer, &older, &format!("revision {commit:.7}"))?;
    Some(match comparisons.len() {
        1 => format!("{sentence}."),
        all => format!("{sentence}; that is the worst of {all} cells."),
    })
}

fn alone(report: &Report, row: &Row) -> String {
    if let Some(doubts) = describe_doubts(report, row, row) {
        return format!("The speed of {} is in doubt ({doubts})", name(row));
    }
    if let Some(sentence) = alone_under_load(row) {
        return sentence;
    }
    let latency = speedup::latency(row);
    let evidence = describe_interval(latency.ci95);
    format!("{} takes {} ms a call ({evidence})", name(row), number(latency.mean))
}

fn alone_under_load(row: &Row) -> Option<String> {
    let [cell] = row[..] else { return None };
    let (rate, ends) = cell.load().and(speedup::log_throughput(cell))?.exp();
    Some(format!("{} gives {} tokens/s ({})", name(row), number(rate), describe_interval(ends)))
}

fn describe_interval(ends: Option<Interval>) -> String {
    match ends {
        Some(ends) => format!("95 % interval {}", text::interval(ends)),
        None => "one process, so no interval".into(),
    }
}

fn name(row: &Row) -> String {
    let label = &row[0].label;
    let mut name = label.model.clone();
    if label.free_axes().next().is_some() {
        name += &format!(" at {}", text::axes(label.free_axes()));
    }
    // A server has the threads that it likes, unless the spec passes it a count.
    if row[0].load().is_none() || label.threads() > 1 {
        name += &format!(" on {}", count(label.threads(), "thread"));
    }
    name
}
