//! What templates get beside the report itself: its sentences and tables. Start at [`View`].

use bytesize::ByteSize;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::{decision, revisions, search};
use crate::machine::Machine;
use crate::report::{Cell, Check, Report, Status, Verdict};
use crate::table::{Builder, Role, Table};
use crate::task;
use crate::text::{self, count};
use crate::value::Metric;

#[derive(Serialize)]
pub struct View {
    pub headline: String,
    pub verdict: Verdict,
    /// The verdict and its counts, in one line.
    pub outcome: String,
    /// Under `[choose]`: the lines of a spec that run each choice.
    pub pins: Vec<String>,
    /// Under `[choose]`, that is the table of candidates.
    pub decision: Option<Table>,
    /// Under `--base`: each model before and after, and how the rules have changed.
    pub revisions: Option<Table>,
    pub rule_changes: Vec<String>,
    /// A sentence for each doubt, and one for each remark.
    pub doubts: Vec<String>,
    pub remarks: Vec<String>,
    pub tables: Vec<Table>,
    /// Every check; and then those that did not pass, apart from those that did.
    pub checks: Option<Table>,
    pub open_checks: Option<Table>,
    pub passed_checks: Option<Table>,
    /// Skipped and failed cells, those with one reason together.
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
    /// The machine, as names and values.
    pub facts: Vec<Fact>,
}

