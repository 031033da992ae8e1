//! Reads a GGUF model as a [`Source`], with its metadata and tensor names in Hugging Face's terms.

mod header;
mod tokenizer;
mod vocabulary;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::config::Config;
use super::config_keys::{NotImplemented, not_implemented};
use super::decoding::Decoding;
use super::family::Family;
use super::source::{Conventions, Source};
use crate::backend::candle::archive::{Archive, damaged};
use crate::backend::candle::model_files::later_parts;
use header::Header;

/// The parts of a tensor's name in GGUF, and what Hugging Face calls them.
const NAMES: [(&str, &str); 16] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("post_attention_norm", "post_attention_layernorm"),
    ("post_ffw_norm", "post_feedforward_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

/// Reads the header of a GGUF file, and those of any later parts. A `tokenizer` takes the place of
/// the file's own.
pub fn read(path: &Path, tokenizer: Option<&Path>) -> Result<Source> {
    let Header { metadata, mut tensors } = Header::read(path)?;
    let parts = later_parts(path)?;
    if let Some(count) = metadata["split.count"].as_u64().filter(|&count| count > 1)
        && count != parts.len() as u64 + 1
    {
        bail!(
            "{} is one of {count} parts of a split model\n\
             help: keep the names that they were given, and name the one with -00001-of-{count:05}",
            path.display()
        );
    }
    for part in parts {
        tensors.extend(Header::read(&path.with_file_name(part))?.tensors);
    }
    let is_gemma = metadata["general.architecture"] == "gemma3";
    let mut weights = Archive::default();
    for (name, entry) in tensors {
        let file = entry.file.clone();
        if let Err(kind) = &entry.kind {
            let what = format!("{} has tensors of the kind {kind}, which", file.display());
            return Err(NotImplemented(what).into());
        }
        let name = hugging_face_name(&name, is_gemma);
        weights.add(name, entry).map_err(|cause| damaged(&file, cause))?;
    }
    let decoding = Decoding::of_gguf(&metadata, path);
    to_source(&metadata, weights, decoding, tokenizer).with_context(|| path.display().to_string())
}

fn to_source(
    metadata: &Value,
    mut weights: Archive,
    decoding: Decoding,
    tokenizer: Option<&Path>,
) -> Result<Source> {
    let architecture = &metadata["general.architecture"];
    let Some(family @ ("llama" | "qwen2" | "qwen3" | "gemma3")) = architecture.as_str() else {
        return Err(not_implemented("general.architecture", architecture));
    };
    check_implemented(metadata, family)?;
    let mut json = config_json(metadata, family, &weights);
    if family == "gemma3" {
        add_gemma_settings(&mut json, metadata)?;
    }
    let mut config = Config::new(&json)?;
    let rotated = field(metadata, family, "rope.dimension_count");
    if !rotated.is_null() && *rotated != config.head_width {
        return Err(not_implemented("rope.dimension_count", rotated));
    }
    // Llama 3's scaling comes ready-made, as a divisor for each frequency.
    if weights.entry("rope_freqs.weight").is_some() {
        let divisors = weights.take("rope_freqs.weight", &[config.head_width / 2])?.floats()?;
        for (frequency, divisor) in config.attentions[0].rope.frequencies.iter_mut().zip(divisors) {
            *frequency /= divisor;
        }
    }

    let text = tokenizer::text(metadata, tokenizer)?;
    // Gemma's converter has added the 1 to each normalisation's weights already.
    let conventions =
        Conventions { is_interleaved: config.family == Family::Llama, norm_offset: 0.0 };
    Ok(Source { config, weights, text, decoding, conventions })
}

/// The value of `prefix.key`, which is `null` if the file has none.
fn field<'a>(metadata: &'a Value, prefix: &str, key: &str) -> &'a Value {
    &metadata[format!("{prefix}.{key}")]
}

