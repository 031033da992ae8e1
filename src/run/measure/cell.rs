//! One cell while it is being measured, and how it becomes a cell of the report.

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde_json::Number;

use super::result::{Fallback, ProcessResult};
use super::warmup::Warmup;
use crate::check::limit::Gate;
use crate::exec::Failure;
use crate::machine::Machine;
use crate::report::{Cell, MeasuredCell, load, symptoms};
use crate::run::prepare::{Job, PreparedCell, Ready};
use crate::score::{Changes, Scores};
use crate::stats::{self, Latency};
use crate::task::{AnyTask, Evaluation, Timing};
use crate::value::{Aspect, DoubtName, Metric, Notice, Output, Process, Remark, Runtime, Traffic};

pub struct CellRun<'a> {
    pub job: &'a Job,
    /// This stays when a process fails, so that the failure can be replayed from its input.
    pub ready: Option<Ready>,
    /// The number that it shares with the cells that it is measured together with.
    pub group: Option<usize>,
    /// Its quality against that of other cells, by their ids.
    pub quality_changes: IndexMap<String, Changes>,
    pub warmup: Warmup,
    /// Whether its worker can stay for further requests.
    pub stays: bool,
    evaluation: Option<Rc<Evaluation>>,
    failure: Option<Failure>,
    fallback: Option<Fallback>,
    processes: Vec<Process>,
    /// Every distinct output, the first process's first.
    outputs: Vec<Output>,
    runtime: Runtime,
    /// Where its first process ran, under a launcher.
    machine: Option<Machine>,
    notices: IndexSet<Notice>,
}

