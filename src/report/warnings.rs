//! What could make a reader draw a wrong conclusion from a run. Start at [`Warning`].

use std::fmt;
use std::hash::Hash;

use indexmap::IndexMap;
use itertools::Itertools;

use super::MeasuredCell;
use crate::machine::{Machine, Neighbours, ThrottleCause};
use crate::stats::median;
use crate::value::Metric;

/// A change in latency of this factor is worth a warning.
const NOTABLE: f64 = 1.1;

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Warning {
    #[error("not deterministic: its calls gave different outputs")]
    NotDeterministic,
    #[error(
        "more threads than the worker's usable cores ({cores}), so the figure shows contention; \
         under a launcher, ask for more, as with `srun --cpus-per-task`"
    )]
    Oversubscribed { cores: usize },
    #[error("used about one core's CPU time, although it was given several threads")]
    UsedOneCore,
    #[error("still speeding up after warm-up, so the figure is too slow; raise `warmup`")]
    SpeedingUp,
    #[error(
        "slowing down as it runs, as when a CPU throttles; set `cooldown`, or cool the machine"
    )]
    SlowingDown,
    #[error(
        "wide spread between processes, whose medians differ by over 10 %; \
         add `processes`, or set `pin`"
    )]
    WideSpread,
    #[error(
        "its processes ran on unlike machines, so its figures mix them; \
         hold the launcher to one kind, as with `srun --constraint`"
    )]
    ProcessesOnUnlikeMachines,
    #[error(
        "the cells ran on unlike machines ({}), so a speed-up between them may be the machines'",
        platforms.join(", ")
    )]
    CellsOnUnlikeMachines { platforms: Vec<String> },
    #[error(
        "the machine was busy: other programs took {percent} % of its CPU time during the run; \
         stop them, and run again"
    )]
    BusyMachine { percent: u32 },
    #[error("the CPU was throttled during the run, {0}")]
    Throttled(ThrottleCause),
    #[error(
        "this is a debug build of runner, whose own code is many times slower; \
         build it with --release"
    )]
    DebugBuild,
    #[error("the group could not take turns, and ran as whole processes, paired by round: {cause}")]
    TurnsFailed { cause: String },
    #[error(
        "it was given other work than {baseline} ({differences}), \
         so the speed-up is not the model's alone"
    )]
    UnlikeWork { baseline: String, differences: String },
    #[error(
        "its speed is known only to ±{percent} %, which is short of `precision`; \
         raise `max_processes` or `timed`"
    )]
    Imprecise { percent: String },
    #[error("some requests failed, and its times are those of the others: {kinds}")]
    RequestsFailed { kinds: String },
    #[error("{count} of its untimed requests failed; those that its output needs were sent again")]
    UntimedRequestsFailed { count: usize },
    #[error(
        "the client itself fell behind, so the figures are in part its own; \
         give it cores that the server does not use, or lower the load"
    )]
    ClientFellBehind,
    #[error(
        "the server gave no `usage`, so chunks were counted, each of which may hold several tokens"
    )]
    TokensUncounted,
    #[error(
        "most answers came in one piece, as through a proxy that buffers, \
         so the time to the first token is that of the whole answer"
    )]
    NotStreamed,
    #[error(
        "the server ended answers early in spite of `ignore_eos`, so it did less work than was asked"
    )]
    EndedEarly,
    #[error(
        "with under four requests for each caller, the server was often short of its load; raise `timed`"
    )]
    FewRequests,
    #[error(
        "the server had most of each prompt in its cache, so new prompts will wait longer for their first token"
    )]
    PromptsCached,
    #[error("`{path}` is not in git, so both revisions ran on the working tree's copy")]
    NotInGit { path: String },
    #[error("in the golden file, but not run")]
    GoldenNotRun,
    #[error(
        "its speed was judged without probes, so a change in the machine counts as the model's; \
         use --base, or bless again with a worker that takes turns"
    )]
    JudgedWithoutProbes,
    #[error("the sha256 of `{key}` has changed since blessing")]
    FileChangedSinceBlessing { key: String },
    /// A task's own remark on an input or an output.
    #[error("{0}")]
    OfTask(String),
}

