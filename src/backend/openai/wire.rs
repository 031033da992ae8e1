//! The JSON of requests and of chunks, in the dialects of llama-server, vLLM, SGLang and Ollama.

use indexmap::IndexMap;
use itertools::izip;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::spec::Table;
use crate::task::Usage;
use crate::task::generate::{Alternative, OnePrompt, Request, Step};
use crate::value::{Fault, FaultKind, Real};

/// The most that every server gives.
const TOP_LOGPROBS: usize = 5;

/// Fields that OpenAI's own API lacks are sent only where the spec asks for what they do.
pub fn body(request: &Request, model: &str, extra: &Table) -> Value {
    let settings = request.settings;
    let mut body = json!({
        "model": model,
        "stream": true,
        "stream_options": { "include_usage": true },
        "max_tokens": settings.max_new_tokens,
        "temperature": settings.temperature,
    });
    match request.prompt {
        OnePrompt::Text(text) => body["prompt"] = json!(text),
        OnePrompt::Chat(messages) => body["messages"] = json!(messages),
    }
    match request.prompt {
        _ if !request.wants_logprobs => {}
        OnePrompt::Text(_) => body["logprobs"] = json!(TOP_LOGPROBS),
        OnePrompt::Chat(_) => {
            body["logprobs"] = json!(true);
            body["top_logprobs"] = json!(TOP_LOGPROBS);
        }
    }
    if settings.temperature > 0.0 {
        body["top_p"] = json!(settings.top_p);
        body["seed"] = json!(request.seed);
    }
    if let Some(top_k) = settings.top_k {
        body["top_k"] = json!(top_k);
    }
    if let Some(penalty) = settings.repetition_penalty {
        body["repetition_penalty"] = json!(penalty);
        body["repeat_penalty"] = json!(penalty);
    }
    if settings.ignore_eos {
        body["ignore_eos"] = json!(true);
    }
    for (name, value) in extra {
        body[name] = value.clone();
    }
    body
}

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
    content: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct WireUsage {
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
        Some(Usage {
            new: usage.completion_tokens.filter(|&count| count > 0)? as usize,
            prompt: usage.prompt_tokens.unwrap_or(0) as usize,
            cached: in_details.or(in_timings).unwrap_or(0) as usize,
        })
    }
}

impl Choice {
    /// Some servers send it under both names.
    pub fn reasoning(&self) -> &str {
        let names =
            self.delta.iter().flat_map(|delta| [&delta.reasoning_content, &delta.reasoning]);
        names.flatten().find(|text| !text.is_empty()).map_or("", String::as_str)
    }

    /// Adds its reasoning, its answer and any call of a tool to the text so far.
    pub fn add_text_to(&self, text: &mut String) {
        text.push_str(self.reasoning());
        text.extend(self.text.as_deref());
        let Some(delta) = &self.delta else { return };
        text.extend(delta.content.as_deref());
        for function in delta.tool_calls.iter().flatten().map(|call| &call["function"]) {
            text.extend(function["name"].as_str());
            text.extend(function["arguments"].as_str());
        }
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
