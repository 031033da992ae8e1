//! The task `generate`: one call turns a prompt into text, from tokenising to detokenising.

mod workload;

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Result, bail};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use super::{Case, Task, Timing};
use crate::files;
use crate::spec::{Form, Keys, Problem, Source, Want};
use crate::value::{Blobs, Generation, Output, Payload, Prompt, Signature};

pub use workload::{Generating, LanguageModel, score};

const DEFAULT_NEW_TOKENS: usize = 128;

#[derive(Deserialize, JsonSchema)]
struct InputKeys {
    prompt: Option<String>,
    /// a text file that holds the prompt
    prompt_file: Option<Source>,
}

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// the most tokens to generate; by default 128, unless `max_length` is set
    max_new_tokens: Option<NonZeroUsize>,
    /// the most tokens in all, prompt and new
    max_length: Option<NonZeroUsize>,
    /// keep only this many of the prompt's first tokens
    truncate: Option<NonZeroUsize>,
    /// 0, the default, is greedy; sampling is seeded, so every call repeats
    #[serde(default)]
    #[schemars(range(min = 0))]
    temperature: f64,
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

pub struct Generate;

impl Task for Generate {
    fn schemas(&self, generator: &mut SchemaGenerator) -> [Schema; 2] {
        [InputKeys::json_schema(generator), Settings::json_schema(generator)]
    }

    fn metrics(&self) -> &'static [&'static str] {
        &[
            "tokens_per_s",
            "total_tokens_per_s",
            "ttft_ms",
            "prefill_tokens_per_s",
            "decode_tokens_per_s",
        ]
    }

    fn wants(&self, keys: &Keys) -> Result<Vec<Want>, Problem> {
        let (input, settings): (InputKeys, Settings) = (keys.parse()?, keys.parse()?);
        keys.one_of(&[
            ("prompt", input.prompt.is_some()),
            ("prompt_file", input.prompt_file.is_some()),
        ])?;
        if input.prompt.as_deref() == Some("") {
            return Err(keys
                .key(&["prompt"])
                .problem("the prompt is empty")
                .help("give the model some text to continue"));
        }
        if settings.temperature < 0.0 {
            return Err(keys.key(&["temperature"]).problem("`temperature` must be at least 0"));
        }
        if settings.top_p.is_some_and(|top_p| top_p <= 0.0 || top_p > 1.0) {
            return Err(keys.key(&["top_p"]).problem("`top_p` must be above 0 and at most 1"));
        }
        Ok(input
            .prompt_file
            .map(|source| Want::new(keys, &["prompt_file"], source, Form::File))
            .into_iter()
            .collect())
    }

    fn prepare(
        &self,
        case: &Case,
        _: &Signature,
        _: &Path,
        _: &mut Vec<String>,
    ) -> Result<Payload> {
        let (input, settings): (InputKeys, Settings) = (case.keys.parse()?, case.keys.parse()?);
        // A file's line ends, and the last one that editors add, would change the tokens.
        let prompt = match case.sources.get("prompt_file").map(|found| &found.files[0].1) {
            Some(path) => match files::read_text(path, 16 << 20)?
                .replace("\r\n", "\n")
                .trim_end_matches('\n')
            {
                "" => {
                    bail!("{} is empty\nhelp: give the model some text to continue", path.display())
                }
                text => text.into(),
            },
            None => input.prompt.unwrap_or_default(),
        };
        let Settings { max_new_tokens, max_length, truncate, temperature, top_p, ignore_eos, chat } =
            settings;
        Ok(Payload::Generate(Prompt {
            prompt,
            max_new_tokens: max_new_tokens.or(max_length).map_or(DEFAULT_NEW_TOKENS, Into::into),
            max_length: max_length.map(Into::into),
            truncate: truncate.map(Into::into),
            temperature,
            top_p: top_p.unwrap_or(1.0),
            ignore_eos,
            chat,
        }))
    }

    fn digest(
        &self,
        _: &Case,
        _: &Payload,
        raw: Value,
        _: &Blobs,
        warnings: &mut Vec<String>,
    ) -> Result<Output> {
        let generation: Generation = super::parse_output(raw)?;
        let count = generation.generated_tokens.len();
        if count == 0 {
            bail!("the worker generated no token\nhelp: return the new ids as `generated_tokens`");
        }
        for (name, length) in
            [("logprobs", generation.logprobs.len()), ("margins", generation.margins.len())]
        {
            if length != 0 && length != count {
                bail!(
                    "the worker gave {length} `{name}` for {count} new tokens\nhelp: give one for each, or none"
                );
            }
        }
        if generation.logprobs.iter().any(|logprob| logprob.0.is_nan()) {
            warnings.push("a log-probability is NaN".into());
        }
        Ok(Output::Generate(generation))
    }

    fn rates(&self, output: &Output, timing: Timing) -> Vec<(&'static str, f64)> {
        let Output::Generate(generation) = output else { return Vec::new() };
        let (prompt, new) =
            (generation.prompt_tokens.len() as f64, generation.generated_tokens.len() as f64);
        let mut rates = vec![
            ("tokens_per_s", new / timing.call),
            ("total_tokens_per_s", (prompt + new) / timing.call),
        ];
        if let Some(first) = timing.first_token {
            rates.push(("ttft_ms", first * 1e3));
            rates.extend((prompt > 0.0).then_some(("prefill_tokens_per_s", prompt / first)));
            // The first token comes from prefill, so one token alone has no decoding to rate.
            rates.extend(
                (new > 1.0 && timing.call > first)
                    .then(|| ("decode_tokens_per_s", (new - 1.0) / (timing.call - first))),
            );
        }
        rates
    }
}
