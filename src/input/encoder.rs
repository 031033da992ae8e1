//! Turns sentences into the ids that a text encoder takes. Start at [`Encoder`].

use std::path::Path;

use anyhow::Result;

/// One sentence or pair, with its special tokens and with no padding.
pub struct Encoding {
    pub ids: Vec<u32>,
    pub type_ids: Vec<u32>,
    pub was_cut: bool,
    pub ends_with_special_token: bool,
}

#[cfg(feature = "tokenizers")]
pub struct Encoder {
    tokenizer: tokenizers_legacy::Tokenizer,
    pub pad_id: u32,
    pub max_length: usize,
    /// Whether the file has a length at which it cuts.
    pub states_length: bool,
}

#[cfg(feature = "tokenizers")]
impl Encoder {
    /// Reads a `tokenizer.json`. With no `max_length`, that is the file's own, or else 512.
    pub fn read(path: &Path, max_length: Option<usize>, cuts_start: bool) -> Result<Self> {
        use anyhow::{Error, anyhow, ensure};
        use tokenizers_legacy::{PostProcessor, Tokenizer, TruncationDirection, TruncationParams};

        let json = crate::files::read_text(path, 1 << 30)
            .map_err(|error| super::foreign::explain(path, error))?;
        let mut tokenizer: Tokenizer = json.parse().map_err(|cause| {
            let outline: serde_json::Value = serde_json::from_str(&json).unwrap_or_default();
            if outline["version"] == "2.0" {
                return anyhow!(
                    "{} has version 2.0 of its format, and text encoders take only 1.0\n\
                     help: save it with `tokenizers` 0.x, or give the file that came with the model",
                    path.display()
                );
            }
            anyhow!(
                "{} is not a usable tokenizer: {cause}\nhelp: give a whole tokenizer.json",
                path.display()
            )
        })?;
        let by_name = ["[PAD]", "<pad>"].iter().find_map(|name| tokenizer.token_to_id(name));
        let pad_id = tokenizer.get_padding().map(|padding| padding.pad_id).or(by_name).unwrap_or(0);
        let states_length = tokenizer.get_truncation().is_some();
        let own = tokenizer.get_truncation().cloned().unwrap_or_default();
        let max_length = max_length.unwrap_or(own.max_length);
        let direction = if cuts_start { TruncationDirection::Left } else { own.direction };
        let special = tokenizer.get_post_processor().map_or(0, |rule| rule.added_tokens(true));
        ensure!(max_length > special, "{max_length} tokens leave no room for text");
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams {
                max_length,
                direction,
                ..TruncationParams::default()
            }))
            .map_err(Error::from_boxed)?;
        Ok(Self { tokenizer, pad_id, max_length, states_length })
    }

    pub fn encode(&self, text: &str, second: Option<&str>) -> Result<Encoding> {
        let encoded = match second {
            Some(second) => self.tokenizer.encode_fast((text, second), true),
            None => self.tokenizer.encode_fast(text, true),
        };
        let encoded = encoded.map_err(anyhow::Error::from_boxed)?;
        Ok(Encoding {
            ids: encoded.get_ids().into(),
            type_ids: encoded.get_type_ids().into(),
            was_cut: !encoded.get_overflowing().is_empty(),
            ends_with_special_token: encoded.get_special_tokens_mask().last() == Some(&1),
        })
    }
}

/// A build without tokenizers can make none.
#[cfg(not(feature = "tokenizers"))]
pub struct Encoder {
    never: std::convert::Infallible,
    pub pad_id: u32,
    pub max_length: usize,
    pub states_length: bool,
}

#[cfg(not(feature = "tokenizers"))]
impl Encoder {
    pub fn read(_: &Path, _: Option<usize>, _: bool) -> Result<Self> {
        anyhow::bail!(
            "this runner cannot tokenize `text`\nhelp: build it with `--features tokenizers`"
        )
    }

    pub fn encode(&self, _: &str, _: Option<&str>) -> Result<Encoding> {
        match self.never {}
    }
}
