//! A model as its files describe it, before any weight is read. Start at [`Source`].
//!
//! Hugging Face's folders are read here, and GGUF files in `gguf`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::config::Config;
use super::text::Text;
use crate::backend::candle::archive::Archive;
use crate::backend::candle::{SHARD_INDEX, WHOLE_WEIGHTS};
use crate::files;

/// What either format of model comes down to.
pub struct Source {
    pub config: Config,
    /// The tensors, under Hugging Face's names.
    pub weights: Archive,
    pub text: Text,
    /// Whether the rows of queries and keys are ordered for rotating neighbours, not halves.
    pub interleaved: bool,
}

/// Reads a JSON file, and names it in any error.
pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&files::read_text(path, 1 << 28)?)
        .with_context(|| format!("{} is not valid JSON", path.display()))
}

/// Reads a Hugging Face folder. A `tokenizer` takes the place of the folder's own.
pub fn read_folder(folder: &Path, tokenizer: Option<&Path>) -> Result<Source> {
    let config_path = folder.join("config.json");
    let json = read_json(&config_path)?;
    let mut config = Config::new(&json).with_context(|| config_path.display().to_string())?;
    let weights = open_weights(folder)?;
    // As in transformers, a head that was saved is used, whatever the config says.
    if weights.entry("lm_head.weight").is_some() {
        config.tied = false;
    }

    let settings = read_optional_json(&folder.join("tokenizer_config.json"))?;
    let special_tokens = read_optional_json(&folder.join("special_tokens_map.json"))?;
    let template = chat_template(folder, &settings)?;
    let generation = read_optional_json(&folder.join("generation_config.json"))?;
    let text = Text {
        tokenizer: Text::read_tokenizer(tokenizer.unwrap_or(&folder.join("tokenizer.json")))?,
        template,
        start_text: special_token("bos_token", &settings, &special_tokens),
        end_text: special_token("eos_token", &settings, &special_tokens),
        end_tokens: end_tokens(&json).chain(end_tokens(&generation)).collect(),
    };
    Ok(Source { config, weights, text, interleaved: false })
}

/// A file that is absent reads as `null`.
fn read_optional_json(path: &Path) -> Result<Value> {
    if path.exists() { read_json(path) } else { Ok(Value::Null) }
}

/// Opens the one file of weights if there is one, and otherwise the shards that the index names.
fn open_weights(folder: &Path) -> Result<Archive> {
    let index = if folder.join(WHOLE_WEIGHTS).exists() {
        Value::Null
    } else {
        read_optional_json(&folder.join(SHARD_INDEX))?
    };
    let shards = match index["weight_map"].as_object() {
        Some(map) => map.values().filter_map(Value::as_str).collect(),
        None => BTreeSet::from([WHOLE_WEIGHTS]),
    };
    let mut weights = Archive::default();
    for shard in shards {
        weights.add_safetensors(&folder.join(shard))?;
    }
    Ok(weights)
}

/// A template in a file of its own wins over any in the tokenizer's settings.
fn chat_template(folder: &Path, settings: &Value) -> Result<Option<String>> {
    let path = folder.join("chat_template.jinja");
    if path.exists() {
        return Ok(Some(files::read_text(&path, 1 << 20)?.replace("\r\n", "\n")));
    }
    let template = match &settings["chat_template"] {
        Value::Array(named) => {
            let default = named.iter().find(|entry| entry["name"] == "default");
            default.and_then(|entry| entry["template"].as_str())
        }
        single => single.as_str(),
    };
    Ok(template.map(Into::into))
}

/// Either file may give a token's text, as a string or as the `content` of a table.
fn special_token(name: &str, settings: &Value, special_tokens: &Value) -> String {
    let text = [&settings[name], &special_tokens[name]]
        .into_iter()
        .find_map(|token| token.as_str().or(token["content"].as_str()));
    text.unwrap_or("").to_owned()
}

/// A config gives one end token, or a list of them.
fn end_tokens(config: &Value) -> impl Iterator<Item = u32> {
    let ids = match &config["eos_token_id"] {
        Value::Array(list) => list.as_slice(),
        single => std::slice::from_ref(single),
    };
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok())
}
