//! How long a cell is warmed, which grows while it is still speeding up. Start at [`Warmup`].

use serde::{Deserialize, Serialize};

use crate::value::MAX_SAMPLES;

/// Each new attempt adds so many times the calls that a process times.
const FACTORS: [usize; 2] = [1, 4];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Warmup {
    /// How often the cell has been started afresh.
    pub attempt: usize,
    /// The untimed calls of each process.
    pub calls: usize,
}

impl Warmup {
    /// A spec that asks for no warm-up at all means to time cold calls.
    pub fn can_grow(self) -> bool {
        self.calls > 0 && self.attempt < FACTORS.len()
    }

    /// The next attempt's, after one whose processes each timed so many calls.
    pub fn longer(self, timed: usize) -> Self {
        let more = FACTORS.get(self.attempt).map_or(0, |factor| factor * timed);
        let calls = if self.calls == 0 { 0 } else { (self.calls + more).min(MAX_SAMPLES) };
        Self { attempt: self.attempt + 1, calls }
    }
}
