//! `runner compare`: what changed between two reports, as Markdown for a pull request.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Value, context};

use super::Template;
use super::format::{self, count};
use super::table::{Builder, Table};
use crate::report::difference::{self, Change};
use crate::report::{Cell, Report, speedup};
use crate::stats::Interval;

/// GitHub takes 65,536 characters in a comment.
const MOST_ROWS: usize = 100;

struct Pair<'a> {
    cells: [&'a Cell; 2],
    ratio: f64,
    ends: Option<Interval>,
}

impl Pair<'_> {
    fn is_clear(&self) -> bool {
        self.ends.is_some() && !format::includes_one(self.ends)
    }
}

pub fn comparison(old: &Report, new: &Report) -> Result<String> {
    let both = difference::measured_in_both(old, new);
    let timed = both.iter().filter(|_| !old.verify && !new.verify);
    let pairs = timed.filter_map(|&(before, after)| {
        let (ratio, ends) = speedup::of(&[after], &[before])?.exp();
        Some(Pair { cells: [before, after], ratio, ends })
    });
    let mut pairs: Vec<Pair> = pairs.collect();
    // What a reviewer needs comes first: clear changes, the slowest at the top.
    pairs.sort_by(|a, b| {
        b.is_clear().cmp(&a.is_clear()).then(if a.is_clear() {
            a.ratio.total_cmp(&b.ratio)
        } else {
            std::cmp::Ordering::Equal
        })
    });

    let platform =
        |cell: &Cell, report: &Report| cell.machine.as_ref().unwrap_or(&report.machine).platform();
    let unlike =
        pairs.iter().any(|pair| platform(pair.cells[0], old) != platform(pair.cells[1], new));
    let cautions = [
        (unlike, "These runs were on unlike machines, so a change in speed may be the machine's."),
        (
            old.verify || new.verify,
            "One of these runs checked outputs only, so speeds are not compared.",
        ),
        (!old.complete || !new.complete, "One of these runs is incomplete."),
    ];
    let machine = [old, new].map(|report| {
        let facts = super::view::facts(report)
            .into_iter()
            .filter(|(name, _)| !["Load at start", "Versions"].contains(name));
        facts.map(|(name, value)| (name.into(), value)).collect()
    });
    let tables = [
        changes("Verdicts", &difference::verdicts(old, new)),
        speed(&pairs),
        changes("Outputs", &difference::outputs(old, new)),
        changes("Files", &difference::assets(old, new)),
        changes("Spec", &difference::spec(old, new)),
        changes("Versions", &difference::versions(old, new)),
        changes("Machine", &difference::between(machine)),
    ];
    let variables = context! {
        name => new.name.as_str(),
        headline => headline(&pairs, &both),
        cautions => cautions.iter().filter(|(holds, _)| *holds).map(|(_, text)| *text).collect::<Vec<_>>(),
        tables => Value::from(Serde(tables.into_iter().flatten().collect::<Vec<_>>())),
    };
    Template::built_in("md", include_str!("../../templates/compare.md.j2")).render(&variables)
}

fn headline(pairs: &[Pair], both: &[(&Cell, &Cell)]) -> String {
    if both.is_empty() {
        return "No cell was measured in both reports.".into();
    }
    let counted = |test: fn(&Pair) -> bool| pairs.iter().filter(|pair| test(pair)).count();
    let tallies = [
        (counted(|pair| pair.is_clear() && pair.ratio < 1.0), "slower"),
        (counted(|pair| pair.is_clear() && pair.ratio > 1.0), "faster"),
        (counted(|pair| format::includes_one(pair.ends)), "with no clear difference"),
        (counted(|pair| pair.ends.is_none()), "with no interval to tell by"),
    ];
    let speeds: Vec<String> = tallies
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!("{number} {what}"))
        .collect();
    let outputs = match both.iter().filter(|(old, new)| old.output != new.output).count() {
        0 => "the same outputs".into(),
        changed => format!("outputs changed in {changed}"),
    };
    let parts = [speeds.join(", "), outputs].into_iter().filter(|part| !part.is_empty());
    format!("Of {}: {}.", count(both.len(), "cell"), parts.collect::<Vec<_>>().join("; "))
}

fn speed(pairs: &[Pair]) -> Option<Table> {
    let mean = |cell: &Cell| Some(cell.latency_ms.as_ref()?.mean);
    let memory = |cell: &Cell| cell.metric("peak_rss_bytes").map(format::mebibytes);
    shortened("Speed", pairs)
        .text("Cell", |pair| Some(pair.cells[1].label.id.clone()))
        .number("Before ms", |pair| mean(pair.cells[0]))
        .number("After ms", |pair| mean(pair.cells[1]))
        .column("Speed-up", true, |pair| Some(format::speedup(pair.ratio, pair.ends)))
        .column("Memory MiB", true, |pair| Some(format!("{} → {}", memory(pair.cells[0])?, memory(pair.cells[1])?)))
        .note("Speed-up is throughput after ÷ before, with the 95 % interval. It does not count a machine's drift between two runs.")
        .finish()
}

fn changes(title: &str, changes: &[Change]) -> Option<Table> {
    let shown = |value: &Option<String>| {
        Some(value.as_deref().map_or("absent".into(), |text| format::clipped(text, 200)))
    };
    shortened(title, changes)
        .text("What", |change| Some(change.subject.clone()))
        .text("Before", |change| shown(&change.before))
        .text("After", |change| shown(&change.after))
        .finish()
}

fn shortened<'a, T>(title: &str, rows: &'a [T]) -> Builder<'a, T> {
    match rows.split_at_checked(MOST_ROWS) {
        Some((shown, rest @ [_, ..])) => Builder::new(title, shown)
            .note(&format!("{} not shown.", count(rest.len(), "further row"))),
        _ => Builder::new(title, rows),
    }
}
