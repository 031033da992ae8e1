//! The `[run]` table: how often and how long a cell is measured. Start at [`Run`].

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::value::{MAX_SAMPLES, TaskName};

/// `[run]` as written, in the spec or in one model.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunKeys {
    /// untimed calls per process
    #[schemars(range(max = MAX_SAMPLES))]
    warmup: Option<usize>,
    /// timed calls per process
    #[schemars(range(max = MAX_SAMPLES))]
    timed: Option<NonZeroUsize>,
    /// time for this long, in place of `timed`
    duration: Option<Span>,
    /// fresh processes per cell
    #[schemars(range(max = 10_000))]
    processes: Option<NonZeroUsize>,
    /// the most processes that a cell gets when a check is in doubt
    #[schemars(range(max = 10_000))]
    max_processes: Option<NonZeroUsize>,
    /// per process
    timeout: Option<Span>,
    /// a pause before each process
    cooldown: Option<Span>,
    /// resident memory of a worker and its children
    memory_limit: Option<Size>,
    /// for random inputs, sampling and the order of cells
    seed: Option<u64>,
    /// CPU affinity: `true` for one CPU per thread, or a list of CPUs
    pin: Option<Pin>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(
    title = "a time with its unit, such as \"500ms\", \"2s\" or \"10m\"",
    extend("pattern" = r"^([0-9.]+ *[a-zµ]+ *)+$")
)]
struct Span(Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match humantime::parse_duration(&text) {
            Ok(span) if span <= Duration::from_hours(24 * 365) => Ok(Self(span)),
            Ok(_) => Err(format!("{text:?} is over the limit of a year")),
            Err(cause) => Err(format!("{text:?} is not a time such as \"2s\": {cause}")),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(
    title = "a size with its unit, such as \"512MiB\" or \"4GiB\"",
    extend("pattern" = r"^[0-9.]+ *([kKmMgGtT]i?[bB]?|[bB])$")
)]
struct Size(u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(|size: bytesize::ByteSize| Self(size.0))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a list of CPU numbers")]
pub enum Pin {
    PerThread(bool),
    Cpus(#[schemars(length(min = 1))] Vec<usize>),
}

#[derive(Clone, Copy, Debug)]
pub enum Timed {
    Calls(usize),
    For(Duration),
}

/// One cell's settings, with every default filled in.
#[derive(Clone, Debug)]
pub struct Run {
    pub warmup: usize,
    pub timed: Timed,
    pub processes: usize,
    pub max_processes: usize,
    pub timeout: Duration,
    pub cooldown: Duration,
    pub memory_limit: Option<u64>,
    pub seed: u64,
    pub pin: Pin,
}

impl Run {
    pub fn new(task: TaskName, spec: &RunKeys, model: &RunKeys) -> Self {
        let (warmup, timed, processes) =
            if task == TaskName::Infer { (10, 100, 5) } else { (1, 3, 3) };
        let timing = |keys: &RunKeys| {
            keys.timed
                .map(|calls| Timed::Calls(calls.get()))
                .or(keys.duration.map(|span| Timed::For(span.0)))
        };
        let processes = model.processes.or(spec.processes).map_or(processes, Into::into);
        Self {
            warmup: model.warmup.or(spec.warmup).unwrap_or(warmup),
            timed: timing(model).or(timing(spec)).unwrap_or(Timed::Calls(timed)),
            processes,
            max_processes: model
                .max_processes
                .or(spec.max_processes)
                .map_or(20, usize::from)
                .max(processes),
            timeout: model.timeout.or(spec.timeout).map_or(Duration::from_mins(10), |span| span.0),
            cooldown: model.cooldown.or(spec.cooldown).map_or(Duration::ZERO, |span| span.0),
            memory_limit: model.memory_limit.or(spec.memory_limit).map(|size| size.0),
            seed: model.seed.or(spec.seed).unwrap_or(0),
            pin: model.pin.clone().or(spec.pin.clone()).unwrap_or(Pin::PerThread(false)),
        }
    }

    /// One process and one call: enough to check outputs.
    pub fn once(self) -> Self {
        Self {
            warmup: 0,
            timed: Timed::Calls(1),
            processes: 1,
            max_processes: 1,
            cooldown: Duration::ZERO,
            ..self
        }
    }
}

impl RunKeys {
    pub fn seed(&self) -> u64 {
        self.seed.unwrap_or(0)
    }
}
