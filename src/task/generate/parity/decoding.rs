//! Whether the candidate's own decoding is sound.
//!
//! Scoring is one pass over given tokens. A broken cache or detokenizer shows only in what the
//! candidate really generated.

use anyhow::{Result, bail};

use super::ask_scores;
use crate::check::parity::Pair;
use crate::task::generate::agreement::scores_of;
use crate::task::generate::compare;
use crate::task::generate::output::Generation;
use crate::text::short;
use crate::value::Tensor;

/// One pass and step-by-step decoding round differently, by less than this many nats.
const ROUNDING: f64 = 0.5;

/// Fails with what is wrong in one of the candidate's outputs.
pub fn check(pair: &Pair<Generation>, candidate: &Generation) -> Result<()> {
    let mut forked = Vec::new();
    for (reference, answer) in pair.reference.outputs[0].all().zip(candidate.all()) {
        let [expected, actual] = [reference, answer].map(|side| &side.generated_tokens);
        if actual == expected {
            check_text(&reference.generated_text, &answer.generated_text)?;
        } else if actual.iter().zip(expected).any(|(one, other)| one != other) {
            forked.push(answer);
        } else {
            bail!(
                "it stopped after {} tokens, and the reference after {}",
                actual.len(),
                expected.len()
            );
        }
    }
    let scores = ask_scores(pair, &pair.candidate, &forked)?.unwrap_or_default();
    for (answer, scores) in forked.into_iter().zip(scores) {
        check_against_scores(answer, &scores.read()?)?;
    }
    Ok(())
}

/// Holds an answer against what its own model makes of it in one pass.
fn check_against_scores(candidate: &Generation, scores: &Tensor) -> Result<()> {
    let tokens = &candidate.generated_tokens;
    for (step, scored) in scores_of(scores, tokens)?.into_iter().enumerate() {
        if let Some(own) =
            candidate.logprobs.get(step).filter(|own| (own.0 - scored).abs() > ROUNDING)
        {
            bail!(
                "it gave its token {step} a log-probability of {} while decoding, and {} in one pass",
                short(own.0),
                short(scored)
            );
        }
        if let (&[_, vocabulary], false) =
            (scores.shape(), candidate.sampled || candidate.penalised)
        {
            let row = (0..vocabulary).map(|token| scores.value(step * vocabulary + token));
            let behind = row.fold(f64::NEG_INFINITY, f64::max) - scored;
            if behind > ROUNDING {
                bail!("its greedy token {step} is {} nats behind its own best", short(behind));
            }
        }
    }
    Ok(())
}

/// Detokenizers differ in the spaces at either end, and a worker may give no text.
fn check_text(reference: &str, candidate: &str) -> Result<()> {
    let [reference, candidate] = [reference, candidate].map(str::trim);
    if !reference.is_empty() && !candidate.is_empty() && reference != candidate {
        bail!("the same tokens gave another {}", compare::text(reference, candidate).message);
    }
    Ok(())
}
