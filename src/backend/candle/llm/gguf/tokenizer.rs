//! The tokenizer that a GGUF file describes, as a `tokenizer.json`. Start at [`text`].

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::super::text::Text;
use super::field;
use crate::value::Table;

/// A file often gives only one end token's id, so llama.cpp knows the others by their text.
const END_TOKENS: [&str; 7] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|end|>",
    "<end_of_turn>",
];

/// The kinds of token, as GGUF numbers them.
const NORMAL: u64 = 1;
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;

/// SentencePiece writes a space as this.
const SPACE: &str = "▁";

/// A `tokenizer` takes the place of the file's own.
pub fn text(metadata: &Value, tokenizer: Option<&Path>) -> Result<Text> {
    let tokenizer = match tokenizer {
        Some(path) => Text::read_tokenizer(path)?,
        None => Text::parse_tokenizer(&tokenizer_json(metadata)?.to_string())?,
    };
    Ok(Text {
        tokenizer,
        template: metadata["tokenizer.chat_template"].as_str().map(Into::into),
        special_tokens: special_tokens(metadata),
        end_tokens: end_tokens(metadata),
    })
}

fn tokenizer_field<'a>(metadata: &'a Value, key: &str) -> &'a Value {
    field(metadata, "tokenizer.ggml", key)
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
    let vocabulary: Vec<&str> = tokens(metadata).filter_map(Value::as_str).collect();
    let is_sentencepiece = tokenizer_field(metadata, "model") == "llama";
    let mut json =
        if is_sentencepiece { sentencepiece(metadata, &vocabulary) } else { byte_level(metadata)? };
    let usually_adds_start = is_sentencepiece || has_llama3_tokenizer(metadata);
    if tokenizer_field(metadata, "add_bos_token").as_bool().unwrap_or(usually_adds_start) {
        json["post_processor"] = start_token_processor(metadata);
    }
    json["added_tokens"] = added_tokens(metadata, &vocabulary).into();
    json["model"]["vocab"] = vocabulary.into_iter().zip(0_u32..).collect();
    Ok(json)
}

fn byte_level(metadata: &Value) -> Result<Value> {
    let is_qwen2 = tokenizer_field(metadata, "pre") == "qwen2";
    Ok(json!({
        "normalizer": is_qwen2.then(|| json!({ "type": "NFC" })),
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": pre_tokenizer_steps(metadata)? },
        "decoder": byte_level_step(true),
        "model": {
            "type": "BPE",
            "merges": tokenizer_field(metadata, "merges"),
            "ignore_merges": has_llama3_tokenizer(metadata),
        },
    }))
}

fn sentencepiece(metadata: &Value, vocabulary: &[&str]) -> Value {
    let replace = |old: &str, new: &str| json!({ "type": "Replace", "pattern": { "String": old }, "content": new });
    let mut normalizers = vec![replace(" ", SPACE)];
    let mut decoders =
        vec![replace(SPACE, " "), json!({ "type": "ByteFallback" }), json!({ "type": "Fuse" })];
    if tokenizer_field(metadata, "add_space_prefix").as_bool().unwrap_or(true) {
        normalizers.push(json!({ "type": "Prepend", "prepend": SPACE }));
        decoders.push(json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
    }
    json!({
        "normalizer": { "type": "Sequence", "normalizers": normalizers },
        "decoder": { "type": "Sequence", "decoders": decoders },
        "model": {
            "type": "BPE",
            "merges": merges_by_score(metadata, vocabulary),
            "byte_fallback": true,
            "unk_token": special_token_text(metadata, "unknown"),
        },
    })
}

/// SentencePiece keeps no merges. It joins any two neighbours that make a token, the best first.
fn merges_by_score<'a>(metadata: &Value, vocabulary: &[&'a str]) -> Vec<[&'a str; 2]> {
    let kinds = tokenizer_field(metadata, "token_type");
    let scores = tokenizer_field(metadata, "scores");
    let ids: HashMap<&str, usize> = vocabulary.iter().copied().zip(0..).collect();
    let mut merges = Vec::new();
    for (id, token) in vocabulary.iter().enumerate() {
        if kinds[id].as_u64().is_some_and(|kind| kind != NORMAL) {
            continue;
        }
        for (at, _) in token.char_indices().skip(1) {
            let halves: [&str; 2] = token.split_at(at).into();
            if halves.iter().all(|half| ids.contains_key(half)) {
                merges.push((scores[id].as_f64().unwrap_or(0.0), halves));
            }
        }
    }
    merges.sort_by(|one, other| other.0.total_cmp(&one.0));
    merges.into_iter().map(|(_, halves)| halves).collect()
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
    let kinds = tokenizer_field(metadata, "token_type");
    let mut added = Vec::new();
    for (id, token) in vocabulary.iter().enumerate() {
        if let Some(kind @ (UNKNOWN | CONTROL | USER_DEFINED)) = kinds[id].as_u64() {
            added.push(json!({
                "id": id,
                "content": token,
                "special": kind != USER_DEFINED,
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
