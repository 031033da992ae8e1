//! What sets each family of models apart from Llama. Start at [`Family`].

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Gemma3,
}

/// All that the forward pass needs to know of one layer, beside its weights.
#[derive(Clone, Copy)]
pub struct LayerPlan {
    /// Its index among the config's `attentions`.
    pub attention: usize,
    /// Whether each head of the queries and keys is normalised, before it is rotated.
    pub norms_heads: bool,
    /// Whether what attention and the MLP give is normalised, before it is added.
    pub norms_outputs: bool,
    pub activation: Activation,
}

#[derive(Clone, Copy)]
pub enum Activation {
    Silu,
    /// The GELU that is approximated by tanh.
    Gelu,
}

impl Family {
    /// By a config's `model_type`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "llama" => Some(Self::Llama),
            "mistral" => Some(Self::Mistral),
            "qwen2" => Some(Self::Qwen2),
            "qwen3" => Some(Self::Qwen3),
            "gemma3" | "gemma3_text" => Some(Self::Gemma3),
            _ => None,
        }
    }

    /// What transformers takes for the keys that a config leaves out.
    pub fn defaults(self) -> Value {
        match self {
            Self::Llama | Self::Qwen2 => json!({}),
            Self::Mistral => json!({ "sliding_window": 4096 }),
            Self::Qwen3 => json!({ "head_dim": 128 }),
            Self::Gemma3 => json!({
                "vocab_size": 262_208,
                "num_attention_heads": 8,
                "num_key_value_heads": 4,
                "head_dim": 256,
                "max_position_embeddings": 131_072,
                "tie_word_embeddings": true,
                "query_pre_attn_scalar": 256,
                "sliding_window": 4096,
                "sliding_window_pattern": 6,
                "rope_theta": 1e6,
                "rope_local_base_freq": 1e4,
            }),
        }
    }

    /// The names under which a config may give the family's activation.
    pub fn activation_names(self) -> &'static [&'static str] {
        if self == Self::Gemma3 { &["gelu_pytorch_tanh"] } else { &["silu", "swish"] }
    }

    /// The plan of a layer that has the first of the config's `attentions`.
    pub fn layer(self) -> LayerPlan {
        LayerPlan {
            attention: 0,
            norms_heads: matches!(self, Self::Qwen3 | Self::Gemma3),
            norms_outputs: self == Self::Gemma3,
            activation: if self == Self::Gemma3 { Activation::Gelu } else { Activation::Silu },
        }
    }
}
