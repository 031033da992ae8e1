//! Finds the answer in a text, in a form in which equal answers are equal. Start at [`Matcher`].

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::text::clipped;

#[derive(Clone, Debug, Hash, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected \"exact\", \"number\", \"json\", or a table with `pattern`"
)]
pub enum Match {
    Named(NamedMatch),
    Pattern(PatternMatch),
}

#[derive(Clone, Copy, Debug, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NamedMatch {
    Exact,
    Number,
    Json,
}

#[derive(Clone, Debug, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PatternMatch {
    /// a regular expression; the answer is the first group of its first match, or else all of that
    #[schemars(length(min = 1))]
    pattern: String,
}

pub enum Matcher {
    Exact,
    Number,
    Json,
    Pattern(Regex),
}

/// A minus after a digit, a letter or a bracket subtracts, and so is no sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        (?: (?<sign> (?: ^ | [^\w)\]-] ) [-−–] \p{Sc}? )?
            (?<digits> (?: [0-9]{1,3} (?: ,[0-9]{3} )+ (?-u:\b) | [0-9]+ ) (?: \.[0-9]+ )? )
          | (?: (?<sign_of_decimals> (?: ^ | [^\w)\]-] ) [-−–] \p{Sc}? ) | ^ | [^\w.] )
            (?<decimals> \.[0-9]+ ) )
        (?: (?<exponent> [eE] [-+]? [0-9]{1,3} ) | \ ?/\ ? (?<divisor> [0-9]+ ) )?";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Such as `1,5`, which is one number in half of the world and two in the other.
static DECIMAL_COMMA: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[0-9],(?:[0-9]{1,2}|[0-9]{4,})[^0-9]*$").expect("the pattern is valid")
});

static LATEX_FRACTION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\\[dt]?frac(?:\{(-?[0-9]+)\}|([0-9]))(?:\{([0-9]+)\}|([0-9]))";
    Regex::new(pattern).expect("the pattern is valid")
});

