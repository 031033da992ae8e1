//! Mends the two things that Python's `json` writes and the standard does not allow.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Replaces each bare `NaN` and `Infinity` with what `standard_form` makes of it. Inside strings
/// they stay as they are.
pub fn replace_non_finite(text: &str, standard_form: fn(&str) -> String) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#).expect("the pattern is valid")
    });
    let replaced = TOKEN.replace_all(text, |found: &Captures| match found.get(1) {
        Some(bare) => standard_form(bare.as_str()),
        None => found[0].into(),
    });
    replaced.into()
}

/// Replaces each escaped half of a surrogate pair that lacks its other half with U+FFFD, as
/// tiktoken does. Such halves come from text that was cut in the middle of an emoji.
pub fn replace_lone_surrogates(text: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.")
            .expect("the pattern is valid")
    });
    let replaced = ESCAPE.replace_all(text, |found: &Captures| match found.get(1) {
        Some(_) => r"\ufffd".to_owned(),
        None => found[0].into(),
    });
    replaced.into()
}
