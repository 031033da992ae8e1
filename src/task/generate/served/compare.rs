//! Whether two answers agree, where a server gave one or both. Start at [`compare`].
//!
//! Batching changes rounding, so greedy texts may fork. They are judged by their log-probabilities
//! up to the first fork, and by how near a tie that fork was.

use itertools::Itertools;

use super::fork::{Alignment, Fork, align, spelling};
use super::transcript::Transcript;
use crate::report::{Finding, Verdict};
use crate::task::generate::agreement::Agreement;
use crate::task::generate::parity::scored::judge;
use crate::task::generate::tolerance::Tolerance;
use crate::text::{clipped, count, short};
use crate::value::Real;

/// With fewer shared tokens before a fork, another model could pass by chance.
const FEWEST_STEPS: usize = 16;

pub fn compare(
    reference: &[Transcript],
    candidate: &[Transcript],
    tolerance: Tolerance,
) -> Finding {
    if let Some(finding) = obstacle(reference, candidate) {
        return finding;
    }
    let mut evidence = Evidence::default();
    for (number, (reference, candidate)) in (1..).zip(reference.iter().zip(candidate)) {
        if let Err(fault) = evidence.add(reference, candidate, tolerance.fork_gap()) {
            return Finding::fail(format!("in the answer to prompt {number}, {fault}"));
        }
    }
    evidence.judge(tolerance)
}

/// What settles the matter before any token is looked at.
fn obstacle(reference: &[Transcript], candidate: &[Transcript]) -> Option<Finding> {
    let (expected, actual) = (reference.len(), candidate.len());
    let mut all = reference.iter().chain(candidate);
    let message = if expected != actual {
        format!("there are answers to {actual} prompts, not {expected}")
    } else if all.clone().any(|own| own.is_sampled) {
        "a server or a worker draws its own random numbers, so sampled answers cannot be compared: \
         set `temperature` to 0"
            .into()
    } else if all.any(|own| own.logprobs.iter().any(|logprob| logprob.is_nan())) {
        "a generated token's log-probability is NaN".into()
    } else {
        return None;
    };
    Some(Finding::fail(message))
}

/// What the answers to all prompts have shown so far.
#[derive(Default)]
struct Evidence {
    agreement: Agreement,
    /// The gap of each fork.
    forks: Vec<f64>,
    /// The answers that forked where the log-probabilities had ended.
    unseen_forks: usize,
    answers: usize,
    /// Those of the answers that are the same on both sides.
    equal_characters: usize,
    equal_calls: usize,
}

impl Evidence {
    /// Fails with what is wrong in this pair of answers.
    fn add(
        &mut self,
        reference: &Transcript,
        candidate: &Transcript,
        widest_gap: f64,
    ) -> Result<(), String> {
        if let (Some(expected), Some(actual)) = (reference.prompt_tokens, candidate.prompt_tokens)
            && expected != actual
        {
            return Err(describe_prompts(expected, actual));
        }
        if reference.tool_calls != candidate.tool_calls {
            let [expected, actual] =
                [reference, candidate].map(|side| match &side.tool_calls[..] {
                    [] => "no tool".into(),
                    calls => clipped(&calls.iter().join(", "), 200),
                });
            return Err(format!("it calls {actual}, and the reference {expected}"));
        }
        self.equal_calls += reference.tool_calls.len();
        let Alignment { shared, fork } = align_both(reference, candidate);
        let scores = reference.logprobs.iter().zip(&candidate.logprobs).take(shared);
        self.agreement.differences.extend(scores.map(|(one, other)| (one - other).abs()));
        self.agreement.top1.extend(vec![1.0; shared]);
        self.answers += 1;
        let has_only_text = |side: &Transcript| side.logprobs.is_empty();
        match fork {
            Fork::None => self.equal_characters += reference.text.chars().count(),
            _ if has_only_text(reference) || has_only_text(candidate) || shared == 0 => {
                let place = describe_parting(&reference.text, &candidate.text);
                return Err(format!(
                    "{place}, and with no log-probabilities from a side, the texts must be equal"
                ));
            }
            Fork::Unseen => self.unseen_forks += 1,
            Fork::Judged { gap } if gap <= widest_gap => {
                self.forks.push(gap);
                self.agreement.top1.pop();
                self.agreement.top1.push(0.0);
            }
            Fork::Judged { gap } => {
                let place = describe_parting(&reference.text, &candidate.text);
                return Err(format!(
                    "{place}, by {} (`fork_gap` allows {widest_gap})",
                    describe_gap(gap)
                ));
            }
        }
        Ok(())
    }

