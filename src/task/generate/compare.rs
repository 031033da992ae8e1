//! Whether two generations agree: tokens exactly, log-probabilities within a tolerance, and text.

use std::fmt::Display;

use itertools::Itertools;
use serde_json::{Value, json};

use super::generation::Generation;
use super::tolerance::Tolerance;
use crate::report::Finding;
use crate::text::short;
use crate::value::{Real, Remark};

/// A message lists this many differences; the check's `details` have them all.
const LISTED: usize = 200;

/// Rounding differs between machines by about this much, so a closer race may go either way.
const NEAR_TIE: f64 = 1e-3;

/// The rule for goldens.
pub fn with_golden(
    reference: &Generation,
    candidate: &Generation,
    tolerance: Tolerance,
) -> Finding {
    if tolerance.written_logprobs().is_some() && !reference.has_logprobs() {
        return Finding::fail(
            "the spec bounds the log-probabilities, and the golden has none\n\
             help: have the worker give `logprobs` and bless again, or remove the tolerance",
        );
    }
    compare(reference, candidate, tolerance.logprobs())
}

/// Compares the answers to each prompt.
pub fn compare(reference: &Generation, candidate: &Generation, tolerance: f64) -> Finding {
    let [expected, actual] = [reference, candidate].map(|side| side.all().count());
    if expected != actual {
        return Finding::fail(format!("there are answers to {actual} prompts, not {expected}"));
    }
    if expected == 1 {
        return Finding::joined(compare_parts(reference, candidate, tolerance));
    }
    let pairs = reference.all().zip(candidate.all());
    let parts = pairs.map(|(reference, candidate)| compare_parts(reference, candidate, tolerance));
    // One prompt may have an empty answer on both sides, but not all of them.
    let compared = parts.zip(1..).filter(|(parts, _)| !parts.is_empty()).collect_vec();
    if compared.is_empty() {
        return Finding::fail("the answers are empty, so there was nothing to compare");
    }
    let findings = compared.into_iter().map(|(parts, number)| (Finding::joined(parts), number));
    let failed = findings.filter(|(finding, _)| !finding.passed()).collect_vec();
    let count = failed.len();
    match failed.into_iter().next() {
        Some((first, number)) => first.prefixed(&format!(
            "{count} of {expected} answers differ; the first is to prompt {number}: "
        )),
        None => Finding::pass(format!("the answers to all {expected} prompts agree")),
    }
}

/// Compares every part that either side has.
fn compare_parts(reference: &Generation, candidate: &Generation, tolerance: f64) -> Vec<Finding> {
    let new_tokens =
        tokens("generated_tokens", &reference.generated_tokens, &candidate.generated_tokens);
    let fork = describe_fork(reference, candidate).unwrap_or_default();
    let mut findings = Vec::new();
    if !reference.generated_tokens.is_empty() || !candidate.generated_tokens.is_empty() {
        findings.push(new_tokens.prefixed(&fork));
    }
    if !reference.prompt_tokens.is_empty() || !candidate.prompt_tokens.is_empty() {
        findings.push(tokens("prompt_tokens", &reference.prompt_tokens, &candidate.prompt_tokens));
    }
    if !reference.logprobs.is_empty() || candidate.has_nan() {
        findings.push(logprobs(&reference.logprobs, &candidate.logprobs, tolerance));
    }
    if !reference.generated_text.is_empty() || !candidate.generated_text.is_empty() {
        findings.push(text(&reference.generated_text, &candidate.generated_text));
    }
    findings
}

fn describe_fork(reference: &Generation, candidate: &Generation) -> Option<String> {
    let mut pairs = reference.generated_tokens.iter().zip(&candidate.generated_tokens);
    let fork = pairs.position(|(reference, candidate)| reference != candidate)?;
    let mut line = format!("the outputs fork at token {fork}");
    if let Some(&Real(margin)) = reference.margins.get(fork).or(candidate.margins.get(fork)) {
        line += &format!(", where the best token led the next by a margin of {}", short(margin));
        if margin < NEAR_TIE {
            line += ": a near tie, which rounding can turn";
        }
    }
    Some(line + "\n")
}

/// The first token that only just won.
pub fn near_tie(generation: &Generation) -> Option<Remark> {
    let mut margins = generation.all().flat_map(|answer| answer.margins.iter().enumerate());
    let (at, margin) = margins.find(|(_, margin)| margin.0 < NEAR_TIE)?;
    Some(Remark::NearTie { token: at, margin: short(margin.0) })
}

/// Compares two lists of ids, which are called `name`.
pub fn tokens<T: PartialEq + Display + Copy + Into<Value>>(
    name: &str,
    reference: &[T],
    candidate: &[T],
) -> Finding {
    lists(name, "equal", reference, candidate, |reference, candidate| reference == candidate)
}

pub fn logprobs(reference: &[Real], candidate: &[Real], tolerance: f64) -> Finding {
    let rule = format!("within {}", short(tolerance));
    // The slack is for the subtraction's own rounding: -0.5 and -0.501 are within 0.001.
    lists("logprobs", &rule, reference, candidate, |Real(reference), Real(candidate)| {
        reference == candidate || (reference - candidate).abs() <= tolerance * (1.0 + 1e-9)
    })
}

