//! `--base`: whether a cell is as fast and as good as its older revision, and still gives its
//! answers. Start at [`Terms`].

use std::rc::Rc;

use itertools::Itertools;

use super::parity::WholeOutputs;
use super::speed::Band;
use super::{Evidence, Rule, limit, quality};
use crate::plan::Pairing;
use crate::report::{Check, CheckKind, Finding, Subject};
use crate::spec::Parity;
use crate::text::short;
use crate::value::{Metric, MetricKind};

/// Goes before the finding of a rule that the working tree's spec no longer has.
pub const BY_OLDER_RULES: &str = "by the older revision's rules, which --new-rules sets aside: ";

/// What one revision's spec asks of a cell. Where a limit against `base` takes a check's place,
/// it asks nothing.
#[derive(Clone)]
pub struct Terms {
    pub answers: Option<Answers>,
    /// The share of its speed that it may lose.
    pub slower: Option<f64>,
    pub holds_quality: bool,
}

#[derive(Clone)]
pub struct Answers {
    pub rule: Rc<dyn Rule>,
    /// With this the revisions are compared as two models, and without it as with a golden.
    pub parity: Option<Parity>,
}

/// The working tree's terms, and the older revision's unless they were set aside.
#[derive(Clone, Copy)]
pub struct BothTerms<'a> {
    pub own: &'a Terms,
    pub older: Option<&'a Terms>,
}

impl BothTerms<'_> {
    pub fn answers(
        self,
        Pairing { cell, against, .. }: Pairing,
        evidence: &Evidence,
        outputs: &WholeOutputs,
    ) -> Option<Check> {
        let finding = self.judge(|terms| {
            let Answers { rule, parity } = terms.answers.as_ref()?;
            let finding = match (evidence.both_measured(cell, against), parity) {
                (Err(lack), _) => lack,
                (Ok(_), Some(keys)) => rule.parity(&outputs.pair(keys, against, cell)),
                (Ok([_, older]), None) => {
                    let each = outputs.by_cell[cell.id.as_str()].iter();
                    Finding::worst(
                        each.map(|output| rule.same_output(&older.output, output, outputs.blobs)),
                    )
                }
            };
            Some(finding.prefixed(&format!("against {}: ", against.model)))
        })?;
        let kind = CheckKind::Parity { reference: Some(against.id.clone()) };
        Some(finding.into_check(kind, Subject::cell(cell)))
    }

    /// Only a slow-down fails: there is no golden that a gain would leave out of date.
    pub fn speed(
        self,
        Pairing { cell, against, .. }: Pairing,
        evidence: &Evidence,
    ) -> Option<Check> {
        let finding = self.judge(|terms| {
            let band = Band { min: 1.0 - terms.slower?, max: f64::INFINITY, includes_max: true };
            let bounds = format!("at least {}", short(band.min));
            Some(match evidence.both_measured(cell, against) {
                Ok([newer, older]) => limit::judge_speedup(newer, older, band, &bounds),
                Err(lack) => lack,
            })
        })?;
        let kind = CheckKind::BaseSpeed { base: Some(against.id.clone()) };
        Some(finding.into_check(kind, Subject::cell(cell)))
    }

    /// There is a check if the older revision has any of the task's `metrics`.
    pub fn quality(
        self,
        Pairing { cell, against, .. }: Pairing,
        metrics: &[Metric],
        evidence: &Evidence,
    ) -> Option<Check> {
        let [newer, older] = evidence.both_measured(cell, against).ok()?;
        let changes = newer.quality_changes.get(&against.id);
        let findings = metrics.iter().filter(|metric| metric.kind == MetricKind::Quality);
        let findings = findings.filter_map(|metric| {
            let before = older.quality.get(metric.name)?;
            let change = changes.and_then(|changes| changes.get(metric.name));
            Some(quality::judge_against_older(metric, before, change))
        });
        let findings = findings.collect_vec();
        let finding = self.judge(|terms| {
            (terms.holds_quality && !findings.is_empty()).then(|| Finding::joined(findings.clone()))
        })?;
        let kind = CheckKind::BaseQuality { base: Some(against.id.clone()) };
        Some(finding.into_check(kind, Subject::cell(cell)))
    }

    /// The graver of the two findings, and the working tree's if they are as grave.
    fn judge(self, by: impl Fn(&Terms) -> Option<Finding>) -> Option<Finding> {
        let older = self.older.and_then(&by).map(|finding| finding.prefixed(BY_OLDER_RULES));
        let findings = by(self.own).into_iter().chain(older).collect_vec();
        (!findings.is_empty()).then(|| Finding::worst(findings))
    }
}
