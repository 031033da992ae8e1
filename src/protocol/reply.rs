//! Gathers one worker's events. Any program can be a worker, so nothing is taken on trust.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, Measure, Waiting};
use crate::value::{MAX_SAMPLES, POSSIBLE_MS, Process, Runtime, Signature, Traffic, Unavailable};

/// The events of one process so far.
#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    signature: Option<Signature>,
    runtime: Option<Runtime>,
    process: Option<Process>,
    output: Option<Value>,
    earlier_outputs: Vec<Value>,
    code: Vec<PathBuf>,
    /// Whether it has given its `output`, and can take another request.
    pub stays: bool,
}

/// An event that asks something of the parent at once.
pub enum Notice {
    Progress(String),
    Waiting(Waiting),
}

/// A whole answer to `measure`, whose figures are possible.
pub struct Measurement {
    pub runtime: Runtime,
    pub process: Process,
    /// Only the task can check this.
    pub output: Value,
    pub earlier_outputs: Vec<Value>,
    pub code: Vec<PathBuf>,
    pub stays: bool,
}

impl Reply {
    /// Takes one line.
    pub fn take(&mut self, line: &[u8]) -> Result<Option<Notice>> {
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        match parse(line)? {
            Event::Signature(signature) => set_once(&mut self.signature, signature, "signature")?,
            Event::Loaded(runtime) => set_once(&mut self.runtime, runtime, "loaded")?,
            Event::Samples(process) => set_once(&mut self.process, process, "samples")?,
            Event::Output { output, earlier_outputs, code, stays } => {
                set_once(&mut self.output, output, "output")?;
                self.earlier_outputs = earlier_outputs;
                self.code = code;
                self.stays = stays;
            }
            Event::Progress { message } => return Ok(Some(Notice::Progress(message))),
            Event::Waiting(waiting) => return Ok(Some(Notice::Waiting(waiting))),
            Event::Error { message, unavailable: true } => bail!(Unavailable(message)),
            Event::Error { message, unavailable: false } => bail!(message),
        }
        Ok(None)
    }

    /// The answer to `describe`.
    pub fn signature(self) -> Result<Signature> {
        self.signature.context("the worker ended without answering `describe` with a `signature`")
    }

    /// The answer to `measure`.
    pub fn measurement(mut self, asked: &Measure) -> Result<Measurement> {
        let runtime = self.runtime.take().context("the worker ended without a `loaded` event")?;
        let mut process = self.process.take().context("the worker ended without its `samples`")?;
        // A worker that ran on the CPU may say so in this way.
        process.peak_device_bytes.take_if(|bytes| *bytes == 0);
        check_samples(&process, asked)?;
        check_figures(&process)?;
        if let Some(coverage) = &runtime.coverage
            && coverage.nodes > coverage.total_nodes
        {
            bail!(
                "the worker's `coverage` has {} of {} nodes",
                coverage.nodes,
                coverage.total_nodes
            );
        }
        let earlier_outputs = std::mem::take(&mut self.earlier_outputs);
        let code = std::mem::take(&mut self.code);
        let stays = self.stays;
        Ok(Measurement { runtime, process, output: self.output()?, earlier_outputs, code, stays })
    }

    /// The answer to a task's own question.
    pub fn output(self) -> Result<Value> {
        self.output
            .filter(|output| !output.is_null())
            .context("the worker ended without an `output`")
    }
}

fn parse(line: &[u8]) -> Result<Event> {
    const SHOWN_BYTES: usize = 200;
    serde_json::from_slice(line).map_err(|cause| {
        // A secret is hidden only while it is whole, so no word is cut in two.
        let last_space = || line[..=SHOWN_BYTES].iter().rposition(u8::is_ascii_whitespace);
        let start = if line.len() > SHOWN_BYTES {
            String::from_utf8_lossy(&line[..last_space().unwrap_or(0)]) + " …"
        } else {
            String::from_utf8_lossy(line)
        };
        anyhow!(
            "the worker wrote a line that is not a JSON event ({cause}): {}\n\
             help: keep stdout for the protocol, and print to stderr",
            start.trim_end()
        )
    })
}

fn set_once<T>(slot: &mut Option<T>, value: T, event: &str) -> Result<()> {
    if slot.replace(value).is_some() {
        bail!("the worker sent `{event}` twice");
    }
    Ok(())
}

fn check_samples(process: &Process, asked: &Measure) -> Result<()> {
    let samples = &process.samples_ms;
    let count = samples.len();
    let failed = process.traffic.as_deref().map_or(0, Traffic::failed);
    let has_searched = process.traffic.as_ref().is_some_and(|traffic| traffic.search.is_some());
    if asked.duration_ms.is_none() && !has_searched && count + failed != asked.timed {
        bail!("the worker sent {count} samples, and {} were asked for", asked.timed);
    }
    if count == 0 || count > MAX_SAMPLES {
        bail!("the worker sent {count} samples, and some were asked for");
    }
    if let Some(index) = samples.iter().position(|ms| !POSSIBLE_MS.contains(ms)) {
        bail!(
            "the worker's sample {index} is {} ms, which is no possible time: it must be above 0",
            samples[index]
        );
    }
    let first_tokens = &process.first_token_ms;
    let are_within_calls = first_tokens.len() == count
        && first_tokens.iter().zip(samples).all(|(first, call)| *first > 0.0 && first <= call);
    if !first_tokens.is_empty() && !are_within_calls {
        bail!("the worker's `first_token_ms` must have one time within each timed call");
    }
    Ok(())
}

fn check_figures(process: &Process) -> Result<()> {
    for (name, ms) in [("load_ms", process.load_ms), ("cpu_ms", process.cpu_ms)] {
        if ms < 0.0 {
            bail!("the worker's `{name}` is {ms}, and a time cannot be negative");
        }
    }
    if let Some(work) = process.work_per_call.filter(|&work| work <= 0.0) {
        bail!("the worker's `work_per_call` is {work}, and must be above 0");
    }
    if process.peak_rss_bytes.is_none() && process.traffic.is_none() {
        bail!("the worker's `samples` lack `peak_rss_bytes`");
    }
    if process.peak_rss_bytes == Some(0) {
        bail!("the worker's `peak_rss_bytes` is 0, and every process has some memory");
    }
    Ok(())
}
