//! Parity of two language models, on the reference's tokens. Start at [`compare`].
//!
//! Free-running outputs part at the first differing token, and say nothing after it. So both
//! models are asked what they would have predicted at each step of the reference's output.

use super::decoding::{self, ask_scores};
use anyhow::{Context, Result};
use itertools::{Itertools, izip};

use crate::check::parity::Pair;
use crate::report::{Finding, Verdict};
use crate::stats::mean;
use crate::task::generate::accuracy::graded;
use crate::task::generate::agreement::{Agreement, read_scores};
use crate::task::generate::compare;
use crate::task::generate::generation::Generation;
use crate::task::generate::tolerance::Tolerance;
use crate::text::short;
use crate::value::{Better, Dtype, RawTensor, Real, Tensor};

pub fn compare(pair: &Pair<Generation>, tolerance: Tolerance) -> Finding {
    let scores = match [&pair.reference, &pair.candidate]
        .map(|side| ask_scores(pair, side, &pair.reference.outputs[0].all().collect_vec()))
    {
        [Ok(reference), Ok(candidate)] => [reference, candidate],
        [Err(cause), _] | [_, Err(cause)] => {
            return Finding::fail(format!("scoring failed: {cause:#}"));
        }
    };
    let is_deterministic = pair.reference.outputs.len() == 1 && pair.candidate.outputs.len() == 1;
    if !is_deterministic && scores.iter().any(Option::is_none) {
        return pair.compare_each(|reference, candidate| {
            compare_unscored(reference, candidate, tolerance)
        });
    }
    let finding =
        compare_scored(pair.reference.outputs[0], pair.candidate.outputs[0], scores, tolerance);
    if !finding.passed() {
        return finding;
    }
    match pair.candidate.outputs.iter().try_for_each(|output| decoding::check(pair, output)) {
        Ok(()) => finding,
        Err(fault) => {
            Finding { verdict: Verdict::Fail, ..finding }.suffixed(&format!("; but {fault:#}"))
        }
    }
}

fn compare_scored(
    reference: &Generation,
    candidate: &Generation,
    [reference_scores, candidate_scores]: [Option<Vec<RawTensor>>; 2],
    tolerance: Tolerance,
) -> Finding {
    let Some(candidate_scores) =
        candidate_scores.filter(|_| reference_scores.is_some() || reference.has_logprobs())
    else {
        return compare_unscored(reference, candidate, tolerance);
    };
    let mut pairs = reference.all().zip_longest(candidate.all()).map(|pair| {
        pair.map_any(|one| &one.prompt_tokens[..], |other| &other.prompt_tokens[..]).or_default()
    });
    if let Some((expected, actual)) = pairs.find(|(expected, actual)| expected != actual) {
        return compare::tokens("prompt_tokens", expected, actual);
    }
    if reference.has_nan() || candidate.has_nan() {
        return Finding::fail("a generated token's log-probability is NaN");
    }
    let finding = match agreement(reference, reference_scores, &candidate_scores) {
        Ok(agreement) => judge(&agreement, tolerance),
        Err(cause) => Finding::fail(format!("{cause:#}")),
    };
    finding
        .prefixed(&format!("over {} tokens, ", reference.new_tokens()))
        .suffixed(&format!("; running free, {}", describe_forks(reference, candidate)))
}

/// Equal tokens meet any bound on agreement, but say nothing of the distributions behind them.
fn compare_unscored(
    reference: &Generation,
    candidate: &Generation,
    tolerance: Tolerance,
) -> Finding {
    let is_unread = tolerance.kl_divergence.is_some()
        || (tolerance.logprob_difference.is_some() && !reference.has_logprobs());
    if is_unread {
        return Finding::fail(
            "the spec bounds the log-probabilities, and a side cannot score tokens\n\
             help: give its worker the method `score`, or remove the bound",
        );
    }
    let allowed = tolerance.logprobs().min(tolerance.logprob_difference.unwrap_or(f64::INFINITY));
    let finding = compare::compare(reference, candidate, allowed);
    graded::add_to(finding, reference.graded.as_ref(), candidate.graded.as_ref(), false)
        .prefixed("a side cannot score tokens, so the outputs must be equal: ")
}

