//! The worker's side of `generate`: the loop over new tokens.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;
use serde_json::Value;

use super::generation::Generation;
use super::model::{LanguageModel, Prediction};
use super::penalty::Penalty;
use super::prompt::{OnePrompt, Prompt};
use super::questions::{Score, Scores, Sequence, Tokenize, Tokens};
use super::sampling::choose;
use crate::explain;
use crate::protocol::Question;
use crate::task::{Engine, Work, Workload};
use crate::value::{Dtype, Payload, RawTensor, Real, Setup, Tensor};

/// Makes a language model ready for `runner worker`.
pub fn engine(model: impl LanguageModel + 'static) -> Box<dyn Engine> {
    Box::new(Box::new(model) as Box<dyn LanguageModel>)
}

impl Engine for Box<dyn LanguageModel> {
    fn into_work(self: Box<Self>, data: &Payload, setup: &Setup) -> Result<Work> {
        Ok(Work::Calls(Box::new(GenerateWorkload::new(*self, data.parse()?, setup.seed)?)))
    }

    fn answer(
        mut self: Box<Self>,
        question: &Question,
        setup: &Setup,
    ) -> Result<(Value, Box<dyn Engine>)> {
        match question.action.as_str() {
            Score::ACTION => {
                let Score { first, more } = Score::deserialize(&question.arguments)?;
                let mut all = Vec::new();
                for sequence in [first].iter().chain(&more) {
                    let path = question.output_folder.join(format!("logprobs-{}", all.len()));
                    all.push(RawTensor::write("logprobs", &score(&mut **self, sequence)?, path)?);
                }
                Ok((
                    serde_json::to_value(Scores { logprobs: Some(all.remove(0)), more: all })?,
                    self,
                ))
            }
            Tokenize::ACTION => {
                let Tokenize { texts } = Tokenize::deserialize(&question.arguments)?;
                let tokens = texts.iter().map(|text| self.encode_literally(text));
                let tokens = Some(tokens.collect::<Result<_>>()?);
                Ok((serde_json::to_value(Tokens { tokens })?, self))
            }
            _ => {
                let mut workload =
                    GenerateWorkload::new(*self, question.data.parse()?, setup.seed)?;
                Ok((explain::questions::answer(&mut workload, question)?, Box::new(workload.model)))
            }
        }
    }
}

pub struct GenerateWorkload {
    pub model: Box<dyn LanguageModel>,
    settings: Prompt,
    penalty: Option<Penalty>,
    /// Each with the most tokens that it and its answer may have together.
    prompts: Vec<(OnePrompt, usize)>,
    seed: u64,
    /// When the call's first token came. For several prompts, it is as late as all their waits together.
    first_token: Option<Instant>,
    generation: Generation,
}

impl GenerateWorkload {
    fn new(model: Box<dyn LanguageModel>, settings: Prompt, seed: u64) -> Result<Self> {
        let own_penalty = match settings.generation_config {
            Some(false) => None,
            _ => model.own_penalty()?,
        };
        let penalty = settings.repetition_penalty.map(Penalty::of_spec).or(own_penalty);
        let mut prompts = Vec::new();
        for prompt in settings.all() {
            let tokens = encode(model.as_ref(), &prompt, &settings)?.len();
            let name = match settings.prompts.len() {
                0 => "the prompt".into(),
                _ => format!("prompt {}", prompts.len() + 1),
            };
            prompts.push((prompt, greatest_length(&name, tokens, model.context(), &settings)?));
        }
        Ok(Self {
            model,
            settings,
            penalty,
            prompts,
            seed,
            first_token: None,
            generation: Generation::default(),
        })
    }

