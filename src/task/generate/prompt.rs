//! The prompts and settings that a model is given. Start at [`Prompt`].

use anyhow::{Context, Result};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::input::corpus::{Entry, Message};
use crate::value::{Doubt, DoubtName};

/// Each of these is one token in the usual vocabularies, and at least one in any.
pub const COMMON_WORDS: &str = "the of and to in is that for it as with was on be by at this not are \
    from or have an they which one you all their there been if more when will would who so no time \
    people way water day world work number light house city small large between through under";

/// A prompt and the task's settings, with their defaults filled in.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    /// Of several, this is the first.
    pub prompt: String,
    /// For a corpus of prompts: all of them, in the order in which a call answers them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<OnePrompt>,
    pub max_new_tokens: usize,
    pub max_length: Option<usize>,
    pub truncate: Option<usize>,
    pub temperature: f64,
    pub top_p: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_k: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f64>,
    /// If it is false, no setting is taken from the model's own files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation_config: Option<bool>,
    pub ignore_eos: bool,
    pub chat: bool,
    /// An answer ends before the first of these, unless `ignore_eos` is set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<String>,
    /// For questions that are to be graded: how many came before `prompts`. Only the texts of
    /// their answers are read, and the seed of each is the request's plus its number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_item: Option<usize>,
    /// For perplexity: the most tokens that `score` will be given at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<usize>,
    /// The number of tokens that the prompt must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_tokens: Option<usize>,
}

/// A plain text, or a chat that ends where the assistant should answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OnePrompt {
    Text(String),
    Chat(Vec<Message>),
}

impl OnePrompt {
    pub fn of_text(text: String, is_chat: bool) -> Self {
        if is_chat { Self::Chat(vec![Message::of_user(&text)]) } else { Self::Text(text) }
    }

    /// A data set's chats end with an answer, which is here the model's to give.
    pub fn of_entry(entry: Entry, is_chat: bool) -> Result<Self> {
        match entry {
            Entry::Text(text) => Ok(Self::of_text(text, is_chat)),
            Entry::Chat(mut messages) => {
                let last = messages.iter().rposition(|message| message.role == "user");
                messages.truncate(1 + last.context("a chat has no message whose role is `user`")?);
                Ok(Self::Chat(messages))
            }
        }
    }

    /// The size of the text, or of all the chat's messages.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Chat(messages) => messages.iter().map(|message| message.content.len()).sum(),
        }
    }

    /// The text, or the chat's last message.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Chat(messages) => messages.last().map_or("", |message| &message.content),
        }
    }
}

impl Prompt {
    /// There must be at least one.
    pub fn set_prompts(&mut self, prompts: Vec<OnePrompt>) {
        self.prompt = prompts[0].text().into();
        self.prompts = prompts;
    }

    /// Sampled answers to a set of questions must not all draw the same numbers.
    pub fn seed_of(&self, index: usize, seed: u64) -> u64 {
        self.first_item.map_or(seed, |first| seed.wrapping_add((first + index) as u64))
    }

    /// The texts that end an answer.
    pub fn stops(&self) -> &[String] {
        if self.ignore_eos { &[] } else { &self.stop }
    }

    /// The doubt about answers that `are_all_equal`, if its prompts are not.
    pub fn doubt_constant(&self, are_all_equal: bool) -> Option<Doubt> {
        (are_all_equal && !self.prompts.iter().all_equal()).then(|| {
            DoubtName::ConstantOutput.because(format!(
                "all {} prompts got the same answer: raise `max_new_tokens`, \
             and check that the model reads its prompt",
                self.prompts.len()
            ))
        })
    }

    /// Cuts a text at its first stop, and returns whether it had one.
    pub fn cut_at_stop(&self, text: &mut String) -> bool {
        let end = self.stops().iter().filter_map(|stop| text.find(stop)).min();
        text.truncate(end.unwrap_or(text.len()));
        end.is_some()
    }

    /// Each prompt that a call answers.
    pub fn all(&self) -> Vec<OnePrompt> {
        if self.prompts.is_empty() {
            return vec![OnePrompt::of_text(self.prompt.clone(), self.chat)];
        }
        self.prompts.clone()
    }
}
