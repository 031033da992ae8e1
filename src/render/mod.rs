//! A report to text, through the templates in `templates/`. Start at [`render`].
//!
//! Everything here is a function of the [`Report`] alone, so a saved one renders the same later.

pub mod format;
mod headline;
mod table;
mod tables;
mod view;

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};

use crate::files;
use crate::report::{Report, Verdict};
use view::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Md,
    Json,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Md => "md",
            Self::Json => "json",
        }
    }

    fn template(self) -> &'static str {
        match self {
            Self::Md => include_str!("../../templates/report.md.j2"),
            Self::Json => include_str!("../../templates/report.json.j2"),
        }
    }
}

pub fn render(report: &Report, format: Format) -> Result<String> {
    let variables =
        context! { report => Value::from(Serde(report)), ..Value::from(Serde(View::of(report))) };
    Ok(environment(format)?.render_str(format.template(), variables)?)
}

fn environment(format: Format) -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build()?,
    );
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    // Whatever a template prints is escaped for its format, unless a filter vouched for it.
    environment.set_formatter(move |output, _, value| {
        let text = if value.is_none() { String::new() } else { value.to_string() };
        let text =
            if format == Format::Md && !value.is_safe() { format::markdown(&text) } else { text };
        Ok(output.write_str(&text)?)
    });
    environment.add_filter("number", format::number);
    environment.add_filter("fenced", |text: &str| Value::from_safe_string(format::fenced(text)));
    environment.add_filter("json", |value: Value| {
        let json = files::to_json(&value).map_err(|cause| {
            minijinja::Error::new(minijinja::ErrorKind::BadSerialization, cause.to_string())
        });
        json.map(|text| Value::from_safe_string(text.trim_end().into()))
    });
    Ok(environment)
}

/// The answer, the main table, whatever did not pass, and the verdict.
pub fn terminal(report: &Report) -> String {
    let view = View::of(report);
    let mut parts = vec![view.headline];
    let outputs = view
        .tables
        .iter()
        .skip(1)
        .filter(|table| table.title == "Outputs" && table.rows.len() <= 4);
    parts.extend(
        view.tables
            .first()
            .into_iter()
            .chain(outputs)
            .map(|table| format!("{}\n{}", table.plain(), table.note).trim_end().into()),
    );
    let indented = |text: &str| text.replace('\n', "\n  ");
    parts.extend(view.problems.iter().map(|problem| {
        format!("{} {}: {}", problem.status, problem.cells.join(", "), indented(&problem.reason))
    }));
    let shown = report
        .checks
        .iter()
        .filter(|check| check.verdict != Verdict::Pass || report.checks.len() <= 12);
    let checks = shown.map(|check| {
        format!("{} {} {}: {}", check.verdict, check.kind, check.cell, indented(&check.message))
    });
    parts.push(checks.collect::<Vec<_>>().join("\n"));
    parts.push(view.outcome);
    parts.retain(|part| !part.is_empty());
    format::printable(&parts.join("\n\n")) + "\n"
}
