//! The worker's side of `generate`: what a backend provides, and the loop over new tokens.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;
use serde_json::Value;

use super::output::Generation;
use super::parity::{Score, Scores};
use super::prompt::Prompt;
use super::sampling::{best_two, sample};
use crate::protocol::Question;
use crate::task::{Engine, Workload};
use crate::value::{Dtype, Payload, RawTensor, Real, Setup, Tensor};

/// What a backend provides for `generate`.
pub trait LanguageModel {
    fn encode(&self, prompt: &str, chat: bool) -> Result<Vec<u32>>;

    fn decode(&self, tokens: &[u32]) -> Result<String>;

    fn end_tokens(&self) -> &[u32];

    /// The most positions that it was made for.
    fn context(&self) -> usize;

    /// Forgets every token, and makes room for this many.
    fn restart(&mut self, positions: usize) -> Result<()>;

    /// Takes more tokens, and returns the log-probabilities of what follows each of the `last` ones.
    fn predict(&mut self, tokens: &[u32], last: usize) -> Result<Vec<f32>>;

    fn peak_device_bytes(&self) -> Option<u64>;
}

/// Makes a language model ready for `runner worker`.
pub fn engine(model: impl LanguageModel + 'static) -> Box<dyn Engine> {
    Box::new(Box::new(model) as Box<dyn LanguageModel>)
}

impl Engine for Box<dyn LanguageModel> {
    fn into_workload(self: Box<Self>, data: &Payload, setup: &Setup) -> Result<Box<dyn Workload>> {
        Ok(Box::new(GenerateWorkload::new(*self, data.parse()?, setup.seed)?))
    }

    fn answer(&mut self, question: &Question) -> Result<Value> {
        if question.action != Score::ACTION {
            bail!("`generate` has no action `{}`", question.action);
        }
        let logprobs = score(self.as_mut(), &Score::deserialize(&question.arguments)?)?;
        let raw = RawTensor::write("logprobs", &logprobs, question.output_folder.join("logprobs"))?;
        Ok(serde_json::to_value(Scores { logprobs: Some(raw) })?)
    }
}

struct GenerateWorkload {
    model: Box<dyn LanguageModel>,
    prompt: Prompt,
    seed: u64,
    /// Prompt and new tokens at the most.
    length: usize,
    first_token: Option<Instant>,
    generation: Generation,
}

impl GenerateWorkload {
    fn new(model: Box<dyn LanguageModel>, prompt: Prompt, seed: u64) -> Result<Self> {
        let tokens = encode(model.as_ref(), &prompt)?.len();
        let context = model.context();
        let length = tokens
            .saturating_add(prompt.max_new_tokens)
            .min(prompt.max_length.unwrap_or(usize::MAX))
            .min(context);
        if tokens == 0 {
            bail!("the prompt is empty once tokenised\nhelp: give the model some text to continue");
        } else if tokens >= context {
            bail!(
                "the prompt has {tokens} tokens, and the model's context only {context}\n\
                 help: shorten it, or set `truncate`"
            );
        } else if tokens >= length {
            bail!(
                "the prompt has {tokens} tokens, \
                 so `max_length` = {length} leaves room for no new one\n\
                 help: raise it, or set `truncate`"
            );
        }
        Ok(Self {
            model,
            prompt,
            seed,
            length,
            first_token: None,
            generation: Generation::default(),
        })
    }
}

fn encode(model: &dyn LanguageModel, prompt: &Prompt) -> Result<Vec<u32>> {
    let mut tokens = model.encode(&prompt.prompt, prompt.chat)?;
    tokens.truncate(prompt.truncate.unwrap_or(usize::MAX));
    Ok(tokens)
}

impl Workload for GenerateWorkload {
    fn reset(&mut self, _: usize) -> Result<()> {
        self.first_token = None;
        self.generation = Generation::default();
        self.model.restart(self.length)
    }

    fn call(&mut self) -> Result<()> {
        let Self { model, prompt, generation, .. } = self;
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        generation.prompt_tokens = encode(model.as_ref(), prompt)?;
        let mut logprobs = model.predict(&generation.prompt_tokens, 1)?;
        loop {
            let (best, margin) = best_two(&logprobs).context(
                "the model's log-probabilities are NaN\nhelp: check its weights, and `dtype`",
            )?;
            let greedy = prompt.temperature == 0.0;
            let token = if greedy {
                best
            } else {
                sample(&logprobs, best, prompt.temperature, prompt.top_p, rng.random())
            };
            self.first_token.get_or_insert_with(Instant::now);
            generation.generated_tokens.push(token as u32);
            generation.logprobs.push(Real(logprobs[token].into()));
            generation.margins.extend(greedy.then_some(Real(margin.into())));
            let ended = !prompt.ignore_eos && model.end_tokens().contains(&(token as u32));
            if ended
                || generation.prompt_tokens.len() + generation.generated_tokens.len() >= self.length
            {
                break;
            }
            logprobs = model.predict(&[token as u32], 1)?;
        }
        generation.generated_text = model.decode(&generation.generated_tokens)?;
        Ok(())
    }

    fn output(&mut self, _: &Path) -> Result<Value> {
        Ok(serde_json::to_value(&self.generation)?)
    }

    fn first_token(&self) -> Option<Instant> {
        self.first_token
    }

    fn peak_device_bytes(&self) -> Option<u64> {
        self.model.peak_device_bytes()
    }
}

/// The distribution from which each token would be drawn, after the prompt and those before it.
fn score(model: &mut dyn LanguageModel, Score { prompt_tokens, tokens }: &Score) -> Result<Tensor> {
    if tokens.is_empty() || prompt_tokens.is_empty() {
        bail!("there are no tokens to score");
    }
    model.restart(prompt_tokens.len() + tokens.len())?;
    let given = [prompt_tokens, &tokens[..tokens.len() - 1]].concat();
    let logprobs = model.predict(&given, tokens.len())?;
    let shape = vec![tokens.len(), logprobs.len() / tokens.len()];
    Tensor::from_values(Dtype::Float32, shape, logprobs.into_iter().map(f64::from))
}
