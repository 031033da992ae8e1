//! What a figure is called, and what it means. Start at [`Metric`].

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A figure that cells have, and that limits can name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    /// Its key in a report's `metrics`.
    pub name: &'static str,
    pub unit: &'static str,
    pub better: Better,
    pub kind: MetricKind,
    /// The least and the greatest value that it can have.
    pub range: [f64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Higher,
    Lower,
}

impl Better {
    /// A change, signed so that more is better.
    pub fn gain(self, change: f64) -> f64 {
        if self == Self::Higher { change } else { -change }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricKind {
    /// It follows from how long something took, and so varies with the machine.
    Speed,
    /// It is an amount of memory.
    Size,
    /// It follows from the output alone.
    Quality,
    /// It says how near the output is to the baseline's, so the baseline has none.
    Agreement,
}

impl Metric {
    pub const POSITIVE: [f64; 2] = [0.0, f64::INFINITY];

    pub const LOAD: Self = Self::time("load_ms");
    pub const PEAK_MEMORY: Self = Self::size("peak_rss_bytes");
    pub const PEAK_DEVICE_MEMORY: Self = Self::size("peak_device_bytes");

    pub const MODEL_SIZE: Self = Self::size("model_bytes");

    /// What speed-ups compare where a call may have several items.
    pub const ITEMS_PER_S: Self = Self::rate("items_per_s", "items/s");
    /// What they compare where the load was searched for.
    pub const CAPACITY: Self = Self::rate("capacity", "callers or requests/s");
    /// What speed-ups compare where a language model gives only text.
    pub const CHARACTERS_PER_S: Self = Self::rate("characters_per_s", "characters/s");

    /// The name of the share of requests that failed. Only a limit on it lets any fail.
    pub const ERROR_RATE: &str = "error_rate";

    /// The name of the share of requests that met their objective.
    pub const ATTAINMENT: &str = "attainment";

    /// The metrics that every task has.
    pub const COMMON: [Self; 4] =
        [Self::LOAD, Self::PEAK_MEMORY, Self::PEAK_DEVICE_MEMORY, Self::MODEL_SIZE];

    /// So much work a second.
    pub const fn rate(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, better: Better::Higher, kind: MetricKind::Speed, range: Self::POSITIVE }
    }

    /// A time in milliseconds.
    pub const fn time(name: &'static str) -> Self {
        Self {
            name,
            unit: "ms",
            better: Better::Lower,
            kind: MetricKind::Speed,
            range: Self::POSITIVE,
        }
    }

    /// A property of the output from 0 to 1, of which more is better.
    pub const fn quality(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, better: Better::Higher, kind: MetricKind::Quality, range: [0.0, 1.0] }
    }

    const fn size(name: &'static str) -> Self {
        Self {
            name,
            unit: "bytes",
            better: Better::Lower,
            kind: MetricKind::Size,
            range: Self::POSITIVE,
        }
    }
}
