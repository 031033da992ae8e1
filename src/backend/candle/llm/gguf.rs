//! Reads a GGUF file as a [`Source`], with its metadata and tensor names in Hugging Face's terms.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use candle_core::quantized::gguf_file::{Content, Value as Field};
use serde_json::{Value, json};

use super::config::{Config, not_implemented};
use super::source::Source;
use super::text::Text;
use crate::backend::candle::archive::{Archive, Entry, damaged};
use crate::value::Table;

/// The parts of a tensor's name in GGUF, and what Hugging Face calls them.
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

/// Reads a GGUF file's header. A `tokenizer` takes the place of the file's own.
pub fn read(path: &Path, tokenizer: Option<&Path>) -> Result<Source> {
    let content = Content::read(&mut BufReader::new(File::open(path)?))
        .map_err(|cause| explain_header(path, &cause.to_string()))?;
    let mut weights = Archive::default();
    for (name, info) in &content.tensor_infos {
        let offset = content.tensor_data_offset.saturating_add(info.offset);
        let entry = Entry {
            file: path.into(),
            offset,
            kind: Ok(info.ggml_dtype),
            shape: info.shape.dims().into(),
        };
        weights.add(hugging_face_name(name), entry).map_err(|cause| damaged(path, cause))?;
    }
    let metadata: Value =
        content.metadata.into_iter().map(|(key, field)| (key, to_json(field))).collect();
    to_source(&metadata, weights, tokenizer).with_context(|| path.display().to_string())
}

/// candle gives a tensor of a kind that it does not know only as a number, in its message.
fn explain_header(path: &Path, cause: &str) -> anyhow::Error {
    let number =
        cause.lines().next().and_then(|line| line.strip_prefix("unknown dtype for tensor "));
    let kind = match number {
        Some("16") => "IQ2_XXS",
        Some("17") => "IQ2_XS",
        Some("18") => "IQ3_XXS",
        Some("19") => "IQ1_S",
        Some("20") => "IQ4_NL",
        Some("21") => "IQ3_S",
        Some("22") => "IQ2_S",
        Some("23") => "IQ4_XS",
        Some("29") => "IQ1_M",
        Some("34") => "TQ1_0",
        Some("35") => "TQ2_0",
        Some("39") => "MXFP4",
        Some(other) => other,
        None => return damaged(path, format!("it is not whole GGUF ({cause})")),
    };
    anyhow::anyhow!(
        "{} has tensors of the kind {kind}, which is not implemented\n\
         help: use a Q8_0 or Q4_0 file, or measure it with llama.cpp in a worker",
        path.display()
    )
}

fn to_source(metadata: &Value, mut weights: Archive, tokenizer: Option<&Path>) -> Result<Source> {
    let architecture = &metadata["general.architecture"];
    let Some(family @ ("llama" | "qwen2")) = architecture.as_str() else {
        return Err(not_implemented("general.architecture", architecture));
    };
    check_implemented(metadata, family)?;
    let mut config = Config::new(&config_json(metadata, family, &weights))?;
    let rotated = field(metadata, family, "rope.dimension_count");
    if !rotated.is_null() && *rotated != config.head_width {
        return Err(not_implemented("rope.dimension_count", rotated));
    }
    // Llama 3's scaling comes ready-made, as a divisor for each frequency.
    if weights.entry("rope_freqs.weight").is_some() {
        let divisors = weights.take("rope_freqs.weight", &[config.head_width / 2])?.floats()?;
        for (frequency, divisor) in config.rope.frequencies.iter_mut().zip(divisors) {
            *frequency /= divisor;
        }
    }

    let tokenizer = match tokenizer {
        Some(path) => Text::read_tokenizer(path)?,
        None => Text::parse_tokenizer(&tokenizer_json(metadata)?.to_string())?,
    };
    let text = Text {
        tokenizer,
        template: metadata["tokenizer.chat_template"].as_str().map(Into::into),
        special_tokens: special_tokens(metadata),
        end_tokens: end_tokens(metadata),
    };
    Ok(Source { config, weights, text, interleaved: family == "llama", notes: Vec::new() })
}

