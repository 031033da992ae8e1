//! What `generate` gives.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
}

impl Generation {
    /// Checks that a worker gave tokens, and that its lists fit them.
    pub fn validate(&self) -> Result<()> {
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
        Ok(())
    }

    /// Whether a log-probability is NaN.
    pub fn has_nan(&self) -> bool {
        self.logprobs.iter().any(|logprob| logprob.0.is_nan())
    }

    pub fn summarise(&self) -> Facts {
        let sum: f64 = self.logprobs.iter().map(|logprob| logprob.0).sum();
        let sha256 = files::sha256(format!("{:?}", self.logprobs).as_bytes());
        Facts::from([
            ("prompt".into(), describe_ids(&self.prompt_tokens)),
            ("tokens".into(), describe_ids(&self.generated_tokens)),
            ("text".into(), self.generated_text.clone()),
            ("log-probabilities".into(), format!("sum {sum:.4}, sha256 {sha256:.12}")),
        ])
    }
}
