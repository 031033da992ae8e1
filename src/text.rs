//! Numbers and users' text, as people should read them.

use itertools::Itertools;
use serde_json::Value;

use crate::stats::Interval;
use crate::value::{Real, axis_text};

/// Three significant digits, but every digit before the point.
pub fn number(value: f64) -> String {
    if !value.is_finite() || value == 0.0 {
        return value.to_string();
    }
    // 9.996 rounds up to the next magnitude, which needs one decimal fewer.
    let magnitude = (value.abs() * 1.0005).log10().floor();
    match magnitude {
        ..-5.0 | 15.0.. => format!("{value:.2e}"),
        _ => format!("{value:.*}", (2.0 - magnitude).max(0.0) as usize),
    }
}

/// Four significant digits, without trailing zeros. This is for figures inside a sentence.
pub fn short(value: f64) -> String {
    if value.abs() >= 1e4 {
        return Real(value.round()).to_string();
    }
    Real(format!("{value:.3e}").parse().unwrap_or(value)).to_string()
}

/// A share, from 0 to 1, in per cent.
pub fn percent(share: f64) -> String {
    format!("{} %", number(100.0 * share))
}

/// A number of bytes in MiB, without the unit.
pub fn mebibytes(bytes: f64) -> String {
    number(bytes / f64::from(1 << 20))
}

/// Such as `1.10–1.40`.
pub fn interval([low, high]: Interval) -> String {
    format!("{}–{}", number(low), number(high))
}

/// Whether a ratio's interval leaves open which side is greater.
pub fn includes_one(ends: Option<Interval>) -> bool {
    ends.is_some_and(|[low, high]| low <= 1.0 && 1.0 <= high)
}

/// By how many per cent two speeds can differ at most, if their ratio's interval is narrow enough
/// to call them the same. A wider one only means too few samples.
pub fn same_to_within([low, high]: Interval) -> Option<f64> {
    const WIDEST_PERCENT: f64 = 5.0;
    let percent = (100.0 * (1.0 - low).max(high - 1.0)).ceil().max(1.0);
    (percent <= WIDEST_PERCENT).then_some(percent)
}

/// A speed-up as a table shows it.
pub fn speedup(ratio: f64, ends: Option<Interval>) -> String {
    match ends {
        Some(both) if includes_one(ends) => match same_to_within(both) {
            Some(percent) => format!("the same to within {percent} % ({})", interval(both)),
            None => format!("no clear difference ({})", interval(both)),
        },
        _ => {
            let (factor, ends) = at_least_one(ratio, ends);
            let direction = if is_slower(ratio) { " slower" } else { "" };
            let ends = ends.map(|both| format!(" ({})", interval(both))).unwrap_or_default();
            format!("{}×{direction}{ends}", number(factor))
        }
    }
}

/// Whether a speed-up is below 1 by enough to show in three digits.
pub fn is_slower(ratio: f64) -> bool {
    ratio < 0.995
}

/// A speed-up and its interval; or, for a slow-down, how many times slower it is.
pub fn at_least_one(ratio: f64, ends: Option<Interval>) -> (f64, Option<Interval>) {
    if !is_slower(ratio) {
        return (ratio, ends);
    }
    (ratio.recip(), ends.map(|[low, high]| [high.recip(), low.recip()]))
}

/// The word that a spec has for a value, such as `bicubic`.
pub fn word(value: &impl serde::Serialize) -> String {
    serde_json::to_value(value).map(|value| axis_text(&value)).unwrap_or_default()
}

/// Such as `1 cell` or `3 processes`.
pub fn count(count: usize, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ if noun.ends_with('s') => format!("{count} {noun}es"),
        _ => format!("{count} {noun}s"),
    }
}

/// Such as `size=224, threads=2`.
pub fn axes<'a>(axes: impl IntoIterator<Item = (&'a String, &'a Value)>) -> String {
    axes.into_iter().map(|(name, value)| format!("{name}={}", axis_text(value))).join(", ")
}

/// Text with nothing that a terminal, or XML, would take for a command.
pub fn printable(text: &str) -> String {
    let harmless = |c: char| {
        (!c.is_control() || c == '\n' || c == '\t')
            && !matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FFFE}' | '\u{FFFF}')
    };
    text.replace("\r\n", "\n")
        .chars()
        .map(|c| if harmless(c) { c } else { char::REPLACEMENT_CHARACTER })
        .collect()
}

/// Text that stays text anywhere in Markdown, a table's cell included, and mentions nobody.
pub fn markdown(text: &str) -> String {
    let chars: Vec<char> = printable(text.trim()).chars().collect();
    let mut escaped = String::new();
    for (at, &c) in chars.iter().enumerate() {
        let before = &chars[..at];
        let after = chars.get(at + 1);
        let in_word = || {
            before.last().is_some_and(|c| c.is_alphanumeric())
                && after.is_some_and(|c| c.is_alphanumeric())
        };
        let ends_marker = || after.is_none_or(|c| c.is_whitespace());
        match c {
            '\n' => escaped.push_str("<br>"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '_' if in_word() => escaped.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => escaped.extend(['\\', c]),
            // At the start of a line these would open a list or underline a heading.
            '-' | '+' | '=' if at == 0 && !after.is_some_and(char::is_ascii_digit) => {
                escaped.extend(['\\', c])
            }
            '.' | ')' if at > 0 && ends_marker() && before.iter().all(char::is_ascii_digit) => {
                escaped.extend(['\\', c])
            }
            _ => escaped.push(c),
        }
        if opens_reference(&chars[..=at], after) {
            escaped.push_str("<!---->");
        }
    }
    escaped
}

/// Whether GitHub would read on from here as `@name`, `#123`, `GH-123` or an address of its own,
/// and tell someone of it. It looks after escapes are undone, so only a comment parts the two.
fn opens_reference(so_far: &[char], next: Option<&char>) -> bool {
    let Some(next) = next else { return false };
    match so_far {
        [.., before, '@'] if before.is_ascii_alphanumeric() => false,
        [.., '@'] => next.is_ascii_alphanumeric(),
        [.., '#'] | [.., 'G' | 'g', 'H' | 'h', '-'] => next.is_ascii_digit(),
        [.., 'g', 'i', 't', 'h', 'u', 'b', '.', 'c', 'o', 'm'] => *next == '/',
        _ => false,
    }
}

/// A Markdown code block whose fence the text cannot close.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}", printable(text).trim_end())
}

/// Text that stays text in HTML or XML, an attribute included.
pub fn xml(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
        ('\'', "&#39;"),
        ('\n', "&#10;"),
    ];
    entities.iter().fold(printable(text), |text, (plain, entity)| text.replace(*plain, entity))
}

/// One field, which no spreadsheet takes for a formula.
pub fn csv(text: &str) -> String {
    let text = printable(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with('\t') {
        "'"
    } else {
        ""
    };
    if text.contains([',', ';', '"', '\n', '\t']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

/// At most `most` characters, with the middle left out: ids differ at both ends.
pub fn clipped(text: &str, most: usize) -> String {
    let chars: Vec<char> = text.chars().collect();
    if chars.len() <= most {
        return text.into();
    }
    chars[..most / 2]
        .iter()
        .chain(&['…'])
        .chain(&chars[chars.len() - most.saturating_sub(1) / 2..])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_figure_has_four_digits_or_all_before_the_point() {
        assert_eq!([1.234_56, 9999.4, 12_345.6].map(short), ["1.235", "9999", "12346"]);
    }
}
