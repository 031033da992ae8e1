//! The untimed questions of `runner explain`. Only built-in backends are asked them.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::graph::Graph;
use crate::protocol::Question;
use crate::value::{Payload, RawTensor};

pub const GRAPH: &str = "graph";
pub const TRACE: &str = "trace";
pub const PROFILE: &str = "profile";

/// The arguments of [`TRACE`]. Its answer has, for each probe, a list of tensors for each item.
#[derive(Serialize, Deserialize)]
pub struct Trace {
    pub probes: Vec<Probe>,
}

/// Runs of a copy of the model that gives some tensors out, and takes others from outside.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub exposed: Vec<String>,
    pub items: Vec<ProbeItem>,
}

#[derive(Serialize, Deserialize)]
pub struct ProbeItem {
    /// The item, in its task's own form.
    pub input: Value,
    /// What the readers of these tensors get. Where one is exposed too, that is as it was computed.
    /// Every item has the same names.
    pub fed: Vec<RawTensor>,
}

/// The answer to [`PROFILE`].
#[derive(Serialize, Deserialize)]
pub struct ProcessProfile {
    /// The mean profiled call, by the worker's own clock.
    pub call_ms: f64,
    /// In the order in which they first ran, each with its mean time in a call.
    pub operators: Vec<OperatorTime>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OperatorTime {
    pub name: String,
    pub operator: String,
    pub device: String,
    pub arithmetic: Arithmetic,
    pub ms: f64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Arithmetic {
    Float,
    /// It works on quantised values, or makes or undoes them.
    Quantised,
    /// It works on plain integers, or the runtime does not say.
    Other,
}

/// What a task's engine provides, for a backend whose models can be opened up.
pub trait Network {
    fn graph(&mut self) -> Result<Graph>;

    /// For each item, those of the exposed tensors that hold numbers. Their files go into `folder`.
    fn trace(&mut self, probe: &Probe, folder: &Path) -> Result<Vec<Vec<RawTensor>>>;

    fn profile(&mut self, data: &Payload, folder: &Path) -> Result<ProcessProfile>;
}

pub fn answer(network: &mut dyn Network, question: &Question) -> Result<Value> {
    Ok(match question.action.as_str() {
        GRAPH => serde_json::to_value(network.graph()?)?,
        PROFILE => serde_json::to_value(network.profile(&question.data, &question.output_folder)?)?,
        TRACE => {
            let mut traces = Vec::new();
            for probe in Trace::deserialize(&question.arguments)?.probes {
                let folder = question.output_folder.join(traces.len().to_string());
                std::fs::create_dir(&folder)?;
                traces.push(network.trace(&probe, &folder)?);
            }
            serde_json::to_value(traces)?
        }
        other => bail!("this task has no action `{other}`"),
    })
}

/// Makes calls for about half a second, and returns the time of each. `call` gets its number.
pub fn repeat(mut call: impl FnMut(usize) -> Result<Duration>) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let mut times = Vec::new();
    while times.len() < 2 || (times.len() < 200 && start.elapsed() < Duration::from_millis(500)) {
        times.push(call(times.len())?);
    }
    Ok(times)
}

impl ProcessProfile {
    /// Takes each call's time and its operators. The first quarter of the calls are warm-up.
    pub fn of(times: &[Duration], calls: Vec<Vec<OperatorTime>>) -> Result<Self> {
        if calls.len() != times.len() || calls.iter().any(Vec::is_empty) {
            bail!("the runtime's profiler did not record every call");
        }
        let warm_up = times.len().div_ceil(4);
        let count = (times.len() - warm_up) as f64;
        let total: Duration = times[warm_up..].iter().sum();
        let operators = calls.into_iter().skip(warm_up).flatten();
        Ok(Self {
            call_ms: 1e3 * total.as_secs_f64() / count,
            operators: mean_by_name(operators, count),
        })
    }
}

/// Sums the times of each operator, and divides them by `count`.
pub fn mean_by_name(
    operators: impl Iterator<Item = OperatorTime>,
    count: f64,
) -> Vec<OperatorTime> {
    let mut means: IndexMap<String, OperatorTime> = IndexMap::new();
    for one in operators {
        let ms = one.ms / count;
        means.entry(one.name.clone()).or_insert(OperatorTime { ms: 0.0, ..one }).ms += ms;
    }
    means.into_values().collect()
}