impl<'a> CellRun<'a> {
    pub fn new(PreparedCell { job, ready }: PreparedCell<'a>) -> Self {
        let notices =
            ready.iter().flat_map(|ready| ready.notices.iter().chain(&ready.input.notices));
        Self {
            job,
            notices: notices.cloned().collect(),
            failure: ready.as_ref().err().cloned(),
            ready: ready.ok(),
            group: None,
            quality_changes: IndexMap::new(),
            warmup: Warmup { attempt: 0, calls: job.cell.run.warmup },
            stays: false,
            evaluation: None,
            fallback: None,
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

    /// How many processes it has had.
    pub fn finished(&self) -> usize {
        self.processes.len()
    }

    pub fn needs_longer_warmup(&self, task: &dyn AnyTask) -> bool {
        let cell = self.to_cell(task);
        let mut doubts = cell.measured().into_iter().flat_map(MeasuredCell::doubts);
        self.warmup.can_grow() && doubts.any(|doubt| doubt.name == DoubtName::SpeedingUp)
    }

    /// Whether one of its processes broke a limit on the worker's own figure of its answers.
    pub fn has_a_wrong_process(&self, gates: &[Gate]) -> bool {
        let mut held = gates.iter().filter(|gate| self.job.cell.label.matches(&gate.keys.selector));
        held.any(|gate| self.processes.iter().any(|process| gate.broken_by(process).is_some()))
    }

    /// Drops its timings, for new ones after a longer warm-up. Its outputs still count.
    pub fn warm_longer(&mut self) {
        let timed = self.processes.iter().map(|process| process.samples_ms.len()).max();
        self.start_afresh(self.warmup.longer(timed.unwrap_or(0)));
    }

    fn start_afresh(&mut self, warmup: Warmup) {
        self.warmup = warmup;
        self.processes.clear();
    }

    /// About how long one of its timed calls took.
    pub fn call_seconds(&self) -> f64 {
        self.processes.first().map_or(0.0, |process| stats::mean(&process.samples_ms) / 1e3)
    }

    /// Its distinct outputs, with the items of its latest pass. It has none if it has failed.
    pub fn outputs(&self) -> &[Output] {
        match &self.evaluation {
            Some(evaluation) if self.failure.is_none() => &evaluation.outputs,
            _ => self.timed_outputs(),
        }
    }

    /// The same, on the timed sample alone.
    pub fn timed_outputs(&self) -> &[Output] {
        if self.failure.is_some() { &[] } else { &self.outputs }
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// About how many items its untimed pass has.
    pub fn items(&self) -> usize {
        self.ready.as_ref().map_or(0, |ready| ready.input.extent.items)
    }

    pub fn evaluation(&self) -> Option<Rc<Evaluation>> {
        self.evaluation.clone()
    }

    /// Drops its timings and its scores, for another search. Its outputs still count.
    pub fn start_over(&mut self) {
        self.processes.clear();
        self.evaluation = None;
        self.quality_changes.clear();
    }

    /// Sets its timings aside, so that the next are judged by themselves.
    pub fn take_processes(&mut self) -> Vec<Process> {
        std::mem::take(&mut self.processes)
    }

    /// Has them count again, in place of those since.
    pub fn put_back(&mut self, processes: Vec<Process>) {
        self.processes = processes;
    }

    /// Why it was measured in whole processes, although its schedule is turns.
    pub fn fallback(&self) -> Option<&Fallback> {
        self.fallback.as_ref()
    }

    /// The number after the latest round that it was in.
    pub fn next_round(&self) -> usize {
        self.processes.last().and_then(|process| process.round).map_or(0, |round| round + 1)
    }

    /// Takes in how one more process ended.
    pub fn record(&mut self, outcome: Result<ProcessResult, Failure>) {
        let result = match outcome.and_then(|result| self.refuse_errors(result)) {
            Ok(result) => result,
            Err(failure) => {
                self.failure.get_or_insert(failure);
                return;
            }
        };
        // A journal also has the processes from before the warm-up grew.
        if result.warmup.attempt > self.warmup.attempt {
            self.start_afresh(result.warmup);
        }
        if let Some(machine) = result.machine {
            let platform = machine.platform();
            if self.machine.get_or_insert(machine).platform() != platform {
                let message = "its processes ran on unlike machines, so its figures mix them; \
                               hold the launcher to one kind, as with `srun --constraint`";
                self.notices.insert(DoubtName::UnlikeMachines.because(message).into());
            }
        }
        self.stays = result.stays;
        self.runtime = result.runtime;
        if let Some((package, version)) = self.ready.as_ref().and_then(|ready| ready.pinned) {
            self.runtime.versions.insert(package.into(), version.into());
        }
        self.processes.push(result.process);
        self.notices.extend(result.notices);
        for output in result.outputs {
            if !self.outputs.contains(&output) {
                self.outputs.push(output);
            }
        }
        if let Some(Fallback::Failed { cause }) = &result.fallback {
            self.notices.insert(Remark::TurnsFailed { cause: cause.clone() }.into());
        }
        self.fallback = result.fallback.or(self.fallback.take());
    }

    /// This comes after a round's own failures are settled, since those are tried again.
    fn refuse_errors(&self, result: ProcessResult) -> Result<ProcessResult, Failure> {
        match result.process.traffic.as_deref().and_then(Traffic::describe_errors) {
            Some(errors) if !self.job.tolerates_errors => Err(Failure::Failed(format!(
                "{errors}\nhelp: to tolerate some errors, add a [[limit]] on `error_rate`"
            ))),
            _ => Ok(result),
        }
    }

    /// Takes in what the untimed pass gave.
    pub fn record_evaluation(&mut self, evaluation: &Rc<Evaluation>) {
        self.quality_changes.clear();
        self.evaluation = Some(Rc::clone(evaluation));
    }

    /// A worker's own figure is of its timed calls, so a limit on it says little of the other items.
    pub fn doubt_sampled_metrics(&mut self, gates: &[Gate], task: &dyn AnyTask) {
        let Some((process, output)) = self.processes.first().zip(self.outputs().first().cloned())
        else {
            return;
        };
        let scored = self
            .scores()
            .into_iter()
            .flat_map(Scores::values)
            .map(|(own, _)| own.name)
            .collect_vec();
        for Gate { keys, metric, .. } in gates {
            let name = keys.metric.as_str();
            let is_workers = process.metrics.contains_key(name) && !scored.contains(&name);
            let is_held =
                metric.about() == Aspect::Answers && self.job.cell.label.matches(&keys.selector);
            if is_workers && is_held && task.calls_differ(&output) {
                let message = format!(
                    "a limit holds the worker's own `{name}`, which is of the timed calls alone; \
                     give `score` a function, which sees every item"
                );
                self.notices.insert(DoubtName::SampledMetric.because(message).into());
            }
        }
    }

    /// After an interrupted pass it has only a sample's outputs, on which no check may pass.
    pub fn forget_processes(&mut self) {
        self.start_over();
        self.outputs.clear();
    }

    /// How it did on each item that has a truth.
    pub fn scores(&self) -> Option<&Scores> {
        self.evaluation.as_ref()?.scores.as_ref()
    }

    /// The cell as it stands now.
    pub fn to_cell(&self, task: &dyn AnyTask) -> Cell {
        let label = self.job.cell.label.clone();
        match &self.failure {
            Some(Failure::Unavailable(reason))
                if self.job.cell.model.optional && self.outputs.is_empty() =>
            {
                Cell::skipped(label, reason)
            }
            Some(failure) => Cell::failed(label, &failure.to_string()),
            None if self.processes.is_empty() => Cell::skipped(label, "the run was interrupted"),
            None => Cell::Measured(Box::new(self.to_measured(task))),
        }
    }

    /// Its figures, if it has any.
    pub fn measured(&self, task: &dyn AnyTask) -> Option<MeasuredCell> {
        (self.failure.is_none() && !self.processes.is_empty()).then(|| self.to_measured(task))
    }

    fn to_measured(&self, task: &dyn AnyTask) -> MeasuredCell {
        let label = self.job.cell.label.clone();
        let processes = &self.processes;
        let samples = processes.iter().map(|process| &process.samples_ms[..]).collect();
        // For a server that runs elsewhere, the cores are only the client's.
        let local = processes.iter().filter(|process| process.peak_rss_bytes.is_some());
        let fewest_cores = local.filter_map(|process| process.cores).min();
        let metrics = metrics(task, &self.outputs()[0], processes);
        let throughput = metrics.get(task.info().throughput.name).and_then(Number::as_f64);
        let is_deterministic = self.outputs.len() == 1;
        let mut runtime = self.runtime.clone();
        runtime.notes.extend(self.fallback.as_ref().map(Fallback::to_string));
        let file_bytes = self.ready.as_ref().map(|ready| ready.worker.model_bytes);
        let mut cell = MeasuredCell {
            group: self.group,
            // One process has no interval, so nothing is decided on it.
            looks: self.job.cell.run.looks().filter(|&processes| processes > 1).count().max(1),
            work: self.ready.as_ref().map(|ready| ready.input.work.clone()).unwrap_or_default(),
            oversubscribed: fewest_cores.is_some_and(|cores| cores < label.threads()),
            label,
            processes: processes.clone(),
            latency_ms: Latency::of(&[samples]),
            throughput: throughput.unwrap_or(f64::NAN),
            metrics,
            quality: self.scores().map(Scores::qualities).unwrap_or_default(),
            quality_changes: self.quality_changes.clone(),
            model_bytes: runtime.weight_bytes.take().or(file_bytes).filter(|&bytes| bytes > 0),
            output: self.outputs()[0].clone(),
            deterministic: (processes.len() > 1 || !is_deterministic).then_some(is_deterministic),
            machine: self.machine.clone(),
            runtime,
            notices: self
                .notices
                .iter()
                .chain(self.evaluation.iter().flat_map(|own| &own.notices))
                .unique()
                .cloned()
                .collect(),
        };
        cell.notices.extend(load::notices(&cell));
        cell.notices.extend(symptoms::notices(&cell, task.calls_differ(&cell.output)));
        if task.calls_differ(&cell.output) && !processes[0].metrics.is_empty() {
            let names = processes[0].metrics.keys().join("`, `");
            cell.notices.push(Remark::MetricsOfSample { names }.into());
        }
        if self.warmup.attempt > 0 {
            cell.notices.push(Remark::WarmedLonger { calls: self.warmup.calls }.into());
        }
        cell
    }
}

/// The task's metrics, then the common ones, then the worker's own, which cannot replace ours.
fn metrics(task: &dyn AnyTask, output: &Output, processes: &[Process]) -> IndexMap<String, Number> {
    let mut all = Vec::new();
    for (metric, value) in task.rates(output, Timing::of(processes)) {
        all.push((metric.name, Number::from_f64(value)));
    }
    let memory = processes.iter().filter_map(|process| process.peak_rss_bytes).max();
    // A server that we did not start has neither figure.
    let load_ms = memory.map(|_| stats::median(processes.iter().map(|process| process.load_ms)));
    all.push((Metric::LOAD.name, load_ms.and_then(Number::from_f64)));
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
