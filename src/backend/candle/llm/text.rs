//! Between text and tokens: the tokenizer, and the chat template.

use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value, context};
use minijinja_contrib::pycompat;
use tokenizers_legacy::Tokenizer;

use crate::files;

/// A model's tokenizer, chat template and special tokens.
pub struct Text {
    pub tokenizer: Tokenizer,
    pub template: Option<String>,
    /// The start token, as a template writes it.
    pub start_text: String,
    /// The end token, as a template writes it.
    pub end_text: String,
    /// Any of these tokens ends a generation.
    pub end_tokens: Vec<u32>,
}

impl Text {
    /// Reads a `tokenizer.json`.
    pub fn read_tokenizer(path: &Path) -> Result<Tokenizer> {
        Self::parse_tokenizer(&files::read_text(path, 1 << 30)?)
            .with_context(|| path.display().to_string())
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

    /// Templates get no clock: one that asks for today's date falls back on its own fixed one,
    /// so that the prompt is the same tomorrow.
    fn as_chat(&self, prompt: &str) -> Result<String> {
        let Some(template) = &self.template else {
            bail!("the model has no chat template\nhelp: set `chat = false`");
        };
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
        let mut environment = Environment::new();
        environment.set_syntax(syntax);
        environment.set_fuel(Some(10_000_000));
        environment.set_unknown_method_callback(pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let messages = serde_json::json!([{ "role": "user", "content": prompt }]);
        let variables = context! {
            messages => Value::from(Serde(messages)),
            add_generation_prompt => true,
            bos_token => self.start_text.as_str(),
            eos_token => self.end_text.as_str(),
            tools => (),
        };
        environment.render_str(template, variables).context("the model's chat template failed")
    }
}