/// The value of `prefix.key`, which is `null` if the file has none.
fn field<'a>(metadata: &'a Value, prefix: &str, key: &str) -> &'a Value {
    &metadata[format!("{prefix}.{key}")]
}

fn tokenizer_field<'a>(metadata: &'a Value, key: &str) -> &'a Value {
    field(metadata, "tokenizer.ggml", key)
}

/// Refuses experts, a model that is split over several files, and llama.cpp's own YaRN factors.
fn check_implemented(metadata: &Value, family: &str) -> Result<()> {
    let counts = [
        ("expert_count", field(metadata, family, "expert_count")),
        ("split.count", &metadata["split.count"]),
    ];
    for (key, value) in counts {
        ensure!(value.as_u64().is_none_or(|count| count <= 1), not_implemented(key, value));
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
        "rope_type": rope_type,
        "factor": factor,
        "beta_fast": setting("rope.scaling.yarn_beta_fast"),
        "beta_slow": setting("rope.scaling.yarn_beta_slow"),
        "original_max_position_embeddings": setting("rope.scaling.original_context_length"),
    })
}

/// Every token's text, in the order of their ids.
fn tokens(metadata: &Value) -> impl Iterator<Item = &Value> {
    tokenizer_field(metadata, "tokens").as_array().into_iter().flatten()
}

/// The id of the token that has a role, such as `bos`.
fn special_token_id(metadata: &Value, role: &str) -> Option<u64> {
    tokenizer_field(metadata, &format!("{role}_token_id")).as_u64()
}

fn special_token_text<'a>(metadata: &'a Value, role: &str) -> Option<&'a str> {
    let id = special_token_id(metadata, role)?;
    tokenizer_field(metadata, "tokens")[id as usize].as_str()
}

/// The texts of the tokens that have roles, under the names that chat templates use.
fn special_tokens(metadata: &Value) -> Table {
    let roles = [("bos", "bos"), ("eos", "eos"), ("unknown", "unk"), ("padding", "pad")];
    let texts = roles.into_iter().filter_map(|(role, name)| {
        Some((format!("{name}_token"), special_token_text(metadata, role)?.into()))
    });
    texts.collect()
}

fn end_tokens(metadata: &Value) -> Vec<u32> {
    let mut ids: Vec<u32> = ["eos", "eot", "eom"]
        .into_iter()
        .filter_map(|role| special_token_id(metadata, role)?.try_into().ok())
        .collect();
    for (token, id) in tokens(metadata).zip(0..) {
        if END_TOKENS.iter().any(|end| token == end) {
            ids.push(id);
        }
    }
    ids
}

/// The `tokenizer.json` that would describe the same tokenizer.
fn tokenizer_json(metadata: &Value) -> Result<Value> {
    let steps = pre_tokenizer_steps(metadata)?;
    let vocabulary: Vec<&str> = tokens(metadata).filter_map(Value::as_str).collect();
    let ids: Value = vocabulary.iter().enumerate().map(|(id, &token)| (token, id)).collect();
    let is_qwen2 = tokenizer_field(metadata, "pre") == "qwen2";
    let is_llama3 = has_llama3_tokenizer(metadata);
    let adds_start = tokenizer_field(metadata, "add_bos_token").as_bool().unwrap_or(is_llama3);
    Ok(json!({
        "added_tokens": added_tokens(metadata, &vocabulary),
        "normalizer": is_qwen2.then(|| json!({ "type": "NFC" })),
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
        "post_processor": adds_start.then(|| start_token_processor(metadata)),
        "decoder": byte_level_step(true),
        "model": {
            "type": "BPE",
            "vocab": ids,
            "merges": tokenizer_field(metadata, "merges"),
            "ignore_merges": is_llama3,
        },
    }))
}

