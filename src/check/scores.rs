//! Parity of two language models, on the reference's tokens. Start at [`compare`].
//!
//! Free-running outputs part at the first differing token, and say nothing after it. So both
//! models are asked what they would have predicted at each step of the reference's output.

use anyhow::Result;

use super::finding::{Finding, short};
use super::{Load, generation};
use crate::spec::Tolerance;
use crate::value::{Generation, Real, Tensor, TensorDigest, best};

/// A model's log-probabilities: `[tokens, vocabulary]`, or only the given tokens' as `[tokens]`.
/// `None` from a worker that cannot score.
pub type Scores = Result<Option<TensorDigest>, String>;

pub fn compare(
    expected: (&Generation, &Scores),
    actual: (&Generation, &Scores),
    load: Load,
    tolerance: Tolerance,
) -> Finding {
    let (reference, candidate) = (expected.0, actual.0);
    let read = |scores: &Scores| {
        let tensor = |digest: &TensorDigest| {
            Tensor::new(digest.dtype, digest.shape.clone(), load(&digest.sha256)?)
        };
        scores.clone()?.as_ref().map(tensor).transpose().map_err(|error| format!("{error:#}"))
    };
    let own = || {
        Tensor::from_values(
            crate::value::Dtype::Float64,
            vec![reference.generated_tokens.len()],
            reference.logprobs.iter().map(|logprob| logprob.0),
        )
        .ok()
    };
    let (wanted, got) = match (read(expected.1).map(|scores| scores.or_else(own)), read(actual.1)) {
        (Err(cause), _) | (_, Err(cause)) => {
            return Finding::fail(format!("scoring failed: {cause}"));
        }
        (Ok(Some(wanted)), Ok(Some(got))) => (wanted, got),
        _ => {
            return generation::compare(reference, candidate, tolerance.logprobs())
                .prefixed("a side cannot score tokens, so the outputs must be equal: ");
        }
    };
    if reference.prompt_tokens != candidate.prompt_tokens {
        return generation::tokens(
            "prompt_tokens",
            &reference.prompt_tokens,
            &candidate.prompt_tokens,
        );
    }
    if reference.logprobs.iter().chain(&candidate.logprobs).any(|logprob| logprob.0.is_nan()) {
        return Finding::fail("a generated token's log-probability is NaN");
    }
    let tokens = &reference.generated_tokens;
    let fork = tokens
        .iter()
        .zip(&candidate.generated_tokens)
        .take_while(|(wanted, got)| wanted == got)
        .count();
    let free = if *tokens == candidate.generated_tokens {
        "the same tokens".into()
    } else {
        format!("they part at token {fork}")
    };
    let finding = judge(&wanted, &got, tokens, tolerance).unwrap_or_else(Finding::fail);
    Finding {
        message: format!("over {} tokens, {}; running free, {free}", tokens.len(), finding.message),
        ..finding
    }
}

fn judge(
    wanted: &Tensor,
    got: &Tensor,
    tokens: &[u32],
    tolerance: Tolerance,
) -> Result<Finding, String> {
    if wanted.values().chain(got.values()).any(f64::is_nan) {
        return Err("a scored log-probability is NaN".into());
    }
    let chosen = |scores: &Tensor, step: usize| match *scores.shape() {
        [steps] if steps == tokens.len() => Ok(scores.value(step)),
        [steps, vocabulary] if steps == tokens.len() && (tokens[step] as usize) < vocabulary => {
            Ok(scores.value(step * vocabulary + tokens[step] as usize))
        }
        ref shape => Err(format!("scores of shape {shape:?} do not cover them")),
    };
    let differences = (0..tokens.len())
        .map(|step| Ok((chosen(wanted, step)? - chosen(got, step)?).abs()))
        .collect::<Result<Vec<_>, String>>()?;
    let (top1, divergence) = match (wanted.shape(), got.shape()) {
        (&[steps, vocabulary], &[_, other]) if vocabulary == other => {
            let row = |scores: &Tensor, step: usize| {
                (0..vocabulary)
                    .map(|token| scores.value(step * vocabulary + token))
                    .collect::<Vec<_>>()
            };
            let (agreed, divergences): (Vec<f64>, Vec<f64>) =
                (0..steps).map(|step| compare_rows(&row(wanted, step), &row(got, step))).unzip();
            (Some(crate::stats::mean(&agreed)), Some(crate::stats::mean(&divergences)))
        }
        (&[_, vocabulary], &[_, other]) => {
            return Err(format!("the vocabularies differ: {vocabulary} and {other}"));
        }
        _ => (None, None),
    };

    let figures = [top1, Some(crate::stats::mean(&differences)), divergence];
    let names = [
        ("top1_agreement", "top-1 agreement"),
        ("logprob_difference", "mean log-probability difference"),
        ("kl_divergence", "mean KL divergence"),
    ];
    let mut findings = Vec::new();
    for (((key, name), figure), (bound, written)) in
        names.into_iter().zip(figures).zip(tolerance.generation())
    {
        let (side, holds): (_, fn(&f64, &f64) -> bool) =
            if key == "top1_agreement" { ("least", f64::ge) } else { ("most", f64::le) };
        findings.push(match figure {
            Some(figure) => {
                let must = if holds(&figure, &bound) { "" } else { "must be " };
                Finding::judged(
                    must.is_empty(),
                    format!("{name} {} ({must}at {side} {bound})", short(figure)),
                )
                .values(bound, Real(figure))
            }
            None => {
                Finding::judged(!written, format!("no {name}, which needs whole distributions"))
            }
        });
    }
    let message =
        findings.iter().map(|finding| finding.message.as_str()).collect::<Vec<_>>().join(", ");
    let details = names
        .iter()
        .zip(figures)
        .filter_map(|((key, _), figure)| Some(((*key).into(), Real(figure?).into())))
        .collect();
    let finding = Finding { message, details, ..Finding::worst(findings) };
    Ok(finding
        .detail("greatest_logprob_difference", Real(differences.into_iter().fold(0.0, f64::max))))
}

/// 1 if both rank the same token first, and the divergence of `got` from `wanted` in nats.
fn compare_rows(wanted: &[f64], got: &[f64]) -> (f64, f64) {
    let first = |row: &[f64]| best(1, 0..row.len(), |token| row[token]);
    // Each row is normalised again, so that rounding or stray logits cannot make it negative.
    let [own, other] = [wanted, got].map(|row| {
        let most = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        most + row.iter().map(|value| (value - most).exp()).sum::<f64>().ln()
    });
    let terms = wanted
        .iter()
        .zip(got)
        .filter(|(p, _)| **p > f64::NEG_INFINITY)
        .map(|(p, q)| (p - own).exp() * ((p - own) - (q - other)));
    (f64::from(first(wanted) == first(got)), terms.sum::<f64>().abs())
}
