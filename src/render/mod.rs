//! A report to text, through the templates in `templates/` or a user's. Start at [`Renderer`].
//!
//! Everything here is a function of the [`Report`] alone, so a saved one renders the same later.

mod charts;
mod comparison;
mod decision;
pub mod explanation;
mod headline;
mod history;
mod revisions;
mod search;
mod sheet;
mod template;
mod trackers;
mod view;

use anyhow::Result;
use itertools::Itertools;
use minijinja::value::Serde;
use minijinja::{Value, context};
use serde_json::json;

use crate::report::{Check, Report};
use crate::table::{Role, Table};
use crate::text;
use charts::Chart;
pub use comparison::comparison;
pub use history::history;
pub use template::{Faulty, Template};
use view::View;

const COMMENT: &str = include_str!("../../templates/report.comment.md.j2");

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Md,
    Json,
    Html,
    Csv,
    Junit,
    Comment,
    Bencher,
    GithubBenchmark,
}

impl Format {
    /// The ending of its first file.
    pub fn ending(self) -> &'static str {
        self.endings()[0]
    }

    /// Those of all its files, but for charts.
    pub fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Md => &["md"],
            Self::Json => &["json"],
            Self::Html => &["html"],
            Self::Csv => &["csv"],
            Self::Junit => &["junit.xml"],
            Self::Comment => &["comment.md"],
            Self::Bencher => &["bencher.json"],
            Self::GithubBenchmark => &["smaller.json", "bigger.json"],
        }
    }

    /// Whether it feeds a history of figures, which must never get an earlier run's again.
    pub fn is_of_a_tracker(self) -> bool {
        matches!(self, Self::Bencher | Self::GithubBenchmark)
    }

    fn template(self) -> Option<Template> {
        let source = match self {
            Self::Md => concat!(
                include_str!("../../templates/parts.md.j2"),
                include_str!("../../templates/report.md.j2")
            ),
            Self::Json => include_str!("../../templates/report.json.j2"),
            Self::Html => concat!(
                include_str!("../../templates/parts.html.j2"),
                include_str!("../../templates/report.html.j2")
            ),
            Self::Csv => include_str!("../../templates/report.csv.j2"),
            Self::Junit => include_str!("../../templates/report.junit.xml.j2"),
            Self::Comment => COMMENT,
            Self::Bencher | Self::GithubBenchmark => return None,
        };
        Some(Template::built_in(self.ending(), source))
    }
}

/// Gives files, each as its name and its text.
pub struct Renderer<'a> {
    report: &'a Report,
    stem: &'a str,
    charts: Vec<Chart>,
    variables: Value,
}

impl<'a> Renderer<'a> {
    pub fn new(report: &'a Report, stem: &'a str) -> Self {
        let charts = charts::charts(report, stem);
        let variables = context! {
            report => Value::from(Serde(report)),
            charts => Value::from(Serde(&charts)),
            timelines => Value::from(Serde(charts::timelines(report))),
            sheet => Value::from(Serde(sheet::sheet(report))),
            ..Value::from(Serde(View::of(report)))
        };
        Self { report, stem, charts, variables }
    }

    pub fn file(&self, template: &Template) -> Result<(String, String)> {
        Ok((format!("{}.{}", self.stem, template.ending()), template.render(&self.variables)?))
    }

    /// Markdown comes with the charts that it links to.
    pub fn files(&self, format: Format) -> Result<Vec<(String, String)>> {
        let Some(template) = format.template() else {
            let values = match format {
                Format::Bencher => vec![trackers::bencher(self.report)],
                _ => trackers::github_benchmark(self.report).into(),
            };
            let names = format.endings().iter().map(|ending| format!("{}.{ending}", self.stem));
            return Ok(names
                .zip(values)
                .map(|(name, value)| (name, format!("{value:#}\n")))
                .collect());
        };
        let mut files = vec![self.file(&template)?];
        if format == Format::Md {
            files.extend(self.charts.iter().map(|chart| (chart.file.clone(), chart.svg.clone())));
        }
        Ok(files)
    }
}

/// All that the Python package shows of a run, so that it works out nothing itself.
pub fn for_python(report: &Report) -> Result<String> {
    let variables = context! {
        report => Value::from(Serde(report)),
        ..Value::from(Serde(View::of(report)))
    };
    let markdown = Template::built_in(Format::Comment.ending(), COMMENT).render(&variables)?;
    Ok(json!({ "report": report, "sheet": sheet::sheet(report), "markdown": markdown }).to_string())
}

/// The answer, the decision, the main table, whatever did not pass, and the verdict.
pub fn terminal(report: &Report) -> String {
    /// With more checks than this, those that passed are left to the report's files.
    const MOST_CHECKS: usize = 4;

    let view = View::of(report);
    let mut parts = vec![view.headline];
    let brief = view.tables.iter().skip(1).filter(|table| is_brief(table));
    let opening = view.revisions.iter().chain(&view.decision).take(1);
    let of_cells =
        view.tables.first().into_iter().chain(brief).filter(|_| report.searches.is_empty());
    parts.extend(view.pins.iter().cloned());
    for table in opening.chain(of_cells) {
        parts.push(format!("{}\n{}", table.plain(), table.note).trim_end().into());
    }
    for problem in &view.problems {
        let cells = problem.cells.join(", ");
        parts.push(format!("{} {cells}: {}", problem.status, indented(&problem.reason)));
    }
    let shows_all = report.checks.len() <= MOST_CHECKS;
    let shown = report.checks.iter().filter(|check| shows_all || !check.finding.passed());
    parts.push(shown.map(check_line).join("\n"));
    parts.push(view.outcome);
    parts.retain(|part| !part.is_empty());
    text::printable(&parts.join("\n\n")) + "\n"
}

fn is_brief(table: &Table) -> bool {
    table.role == Role::Outputs && table.rows.len() <= 4
}

fn check_line(Check { kind, subject, finding, .. }: &Check) -> String {
    let head = format!("{} {} {}", finding.verdict, kind.name(), subject.name());
    format!("{}: {}", head.trim_end(), indented(&finding.message))
}

fn indented(message: &str) -> String {
    message.replace('\n', "\n  ")
}
