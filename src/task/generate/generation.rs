//! What a language model gives that has its tokens at hand. Start at [`Generation`].

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::accuracy::graded::Graded;
use super::agreement::GREATEST_LOGPROB;
use super::penalty::Penalty;
use super::prompt::Prompt;
use crate::files;
use crate::report::difference::{Facts, describe_ids};
use crate::value::Real;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Generation {
    #[serde(default)]
    pub prompt_tokens: Vec<u32>,
    /// Empty if a worker gives only text.
    #[serde(default)]
    pub generated_tokens: Vec<u32>,
    /// The model's own for each new token, before temperature. Empty if a worker gives none.
    #[serde(default)]
    pub logprobs: Vec<Real>,
    #[serde(default)]
    pub generated_text: String,
    /// For each greedy token, by how much its log-probability led the next best.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub margins: Vec<Real>,
    /// Set by `runner`: whether the tokens were drawn at a temperature above 0.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sampled: bool,
    /// Set by `runner`: whether a penalty may have kept the likeliest token from being chosen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub penalised: bool,
    /// The repetition penalty: the spec's, or else one that the worker took from the model's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub penalty: Option<Penalty>,
    /// Where the request has `first_item`: whether a limit on tokens ended the answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut: Option<bool>,
    /// Set by `runner`, where every question of the input was graded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graded: Option<Graded>,
    /// For a corpus of prompts: the answers to the second and each later one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Generation>,
}

impl Generation {
    /// The answer to each prompt.
    pub fn all(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(&self.others)
    }

    /// The number of new tokens in all answers.
    pub fn new_tokens(&self) -> usize {
        self.all().map(|answer| answer.generated_tokens.len()).sum()
    }

    /// The log-probabilities of its own tokens, if it has them.
    pub fn own_logprobs(&self) -> impl Iterator<Item = f64> {
        self.logprobs.iter().map(|logprob| logprob.0)
    }

    /// The number of tokens in all prompts.
    pub fn given_tokens(&self) -> usize {
        self.all().map(|answer| answer.prompt_tokens.len()).sum()
    }

    /// Whether its worker gave no ids.
    pub fn is_only_text(&self) -> bool {
        self.new_tokens() == 0
    }

    /// Whether this one answer has as many tokens as it was allowed.
    pub fn fills_its_room(&self, prompt: &Prompt) -> bool {
        let room = prompt.max_length.map(|most| most.saturating_sub(self.prompt_tokens.len()));
        self.generated_tokens.len() >= prompt.max_new_tokens.min(room.unwrap_or(usize::MAX))
    }

    /// Checks a worker's answers against what it was asked, and notes how they were drawn.
    pub fn accept(&mut self, prompt: &Prompt) -> Result<()> {
        let [answers, prompts] = [self.all().count(), prompt.prompts.len().max(1)];
        if answers != prompts {
            bail!(
                "the worker answered {answers} of {prompts} prompts\n\
                 help: answer each of `data.prompts`, and give all but the first as `others`"
            );
        }
        let given = self.prompt_tokens.len();
        if let Some(wanted) = prompt.prompt_tokens.filter(|&wanted| given != 0 && given != wanted) {
            bail!(
                "the prompt had {given} tokens, and `prompt_tokens` is {wanted}\n\
                 help: have the worker cut its prompt to `truncate` tokens"
            );
        }
        // To a question, no answer is one that can be graded.
        let is_empty = self.is_only_text() && self.all().all(|own| own.generated_text.is_empty());
        if is_empty && prompt.first_item.is_none() {
            bail!(
                "the worker generated no token and no text\n\
                 help: return the new ids as `generated_tokens`, or the text as `generated_text`"
            );
        }
        if !self.is_only_text()
            && self
                .all()
                .any(|own| own.generated_tokens.is_empty() && !own.generated_text.is_empty())
        {
            bail!(
                "only some answers have `generated_tokens`\nhelp: give them for all, or for none"
            );
        }
        for other in &mut self.others {
            other.accept_one(prompt)?;
        }
        self.accept_one(prompt)
    }

    /// Checks that an answer's lists fit its tokens.
    fn accept_one(&mut self, prompt: &Prompt) -> Result<()> {
        self.sampled = prompt.temperature > 0.0;
        if let Some(value) = prompt.repetition_penalty {
            self.penalty = Some(Penalty::of_spec(value));
        }
        self.penalised = self.penalty.as_ref().is_some_and(|penalty| penalty.value != 1.0);
        let count = self.generated_tokens.len();
        self.graded = None;
        // A worker need not know of `stop`.
        if prompt.cut_at_stop(&mut self.generated_text) {
            self.cut = Some(false);
        }
        if prompt.first_item.is_none() {
            self.cut = None;
        }
        for (name, length) in [("logprobs", self.logprobs.len()), ("margins", self.margins.len())] {
            if length != 0 && length != count {
                bail!(
                    "the worker gave {length} `{name}` for {count} new tokens\n\
                     help: give one for each, or none"
                );
            }
        }
        check_logprobs(self.own_logprobs())
    }

    /// Whether every answer has its tokens' log-probabilities.
    pub fn has_logprobs(&self) -> bool {
        self.all().all(|answer| !answer.logprobs.is_empty())
    }

    /// Whether a log-probability is NaN.
    pub fn has_nan(&self) -> bool {
        self.all().flat_map(Self::own_logprobs).any(f64::is_nan)
    }

    pub fn summarise(&self) -> Facts {
        let sum: f64 = self.own_logprobs().sum();
        let logprobs: Vec<Real> = self.own_logprobs().map(Real).collect();
        let sha256 = files::sha256(format!("{logprobs:?}").as_bytes());
        let mut facts = Facts::from([
            ("prompt".into(), describe_ids(&self.prompt_tokens)),
            ("tokens".into(), describe_ids(&self.generated_tokens)),
            ("text".into(), self.generated_text.clone()),
            ("log-probabilities".into(), format!("sum {sum:.4}, sha256 {sha256:.12}")),
        ]);
        if !self.others.is_empty() {
            let sha256 = files::sha256(format!("{:?}", self.others).as_bytes());
            facts.insert(
                "later answers".into(),
                format!("{}, sha256 {sha256:.12}", self.others.len()),
            );
        }
        facts.extend(self.graded.as_ref().map(Graded::summarise));
        facts
    }
}

/// Refuses what cannot be the log-probabilities of an answer's tokens.
pub fn check_logprobs(logprobs: impl Iterator<Item = f64>) -> Result<()> {
    let mut logprobs = logprobs.enumerate();
    match logprobs.find(|(_, logprob)| logprob.is_nan() || *logprob > GREATEST_LOGPROB) {
        Some((token, logprob)) => bail!(
            "the log-probability of new token {token} is {logprob}\n\
             help: check the model's weights, and that it gives log-probabilities and not logits"
        ),
        None => Ok(()),
    }
}
