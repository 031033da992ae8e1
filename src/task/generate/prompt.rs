//! The prompts and settings that a model is given. Start at [`Prompt`].

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::input::corpus::Message;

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
    /// Each prompt that a call answers.
    pub fn all(&self) -> Vec<OnePrompt> {
        if self.prompts.is_empty() {
            return vec![OnePrompt::of_text(self.prompt.clone(), self.chat)];
        }
        self.prompts.clone()
    }
}