    fn judge(&self, tolerance: Tolerance) -> Finding {
        let steps = self.agreement.differences.len();
        let has_forked = !self.forks.is_empty() || self.unseen_forks > 0;
        if steps == 0 && !has_forked {
            return self.judge_text(tolerance);
        }
        let mut finding = self
            .judge_steps(tolerance)
            .prefixed(&format!("over {} before any fork, ", count(steps, "token")))
            .suffixed(&format!("; {}", self.describe_forks()))
            .detail("forks", self.forks.len())
            .detail("widest_fork_gap", Real(self.forks.iter().copied().fold(0.0, f64::max)));
        // One fork among a few tokens says little either way, unless another bound has failed.
        let mut but_for_forks = tolerance;
        but_for_forks.top1_agreement = Some(0.0);
        let is_too_short = has_forked && steps < FEWEST_STEPS && self.forks.len() <= 1;
        if is_too_short && self.judge_steps(but_for_forks).passed() {
            finding.verdict = Verdict::Inconclusive;
            return finding.suffixed("; that is too little to tell: give it more `prompts`");
        }
        if self.unseen_forks > 0 && finding.passed() {
            finding.verdict = Verdict::Inconclusive;
        }
        finding
    }

    fn judge_steps(&self, tolerance: Tolerance) -> Finding {
        let greatest = self.agreement.differences.iter().copied().fold(0.0, f64::max);
        match tolerance.written_logprobs().filter(|&most| greatest > most) {
            Some(most) => Finding::fail(format!(
                "a log-probability is {} from its golden, and may be {most}",
                short(greatest)
            )),
            None => judge(&self.agreement, tolerance),
        }
    }

    /// All texts are equal, and a side has no log-probabilities.
    fn judge_text(&self, tolerance: Tolerance) -> Finding {
        if self.equal_characters + self.equal_calls == 0 {
            return Finding::fail("the answers are empty, so there was nothing to compare");
        }
        let bounds =
            [tolerance.logprob_difference, tolerance.kl_divergence, tolerance.written_logprobs()];
        if bounds.iter().any(Option::is_some) {
            return Finding::fail(
                "the spec bounds the log-probabilities, and a side gives only text",
            );
        }
        let mut equal = count(self.equal_characters, "character");
        if self.equal_calls > 0 {
            equal += &format!(" and {}", count(self.equal_calls, "tool call"));
        }
        let message = format!(
            "a side gives only text, so all that was checked is that {equal} in {} are equal",
            count(self.answers, "answer"),
        );
        Finding::pass(message)
    }

    fn describe_forks(&self) -> String {
        let mut parts = Vec::new();
        if let Some(widest) = self.forks.iter().copied().reduce(f64::max) {
            parts.push(format!(
                "{} of {} answers fork at a near tie, the widest of {} nats",
                self.forks.len(),
                self.answers,
                short(widest)
            ));
        }
        if self.unseen_forks > 0 {
            parts.push(format!(
                "{} fork past the last log-probability, where nothing can be checked",
                self.unseen_forks
            ));
        }
        if parts.is_empty() { "the same text".into() } else { parts.join(", and ") }
    }
}

/// A fork is as wide as the side that saw it widest.
fn align_both(reference: &Transcript, candidate: &Transcript) -> Alignment {
    let (first, second) = if reference.steps.len() >= candidate.steps.len() {
        (reference, candidate)
    } else {
        (candidate, reference)
    };
    let Alignment { shared, fork } = align(first, &spelling(second));
    let Fork::Judged { gap } = fork else { return Alignment { shared, fork } };
    let other_gap = match align(second, &spelling(first)).fork {
        Fork::Judged { gap } => gap,
        // A local model tells only by how much its choice led the next best.
        _ => second.margins.get(shared.saturating_sub(1)).map_or(0.0, |margin| margin.0),
    };
    Alignment { shared, fork: Fork::Judged { gap: gap.max(other_gap) } }
}

fn describe_prompts(expected: usize, actual: usize) -> String {
    let mut message = format!(
        "the prompt had {actual} tokens, not {expected}: the chat templates or the tokenizers differ"
    );
    if expected.abs_diff(actual) == 1 {
        message +=
            ", or only one side puts a start token first, as llama-server does before any prompt";
    }
    message
}

