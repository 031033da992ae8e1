//! `[[parity]]`: whether two models of a spec give the same answers. Start at [`checks`].

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;

use super::{Evidence, Rule};
use crate::plan::{Pairing, Reason};
use crate::report::{Check, CheckKind, Finding, Subject};
use crate::spec::{Parity, Table};
use crate::value::{Blobs, Label, Output};

/// Puts an untimed question to a fresh worker of a cell. A check has no other way to one.
pub trait Ask {
    /// Returns the worker's `output`. The files that it names stay until the run ends.
    fn ask(&self, cell: &Label, action: &str, arguments: Table) -> Result<Value>;
}

/// What only the run itself has, and a saved report has not.
pub struct WholeOutputs<'a> {
    /// Every distinct output of each measured cell, by its id. All of them must pass.
    pub by_cell: HashMap<&'a str, &'a [Output]>,
    pub blobs: &'a Blobs,
    pub workers: &'a dyn Ask,
}

/// Two cells whose answers are compared.
pub struct Pair<'a, O> {
    pub reference: Side<'a, O>,
    pub candidate: Side<'a, O>,
    pub keys: &'a Parity,
    pub blobs: &'a Blobs,
    pub workers: &'a dyn Ask,
}

pub struct Side<'a, O> {
    pub label: &'a Label,
    /// Each distinct output, the first process's first. There is at least one.
    pub outputs: Vec<&'a O>,
}

impl<'a, O> Pair<'a, O> {
    /// The same pair, if every output of both sides has what `part` takes.
    pub fn narrowed<P>(&self, part: impl Fn(&'a O) -> Option<&'a P>) -> Option<Pair<'a, P>> {
        let [reference, candidate] = [&self.reference, &self.candidate].map(|side| {
            let outputs = side.outputs.iter().map(|output| part(output)).collect::<Option<_>>()?;
            Some(Side { label: side.label, outputs })
        });
        let Self { keys, blobs, workers, .. } = *self;
        Some(Pair { reference: reference?, candidate: candidate?, keys, blobs, workers })
    }

    /// Compares the outputs as reference and candidate. Where a side is not deterministic, each
    /// of its outputs is held against the other side's first.
    pub fn compare_each(&self, compare: impl Fn(&O, &O) -> Finding) -> Finding {
        let references = &self.reference.outputs;
        let candidates = &self.candidate.outputs;
        let of_candidates = candidates.iter().map(|candidate| compare(references[0], candidate));
        let of_references =
            references[1..].iter().map(|reference| compare(reference, candidates[0]));
        Finding::worst(of_candidates.chain(of_references))
    }
}

/// One check for each pair of which this run has a cell. `index` is the parity's place in the spec.
pub fn checks(
    index: usize,
    parity: &Parity,
    rule: &dyn Rule,
    evidence: &Evidence,
    outputs: &WholeOutputs,
) -> Vec<Check> {
    let pairs: Vec<Pairing> = evidence.pairs.because(Reason::Parity(index)).collect();
    if pairs.is_empty() {
        let Parity { reference, candidate, .. } = parity;
        let message =
            format!("{reference} and {candidate} share no input, so there was nothing to compare");
        let kind = CheckKind::Parity { reference: None };
        return vec![Finding::fail(message).into_check(kind, Subject::Model(candidate.clone()))];
    }
    let mut checks = Vec::new();
    let mut previous: Option<([&[Output]; 2], Finding)> = None;
    for Pairing { cell: candidate, against: reference, .. } in pairs {
        if !evidence.has(reference) && !evidence.has(candidate) {
            continue;
        }
        let finding = match evidence.both_measured(candidate, reference) {
            Ok(_) => {
                // Thread counts mostly give the same outputs, which are then compared once.
                let both = [reference, candidate].map(|label| outputs.by_cell[label.id.as_str()]);
                let finding = match previous.take() {
                    Some((known, finding)) if known == both && !rule.asks_workers() => finding,
                    _ => rule.parity(&outputs.pair(parity, reference, candidate)),
                };
                previous = Some((both, finding.clone()));
                finding
            }
            Err(lack) => lack,
        };
        checks.push(filed(finding, [reference, candidate]));
    }
    checks
}

/// The check of one pair, which has the reference first.
pub fn check(
    parity: &Parity,
    rule: &dyn Rule,
    labels @ [reference, candidate]: [&Label; 2],
    evidence: &Evidence,
    outputs: &WholeOutputs,
) -> Check {
    let both = evidence.both_measured(candidate, reference);
    filed(
        both.map_or_else(|lack| lack, |_| rule.parity(&outputs.pair(parity, reference, candidate))),
        labels,
    )
}

fn filed(finding: Finding, [reference, candidate]: [&Label; 2]) -> Check {
    let name = if reference.axes == candidate.axes { &reference.model } else { &reference.id };
    let kind = CheckKind::Parity { reference: Some(reference.id.clone()) };
    finding.prefixed(&format!("against {name}: ")).into_check(kind, Subject::cell(candidate))
}

impl WholeOutputs<'_> {
    pub(super) fn pair<'a>(
        &'a self,
        keys: &'a Parity,
        reference: &'a Label,
        candidate: &'a Label,
    ) -> Pair<'a, Output> {
        let [reference, candidate] = [reference, candidate]
            .map(|label| Side { label, outputs: self.by_cell[label.id.as_str()].iter().collect() });
        Pair { reference, candidate, keys, blobs: self.blobs, workers: self.workers }
    }
}
