//! `{{ axis }}` in a spec's strings. Only a bare name is a placeholder: `{{ 7*7 }}` is text.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::value::{Axes, axis_text};

/// A backslash before the braces makes them text.
pub const PATTERN: &str = r"(\\?)\{\{ *([A-Za-z_][A-Za-z0-9_-]*) *\}\}";

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(PATTERN).expect("the pattern is valid"));

pub fn names(text: &str) -> impl Iterator<Item = &str> {
    PLACEHOLDER
        .captures_iter(text)
        .map(|found| found.extract())
        .filter(|(_, [escape, _])| escape.is_empty())
        .map(|(_, [_, name])| name)
}

/// The same text, as a spec must write it.
pub fn escape(text: &str) -> String {
    PLACEHOLDER.replace_all(text, r"\$0").into_owned()
}

pub fn uses(value: &Value, axis: &str) -> bool {
    match value {
        Value::String(text) => names(text).any(|name| name == axis),
        Value::Array(list) => list.iter().any(|item| uses(item, axis)),
        Value::Object(table) => table.values().any(|item| uses(item, axis)),
        _ => false,
    }
}

/// Fills every placeholder. A string that is nothing else takes the axis value's type.
pub fn fill(value: &Value, axes: &Axes) -> Value {
    match value {
        Value::String(text) if text.contains("{{") => {
            let whole =
                PLACEHOLDER.captures(text).filter(|found| found[0] == *text && found[1].is_empty());
            whole
                .and_then(|found| axes.get(&found[2]).cloned())
                .unwrap_or_else(|| fill_text(text, axes).into())
        }
        Value::Array(list) => list.iter().map(|item| fill(item, axes)).collect(),
        Value::Object(table) => {
            table.iter().map(|(name, item)| (name.clone(), fill(item, axes))).collect()
        }
        plain => plain.clone(),
    }
}

pub fn fill_text(text: &str, axes: &Axes) -> String {
    let replace = |found: &Captures| match axes.get(&found[2]) {
        Some(value) if found[1].is_empty() => axis_text(value),
        _ => found[0][found[1].len()..].into(),
    };
    PLACEHOLDER.replace_all(text, replace).into_owned()
}