pub fn describe_parting(reference: &str, candidate: &str) -> String {
    let same =
        reference.chars().zip(candidate.chars()).take_while(|(one, other)| one == other).count();
    let [expected, actual] =
        [reference, candidate].map(|text| clipped(&text.chars().skip(same).join(""), 40));
    format!("the texts fork at character {same}, into {expected:?} and {actual:?}")
}

pub fn describe_gap(gap: f64) -> String {
    if gap.is_finite() {
        format!("a gap of {} nats", short(gap))
    } else {
        "a token that was not near the best".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// An answer of 41 words, of which only the first `scored` have log-probabilities.
    fn answer(scored: usize, last: &str) -> Transcript {
        let step = json!({ "text": "a ", "logprob": -0.1 });
        Transcript {
            text: "a ".repeat(40) + last,
            new_tokens: 41,
            logprobs: vec![-0.1; scored],
            steps: vec![serde_json::from_value(step).unwrap(); scored],
            ..Transcript::default()
        }
    }

    #[test]
    fn what_cannot_be_seen_is_never_a_pass() {
        let sampled = Transcript { is_sampled: true, ..answer(40, "b") };
        let counted = |count| Transcript { prompt_tokens: Some(count), ..answer(40, "b") };
        for (reference, candidate, verdict, words) in [
            (answer(40, "b"), answer(40, "b"), Verdict::Pass, "; the same text"),
            (answer(0, "b"), answer(0, "b"), Verdict::Pass, "81 characters in 1 answer are"),
            (answer(40, "b"), answer(40, "c"), Verdict::Inconclusive, "1 fork past the last"),
            (answer(16, "b"), answer(16, "c"), Verdict::Inconclusive, "can be checked"),
            (answer(2, "b"), answer(2, "c"), Verdict::Inconclusive, "too little to tell"),
            (answer(40, "b"), answer(0, "c"), Verdict::Fail, r#"character 80, into "b" and "c""#),
            (answer(0, "b"), answer(40, "c"), Verdict::Fail, "the texts must be equal"),
            (answer(40, "b"), sampled, Verdict::Fail, "sampled answers"),
            (counted(5), counted(6), Verdict::Fail, "a start token"),
        ] {
            let finding = compare(&[reference], &[candidate], Tolerance::default());

            assert_eq!(finding.verdict, verdict, "{}", finding.message);
            assert!(finding.message.contains(words), "{}", finding.message);
            assert_eq!(finding.message.contains("too little"), words.contains("too little"));
        }
    }

    #[test]
    fn a_fork_is_as_wide_as_the_side_that_saw_it_widest() {
        let chose = |text: &str, other: &str, logprob: f64| {
            let step = json!({ "text": text, "logprob": -1.0, "alternatives": [[other, logprob]] });
            let steps = vec![serde_json::from_value(step).unwrap()];
            Transcript { text: text.into(), new_tokens: 1, steps, ..Transcript::default() }
        };
        let (near, far) = (chose("a", "b", -1.5), chose("b", "a", -4.0));
        let local = Transcript { steps: Vec::new(), margins: vec![Real(2.0)], ..far.clone() };

        let gaps = [(&near, &far), (&far, &near), (&near, &local), (&local, &near)].map(|pair| {
            let Fork::Judged { gap } = align_both(pair.0, pair.1).fork else { unreachable!() };
            describe_gap(gap)
        });

        assert_eq!(gaps, [3, 3, 2, 2].map(|nats| format!("a gap of {nats} nats")));
    }

    #[test]
    fn equal_tool_calls_are_counted_beside_the_text() {
        let evidence = Evidence { equal_calls: 1, equal_characters: 1, ..Evidence::default() };

        let finding = evidence.judge(Tolerance::default());

        assert!(finding.passed() && finding.message.contains("1 character and 1 tool call"));
    }

    #[test]
    fn a_log_probability_may_be_just_as_far_from_its_golden_as_the_bound() {
        let off = Transcript { logprobs: vec![-0.75; 40], ..answer(40, "b") };
        let golden = Transcript { logprobs: vec![-0.5; 40], ..answer(40, "b") };

        let passes = [0.25, 0.24].map(|most| {
            let keys = json!({ "logprobs": most, "logprob_difference": 1 });
            let sides = [&golden, &off].map(std::slice::from_ref);
            compare(sides[0], sides[1], serde_json::from_value(keys).unwrap()).passed()
        });

        assert_eq!(passes, [true, false]);
    }
}
