//! A GGUF file as a [`Source`]: its metadata put in Hugging Face's terms, and its tensors' names too.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::quantized::gguf_file::{Content, Value as Field};
use serde_json::{Value, json};

use super::config::{Config, refuse};
use super::source::Source;
use super::text::Text;
use crate::backend::candle::archive::{Archive, Entry, damaged};

const NAMES: [(&str, &str); 12] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

/// A file often gives only one end token's id, so llama.cpp knows the others by their text.
const END_TOKENS: [&str; 6] =
    ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|end|>"];

pub fn read(path: &Path, tokenizer: Option<&Path>) -> Result<Source> {
    let content = Content::read(&mut BufReader::new(File::open(path)?))
        .map_err(|cause| damaged(path, format!("it is not whole GGUF ({cause})")))?;
    let mut weights = Archive::default();
    for (name, info) in &content.tensor_infos {
        let offset = content.tensor_data_offset.saturating_add(info.offset);
        let entry = Entry {
            file: path.into(),
            offset,
            kind: Ok(info.ggml_dtype),
            shape: info.shape.dims().into(),
        };
        weights.add(rename(name), entry).map_err(|cause| damaged(path, cause))?;
    }
    let metadata: Value =
        content.metadata.into_iter().map(|(key, field)| (key, plain(field))).collect();
    describe(&metadata, weights, tokenizer).with_context(|| path.display().to_string())
}

fn describe(metadata: &Value, mut weights: Archive, tokenizer: Option<&Path>) -> Result<Source> {
    let architecture = &metadata["general.architecture"];
    let family = architecture
        .as_str()
        .filter(|name| ["llama", "qwen2"].contains(name))
        .ok_or_else(|| refuse("general.architecture", architecture))?;
    let of = |key: &str| &metadata[format!("{family}.{key}")];
    for (key, value) in
        [("expert_count", of("expert_count")), ("split.count", &metadata["split.count"])]
    {
        ensure!(value.as_u64().is_none_or(|count| count <= 1), refuse(key, value));
    }
    for key in ["attn_factor", "yarn_attn_factor", "yarn_ext_factor"]
        .map(|key| format!("rope.scaling.{key}"))
    {
        ensure!(of(&key).as_f64().is_none_or(|factor| factor == 1.0), refuse(&key, of(&key)));
    }
    // A factor with no type is linear, and 0 means none.
    let factor = of("rope.scaling.factor")
        .as_f64()
        .or(of("rope.scale_linear").as_f64())
        .filter(|&factor| factor != 0.0);
    let mut config = Config::new(&json!({
        "model_type": family,
        "vocab_size": weights.entry("model.embed_tokens.weight").and_then(|entry| entry.shape.first()),
        "hidden_size": of("embedding_length"),
        "intermediate_size": of("feed_forward_length"),
        "num_hidden_layers": of("block_count"),
        "num_attention_heads": of("attention.head_count"),
        "num_key_value_heads": of("attention.head_count_kv"),
        "head_dim": of("attention.key_length"),
        "rms_norm_eps": of("attention.layer_norm_rms_epsilon"),
        "max_position_embeddings": of("context_length"),
        "tie_word_embeddings": weights.entry("lm_head.weight").is_none(),
        "rope_theta": of("rope.freq_base"),
        "rope_type": of("rope.scaling.type").as_str().or(factor.map(|_| "linear")).filter(|kind| *kind != "none"),
        "factor": factor,
        "beta_fast": of("rope.scaling.yarn_beta_fast"),
        "beta_slow": of("rope.scaling.yarn_beta_slow"),
        "original_max_position_embeddings": of("rope.scaling.original_context_length"),
    }))?;
    let rotated = of("rope.dimension_count");
    ensure!(
        rotated.is_null() || *rotated == config.head_width,
        refuse("rope.dimension_count", rotated)
    );
    // Llama 3's scaling comes ready-made, as a divisor for each frequency.
    if weights.entry("rope_freqs.weight").is_some() {
        let divisors = weights.take("rope_freqs.weight", &[config.head_width / 2])?.floats()?;
        config
            .rope
            .frequencies
            .iter_mut()
            .zip(divisors)
            .for_each(|(frequency, divisor)| *frequency /= divisor);
    }

    let id = |name: &str| metadata[format!("tokenizer.ggml.{name}_token_id")].as_u64();
    let token = |name: &str| {
        id(name)
            .and_then(|id| metadata["tokenizer.ggml.tokens"][id as usize].as_str())
            .unwrap_or("")
            .to_owned()
    };
    let tokens = metadata["tokenizer.ggml.tokens"].as_array().into_iter().flatten().zip(0..);
    let named_ends =
        tokens.filter(|(token, _)| END_TOKENS.iter().any(|end| *token == end)).map(|(_, id)| id);
    let text = Text {
        tokenizer: tokenizer.map_or_else(
            || Text::parse_tokenizer(&tokenizer_json(metadata, &token("bos"))?.to_string()),
            Text::read_tokenizer,
        )?,
        template: metadata["tokenizer.chat_template"].as_str().map(Into::into),
        start_and_end: [token("bos"), token("eos")],
        end_tokens: ["eos", "eot", "eom"]
            .into_iter()
            .filter_map(|name| id(name)?.try_into().ok())
            .chain(named_ends)
            .collect(),
    };
    Ok(Source { config, weights, text, interleaved: family == "llama" })
}

