//! How a file shows that `runner` wrote it, and so may replace or remove it. Start at [`is_ours`].
//!
//! Markdown, HTML, XML and SVG end with a comment. JSON and CSV have no comments, and are known by
//! the fields that they open with. A template's output can be anything; `set` keeps a list of those.

use std::sync::LazyLock;

use regex::Regex;

const OPENING: &str = "<!-- Written by runner as ";

/// The ending is in it, so that a copy under another name is the user's.
fn mark(ending: &str) -> String {
    format!("{OPENING}<name>.{ending}; its next run replaces this file. -->")
}

fn takes_a_comment(ending: &str) -> bool {
    matches!(ending.rsplit('.').next(), Some("md" | "html" | "xml" | "svg"))
}

/// Whether a file with this ending could be one of the built-in ones.
pub fn is_possible(ending: &str) -> bool {
    takes_a_comment(ending) || LAYOUTS.iter().any(|(endings, _)| endings.is_match(ending))
}

/// The text of a built-in file as it is written.
pub fn marked(ending: &str, text: &str) -> String {
    if takes_a_comment(ending) { format!("{text}\n{}\n", mark(ending)) } else { text.into() }
}

/// Whether `runner` wrote this text to a file with this ending. A merge conflict in it, or another
/// system's line ends, do not make it the user's.
pub fn is_ours(ending: &str, text: &str) -> bool {
    if takes_a_comment(ending) && text.contains(OPENING) {
        return text.trim_end().ends_with(&mark(ending));
    }
    let is_conflict =
        |line: &&str| ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|sign| line.starts_with(sign));
    let text: Vec<&str> = text.lines().filter(|line| !is_conflict(line)).collect();
    let text = text.join("\n");
    let has_layout = LAYOUTS
        .iter()
        .any(|(endings, layout)| endings.is_match(ending) && layout.is_match(text.trim_end()));
    has_layout || (ending == "json" && has_fields_of_a_report(&text))
}

/// A formatter may have sorted them.
fn has_fields_of_a_report(text: &str) -> bool {
    let fields = ["format", "task", "verdict", "machine", "cells", "checks"];
    let value = serde_json::from_str::<serde_json::Value>(text);
    value.is_ok_and(|value| fields.iter().all(|field| value.get(field).is_some()))
}

/// Endings, and the layout of a file that has no comment to mark it.
static LAYOUTS: LazyLock<Vec<(Regex, Regex)>> = LazyLock::new(|| {
    let of_data = [
        ("json", r#"\A\{\s*"format": \d+,\s*"name": ".*",\s*"task": ".*",\s*"(verdict|pairs)": "#),
        (r"trace\.json", r#"(?s)\A\{"traceEvents":\[.*\],"displayTimeUnit":"ms"\}\z"#),
        // Every cell's id has its threads.
        (r"bencher\.json", r#"\A\{(\}\z|\s*".*/threads=\d+.*": \{)"#),
        (r"(smaller|bigger)\.json", r#"\A\[(\]\z|\s*\{\s*"name": ".*/threads=\d+)"#),
        ("csv", r"\Aid,model,input,(.*,)?status,processes,.*,checks,platform,reason"),
    ];
    // Files that were stored before there was a mark.
    let unmarked = [
        ("md", r"\A(# .*\n)+\n\*\*.*\*\*\n(?s:.*)\n## Machine\n\n- CPU: .*(\n- [A-Za-z ]+: .*)+\z"),
        ("md", r"\A# .*, explained\n\n\*\*.*\*\*(\z|\n\n## )"),
        (
            r"comment\.md",
            r"\A### .*: [a-z]+\n\n\*\*.*\*\*\n(\n\|(?s:.*))?\nVerdict [a-z]+: \d+ (cell|check)",
        ),
        ("html", r#"(?s)\A<!doctype html>\n.*\n\.timelines \{.*\n<p class="answer">.*</html>\z"#),
        (
            r"junit\.xml",
            r"(?s)\A<\?xml[^>]*>\n<testsuites>\n  <testsuite name=.*\n    <system-out>[^\n]*</system-out>\n  </testsuite>\n</testsuites>\z",
        ),
        (
            r"(throughput|latency|load|quality|prefill|decoding|layers-\d+|time-\d+)\.svg",
            r#"\A<svg xmlns="[^"]*" class="chart" role="img" .*\n<title>.*\n<style>\.chart\{--ink:"#,
        ),
    ];
    let regex = |pattern: &str| Regex::new(pattern).expect("the pattern is valid");
    let all = of_data.into_iter().chain(unmarked);
    all.map(|(endings, layout)| (regex(&format!("^{endings}$")), regex(layout))).collect()
});