/// Refuses attention to later tokens, experts, capped logits, and llama.cpp's own YaRN factors.
fn check_implemented(metadata: &Value, family: &str) -> Result<()> {
    if *field(metadata, family, "attention.causal") == false {
        bail!(
            "`{family}.attention.causal` is false, so its tokens see later ones, as an encoder's do\n\
             help: give a model that generates text"
        );
    }
    let experts = field(metadata, family, "expert_count");
    ensure!(
        experts.as_u64().is_none_or(|count| count <= 1),
        not_implemented("expert_count", experts)
    );
    for key in ["attn_logit_softcapping", "final_logit_softcapping"] {
        let value = field(metadata, family, key);
        ensure!(value.as_f64().is_none_or(|cap| cap == 0.0), not_implemented(key, value));
    }
    for name in ["attn_factor", "yarn_attn_factor", "yarn_ext_factor"] {
        let key = format!("rope.scaling.{name}");
        let value = field(metadata, family, &key);
        ensure!(value.as_f64().is_none_or(|factor| factor == 1.0), not_implemented(&key, value));
    }
    Ok(())
}

/// The `config.json` that would describe the same model.
fn config_json(metadata: &Value, family: &str, weights: &Archive) -> Value {
    let setting = |key: &str| field(metadata, family, key);
    // A factor with no type is linear, and a factor of 0 means no scaling.
    let factor = setting("rope.scaling.factor")
        .as_f64()
        .or(setting("rope.scale_linear").as_f64())
        .filter(|&factor| factor != 0.0);
    let rope_type = match setting("rope.scaling.type").as_str() {
        Some("none") => None,
        None if factor.is_some() => Some("linear"),
        stated => stated,
    };
    let embedding = weights.entry("model.embed_tokens.weight");
    json!({
        "model_type": family,
        "vocab_size": embedding.and_then(|entry| entry.shape.first()),
        "hidden_size": setting("embedding_length"),
        "intermediate_size": setting("feed_forward_length"),
        "num_hidden_layers": setting("block_count"),
        "num_attention_heads": setting("attention.head_count"),
        "num_key_value_heads": setting("attention.head_count_kv"),
        "head_dim": setting("attention.key_length"),
        "rms_norm_eps": setting("attention.layer_norm_rms_epsilon"),
        "max_position_embeddings": setting("context_length"),
        "tie_word_embeddings": weights.entry("lm_head.weight").is_none(),
        "rope_theta": setting("rope.freq_base"),
        "rope_scaling": {
            "rope_type": rope_type,
            "factor": factor,
            "beta_fast": setting("rope.scaling.yarn_beta_fast"),
            "beta_slow": setting("rope.scaling.yarn_beta_slow"),
        },
        "original_max_position_embeddings": setting("rope.scaling.original_context_length"),
    })
}

/// Adds what only Gemma's config has.
fn add_gemma_settings(config: &mut Value, metadata: &Value) -> Result<()> {
    const LAYERS_OF_27B: u64 = 62;
    let setting = |key: &str| field(metadata, "gemma3", key);
    // The file does not say how queries are scaled, so llama.cpp goes by the model's size.
    let width_of_head = || {
        setting("embedding_length").as_u64()?.checked_div(setting("attention.head_count").as_u64()?)
    };
    config["query_pre_attn_scalar"] = if *setting("block_count") == LAYERS_OF_27B {
        width_of_head().into()
    } else {
        setting("attention.key_length").clone()
    };
    // A file with no window has none in any layer.
    let window = setting("attention.sliding_window").as_u64().filter(|&window| window > 0);
    config["sliding_window"] = window.unwrap_or(1).into();
    config["sliding_window_pattern"] = match setting("attention.sliding_window_pattern") {
        _ if window.is_none() => 1.into(),
        Value::Null => 6.into(),
        Value::Number(period) => period.clone().into(),
        other => return Err(not_implemented("attention.sliding_window_pattern", other)),
    };
    config["rope_local_base_freq"] = setting("rope.freq_base_swa").as_f64().unwrap_or(1e4).into();
    Ok(())
}

fn hugging_face_name(gguf_name: &str, is_gemma: bool) -> String {
    let parts = gguf_name.split('.').map(|part| match part {
        "blk" => "model.layers",
        "ffn_norm" if is_gemma => "pre_feedforward_layernorm",
        _ => NAMES.iter().find(|(gguf, _)| *gguf == part).map_or(part, |(_, renamed)| renamed),
    });
    parts.collect::<Vec<_>>().join(".")
}
