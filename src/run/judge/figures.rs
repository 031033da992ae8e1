//! The checks that follow from a report's cells and rules alone, so that a merged report gets the
//! same ones as a whole run.

use itertools::Itertools;

use crate::check::limit::Gate;
use crate::check::{Evidence, requests};
use crate::report::{Check, CheckKind, Finding, MeasuredCell, NamedOutput, Subject};
use crate::task::{AnyTask, Timing};
use crate::value::{Aspect, Metric, Process};

/// The limits, and each server's `objective`. A run that is not timed leaves out those on speed
/// and on errors.
pub fn limits(gates: &[Gate], evidence: &Evidence, is_timed: bool) -> Vec<Check> {
    let needs_load = |gate: &Gate| {
        gate.metric.about() == Aspect::Speed || gate.keys.metric == Metric::ERROR_RATE
    };
    let asked = gates.iter().filter(|gate| is_timed || !needs_load(gate));
    let mut checks = asked.flat_map(|gate| gate.checks(evidence)).collect_vec();
    if is_timed {
        checks.extend(requests::objectives(gates, evidence));
    }
    checks
}

/// A tolerance for an output that its models do not give is a typo, and would leave the real
/// output under a rule that its author did not mean.
pub fn unknown_outputs(
    named: &[NamedOutput],
    evidence: &Evidence,
    task: &dyn AnyTask,
) -> Vec<Check> {
    let all_models = evidence.current().map(|label| &label.model).unique().collect_vec();
    let mut checks = Vec::new();
    for NamedOutput { name, models } in named {
        let models = if models.is_empty() { all_models.clone() } else { models.iter().collect() };
        let cells = evidence.chosen().filter(|cell| models.contains(&&cell.label().model));
        let cells = cells.collect_vec();
        // A model that is left to another part of the run may give it.
        let has_all =
            models.iter().all(|&model| cells.iter().any(|cell| cell.label().model == *model));
        let outputs = cells.iter().filter_map(|cell| cell.measured()).map(|cell| &cell.output);
        let given = outputs.map(|output| task.output_names(output)).collect_vec();
        if has_all && !given.is_empty() && !given.iter().flatten().contains(&name.as_str()) {
            let which = if models.len() == all_models.len() {
                "model".into()
            } else {
                format!("one of {}", models.iter().join(", "))
            };
            let message = format!("`tolerance.outputs` names {name}, which no {which} gives");
            checks.push(Finding::fail(message).into_check(CheckKind::Tolerance, Subject::Run));
        }
    }
    checks
}

