//! Starts, watches and reaps workers, here or through a launcher. Start at [`Round`].
//!
//! One thread does it all, asleep in `poll`, so that the parent keeps off the CPU.

#[allow(unsafe_code)]
mod child;
mod cpu;
mod failure;
mod launcher;
mod pipe;
mod probe;
mod process;
mod relay;
mod round;
pub mod signals;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use failure::Failure;
pub use launcher::Launcher;
use process::Process;
pub use process::{StderrTail, check_memory};
pub use relay::{RelayRequest, relay};
pub use round::{Ending, Member, OnEvent, Round, RoundEvent};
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
