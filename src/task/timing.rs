//! The times from which a task works out its metrics.

use crate::value::Process;

/// A typical call's times, in seconds.
#[derive(Clone, Copy)]
pub struct Timing {
    pub call: f64,
    /// A process's very first call.
    pub first_call: Option<f64>,
    pub first_token: Option<f64>,
}

impl Timing {
    /// `average` is the mean for a report's figures, and the median for a check's.
    pub fn of(processes: &[Process], average: fn(&[f64]) -> f64) -> Self {
        let seconds = |times: fn(&Process) -> &[f64]| {
            let all: Vec<f64> = processes.iter().flat_map(times).copied().collect();
            (!all.is_empty()).then(|| average(&all) / 1e3)
        };
        Self {
            call: seconds(|process| &process.samples_ms).unwrap_or(f64::NAN),
            first_call: seconds(|process| process.first_call_ms.as_slice()),
            first_token: seconds(|process| &process.first_token_ms),
        }
    }
}
