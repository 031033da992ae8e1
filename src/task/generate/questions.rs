//! The untimed questions that a language model's worker is asked: `score` and `tokenize`.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::value::{RawTensor, Table};

/// Asks a fresh worker a question, by its action and its arguments.
pub type Ask<'a> = &'a dyn Fn(&str, Table) -> Result<Value>;

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sequence {
    /// For `score`: the prompt's ids.
    pub prompt_tokens: Vec<u32>,
    /// For `score`: the tokens to score, which follow the prompt.
    pub tokens: Vec<u32>,
}

/// The arguments of the question `score`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Score {
    #[serde(flatten)]
    pub first: Sequence,
    /// For `score`: further sequences. Those that a worker leaves are asked of another.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more: Vec<Sequence>,
}

/// A worker's answer to it.
#[derive(Serialize, Deserialize)]
pub struct Scores {
    /// `[tokens, vocabulary]`, or only the given tokens' as `[tokens]`; null if it cannot score.
    pub logprobs: Option<RawTensor>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more: Vec<RawTensor>,
}

impl Score {
    pub const ACTION: &str = "score";

    /// The scores of each sequence, or `None` from a worker that cannot score.
    pub fn ask(sequences: &[Sequence], ask: Ask) -> Result<Option<Vec<RawTensor>>> {
        let mut all = Vec::new();
        while let [first, more @ ..] = &sequences[all.len()..] {
            let question = Self { first: first.clone(), more: more.into() };
            let answer = Scores::deserialize(ask(Self::ACTION, arguments(&question)?)?)?;
            let Some(logprobs) = answer.logprobs else { return Ok(None) };
            all.push(logprobs);
            all.extend(answer.more.into_iter().take(more.len()));
        }
        Ok(Some(all))
    }
}

/// The arguments of the question `tokenize`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tokenize {
    /// For `tokenize`: texts, each to be tokenised as a plain prompt is, with any start token.
    pub texts: Vec<String>,
}

/// A worker's answer to it.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    /// The ids of each text; null if it cannot tokenise.
    pub tokens: Option<Vec<Vec<u32>>>,
}

impl Tokenize {
    pub const ACTION: &str = "tokenize";

    /// The ids of each text, or `None` from a worker that cannot tokenise.
    pub fn ask(&self, ask: Ask) -> Result<Option<Vec<Vec<u32>>>> {
        let answer = Tokens::deserialize(ask(Self::ACTION, arguments(self)?)?)?;
        Ok(answer.tokens.filter(|tokens| tokens.len() == self.texts.len()))
    }
}

fn arguments(question: &impl Serialize) -> Result<Table> {
    Ok(serde_json::from_value(serde_json::to_value(question)?)?)
}
