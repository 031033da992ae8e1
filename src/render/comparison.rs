//! `runner compare`: what changed between two reports, as Markdown for a pull request.

use anyhow::Result;
use itertools::Itertools;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::{Template, view};
use crate::report::difference::{self, Change, Facts};
use crate::report::{MeasuredCell, OpenDoubts, Report, speedup};
use crate::stats::Interval;
use crate::table::{Builder, Role, Table};
use crate::task::AnyTask;
use crate::text::{self, count};
use crate::value::{Aspect, Metric};

/// GitHub takes 65,536 characters in a comment.
const MOST_ROWS: usize = 100;

pub(super) const TEMPLATE: &str = concat!(
    include_str!("../../templates/parts.md.j2"),
    include_str!("../../templates/compare.md.j2")
);

pub(super) const DOUBTED_NOTE: &str =
    "? One of the runs has a doubt about this speed, or they were given unlike work.";

/// One cell's speed in both reports.
pub(super) struct SpeedChange<'a> {
    before: &'a MeasuredCell,
    after: &'a MeasuredCell,
    speedup: f64,
    interval: Option<Interval>,
    pub is_doubted: bool,
}

/// In the order in which a reviewer needs them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Direction {
    Slower,
    Faster,
    Unclear,
    NoInterval,
    Doubted,
}

impl<'a> SpeedChange<'a> {
    /// `doubts` are those of the two reports.
    pub fn of([before, after]: [&'a MeasuredCell; 2], doubts: &[OpenDoubts; 2]) -> Option<Self> {
        let (speedup, interval) = speedup::between_runs(after, before)?.exp();
        let has_doubt =
            doubts.iter().any(|open| !open.on(&[&after.label.id], Aspect::Speed).is_empty());
        let is_doubted = has_doubt || !difference::of_work(before, after).is_empty();
        Some(Self { before, after, speedup, interval, is_doubted })
    }

    pub fn text(&self) -> String {
        let mark = if self.is_doubted { " ?" } else { "" };
        text::speedup(self.speedup, self.interval) + mark
    }

    fn direction(&self) -> Direction {
        match self.interval {
            _ if self.is_doubted => Direction::Doubted,
            None => Direction::NoInterval,
            Some(_) if text::includes_one(self.interval) => Direction::Unclear,
            Some(_) if self.speedup < 1.0 => Direction::Slower,
            Some(_) => Direction::Faster,
        }
    }

    /// Clear changes sort first, with the slowest at the top.
    fn rank(&self) -> f64 {
        if self.direction() < Direction::Unclear { self.speedup } else { f64::INFINITY }
    }

    fn memory(&self) -> Option<String> {
        let before = text::mebibytes(self.before.metric(Metric::PEAK_MEMORY)?);
        let after = text::mebibytes(self.after.metric(Metric::PEAK_MEMORY)?);
        Some(format!("{before} → {after}"))
    }
}

/// Both reports are of `task`.
pub fn comparison(old: &Report, new: &Report, task: &dyn AnyTask) -> Result<String> {
    let both = difference::measured_in_both(old, new);
    let timed = both.iter().copied().filter(|_| !old.verify && !new.verify);
    let doubts = [old, new].map(|report| OpenDoubts::among(&report.doubts));
    let mut speeds = timed.filter_map(|cells| SpeedChange::of(cells, &doubts)).collect_vec();
    speeds.sort_by(|one, other| one.rank().total_cmp(&other.rank()));
    let quality = difference::quality(old, new, &task.info().metrics().others);
    let tables = [
        changes("Verdicts", &difference::verdicts(old, new)),
        changes("Quality", &quality),
        speed(&speeds),
        changes("Outputs", &difference::outputs(old, new, |output| task.summarise(output))),
        changes("Files", &difference::assets(old, new)),
        changes("Spec", &difference::spec(old, new)),
        changes("Versions", &difference::versions(old, new)),
        changes("Machine", &difference::between([old, new].map(lasting_facts))),
    ];
    let variables = context! {
        name => new.name.as_str(),
        trouble => super::headline::trouble(new),
        headline => headline(&speeds, &both, &quality),
        cautions => cautions(old, new, &speeds),
        tables => Value::from(Serde(tables.into_iter().flatten().collect_vec())),
    };
    Template::built_in("md", TEMPLATE).render(&variables)
}

fn lasting_facts(report: &Report) -> Facts {
    let facts = view::hardware_facts(&report.machine).into_iter().chain(view::method_fact(report));
    facts.map(|(name, value)| (name.into(), value)).collect()
}

fn cautions(old: &Report, new: &Report, speeds: &[SpeedChange]) -> Vec<&'static str> {
    let mut cautions = Vec::new();
    if speeds.iter().any(|change| platform(change.before, old) != platform(change.after, new)) {
        cautions
            .push("These runs were on unlike machines, so a change in speed may be the machine's.");
    }
    if old.verify || new.verify {
        cautions.push("One of these runs checked outputs only, so speeds are not compared.");
    }
    if !old.complete || !new.complete {
        cautions.push("One of these runs is incomplete.");
    }
    cautions
}

