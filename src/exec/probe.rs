//! Probes how fast the machine itself is around one worker's turns. Start at [`Prober`].
//!
//! A stored speed can be compared only with one that was measured while these read alike.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::cpu;
use crate::value::Probes;
use crate::{machine, stats};

/// The memory probe empties the caches, so it is not run more often than this.
const MEMORY_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Prober {
    integer_ms: Vec<f64>,
    memory_ms: Vec<f64>,
    last_memory_probe: Option<Instant>,
    /// How long the worker had waited for a CPU when its turn began.
    queued_before: Duration,
    /// These two are sums over its turns.
    queued: Duration,
    turns: Duration,
}

impl Prober {
    /// Probes the CPU on which the stopped process `worker` is about to run.
    pub fn before_turn(&mut self, worker: u32, cpu: Option<usize>) {
        let is_due = self.last_memory_probe.is_none_or(|last| last.elapsed() >= MEMORY_PERIOD);
        cpu::hold(std::process::id(), cpu, || {
            if is_due {
                self.memory_ms.push(stream_memory());
                self.last_memory_probe = Some(Instant::now());
            }
            self.integer_ms.push(add_integers());
        });
        self.queued_before = machine::time_queued(worker);
    }

    /// Counts a turn that took `span`.
    pub fn after_turn(&mut self, worker: u32, span: Duration) {
        self.queued += machine::time_queued(worker).saturating_sub(self.queued_before);
        self.turns += span;
    }

    /// The readings, if it had a turn.
    pub fn finish(mut self) -> Option<Probes> {
        if self.turns.is_zero() {
            return None;
        }
        self.memory_ms.push(stream_memory());
        Some(Probes {
            integer_ms: stats::trimmed_mean(self.integer_ms),
            memory_ms: stats::median(self.memory_ms),
            queued_share: self.queued.div_duration_f64(self.turns),
        })
    }
}

/// Independent sums keep every port of a core busy, so a busy sibling thread slows them most.
fn add_integers() -> f64 {
    let start = Instant::now();
    let mut sums = black_box([1_u64, 2, 3, 4, 5, 6]);
    for step in 0..black_box(100_000_u64) {
        for sum in &mut sums {
            *sum = (*sum ^ step).wrapping_add(step);
        }
    }
    black_box(sums);
    start.elapsed().as_secs_f64() * 1e3
}

/// Reads more than a cache holds.
fn stream_memory() -> f64 {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| vec![1; 128 << 20]);
    let (first, second) = BYTES.split_at(BYTES.len() / 2);
    let start = Instant::now();
    black_box(black_box(first) == black_box(second));
    start.elapsed().as_secs_f64() * 1e3
}