/// A text whose last digits are only a part of a value, such as `3:30`, `1 1/2`, `1 000`, `2^3` or `2\pi`.
static ENDS_IN_A_PART: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        (?: (?: [0-9]: | \^ [{(]? -? | √ | \\sqrt\ ?\{? | \}\{ | [^0-9\s]\ ?/\ ? ) [0-9.]* [0-9]
          | [0-9] [\p{Zs}] (?: [0-9]+/[0-9]+ | [0-9]{3} (?: \.[0-9]+ )? )
          | [0-9] \ ? (?: \\pi | π )
        ) [^0-9]* $";
    Regex::new(pattern).expect("the pattern is valid")
});

impl Matcher {
    pub fn new(key: Option<&Match>) -> Result<Self, regex::Error> {
        Ok(match key {
            None | Some(Match::Named(NamedMatch::Exact)) => Self::Exact,
            Some(Match::Named(NamedMatch::Number)) => Self::Number,
            Some(Match::Named(NamedMatch::Json)) => Self::Json,
            Some(Match::Pattern(PatternMatch { pattern })) => Self::Pattern(Regex::new(pattern)?),
        })
    }

    /// What a model's text answers, if anything.
    pub fn answer(&self, text: &str) -> Option<String> {
        let text = without_reasoning(text)?.trim();
        let found = match self {
            Self::Exact => text.into(),
            Self::Number => last_number(text)?,
            Self::Json => plain_json(first_json(text)?).to_string(),
            Self::Pattern(pattern) => found_by(pattern, text).next()?,
        };
        (!found.is_empty()).then_some(found)
    }

    /// What a right text answers. A truth may be the answer alone, or a worked solution.
    pub fn expected(&self, truth: &str) -> Result<String> {
        let shown = clipped(truth, 80);
        match self {
            Self::Exact => Ok(truth.trim().into()),
            Self::Number if DECIMAL_COMMA.is_match(truth) => bail!(
                "its truth {shown:?} ends in what may be one number or two\n\
                 help: write decimals with a point"
            ),
            Self::Number => self.answer(truth).with_context(|| {
                format!("its truth {shown:?} does not end in one plain number\nhelp: check `truth` and `match`")
            }),
            Self::Json => match serde_json::from_str(truth) {
                Ok(json) => Ok(plain_json(json).to_string()),
                Err(cause) => bail!(
                    "its truth {shown:?} is no JSON: {cause}\nhelp: check `truth` and `match`"
                ),
            },
            Self::Pattern(pattern) if !found_by(pattern, truth).all_equal() => bail!(
                "`pattern` finds several answers in its truth {shown:?}\n\
                 help: write the truth as the answer alone, or a pattern that takes all of it"
            ),
            Self::Pattern(_) => {
                Ok(self.answer(truth).unwrap_or_else(|| number_or_text(truth.trim())))
            }
        }
    }
}

/// The mark that reasoning starts with.
pub const REASONING: &str = "<think>";

/// A server sends reasoning apart from the answer, and a model that runs here does not.
/// Gives `None` if the reasoning never ended.
pub fn without_reasoning(text: &str) -> Option<&str> {
    Some(after_reasoning(text)).filter(|rest| !rest.contains(REASONING))
}

/// Whether a model is still reasoning when it goes on from this prompt.
pub fn leaves_reasoning_open(prompt: &str) -> bool {
    // A mark in the middle of a line is only spoken of, as in an instruction.
    let mut lines = after_reasoning(prompt).lines().map(str::trim);
    lines.any(|line| line.starts_with(REASONING) || line.ends_with(REASONING))
}

fn after_reasoning(text: &str) -> &str {
    text.rsplit_once("</think>").map_or(text, |(_, rest)| rest)
}

fn found_by(pattern: &Regex, text: &str) -> impl Iterator<Item = String> {
    pattern.captures_iter(text).filter_map(|groups| {
        let group = groups.iter().skip(1).flatten().next().or(groups.get(0))?;
        Some(number_or_text(group.as_str().trim())).filter(|found| !found.is_empty())
    })
}

fn last_number(text: &str) -> Option<String> {
    let text = text.replace("{,}", ",").replace(r"\!", "").replace(r"\,", ",");
    // The space keeps a whole number before a fraction apart from it.
    let text = LATEX_FRACTION.replace_all(&text, "\u{a0}$1$2/$3$4").replace("-\u{a0}", "-");
    if DECIMAL_COMMA.is_match(&text) || ENDS_IN_A_PART.is_match(&text) {
        return None;
    }
    number(&NUMBER.captures_iter(&text).last()?)
}

/// One spelling for each value: `1,200.00` and `1.2e3` are both `1200`.
fn number(found: &regex::Captures) -> Option<String> {
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let digits = part("digits").replace(',', "") + part("decimals");
    let is_negative = !part("sign").is_empty() || !part("sign_of_decimals").is_empty();
    // A float cannot tell long whole numbers apart.
    if part("exponent").is_empty()
        && part("divisor").is_empty()
        && let Ok(whole) = digits.parse::<i128>()
    {
        return Some(if is_negative { -whole } else { whole }.to_string());
    }
    let value: f64 = (digits + part("exponent")).parse().ok()?;
    let value = value / part("divisor").parse().unwrap_or(1.0);
    // Adding 0 turns -0 into 0.
    value.is_finite().then(|| (if is_negative { -value } else { value } + 0.0).to_string())
}

/// A code such as `007` stays a text.
fn number_or_text(text: &str) -> String {
    let is_code = text.starts_with('0') && text[1..].starts_with(|c: char| c.is_ascii_digit());
    let bare = text.trim_start_matches(['$', '€', '£']).trim_end_matches('.');
    let whole = NUMBER.captures(bare).filter(|found| found[0] == *bare && !is_code);
    whole.and_then(|found| number(&found)).unwrap_or_else(|| text.into())
}

/// All of the text, or else the value that starts at its first bracket, as within a code fence.
fn first_json(text: &str) -> Option<Value> {
    let inside = text.split("```").nth(1).map_or(text, |own| own.trim_start_matches("json"));
    [text, inside].into_iter().find_map(|own| serde_json::from_str(own).ok()).or_else(|| {
        let rest = &inside[inside.find(['{', '['])?..];
        serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()
    })
}

/// With its keys in order, and `1.0` as `1`.
fn plain_json(json: Value) -> Value {
    match json {
        Value::Array(list) => list.into_iter().map(plain_json).collect(),
        Value::Object(mut table) => {
            table.sort_keys();
            table.into_iter().map(|(key, own)| (key, plain_json(own))).collect()
        }
        Value::Number(ref number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(real) if real.fract() == 0.0 && real.abs() < 1e15 => (real as i64).into(),
            _ => json,
        },
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use proptest::sample::select;

    use super::*;

    #[test]
    fn the_last_number_is_read_as_a_number() {
        for (text, expected) in [
            ("So she makes $18.00.", Some("18")),
            ("16-3", Some("3")),
            ("(16)-3", Some("3")),
            ("it is -3", Some("-3")),
            ("a loss: −$1,200", Some("-1200")),
            ("1,234,567.50 in all...", Some("1234567.5")),
            ("about .5", Some("0.5")),
            ("-.5", Some("-0.5")),
            ("it is -$.50", Some("-0.5")),
            ("3-.5", Some("0.5")),
            ("wait...5", Some("5")),
            ("3/4", Some("0.75")),
            ("1.2e3", Some("1200")),
            ("-0.0", Some("0")),
            ("9007199254740993", Some("9007199254740993")),
            ("<think>7</think>8", Some("8")),
            ("<think>7", None),
            ("Well. <think>7", None),
            ("<think>7</think>8, or <think>9", None),
            (r"\boxed{\frac{1}{2}}", Some("0.5")),
            (r"$-\dfrac{3}{4}$", Some("-0.75")),
            (r"\frac14", Some("0.25")),
            ("3 / 2", Some("1.5")),
            ("1{,}000", Some("1000")),
            (r"10,\!000", Some("10000")),
            ("–5", Some("-5")),
            ("2^3 is 8", Some("8")),
            (r"1\frac{1}{2}", None),
            (r"\frac{x}{2}", None),
            (r"2\sqrt{3}", None),
            (r"2\pi", None),
            ("1 1/2", None),
            ("1 000", None),
            ("3:30", None),
            ("12 m^2", None),
            ("#DIV/0!", None),
            ("2,5", None),
            ("1/0", None),
            ("no idea...", None),
        ] {
            assert_eq!(Matcher::Number.answer(text).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn json_is_equal_whatever_its_spelling_and_a_broken_one_is_not_searched() {
        let expected = Matcher::Json.expected(r#"{"a": [1, 2.5], "b": null}"#).ok();
        for (text, is_right) in [
            ("```json\n{\"b\":null,\"a\":[1.0,2.5]}\n```", true),
            ("Here: {\"a\":[1,2.5],\"b\":null}. Done", true),
            ("{\"a\":[2.5,1],\"b\":null}", false),
            ("{\"x\": {\"a\":[1,2.5],\"b\":null}", false),
        ] {
            assert_eq!(Matcher::Json.answer(text) == expected, is_right, "{text}");
        }
    }

    #[test]
    fn a_pattern_reads_a_solution_and_a_bare_truth_alike() {
        let matcher = Matcher::Pattern(Regex::new("#### (.+)").unwrap());
        for (text, truth, is_right) in [
            ("#### 18.0\n#### 2", "so\n#### 18", true),
            ("#### 1,000", "1000", true),
            ("#### $5.", "5", true),
            ("#### 007", "7", false),
            ("18", "18", false),
        ] {
            assert_eq!(matcher.answer(text) == matcher.expected(truth).ok(), is_right, "{text}");
        }
    }

    #[test]
    fn a_truth_in_which_a_pattern_finds_several_answers_is_refused() {
        for (pattern, truth) in [("([A-D])", "Answer: B"), (r"(\w+)", "New York")] {
            assert!(Matcher::Pattern(Regex::new(pattern).unwrap()).expected(truth).is_err());
        }
    }

    proptest! {
        #![proptest_config(crate::stats::seeded(300))]

        #[test]
        fn any_number_is_found_after_any_words(
            cents in -99_999_999..99_999_999_i64,
            before in select(&["", "1 + 2 = ", "é: ", "**"][..]),
            after in select(&["", ".", " €", "**", "...\n"][..]),
            noise in "\\PC{0,12}",
        ) {
            let value = cents as f64 / 100.0;

            assert_eq!(Matcher::Number.answer(&format!("{before}{value:.2}{after}")), Some(value.to_string()));
            let _ = [Matcher::Number.answer(&noise), Matcher::Json.answer(&noise), Some(number_or_text(&noise))];
        }
    }
}
