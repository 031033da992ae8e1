//! The untimed questions that a language model's worker is asked.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::prompt::Prompt;
use crate::input::corpus::Message;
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
    /// For `score`: only the given tokens' log-probabilities are read, and neighbours mostly start alike.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub given_tokens_only: bool,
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
        Self::ask_all(sequences, false, ask)
    }

    /// The same, where no whole distribution is needed.
    pub fn ask_for_given_tokens(
        sequences: &[Sequence],
        ask: Ask,
    ) -> Result<Option<Vec<RawTensor>>> {
        Self::ask_all(sequences, true, ask)
    }

    fn ask_all(
        sequences: &[Sequence],
        given_tokens_only: bool,
        ask: Ask,
    ) -> Result<Option<Vec<RawTensor>>> {
        let mut all = Vec::new();
        while let [first, more @ ..] = &sequences[all.len()..] {
            let question = Self { first: first.clone(), more: more.into(), given_tokens_only };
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
    /// For `tokenize`: the texts.
    pub texts: Vec<String>,
    /// For `tokenize`: what they are.
    #[serde(default)]
    pub kind: TextKind,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum TextKind {
    /// It gets any start token, and what looks like a special token is only text.
    #[default]
    Literal,
    /// A plain prompt, which gets any start token.
    Prompt,
    /// What `render` gave, which has its own.
    Chat,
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

/// The arguments of the question `render`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Render {
    /// For `render`: chats, each to go through the model's template up to the assistant's answer.
    pub chats: Vec<Vec<Message>>,
}

/// A worker's answer to it.
#[derive(Serialize, Deserialize)]
pub struct Rendered {
    /// Null if it has no template.
    pub texts: Option<Vec<String>>,
}

impl Render {
    pub const ACTION: &str = "render";

    pub fn ask(&self, ask: Ask) -> Result<Option<Vec<String>>> {
        let answer = Rendered::deserialize(ask(Self::ACTION, arguments(self)?)?)?;
        Ok(answer.texts.filter(|texts| texts.len() == self.chats.len()))
    }
}

/// The arguments of the question `complete`, which only a server's client is asked.
#[derive(Serialize, Deserialize)]
pub struct Complete {
    pub asked: Prompt,
}

/// One answer, without any reasoning that came apart from it.
#[derive(Serialize, Deserialize)]
pub struct Written {
    pub text: String,
    /// Whether a limit on tokens ended it. A worker that gives only text may not say.
    pub is_cut: Option<bool>,
}

impl Complete {
    pub const ACTION: &str = "complete";

    pub fn ask(&self, ask: Ask) -> Result<Vec<Written>> {
        let answers = Vec::deserialize(ask(Self::ACTION, arguments(self)?)?)?;
        ensure!(answers.len() == self.asked.prompts.len(), "some questions got no answer");
        Ok(answers)
    }
}

fn arguments(question: &impl Serialize) -> Result<Table> {
    Ok(serde_json::from_value(serde_json::to_value(question)?)?)
}
