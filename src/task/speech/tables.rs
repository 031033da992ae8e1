//! The tables of `speech-tokens`.

use std::collections::HashMap;

use itertools::Itertools;

use super::{AUDIO_PER_S, SpeechTokens};
use crate::report::{Cell, CheckKind, Finding, MeasuredCell, Report, speedup};
use crate::table::cells::{OVERSUBSCRIBED_NOTE, by_cell, by_label, marked};
use crate::table::{Role, Table};
use crate::task::Task;
use crate::text;
use crate::value::Metric;

/// Two cells that parity compared. Either may have failed.
struct Compared<'a> {
    reference: &'a Cell,
    candidate: &'a Cell,
    finding: &'a Finding,
}

impl Compared<'_> {
    fn threads(&self) -> String {
        let threads = self.candidate.label().threads().to_string();
        match self.candidate.measured() {
            Some(cell) => marked(threads, cell),
            None => threads,
        }
    }

    fn speedup(&self) -> Option<String> {
        let ratio = speedup::of(&[self.candidate.measured()?], &[self.reference.measured()?])?;
        let (speedup, interval) = ratio.exp();
        Some(text::speedup(speedup, interval))
    }

    fn lengths(&self) -> Option<String> {
        let reference = tokens(self.reference.measured()?)?;
        let candidate = tokens(self.candidate.measured()?)?;
        Some(format!("{} / {}", reference.len(), candidate.len()))
    }

    fn miss_rate(&self) -> Option<String> {
        Some(format!("{:.3} %", 100.0 * self.finding.actual.as_f64()?))
    }

    fn first_difference(&self) -> Option<String> {
        let place = self.finding.details.get("first_difference")?.as_u64();
        Some(place.map_or("none".into(), |at| at.to_string()))
    }
}

/// A row for each pair that parity compared.
pub fn parity(report: &Report) -> Option<Table> {
    let cells: HashMap<_, _> =
        report.cells.iter().map(|cell| (cell.label().id.as_str(), cell)).collect();
    let rows = report.checks.iter().filter_map(|check| {
        let CheckKind::Parity { reference: Some(reference) } = &check.kind else { return None };
        Some(Compared {
            reference: cells.get(reference.as_str())?,
            candidate: cells.get(check.subject.cell_id()?)?,
            finding: &check.finding,
        })
    });
    let rows = rows.collect_vec();
    let mut candidates = rows.iter().filter_map(|row| row.candidate.measured());
    by_label("Parity", Role::Speed, &rows, |row| row.candidate.label())
        .figure("Threads", |row| Some(row.threads()))
        .keys()
        .text("Reference", |row| Some(row.reference.label().model.clone()))
        .number("Reference ms", |row| Some(row.reference.measured()?.latency_ms.mean))
        .minor()
        .number("Model ms", |row| Some(row.candidate.measured()?.latency_ms.mean))
        .minor()
        .figure("Speed-up", Compared::speedup)
        .figure("Lengths", Compared::lengths)
        .minor()
        .figure("Miss rate", Compared::miss_rate)
        .figure("First difference", Compared::first_difference)
        .minor()
        .verdict(|row| row.finding.verdict)
        .note_if(candidates.any(|cell| cell.oversubscribed), OVERSUBSCRIBED_NOTE)
        .note("Times are of one call, without loading.")
        .note("Lengths are the reference's, then the model's.")
        .finish()
}

pub fn speed(report: &Report) -> Option<Table> {
    by_cell("Speed", &report.measured())
        .mean_ms()
        .metric("Audio s/s", AUDIO_PER_S)
        .metric("Load ms", Metric::LOAD)
        .minor()
        .count("Tokens", |cell| Some(tokens(cell)?.len()))
        .minor()
        .count("Distinct", |cell| Some(tokens(cell)?.iter().unique().count()))
        .minor()
        .memory_and_speedup(report)
        .finish()
}

fn tokens(cell: &MeasuredCell) -> Option<&[u32]> {
    Some(&SpeechTokens::output(cell)?.tokens)
}
