//! A model as its files describe it, before any weight is read; and Hugging Face's folders.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::config::Config;
use super::text::Text;
use crate::backend::candle::archive::Archive;
use crate::backend::candle::{SHARD_INDEX, WHOLE_WEIGHTS};
use crate::files;

pub struct Source {
    pub config: Config,
    /// Under Hugging Face's names.
    pub weights: Archive,
    pub text: Text,
    /// Whether the rows of queries and keys are ordered for rotating neighbours, not halves.
    pub interleaved: bool,
}

pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&files::read_text(path, 1 << 28)?)
        .with_context(|| format!("{} is not valid JSON", path.display()))
}

pub fn folder(folder: &Path, tokenizer: Option<&Path>) -> Result<Source> {
    let optional = |name: &str| {
        Some(folder.join(name))
            .filter(|path| path.exists())
            .map_or(Ok(Value::Null), |path| read_json(&path))
    };
    let config_path = folder.join("config.json");
    let json = read_json(&config_path)?;
    let mut config = Config::new(&json).with_context(|| config_path.display().to_string())?;

    let mut weights = Archive::default();
    let index =
        if folder.join(WHOLE_WEIGHTS).exists() { Value::Null } else { optional(SHARD_INDEX)? };
    let shards =
        index["weight_map"].as_object().map(|map| map.values().filter_map(Value::as_str).collect());
    for shard in shards.unwrap_or(BTreeSet::from([WHOLE_WEIGHTS])) {
        weights.add_safetensors(&folder.join(shard))?;
    }

    // As in transformers, a head that was saved is used, whatever the config says.
    config.tied &= weights.entry("lm_head.weight").is_none();

    let (settings, specials) =
        (optional("tokenizer_config.json")?, optional("special_tokens_map.json")?);
    let special = |name: &str| {
        let written = [
            &settings[name],
            &settings[name]["content"],
            &specials[name],
            &specials[name]["content"],
        ];
        written.into_iter().find_map(Value::as_str).unwrap_or("").to_owned()
    };
    let template_path = folder.join("chat_template.jinja");
    let template = match &settings["chat_template"] {
        _ if template_path.exists() => {
            Some(files::read_text(&template_path, 1 << 20)?.replace("\r\n", "\n"))
        }
        Value::Array(named) => named
            .iter()
            .find(|entry| entry["name"] == "default")
            .and_then(|entry| entry["template"].as_str())
            .map(Into::into),
        single => single.as_str().map(Into::into),
    };
    let generation = optional("generation_config.json")?;
    let ends = [&json["eos_token_id"], &generation["eos_token_id"]];
    let ends = ends
        .into_iter()
        .flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
    let text = Text {
        tokenizer: Text::read_tokenizer(tokenizer.unwrap_or(&folder.join("tokenizer.json")))?,
        template,
        start_and_end: [special("bos_token"), special("eos_token")],
        end_tokens: ends.filter_map(|id| id.as_u64()?.try_into().ok()).collect(),
    };
    Ok(Source { config, weights, text, interleaved: false })
}
