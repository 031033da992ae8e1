//! The checks that hold one cell's whole outputs against another's. Start at [`checks`].

use crate::check::{base, parity};
use crate::exec::signals;
use crate::golden;
use crate::plan::{Pairing, Reason};
use crate::report::{Check, CheckKind, Finding, Subject, warnings};
use crate::run::prepare::Plan;

/// Each parity, and under `--base` each cell against its older revision.
pub fn checks(plan: &Plan, run: &golden::Run) -> Vec<Check> {
    let mut checks = parities(plan, run);
    for (job, pair) in plan.chosen_pairs(&run.evidence.pairs, Reason::Revision) {
        checks.push(base::outputs_check(pair, job.golden_rule.as_ref(), run.evidence, run.outputs));
    }
    checks.extend(without_older_revision(plan, run));
    checks
}

fn parities(plan: &Plan, run: &golden::Run) -> Vec<Check> {
    let mut all = Vec::new();
    for (index, (keys, rule)) in plan.spec.parity.iter().zip(&plan.parity_rules).enumerate() {
        let mut checks = parity::checks(index, keys, rule.as_ref(), run.evidence, run.outputs);
        if rule.asks_workers() && signals::check().is_err() {
            for check in &mut checks {
                check.finding = Finding::skipped("the run was interrupted before it was made");
            }
        }
        all.extend(checks);
    }
    all
}

/// A cell that was only added has nothing to fall behind. But where another has gone, it may be
/// that one under a new name.
fn without_older_revision(plan: &Plan, run: &golden::Run) -> Vec<Check> {
    let Some(checkout) = &plan.base else { return Vec::new() };
    let evidence = run.evidence;
    let mut checks = Vec::new();
    for job in plan.chosen() {
        let label = &job.cell.label;
        if label.is_older() || !evidence.pairs.against(label, Reason::Revision).is_empty() {
            continue;
        }
        // A new thread count must still give the answers that the older ones gave.
        let work = label.at_base().id_without_threads();
        let mut older = evidence.labels.iter().filter(|other| other.is_older());
        if let Some(against) = older.find(|other| other.id_without_threads() == work) {
            let pair = Pairing { cell: label, against, reason: Reason::Revision };
            checks.push(base::outputs_check(pair, job.golden_rule.as_ref(), evidence, run.outputs));
        }
        let finding = if checkout.dropped.is_empty() || evidence.measured(label).is_err() {
            Finding::skipped("the older revision has no such cell")
        } else {
            Finding::inconclusive(format!(
                "the older revision has no such cell, and this one lacks {}: \
                 rename in a change of its own",
                warnings::name_some(&checkout.dropped)
            ))
        };
        checks.push(finding.into_check(CheckKind::BaseSpeed { base: None }, Subject::cell(label)));
    }
    checks
}
