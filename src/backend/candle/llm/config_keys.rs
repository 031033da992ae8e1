//! Refuses each key of a config that is neither followed nor known to be harmless.

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use super::decoding::is_generation_key;
use super::family::Family;

/// These are followed, or change nothing in a forward pass.
const KNOWN: &str = "
    attention_bias attention_dropout bos_token_id cache_implementation dtype eos_token_id head_dim
    hidden_size initializer_range intermediate_size is_llama_config max_position_embeddings
    max_window_layers mlp_bias model_type num_attention_heads num_hidden_layers num_key_value_heads
    original_max_position_embeddings pad_token_id pretraining_tp rms_norm_eps rope_parameters
    rope_scaling rope_theta sliding_window tie_word_embeddings torch_dtype transformers.js_config
    transformers_version unsloth_fixed unsloth_version use_cache vocab_size";
const KNOWN_FOR_GEMMA: &str =
    "layer_types query_pre_attn_scalar rope_local_base_freq sliding_window_pattern";

/// Older versions of transformers write these into every config, for training or for other heads.
const OF_ANY_MODEL: &str = "
    auto_map chunk_size_feed_forward finetuning_task gradient_checkpointing id2label is_decoder
    label2id max_sequence_length name_or_path problem_type return_dict sep_token_id
    task_specific_params tie_encoder_decoder tokenizer_class torchscript unk_token_id";

/// A setting that this backend cannot follow.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not implemented")]
pub struct NotImplemented(pub String);

pub fn not_implemented(key: &str, value: &Value) -> anyhow::Error {
    NotImplemented(format!("`{key}` = {value}")).into()
}

/// Whether a config's value switches something on.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(list) => !list.is_empty(),
        Value::Object(table) => !table.is_empty(),
        _ => true,
    }
}

/// The keys of a config that switch something on, with their values.
pub fn set_keys(config: &Value) -> impl Iterator<Item = (&String, &Value)> {
    config.as_object().into_iter().flatten().filter(|(_, value)| is_set(value))
}

pub fn check(json: &Value, family: Family) -> Result<()> {
    for (key, value) in set_keys(json) {
        let is_implemented = match key.as_str() {
            _ if key.starts_with('_') || is_in(KNOWN, key) || is_in(OF_ANY_MODEL, key) => true,
            _ if is_generation_key(key) => true,
            _ if family == Family::Gemma3 && is_in(KNOWN_FOR_GEMMA, key) => true,
            "hidden_act" | "hidden_activation" => {
                family.activation_names().iter().any(|name| value == name)
            }
            "architectures" => all_strings(value, |name| name.ends_with("ForCausalLM")),
            "layer_types" => all_strings(value, |kind| kind == "full_attention"),
            "partial_rotary_factor" => value.as_f64() == Some(1.0),
            _ => false,
        };
        if !is_implemented {
            return Err(not_implemented(key, value));
        }
    }
    Ok(())
}

/// Whether a key is one of the words of a list.
pub fn is_in(list: &str, key: &str) -> bool {
    list.split_whitespace().contains(&key)
}

/// Whether every entry of a list is a string that `accepts` takes.
fn all_strings(list: &Value, accepts: fn(&str) -> bool) -> bool {
    list.as_array().into_iter().flatten().all(|entry| entry.as_str().is_some_and(accepts))
}