fn has_llama3_tokenizer(metadata: &Value) -> bool {
    matches!(tokenizer_field(metadata, "pre").as_str(), Some("llama-bpe" | "llama3" | "llama-v3"))
}

/// The file names its pre-tokenizer and no more, so only those whose rules are known can be built.
fn pre_tokenizer_steps(metadata: &Value) -> Result<Value> {
    let model = tokenizer_field(metadata, "model");
    let pre_tokenizer = tokenizer_field(metadata, "pre");
    Ok(match (model.as_str(), pre_tokenizer.as_str()) {
        (Some("gpt2"), Some("gpt-2")) => json!([byte_level_step(true)]),
        (Some("gpt2"), Some("smollm")) => {
            json!([{ "type": "Digits", "individual_digits": true }, byte_level_step(true)])
        }
        (Some("gpt2"), Some("qwen2")) => json!([word_split_step(r"\p{N}"), byte_level_step(false)]),
        (Some("gpt2"), _) if has_llama3_tokenizer(metadata) => {
            json!([word_split_step(r"\p{N}{1,3}"), byte_level_step(false)])
        }
        _ => bail!(
            "its tokenizer, {model} with pre-tokenizer {pre_tokenizer}, is not implemented\n\
             help: set `tokenizer` to the model's tokenizer.json"
        ),
    })
}

fn byte_level_step(splits_words: bool) -> Value {
    json!({
        "type": "ByteLevel",
        "add_prefix_space": false,
        "trim_offsets": false,
        "use_regex": splits_words,
    })
}

/// Qwen2 and Llama 3 split text alike, except for the pattern that matches a number.
fn word_split_step(number: &str) -> Value {
    let alternatives = [
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
        r"[^\r\n\p{L}\p{N}]?\p{L}+",
        number,
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    ];
    json!({
        "type": "Split",
        "pattern": { "Regex": alternatives.join("|") },
        "behavior": "Isolated",
        "invert": false,
    })
}

/// The tokens that are matched whole, before the text is split.
fn added_tokens(metadata: &Value, vocabulary: &[&str]) -> Vec<Value> {
    const CONTROL: u64 = 3;
    const USER_DEFINED: u64 = 4;
    let kinds = tokenizer_field(metadata, "token_type");
    let mut added = Vec::new();
    for (id, token) in vocabulary.iter().enumerate() {
        if let Some(kind @ (CONTROL | USER_DEFINED)) = kinds[id].as_u64() {
            added.push(json!({
                "id": id,
                "content": token,
                "special": kind == CONTROL,
                "normalized": false,
                "single_word": false,
                "lstrip": false,
                "rstrip": false,
            }));
        }
    }
    added
}

/// The post-processor that puts the start token before a text.
fn start_token_processor(metadata: &Value) -> Value {
    let start = special_token_text(metadata, "bos").unwrap_or("");
    let start_id = tokenizer_field(metadata, "bos_token_id");
    let sequence = |id: &str| json!({ "Sequence": { "id": id, "type_id": 0 } });
    json!({
        "type": "TemplateProcessing",
        "single": [{ "SpecialToken": { "id": start, "type_id": 0 } }, sequence("A")],
        "pair": [sequence("A"), sequence("B")],
        "special_tokens": { start: { "id": start, "ids": [start_id], "tokens": [start] } },
    })
}

fn hugging_face_name(gguf_name: &str) -> String {
    let parts = gguf_name.split('.').map(|part| match part {
        "blk" => "model.layers",
        _ => NAMES.iter().find(|(gguf, _)| *gguf == part).map_or(part, |(_, renamed)| renamed),
    });
    parts.collect::<Vec<_>>().join(".")
}

fn to_json(field: Field) -> Value {
    match field {
        Field::String(text) => text.into(),
        Field::Array(list) => list.into_iter().map(to_json).collect(),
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
