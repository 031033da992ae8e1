//! What a language model gives that has its tokens at hand. Start at [`Generation`].

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
        for other in &mut self.others {
            other.accept_one(prompt)?;
        }
        self.accept_one(prompt)
    }

    /// Checks that a worker gave tokens, and that its lists fit them.
    fn accept_one(&mut self, prompt: &Prompt) -> Result<()> {
        self.sampled = prompt.temperature > 0.0;
        if let Some(value) = prompt.repetition_penalty {
            self.penalty = Some(Penalty::of_spec(value));
        }
        self.penalised = self.penalty.as_ref().is_some_and(|penalty| penalty.value != 1.0);
        let count = self.generated_tokens.len();
        if count == 0 {
            bail!("the worker generated no token\nhelp: return the new ids as `generated_tokens`");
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
