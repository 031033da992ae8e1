//! The worker's side of `generate`: the loop over new tokens.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;
use serde_json::Value;

use super::generation::Generation;
use super::model::LanguageModel;
use super::penalty::Penalty;
use super::prompt::{OnePrompt, Prompt};
use super::questions::{Render, Rendered, Score, Scores, TextKind, Tokenize, Tokens};
use super::sampling::choose;
use super::scoring;
use crate::explain;
use crate::protocol::Question;
use crate::task::{Engine, Work, Workload};
use crate::value::{Payload, RawTensor, Real, Setup, Tensor};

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
                let Score { first, more, given_tokens_only } =
                    Score::deserialize(&question.arguments)?;
                let sequences = [vec![first], more].concat();
                let mut all = Vec::new();
                let mut write = |scores: Tensor| {
                    let path = question.output_folder.join(format!("logprobs-{}", all.len()));
                    RawTensor::write("logprobs", &scores, path).map(|raw| all.push(raw))
                };
                if given_tokens_only {
                    scoring::given_tokens(&mut **self, &sequences)?
                        .into_iter()
                        .try_for_each(write)?;
                } else {
                    for sequence in &sequences {
                        write(scoring::distributions(&mut **self, sequence)?)?;
                    }
                }
                Ok((
                    serde_json::to_value(Scores { logprobs: Some(all.remove(0)), more: all })?,
                    self,
                ))
            }
            Tokenize::ACTION => {
                let Tokenize { texts, kind } = Tokenize::deserialize(&question.arguments)?;
                let tokens = texts.iter().map(|text| match kind {
                    TextKind::Literal => self.encode_literally(text),
                    TextKind::Prompt => self.encode(text),
                    TextKind::Chat => self.encode_rendered(text),
                });
                let tokens = Some(tokens.collect::<Result<_>>()?);
                Ok((serde_json::to_value(Tokens { tokens })?, self))
            }
            Render::ACTION => {
                let Render { chats } = Render::deserialize(&question.arguments)?;
                let texts =
                    chats.iter().map(|chat| self.render_chat(chat)).collect::<Result<_>>()?;
                Ok((serde_json::to_value(Rendered { texts: Some(texts) })?, self))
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
                _ => format!("prompt {}", settings.first_item.unwrap_or(0) + prompts.len() + 1),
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
        let mut rng = ChaCha8Rng::seed_from_u64(settings.seed_of(index, self.seed));
        let prompt_tokens = encode(model.as_ref(), prompt, settings)?;
        let mut so_far = prompt_tokens.clone();
        // Questions share their shots. A timed call must do all of its work.
        let is_graded = settings.first_item.is_some();
        let start_to_keep = if is_graded { &prompt_tokens[..prompt_tokens.len() - 1] } else { &[] };
        let kept = model.resume(start_to_keep, *length)?;
        let mut prediction = model.predict(&prompt_tokens[kept..], 1)?;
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
            let has_ended = (!settings.ignore_eos && model.end_tokens().contains(&token))
                || has_stop(model.as_ref(), &generation.generated_tokens, settings)?;
            if has_ended || generation.given_tokens() + generation.new_tokens() >= *length {
                generation.cut = is_graded.then_some(!has_ended);
                break;
            }
            prediction = model.predict(&[token], 1)?;
        }
        generation.generated_text = model.decode(&generation.generated_tokens)?;
        Ok((generation, wait.unwrap_or_default()))
    }
}

/// Only the last tokens are decoded, since a stop would have been seen in those before.
fn has_stop(model: &dyn LanguageModel, tokens: &[u32], settings: &Prompt) -> Result<bool> {
    let Some(longest) = settings.stops().iter().map(String::len).max() else { return Ok(false) };
    let mut tail = model.decode(&tokens[tokens.len().saturating_sub(longest + 2)..])?;
    // A tail may lose its first space, and so seem to start with a stop that the text lacks.
    Ok(settings.cut_at_stop(&mut tail) && settings.cut_at_stop(&mut model.decode(tokens)?))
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
        OnePrompt::Chat(messages) => model.encode_rendered(&model.render_chat(messages)?)?,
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

    fn into_engine(self: Box<Self>) -> Option<Box<dyn Engine>> {
        Some(Box::new(self.model))
    }

    fn first_token(&self) -> Option<Instant> {
        self.first_token
    }

    fn peak_device_bytes(&self) -> Option<u64> {
        self.model.peak_device_bytes()
    }
}
