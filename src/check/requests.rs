//! Checks on the shares of a server's requests. Start at [`judge_share`] and [`objectives`].

use super::Evidence;
use super::limit::Gate;
use super::speed::{Band, Figure};
use crate::report::load::{self, Share};
use crate::report::{Cell, Check, CheckKind, Finding, MeasuredCell, Subject, Verdict};
use crate::text::short;
use crate::value::Metric;

/// Holds a share against a band, which `bounds` puts in words.
pub fn judge_share(name: &str, share: &Share, looks: usize, band: Band, bounds: &str) -> Finding {
    let (value, [low, high]) = (share.value(), share.interval_after(1));
    // No number of requests shows that none would ever fail, so such a bound is on those sent.
    let verdict = if band.max <= 0.0 || band.min >= 1.0 {
        if band.contains(value) { Verdict::Pass } else { Verdict::Fail }
    } else {
        band.judge(Figure { value, ci95: None, deciding: Some(share.interval_after(looks)) })
    };
    let mut message = format!(
        "{name} is {} (95 % interval {}–{}) over {} requests, and must be {bounds}",
        short(value),
        short(low),
        short(high),
        share.requests()
    );
    let wants_rounds = verdict == Verdict::Inconclusive;
    if wants_rounds {
        message += ": too few requests to tell; raise `timed`";
    }
    let finding = Finding { wants_rounds, ..Finding::new(verdict, message) };
    finding.values((), value).detail("ci95", vec![low, high])
}

/// A check for each sweep of loads that has an `objective`, which it must meet at one of them.
/// A limit on `attainment` takes its place.
pub fn objectives(gates: &[Gate], evidence: &Evidence) -> Vec<Check> {
    let limits =
        gates.iter().filter(|gate| gate.keys.metric == Metric::ATTAINMENT && !gate.is_older);
    let cells: Vec<&MeasuredCell> = evidence.chosen().filter_map(Cell::measured).collect();
    let mut checks = Vec::new();
    for sweep in load::sweeps(&cells).into_values() {
        let first = &sweep[0].label;
        let is_limited = |cell: &&MeasuredCell| {
            limits.clone().any(|gate| cell.label.matches(&gate.keys.selector))
        };
        if first.is_older() || sweep.iter().any(is_limited) {
            continue;
        }
        // Of equal verdicts this takes the heaviest load that passed, or else the lightest.
        let judged = sweep.iter().filter_map(|cell| Some((&cell.label, judge_objective(cell)?)));
        let best = judged.reduce(|best, next| {
            if next.1.passed() || next.1.verdict < best.1.verdict { next } else { best }
        });
        let Some((label, mut finding)) = best else { continue };
        let kin =
            evidence.current().filter(|own| own.model == first.model && own.input == first.input);
        let absent: Vec<_> = kin.filter(|own| !evidence.has(own)).collect();
        if !finding.passed() && !absent.is_empty() {
            if absent.iter().any(|own| evidence.is_in_another_shard(own)) {
                continue;
            }
            finding.verdict = Verdict::Inconclusive;
            finding.message += "; and its other loads are not part of this run";
        }
        checks.push(finding.into_check(CheckKind::Objective, Subject::cell(label)));
    }
    checks
}

/// Each process of a search has confirmed its own load, where the share is at its bound by design.
fn judge_search(cell: &MeasuredCell) -> Finding {
    let held =
        cell.traffic().filter(|own| own.search.is_some_and(|own| own.held.is_some())).count();
    match cell.capacity() {
        Some(capacity) => {
            Finding::pass(format!("it meets its objective up to a load of {capacity}"))
        }
        None if held == 0 => {
            Finding::fail("it misses its objective at the lowest load of its `search`")
        }
        None => Finding::inconclusive(format!(
            "only {held} of {} processes met its objective at the lowest load of its `search`",
            cell.processes.len()
        )),
    }
}

