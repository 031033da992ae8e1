//! The worker's side of `generate`: what a backend provides, and the loop over new tokens.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::task::Workload;
use crate::value::{Dtype, Generation, Prompt, RawScores, RawTensor, Real, Tensor};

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

pub struct Generating {
    model: Box<dyn LanguageModel>,
    prompt: Prompt,
    seed: u64,
    /// Prompt and new tokens at the most.
    length: usize,
    first_token: Option<Instant>,
    generation: Generation,
}

impl Generating {
    pub fn new(model: Box<dyn LanguageModel>, prompt: Prompt, seed: u64) -> Result<Self> {
        let (tokens, context) = (encode(model.as_ref(), &prompt)?.len(), model.context());
        let length = tokens
            .saturating_add(prompt.max_new_tokens)
            .min(prompt.max_length.unwrap_or(usize::MAX))
            .min(context);
        if tokens == 0 {
            bail!("the prompt is empty once tokenised\nhelp: give the model some text to continue");
        } else if tokens >= context {
            bail!(
                "the prompt has {tokens} tokens, and the model's context only {context}\nhelp: shorten it, or set `truncate`"
            );
        } else if tokens >= length {
            bail!(
                "the prompt has {tokens} tokens, so `max_length` = {length} leaves room for no new one\nhelp: raise it, or set `truncate`"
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

impl Workload for Generating {
    fn reset(&mut self, _: usize) -> Result<()> {
        (self.first_token, self.generation) = (None, Generation::default());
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
            let token = if greedy { best } else { sample(&logprobs, best, prompt, rng.random()) };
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

/// The likeliest token, and its lead over the next. `None` if no token has a probability.
fn best_two(logprobs: &[f32]) -> Option<(usize, f32)> {
    let (mut best, mut first, mut second) = (None, f32::NEG_INFINITY, f32::NEG_INFINITY);
    for (token, &logprob) in logprobs.iter().enumerate() {
        if logprob > second {
            (best, first, second) = if logprob > first {
                (Some(token), logprob, first)
            } else {
                (best, first, logprob)
            };
        }
    }
    best.map(|token| (token, first - second))
}

/// Draws a token, given a `draw` from 0 to 1.
fn sample(logprobs: &[f32], best: usize, prompt: &Prompt, draw: f64) -> usize {
    /// Tokens below e⁻³⁰ of the best have under a millionth of the weight between them, in any vocabulary.
    const NEGLIGIBLE: f64 = 30.0;
    let floor = logprobs[best] - (NEGLIGIBLE * prompt.temperature) as f32;
    let weight = |logprob: f32| (f64::from(logprob - logprobs[best]) / prompt.temperature).exp();
    let likely = logprobs.iter().enumerate().filter(|(_, logprob)| **logprob >= floor);
    let mut weights: Vec<(usize, f64)> =
        likely.map(|(token, &logprob)| (token, weight(logprob))).collect();
    if prompt.top_p < 1.0 {
        weights.sort_by(|a, b| b.1.total_cmp(&a.1));
    }
    let mut total = 0.0;
    for (_, weight) in &mut weights {
        total += *weight;
        *weight = total;
    }
    let kept =
        weights.iter().find(|(_, sum)| *sum >= prompt.top_p * total).map_or(total, |(_, sum)| *sum);
    weights.iter().find(|(_, sum)| *sum > draw * kept).map_or(best, |(token, _)| *token)
}

/// The distribution from which each of `tokens` would be drawn, after the prompt and those before it.
pub fn score(
    model: &mut dyn LanguageModel,
    prompt_tokens: &[u32],
    tokens: &[u32],
    folder: &Path,
) -> Result<Value> {
    let (Some((_, given)), false) = (tokens.split_last(), prompt_tokens.is_empty()) else {
        bail!("there are no tokens to score")
    };
    model.restart(prompt_tokens.len() + tokens.len())?;
    let logprobs = model.predict(&[prompt_tokens, given].concat(), tokens.len())?;
    let tensor = Tensor::from_values(
        Dtype::Float32,
        vec![tokens.len(), logprobs.len() / tokens.len()],
        logprobs.into_iter().map(Into::into),
    )?;
    Ok(serde_json::to_value(RawScores {
        logprobs: Some(RawTensor::write("logprobs", &tensor, folder.join("logprobs"))?),
    })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_follows_the_tempered_probabilities_within_top_p() {
        let shares = |temperature, top_p| {
            let prompt = Prompt {
                prompt: String::new(),
                max_new_tokens: 1,
                max_length: None,
                truncate: None,
                temperature,
                top_p,
                ignore_eos: false,
                chat: false,
            };
            let mut counts = [0; 3];
            (0..900).for_each(|step| {
                counts[sample(
                    &[0.1, 0.6, 0.3].map(f32::ln),
                    1,
                    &prompt,
                    (f64::from(step) + 0.5) / 900.0,
                )] += 1
            });
            counts
        };

        assert_eq!(shares(1.0, 1.0), [90, 540, 270]);
        assert_eq!(shares(0.5, 1.0), [20, 704, 176], "1 : 36 : 9");
        assert_eq!(shares(1.0, 0.7), [0, 600, 300]);
        assert_eq!(shares(1.0, 0.5), [0, 900, 0]);
    }
}