/// A task's metrics for one process alone.
pub fn process_rates(
    task: &'static dyn AnyTask,
) -> impl Fn(&MeasuredCell, &Process) -> Vec<(Metric, f64)> {
    move |cell, process| task.rates(&cell.output, Timing::of_one(process))
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::check::metric::Metrics;
    use crate::report::{Cell, Verdict, examples};
    use crate::spec::{Counts, Limit, Run, RunKeys};
    use crate::task;
    use crate::value::Output;
    use serde_json::json;

    const RUNS: usize = 1_000;

    fn gate(metric: &str, min: f64) -> Gate {
        let selector = [("model".into(), "b".into())].into_iter().collect();
        Gate::new(
            &Limit { metric: metric.into(), selector, min: Some(min), ..Limit::default() },
            &Metrics::example(),
        )
    }

    /// The verdicts of one limit, in a spec of the models `a` and `b` of which these cells ran.
    fn verdicts(
        gate: Gate,
        cells: &[Cell],
        in_other_shards: &[&str],
        is_timed: bool,
    ) -> Vec<Verdict> {
        let labels = ["a", "b"].map(examples::label);
        let mut evidence =
            Evidence::new(labels.iter().collect(), cells, "a", &[], &|_, _| Vec::new());
        evidence.in_other_shards.extend(in_other_shards);
        limits(&[gate], &evidence, is_timed).iter().map(|check| check.finding.verdict).collect()
    }

    fn steady(model: &str) -> Cell {
        Cell::Measured(Box::new(examples::measured(model, &[1.0; 5])))
    }

    #[test]
    fn a_cell_that_ran_does_not_pass_without_its_baseline() {
        let skipped = |model| Cell::skipped(examples::label(model), "no device");
        let failed = Cell::failed(examples::label("a"), "it crashed");
        for (cells, verdict) in [
            (vec![steady("a"), steady("b")], Verdict::Pass),
            (vec![skipped("a"), steady("b")], Verdict::Inconclusive),
            (vec![steady("b")], Verdict::Inconclusive),
            (vec![failed, steady("b")], Verdict::Fail),
            (vec![steady("a"), skipped("b")], Verdict::Skipped),
        ] {
            assert_eq!(verdicts(gate("speedup", 0.9), &cells, &[], true), [verdict]);
        }
    }

    #[test]
    fn a_speed_has_no_slices() {
        for metric in ["speedup", "fps"] {
            let mut gate = gate(metric, 0.9);
            gate.keys.selector.insert("slice".into(), "de".into());

            assert_eq!(verdicts(gate, &[steady("a"), steady("b")], &[], true), [Verdict::Fail]);
        }
    }

    #[test]
    fn a_limit_is_left_out_only_for_another_shard_or_for_a_run_that_is_not_timed() {
        assert_eq!(verdicts(gate("speedup", 0.9), &[steady("b")], &["a/x/threads=1"], true), []);
        assert_eq!(verdicts(gate("fps", 9e9), &[steady("b")], &[], false), []);
        assert_eq!(verdicts(gate("loss", 1.0), &[steady("b")], &[], false), [Verdict::Fail]);
    }

    /// Measures as a run does, until `speedup >= 0.9` is decided. The baseline takes 1 ms, and
    /// `draw` gives each of the candidate's times. Returns the verdict, and its slowest time.
    fn run_gate(mut draw: impl FnMut() -> f64) -> (Verdict, f64) {
        let run = Run::new(Counts::MANY, &RunKeys::default(), &RunKeys::default());
        let mut times = Vec::new();
        let mut verdict = Verdict::Inconclusive;
        for processes in run.looks() {
            times.resize_with(processes, &mut draw);
            let cells =
                [("a", vec![1.0; processes]), ("b", times.clone())].map(|(model, times)| {
                    let looks = run.looks().count();
                    Cell::Measured(Box::new(MeasuredCell {
                        looks,
                        ..examples::measured(model, &times)
                    }))
                });
            verdict = verdicts(gate("speedup", 0.9), &cells, &[], true)[0];
            if verdict != Verdict::Inconclusive {
                break;
            }
        }
        (verdict, times.into_iter().fold(0.0, f64::max))
    }

    /// The outcomes of many runs, with 3 % of noise. So great a share of the candidate's processes
    /// takes `slow_ms`, and the others `ms`.
    fn outcomes(ms: f64, share: f64, slow_ms: f64) -> Vec<(Verdict, f64)> {
        let mut rng = ChaCha8Rng::seed_from_u64(6);
        let mut draw = || {
            let normal = (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0;
            (1.0 + 0.03 * normal) * if rng.random_bool(share) { slow_ms } else { ms }
        };
        (0..RUNS).map(|_| run_gate(&mut draw)).collect()
    }

    fn share_of(verdict: Verdict, outcomes: &[(Verdict, f64)]) -> f64 {
        outcomes.iter().filter(|(own, _)| *own == verdict).count() as f64 / outcomes.len() as f64
    }

    #[test]
    fn a_model_on_the_bound_rarely_passes_however_often_it_is_looked_at() {
        let on_the_bound = outcomes(1.0 / 0.9, 0.0, 0.0);

        assert!(share_of(Verdict::Pass, &on_the_bound) <= 0.04);
        assert!(share_of(Verdict::Fail, &on_the_bound) <= 0.04);
    }

    #[test]
    fn twins_pass_and_a_model_that_is_a_fifth_slower_fails() {
        assert!(share_of(Verdict::Pass, &outcomes(1.0, 0.0, 0.0)) >= 0.99);
        assert!(share_of(Verdict::Fail, &outcomes(1.25, 0.0, 0.0)) >= 0.99);
    }

    #[test]
    fn a_model_rarely_passes_once_a_slow_process_has_been_seen() {
        for (share, slow_ms) in [(0.2, 3.0), (0.3, 2.0), (0.05, 50.0)] {
            let mut seen = outcomes(1.0, share, slow_ms);
            seen.retain(|(_, slowest)| *slowest > 1.5);

            assert!(share_of(Verdict::Pass, &seen) <= 0.1, "{share} at {slow_ms}");
        }
    }

    #[test]
    fn an_output_is_unknown_only_if_all_its_models_ran_and_none_gives_it() {
        let giving = |model| {
            let tensor = json!({ "name": model, "dtype": "uint8", "shape": [1], "sha256": "" });
            let output: Output =
                serde_json::from_value(json!({ "tensors": [tensor], "top": [] })).unwrap();
            Cell::Measured(Box::new(MeasuredCell { output, ..examples::measured(model, &[1.0]) }))
        };
        let labels = ["a", "b"].map(examples::label);
        for (name, models, cells, expected) in [
            ("b", &[][..], vec![giving("a"), giving("b")], None),
            ("c", &[], vec![giving("a"), giving("b")], Some("names c, which no model gives")),
            ("b", &["a"], vec![giving("a"), giving("b")], Some("names b, which no one of a gives")),
            ("b", &[], vec![giving("a")], None),
            ("b", &["a"], vec![Cell::failed(examples::label("a"), "it crashed")], None),
        ] {
            let models = models.iter().map(|&model: &&str| model.into()).collect();
            let evidence =
                Evidence::new(labels.iter().collect(), &cells, "a", &[], &|_, _| Vec::new());
            let named = [NamedOutput { name: name.into(), models }];

            let checks = unknown_outputs(&named, &evidence, task::find("infer").unwrap());

            let found =
                checks.first().map(|check| &check.finding.message["`tolerance.outputs` ".len()..]);
            assert_eq!(found, expected);
        }
    }
}
