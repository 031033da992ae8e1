//! One answer, as much of it as a server and a local model can both give. Start at [`Transcript`].

use itertools::Itertools;

use super::reply::{Reply, Step, ToolCall};
use crate::task::generate::generation::Generation;
use crate::value::Real;

#[derive(Clone, Default)]
pub struct Transcript {
    pub text: String,
    pub prompt_tokens: Option<usize>,
    pub new_tokens: usize,
    /// Of its first tokens, as far as it has them.
    pub logprobs: Vec<f64>,
    /// Only a server has these, and only a local model the margins.
    pub steps: Vec<Step>,
    pub margins: Vec<Real>,
    pub has_reasoning: bool,
    pub tool_calls: Vec<ToolCall>,
    pub is_sampled: bool,
}

impl Transcript {
    pub fn of_generation(generation: &Generation) -> Self {
        Self {
            text: generation.generated_text.clone(),
            prompt_tokens: Some(generation.prompt_tokens.len()).filter(|&count| count > 0),
            new_tokens: generation.generated_tokens.len(),
            logprobs: generation.own_logprobs().collect(),
            margins: generation.margins.clone(),
            is_sampled: generation.sampled,
            ..Self::default()
        }
    }

    pub fn of_reply(Reply { generated_text, sampled, served, .. }: &Reply) -> Self {
        Self {
            text: generated_text.clone(),
            prompt_tokens: served.prompt_tokens,
            new_tokens: served.new_tokens,
            logprobs: served.steps.iter().map(|step| step.logprob.0).collect(),
            steps: served.steps.clone(),
            margins: Vec::new(),
            has_reasoning: served.has_reasoning,
            tool_calls: served.tool_calls.clone(),
            is_sampled: *sampled,
        }
    }

    pub fn text_and_calls(&self) -> String {
        format!("{}{}", self.text, self.tool_calls.iter().join(" "))
    }
}
