//! Between text and tokens: the tokenizer, and the chat template.

use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail};
use tokenizers_legacy::Tokenizer;

use super::chat;
use crate::files;
use crate::input::corpus::Message;
use crate::input::foreign;
use crate::value::Table;

/// A model's tokenizer, chat template and special tokens.
pub struct Text {
    pub tokenizer: Tokenizer,
    pub template: Option<String>,
    /// Their texts, under the names that templates use, such as `bos_token`.
    pub special_tokens: Table,
    /// Any of these tokens ends a generation.
    pub end_tokens: Vec<u32>,
}

impl Text {
    /// Reads a `tokenizer.json`.
    pub fn read_tokenizer(path: &Path) -> Result<Tokenizer> {
        let json =
            files::read_text(path, 1 << 30).map_err(|error| foreign::explain(path, error))?;
        Self::parse_tokenizer(&json).with_context(|| path.display().to_string())
    }

    /// Parses the text of a `tokenizer.json`, and switches off its padding and truncation.
    pub fn parse_tokenizer(json: &str) -> Result<Tokenizer> {
        let mut tokenizer: Tokenizer =
            json.parse().map_err(|cause| anyhow!("the tokenizer is not usable: {cause}"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        Ok(tokenizer)
    }

    /// Tokenises a plain prompt, which gets the tokenizer's start token.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        self.ids(prompt, true)
    }

    /// Like [`Self::encode`], but what looks like a special token is only text.
    pub fn encode_literally(&mut self, text: &str) -> Result<Vec<u32>> {
        self.tokenizer.set_encode_special_tokens(true);
        let ids = self.encode(text);
        self.tokenizer.set_encode_special_tokens(false);
        ids
    }

    pub fn render_chat(&self, messages: &[Message]) -> Result<String> {
        let Some(template) = &self.template else {
            bail!("the model has no chat template\nhelp: set `chat = false`");
        };
        chat::render(template, &self.special_tokens, messages)
    }

    /// A chat's template writes its own start token.
    pub fn encode_rendered(&self, chat: &str) -> Result<Vec<u32>> {
        self.ids(chat, false)
    }

    /// Turns tokens back into text, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(Error::from_boxed)
    }

    fn ids(&self, text: &str, adds_start: bool) -> Result<Vec<u32>> {
        let encoding = self.tokenizer.encode_fast(text, adds_start).map_err(Error::from_boxed)?;
        Ok(encoding.get_ids().into())
    }
}
