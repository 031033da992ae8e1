//! What could make a reader draw a wrong conclusion from a cell's figures.

use indexmap::{IndexMap, IndexSet};

use super::{Cell, Status};
use crate::machine::{Machine, Neighbours};
use crate::stats::median;
use crate::value::Output;

/// A change in latency of this factor is worth a warning.
const NOTABLE: f64 = 1.1;

/// Each warning once, naming the cells that it is about.
pub fn gather<'a>(warnings: impl IntoIterator<Item = (&'a str, String)>) -> Vec<String> {
    const NAMED: usize = 4;
    let mut cells: IndexMap<String, Vec<&str>> = IndexMap::new();
    for (id, warning) in warnings {
        cells.entry(warning).or_default().push(id);
    }
    let line = |(warning, ids): (String, Vec<&str>)| match ids.split_at_checked(NAMED) {
        Some((named, rest @ [_, ..])) => {
            format!("{} and {} more: {warning}", named.join(", "), rest.len())
        }
        _ => format!("{}: {warning}", ids.join(", ")),
    };
    cells.into_iter().map(line).collect()
}

pub fn of_cell(cell: &Cell) -> Vec<String> {
    if cell.status != Status::Ok {
        return Vec::new();
    }
    let mut warnings = Vec::new();
    if cell.deterministic == Some(false) {
        warnings.push("not deterministic: its processes gave different outputs".into());
    }
    if cell.oversubscribed {
        let cores = cell.processes.iter().filter_map(|process| process.cores).min().unwrap_or(1);
        warnings.push(format!(
            "more threads than the worker's usable cores ({cores}), so the figure shows contention; \
             under a launcher, ask for more, as with `srun --cpus-per-task`"
        ));
    } else if used_one_core(cell) {
        warnings
            .push("used about one core's CPU time, although it was given several threads".into());
    }
    warnings.extend(unsteady(cell).into_iter().map(String::from));
    warnings
}

/// `share` is that of the machine's CPU time which other programs took.
pub fn busy(share: f64) -> Option<String> {
    (share > Neighbours::BUSY).then(|| format!("the machine was busy: other programs took {:.0} % of its CPU time during the run; stop them, and run again", 100.0 * share))
}

pub fn unlike(cells: &[Cell]) -> Option<String> {
    let platforms: IndexSet<String> = cells
        .iter()
        .filter(|cell| cell.status == Status::Ok)
        .filter_map(|cell| cell.machine.as_ref())
        .map(Machine::platform)
        .collect();
    let names: Vec<&str> = platforms.iter().map(String::as_str).collect();
    (names.len() > 1).then(|| format!("the cells ran on unlike machines ({}), so a speed-up between them may be the machines'", names.join(", ")))
}

fn unsteady(cell: &Cell) -> Vec<&'static str> {
    let processes = cell.samples();
    let medians: Vec<f64> =
        processes.iter().map(|samples| median(samples.iter().copied())).collect();
    // Calls on different items differ by themselves.
    let one_item =
        !matches!(&cell.output, Some(Output::Infer(inference)) if inference.items.len() > 1);
    let trends: Vec<f64> =
        processes.iter().filter(|_| one_item).filter_map(|samples| trend(samples)).collect();
    // One process can be disturbed; a trend counts when nearly all show it.
    let most = |shows: fn(f64) -> bool| {
        !trends.is_empty()
            && 5 * trends.iter().filter(|&&trend| shows(trend)).count() >= 4 * trends.len()
    };
    let each_slower = medians.len() >= 5
        && medians.is_sorted()
        && medians[medians.len() - 1] > NOTABLE * medians[0];
    let middle = median(medians.iter().copied());
    let far = medians.iter().filter(|&&own| own.max(middle) > NOTABLE * own.min(middle)).count();
    let found = [
        (
            most(|trend| trend < NOTABLE.recip()),
            "still speeding up after warm-up, so the figure is too slow; raise `warmup`",
        ),
        (
            most(|trend| trend > NOTABLE) || each_slower,
            "slowing down as it runs, as when a CPU throttles; set `cooldown`, or cool the machine",
        ),
        (
            far > 0 && 4 * far >= medians.len(),
            "wide spread between processes, whose medians differ by over 10 %; add `processes`, or set `pin`",
        ),
    ];
    found.into_iter().filter_map(|(holds, warning)| holds.then_some(warning)).collect()
}

/// The median of the last quarter of the samples, over that of the first.
fn trend(samples: &[f64]) -> Option<f64> {
    let quarter = Some(samples.len().div_ceil(4)).filter(|_| samples.len() >= 3)?;
    Some(
        median(samples[samples.len() - quarter..].iter().copied())
            / median(samples[..quarter].iter().copied()),
    )
}

fn used_one_core(cell: &Cell) -> bool {
    let wall: f64 = cell.processes.iter().flat_map(|process| &process.samples_ms).sum();
    let cpu: f64 = cell.processes.iter().map(|process| process.cpu_ms).sum();
    // The kernel counts other threads' time in ticks, so short cells cannot tell.
    cell.label.threads() > 1
        && wall > 50.0
        && cpu < 1.1 * wall
        && cell.metric("peak_device_bytes").is_none()
}