fn lists<T: Display + Copy + Into<Value>>(
    name: &str,
    rule: &str,
    reference: &[T],
    candidate: &[T],
    agree: impl Fn(T, T) -> bool,
) -> Finding {
    let shared = reference.len().min(candidate.len());
    let off = (0..shared).filter(|&at| !agree(reference[at], candidate[at])).collect_vec();
    let has_same_length = reference.len() == candidate.len();
    if has_same_length && shared > 0 && off.is_empty() {
        return Finding::pass(format!("{name}: all {shared} {rule}")).values(shared, shared);
    }
    let mut faults = Vec::new();
    if !has_same_length {
        faults.push(format!("expected a length of {}, got {}", reference.len(), candidate.len()));
    } else if shared == 0 {
        faults.push("both are empty, so there was nothing to compare".into());
    }
    if !off.is_empty() {
        faults.push(format!("{} of {shared} are not {rule}", off.len()));
    }
    for &at in off.iter().take(LISTED) {
        faults.push(format!("at {at}: expected {}, got {}", reference[at], candidate[at]));
    }
    if off.len() > LISTED {
        faults.push("the rest are in the JSON report".into());
    }
    let finding = Finding::fail(format!("{name}: {}", faults.join("; ")));
    let Some(&first) = off.first() else {
        return finding.values(reference.len(), candidate.len());
    };
    let differences = off.iter().map(|&at| {
        json!({ "index": at, "expected": reference[at].into(), "actual": candidate[at].into() })
    });
    finding.values(reference[first], candidate[first]).detail(name, differences.collect::<Value>())
}

pub fn text(reference: &str, candidate: &str) -> Finding {
    let pairs = reference.chars().zip(candidate.chars());
    let same = pairs.take_while(|(reference, candidate)| reference == candidate).count();
    if reference != candidate {
        let [reference_rest, candidate_rest] =
            [reference, candidate].map(|text| text.chars().skip(same).take(LISTED).join(""));
        let message = format!(
            "generated_text: from character {same}, \
             expected {reference_rest:?}, got {candidate_rest:?}"
        );
        return Finding::fail(message).values(reference, candidate);
    }
    if same == 0 {
        return Finding::fail("generated_text: a side is empty, so there was nothing to compare");
    }
    Finding::pass(format!("generated_text: all {same} characters equal"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_generation_that_only_one_side_has_fails() {
        let bare = Generation { generated_tokens: vec![1], ..Generation::default() };
        let others = [
            Generation { prompt_tokens: vec![1], ..bare.clone() },
            Generation { generated_text: "a".into(), ..bare.clone() },
            Generation { logprobs: vec![Real(f64::NAN)], ..bare.clone() },
        ];

        assert!(compare(&bare, &bare, 0.0).passed());
        for other in &others {
            assert!(!compare(&bare, other, 1.0).passed() && !compare(other, &bare, 1.0).passed());
        }
        for (margin, is_tie) in [(0.000_999, true), (0.001, false)] {
            let forked = Generation {
                generated_tokens: vec![2],
                margins: vec![Real(margin)],
                ..bare.clone()
            };
            assert_eq!(compare(&bare, &forked, 0.0).message.contains("near tie"), is_tie);
        }
        for (count, cut) in [(200, false), (201, true)] {
            assert_eq!(
                tokens("ids", &vec![1; count], &vec![2; count]).message.ends_with("JSON report"),
                cut
            );
        }
        assert!(logprobs(&[Real(-f64::INFINITY)], &[Real(-f64::INFINITY)], 0.0).passed());
        text("abc", "abd")
            .assert_is(false, "generated_text: from character 2, expected \"c\", got \"d\"");
        assert!(!text("", "").passed());
    }

    #[test]
    fn each_prompts_answer_is_compared_and_the_first_that_differs_is_named() {
        let answer = |tokens: &[u32]| Generation {
            generated_tokens: tokens.into(),
            generated_text: "a".into(),
            ..Generation::default()
        };
        let three =
            |second| Generation { others: vec![answer(second), answer(&[1])], ..answer(&[1]) };

        assert!(compare(&three(&[1]), &three(&[1]), 0.0).passed());
        for (second, fault) in [(&[2][..], "1 of 1 are not equal"), (&[], "a length of 1, got 0")] {
            let message = compare(&three(&[1]), &three(second), 0.0).message;
            assert!(message.starts_with("1 of 3 answers differ; the first is to prompt 2"));
            assert!(message.contains(fault), "{message}");
        }
        tokens::<u32>("ids", &[], &[])
            .assert_is(false, "ids: both are empty, so there was nothing to compare");
    }

    #[test]
    fn some_answers_may_be_empty_on_both_sides_but_not_all() {
        let answer = |text: &str| Generation { generated_text: text.into(), ..Default::default() };
        let two = |first, second| Generation { others: vec![answer(second)], ..answer(first) };

        assert!(compare(&two("", "a"), &two("", "a"), 0.0).passed());
        assert!(!compare(&two("", "a"), &two("b", "a"), 0.0).passed());
        assert!(!compare(&two("", ""), &two("", ""), 0.0).passed());
    }

    #[test]
    fn a_near_tie_is_placed_within_its_own_answer() {
        let answer = |margins: [f64; 2]| Generation {
            margins: margins.map(Real).into(),
            ..Generation::default()
        };
        let two = |second| Generation { others: vec![answer(second)], ..answer([1.0; 2]) };

        assert!(near_tie(&two([1.0, NEAR_TIE])).is_none());
        assert!(matches!(near_tie(&two([1.0, 0.0])), Some(Remark::NearTie { token: 1, .. })));
    }

    #[test]
    fn a_bound_on_log_probabilities_fails_against_a_golden_that_has_none() {
        let bare = Generation { generated_tokens: vec![0], ..Generation::default() };
        let scored = Generation { logprobs: vec![Real(-1.0)], ..bare.clone() };
        let tolerance = serde_json::from_str(r#"{"logprobs": 0.1}"#).unwrap();

        let passes = [&bare, &scored].map(|answer| with_golden(answer, answer, tolerance).passed());

        assert_eq!(passes, [false, true]);
    }
}