    /// Answers the prompt of this index. Also returns how long its first token took.
    fn answer(&mut self, index: usize) -> Result<(Generation, Duration)> {
        let start = Instant::now();
        let Self { model, settings, penalty, .. } = self;
        let (prompt, length) = &self.prompts[index];
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let prompt_tokens = encode(model.as_ref(), prompt, settings)?;
        let mut so_far = prompt_tokens.clone();
        let mut prediction = model.predict(&prompt_tokens, 1)?;
        let mut generation =
            Generation { prompt_tokens, penalty: penalty.clone(), ..Generation::default() };
        let mut wait = None;
        loop {
            let choice = choose(&prediction, &so_far, penalty.as_ref(), settings, rng.random());
            let (token, margin) = choice.context(
                "the model's log-probabilities are NaN\nhelp: check its weights, and `dtype`",
            )?;
            wait.get_or_insert_with(|| start.elapsed());
            generation.logprobs.push(Real(prediction.logprobs[token].into()));
            generation.margins.extend(margin.map(|margin| Real(margin.into())));
            let token = token as u32;
            generation.generated_tokens.push(token);
            so_far.push(token);
            let has_ended = !settings.ignore_eos && model.end_tokens().contains(&token);
            if has_ended || generation.given_tokens() + generation.new_tokens() >= *length {
                break;
            }
            prediction = model.predict(&[token], 1)?;
        }
        generation.generated_text = model.decode(&generation.generated_tokens)?;
        Ok((generation, wait.unwrap_or_default()))
    }
}

/// The most tokens that a prompt of so many may have together with its answer.
fn greatest_length(name: &str, tokens: usize, context: usize, settings: &Prompt) -> Result<usize> {
    let length = tokens
        .saturating_add(settings.max_new_tokens)
        .min(settings.max_length.unwrap_or(usize::MAX))
        .min(context);
    if tokens == 0 {
        bail!("{name} is empty once tokenised\nhelp: give the model some text to continue");
    } else if tokens >= context {
        bail!(
            "{name} has {tokens} tokens, and the model's context only {context}\n\
             help: shorten it, or set `truncate`"
        );
    } else if tokens >= length {
        bail!(
            "{name} has {tokens} tokens, so `max_length` = {length} leaves room for no new one\n\
             help: raise it, or set `truncate`"
        );
    }
    Ok(length)
}

fn encode(model: &dyn LanguageModel, prompt: &OnePrompt, settings: &Prompt) -> Result<Vec<u32>> {
    let mut tokens = match prompt {
        OnePrompt::Text(text) => model.encode(text)?,
        OnePrompt::Chat(messages) => model.encode_chat(messages)?,
    };
    tokens.truncate(settings.truncate.unwrap_or(usize::MAX));
    Ok(tokens)
}

impl Workload for GenerateWorkload {
    fn reset(&mut self, _: usize) -> Result<()> {
        self.first_token = None;
        self.generation = Generation::default();
        self.model.restart(self.prompts.iter().map(|(_, length)| *length).max().unwrap_or(0))
    }

    fn call(&mut self) -> Result<()> {
        let start = Instant::now();
        let (mut generation, mut waits) = self.answer(0)?;
        for index in 1..self.prompts.len() {
            self.model.restart(self.prompts[index].1)?;
            let (other, wait) = self.answer(index)?;
            generation.others.push(other);
            waits += wait;
        }
        self.first_token = Some(start + waits);
        self.generation = generation;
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
fn score(model: &mut dyn LanguageModel, sequence: &Sequence) -> Result<Tensor> {
    let Sequence { prompt_tokens, tokens } = sequence;
    if tokens.is_empty() || prompt_tokens.is_empty() {
        bail!("there are no tokens to score");
    }
    let length = prompt_tokens.len() + tokens.len();
    if length > model.context() {
        bail!(
            "there are {length} tokens to score, and the model's context is only {}\n\
             help: lower `context`",
            model.context()
        );
    }
    model.restart(length)?;
    let given = [prompt_tokens, &tokens[..tokens.len() - 1]].concat();
    let Prediction { logprobs, .. } = model.predict(&given, tokens.len())?;
    let shape = vec![tokens.len(), logprobs.len() / tokens.len()];
    Tensor::from_values(Dtype::Float32, shape, logprobs.into_iter().map(f64::from))
}
