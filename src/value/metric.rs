//! What a figure is called, and what it means. Start at [`Metric`].

/// A figure that cells have, and that limits can name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    /// Its key in a report's `metrics`.
    pub name: &'static str,
    pub unit: &'static str,
    pub better: Better,
    pub kind: MetricKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Better {
    Higher,
    Lower,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricKind {
    /// It follows from how long something took, and so varies with the machine.
    Speed,
    /// It is an amount of memory.
    Size,
    /// It follows from the output alone.
    Quality,
}

impl Metric {
    pub const LOAD: Self = Self::time("load_ms");
    pub const PEAK_MEMORY: Self = Self::size("peak_rss_bytes");
    pub const PEAK_DEVICE_MEMORY: Self = Self::size("peak_device_bytes");

    /// The metrics that every task has.
    pub const COMMON: [Self; 3] = [Self::LOAD, Self::PEAK_MEMORY, Self::PEAK_DEVICE_MEMORY];

    /// So much work a second.
    pub const fn rate(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, better: Better::Higher, kind: MetricKind::Speed }
    }

    /// A time in milliseconds.
    pub const fn time(name: &'static str) -> Self {
        Self { name, unit: "ms", better: Better::Lower, kind: MetricKind::Speed }
    }

    /// A property of the output, of which more is better.
    pub const fn quality(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit, better: Better::Higher, kind: MetricKind::Quality }
    }

    const fn size(name: &'static str) -> Self {
        Self { name, unit: "bytes", better: Better::Lower, kind: MetricKind::Size }
    }
}
