//! A model's sizes and positions, from `config.json`. What is not implemented is refused by name.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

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
    pub tied: bool,
    pub rope: Rope,
}

#[derive(Deserialize)]
struct Written {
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

pub fn refuse(key: &str, value: &Value) -> anyhow::Error {
    anyhow::anyhow!(
        "`{key}` = {value} is not implemented\nhelp: measure it with specs/workers/transformers_worker.py"
    )
}

impl Config {
    pub fn new(json: &Value) -> Result<Self> {
        let family =
            json["model_type"].as_str().filter(|name| crate::backend::ARCHITECTURES.contains(name));
        let family = family.ok_or_else(|| refuse("model_type", &json["model_type"]))?;
        let all = |value: &Value, fine: fn(&str) -> bool| {
            value.as_array().into_iter().flatten().all(|entry| entry.as_str().is_some_and(fine))
        };
        for (key, value) in
            json.as_object().into_iter().flatten().filter(|(_, value)| is_set(value))
        {
            let implemented = match key.as_str() {
                "hidden_act" => value == "silu" || value == "swish",
                "architectures" => all(value, |name| name.ends_with("ForCausalLM")),
                "layer_types" => all(value, |kind| kind == "full_attention"),
                "partial_rotary_factor" => value.as_f64() == Some(1.0),
                "quantization_config" | "use_sliding_window" | "rope_interleaved" => false,
                _ => true,
            };
            ensure!(implemented, refuse(key, value));
        }
        let written: Written = serde_path_to_error::deserialize(json)?;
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
                "its sizes do not fit together: {heads} heads of {head_width}, over {kv_heads} for keys and values"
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
            context: written.max_position_embeddings.max(rope.reach),
            window: window.map_or(usize::MAX, |window| window as usize),
            tied: written.tie_word_embeddings,
            rope,
        })
    }
}

/// Rotary positions.
pub struct Rope {
    /// Radians per position, for each pair of a head's dimensions.
    pub frequencies: Vec<f32>,
    magnitude: f32,
    /// The context that scaling stretches the model to.
    reach: usize,
}

impl Rope {
    fn new(json: &Value, head_width: usize, context: usize) -> Result<Self> {
        // Newer configs keep everything in `rope_parameters`; older ones have the base at the top.
        let setting = |key: &str| {
            [&json["rope_scaling"], &json["rope_parameters"], json]
                .into_iter()
                .map(|table| &table[key])
                .find(|value| !value.is_null())
        };
        let number = |key: &str| setting(key).and_then(Value::as_f64);
        let needed = |key: &str| {
            number(key)
                .filter(|&value| value > 0.0)
                .with_context(|| format!("its RoPE scaling needs a `{key}` above 0"))
        };
        if let Some(share) =
            setting("partial_rotary_factor").filter(|share| share.as_f64() != Some(1.0))
        {
            return Err(refuse("partial_rotary_factor", share));
        }
        let (base, width) = (number("rope_theta").unwrap_or(10_000.0), head_width as f64);
        let kinds = ["rope_scaling", "rope_parameters"]
            .map(|table| json[table]["rope_type"].as_str().or(json[table]["type"].as_str()));
        if let [Some(old), Some(new)] = kinds
            && old != new
        {
            anyhow::bail!(
                "`rope_scaling` says {old}, and `rope_parameters` {new}\nhelp: keep one of the two tables"
            );
        }
        let original = "original_max_position_embeddings";
        let original = json[original].as_f64().or(number(original)).unwrap_or(context as f64);
        let kind = setting("rope_type").or(setting("type")).cloned().unwrap_or("default".into());
        let (mut magnitude, mut reach) = (1.0, 0.0);
        // Each kind slows some frequencies by `factor`; `kept` says how much of one stays as it was.
        let (factor, kept): (f64, Box<dyn Fn(f64, f64) -> f64>) = match kind.as_str() {
            Some("default") => (1.0, Box::new(|_, _| 1.0)),
            Some("linear") => {
                reach = original * needed("factor")?;
                (needed("factor")?, Box::new(|_, _| 0.0))
            }
            Some("llama3") => {
                let (low, high) = (needed("low_freq_factor")?, needed("high_freq_factor")?);
                (
                    needed("factor")?,
                    Box::new(move |_, frequency| (original * frequency / TAU - low) / (high - low)),
                )
            }
            // Peng et al., "YaRN: Efficient Context Window Extension of Large Language Models" (2023).
            Some("yarn") => {
                let factor = number("factor").unwrap_or(context as f64 / original);
                let temperature = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
                let weights = needed("mscale").ok().zip(needed("mscale_all_dim").ok());
                magnitude = number("attention_factor")
                    .unwrap_or(weights.map_or(temperature(1.0), |(own, all)| {
                        temperature(own) / temperature(all)
                    }));
                reach = original * factor;
                let pair_with =
                    |turns: f64| width * (original / (turns * TAU)).ln() / (2.0 * base.ln());
                let (mut low, mut high) = (
                    pair_with(needed("beta_fast").unwrap_or(32.0)),
                    pair_with(needed("beta_slow").unwrap_or(1.0)),
                );
                if setting("truncate") != Some(&Value::Bool(false)) {
                    (low, high) = (low.floor(), high.ceil());
                }
                let (low, high) = (low.max(0.0), high.min(width - 1.0));
                (
                    factor,
                    Box::new(move |pair, _| {
                        1.0 - (pair - low) / if high == low { 1e-3 } else { high - low }
                    }),
                )
            }
            _ => return Err(refuse("rope_type", &kind)),
        };
        let frequency = |pair: usize| {
            let plain = base.powf(-2.0 * pair as f64 / width);
            let kept = kept(pair as f64, plain).clamp(0.0, 1.0);
            (plain * (kept + (1.0 - kept) / factor)) as f32
        };
        Ok(Self {
            frequencies: (0..head_width / 2).map(frequency).collect(),
            magnitude: magnitude as f32,
            reach: reach as usize,
        })
    }

    /// The cosines and sines for these positions, a row each.
    pub fn angles(&self, positions: std::ops::Range<usize>) -> (Vec<f32>, Vec<f32>) {
        let angles = positions.flat_map(|position| {
            self.frequencies.iter().map(move |frequency| position as f32 * frequency)
        });
        angles.map(|angle| (angle.cos() * self.magnitude, angle.sin() * self.magnitude)).unzip()
    }
}
