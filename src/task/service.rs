//! The worker's side of a task whose model sits behind a server. Start at [`Service`].

use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

use crate::value::{Fault, Load, Objective, Runtime, Traffic};

/// Something to send requests to, from many threads at once.
pub trait Service: Sync {
    fn load(&self) -> Load;

    /// For a search, which starts from that load: the highest to try.
    fn highest_load(&self) -> Option<f64>;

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

    /// Returns the output. It fails if load has changed the answers.
    fn finish(&mut self, traffic: &mut Traffic) -> Result<Value>;
}

/// When one answer's tokens came, and how many they were.
#[derive(Clone, Copy)]
pub struct Answer {
    pub first_token: Instant,
    /// There is none unless it is known how many tokens came between two moments.
    pub per_token_ms: Option<f64>,
    /// Whether its tokens all came at once.
    pub is_in_one_piece: bool,
    pub end: Instant,
    /// How many chunks held text.
    pub chunks: usize,
    pub usage: Option<Usage>,
    /// Whether it stopped at an end token that it was told to ignore.
    pub ended_early: bool,
    /// Whether the server has had the very same prompt already.
    pub was_sent_before: bool,
}

/// The server's own counts of tokens.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub new: usize,
    pub prompt: usize,
    pub cached: Option<usize>,
    /// Those of the new ones that were reasoning.
    pub reasoning: usize,
}

impl Answer {
    pub fn new_tokens(&self) -> usize {
        self.usage.map_or(self.chunks, |usage| usage.new)
    }
}
