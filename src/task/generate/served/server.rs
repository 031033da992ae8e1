//! What a backend provides for a model that it does not run itself. Start at [`Server`].

use anyhow::Result;

use super::reply::{Step, ToolCall};
use crate::task::Answer;
use crate::task::generate::prompt::{OnePrompt, Prompt};
use crate::value::{Fault, Table};

pub trait Server: Sync {
    fn complete(&self, request: &Request) -> Result<Completion, Fault>;

    /// Turns the fault that ends a process into an error that says what to do.
    fn explain(&mut self, fault: Fault, request: Option<&Request>) -> anyhow::Error;

    /// Whether it was started for this process, and so has nothing in its cache.
    fn is_fresh(&self) -> bool;

    /// Fails if it is known to have died.
    fn check_alive(&mut self) -> Result<()>;

    fn peak_rss_bytes(&self) -> Option<u64>;
}

pub struct Request<'a> {
    pub content: &'a Content,
    pub settings: &'a Prompt,
    pub seed: u64,
    pub extras: Extras,
    /// Whether it gets a temperature of 0 in place of its own, so that it can be compared.
    pub is_made_greedy: bool,
}

#[derive(Clone)]
pub enum Content {
    Prompt(OnePrompt),
    /// One of the input's `requests`.
    Body(Table),
}

/// What is asked for unless the server has refused it.
#[derive(Clone, Copy, PartialEq)]
pub struct Extras {
    pub logprobs: bool,
    /// The fields that turn off what a server would take from its model's files.
    pub neutral_sampling: bool,
}

pub struct Completion {
    pub answer: Answer,
    /// Any reasoning, and then the answer itself.
    pub text: String,
    /// Where in it the answer starts.
    pub reasoning_bytes: usize,
    /// Whether `max_tokens` ended it.
    pub is_cut: bool,
    pub tool_calls: Vec<ToolCall>,
    pub steps: Vec<Step>,
    /// Whether its request had a temperature of 0.
    pub is_greedy: bool,
    /// What the server calls its own build.
    pub version: Option<String>,
}
