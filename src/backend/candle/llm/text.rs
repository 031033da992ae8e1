//! Between text and tokens: the tokenizer, and the chat template.

use std::path::Path;

use anyhow::{Context, Error, Result, anyhow};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value, context};
use tokenizers_legacy::Tokenizer;

use crate::files;

pub struct Text {
    pub tokenizer: Tokenizer,
    pub template: Option<String>,
    /// The start and end tokens, as a template writes them.
    pub start_and_end: [String; 2],
    pub end_tokens: Vec<u32>,
}

impl Text {
    pub fn read_tokenizer(path: &Path) -> Result<Tokenizer> {
        Self::parse_tokenizer(&files::read_text(path, 1 << 30)?)
            .with_context(|| path.display().to_string())
    }

    pub fn parse_tokenizer(json: &str) -> Result<Tokenizer> {
        let mut tokenizer: Tokenizer =
            json.parse().map_err(|cause| anyhow!("the tokenizer is not usable: {cause}"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        Ok(tokenizer)
    }

    /// A template writes its own start token, so only a plain prompt gets the tokenizer's.
    pub fn encode(&self, prompt: &str, chat: bool) -> Result<Vec<u32>> {
        let text = if chat { self.as_chat(prompt)? } else { prompt.into() };
        Ok(self.tokenizer.encode_fast(text, !chat).map_err(Error::from_boxed)?.get_ids().into())
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(Error::from_boxed)
    }

    /// Templates get no clock: one that asks for today's date falls back on its own fixed one,
    /// so that the prompt is the same tomorrow.
    fn as_chat(&self, prompt: &str) -> Result<String> {
        let template = self
            .template
            .as_deref()
            .context("the model has no chat template\nhelp: set `chat = false`")?;
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(10_000_000));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let [start, end] = &self.start_and_end;
        let messages =
            Value::from(Serde(serde_json::json!([{ "role": "user", "content": prompt }])));
        let variables = context! { messages, add_generation_prompt => true, bos_token => start.as_str(), eos_token => end.as_str(), tools => () };
        environment.render_str(template, variables).context("the model's chat template failed")
    }
}