/// Each remark once, as a line that names the cells which it is about.
pub fn gather<'a, T: fmt::Display + Eq + Hash>(
    remarks: impl IntoIterator<Item = (&'a str, T)>,
) -> Vec<String> {
    let mut cells: IndexMap<T, Vec<&str>> = IndexMap::new();
    for (id, remark) in remarks {
        cells.entry(remark).or_default().push(id);
    }
    cells.iter().map(|(remark, ids)| format!("{}: {remark}", name_some(ids))).collect()
}

fn name_some(ids: &[&str]) -> String {
    const NAMED: usize = 4;
    if ids.len() <= NAMED {
        return ids.join(", ");
    }
    format!("{} and {} more", ids[..NAMED].join(", "), ids.len() - NAMED)
}

/// What is doubtful in a cell's figures. Where `calls_differ`, a trend in them means nothing.
pub fn of_cell(cell: &MeasuredCell, calls_differ: bool) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if cell.deterministic == Some(false) {
        warnings.push(Warning::NotDeterministic);
    }
    if cell.load().is_some() {
        // The cores and the CPU time are only the client's.
    } else if cell.oversubscribed {
        let cores = cell.processes.iter().filter_map(|process| process.cores).min().unwrap_or(1);
        warnings.push(Warning::Oversubscribed { cores });
    } else if used_one_core(cell) {
        warnings.push(Warning::UsedOneCore);
    }
    let processes = cell.samples();
    let medians = processes.iter().map(|samples| median(samples.iter().copied())).collect_vec();
    let trends = processes.iter().filter(|_| !calls_differ).filter_map(|samples| trend(samples));
    let trends = trends.collect_vec();
    if nearly_all(&trends, |trend| trend < NOTABLE.recip()) {
        warnings.push(Warning::SpeedingUp);
    }
    if nearly_all(&trends, |trend| trend > NOTABLE) || each_is_slower(&medians) {
        warnings.push(Warning::SlowingDown);
    }
    if is_widely_spread(&medians) {
        warnings.push(Warning::WideSpread);
    }
    warnings
}

/// Warns if other programs took much of the machine while `neighbours` watched.
pub fn of_neighbours(neighbours: &Neighbours) -> Option<Warning> {
    let share = neighbours.share().filter(|&share| share > Neighbours::BUSY)?;
    Some(Warning::BusyMachine { percent: (100.0 * share).round() as u32 })
}

/// Warns if the cells ran on more than one class of machine.
pub fn of_machines(cells: &[&MeasuredCell]) -> Option<Warning> {
    let machines = cells.iter().filter_map(|cell| cell.machine.as_ref());
    let platforms = machines.map(Machine::platform).unique().collect_vec();
    (platforms.len() > 1).then_some(Warning::CellsOnUnlikeMachines { platforms })
}

/// The median of the last quarter of the samples, over that of the first.
fn trend(samples: &[f64]) -> Option<f64> {
    if samples.len() < 3 {
        return None;
    }
    let quarter = samples.len().div_ceil(4);
    let first = median(samples[..quarter].iter().copied());
    let last = median(samples[samples.len() - quarter..].iter().copied());
    Some(last / first)
}

/// One process can be disturbed, so a trend counts when four in five show it.
fn nearly_all(trends: &[f64], shows: impl Fn(f64) -> bool) -> bool {
    let showing = trends.iter().filter(|&&trend| shows(trend)).count();
    showing > 0 && 5 * showing >= 4 * trends.len()
}

fn each_is_slower(medians: &[f64]) -> bool {
    medians.len() >= 5 && medians.is_sorted() && medians[medians.len() - 1] > NOTABLE * medians[0]
}

fn is_widely_spread(medians: &[f64]) -> bool {
    let middle = median(medians.iter().copied());
    let far = medians.iter().filter(|&&own| own.max(middle) > NOTABLE * own.min(middle)).count();
    far > 0 && 4 * far >= medians.len()
}

fn used_one_core(cell: &MeasuredCell) -> bool {
    let wall_ms: f64 = cell.processes.iter().flat_map(|process| &process.samples_ms).sum();
    let cpu_ms: f64 = cell.processes.iter().map(|process| process.cpu_ms).sum();
    // The kernel counts other threads' time in ticks, so short cells cannot tell.
    cell.label.threads() > 1
        && wall_ms > 50.0
        && cpu_ms < 1.1 * wall_ms
        && cell.metric(Metric::PEAK_DEVICE_MEMORY).is_none()
}
