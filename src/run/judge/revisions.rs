//! The checks that `--base` adds. Start at [`answers`] and [`speeds`].

use std::collections::HashMap;

use crate::check::Evidence;
use crate::check::base::BothTerms;
use crate::golden;
use crate::plan::{Pairing, Reason};
use crate::report::{Check, CheckKind, Finding, Subject};
use crate::run::prepare::{Job, Plan};

/// Each cell's answers and quality against its older revision's, and the change's own rules.
pub fn answers(plan: &Plan, run: &golden::Run) -> Vec<Check> {
    let Some(base) = &plan.base else { return Vec::new() };
    let evidence = run.evidence;
    let terms = TermsOfPairs::of(plan);
    let metrics = plan.task.info().with_own(&plan.own_metrics).quality_metrics;
    let mut checks = Vec::new();
    let reasons = [Reason::Revision, Reason::NewThreads].into_iter();
    for (job, pair) in reasons.flat_map(|reason| plan.chosen_pairs(&evidence.pairs, reason)) {
        let terms = terms.get(job, pair);
        checks.extend(terms.answers(pair, evidence, run.outputs));
        checks.extend(terms.quality(pair, metrics, evidence));
    }
    for job in plan.chosen() {
        let cell = &job.cell.label;
        if cell.is_older() || !evidence.pairs.against(cell, Reason::Revision).is_empty() {
            continue;
        }
        let finding = Finding::skipped("the older revision has no such cell");
        checks.push(finding.into_check(CheckKind::BaseSpeed { base: None }, Subject::cell(cell)));
    }
    if !base.has_new_rules {
        for change in base.changes.iter().filter(|change| change.needs_review) {
            let message = format!("{}\nhelp: if that is meant, pass --new-rules", change.sentence);
            checks.push(Finding::inconclusive(message).into_check(CheckKind::Rules, Subject::Run));
        }
    }
    checks
}

/// Each cell's speed against its older revision's.
pub fn speeds(plan: &Plan, evidence: &Evidence) -> Vec<Check> {
    let terms = TermsOfPairs::of(plan);
    let pairs = plan.chosen_pairs(&evidence.pairs, Reason::Revision).into_iter();
    pairs.filter_map(|(job, pair)| terms.get(job, pair).speed(pair, evidence)).collect()
}

/// The older jobs whose terms hold, by their ids.
struct TermsOfPairs<'a>(HashMap<&'a str, &'a Job>);

impl<'a> TermsOfPairs<'a> {
    fn of(plan: &'a Plan) -> Self {
        if plan.base.as_ref().is_none_or(|base| base.has_new_rules) {
            return Self(HashMap::new());
        }
        let older = plan.jobs.iter().filter(|job| job.cell.label.is_older());
        Self(older.map(|job| (job.cell.label.id.as_str(), job)).collect())
    }

    fn get(&self, job: &'a Job, pair: Pairing) -> BothTerms<'a> {
        let older = self.0.get(pair.against.id.as_str()).map(|older| &older.base_terms);
        BothTerms { own: &job.base_terms, older }
    }
}
