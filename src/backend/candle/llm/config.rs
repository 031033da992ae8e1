//! A model's sizes and positions, from `config.json`. What is not implemented is refused by name.

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::rope::Rope;

/// The sizes and settings of a model, checked to fit together.
pub struct Config {
    pub vocabulary: usize,
    pub width: usize,
    pub inner_width: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    pub epsilon: f32,
    pub context: usize,
    /// How many positions a token sees, itself included.
    pub window: usize,
    /// Whether the embedding is also the output matrix.
    pub tied: bool,
    pub rope: Rope,
}

/// The sizes as `config.json` has them.
#[derive(Deserialize)]
struct WireConfig {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rms_norm_eps: Option<f32>,
    max_position_embeddings: usize,
    #[serde(default)]
    tie_word_embeddings: bool,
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

/// The error for a setting that this backend cannot follow.
pub fn not_implemented(key: &str, value: &Value) -> anyhow::Error {
    anyhow!(
        "`{key}` = {value} is not implemented\n\
         help: measure it with specs/workers/transformers_worker.py"
    )
}

impl Config {
    /// Reads the content of a `config.json`, in any of the layouts that transformers has used.
    pub fn new(json: &Value) -> Result<Self> {
        let family = json["model_type"]
            .as_str()
            .filter(|name| crate::backend::candle::ARCHITECTURES.contains(name));
        let family = family.ok_or_else(|| not_implemented("model_type", &json["model_type"]))?;
        check_implemented(json)?;
        let written: WireConfig = serde_path_to_error::deserialize(json)?;
        let heads = written.num_attention_heads;
        let kv_heads = written.num_key_value_heads.unwrap_or(heads);
        let head_width = written.head_dim.or(written.hidden_size.checked_div(heads)).unwrap_or(0);
        let sizes = [
            written.vocab_size,
            written.hidden_size,
            written.intermediate_size,
            written.num_hidden_layers,
            heads,
            kv_heads,
            head_width,
        ];
        if sizes.iter().any(|size| !(1..1 << 24).contains(size))
            || !heads.is_multiple_of(kv_heads)
            || !head_width.is_multiple_of(2)
        {
            bail!(
                "its sizes do not fit together: {heads} heads of {head_width}, \
                 over {kv_heads} for keys and values"
            );
        }
        let window = match (family, json.get("sliding_window")) {
            ("mistral", None) => Some(4096),
            ("mistral", Some(window)) => window.as_u64().filter(|&window| window > 0),
            _ => None,
        };
        let rope = Rope::new(json, head_width, written.max_position_embeddings)?;
        Ok(Self {
            vocabulary: written.vocab_size,
            width: written.hidden_size,
            inner_width: written.intermediate_size,
            layers: written.num_hidden_layers,
            heads,
            kv_heads,
            head_width,
            epsilon: written.rms_norm_eps.unwrap_or(1e-6),
            context: written.max_position_embeddings.max(rope.stretched_context),
            window: window.map_or(usize::MAX, |window| window as usize),
            tied: written.tie_word_embeddings,
            rope,
        })
    }
}

fn check_implemented(json: &Value) -> Result<()> {
    for (key, value) in set_keys(json) {
        let implemented = match key.as_str() {
            "hidden_act" => value == "silu" || value == "swish",
            "architectures" => all_strings(value, |name| name.ends_with("ForCausalLM")),
            "layer_types" => all_strings(value, |kind| kind == "full_attention"),
            "partial_rotary_factor" => value.as_f64() == Some(1.0),
            "quantization_config" | "use_sliding_window" | "rope_interleaved" => false,
            _ => true,
        };
        ensure!(implemented, not_implemented(key, value));
    }
    Ok(())
}

/// Whether every entry of a list is a string that `accepts` takes.
fn all_strings(list: &Value, accepts: fn(&str) -> bool) -> bool {
    list.as_array().into_iter().flatten().all(|entry| entry.as_str().is_some_and(accepts))
}
