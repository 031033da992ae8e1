//! Whether the candidate's own decoding is sound.
//!
//! Scoring is one pass over given tokens. A broken cache or detokenizer shows only in what the
//! candidate really generated.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::check::parity::{Pair, Side};
use crate::task::generate::agreement::{read_scores, scores_of};
use crate::task::generate::compare;
use crate::task::generate::generation::Generation;
use crate::task::generate::questions::{Score, Sequence};
use crate::text::short;
use crate::value::RawTensor;
use crate::value::Tensor;

/// One pass and step-by-step decoding round differently, by less than this many nats.
const ROUNDING: f64 = 0.5;

/// Fails with what is wrong in one of the candidate's outputs.
pub fn check(pair: &Pair<Generation>, candidate: &Generation) -> Result<()> {
    let references = pair.reference.outputs[0].all().collect_vec();
    let mut forks = Vec::new();
    for (index, (reference, answer)) in references.iter().zip(candidate.all()).enumerate() {
        let [expected, actual] = [*reference, answer].map(|side| &side.generated_tokens);
        if actual == expected {
            check_text(&reference.generated_text, &answer.generated_text)?;
        } else if let Some(step) = actual.iter().zip(expected).position(|(one, other)| one != other)
        {
            forks.push(Fork { index, step, answer });
        } else {
            bail!(
                "it stopped after {} tokens, and the reference after {}",
                actual.len(),
                expected.len()
            );
        }
    }
    let answers = forks.iter().map(|fork| fork.answer).collect_vec();
    let Some(own_scores) = ask_scores(pair, &pair.candidate, &answers)? else { return Ok(()) };
    // Parity has asked this already, so no worker is started for it.
    let scores_of_references = ask_scores(pair, &pair.candidate, &references)?.unwrap_or_default();
    for (fork, own_scores) in forks.iter().zip(own_scores) {
        let own_scores = read_scores(&own_scores)?;
        check_against_scores(fork.answer, &own_scores)?;
        if let Some(scores) = scores_of_references.get(fork.index) {
            let of_reference =
                scores_of(&scores.read()?, &references[fork.index].generated_tokens)?;
            let passed_over = references[fork.index].generated_tokens[fork.step];
            fork.check_choice(&own_scores, passed_over, of_reference[fork.step])?;
        }
    }
    Ok(())
}

/// Where one of the candidate's answers first has another token than the reference's.
struct Fork<'a> {
    /// The answer's place among the prompts.
    index: usize,
    step: usize,
    answer: &'a Generation,
}

impl Fork<'_> {
    /// A greedy model cannot prefer the token that it passed over. This needs no distributions.
    fn check_choice(&self, own_scores: &Tensor, passed_over: u32, its_score: f64) -> Result<()> {
        let Self { step, answer, .. } = *self;
        let behind = its_score - scores_of(own_scores, &answer.generated_tokens)?[step];
        let had_to_beat_it =
            lowered_tokens(answer, step).is_some_and(|lowered| !lowered.contains(&passed_over));
        if behind > ROUNDING && had_to_beat_it {
            bail!(
                "by its own scores, its greedy token {step} is {} nats behind the reference's",
                short(behind)
            );
        }
        Ok(())
    }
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
        if let (&[_, vocabulary], Some(lowered)) = (scores.shape(), lowered_tokens(candidate, step))
        {
            let rivals = (0..vocabulary).filter(|&token| !lowered.contains(&(token as u32)));
            let row = rivals.map(|token| scores.value(step * vocabulary + token));
            let behind = row.fold(f64::NEG_INFINITY, f64::max) - scored;
            if behind > ROUNDING {
                bail!("its greedy token {step} is {} nats behind its own best", short(behind));
            }
        }
    }
    Ok(())
}

/// The tokens that a penalty made less likely at a step. A greedy choice must beat all others.
/// Returns `None` where any token could have been chosen.
fn lowered_tokens(answer: &Generation, step: usize) -> Option<HashSet<u32>> {
    if answer.sampled {
        return None;
    }
    if !answer.penalised {
        return Some(HashSet::new());
    }
    // A penalty below 1 raises tokens. With no prompt, any token may have been lowered.
    let penalty = answer.penalty.as_ref()?;
    if penalty.value < 1.0 || answer.prompt_tokens.is_empty() {
        return None;
    }
    let so_far = [&answer.prompt_tokens, &answer.generated_tokens[..step]].concat();
    Some(penalty.reach(&so_far).iter().copied().collect())
}

/// Detokenizers differ in the spaces at either end, and a worker may give no text.
fn check_text(reference: &str, candidate: &str) -> Result<()> {
    let [reference, candidate] = [reference, candidate].map(str::trim);
    if !reference.is_empty() && !candidate.is_empty() && reference != candidate {
        bail!("the same tokens gave another {}", compare::text(reference, candidate).message);
    }
    Ok(())
}

/// Has one side score each answer's tokens. Returns `None` from a worker that cannot.
pub fn ask_scores(
    pair: &Pair<Generation>,
    side: &Side<Generation>,
    answers: &[&Generation],
) -> Result<Option<Vec<RawTensor>>> {
    let sequences = answers.iter().map(|answer| Sequence {
        prompt_tokens: answer.prompt_tokens.clone(),
        tokens: answer.generated_tokens.clone(),
    });
    let ask = |action: &str, arguments| pair.workers.ask(side.label, action, arguments);
    Score::ask(&sequences.collect_vec(), &ask).context(side.label.id.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Dtype;
    use serde_json::{Value, json};

    fn answer(keys: Value) -> Generation {
        let mut answer: Generation = serde_json::from_value(keys).unwrap();
        answer.generated_tokens = vec![0, 1];
        answer
    }

    #[test]
    fn an_answer_must_be_within_half_a_nat_of_its_own_scores_and_of_their_best() {
        for (keys, rival, is_sound) in [
            (json!({ "logprobs": [-1.5, -0.5] }), -0.5, true),
            (json!({ "logprobs": [-1.75, -1.0] }), -2.0, false),
            (json!({}), -0.25, false),
            (json!({ "sampled": true }), -0.25, true),
        ] {
            let scores = [-1.0, -2.0, rival, -1.0];
            let scores =
                Tensor::from_values(Dtype::Float64, vec![2, 2], scores.into_iter()).unwrap();

            assert_eq!(
                check_against_scores(&answer(keys.clone()), &scores).is_ok(),
                is_sound,
                "{keys}"
            );
        }
    }

    #[test]
    fn a_penalty_excuses_the_tokens_so_far_and_one_that_is_unknown_excuses_all() {
        let lowered = [(1.0, vec![7]), (0.9, vec![7]), (1.1, vec![])].map(|(value, prompt)| {
            let keys = json!({ "penalised": true, "penalty": { "value": value }, "prompt_tokens": prompt });
            lowered_tokens(&answer(keys), 1)
        });

        assert_eq!(lowered, [Some([7, 0].into()), None, None]);
    }

    #[test]
    fn equal_tokens_need_equal_texts_where_both_sides_give_one() {
        let sound = [("a", " a"), ("", "a"), ("a", ""), ("a", "b")]
            .map(|(reference, candidate)| check_text(reference, candidate).is_ok());

        assert_eq!(sound, [true, true, true, false]);
    }
}