fn platform(cell: &MeasuredCell, report: &Report) -> String {
    cell.machine.as_ref().unwrap_or(&report.machine).platform()
}

fn headline(speeds: &[SpeedChange], both: &[[&MeasuredCell; 2]], quality: &[Change]) -> String {
    if both.is_empty() {
        return "No cell was measured in both reports.".into();
    }
    let directions = speeds.iter().map(SpeedChange::direction).sorted().dedup_with_count();
    let mut tallies = directions.map(|(number, direction)| match direction {
        Direction::Slower => format!("{number} slower"),
        Direction::Faster => format!("{number} faster"),
        Direction::Unclear => format!("{number} with no clear difference"),
        Direction::NoInterval => format!("{number} with no interval to tell by"),
        Direction::Doubted => format!("{number} whose speed is in doubt"),
    });
    let outputs = match both.iter().filter(|[old, new]| old.output != new.output).count() {
        // A report holds only a sample of the outputs that were scored.
        0 if !quality.is_empty() => String::new(),
        0 => "the same outputs".into(),
        changed => format!("outputs changed in {changed}"),
    };
    let quality = match quality.len() {
        0 => String::new(),
        changed => format!("{} of quality changed", count(changed, "figure")),
    };
    let parts = [tallies.join(", "), outputs, quality];
    let parts = parts.into_iter().filter(|part| !part.is_empty()).join("; ");
    format!("Of {}: {parts}.", count(both.len(), "cell"))
}

fn speed(speeds: &[SpeedChange]) -> Option<Table> {
    shortened("Speed", speeds)
        .text("Cell", |change| Some(change.after.label.id.clone()))
        .number("Before ms", |change| Some(change.before.latency_ms.mean))
        .number("After ms", |change| Some(change.after.latency_ms.mean))
        .figure("Speed-up", |change| Some(change.text()))
        .figure("Memory MiB", SpeedChange::memory)
        .note("Speed-up is throughput after ÷ before, with the 95 % interval.")
        .note("It does not count a machine's drift between two runs.")
        .note_if(speeds.iter().any(|change| change.is_doubted), DOUBTED_NOTE)
        .finish()
}

fn changes(title: &str, changes: &[Change]) -> Option<Table> {
    shortened(title, changes)
        .text("What", |change| Some(change.subject.clone()))
        .text("Before", |change| Some(shown(change.before.as_deref())))
        .text("After", |change| Some(shown(change.after.as_deref())))
        .finish()
}

fn shown(value: Option<&str>) -> String {
    value.map_or("absent".into(), |value| text::clipped(value, 200))
}

fn shortened<'a, T>(title: &str, rows: &'a [T]) -> Builder<'a, T> {
    let (shown, rest) = rows.split_at(rows.len().min(MOST_ROWS));
    let note = format!("{} not shown.", count(rest.len(), "further row"));
    Builder::new(title, Role::Detail, shown).note_if(!rest.is_empty(), &note)
}
