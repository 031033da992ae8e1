//! One cell while it is being measured, and how it becomes a cell of the report.

use anyhow::{Context, Result};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::exec;
use crate::machine::Machine;
use crate::protocol::{Action, Measure, Measurement};
use crate::report::{Cell, MeasuredCell, Warning};
use crate::run::prepare::{Failure, Job, PreparedCell, Ready, Setting};
use crate::spec::Timed;
use crate::stats::{self, Latency};
use crate::task::{AnyTask, Digestion, Timing};
use crate::value::{MAX_SAMPLES, Metric, Output, Process, Runtime};

pub struct CellRun<'a> {
    pub job: &'a Job,
    /// This stays when a process fails, so that the failure can be replayed from its input.
    pub ready: Option<Ready>,
    failure: Option<Failure>,
    processes: Vec<Process>,
    /// Every distinct output, the first process's first.
    outputs: Vec<Output>,
    runtime: Runtime,
    /// Where its first process ran, under a launcher.
    machine: Option<Machine>,
    warnings: IndexSet<Warning>,
}

/// All that one process adds to its cell.
#[derive(Serialize, Deserialize)]
pub struct ProcessResult {
    machine: Option<Machine>,
    runtime: Runtime,
    process: Process,
    pub output: Output,
    warnings: Vec<String>,
}

impl<'a> CellRun<'a> {
    pub fn new(PreparedCell { job, ready }: PreparedCell<'a>) -> Self {
        let of_input = ready.iter().flat_map(|ready| ready.input.warnings.clone());
        Self {
            job,
            warnings: of_input.map(Warning::OfTask).collect(),
            failure: ready.as_ref().err().cloned(),
            ready: ready.ok(),
            processes: Vec::new(),
            outputs: Vec::new(),
            runtime: Runtime::default(),
            machine: None,
        }
    }

    pub fn id(&self) -> &'a str {
        &self.job.cell.label.id
    }

    /// How many more processes it needs to reach `goal`. A cell that has failed gets no more.
    pub fn owed(&self, goal: usize) -> usize {
        if self.failure.is_some() { 0 } else { goal.saturating_sub(self.processes.len()) }
    }

    /// Its distinct outputs, unless it has failed.
    pub fn outputs(&self) -> &[Output] {
        if self.failure.is_some() { &[] } else { &self.outputs }
    }

    /// What was doubtful in its input and its processes, unless it has failed.
    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        self.warnings.iter().filter(|_| self.failure.is_none()).cloned()
    }

    /// Runs one more process.
    pub fn measure(&self, setting: &Setting, progress: &dyn Fn(&str)) -> Result<ProcessResult> {
        let ready = self.ready.as_ref().context("the cell was never prepared")?;
        let run = &self.job.cell.run;
        exec::pause(run.cooldown)?;
        let (timed, duration_ms) = match run.timed {
            Timed::Calls(calls) => (calls, None),
            Timed::For(span) => (MAX_SAMPLES, Some(span.as_secs_f64() * 1e3)),
        };
        let asked = Measure {
            data: ready.input.payload.clone(),
            warmup: run.warmup,
            timed,
            duration_ms,
            output_folder: setting.scratch.empty_folder("output")?,
        };
        let action = Action::Measure(asked.clone());
        let (Measurement { runtime, process, output }, machine) =
            ready.worker.ask(action, progress, |reply| reply.measurement(&asked))?;
        // A peak can come and go between two looks at the worker.
        exec::check_memory(process.peak_rss_bytes, run.memory_limit.unwrap_or(u64::MAX))?;
        let blobs = &setting.scratch.blobs;
        let mut digestion = Digestion { sources: &ready.sources, blobs, warnings: Vec::new() };
        let output = setting.plan.task.digest(&asked.data, output, &mut digestion)?;
        Ok(ProcessResult { machine, runtime, process, output, warnings: digestion.warnings })
    }

    /// Takes in how one more process ended.
    pub fn record(&mut self, outcome: Result<ProcessResult, Failure>) {
        let result = match outcome {
            Ok(result) => result,
            Err(failure) => {
                self.failure.get_or_insert(failure);
                return;
            }
        };
        if let Some(machine) = result.machine {
            let platform = machine.platform();
            if self.machine.get_or_insert(machine).platform() != platform {
                self.warnings.insert(Warning::ProcessesOnUnlikeMachines);
            }
        }
        self.runtime = result.runtime;
        if let Some((package, version)) = self.ready.as_ref().and_then(|ready| ready.pinned) {
            self.runtime.versions.insert(package.into(), version.into());
        }
        self.processes.push(result.process);
        self.warnings.extend(result.warnings.into_iter().map(Warning::OfTask));
        if !self.outputs.contains(&result.output) {
            self.outputs.push(result.output);
        }
    }

    /// The cell as it stands now.
    pub fn to_cell(&self, task: &dyn AnyTask) -> Cell {
        let label = self.job.cell.label.clone();
        match &self.failure {
            Some(Failure::Unavailable(reason)) if self.job.cell.model.optional => {
                Cell::skipped(label, reason)
            }
            Some(failure) => Cell::failed(label, &failure.to_string()),
            None if self.processes.is_empty() => Cell::skipped(label, "the run was interrupted"),
            None => Cell::Measured(Box::new(self.to_measured(task))),
        }
    }

    fn to_measured(&self, task: &dyn AnyTask) -> MeasuredCell {
        let label = self.job.cell.label.clone();
        let processes = &self.processes;
        let samples = processes.iter().map(|process| &process.samples_ms[..]).collect();
        let fewest_cores = processes.iter().filter_map(|process| process.cores).min();
        let metrics = metrics(task, &self.outputs[0], processes);
        let throughput = metrics.get(task.info().throughput.name).and_then(Number::as_f64);
        MeasuredCell {
            oversubscribed: fewest_cores.is_some_and(|cores| cores < label.threads()),
            label,
            processes: processes.clone(),
            latency_ms: Latency::of(&[samples]),
            throughput: throughput.unwrap_or(f64::NAN),
            metrics,
            output: self.outputs[0].clone(),
            deterministic: (processes.len() > 1).then_some(self.outputs.len() == 1),
            machine: self.machine.clone(),
            runtime: self.runtime.clone(),
        }
    }
}

/// The task's metrics, then the common ones, then the worker's own, which cannot replace ours.
fn metrics(task: &dyn AnyTask, output: &Output, processes: &[Process]) -> IndexMap<String, Number> {
    let mut all = Vec::new();
    for (metric, value) in task.rates(output, Timing::of(processes, stats::mean)) {
        all.push((metric.name, Number::from_f64(value)));
    }
    let load_ms = stats::median(processes.iter().map(|process| process.load_ms));
    all.push((Metric::LOAD.name, Number::from_f64(load_ms)));
    let memory = processes.iter().map(|process| process.peak_rss_bytes).max();
    all.push((Metric::PEAK_MEMORY.name, memory.map(Number::from)));
    let device_memory = processes.iter().filter_map(|process| process.peak_device_bytes).max();
    all.push((Metric::PEAK_DEVICE_MEMORY.name, device_memory.map(Number::from)));
    for name in processes[0].metrics.keys() {
        let values = processes.iter().filter_map(|process| process.metrics.get(name).copied());
        all.push((name, Number::from_f64(stats::median(values))));
    }
    let defined = all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    defined.unique_by(|(name, _)| name.clone()).collect()
}
