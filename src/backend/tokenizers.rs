//! The backend `tokenizers`: Hugging Face's `tokenizer.json`, on their crate.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Backend, Needs, built_in};
use crate::spec::{Form, Keys, Problem, Source, Want};
use crate::task::tokenize;

pub const BACKEND: Backend = Backend {
    name: "tokenizers",
    tasks: &[tokenize::NAME],
    schema: TokenizersKeys::json_schema,
    needs,
    loader: built_in!("tokenizers", engine::load),
};

const FILE: &str = "tokenizer.json";

#[derive(Deserialize, JsonSchema)]
struct TokenizersKeys {
    /// a tokenizer.json, or a folder or repository that has one
    path: Source,
}

fn needs(keys: &Keys) -> Result<Needs, Problem> {
    let TokenizersKeys { path } = keys.parse()?;
    Ok(Needs {
        wants: vec![Want::new(keys, &["path"], path, Form::Bundle(pick))],
        ..Needs::default()
    })
}

fn pick(names: &[String]) -> Result<Vec<String>> {
    if !names.iter().any(|name| name == FILE) {
        bail!("it has no {FILE}\nhelp: save one with a fast tokenizer's `save_pretrained`");
    }
    Ok(vec![FILE.into()])
}

#[cfg(feature = "tokenizers")]
mod engine {
    use std::cell::RefCell;
    use std::collections::HashMap;

    use anyhow::{Context, Error, Result, anyhow};
    use serde::Deserialize;
    use serde_json::value::RawValue;
    use tokenizers::{DecodeOptions, EncodeOptions, Token};

    use crate::backend::Loaded;
    use crate::files;
    use crate::input::foreign;
    use crate::task::tokenize::{self, Tokenizer};
    use crate::value::{Runtime, Setup};

    const NOTE: &str = "the cache of words is emptied before each call, off the clock, \
                        so every call meets the corpus anew";

    pub fn load(setup: &Setup) -> Result<Loaded> {
        let path = setup.file("path")?;
        let path = if path.is_dir() { path.join(super::FILE) } else { path.into() };
        let json =
            files::read_text(&path, 1 << 30).map_err(|error| foreign::explain(&path, error))?;
        let tokenizer = HuggingFace::new(&json).map_err(|cause| {
            anyhow!(
                "{} is not a usable tokenizer: {cause}\nhelp: give a whole tokenizer.json",
                path.display()
            )
        })?;
        Ok((tokenize::engine(tokenizer), Runtime::of("tokenizers", "1.0.1").with_note(NOTE)))
    }

    /// The part of a `tokenizer.json` that the crate does not give back.
    #[derive(Deserialize)]
    struct Outline<'a> {
        #[serde(borrow)]
        model: ModelOutline<'a>,
    }

    /// A Unigram model gives its unknown token's id, and any other its text.
    #[derive(Deserialize)]
    struct ModelOutline<'a> {
        unk_id: Option<u32>,
        unk_token: Option<String>,
        #[serde(borrow)]
        vocab: &'a RawValue,
    }

    impl ModelOutline<'_> {
        fn unknown_id(&self) -> Option<u32> {
            let Some(token) = &self.unk_token else { return self.unk_id };
            serde_json::from_str::<HashMap<String, u32>>(self.vocab.get()).ok()?.remove(token)
        }
    }

    struct HuggingFace {
        json: String,
        /// `None` only while it is being replaced, so that two never count towards peak memory.
        tokenizer: Option<tokenizers::Tokenizer>,
        options: EncodeOptions,
        unknown_id: Option<u32>,
    }

    impl HuggingFace {
        fn new(json: &str) -> Result<Self> {
            let outline: Outline = serde_json::from_str(json)?;
            let options = EncodeOptions::no_specials()
                .with_encode_special_tokens(true)
                .without_padding()
                .without_truncation();
            let mut tokenizer = Self {
                json: tokenizers::canonicalize_str(json)?,
                tokenizer: None,
                options,
                unknown_id: outline.model.unknown_id(),
            };
            tokenizer.forget()?;
            Ok(tokenizer)
        }
    }

    impl Tokenizer for HuggingFace {
        fn unknown_id(&self) -> Option<u32> {
            self.unknown_id
        }

        fn decode(&self, ids: &[u32]) -> Result<String> {
            let tokenizer = self.tokenizer.as_ref().context("the tokenizer is not loaded")?;
            tokenizer.decode(ids, &DecodeOptions::keep_specials()).map_err(Error::from_boxed)
        }

        /// The crate has no way to empty its cache, so the tokenizer is built anew.
        fn forget(&mut self) -> Result<()> {
            self.tokenizer = None;
            self.tokenizer =
                Some(tokenizers::from_json(&self.json).map_err(|cause| anyhow!("{cause}"))?);
            Ok(())
        }

        fn encode(&self, _: usize, document: &str, ids: &mut Vec<u32>) -> Result<()> {
            thread_local! {
                static TOKENS: RefCell<Vec<Token>> = const { RefCell::new(Vec::new()) };
            }
            let tokenizer = self.tokenizer.as_ref().context("the tokenizer is not loaded")?;
            TOKENS.with_borrow_mut(|tokens| {
                tokens.clear();
                tokenizer
                    .encode_into(document, &self.options, tokens)
                    .map_err(Error::from_boxed)?;
                ids.extend(tokens.iter().map(|token| token.id()));
                Ok(())
            })
        }
    }
}
