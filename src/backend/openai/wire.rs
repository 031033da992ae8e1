//! The JSON that servers send, in the dialects of llama-server, vLLM, SGLang and Ollama.

use indexmap::IndexMap;
use itertools::izip;
use serde::Deserialize;
use serde_json::Value;

use crate::task::Usage;
use crate::task::generate::served::reply::{Alternative, Step};
use crate::value::{Fault, FaultKind, Real};

/// Returns `None` for anything but a list of models.
pub fn model_names(text: &str) -> Option<Vec<String>> {
    let list: Value = serde_json::from_str(text).ok()?;
    // Ollama lists none as null.
    let models = list.get("data")?.as_array().into_iter().flatten();
    models.map(|model| Some(model["id"].as_str()?.into())).collect()
}

/// The sentence in an error's body, or else the whole body.
pub fn error_message(text: &str) -> String {
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    let places = [&body["error"]["message"], &body["error"], &body["message"], &body["detail"]];
    places.into_iter().find_map(Value::as_str).unwrap_or(text.trim()).into()
}

/// What is wrong with a body that came as one JSON value.
pub fn unstreamed_fault(text: &str) -> Fault {
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    if body["error"].is_null() {
        return Fault::new(
            FaultKind::Unreadable,
            "the server did not stream it, so no token can be timed",
        );
    }
    Fault::new(FaultKind::InStream, error_message(text))
}

#[derive(Deserialize)]
pub struct Chunk {
    pub choices: Option<Vec<Choice>>,
    usage: Option<WireUsage>,
    timings: Option<Timings>,
    pub system_fingerprint: Option<String>,
    error: Option<Value>,
    /// Older vLLM marks an error with this alone.
    object: Option<String>,
}

#[derive(Deserialize)]
pub struct Choice {
    text: Option<String>,
    delta: Option<Delta>,
    pub finish_reason: Option<String>,
    pub logprobs: Option<Logprobs>,
}

#[derive(Deserialize)]
struct Delta {
    role: Option<String>,
    content: Option<Content>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<Value>>,
}

/// Some hosts send a list of parts. A part is a text, or has `thinking`.
#[derive(Deserialize)]
struct Content(Value);

impl Content {
    fn add_to(&self, text: &mut String) {
        text.extend(self.0.as_str());
        text.extend(self.parts().filter_map(|part| part["text"].as_str()));
    }

    fn add_thinking_to(&self, text: &mut String) {
        for part in self.parts() {
            Self(part["thinking"].clone()).add_to(text);
        }
    }

    fn parts(&self) -> impl Iterator<Item = &Value> {
        self.0.as_array().into_iter().flatten()
    }
}

#[derive(Deserialize)]
struct CompletionDetails {
    reasoning_tokens: Option<u32>,
}

#[derive(Deserialize)]
struct WireUsage {
    completion_tokens_details: Option<CompletionDetails>,
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u32>,
}

#[derive(Deserialize)]
struct Timings {
    cache_n: Option<i64>,
}

/// A chat's have `content`. A plain completion's have that too, or else three parallel lists.
#[derive(Deserialize)]
pub struct Logprobs {
    content: Option<Vec<Token>>,
    tokens: Option<Vec<String>>,
    token_logprobs: Option<Vec<Option<f64>>>,
    top_logprobs: Option<Vec<Option<TopTokens>>>,
}

type TopTokens = IndexMap<String, Option<f64>>;

#[derive(Deserialize)]
struct Token {
    token: String,
    /// JSON has no NaN, so servers write one as null.
    logprob: Option<f64>,
    top_logprobs: Option<Vec<Token>>,
}

impl Chunk {
    pub fn is_error(&self) -> bool {
        self.error.is_some() || self.object.as_deref() == Some("error")
    }

    /// Ollama puts a usage of zeros in every chunk, before the real one.
    pub fn usage(&self) -> Option<Usage> {
        let usage = self.usage.as_ref()?;
        let in_details =
            usage.prompt_tokens_details.as_ref().and_then(|details| details.cached_tokens);
        let in_timings = self.timings.as_ref().and_then(|timings| timings.cache_n?.try_into().ok());
        let details = usage.completion_tokens_details.as_ref();
        Some(Usage {
            new: usage.completion_tokens.filter(|&count| count > 0)? as usize,
            prompt: usage.prompt_tokens.unwrap_or(0) as usize,
            cached: in_details.or(in_timings).map(|count| count as usize),
            reasoning: details.and_then(|own| own.reasoning_tokens).unwrap_or(0) as usize,
        })
    }
}

impl Choice {
    pub fn add_reasoning_to(&self, text: &mut String) {
        let Some(delta) = &self.delta else { return };
        // Some servers send it under both names.
        let names = [&delta.reasoning_content, &delta.reasoning].into_iter().flatten();
        text.extend(names.map(String::as_str).find(|own| !own.is_empty()));
        if let Some(content) = &delta.content {
            content.add_thinking_to(text);
        }
    }

    pub fn add_answer_to(&self, text: &mut String) {
        text.extend(self.text.as_deref());
        if let Some(content) = self.delta.as_ref().and_then(|delta| delta.content.as_ref()) {
            content.add_to(text);
        }
    }

    /// Each has a part of one call, which its `index` tells from the others.
    pub fn tool_calls(&self) -> &[Value] {
        self.delta.as_ref().and_then(|delta| delta.tool_calls.as_deref()).unwrap_or_default()
    }

    pub fn names_role(&self) -> bool {
        self.delta.as_ref().is_some_and(|delta| delta.role.is_some())
    }
}

impl Logprobs {
    pub fn into_steps(self) -> Vec<Step> {
        if let Some(tokens) = self.content {
            let steps = tokens.into_iter().map(|chosen| {
                let top = chosen.top_logprobs.into_iter().flatten();
                step(chosen.token, chosen.logprob, top.map(|other| (other.token, other.logprob)))
            });
            return steps.collect();
        }
        let tops = self.top_logprobs.into_iter().flatten().chain(std::iter::repeat(None));
        let tokens =
            izip!(self.tokens.unwrap_or_default(), self.token_logprobs.unwrap_or_default(), tops);
        tokens.map(|(text, logprob, top)| step(text, logprob, top.into_iter().flatten())).collect()
    }
}

fn step(
    text: String,
    logprob: Option<f64>,
    top: impl Iterator<Item = (String, Option<f64>)>,
) -> Step {
    let others = top.filter(|(other, _)| *other != text);
    let alternatives =
        others.filter_map(|(other, logprob)| Some(Alternative(other, Real(logprob?))));
    Step { alternatives: alternatives.collect(), text, logprob: Real(logprob.unwrap_or(f64::NAN)) }
}
