//! Where a server's answer parts from another, and how near a tie that was. Start at [`Alignment`].
//!
//! Servers give no ids, so the two are aligned by their text.

use super::reply::Step;
use super::transcript::Transcript;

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
pub fn align(own: &Transcript, other_text: &str) -> Alignment {
    let steps = &own.steps;
    // A sequence that is cut off inside a character ends in U+FFFD on some sides only.
    let whole = other_text.trim_end_matches('\u{FFFD}');
    if own.text.trim_end_matches('\u{FFFD}').trim() == whole.trim() {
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
    if own.has_reasoning && rests[steps.len()].is_empty() {
        return Alignment { shared: steps.len(), fork: Fork::None };
    }
    if steps.len() < own.new_tokens {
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
    let here = steps.get(index).and_then(|step| Some((index, gap(step, rests[index], index, 0)?)));
    // Where the other side chose " there" and this one " the", the texts part a step late.
    let before = index.checked_sub(1).and_then(|at| {
        let step = &steps[at];
        Some((at, gap(step, rests[at], at, step.text.len())?))
    });
    let nearest = here.into_iter().chain(before).min_by(|one, other| one.1.total_cmp(&other.1));
    let (at, gap) = nearest.unwrap_or((index, f64::INFINITY));
    Alignment { shared: (at + 1).min(steps.len()), fork: Fork::Judged { gap } }
}

/// How far behind its own choice a step ranked the best token with which `rest` could begin.
///
/// A token within the first `shared_bytes`, which both sides have, would explain no fork.
fn gap(step: &Step, rest: &str, index: usize, shared_bytes: usize) -> Option<f64> {
    let fitting = step.alternatives.iter().filter(|other| match rest {
        "" => is_end_token(&other.0),
        _ => other.0.len() > shared_bytes && follow(rest, &other.0, index).is_some(),
    });
    fitting.map(|other| step.logprob.0 - other.1.0).reduce(f64::min)
}

/// Servers write an end token as nothing, or as its name.
fn is_end_token(text: &str) -> bool {
    text.is_empty() || (text.starts_with('<') && text.ends_with('>'))
}

/// An answer's text as its steps spell it, which keeps the marks around any reasoning.
pub fn spelling(answer: &Transcript) -> String {
    match &answer.steps[..] {
        steps if !answer.has_reasoning || steps.len() + 1 < answer.new_tokens => {
            answer.text.clone()
        }
        [steps @ .., last] if is_end_token(&last.text) => {
            steps.iter().map(|step| step.text.as_str()).collect()
        }
        steps => steps.iter().map(|step| step.text.as_str()).collect(),
    }
}

/// The gap at which a text leaves an answer, if the answer's steps reach that far.
///
/// The text has no marks around its reasoning. So it is followed up to the first mark after the
/// opening, and a fork at which a mark was nearly chosen is as near as that.
pub fn gap_to_plain_text(own: &Transcript, text: &str) -> Option<f64> {
    let mut unmarked = own.clone();
    if own.has_reasoning {
        unmarked.steps = steps_that_spell(&own.steps, &own.text);
    }
    let Alignment { shared, fork: Fork::Judged { gap } } = align(&unmarked, text) else {
        return None;
    };
    let step = unmarked.steps[..shared].last().filter(|_| own.has_reasoning);
    let to_mark = step.and_then(|step| self::gap(step, "", 0, 0));
    Some(to_mark.map_or(gap, |to_mark| to_mark.min(gap)))
}

/// The run of steps with which `text` begins, after any opening mark.
fn steps_that_spell(steps: &[Step], text: &str) -> Vec<Step> {
    let is_opening = |step: &&Step| {
        is_end_token(step.text.trim()) && (step.text.is_empty() || !text.starts_with(&step.text))
    };
    let mut rest = text;
    let mut spelling = Vec::new();
    for step in steps.iter().skip_while(is_opening) {
        let Some(after) = follow(rest, &step.text, spelling.len()) else { break };
        rest = after;
        spelling.push(step.clone());
    }
    spelling
}
