//! What `generate` gives.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::agreement::GREATEST_LOGPROB;
use super::penalty::Penalty;
use super::prompt::Prompt;
use super::served::{Served, Step};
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
    /// What a server gives in place of ids and `logprobs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served: Option<Served>,
}

impl Generation {
    /// The answer to each prompt.
    pub fn all(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(&self.others)
    }

    /// The number of new tokens in all answers.
    pub fn new_tokens(&self) -> usize {
        self.all().map(Self::new_tokens_alone).sum()
    }

    /// The number of new tokens in the answer to its own prompt.
    pub fn new_tokens_alone(&self) -> usize {
        self.served.as_ref().map_or(self.generated_tokens.len(), |served| served.new_tokens)
    }

    /// The number of tokens in its own prompt, if that is known.
    pub fn prompt_length(&self) -> Option<usize> {
        match &self.served {
            Some(served) => served.prompt_tokens,
            None => Some(self.prompt_tokens.len()).filter(|&count| count > 0),
        }
    }

    /// The log-probabilities of its own first tokens, as far as it has them.
    pub fn own_logprobs(&self) -> impl Iterator<Item = f64> {
        let of_steps = self.steps().iter().map(|step| step.logprob);
        self.logprobs.iter().copied().chain(of_steps).map(|logprob| logprob.0)
    }

    /// The tokens of a server's answer. A local model's has none.
    pub fn steps(&self) -> &[Step] {
        self.served.as_ref().map_or(&[], |served| &served.steps)
    }

    pub fn has_reasoning(&self) -> bool {
        self.served.as_ref().is_some_and(|served| served.has_reasoning)
    }

    pub fn wrong_under_load(&self) -> Option<&str> {
        self.served.as_ref()?.wrong_under_load.as_deref()
    }

    /// The number of tokens in all prompts.
    pub fn given_tokens(&self) -> usize {
        self.all().filter_map(Self::prompt_length).sum()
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
        let count = self.new_tokens_alone();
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
        let mut logprobs = self.own_logprobs().enumerate();
        if let Some((token, logprob)) =
            logprobs.find(|(_, logprob)| logprob.is_nan() || *logprob > GREATEST_LOGPROB)
        {
            bail!(
                "the log-probability of new token {token} is {logprob}\n\
                 help: check the model's weights, and that it gives log-probabilities and not logits"
            );
        }
        Ok(())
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
