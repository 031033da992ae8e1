//! One cell while it is being measured, and how it becomes a cell of the report.

use std::rc::Rc;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::contact::Contact;
use super::job::Job;
use super::scratch::Scratch;
use crate::exec;
use crate::machine::Machine;
use crate::protocol::{Action, Measure};
use crate::report::{self, Status};
use crate::spec::{Run, Timed};
use crate::stats::{self, Latency};
use crate::task::{self, Case, Found, Timing};
use crate::value::{MAX_SAMPLES, Output, Payload, Process, Runtime, Unavailable};

pub struct Trial<'a> {
    pub job: &'a Job,
    pub state: Result<Ready, Stop>,
    /// Kept when the cell fails, so that the failure can be replayed.
    pub input: Option<Rc<Input>>,
}

/// Why a cell has no result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Stop {
    /// Its file, library or device is missing.
    Unavailable(String),
    Failed(String),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        let reason = format!("{error:#}");
        if error.is::<Unavailable>() { Self::Unavailable(reason) } else { Self::Failed(reason) }
    }
}

impl Stop {
    pub fn with_context(self, context: &str) -> Self {
        match self {
            Self::Unavailable(reason) => Self::Unavailable(format!("{context}: {reason}")),
            Self::Failed(reason) => Self::Failed(format!("{context}: {reason}")),
        }
    }
}

/// A prepared input, shared by every cell that gets the same one.
pub struct Input {
    pub payload: Payload,
    pub warnings: Vec<String>,
}

pub struct Ready {
    pub contact: Contact,
    pub input: Rc<Input>,
    sources: IndexMap<String, Found>,
    pinned: Option<(&'static str, &'static str)>,
    runtime: Runtime,
    /// Where its first process ran, under a launcher.
    machine: Option<Machine>,
    pub processes: Vec<Process>,
    /// Every distinct output, the first process's first.
    pub outputs: Vec<Output>,
    pub warnings: IndexSet<String>,
}

/// All that one process adds to its cell.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    machine: Option<Machine>,
    runtime: Runtime,
    process: Process,
    pub output: Output,
    warnings: Vec<String>,
}

impl Ready {
    pub fn new(
        contact: Contact,
        input: Rc<Input>,
        sources: IndexMap<String, Found>,
        pinned: Option<(&'static str, &'static str)>,
    ) -> Self {
        let warnings = input.warnings.iter().cloned().collect();
        Self {
            contact,
            input,
            sources,
            pinned,
            runtime: Runtime::default(),
            machine: None,
            processes: Vec::new(),
            outputs: Vec::new(),
            warnings,
        }
    }

    /// Runs one more process.
    pub fn measure(
        &self,
        job: &Job,
        scratch: &Scratch,
        progress: &dyn Fn(&str),
    ) -> Result<Measured> {
        let Run { warmup, timed, cooldown, memory_limit, seed, .. } = job.cell.run;
        exec::pause(cooldown)?;
        let (timed, duration_ms) = match timed {
            Timed::Calls(calls) => (calls, None),
            Timed::For(span) => (MAX_SAMPLES, Some(span.as_secs_f64() * 1e3)),
        };
        let data = self.input.payload.clone();
        let asked = Measure {
            data,
            warmup,
            timed,
            duration_ms,
            output_folder: scratch.empty_folder("output")?,
        };
        let ((runtime, process, raw), machine) =
            self.contact
                .ask(Action::Measure(asked.clone()), progress, |reply| reply.measured(&asked))?;
        // A peak can come and go between two looks at the worker.
        exec::within_memory(process.peak_rss_bytes, memory_limit.unwrap_or(u64::MAX))?;
        let case = Case { keys: &job.cell.keys, sources: &self.sources, seed };
        let mut warnings = Vec::new();
        let output = task::get(self.contact.setup.task).digest(
            &case,
            &asked.data,
            raw,
            &scratch.blobs,
            &mut warnings,
        )?;
        Ok(Measured { machine, runtime, process, output, warnings })
    }

