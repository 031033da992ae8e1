//! The worker's side of a task whose model sits behind a server. Start at [`Service`].

use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

use crate::value::{Fault, Load, Objective, Runtime, Traffic};

/// Something to send requests to, from many threads at once.
pub trait Service: Sync {
    fn load(&self) -> Load;

    fn objective(&self) -> Option<Objective>;

    /// Gets the output, one request at a time, and tells `runtime` what it learned of the server.
    /// Where errors are tolerated, a request that fails is counted and sent again.
    fn answer_alone(&mut self, tolerates_errors: bool, runtime: &mut Runtime) -> Result<()>;

    /// Makes one request, and waits for its end. No two have the same `number`.
    fn request(&self, number: usize, is_timed: bool) -> Result<Answer, Fault>;

    /// Fails if the server is known to have died.
    fn check_alive(&mut self) -> Result<()>;

    /// The server's memory, if it runs under this worker.
    fn peak_rss_bytes(&self) -> Option<u64>;

    /// Holds some answers under load against answers alone, and returns the output.
    fn finish(&mut self, traffic: &mut Traffic) -> Result<Value>;
}

/// When one answer's tokens came, and how many they were.
#[derive(Clone, Copy)]
pub struct Answer {
    pub first_token: Instant,
    pub last_token: Instant,
    pub end: Instant,
    /// How many chunks held text.
    pub chunks: usize,
    pub usage: Option<Usage>,
    /// Whether it stopped at an end token that it was told to ignore.
    pub ended_early: bool,
}

/// The server's own counts of tokens.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub new: usize,
    pub prompt: usize,
    pub cached: usize,
}

impl Answer {
    pub fn new_tokens(&self) -> usize {
        self.usage.map_or(self.chunks, |usage| usage.new)
    }
}
