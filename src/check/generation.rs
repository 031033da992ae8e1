//! Whether two generations agree: tokens exactly, log-probabilities within a tolerance, and text.

use std::fmt::Display;

use serde_json::{Value, json};

use super::finding::{Finding, short};
use crate::value::{Generation, Real};

/// A message lists this many differences; the check's `details` have them all.
const LISTED: usize = 200;

/// Rounding differs between machines by about this much, so a closer race may go either way.
pub const NEAR_TIE: f64 = 1e-3;

pub fn compare(expected: &Generation, actual: &Generation, tolerance: f64) -> Finding {
    let mut findings =
        vec![tokens("generated_tokens", &expected.generated_tokens, &actual.generated_tokens)];
    if let Some(fork) = expected
        .generated_tokens
        .iter()
        .zip(&actual.generated_tokens)
        .position(|(wanted, got)| wanted != got)
    {
        let margin = expected.margins.get(fork).or(actual.margins.get(fork)).map_or(
            String::new(),
            |margin| {
                let tie =
                    if margin.0 < NEAR_TIE { ": a near tie, which rounding can turn" } else { "" };
                format!(
                    ", where the best token led the next by a margin of {}{tie}",
                    short(margin.0)
                )
            },
        );
        findings[0] =
            findings[0].clone().prefixed(&format!("the outputs fork at token {fork}{margin}\n"));
    }
    if !(expected.prompt_tokens.is_empty() && actual.prompt_tokens.is_empty()) {
        findings.push(tokens("prompt_tokens", &expected.prompt_tokens, &actual.prompt_tokens));
    }
    if !expected.logprobs.is_empty() || actual.logprobs.iter().any(|logprob| logprob.0.is_nan()) {
        findings.push(logprobs(&expected.logprobs, &actual.logprobs, tolerance));
    }
    if !(expected.generated_text.is_empty() && actual.generated_text.is_empty()) {
        findings.push(text(&expected.generated_text, &actual.generated_text));
    }
    Finding::joined(findings)
}

pub fn tokens<T: PartialEq + Display + Copy + Into<Value>>(
    name: &str,
    expected: &[T],
    actual: &[T],
) -> Finding {
    lists(name, "equal", expected, actual, |wanted, got| wanted == got)
}

pub fn logprobs(expected: &[Real], actual: &[Real], tolerance: f64) -> Finding {
    // The slack is for the subtraction's own rounding: -0.5 and -0.501 are within 0.001.
    let agree = |wanted: Real, got: Real| {
        wanted.0 == got.0 || (wanted.0 - got.0).abs() <= tolerance * (1.0 + 1e-9)
    };
    lists("logprobs", &format!("within {}", short(tolerance)), expected, actual, agree)
}

fn lists<T: Display + Copy + Into<Value>>(
    name: &str,
    rule: &str,
    expected: &[T],
    actual: &[T],
    agree: impl Fn(T, T) -> bool,
) -> Finding {
    let pairs = expected.iter().copied().zip(actual.iter().copied()).enumerate();
    let off: Vec<(usize, (T, T))> =
        pairs.filter(|&(_, (wanted, got))| !agree(wanted, got)).collect();
    let mut faults = Vec::new();
    if expected.len() != actual.len() {
        faults.push(format!("expected a length of {}, got {}", expected.len(), actual.len()));
    } else if expected.is_empty() {
        faults.push("both are empty, so there was nothing to compare".into());
    }
    if !off.is_empty() {
        faults.push(format!(
            "{} of {} are not {rule}",
            off.len(),
            expected.len().min(actual.len())
        ));
        faults.extend(
            off.iter()
                .take(LISTED)
                .map(|(at, (wanted, got))| format!("at {at}: expected {wanted}, got {got}")),
        );
        faults.extend((off.len() > LISTED).then(|| "the rest are in the JSON report".into()));
    }
    if faults.is_empty() {
        return Finding::judged(true, format!("{name}: all {} {rule}", expected.len()))
            .values(expected.len(), actual.len());
    }
    let finding = Finding::fail(format!("{name}: {}", faults.join("; ")));
    let differences = off.iter().map(|&(at, (wanted, got))| json!({ "index": at, "expected": wanted.into(), "actual": got.into() }));
    match off.first() {
        Some(&(_, (wanted, got))) => {
            finding.values(wanted, got).detail(name, differences.collect::<Value>())
        }
        None => finding.values(expected.len(), actual.len()),
    }
}

pub fn text(expected: &str, actual: &str) -> Finding {
    if expected == actual {
        let count = expected.chars().count();
        return match count {
            0 => Finding::fail("generated_text: a side is empty, so there was nothing to compare"),
            _ => Finding::judged(true, format!("generated_text: all {count} characters equal")),
        };
    }
    let at = expected.chars().zip(actual.chars()).take_while(|(wanted, got)| wanted == got).count();
    let from = |text: &str| text.chars().skip(at).take(LISTED).collect::<String>();
    Finding::fail(format!(
        "generated_text: from character {at}, expected {:?}, got {:?}",
        from(expected),
        from(actual)
    ))
    .values(expected, actual)
}
