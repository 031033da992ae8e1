//! Where a server's answer parts from another, and how near a tie that was. Start at [`Alignment`].
//!
//! Servers give no ids, so the two are aligned by their text.

use super::output::Step;
use crate::task::generate::output::Generation;

/// Two greedy answers to one prompt, side by side.
pub struct Alignment {
    /// How many of the first steps had the same text before them on both sides.
    pub shared: usize,
    pub fork: Fork,
}

pub enum Fork {
    None,
    /// At the last of the shared steps, where the other side's choice was so many nats behind.
    Judged {
        gap: f64,
    },
    /// Past the steps that have log-probabilities.
    Unseen,
}

/// Follows one answer's steps along another's text.
pub fn align(own: &Generation, other_text: &str) -> Alignment {
    let steps = own.steps();
    // A sequence that is cut off inside a character ends in U+FFFD on some sides only.
    let whole = other_text.trim_end_matches('\u{FFFD}');
    if own.generated_text.trim_end_matches('\u{FFFD}').trim() == whole.trim() {
        return Alignment { shared: steps.len(), fork: Fork::None };
    }
    let mut rests = vec![whole];
    for (index, step) in steps.iter().enumerate() {
        let rest = rests[index];
        let is_last = index + 1 == steps.len();
        let after = if is_last && is_end_token(&step.text) && rest.is_empty() {
            Some("")
        } else {
            follow(rest, &step.text, index)
        };
        match after {
            Some(after) if !(is_last && step.text.is_empty() && !after.is_empty()) => {
                rests.push(after)
            }
            _ => return fork_at(index, steps, &rests),
        }
    }
    if own.has_reasoning() && rests[steps.len()].is_empty() {
        return Alignment { shared: steps.len(), fork: Fork::None };
    }
    if steps.len() < own.new_tokens_alone() {
        return Alignment { shared: steps.len(), fork: Fork::Unseen };
    }
    // The last token may be the start of a longer one that the other side chose.
    fork_at(steps.len(), steps, &rests)
}

/// The text after a token. Some detokenizers drop the space before the first.
fn follow<'a>(text: &'a str, token: &str, index: usize) -> Option<&'a str> {
    let without_space = token.strip_prefix(' ').filter(|_| index == 0);
    text.strip_prefix(token).or_else(|| text.strip_prefix(without_space?))
}

/// `rests` has the other side's text from each step on.
fn fork_at(index: usize, steps: &[Step], rests: &[&str]) -> Alignment {
    // Where the other side chose " there" and this one " the", the texts part a step late.
    let places = [Some(index), index.checked_sub(1)].into_iter().flatten();
    let gaps = places.filter_map(|at| Some((at, gap(steps.get(at)?, rests[at], at)?)));
    let nearest = gaps.min_by(|one, other| one.1.total_cmp(&other.1));
    let (at, gap) = nearest.unwrap_or((index, f64::INFINITY));
    Alignment { shared: (at + 1).min(steps.len()), fork: Fork::Judged { gap } }
}

/// How far behind its own choice a step ranked the best token with which `rest` could begin.
fn gap(step: &Step, rest: &str, index: usize) -> Option<f64> {
    let fitting = step.alternatives.iter().filter(|other| match rest {
        "" => is_end_token(&other.0),
        _ => !other.0.is_empty() && follow(rest, &other.0, index).is_some(),
    });
    fitting.map(|other| step.logprob.0 - other.1.0).reduce(f64::min)
}

/// Servers write an end token as nothing, or as its name.
fn is_end_token(text: &str) -> bool {
    text.is_empty() || (text.starts_with('<') && text.ends_with('>'))
}

/// An answer's text as its steps spell it, which keeps the marks around any reasoning.
pub fn spelling(answer: &Generation) -> String {
    let Some(served) = answer.served.as_ref().filter(|served| served.has_reasoning) else {
        return answer.generated_text.clone();
    };
    match &served.steps[..] {
        steps if steps.len() + 1 < served.new_tokens => answer.generated_text.clone(),
        [steps @ .., last] if is_end_token(&last.text) => {
            steps.iter().map(|step| step.text.as_str()).collect()
        }
        steps => steps.iter().map(|step| step.text.as_str()).collect(),
    }
}
