//! The checks that hold one cell's whole outputs against another's. Start at [`checks`].

use super::revisions;
use crate::check::base::BY_OLDER_RULES;
use crate::check::parity;
use crate::exec::signals;
use crate::golden;
use crate::report::{Check, Finding};
use crate::run::prepare::Plan;

/// Each parity, and under `--base` each cell against its older revision.
pub fn checks(plan: &Plan, run: &golden::Run) -> Vec<Check> {
    let mut all = Vec::new();
    let first_older = plan.spec.parity.len() - plan.base.as_ref().map_or(0, |base| base.parities);
    for (index, (keys, rule)) in plan.spec.parity.iter().zip(&plan.parity_rules).enumerate() {
        let mut checks = parity::checks(index, keys, rule.as_ref(), run.evidence, run.outputs);
        for Check { finding, .. } in &mut checks {
            if rule.asks_workers() && signals::check().is_err() {
                *finding = Finding::skipped("the run was interrupted before it was made");
            } else if index >= first_older {
                finding.message.insert_str(0, BY_OLDER_RULES);
            }
        }
        all.extend(checks);
    }
    all.extend(revisions::answers(plan, run));
    all
}
