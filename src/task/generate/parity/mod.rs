//! Parity of two language models, on the reference's tokens. Start at [`compare`].
//!
//! Free-running outputs part at the first differing token, and say nothing after it. So both
//! models are asked what they would have predicted at each step of the reference's output.

mod decoding;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compare;
use super::output::Generation;
use super::tolerance::Tolerance;
use crate::check::parity::{Pair, Side};
use crate::report::{Finding, Verdict};
use crate::stats::mean;
use crate::text::short;
use crate::value::{Better, Dtype, RawTensor, Real, Tensor, best};

/// The arguments of the question `score`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Score {
    /// For `score`: the prompt's ids.
    pub prompt_tokens: Vec<u32>,
    /// For `score`: the tokens to score, which follow the prompt.
    pub tokens: Vec<u32>,
}

impl Score {
    pub const ACTION: &str = "score";
}

/// A worker's answer to it.
#[derive(Serialize, Deserialize)]
pub struct Scores {
    /// `[tokens, vocabulary]`, or only the given tokens' as `[tokens]`; null if it cannot score.
    pub logprobs: Option<RawTensor>,
}

pub fn compare(pair: &Pair<Generation>, tolerance: Tolerance) -> Finding {
    let scores = match [&pair.reference, &pair.candidate]
        .map(|side| ask_scores(pair, side, pair.reference.outputs[0]))
    {
        [Ok(reference), Ok(candidate)] => [reference, candidate],
        [Err(cause), _] | [_, Err(cause)] => {
            return Finding::fail(format!("scoring failed: {cause:#}"));
        }
    };
    let is_deterministic = pair.reference.outputs.len() == 1 && pair.candidate.outputs.len() == 1;
    if !is_deterministic && scores.iter().any(Option::is_none) {
        return pair.compare_each(|reference, candidate| {
            compare::compare(reference, candidate, tolerance.logprobs())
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

/// Has one side score a generation's tokens. Returns `None` from a worker that cannot.
fn ask_scores(
    pair: &Pair<Generation>,
    side: &Side<Generation>,
    generation: &Generation,
) -> Result<Option<Tensor>> {
    let Generation { prompt_tokens, generated_tokens, .. } = generation.clone();
    let arguments = serde_json::to_value(Score { prompt_tokens, tokens: generated_tokens })?;
    let answer = pair.workers.ask(side.label, Score::ACTION, serde_json::from_value(arguments)?);
    let scores = answer.and_then(|answer| {
        Scores::deserialize(answer)?.logprobs.as_ref().map(RawTensor::read).transpose()
    });
    scores.context(side.label.id.clone())
}

fn compare_scored(
    reference: &Generation,
    candidate: &Generation,
    [reference_scores, candidate_scores]: [Option<Tensor>; 2],
    tolerance: Tolerance,
) -> Finding {
    let reference_scores = reference_scores.or_else(|| own_scores(reference));
    let Some((reference_scores, candidate_scores)) = reference_scores.zip(candidate_scores) else {
        return compare::compare(reference, candidate, tolerance.logprobs())
            .prefixed("a side cannot score tokens, so the outputs must be equal: ");
    };
    if reference.prompt_tokens != candidate.prompt_tokens {
        return compare::tokens(
            "prompt_tokens",
            &reference.prompt_tokens,
            &candidate.prompt_tokens,
        );
    }
    if reference.has_nan() || candidate.has_nan() {
        return Finding::fail("a generated token's log-probability is NaN");
    }
    let tokens = &reference.generated_tokens;
    let finding = match Agreement::of(&reference_scores, &candidate_scores, tokens) {
        Ok(agreement) => agreement.judge(tolerance),
        Err(cause) => Finding::fail(cause.to_string()),
    };
    let running_free = if *tokens == candidate.generated_tokens {
        "the same tokens".into()
    } else {
        let pairs = tokens.iter().zip(&candidate.generated_tokens);
        format!("they part at token {}", pairs.take_while(|(one, other)| one == other).count())
    };
    finding
        .prefixed(&format!("over {} tokens, ", tokens.len()))
        .suffixed(&format!("; running free, {running_free}"))
}

/// The log-probabilities that a model gave its own tokens while it generated them.
fn own_scores(generation: &Generation) -> Option<Tensor> {
    let logprobs = generation.logprobs.iter().map(|logprob| logprob.0);
    Tensor::from_values(Dtype::Float64, vec![generation.generated_tokens.len()], logprobs).ok()
}

/// How two models' scores of the same tokens compare.
struct Agreement {
    /// At each step, how far apart the two are on the token that was scored.
    differences: Vec<f64>,
    /// This and the divergence need whole distributions from both sides.
    top1: Option<f64>,
    divergence: Option<f64>,
}

impl Agreement {
    fn of(reference: &Tensor, candidate: &Tensor, tokens: &[u32]) -> Result<Self> {
        if reference.values().chain(candidate.values()).any(f64::is_nan) {
            bail!("a scored log-probability is NaN");
        }
        let pairs = scores_of(reference, tokens)?.into_iter().zip(scores_of(candidate, tokens)?);
        let differences =
            pairs.map(|(reference, candidate)| (reference - candidate).abs()).collect();
        let (&[steps, vocabulary], &[_, other]) = (reference.shape(), candidate.shape()) else {
            return Ok(Self { differences, top1: None, divergence: None });
        };
        if vocabulary != other {
            bail!("the vocabularies differ: {vocabulary} and {other}");
        }
        let mut agreeing = 0.0;
        let mut divergences = Vec::new();
        for step in 0..steps {
            let row = step * vocabulary..(step + 1) * vocabulary;
            let [reference, candidate] = [reference, candidate]
                .map(|scores| row.clone().map(|index| scores.value(index)).collect_vec());
            agreeing += f64::from(likeliest(&reference) == likeliest(&candidate));
            divergences.push(kl_divergence(&reference, &candidate));
        }
        let top1 = Some(agreeing / steps as f64);
        Ok(Self { differences, top1, divergence: Some(mean(&divergences)) })
    }

    fn judge(&self, tolerance: Tolerance) -> Finding {
        let figures = [
            (TOP1_AGREEMENT, self.top1, tolerance.top1_agreement),
            (LOGPROB_DIFFERENCE, Some(mean(&self.differences)), tolerance.logprob_difference),
            (KL_DIVERGENCE, self.divergence, tolerance.kl_divergence),
        ];
        let findings = figures.map(|(criterion, figure, bound)| criterion.judge(figure, bound));
        let message = findings.iter().map(|finding| &finding.message).join(", ");
        let mut finding = Finding { message, ..Finding::worst(findings) };
        for (criterion, figure, _) in figures {
            if let Some(figure) = figure {
                finding = finding.detail(criterion.key, Real(figure));
            }
        }
        let greatest = self.differences.iter().copied().fold(0.0, f64::max);
        finding.detail("greatest_logprob_difference", Real(greatest))
    }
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

/// The log-probability of each of `tokens`.
fn scores_of(scores: &Tensor, tokens: &[u32]) -> Result<Vec<f64>> {
    let greatest_id = tokens.iter().max().map_or(0, |&id| id as usize);
    match *scores.shape() {
        [steps] if steps == tokens.len() => Ok(scores.values().collect()),
        [steps, vocabulary] if steps == tokens.len() && greatest_id < vocabulary => {
            let places = (0..steps).map(|step| step * vocabulary + tokens[step] as usize);
            Ok(places.map(|index| scores.value(index)).collect())
        }
        ref shape => bail!("scores of shape {shape:?} do not cover them"),
    }
}

fn likeliest(row: &[f64]) -> Option<usize> {
    best(1, 0..row.len(), |token| row[token]).pop()
}

/// The candidate's divergence from the reference, in nats.
fn kl_divergence(reference: &[f64], candidate: &[f64]) -> f64 {
    // Each row is normalised again, so that rounding or stray logits cannot make it negative.
    let reference_total = log_sum_exp(reference);
    let candidate_total = log_sum_exp(candidate);
    let possible = reference.iter().zip(candidate).filter(|(p, _)| **p > f64::NEG_INFINITY);
    let terms = possible.map(|(p, q)| {
        let p = p - reference_total;
        let q = q - candidate_total;
        p.exp() * (p - q)
    });
    terms.sum::<f64>().abs()
}

fn log_sum_exp(row: &[f64]) -> f64 {
    let most = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    most + row.iter().map(|value| (value - most).exp()).sum::<f64>().ln()
}

#[cfg(test)]
mod tests;
