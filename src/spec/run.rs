//! The `[run]` table: how often and how long a cell is measured. Start at [`Run`].

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::value::MAX_SAMPLES;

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
    /// the most processes that a cell gets while a check is too noisy to decide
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
    /// "turns" lets compared cells take short turns; "processes" runs one whole process after another
    schedule: Option<Schedule>,
    /// add rounds until every speed-up is known to within this share, such as 0.02
    #[schemars(extend("exclusiveMinimum" = 0, "exclusiveMaximum" = 1))]
    precision: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    #[default]
    Turns,
    Processes,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(
    title = "a time with its unit, such as \"500ms\", \"2s\" or \"10m\"",
    extend("pattern" = r"^([0-9.]+ *[a-zµ]+ *)+$")
)]
pub struct Span(Duration);

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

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
    pub schedule: Schedule,
    /// It is not under `--verify`.
    pub is_timed: bool,
    pub precision: Option<f64>,
}

/// How often a task's cells are measured where the spec does not say.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub warmup: usize,
    pub timed: usize,
    pub processes: usize,
}

impl Counts {
    /// For calls that take milliseconds.
    pub const MANY: Self = Self { warmup: 10, timed: 100, processes: 5 };
    /// For calls that take seconds.
    pub const FEW: Self = Self { warmup: 1, timed: 3, processes: 3 };

    /// For each load that a search tries. Fewer requests would not show a queue that grows slowly.
    pub const OF_SEARCH: Self = Self { warmup: 1, timed: 200, processes: 3 };

    /// For requests to a server. Three processes of 40 support a 99th percentile.
    pub fn of_requests(callers: usize) -> Self {
        Self { warmup: callers, timed: (8 * callers).max(40), processes: 3 }
    }
}

impl Run {
    /// Takes each setting from the model, or else from the spec, or else its default.
    pub fn new(defaults: Counts, spec: &RunKeys, model: &RunKeys) -> Self {
        let processes = model.processes.or(spec.processes).map_or(defaults.processes, usize::from);
        let max_processes = model.max_processes.or(spec.max_processes).map_or(20, usize::from);
        Self {
            warmup: model.warmup.or(spec.warmup).unwrap_or(defaults.warmup),
            timed: model.timing().or(spec.timing()).unwrap_or(Timed::Calls(defaults.timed)),
            processes,
            max_processes: max_processes.max(processes),
            timeout: model.timeout.or(spec.timeout).map_or(Duration::from_mins(10), |span| span.0),
            cooldown: model.cooldown.or(spec.cooldown).map_or(Duration::ZERO, |span| span.0),
            memory_limit: model.memory_limit.or(spec.memory_limit).map(|size| size.0),
            seed: model.seed.or(spec.seed).unwrap_or(0),
            pin: model.pin.clone().or(spec.pin.clone()).unwrap_or(Pin::PerThread(false)),
            schedule: model.schedule.or(spec.schedule).unwrap_or_default(),
            is_timed: true,
            precision: model.precision.or(spec.precision),
        }
    }

    /// How many processes a cell has each time that its speed is judged, if it stays undecided.
    ///
    /// They double, since each further look widens the intervals of all.
    pub fn looks(&self) -> impl Iterator<Item = usize> + use<> {
        let most = self.max_processes;
        std::iter::successors(Some(self.processes), move |&processes| {
            (processes < most).then(|| (2 * processes).max(5).min(most))
        })
    }

    pub fn takes_turns(&self) -> bool {
        self.is_timed && self.schedule == Schedule::Turns
    }

    /// One process and one call: enough to check outputs.
    pub fn once(self) -> Self {
        Self {
            warmup: 0,
            timed: Timed::Calls(1),
            processes: 1,
            max_processes: 1,
            cooldown: Duration::ZERO,
            is_timed: false,
            precision: None,
            ..self
        }
    }
}

impl RunKeys {
    pub fn seed(&self) -> u64 {
        self.seed.unwrap_or(0)
    }

    fn timing(&self) -> Option<Timed> {
        let calls = self.timed.map(|calls| Timed::Calls(calls.get()));
        calls.or(self.duration.map(|span| Timed::For(span.0)))
    }
}
