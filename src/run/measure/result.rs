//! What one measuring process is asked, and what it adds to its cell.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::CellRun;
use super::warmup::Warmup;
use crate::exec::{self, Ending, Failure};
use crate::machine::Machine;
use crate::protocol::{Measure, Measurement};
use crate::run::prepare::{Ready, Scratch, Setting};
use crate::spec::Timed;
use crate::task::Digestion;
use crate::value::{MAX_SAMPLES, Metric, Notice, Output, Process, Runtime};

#[derive(Serialize, Deserialize)]
pub struct ProcessResult {
    pub machine: Option<Machine>,
    pub runtime: Runtime,
    pub process: Process,
    /// The last call's output, and then those of the calls that were checked.
    pub outputs: Vec<Output>,
    pub notices: Vec<Notice>,
    /// Whether its worker can stay for further requests.
    pub stays: bool,
    pub fallback: Option<Fallback>,
    pub warmup: Warmup,
    /// Each file of code that it ran, with its stamp.
    pub code: Vec<(PathBuf, String)>,
}

/// Why a cell ran as whole processes, although others were there to take turns with.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Fallback {
    #[error("measured in whole processes, paired by round, because its worker does not take turns")]
    Declined,
    #[error("measured in whole processes, paired by round, because `cooldown` is set")]
    Cooldown,
    #[error(
        "measured in whole processes, paired by round, \
         because {cells} cells are too many to load at once"
    )]
    TooMany { cells: usize },
    #[error("measured in whole processes, paired by round, because {cause}")]
    Failed { cause: String },
}

/// The request for one process of a cell.
pub fn request(
    ready: &Ready,
    cell: &CellRun,
    round: usize,
    turns: bool,
    folder: PathBuf,
) -> Measure {
    let job = cell.job;
    let run = &job.cell.run;
    let (timed, duration_ms) = match run.timed {
        Timed::Calls(1) => (1, None),
        Timed::Calls(calls) => {
            (calls.next_multiple_of(ready.input.extent.calls_a_cycle.unwrap_or(1)), None)
        }
        Timed::For(span) => (MAX_SAMPLES, Some(span.as_secs_f64() * 1e3)),
    };
    // Two calls in a row show a fault that alternates, and each round looks at two others.
    let before_the_last = timed - 1;
    let checked_calls =
        (0..before_the_last.min(2)).map(|call| (2 * round + call) % before_the_last);
    Measure {
        data: ready.input.payload.clone(),
        warmup: cell.warmup.calls,
        timed,
        duration_ms,
        output_folder: folder,
        turns,
        checked_calls: checked_calls.collect(),
        tolerates_errors: job.tolerates_errors,
        round,
    }
}

impl ProcessResult {
    /// Checks a process's reply, and has the task digest its outputs.
    pub fn of(
        mut ending: Ending,
        asked: &Measure,
        ready: &Ready,
        setting: &Setting,
    ) -> Result<Self, Failure> {
        let machine = ending.machine.take();
        let in_turns = ending.takes_turns && ending.had_company;
        let probes = ending.probes;
        let Measurement { mut runtime, mut process, output, earlier_outputs, code, stays } =
            ready.worker.read(ending, |reply| reply.measurement(asked))?;
        // A peak can come and go between two looks at the worker.
        let memory_limit = ready.worker.launch.memory_limit.unwrap_or(u64::MAX);
        exec::check_memory(process.peak_rss_bytes.unwrap_or(0), memory_limit)?;

        let mut notices = runtime.take_notices();
        if let Some(base) = setting.plan.base.as_ref().filter(|_| ready.worker.is_of_base) {
            notices.extend(base.checkout.check_imports(&code)?.map(Notice::from));
        }
        // A worker need not count its cores, and may give the device's peak among its own figures.
        process.cores.get_or_insert(machine.as_ref().unwrap_or(&setting.machine).cores);
        if let Some(bytes) = process.metrics.shift_remove(Metric::PEAK_DEVICE_MEMORY.name) {
            process.peak_device_bytes = process.peak_device_bytes.max(Some(bytes as u64));
        }

        // These go into goldens too, so they cannot wait for the report to be cleaned.
        for version in runtime.versions.values_mut() {
            *version = setting.redactor.text(version);
        }

        if let Some(traffic) = &mut process.traffic {
            for kind in traffic.errors.iter_mut().chain(&mut traffic.untimed_errors) {
                kind.first.detail = setting.redactor.text(&kind.first.detail);
            }
        }

        let task = setting.plan.task;
        let blobs = &setting.scratch.blobs;
        let mut digestion =
            Digestion { sources: &ready.sources, dataset: &ready.input.dataset, blobs, notices };
        let mut outputs = Vec::new();
        for raw in [output].into_iter().chain(earlier_outputs) {
            let output = task.digest(&asked.data, raw, &mut digestion)?;
            if !outputs.contains(&output) {
                outputs.push(output);
            }
        }
        blobs.flush()?;
        let work_per_call =
            task.work_done(&outputs[0]).map(|last| process.work_per_call.unwrap_or(last));
        Ok(Self {
            machine,
            runtime,
            process: Process { in_turns, probes, work_per_call, ..process },
            outputs,
            notices: digestion.notices,
            stays,
            fallback: None,
            warmup: Warmup::default(),
            code: code.iter().map(|path| (path.clone(), Scratch::stamp(path))).collect(),
        })
    }

    /// Whether the code that it ran is still as it was.
    pub fn is_current(&self) -> bool {
        self.code.iter().all(|(path, stamp)| Scratch::stamp(path) == *stamp)
    }
}