fn judge_objective(cell: &MeasuredCell) -> Option<Finding> {
    if cell.has_searched() {
        return Some(judge_search(cell));
    }
    let least = cell.traffic().next()?.objective?.least_attainment();
    let band = Band { min: least, max: f64::INFINITY, includes_max: true };
    let share = cell.share(Metric::ATTAINMENT)?;
    let name = format!("at {}, the share of good requests", cell.load()?);
    Some(judge_share(&name, &share, cell.looks, band, &format!("at least {least}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::metric::Metrics;
    use crate::report::examples;
    use crate::spec::Limit;
    use crate::value::{Axes, Label};
    use serde_json::json;

    #[test]
    fn a_share_of_few_requests_wants_more_rounds() {
        let band = Band { min: f64::NEG_INFINITY, max: 0.01, includes_max: true };

        let [few, many] =
            [10.0, 1000.0].map(|sent| judge_share("", &Share(vec![[0.0, sent]]), 1, band, ""));

        assert_eq!((few.verdict, few.wants_rounds), (Verdict::Inconclusive, true));
        assert_eq!((many.verdict, many.wants_rounds), (Verdict::Pass, false));
    }

    /// So many callers, of whose 100 requests `good` meet the objective.
    fn loaded(callers: usize, good: usize) -> Cell {
        let mut cell = examples::served(json!({
            "load": { "concurrency": callers }, "objective": { "latency_ms": 2 },
            "new_tokens": vec![1; 100], "tpot_ms": vec![1; 100],
        }));
        cell.label = Label::new("a", "x", Axes::from([("callers".into(), callers.into())]), false);
        cell.processes[0].first_token_ms = vec![1.0; 100];
        cell.processes[0].samples_ms = [vec![1.0; good], vec![3.0; 100 - good]].concat();
        Cell::Measured(Box::new(cell))
    }

    #[test]
    fn an_objective_is_judged_at_its_best_load_and_does_not_fail_without_them_all() {
        let keys = Limit { metric: Metric::ATTAINMENT.into(), min: Some(0.5), ..Limit::default() };
        let limit = Gate::new(&keys, &Metrics::example());
        for (good, ran, gates, expected) in [
            ([100, 100], 2, vec![], Some((Verdict::Pass, 2))),
            ([100, 0], 2, vec![], Some((Verdict::Pass, 1))),
            ([0, 0], 2, vec![], Some((Verdict::Fail, 1))),
            ([0, 95], 2, vec![], Some((Verdict::Inconclusive, 2))),
            ([0, 0], 1, vec![], Some((Verdict::Inconclusive, 1))),
            ([100, 0], 1, vec![], Some((Verdict::Pass, 1))),
            ([0, 0], 2, vec![limit.clone()], None),
            ([0, 0], 2, vec![limit.of_older_revision()], Some((Verdict::Fail, 1))),
        ] {
            let cells = [loaded(1, good[0]), loaded(2, good[1])];
            let labels = cells.iter().map(Cell::label).collect();
            let evidence = Evidence::new(labels, &cells[..ran], "a", &[], &|_, _| Vec::new());

            let checks = objectives(&gates, &evidence);

            let found = checks
                .first()
                .map(|own| (own.finding.verdict, own.subject.cell_id().unwrap().to_owned()));
            let expected =
                expected.map(|(verdict, callers)| (verdict, format!("a/x/callers={callers}")));
            assert_eq!(found, expected, "{good:?}");
        }
    }

    #[test]
    fn a_search_fails_only_if_no_process_held_its_lowest_load() {
        let [mut some, none] = [Some(1), None]
            .map(|held| examples::served(json!({ "search": { "held": held, "missed": 2 } })));
        some.processes.extend(none.processes.clone());

        assert_eq!(
            [&some, &none].map(|cell| judge_search(cell).verdict),
            [Verdict::Inconclusive, Verdict::Fail]
        );
    }
}