/// A name and its value.
pub type Fact = (&'static str, String);

#[derive(Serialize)]
pub struct Problem {
    pub status: Status,
    pub cells: Vec<String>,
    pub reason: String,
}

impl View {
    pub fn of(report: &Report) -> Self {
        let (metrics, seconds) = task::TaskInfo::of(report)
            .map(|task| (task.quality_metrics, task.second_qualities))
            .unwrap_or_default();
        let (passed, open) = report.checks.iter().partition(|check| check.finding.passed());
        Self {
            headline: super::headline::headline(report),
            outcome: outcome(report),
            verdict: report.verdict,
            pins: search::pins(report),
            decision: search::table(report).or_else(|| decision::table(report, metrics, seconds)),
            revisions: revisions::table(report, metrics),
            rule_changes: revisions::rule_changes(report),
            doubts: report.doubts.iter().map(ToString::to_string).collect(),
            remarks: report.remarks().cloned().collect(),
            tables: tables(report, metrics),
            checks: checks("Checks", report.checks.iter().collect()),
            open_checks: checks("Checks that did not pass", open),
            passed_checks: checks("Checks that passed", passed),
            problems: problems(&report.cells),
            notes: notes(report),
            facts: facts(report),
        }
    }
}

fn tables(report: &Report, quality_metrics: &[Metric]) -> Vec<Table> {
    let mut tables = task::find(&report.task).map(|task| task.tables(report)).unwrap_or_default();
    if report.verify {
        tables.retain(|table| table.role != Role::Speed);
    }
    let after_the_first = tables.len().min(1);
    tables.splice(
        after_the_first..after_the_first,
        decision::quality_tables(report, quality_metrics),
    );
    search::reasons(report).into_iter().chain(tables).flat_map(Table::fitted).collect()
}

fn outcome(report: &Report) -> String {
    let statuses = report.cells.iter().map(Cell::status).collect_vec();
    let verdicts = report.checks.iter().map(|check| check.finding.verdict).collect_vec();
    let cell_words = [(Status::Ok, "ok"), (Status::Failed, "failed"), (Status::Skipped, "skipped")];
    let check_words = [
        (Verdict::Pass, "passed"),
        (Verdict::Fail, "failed"),
        (Verdict::Inconclusive, "inconclusive"),
        (Verdict::Skipped, "skipped"),
    ];
    let mut parts =
        vec![tally("cell", &statuses, &cell_words), tally("check", &verdicts, &check_words)];
    if report.verdict == Verdict::Unchecked && report.checks.is_empty() {
        parts.push("no check was made".into());
    }
    if !report.complete {
        parts.push("the run is incomplete".into());
    }
    parts.retain(|part| !part.is_empty());
    format!("{}: {}", report.verdict, parts.join("; "))
}

/// Such as `3 cells ok, 1 failed`.
fn tally<T: PartialEq>(noun: &str, states: &[T], words: &[(T, &str)]) -> String {
    let mut parts = Vec::new();
    for (state, word) in words {
        match states.iter().filter(|other| *other == state).count() {
            0 => {}
            number if parts.is_empty() => parts.push(format!("{} {word}", count(number, noun))),
            number => parts.push(format!("{number} {word}")),
        }
    }
    parts.join(", ")
}

fn checks(title: &str, mut checks: Vec<&Check>) -> Option<Table> {
    checks.sort_by_key(|check| (check.finding.passed(), std::cmp::Reverse(check.finding.verdict)));
    Builder::new(title, Role::Detail, &checks)
        .verdict(|check| check.finding.verdict)
        .text("Check", |check| Some(check.kind.name().into()))
        .text("Cell", |check| Some(check.subject.name().into()))
        .text("Finding", |check| Some(check.finding.message.clone()))
        .finish()
}

fn problems(cells: &[Cell]) -> Vec<Problem> {
    let mut problems: IndexMap<&str, Problem> = IndexMap::new();
    for cell in cells {
        let Some(reason) = cell.reason() else { continue };
        let problem = problems.entry(reason).or_insert_with(|| Problem {
            status: cell.status(),
            cells: Vec::new(),
            reason: reason.into(),
        });
        problem.cells.push(cell.label().id.clone());
    }
    problems.into_values().collect()
}

fn notes(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for cell in report.measured() {
        let model = &cell.label.model;
        if let Some(coverage) = &cell.runtime.coverage {
            let all = count(coverage.total_nodes, "node");
            let taken = coverage.nodes;
            notes.push(format!(
                "{model}: {} took {taken} of the graph's {all}",
                coverage.accelerator
            ));
        }
        notes.extend(cell.runtime.notes.iter().map(|note| format!("{model}: {note}")));
    }
    notes.into_iter().unique().collect()
}

fn facts(report: &Report) -> Vec<Fact> {
    let machine = &report.machine;
    let mut facts = hardware_facts(machine);
    facts.extend(machine.load.map(|load| ("Load at start", text::number(load))));
    let mut versions = machine.versions.iter().map(|(name, version)| format!("{name} {version}"));
    facts.push(("Versions", versions.join(", ")));
    if let Some(revision) = &report.revision {
        let changes = if revision.clean { "" } else { ", with changes" };
        facts.push(("Revision", format!("{:.7}{changes}", revision.commit)));
    }
    facts.extend(method_fact(report));
    facts
}

/// The facts that stay the same from one run to the next on one machine.
pub fn hardware_facts(machine: &Machine) -> Vec<Fact> {
    let mut facts =
        vec![("CPU", format!("{}, {}", machine.cpu, count(machine.cores, "usable core")))];
    if !machine.features.is_empty() {
        facts.push(("Vector features", machine.features.join(" ")));
    }
    facts.extend(machine.governor.clone().map(|governor| ("Governor", governor)));
    facts.extend(machine.memory_bytes.map(|bytes| ("Memory", ByteSize(bytes).to_string())));
    facts.push(("System", format!("{}, {}", machine.os, machine.arch)));
    facts
}

/// How much was measured.
pub fn method_fact(report: &Report) -> Option<Fact> {
    let cells = report.measured();
    let processes = span(cells.iter().map(|cell| cell.processes.len()), "process")?;
    let calls = span(cells.iter().flat_map(|cell| cell.samples()).map(<[f64]>::len), "timed call")?;
    let has_turns = cells.iter().flat_map(|cell| &cell.processes).any(|process| process.in_turns);
    let turns = if has_turns { "; compared cells took turns" } else { "" };
    let method =
        format!("{processes} a cell, each with {calls}{turns}; intervals are between processes");
    Some(("Method", method))
}

/// Such as `5 processes` or `5 to 20 processes`.
fn span(counts: impl Iterator<Item = usize>, noun: &str) -> Option<String> {
    let (least, most) = counts.minmax().into_option()?;
    Some(if least == most {
        count(most, noun)
    } else {
        format!("{least} to {}", count(most, noun))
    })
}
