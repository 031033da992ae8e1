//! `[[parity]]`: whether two models of a spec give the same answers. Start at [`checks`].

use super::{Evidence, Finding, inference, scores, speech};
use crate::report::{Check, Verdict};
use crate::spec::{Parity, Tolerance, ToleranceKeys};
use crate::value::{Label, Output};

/// The reference's and the candidate's cells that are compared.
pub fn pairs<'a>(parity: &Parity, labels: &[&'a Label]) -> Vec<(&'a Label, &'a Label)> {
    let of = |model: &str| {
        labels.iter().copied().filter(|label| label.model == model).collect::<Vec<_>>()
    };
    let references = of(&parity.reference);
    let partners = |candidate: &'a Label| {
        let alike: Vec<&Label> =
            references.iter().copied().filter(|reference| reference.same_work(candidate)).collect();
        // Where `exclude` took the reference's cell on these threads, any other will do.
        let any = !alike.iter().any(|reference| reference.pairs_with(candidate));
        let chosen = alike
            .into_iter()
            .enumerate()
            .filter(move |(at, reference)| reference.pairs_with(candidate) || (any && *at == 0));
        chosen.map(move |(_, reference)| (reference, candidate))
    };
    of(&parity.candidate).into_iter().flat_map(partners).collect()
}

pub fn checks(parity: &Parity, general: &ToleranceKeys, evidence: &Evidence) -> Vec<Check> {
    let pairs = pairs(parity, evidence.labels);
    if pairs.is_empty() {
        let message = format!(
            "{} and {} share no input, so there was nothing to compare",
            parity.reference, parity.candidate
        );
        return vec![Finding::fail(message).into_check("parity", &parity.candidate, None)];
    }
    let tolerance = Tolerance(&[&parity.tolerance, general]);
    // Thread counts mostly give the same outputs, which are then compared once.
    let mut known: Vec<([&[Output]; 2], Finding)> = Vec::new();
    let mut check = |(reference, candidate): (&Label, &Label)| {
        let finding = evidence.measured([reference, candidate]).map(|cells| {
            let outputs = cells.map(|cell| evidence.outputs[cell.label.id.as_str()]);
            let scored =
                |label: &Label| evidence.scores.get(&(label.id.clone(), reference.id.clone()));
            if let (
                [[Output::Generate(expected), ..], [Output::Generate(actual), ..]],
                Some(theirs),
                Some(ours),
            ) = (outputs, scored(reference), scored(candidate))
            {
                if outputs.iter().any(|side| side.len() > 1) && [theirs, ours].contains(&&Ok(None))
                {
                    return compare(outputs, parity, tolerance, evidence);
                }
                return scores::compare(
                    (expected, theirs),
                    (actual, ours),
                    evidence.load,
                    tolerance,
                );
            }
            if matches!(outputs[0], [Output::Generate(_), ..]) {
                return Finding::new(
                    Verdict::Skipped,
                    "the run was interrupted before the tokens were scored",
                );
            }
            if known.last().is_none_or(|(last, _)| *last != outputs) {
                known = vec![(outputs, compare(outputs, parity, tolerance, evidence))];
            }
            known[0].1.clone()
        });
        let against =
            if reference.axes == candidate.axes { &reference.model } else { &reference.id };
        finding.unwrap_or_else(|lack| lack).prefixed(&format!("against {against}: ")).into_check(
            "parity",
            &candidate.id,
            Some(&reference.id),
        )
    };
    pairs
        .into_iter()
        .filter(|(reference, candidate)| evidence.has(reference) || evidence.has(candidate))
        .map(&mut check)
        .collect()
}

/// Where a side is not deterministic, each of its outputs is held against the other's first.
fn compare(
    [references, candidates]: [&[Output]; 2],
    parity: &Parity,
    tolerance: Tolerance,
    evidence: &Evidence,
) -> Finding {
    let pairs = candidates.iter().map(|candidate| (&references[0], candidate));
    let pairs = pairs.chain(references[1..].iter().map(|reference| (reference, &candidates[0])));
    Finding::worst(pairs.map(|pair| match pair {
        (Output::Infer(expected), Output::Infer(actual)) => {
            let rules = inference::Rules {
                tolerance,
                names: Some(&parity.outputs),
                min_pass_rate: parity.min_pass_rate.unwrap_or(1.0),
            };
            inference::compare((expected, evidence.load), (actual, evidence.load), &rules)
        }
        (Output::Speech(expected), Output::Speech(actual)) => {
            speech::compare(expected, actual, tolerance.token_miss_rate())
        }
        (expected, actual) => {
            super::same_output((expected, evidence.load), (actual, evidence.load), tolerance)
        }
    }))
}
