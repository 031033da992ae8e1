//! A model as its files describe it, before any weight is read. Start at [`Source`].
//!
//! Hugging Face's folders are read here, and GGUF files in `gguf`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::config::Config;
use super::config_keys::{self, set_keys};
use super::decoding::Decoding;
use super::family::Family;
use super::text::Text;
use crate::backend::candle::archive::Archive;
use crate::backend::candle::model_files::{SHARD_INDEX, WHOLE_WEIGHTS};
use crate::files::{self, read_json};
use crate::input::conventions::refuse_contradiction;

/// What either format of model comes down to.
pub struct Source {
    pub config: Config,
    /// The tensors, under Hugging Face's names.
    pub weights: Archive,
    pub text: Text,
    pub decoding: Decoding,
    pub conventions: Conventions,
}

/// Where formats differ in how they hold the same weights.
#[derive(Clone, Copy, Default)]
pub struct Conventions {
    /// Whether the rows of queries and keys are ordered for rotating neighbours, not halves.
    pub is_interleaved: bool,
    /// What must be added to a normalisation's weights.
    pub norm_offset: f32,
}

/// Reads a Hugging Face folder. A `tokenizer` takes the place of the folder's own.
pub fn read_folder(folder: &Path, tokenizer: Option<&Path>) -> Result<Source> {
    let config_path = folder.join("config.json");
    let json = read_json(&config_path)?;
    let of_text = text_config(&json);
    let place = || config_path.display().to_string();
    let mut config = Config::new(&of_text).with_context(place)?;
    config_keys::check(&of_text, config.family).with_context(place)?;
    let mut weights = open_weights(folder)?;
    if json["text_config"].is_object() {
        weights.rename(text_tensor_name);
    }
    // As in transformers, a head that was saved is used, whatever the config says.
    if weights.entry("lm_head.weight").is_some() {
        config.tied = false;
    }

    let settings = read_optional_json(&folder.join("tokenizer_config.json"))?;
    let special_tokens = read_optional_json(&folder.join("special_tokens_map.json"))?;
    let template = chat_template(folder, &settings)?;
    let generation_path = folder.join("generation_config.json");
    let generation = read_optional_json(&generation_path)?;
    let decoding = match &generation {
        Value::Object(_) => Decoding::of_generation_config(&generation, &generation_path),
        Value::Null => Decoding::of_config(&json, &config_path),
        _ => bail!("{} holds no table of settings", generation_path.display()),
    };
    let text = Text {
        tokenizer: Text::read_tokenizer(tokenizer.unwrap_or(&folder.join("tokenizer.json")))?,
        template,
        special_tokens: token_texts(&special_tokens).chain(token_texts(&settings)).collect(),
        end_tokens: end_tokens(&json).chain(end_tokens(&generation)).collect(),
    };
    if tokenizer.is_none() {
        refuse_contradiction(&folder.join("tokenizer.json"), &settings)?;
    }
    let norm_offset = if config.family == Family::Gemma3 { 1.0 } else { 0.0 };
    let conventions = Conventions { is_interleaved: false, norm_offset };
    Ok(Source { config, weights, text, decoding, conventions })
}

/// A model that takes pictures too has its language model's config inside its own.
fn text_config(json: &Value) -> Value {
    let Value::Object(inner) = &json["text_config"] else { return json.clone() };
    let mut inner = inner.clone();
    for key in ["model_type", "quantization_config"] {
        inner.insert(key.into(), json[key].clone());
    }
    inner.into()
}

/// The name that a tensor of such a model would have in the language model alone, if it is of that.
fn text_tensor_name(name: &str) -> Option<String> {
    let is_for_pictures = name.contains("vision_tower.") || name.contains("multi_modal_projector.");
    (!is_for_pictures).then(|| name.replacen("language_model.", "", 1))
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

/// A file may give a special token's text as a string, or as the `content` of a table.
fn token_texts(file: &Value) -> impl Iterator<Item = (String, Value)> {
    let tokens = set_keys(file).filter(|(name, _)| name.ends_with("_token"));
    tokens.filter_map(|(name, token)| {
        Some((name.clone(), token.as_str().or(token["content"].as_str())?.into()))
    })
}

/// A config gives one end token, or a list of them.
fn end_tokens(config: &Value) -> impl Iterator<Item = u32> {
    let ids = match &config["eos_token_id"] {
        Value::Array(list) => list.as_slice(),
        single => std::slice::from_ref(single),
    };
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok())
}