    fn add(&mut self, measured: Measured) {
        let Measured { machine, runtime, process, output, warnings } = measured;
        if let Some(machine) = machine {
            let platform = machine.platform();
            if self.machine.get_or_insert(machine).platform() != platform {
                self.warnings.insert("its processes ran on unlike machines, so its figures mix them; hold the launcher to one kind, as with `srun --constraint`".into());
            }
        }
        self.runtime = runtime;
        self.runtime
            .versions
            .extend(self.pinned.map(|(package, version)| (package.into(), version.into())));
        self.processes.push(process);
        self.warnings.extend(warnings);
        if !self.outputs.contains(&output) {
            self.outputs.push(output);
        }
    }

    fn metrics(&self) -> IndexMap<String, Number> {
        let processes = &self.processes;
        let rates = task::get(self.contact.setup.task)
            .rates(&self.outputs[0], Timing::of(processes, stats::mean));
        let reals = rates
            .into_iter()
            .chain([("load_ms", stats::median(processes.iter().map(|process| process.load_ms)))]);
        let mut metrics: IndexMap<String, Number> = reals
            .filter_map(|(name, value)| Some((name.into(), Number::from_f64(value)?)))
            .collect();
        metrics.extend(
            processes
                .iter()
                .map(|process| process.peak_rss_bytes)
                .max()
                .map(|bytes| ("peak_rss_bytes".into(), bytes.into())),
        );
        metrics.extend(
            processes
                .iter()
                .filter_map(|process| process.peak_device_bytes)
                .max()
                .map(|bytes| ("peak_device_bytes".into(), bytes.into())),
        );
        // A worker adds figures of its own, but cannot replace ours.
        for name in processes[0].metrics.keys() {
            let median = stats::median(
                processes.iter().filter_map(|process| process.metrics.get(name).copied()),
            );
            if let (false, Some(median)) = (metrics.contains_key(name), Number::from_f64(median)) {
                metrics.insert(name.clone(), median);
            }
        }
        metrics
    }
}

impl<'a> Trial<'a> {
    pub fn new(job: &'a Job, state: Result<Ready, Stop>) -> Self {
        Self { job, input: state.as_ref().ok().map(|ready| ready.input.clone()), state }
    }

    /// Takes in how one more process ended.
    pub fn record(&mut self, outcome: Result<Measured, Stop>) {
        match (&mut self.state, outcome) {
            (Ok(ready), Ok(measured)) => ready.add(measured),
            (Ok(_), Err(stop)) => self.state = Err(stop),
            (Err(_), _) => {}
        }
    }

    pub fn to_cell(&self) -> report::Cell {
        let label = self.job.cell.label.clone();
        let ready = match &self.state {
            Ok(ready) if !ready.processes.is_empty() => ready,
            Ok(_) => {
                return report::Cell::without_result(
                    label,
                    Status::Skipped,
                    "the run was interrupted".into(),
                );
            }
            Err(Stop::Unavailable(reason)) if self.job.cell.model.optional => {
                return report::Cell::without_result(label, Status::Skipped, reason.clone());
            }
            Err(Stop::Unavailable(reason) | Stop::Failed(reason)) => {
                return report::Cell::without_result(label, Status::Failed, reason.clone());
            }
        };
        let latency =
            Latency::of(&[ready.processes.iter().map(|process| &process.samples_ms[..]).collect()]);
        report::Cell {
            oversubscribed: ready
                .processes
                .iter()
                .any(|process| process.cores.is_some_and(|cores| cores < label.threads())),
            label,
            status: Status::Ok,
            reason: None,
            processes: ready.processes.clone(),
            metrics: ready.metrics(),
            latency_ms: Some(latency),
            output: ready.outputs.first().cloned(),
            deterministic: (ready.processes.len() > 1).then_some(ready.outputs.len() == 1),
            machine: ready.machine.clone(),
            runtime: ready.runtime.clone(),
        }
    }
}
