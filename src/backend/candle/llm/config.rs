//! A model's sizes, and a plan for each of its layers, from `config.json`. Start at [`Config`].

use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::config_keys::not_implemented;
use super::family::{Family, LayerPlan};
use super::rope::Rope;

const MOST_LAYERS: usize = 4096;

/// Gemma's two kinds of layer, in the order of its `attentions`.
const LAYER_TYPES: [&str; 2] = ["full_attention", "sliding_attention"];

/// The sizes and settings of a model, checked to fit together.
pub struct Config {
    pub family: Family,
    pub vocabulary: usize,
    pub width: usize,
    pub inner_width: usize,
    pub layers: Vec<LayerPlan>,
    /// The first is that of the layers which see furthest.
    pub attentions: Vec<Attention>,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_width: usize,
    pub epsilon: f32,
    pub context: usize,
    /// What the embedding's rows, and the queries, are multiplied by.
    pub embedding_scale: f32,
    pub query_scale: f32,
    /// Whether the embedding is also the output matrix.
    pub tied: bool,
}

/// How some of the layers attend.
pub struct Attention {
    /// How many positions a token sees, itself included.
    pub window: usize,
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

/// What only Gemma's has.
#[derive(Deserialize)]
struct WireGemma {
    query_pre_attn_scalar: f32,
    sliding_window: NonZeroUsize,
    sliding_window_pattern: NonZeroUsize,
    layer_types: Option<Vec<String>>,
}

impl Config {
    /// Reads the content of a `config.json`, in any of the layouts that transformers has used.
    pub fn new(given: &Value) -> Result<Self> {
        let family = given["model_type"].as_str().and_then(Family::named);
        let family = family.ok_or_else(|| not_implemented("model_type", &given["model_type"]))?;
        let mut json = family.defaults();
        for (key, value) in given.as_object().into_iter().flatten() {
            json[key] = value.clone();
        }
        let written: WireConfig = serde_path_to_error::deserialize(&json)?;
        let [heads, kv_heads, head_width] = written.heads()?;
        let rope = |json: &Value| Rope::new(json, head_width, written.max_position_embeddings);
        let mut config = Self {
            family,
            vocabulary: written.vocab_size,
            width: written.hidden_size,
            inner_width: written.intermediate_size,
            layers: vec![family.layer(); written.num_hidden_layers],
            attentions: Vec::new(),
            heads,
            kv_heads,
            head_width,
            epsilon: written.rms_norm_eps.unwrap_or(1e-6),
            context: written.max_position_embeddings,
            embedding_scale: 1.0,
            query_scale: (head_width as f32).sqrt().recip(),
            tied: written.tie_word_embeddings,
        };
        if family == Family::Gemma3 {
            config.follow_gemma(&json, rope)?;
        } else {
            let window = json["sliding_window"].as_u64().filter(|&window| window > 0);
            let window = window.filter(|_| family == Family::Mistral);
            let window = window.map_or(usize::MAX, |window| window as usize);
            config.attentions.push(Attention { window, rope: rope(&json)? });
        }
        config.context = config.context.max(config.attentions[0].rope.stretched_context);
        Ok(config)
    }

    /// Most of Gemma's layers see only a window, and rotate by angles of their own.
    fn follow_gemma(&mut self, json: &Value, rope: impl Fn(&Value) -> Result<Rope>) -> Result<()> {
        let gemma: WireGemma = serde_path_to_error::deserialize(json)?;
        self.embedding_scale = (self.width as f32).sqrt();
        self.query_scale = gemma.query_pre_attn_scalar.sqrt().recip();

        let [of_full, of_sliding] = LAYER_TYPES.map(|kind| &json["rope_parameters"][kind]);
        let full = json!({
            "rope_theta": json["rope_theta"],
            "rope_scaling": json["rope_scaling"],
            "rope_parameters": of_full,
        });
        let sliding =
            json!({ "rope_theta": json["rope_local_base_freq"], "rope_parameters": of_sliding });
        self.attentions = vec![
            Attention { window: usize::MAX, rope: rope(&full)? },
            Attention { window: gemma.sliding_window.get(), rope: rope(&sliding)? },
        ];
        for (index, layer) in self.layers.iter_mut().enumerate() {
            layer.attention = match &gemma.layer_types {
                Some(types) => {
                    let own = types.get(index).map(String::as_str);
                    let position = LAYER_TYPES.iter().position(|&kind| Some(kind) == own);
                    position.ok_or_else(|| not_implemented("layer_types", &json["layer_types"]))?
                }
                None => usize::from((index + 1) % gemma.sliding_window_pattern != 0),
            };
        }
        Ok(())
    }
}

impl WireConfig {
    /// Checks the sizes. Returns the heads of queries, those of keys and values, and their width.
    fn heads(&self) -> Result<[usize; 3]> {
        let heads = self.num_attention_heads;
        let kv_heads = self.num_key_value_heads.unwrap_or(heads);
        let head_width = self.head_dim.or(self.hidden_size.checked_div(heads)).unwrap_or(0);
        let sizes = [
            self.vocab_size,
            self.hidden_size,
            self.intermediate_size,
            heads,
            kv_heads,
            head_width,
        ];
        if sizes.iter().any(|size| !(1..1 << 24).contains(size))
            || !(1..=MOST_LAYERS).contains(&self.num_hidden_layers)
            || !heads.is_multiple_of(kv_heads)
            || !head_width.is_multiple_of(2)
        {
            bail!(
                "its sizes do not fit together: {} layers with {heads} heads of {head_width}, \
                 over {kv_heads} for keys and values",
                self.num_hidden_layers
            );
        }
        Ok([heads, kv_heads, head_width])
    }
}
