//! Renders a model's chat template as transformers does. Start at [`render`].

use std::fmt::Write as _;
use std::io;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use chrono::NaiveDate;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind, Value};
use minijinja_contrib::pycompat;
use regex::Regex;
use serde::Serialize;
use serde_json::json;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use crate::input::corpus::Message;
use crate::value::Table;

/// Templates get no clock, so that the prompt is the same tomorrow. This is the date on which
/// Llama 3's templates fall back.
const TODAY: Option<NaiveDate> = NaiveDate::from_ymd_opt(2024, 7, 26);

/// Writes a chat, up to where the assistant answers. `special_tokens` has texts by names such as `bos_token`.
pub fn render(template: &str, special_tokens: &Table, messages: &[Message]) -> Result<String> {
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
    let mut environment = Environment::new();
    environment.set_syntax(syntax);
    environment.set_fuel(Some(10_000_000));
    environment.set_unknown_method_callback(pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    environment.add_function("strftime_now", strftime_now);
    environment.add_filter("tojson", tojson);

    let mut variables = json!({
        "messages": messages,
        "add_generation_prompt": true,
        "tools": null,
        "documents": null,
        "bos_token": "",
        "eos_token": "",
    });
    for (name, text) in special_tokens {
        variables[name] = text.clone();
    }
    let rendered =
        environment.render_str(&without_generation_tags(template), Value::from(Serde(variables)));
    rendered.context("the model's chat template failed")
}

/// `{% generation %}` only marks the assistant's text for training, so any plain block will do.
fn without_generation_tags(template: &str) -> String {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("the pattern is valid")
    });
    TAG.replace_all(template, "${1}with${2}").into()
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let midnight = TODAY.unwrap_or_default().and_time(Default::default());
    let mut text = String::new();
    write!(text, "{}", midnight.format(format))
        .map_err(|_| invalid(format!("`{format}` is no format of a date")))?;
    Ok(text)
}

/// This is Python's `json.dumps`, which escapes no HTML.
fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let mut json = serde_json::to_value(value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(invalid("`ensure_ascii` is not implemented"));
    }
    let indent = options.get::<Option<usize>>("indent")?;
    options.assert_all_used()?;
    match indent {
        Some(width) => write_json(&json, PrettyFormatter::with_indent(&b" ".repeat(width.min(64)))),
        None => write_json(&json, Spaced),
    }
}

fn write_json(json: &serde_json::Value, formatter: impl Formatter) -> Result<String, Error> {
    let mut bytes = Vec::new();
    json.serialize(&mut Serializer::with_formatter(&mut bytes, formatter)).map_err(invalid)?;
    String::from_utf8(bytes).map_err(invalid)
}

/// Writes one line, with a space after each comma and colon.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b": ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected texts are those of Python's `json.dumps` and `strftime`.
    #[test]
    fn templates_get_what_transformers_gives_them() {
        let tokens = Table::from_iter([("pad_token".into(), "<pad>".into())]);
        for (template, expected) in [
            ("{{ messages | tojson }}", r#"[{"role": "user", "content": "2 < 3, Zoë's"}]"#),
            (
                "{{ {'b': 1, 'a': [2]} | tojson(indent=1, sort_keys=true) }}",
                "{\n \"a\": [\n  2\n ],\n \"b\": 1\n}",
            ),
            ("a {%- generation -%} b {% endgeneration %}\nc", "ab c"),
            ("{{ strftime_now('%d %b %Y, %A') }}", "26 Jul 2024, Friday"),
            ("{{ pad_token }}{{ documents is none }}", "<pad>True"),
        ] {
            assert_eq!(
                render(template, &tokens, &[Message::of_user("2 < 3, Zoë's")]).unwrap(),
                expected
            );
        }
    }
}
