//! `runner history`: one report's versions, as a trend for each cell.

use anyhow::Result;
use itertools::Itertools;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::Template;
use super::comparison::{DOUBTED_NOTE, SpeedChange, TEMPLATE};
use super::decision::{interval_text, value_text};
use crate::git::FileVersion;
use crate::report::decision::WorstChecks;
use crate::report::{Cell, MeasuredCell, OpenDoubts, Report};
use crate::table::{Builder, Role, Table};
use crate::task;
use crate::text::{self, count};
use crate::value::Metric;

/// One cell in one version of the report.
struct Entry<'a> {
    version: &'a FileVersion,
    report: &'a Report,
    cell: &'a Cell,
    /// The same cell in the latest earlier version that measured it.
    before: Option<(&'a Report, &'a MeasuredCell)>,
}

impl Entry<'_> {
    fn timed(&self) -> Option<&MeasuredCell> {
        self.cell.measured().filter(|_| !self.report.verify)
    }

    fn speed_change(&self) -> Option<SpeedChange<'_>> {
        let (report, before) = self.before.filter(|(report, _)| !report.verify)?;
        let doubts = [report, self.report].map(|report| OpenDoubts::among(&report.doubts));
        SpeedChange::of([before, self.timed()?], &doubts)
    }

    fn change(&self) -> Option<String> {
        let (report, _) = self.before?;
        let mark = if report.platform == self.report.platform { "" } else { " ‡" };
        Some(self.speed_change()?.text() + mark)
    }

    fn output(&self) -> Option<String> {
        let Some(cell) = self.cell.measured() else { return Some(self.cell.status().to_string()) };
        let (_, before) = self.before?;
        Some(if before.output == cell.output { "same" } else { "changed" }.into())
    }
}

/// `versions` has the oldest first, and at least one.
pub fn history(versions: &[(FileVersion, Report)]) -> Result<String> {
    let newest_first = versions.iter().rev().flat_map(|(_, report)| &report.cells);
    let ids = newest_first.map(|cell| &cell.label().id).unique();
    let tables = ids.filter_map(|id| trend(id, versions)).collect_vec();
    let mut cautions =
        vec!["Each run met the machine at another moment, and no interval counts that."];
    if !versions.iter().map(|(_, report)| &report.platform).all_equal() {
        cautions.push("‡ marks a change from a run on an unlike machine.");
    }
    let variables = context! {
        name => versions.last().map(|(_, report)| report.name.as_str()),
        headline => format!("{}, the oldest first.", count(versions.len(), "committed version")),
        cautions => cautions,
        tables => Value::from(Serde(tables)),
    };
    Template::built_in("md", TEMPLATE).render(&variables)
}

fn trend(id: &str, versions: &[(FileVersion, Report)]) -> Option<Table> {
    let mut entries = Vec::new();
    let mut before = None;
    for (version, report) in versions {
        if let Some(cell) = report.cells.iter().find(|cell| cell.label().id == id) {
            entries.push(Entry { version, report, cell, before });
            before = cell.measured().map(|cell| (report, cell)).or(before);
        }
    }
    let task = task::TaskInfo::of(entries.last()?.report)?;
    let unit = task.throughput.unit;
    let has_doubt = entries.iter().filter_map(Entry::speed_change).any(|change| change.is_doubted);
    let mut table = Builder::new(id, Role::Detail, &entries)
        .text("Commit", |entry| Some(format!("{:.7}", entry.version.commit)))
        .text("Date", |entry| Some(entry.version.date.clone()))
        .verdict(|entry| WorstChecks::of(entry.report).with_status(entry.cell))
        .number("Mean ms", |entry| Some(entry.timed()?.latency_ms.mean))
        .number(unit, |entry| Some(entry.timed()?.throughput).filter(|rate| !rate.is_nan()))
        .figure("Over the one before", Entry::change);
    for metric in task.quality_metrics {
        table = table.figure(metric.unit, |entry| {
            let quality = entry.cell.measured()?.quality.get(metric.name)?;
            let ends = interval_text(quality).map(|ends| format!(" ({ends})"));
            Some(value_text(quality) + &ends.unwrap_or_default())
        });
    }
    table
        .figure("Memory MiB", |entry| {
            entry.timed()?.metric(Metric::PEAK_MEMORY).map(text::mebibytes)
        })
        .text("Output", Entry::output)
        .text("Subject", |entry| Some(text::clipped(&entry.version.subject, 60)))
        .note_if(has_doubt, DOUBTED_NOTE)
        .finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::examples;

    #[test]
    fn a_speed_up_on_other_work_is_marked() {
        let versions = [(8.0, "long"), (4.0, "long"), (1.0, "short")].map(|(ms, work)| {
            let mut cell = examples::measured("a", &[ms, ms]);
            cell.work.insert("the input".into(), work.into());
            let [commit, date, subject] = ["0000000", "2020-01-01", "change"].map(String::from);
            (FileVersion { commit, date, subject, path: String::new() }, examples::report([cell]))
        });

        let shown = history(&versions).unwrap();

        assert!(shown.contains("| 2.00× (2.00–2.00) |"), "{shown}");
        assert!(shown.contains("| 4.00× (4.00–4.00) ? |"), "{shown}");
    }
}