/// A reference that cannot score stands by what it gave its tokens while it generated them.
fn agreement(
    reference: &Generation,
    reference_scores: Option<Vec<RawTensor>>,
    candidate_scores: &[RawTensor],
) -> Result<Agreement> {
    let mut agreement = Agreement::default();
    for (index, answer, of_candidate) in izip!(0.., reference.all(), candidate_scores) {
        let of_reference = match &reference_scores {
            Some(scores) => read_scores(&scores[index]).context("the reference")?,
            None => {
                let logprobs = answer.logprobs.iter().map(|logprob| logprob.0);
                Tensor::from_values(Dtype::Float64, vec![logprobs.len()], logprobs)?
            }
        };
        let of_candidate = read_scores(of_candidate).context("the candidate")?;
        agreement.add(&of_reference, &of_candidate, &answer.generated_tokens)?;
    }
    Ok(agreement)
}

fn describe_forks(reference: &Generation, candidate: &Generation) -> String {
    let pairs = reference.all().zip(candidate.all());
    let forked =
        pairs.filter(|(one, other)| one.generated_tokens != other.generated_tokens).count();
    if forked == 0 {
        "the same tokens".into()
    } else if reference.others.is_empty() {
        let pairs = reference.generated_tokens.iter().zip(&candidate.generated_tokens);
        format!("they part at token {}", pairs.take_while(|(one, other)| one == other).count())
    } else {
        format!("they part in {forked} of {} answers", reference.all().count())
    }
}

pub fn judge(agreement: &Agreement, tolerance: Tolerance) -> Finding {
    let average = |steps: &[f64]| (!steps.is_empty()).then(|| mean(steps));
    let figures = [
        (TOP1_AGREEMENT, average(&agreement.top1), tolerance.top1_agreement),
        (LOGPROB_DIFFERENCE, average(&agreement.differences), tolerance.logprob_difference),
        (KL_DIVERGENCE, average(&agreement.divergences), tolerance.kl_divergence),
    ];
    let findings = figures.map(|(criterion, figure, bound)| criterion.judge(figure, bound));
    let message = findings.iter().map(|finding| &finding.message).join(", ");
    let mut finding = Finding { message, ..Finding::worst(findings) };
    for (criterion, figure, _) in figures {
        if let Some(figure) = figure {
            finding = finding.detail(criterion.key, Real(figure));
        }
    }
    let greatest = agreement.differences.iter().copied().fold(0.0, f64::max);
    finding.detail("greatest_logprob_difference", Real(greatest))
}

/// One figure of an [`Agreement`]. The default bounds pass 8-bit weights, and fail another model.
#[derive(Clone, Copy)]
struct Criterion {
    key: &'static str,
    name: &'static str,
    better: Better,
    default_bound: f64,
}

const TOP1_AGREEMENT: Criterion = Criterion {
    key: "top1_agreement",
    name: "top-1 agreement",
    better: Better::Higher,
    default_bound: 0.9,
};
const LOGPROB_DIFFERENCE: Criterion = Criterion {
    key: "logprob_difference",
    name: "mean log-probability difference",
    better: Better::Lower,
    default_bound: 0.1,
};
const KL_DIVERGENCE: Criterion = Criterion {
    key: "kl_divergence",
    name: "mean KL divergence",
    better: Better::Lower,
    default_bound: 0.02,
};

impl Criterion {
    /// A figure that cannot be had fails only if the spec wrote a bound for it.
    fn judge(self, figure: Option<f64>, written_bound: Option<f64>) -> Finding {
        let name = self.name;
        let Some(figure) = figure else {
            let message = format!("no {name}, which needs whole distributions");
            return Finding::judged(written_bound.is_none(), message);
        };
        let bound = written_bound.unwrap_or(self.default_bound);
        let (holds, side) = match self.better {
            Better::Higher => (figure >= bound, "least"),
            Better::Lower => (figure <= bound, "most"),
        };
        let finding = if holds {
            Finding::pass(format!("{name} {} (at {side} {bound})", short(figure)))
        } else {
            Finding::fail(format!("{name} {} (must be at {side} {bound})", short(figure)))
        };
        finding.values(bound, Real(figure))
    }
}

#[cfg(test)]
mod tests;
