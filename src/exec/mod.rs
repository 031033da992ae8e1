//! Starts, watches and reaps workers, here or through a launcher. Start at [`Round`].
//!
//! One thread does it all, asleep in `poll`, so that the parent keeps off the CPU.

mod build;
#[allow(unsafe_code)]
mod child;
mod cpu;
mod failure;
mod fence;
mod launcher;
mod pipe;
mod probe;
mod process;
mod relay;
mod round;
pub mod signals;
mod stay;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use build::build;
pub use failure::Failure;
pub use fence::Fence;
pub use launcher::Launcher;
use process::Process;
pub use process::{StderrTail, check_memory};
pub use relay::{RelayRequest, relay};
pub use round::{Ending, Member, OnEvent, Round, RoundEvent};
pub use signals::Interrupted;
pub use stay::Staying;

/// How to start one worker, and the limits on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<String>,
    pub folder: PathBuf,
    /// What it gets over our own environment. Later entries win.
    pub env: Vec<(String, String)>,
    /// This is there for a user's program of the older revision.
    pub fence: Option<Fence>,
    pub affinity: Option<Affinity>,
    pub timeout: Duration,
    /// This limits resident memory. Address space is never capped, because threads and mapped
    /// files reserve far more than they use.
    pub memory_limit: Option<u64>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Worker,
    /// A worker that starts a server. That is asked to stop first, so that `docker run` stops its container.
    ServersClient,
    Build,
    /// It may queue before its timeout starts, and is given time to cancel its job.
    Launcher,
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
