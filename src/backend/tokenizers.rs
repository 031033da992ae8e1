//! The backend `tokenizers`: Hugging Face's `tokenizer.json`, on the crate's 1.0 line where that
//! reads the file, and on 0.23 otherwise.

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

    use anyhow::{Context, Error, Result, anyhow, bail};
    use serde::Deserialize;
    use serde_json::Value;
    use serde_json::value::RawValue;
    use tokenizers::pipeline::{EncodeOptions, Override, PipelineToken, PipelineTokenizer};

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
        let refusal = match Current::new(&json) {
            Ok(current) => {
                return Ok((
                    tokenize::engine(current),
                    Runtime::of("tokenizers", "1.0.0-rc.3").with_note(NOTE),
                ));
            }
            Err(refusal) => refusal,
        };
        let mut legacy: tokenizers_legacy::Tokenizer = json.parse().map_err(|cause| {
            anyhow!(
                "{} is not a usable tokenizer: {cause}\nhelp: give a whole tokenizer.json",
                path.display()
            )
        })?;
        legacy
            .with_padding(None)
            .with_truncation(None)
            .map_err(Error::from_boxed)?
            .set_encode_special_tokens(true);
        let why = format!(
            "tokenizers 1.0 cannot take this file ({refusal}), so it ran on 0.23, which is far slower"
        );
        let outline = serde_json::from_str::<Outline>(&json).ok();
        let unknown_id = outline.and_then(|outline| outline.model.unknown_id());
        Ok((
            tokenize::engine(Legacy { tokenizer: legacy, unknown_id }),
            Runtime::of("tokenizers", "0.23.2").with_note(NOTE).with_note(&why),
        ))
    }

    /// The parts of a `tokenizer.json` that are looked at before a library reads it.
    #[derive(Deserialize)]
    struct Outline<'a> {
        #[serde(default)]
        added_tokens: Vec<AddedToken>,
        #[serde(default)]
        pre_tokenizer: Value,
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

    #[derive(Deserialize)]
    struct AddedToken {
        normalized: bool,
        special: bool,
    }

    impl Outline<'_> {
        /// 1.0.0-rc.3 adds a pre-tokenizer's leading space before it looks for the added tokens
        /// that are matched on normalised text. Every other version adds it after.
        fn adds_a_space_before_added_tokens(&self) -> bool {
            let has_such_tokens =
                self.added_tokens.iter().any(|token| token.normalized && !token.special);
            has_such_tokens && adds_a_space(&self.pre_tokenizer)
        }
    }

    fn adds_a_space(step: &Value) -> bool {
        let mut inner = step["pretokenizers"].as_array().into_iter().flatten();
        step["type"] == "Metaspace" || step["add_prefix_space"] == true || inner.any(adds_a_space)
    }

    struct Current {
        json: String,
        /// `None` only while it is being replaced, so that two never count towards peak memory.
        tokenizer: Option<PipelineTokenizer>,
        options: EncodeOptions,
        unknown_id: Option<u32>,
    }

    impl Current {
        fn new(json: &str) -> Result<Self> {
            let outline: Outline = serde_json::from_str(json)?;
            if outline.adds_a_space_before_added_tokens() {
                bail!("it would put a stray space before the added tokens");
            }
            let options = EncodeOptions {
                add_special_tokens: false,
                encode_special_tokens: true,
                padding: Override::Off,
                truncation: Override::Off,
            };
            let mut current = Self {
                json: tokenizers::canonicalize_str(json)?,
                tokenizer: None,
                options,
                unknown_id: outline.model.unknown_id(),
            };
            current.forget()?;
            Ok(current)
        }
    }

    impl Tokenizer for Current {
        fn unknown_id(&self) -> Option<u32> {
            self.unknown_id
        }

        fn decode(&self, ids: &[u32]) -> Result<String> {
            let tokenizer = self.tokenizer.as_ref().context("the tokenizer is not loaded")?;
            tokenizer.decode(ids, false).map_err(Error::from_boxed)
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
                static TOKENS: RefCell<Vec<PipelineToken>> = const { RefCell::new(Vec::new()) };
            }
            let tokenizer = self.tokenizer.as_ref().context("the tokenizer is not loaded")?;
            TOKENS.with_borrow_mut(|tokens| {
                tokens.clear();
                tokenizer
                    .encode_into(document, &self.options, tokens)
                    .map_err(Error::from_boxed)?;
                ids.extend_from_slice(PipelineToken::cast_slice(tokens));
                Ok(())
            })
        }
    }

    struct Legacy {
        tokenizer: tokenizers_legacy::Tokenizer,
        unknown_id: Option<u32>,
    }

    impl Tokenizer for Legacy {
        fn unknown_id(&self) -> Option<u32> {
            self.unknown_id
        }

        fn decode(&self, ids: &[u32]) -> Result<String> {
            self.tokenizer.decode(ids, false).map_err(Error::from_boxed)
        }

        fn forget(&mut self) -> Result<()> {
            // BPE can be emptied in place; any other model only through a copy.
            if let tokenizers_legacy::ModelWrapper::BPE(model) = self.tokenizer.get_model() {
                model.clear_cache();
            } else {
                let mut model = self.tokenizer.get_model().clone();
                model.clear_cache();
                self.tokenizer.with_model(model);
            }
            Ok(())
        }

        fn encode(&self, _: usize, document: &str, ids: &mut Vec<u32>) -> Result<()> {
            ids.extend_from_slice(
                self.tokenizer.encode_fast(document, false).map_err(Error::from_boxed)?.get_ids(),
            );
            Ok(())
        }
    }
}
