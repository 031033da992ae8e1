//! Between text and tokens: the tokenizer, and the chat template.

use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail};
use tokenizers_legacy::Tokenizer;

use super::chat;
use crate::files;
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

    /// Tokenises a prompt, as a user's message if `chat` is set. A template writes its own start
    /// token, so only a plain prompt gets the tokenizer's.
    pub fn encode(&self, prompt: &str, chat: bool) -> Result<Vec<u32>> {
        let text = if chat { self.as_chat(prompt)? } else { prompt.into() };
        let encoding = self.tokenizer.encode_fast(text, !chat).map_err(Error::from_boxed)?;
        Ok(encoding.get_ids().into())
    }

    /// Turns tokens back into text, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(Error::from_boxed)
    }

    fn as_chat(&self, prompt: &str) -> Result<String> {
        let Some(template) = &self.template else {
            bail!("the model has no chat template\nhelp: set `chat = false`");
        };
        chat::render(template, &self.special_tokens, prompt)
    }
}
