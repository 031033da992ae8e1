//! Starts, watches and reaps workers, here or through a launcher. Start at [`Process`].
//!
//! One thread does it all, asleep in `poll`, so that the parent keeps off the CPU.

#[allow(unsafe_code)]
mod child;
mod launcher;
mod pipe;
mod process;
mod relay;
pub mod signals;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use launcher::Launcher;
pub use process::{Crashed, Process, StderrTail, check_memory};
pub use relay::{RelayRequest, relay};
pub use signals::Interrupted;

/// How to start one worker, and the limits on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<String>,
    pub folder: PathBuf,
    pub env: Vec<(String, String)>,
    pub affinity: Option<Affinity>,
    pub timeout: Duration,
    /// This limits resident memory. Address space is never capped, because threads and mapped
    /// files reserve far more than they use.
    pub memory_limit: Option<u64>,
    /// A launcher may queue before its timeout starts, and is given time to cancel its job.
    pub is_launcher: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Affinity {
    /// This many of the usable CPUs.
    Count(usize),
    Cpus(Vec<usize>),
}

/// Takes one line of a worker's stdout.
pub type OnLine<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Sends `request` to a fresh worker, and hands on each line of its stdout until it exits.
///
/// Returns the end of its stderr, for the caller to show if the answer falls short.
pub fn run(launch: &Launch, request: &impl Serialize, on_line: OnLine) -> Result<StderrTail> {
    let mut process = Process::start(launch)?;
    process.send(request)?;
    while let Some(line) = process.next_line()? {
        on_line(&line).map_err(|error| process.stderr().explain(error))?;
    }
    Ok(process.stderr().clone())
}

/// Waits for `span`, unless interrupted.
pub fn pause(span: Duration) -> Result<()> {
    let end = Instant::now() + span;
    while Instant::now() < end {
        signals::clear();
        signals::check()?;
        pipe::sleep(end, Vec::new())?;
    }
    Ok(())
}
