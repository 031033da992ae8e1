//! The doubts that a language model's answers raise. Start at [`of_answers`].

use itertools::Itertools;

use super::answers::Answers;
use super::generation::Generation;
use super::prompt::Prompt;
use crate::value::{Doubt, DoubtName};

/// From one process to the next, rounding moves a log-probability by less than this many nats.
const ROUNDING: f64 = 0.25;

/// The doubts that one call's answers raise.
pub fn of_answers(prompt: &Prompt, generation: &Generation) -> Vec<Doubt> {
    let mut doubts =
        Vec::from_iter(prompt.doubt_constant(generation.all().map(content).all_equal()));
    if prompt.ignore_eos
        && !generation.is_only_text()
        && generation.all().any(|answer| is_short(answer, prompt))
    {
        doubts.push(DoubtName::EndedEarly.because(
            "it ended an answer early in spite of `ignore_eos`, so it did less work than was asked",
        ));
    }
    doubts
}

/// Quality is scored once, so it stands for every process only if they all ran the same model.
pub fn of_distinct_outputs(outputs: &[&Answers]) -> Option<Doubt> {
    let outputs = outputs.iter().filter_map(|own| own.local()).collect_vec();
    let (first, others) = outputs.split_first()?;
    if others.iter().all(|other| {
        first.all().zip(other.all()).all(|(one, other)| differ_by_rounding(one, other))
    }) {
        return None;
    }
    Some(DoubtName::UnstableQuality.because(
        "its timed calls predicted unlike things from one text, so its quality may hold in \
         only some processes; look for state that a call or a process leaves behind",
    ))
}

/// All that an answer has, apart from its prompt.
fn content(answer: &Generation) -> (&[u32], &str, Vec<f64>) {
    (&answer.generated_tokens, &answer.generated_text, answer.own_logprobs().collect())
}

fn is_short(answer: &Generation, prompt: &Prompt) -> bool {
    // With no count of the prompt's tokens, any length may be the one that `max_length` left.
    let is_room_known = prompt.max_length.is_none() || !answer.prompt_tokens.is_empty();
    is_room_known && !answer.fills_its_room(prompt)
}

/// Greedy answers may fork at a near tie, where both tokens are about as likely.
fn differ_by_rounding(one: &Generation, other: &Generation) -> bool {
    if one.logprobs.is_empty() || other.logprobs.is_empty() {
        return one.sampled
            || (&one.generated_tokens, &one.generated_text)
                == (&other.generated_tokens, &other.generated_text);
    }
    let tokens = one.generated_tokens.iter().zip(&other.generated_tokens);
    let shared = tokens.take_while(|(one, other)| one == other).count();
    // Two tokens cannot tie if one of them has well over half of the probability.
    let is_sure = |answer: &Generation| {
        answer.own_logprobs().nth(shared).is_some_and(|logprob| logprob > 0.5_f64.ln() + ROUNDING)
    };
    if !one.sampled && (is_sure(one) || is_sure(other)) {
        return false;
    }
    let comparable = if one.sampled { shared } else { shared + 1 };
    let mut logprobs = one.own_logprobs().zip(other.own_logprobs()).take(comparable);
    logprobs.all(|(one, other)| one == other || (one - other).abs() <= ROUNDING)
}
