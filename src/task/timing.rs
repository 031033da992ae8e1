//! The times from which a task works out its metrics.

use crate::stats;
use crate::value::Process;

/// The mean call's times, in seconds.
#[derive(Clone, Copy)]
pub struct Timing<'a> {
    pub call: f64,
    /// A process's very first call.
    pub first_call: Option<f64>,
    pub first_token: Option<f64>,
    /// The mean work of a call, where that was counted.
    pub work: Option<f64>,
    pub processes: &'a [Process],
    /// Whether its figures only show the spread of a cell's, and so are wanted however few the calls.
    pub is_part: bool,
}

impl<'a> Timing<'a> {
    /// The means over all of the processes' timed calls.
    pub fn of(processes: &'a [Process]) -> Self {
        Self {
            call: mean_seconds(processes, |process| &process.samples_ms).unwrap_or(f64::NAN),
            first_call: mean_seconds(processes, |process| process.first_call_ms.as_slice()),
            first_token: mean_seconds(processes, |process| &process.first_token_ms),
            work: Process::mean_work(processes),
            processes,
            is_part: false,
        }
    }

    /// The means of one of a cell's processes.
    pub fn of_one(process: &'a Process) -> Self {
        Self { is_part: true, ..Self::of(std::slice::from_ref(process)) }
    }
}

fn mean_seconds(processes: &[Process], times_ms: fn(&Process) -> &[f64]) -> Option<f64> {
    let all: Vec<f64> = processes.iter().flat_map(times_ms).copied().collect();
    (!all.is_empty()).then(|| stats::mean(&all) / 1e3)
}