/// The file names its pre-tokenizer and no more, so only those whose rules are known can be built.
fn tokenizer_json(metadata: &Value, start: &str) -> Result<Value> {
    const CONTROL: u64 = 3;
    const USER_DEFINED: u64 = 4;
    let of = |key: &str| &metadata[format!("tokenizer.ggml.{key}")];
    let bytes = |split: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": split });
    let words = |digits: &str| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false })
    };
    let llama3 = matches!(of("pre").as_str(), Some("llama-bpe" | "llama3" | "llama-v3"));
    let steps = match (of("model").as_str(), of("pre").as_str()) {
        (Some("gpt2"), Some("gpt-2")) => json!([bytes(true)]),
        (Some("gpt2"), Some("smollm")) => {
            json!([{ "type": "Digits", "individual_digits": true }, bytes(true)])
        }
        (Some("gpt2"), Some("qwen2")) => json!([words(""), bytes(false)]),
        (Some("gpt2"), _) if llama3 => json!([words("{1,3}"), bytes(false)]),
        _ => anyhow::bail!(
            "its tokenizer, {} with pre-tokenizer {}, is not implemented\nhelp: set `tokenizer` to the model's tokenizer.json",
            of("model"),
            of("pre")
        ),
    };
    let tokens =
        || of("tokens").as_array().into_iter().flatten().filter_map(Value::as_str).enumerate();
    let added = tokens().filter_map(|(id, token)| {
        let kind = of("token_type")[id].as_u64().filter(|kind| [CONTROL, USER_DEFINED].contains(kind))?;
        Some(json!({ "id": id, "content": token, "special": kind == CONTROL, "normalized": false, "single_word": false, "lstrip": false, "rstrip": false }))
    });
    let sequence = |id: &str| json!({ "Sequence": { "id": id, "type_id": 0 } });
    let with_start = of("add_bos_token").as_bool().unwrap_or(llama3).then(|| {
        json!({
            "type": "TemplateProcessing",
            "single": [{ "SpecialToken": { "id": start, "type_id": 0 } }, sequence("A")],
            "pair": [sequence("A"), sequence("B")],
            "special_tokens": { start: { "id": start, "ids": [of("bos_token_id")], "tokens": [start] } },
        })
    });
    Ok(json!({
        "added_tokens": added.collect::<Value>(),
        "normalizer": (of("pre") == "qwen2").then(|| json!({ "type": "NFC" })),
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
        "post_processor": with_start,
        "decoder": bytes(true),
        "model": { "type": "BPE", "vocab": tokens().map(|(id, token)| (token, id)).collect::<Value>(), "merges": of("merges"), "ignore_merges": llama3 },
    }))
}

fn rename(name: &str) -> String {
    let parts = name.split('.').map(|part| match part {
        "blk" => "model.layers",
        _ => NAMES.iter().find(|(theirs, _)| *theirs == part).map_or(part, |(_, ours)| ours),
    });
    parts.collect::<Vec<_>>().join(".")
}

fn plain(field: Field) -> Value {
    match field {
        Field::String(text) => text.into(),
        Field::Array(list) => list.into_iter().map(plain).collect(),
        Field::Bool(truth) => truth.into(),
        Field::F32(number) => number.into(),
        Field::F64(number) => number.into(),
        Field::I8(number) => number.into(),
        Field::I16(number) => number.into(),
        Field::I32(number) => number.into(),
        Field::I64(number) => number.into(),
        unsigned => unsigned.to_u64().ok().into(),
    }
}
