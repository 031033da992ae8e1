//! What templates get beside the report itself: its sentences and tables. Start at [`View`].

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::format::{self, count};
use super::table::{Builder, Table};
use crate::report::{Cell, Check, Report, Status, Verdict};

#[derive(Serialize)]
pub struct View {
    pub headline: String,
    /// The verdict and its counts, in one line.
    pub outcome: String,
    pub tables: Vec<Table>,
    pub checks: Option<Table>,
    /// Skipped and failed cells, those with one reason together.
    pub problems: Vec<Problem>,
    pub notes: Vec<String>,
    /// The machine, as names and values.
    pub facts: Vec<(&'static str, String)>,
}

#[derive(Serialize)]
pub struct Problem {
    pub status: Status,
    pub cells: Vec<String>,
    pub reason: String,
}

impl View {
    pub fn of(report: &Report) -> Self {
        Self {
            headline: super::headline::headline(report),
            outcome: outcome(report),
            tables: super::tables::tables(report),
            checks: checks(&report.checks),
            problems: problems(&report.cells),
            notes: notes(&report.cells),
            facts: facts(report),
        }
    }
}

fn outcome(report: &Report) -> String {
    let tally = |noun: &str, counts: &[(usize, &str)]| {
        let parts = counts.iter().filter(|(number, _)| *number > 0).enumerate();
        let parts = parts.map(|(at, (number, state))| {
            format!("{} {state}", if at == 0 { count(*number, noun) } else { number.to_string() })
        });
        parts.collect::<Vec<_>>().join(", ")
    };
    let cells = |status| report.cells.iter().filter(|cell| cell.status == status).count();
    let checks = |verdict| report.checks.iter().filter(|check| check.verdict == verdict).count();
    let parts = [
        tally(
            "cell",
            &[
                (cells(Status::Ok), "ok"),
                (cells(Status::Failed), "failed"),
                (cells(Status::Skipped), "skipped"),
            ],
        ),
        tally(
            "check",
            &[
                (checks(Verdict::Pass), "passed"),
                (checks(Verdict::Fail), "failed"),
                (checks(Verdict::Inconclusive), "inconclusive"),
                (checks(Verdict::Skipped), "skipped"),
            ],
        ),
        if report.complete { String::new() } else { "the run is incomplete".into() },
    ];
    format!(
        "{}: {}",
        report.verdict,
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
    )
}

fn checks(checks: &[Check]) -> Option<Table> {
    let mut checks: Vec<&Check> = checks.iter().collect();
    checks.sort_by_key(|check| (check.verdict == Verdict::Pass, std::cmp::Reverse(check.verdict)));
    Builder::new("Checks", &checks)
        .text("Verdict", |check| Some(check.verdict.to_string()))
        .text("Check", |check| Some(check.kind.clone()))
        .text("Cell", |check| Some(check.cell.clone()))
        .text("Finding", |check| Some(check.message.clone()))
        .finish()
}

fn problems(cells: &[Cell]) -> Vec<Problem> {
    let mut problems: IndexMap<&str, Problem> = IndexMap::new();
    for (cell, reason) in cells.iter().filter_map(|cell| Some((cell, cell.reason.as_deref()?))) {
        let new = || Problem { status: cell.status, cells: Vec::new(), reason: reason.into() };
        problems.entry(reason).or_insert_with(new).cells.push(cell.label.id.clone());
    }
    problems.into_values().collect()
}

fn notes(cells: &[Cell]) -> Vec<String> {
    let notes = cells.iter().flat_map(|cell| {
        let coverage = cell.runtime.coverage.iter();
        let coverage = coverage.map(|share| {
            format!(
                "{} took {} of the graph's {}",
                share.accelerator,
                share.nodes,
                count(share.total_nodes, "node")
            )
        });
        coverage
            .chain(cell.runtime.notes.iter().cloned())
            .map(|note| format!("{}: {note}", cell.label.model))
    });
    notes.collect::<IndexSet<_>>().into_iter().collect()
}

pub fn facts(report: &Report) -> Vec<(&'static str, String)> {
    let machine = &report.machine;
    let versions: Vec<String> =
        machine.versions.iter().map(|(name, version)| format!("{name} {version}")).collect();
    let span = |values: &mut dyn Iterator<Item = usize>, noun: &str| {
        let (least, most) = values
            .fold((usize::MAX, 0), |(least, most), value| (least.min(value), most.max(value)));
        (most > 0).then(|| {
            if least == most {
                count(most, noun)
            } else {
                format!("{least} to {}", count(most, noun))
            }
        })
    };
    let processes = span(
        &mut report.cells.iter().map(|cell| cell.processes.len()).filter(|&count| count > 0),
        "process",
    );
    let calls = span(
        &mut report
            .cells
            .iter()
            .flat_map(|cell| &cell.processes)
            .map(|process| process.samples_ms.len()),
        "timed call",
    );
    let facts = [
        ("CPU", Some(format!("{}, {}", machine.cpu, count(machine.cores, "usable core")))),
        (
            "Vector features",
            Some(machine.features.join(" ")).filter(|features| !features.is_empty()),
        ),
        ("Governor", machine.governor.clone()),
        ("Memory", machine.memory_bytes.map(|bytes| bytesize::ByteSize(bytes).to_string())),
        ("System", Some(format!("{}, {}", machine.os, machine.arch))),
        ("Load at start", machine.load.map(format::number)),
        ("Versions", Some(versions.join(", "))),
        (
            "Method",
            processes.zip(calls).map(|(processes, calls)| {
                format!("{processes} a cell, each with {calls}; intervals are between processes")
            }),
        ),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
