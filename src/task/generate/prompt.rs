//! The keys that a spec gives `generate`, and the prompt that they make. Start at [`Prompt`].

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::spec::{Form, Keys, Problem, Source, Want};
use crate::task::Sources;

const DEFAULT_NEW_TOKENS: usize = 128;

#[derive(Deserialize, JsonSchema)]
pub struct InputKeys {
    prompt: Option<String>,
    /// a text file that holds the prompt
    prompt_file: Option<Source>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// the most tokens to generate; by default 128, unless `max_length` is set
    max_new_tokens: Option<NonZeroUsize>,
    /// the most tokens in all, prompt and new
    max_length: Option<NonZeroUsize>,
    /// keep only this many of the prompt's first tokens
    truncate: Option<NonZeroUsize>,
    /// 0, the default, is greedy; sampling is seeded, so every call repeats
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub temperature: f64,
    /// sample among the likeliest tokens that together reach this probability
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    top_p: Option<f64>,
    /// go on past the model's end tokens
    #[serde(default)]
    ignore_eos: bool,
    /// send the prompt as a user's message, through the model's chat template
    #[serde(default)]
    chat: bool,
}

/// Validates the keys, and lists the file that they name.
pub fn wants(input: &InputKeys, settings: &Settings, keys: &Keys) -> Result<Vec<Want>, Problem> {
    keys.one_of(&[
        ("prompt", input.prompt.is_some()),
        ("prompt_file", input.prompt_file.is_some()),
    ])?;
    if input.prompt.as_deref() == Some("") {
        let problem = keys.key(&["prompt"]).problem("the prompt is empty");
        return Err(problem.help("give the model some text to continue"));
    }
    if settings.temperature < 0.0 {
        return Err(keys.key(&["temperature"]).problem("`temperature` must be at least 0"));
    }
    if settings.top_p.is_some_and(|top_p| top_p <= 0.0 || top_p > 1.0) {
        return Err(keys.key(&["top_p"]).problem("`top_p` must be above 0 and at most 1"));
    }
    let file = input.prompt_file.iter().cloned();
    Ok(file.map(|source| Want::new(keys, &["prompt_file"], source, Form::File)).collect())
}

/// A prompt and the task's settings, with their defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    pub prompt: String,
    pub max_new_tokens: usize,
    pub max_length: Option<usize>,
    pub truncate: Option<usize>,
    pub temperature: f64,
    pub top_p: f64,
    pub ignore_eos: bool,
    pub chat: bool,
}

impl Prompt {
    pub fn new(input: &InputKeys, settings: &Settings, sources: &Sources) -> Result<Self> {
        let prompt = match sources.file("prompt_file") {
            Some(path) => read_prompt(path)?,
            None => input.prompt.clone().unwrap_or_default(),
        };
        let max_new_tokens = settings.max_new_tokens.or(settings.max_length);
        Ok(Self {
            prompt,
            max_new_tokens: max_new_tokens.map_or(DEFAULT_NEW_TOKENS, usize::from),
            max_length: settings.max_length.map(usize::from),
            truncate: settings.truncate.map(usize::from),
            temperature: settings.temperature,
            top_p: settings.top_p.unwrap_or(1.0),
            ignore_eos: settings.ignore_eos,
            chat: settings.chat,
        })
    }
}

/// A file's line ends, and the last one that editors add, would change the tokens.
fn read_prompt(path: &Path) -> Result<String> {
    let text = files::read_text(path, 16 << 20)?.replace("\r\n", "\n").replace('\r', "\n");
    let prompt = text.trim_end_matches('\n');
    if prompt.is_empty() {
        bail!("{} is empty\nhelp: give the model some text to continue", path.display());
    }
    Ok(prompt.into())
}
