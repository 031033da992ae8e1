//! The JSON of a request, and what it asks of its answer. Start at [`Body`].

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use jsonschema::Validator;
use serde_json::{Value, json};

use crate::spec::Table;
use crate::task::generate::OnePrompt;
use crate::task::generate::served::reply::ToolCall;
use crate::task::generate::served::server::{Content, Request};
use crate::value::{Fault, FaultKind};

/// The most that every server gives.
const TOP_LOGPROBS: usize = 5;

pub struct Body(pub Value);

impl Body {
    pub fn new(request: &Request, model: &str, extra: &Table) -> Self {
        let mut body = match request.content {
            Content::Prompt(prompt) => of_prompt(prompt, request),
            Content::Body(own) => own.clone().into(),
        };
        if request.is_made_greedy {
            body["temperature"] = json!(0);
        }
        body["model"] = json!(model);
        body["stream"] = json!(true);
        if !body["stream_options"].is_object() {
            body["stream_options"] = json!({});
        }
        body["stream_options"]["include_usage"] = json!(true);
        if request.extras.logprobs && body["messages"].is_null() {
            body["logprobs"] = json!(TOP_LOGPROBS);
        } else if request.extras.logprobs {
            body["logprobs"] = json!(true);
            body["top_logprobs"] = json!(TOP_LOGPROBS);
        }
        let fields = body.as_object_mut().expect("a body is an object");
        for (name, value) in extra {
            // TOML has no null.
            if *value == json!({ "remove": true }) {
                fields.shift_remove(name);
            } else {
                fields.insert(name.clone(), value.clone());
            }
        }
        Self(body)
    }

    pub fn path(&self) -> &'static str {
        if self.0["messages"].is_null() { "completions" } else { "chat/completions" }
    }

    pub fn most_tokens(&self) -> Option<usize> {
        let most = self.0["max_completion_tokens"].as_u64().or(self.0["max_tokens"].as_u64());
        most.map(|most| most as usize)
    }

    pub fn ignores_end(&self) -> bool {
        self.0["ignore_eos"] == true
    }

    pub fn is_greedy(&self) -> bool {
        self.0["temperature"].as_f64() == Some(0.0)
    }

    /// Those of its fields that an error's message names, and that a request can do without.
    pub fn fields_named_in(&self, message: &str) -> Vec<&str> {
        const NEEDED: [&str; 4] = ["model", "messages", "prompt", "stream"];
        let words: Vec<&str> = message.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let names = self.0.as_object().into_iter().flat_map(Table::keys).map(String::as_str);
        names.filter(|name| words.contains(name) && !NEEDED.contains(name)).collect()
    }

    /// Holds an answer, without its reasoning, against any `response_format`.
    pub fn check_format(&self, answer: &str) -> Result<(), Fault> {
        let format = &self.0["response_format"];
        if format["type"] != "json_object" && format["type"] != "json_schema" {
            return Ok(());
        }
        let json: Value = serde_json::from_str(answer)
            .map_err(|cause| malformed(format!("it is no JSON: {cause}, in: {answer}")))?;
        // llama-server also takes a schema beside the type.
        let places = [&format["json_schema"]["schema"], &format["schema"]];
        let any_object = json!({ "type": "object" });
        let schema = places.into_iter().find(|own| !own.is_null()).unwrap_or(&any_object);
        check_schema(&json, schema)
    }

    /// Holds an answer's calls against `tools` and `tool_choice`.
    pub fn check_calls(&self, calls: &[ToolCall]) -> Result<(), Fault> {
        let choice = &self.0["tool_choice"];
        let chosen = choice["function"]["name"].as_str();
        if calls.is_empty() && (choice == "required" || chosen.is_some()) {
            return Err(malformed("it calls no tool, and `tool_choice` asks for one".into()));
        }
        let tools = self.0["tools"].as_array().into_iter().flatten().map(|own| &own["function"]);
        for call in calls {
            let is_allowed = choice != "none" && chosen.is_none_or(|name| name == call.name);
            let tool = tools.clone().find(|tool| is_allowed && tool["name"] == call.name);
            let tool = tool.ok_or_else(|| malformed(format!("it may not call {call}")))?;
            if !call.arguments.is_object() {
                return Err(malformed(format!("the arguments of {call} are no JSON object")));
            }
            if tool["strict"] == true && tool["parameters"].is_object() {
                check_schema(&call.arguments, &tool["parameters"])?;
            }
        }
        Ok(())
    }
}

fn malformed(detail: String) -> Fault {
    Fault::new(FaultKind::Malformed, detail)
}

fn check_schema(json: &Value, schema: &Value) -> Result<(), Fault> {
    let validator = validator(schema).map_err(malformed)?;
    validator.validate(json).map_err(|cause| malformed(cause.to_string()))
}

fn of_prompt(prompt: &OnePrompt, request: &Request) -> Value {
    let settings = request.settings;
    let mut body =
        json!({ "max_tokens": settings.max_new_tokens, "temperature": settings.temperature });
    match prompt {
        OnePrompt::Text(text) => body["prompt"] = json!(text),
        OnePrompt::Chat(messages) => body["messages"] = json!(messages),
    }
    // A server takes what it is not sent from its model's files, or has a default of its own.
    let is_neutral = request.extras.neutral_sampling;
    if let Some(penalty) = settings.repetition_penalty.or(is_neutral.then_some(1.0)) {
        body["repetition_penalty"] = json!(penalty);
        body["repeat_penalty"] = json!(penalty);
        if penalty != 1.0 && is_neutral {
            // llama-server would look only at the last 64 tokens.
            body["repeat_last_n"] = json!(-1);
        }
    }
    if settings.temperature > 0.0 {
        body["top_p"] = json!(settings.top_p);
        body["seed"] = json!(request.seed);
        if is_neutral {
            body["top_k"] = json!(-1);
            body["min_p"] = json!(0);
        }
    }
    if let Some(top_k) = settings.top_k {
        body["top_k"] = json!(top_k);
    }
    if !settings.stops().is_empty() {
        body["stop"] = json!(settings.stops());
    }
    if settings.ignore_eos {
        body["ignore_eos"] = json!(true);
    }
    body
}

/// Each schema is compiled once, since that would cost the client more than an answer does.
fn validator(schema: &Value) -> Result<Arc<Validator>, String> {
    static COMPILED: LazyLock<Mutex<HashMap<String, Arc<Validator>>>> =
        LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock().expect("no caller panics");
    let text = schema.to_string();
    if !compiled.contains_key(&text) {
        let validator = jsonschema::validator_for(schema)
            .map_err(|cause| format!("the schema itself cannot be used: {cause}"))?;
        compiled.insert(text.clone(), Arc::new(validator));
    }
    Ok(Arc::clone(&compiled[&text]))
}
