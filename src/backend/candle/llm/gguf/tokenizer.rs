//! The tokenizer that a GGUF file describes, as a `tokenizer.json`. Start at [`text`].

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::super::text::Text;
use super::vocabulary::{CONTROL, NORMAL, UNKNOWN, USER_DEFINED, Vocabulary, tokenizer_field};
use crate::value::Table;

/// SentencePiece writes a space as this.
const SPACE: &str = "▁";

/// How a byte-level tokenizer splits a text before it merges.
#[derive(Clone, Copy, PartialEq)]
enum Splitting {
    Gpt2,
    SmolLm,
    Qwen2,
    Llama3,
}

/// A file names its pre-tokenizer and no more. llama.cpp gives all of these names the same rule.
const SPLITTINGS: [(Splitting, &str); 4] = [
    (Splitting::Gpt2, "gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4"),
    (Splitting::SmolLm, "smollm"),
    (Splitting::Qwen2, "qwen2 deepseek-r1-qwen kormo f2llmv2 domyn-edge megrez"),
    (Splitting::Llama3, "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2"),
];

/// A `tokenizer` takes the place of the file's own.
pub fn text(metadata: &Value, tokenizer: Option<&Path>) -> Result<Text> {
    let vocabulary = Vocabulary::new(metadata);
    let tokenizer = match tokenizer {
        Some(path) => Text::read_tokenizer(path)?,
        None => Text::parse_tokenizer(&tokenizer_json(metadata, &vocabulary)?.to_string())?,
    };
    Ok(Text {
        tokenizer,
        template: metadata["tokenizer.chat_template"].as_str().map(Into::into),
        special_tokens: special_tokens(&vocabulary),
        end_tokens: vocabulary.ends.iter().filter_map(|&id| id.try_into().ok()).collect(),
    })
}

/// The texts of the tokens that have roles, under the names that chat templates use.
fn special_tokens(vocabulary: &Vocabulary) -> Table {
    let roles = [("bos", "bos"), ("eos", "eos"), ("unknown", "unk"), ("padding", "pad")];
    let texts = roles.into_iter().filter_map(|(role, name)| {
        Some((format!("{name}_token"), vocabulary.text_of_role(role)?.into()))
    });
    texts.collect()
}

/// The `tokenizer.json` that would describe the same tokenizer.
fn tokenizer_json(metadata: &Value, vocabulary: &Vocabulary) -> Result<Value> {
    let (mut json, usually_adds_start) = if tokenizer_field(metadata, "model") == "llama" {
        (sentencepiece(metadata, vocabulary), true)
    } else {
        let splitting = splitting(metadata)?;
        (byte_level(metadata, splitting), splitting == Splitting::Llama3)
    };
    let flag = |key: &str| tokenizer_field(metadata, key).as_bool();
    let adds_start = flag("add_bos_token").unwrap_or(usually_adds_start);
    let adds_end = flag("add_eos_token").unwrap_or(false);
    json["post_processor"] = post_processor(vocabulary, adds_start, adds_end)?;
    json["added_tokens"] = added_tokens(vocabulary).into();
    json["model"]["vocab"] = vocabulary.texts.iter().copied().zip(0_u32..).collect();
    Ok(json)
}

/// It has no normaliser: llama.cpp composes no accents, although Qwen's own tokenizer does.
fn byte_level(metadata: &Value, splitting: Splitting) -> Value {
    let steps = match splitting {
        Splitting::Gpt2 => json!([byte_level_step(true)]),
        Splitting::SmolLm => {
            json!([{ "type": "Digits", "individual_digits": true }, byte_level_step(true)])
        }
        Splitting::Qwen2 => json!([word_split_step(r"\p{N}"), byte_level_step(false)]),
        Splitting::Llama3 => json!([word_split_step(r"\p{N}{1,3}"), byte_level_step(false)]),
    };
    json!({
        "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps },
        "decoder": byte_level_step(true),
        "model": {
            "type": "BPE",
            "merges": tokenizer_field(metadata, "merges"),
            "ignore_merges": splitting == Splitting::Llama3,
        },
    })
}

fn sentencepiece(metadata: &Value, vocabulary: &Vocabulary) -> Value {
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
            "unk_token": vocabulary.text_of_role("unknown"),
        },
    })
}

/// SentencePiece keeps no merges. It joins any two neighbours that make a token, the best first.
fn merges_by_score<'a>(metadata: &Value, vocabulary: &Vocabulary<'a>) -> Vec<[&'a str; 2]> {
    let scores = tokenizer_field(metadata, "scores");
    let mut merges = Vec::new();
    for (id, token) in vocabulary.texts.iter().enumerate() {
        if vocabulary.kinds[id] != NORMAL {
            continue;
        }
        for (at, _) in token.char_indices().skip(1) {
            let halves: [&str; 2] = token.split_at(at).into();
            if halves.iter().all(|half| vocabulary.ids.contains_key(half)) {
                merges.push((scores[id].as_f64().unwrap_or(0.0), halves));
            }
        }
    }
    merges.sort_by(|one, other| other.0.total_cmp(&one.0));
    merges.into_iter().map(|(_, halves)| halves).collect()
}

/// Only a byte-level tokenizer whose rule is known can be built.
fn splitting(metadata: &Value) -> Result<Splitting> {
    const HELP: &str = "help: set `tokenizer` to the model's tokenizer.json";
    let scheme = tokenizer_field(metadata, "metaspace.prepend_scheme");
    if !scheme.is_null() && scheme != "never" {
        bail!("`tokenizer.ggml.metaspace.prepend_scheme` = {scheme} is not implemented\n{HELP}");
    }
    let model = tokenizer_field(metadata, "model");
    let pre_tokenizer = tokenizer_field(metadata, "pre");
    for (splitting, names) in SPLITTINGS {
        if model == "gpt2" && names.split(' ').any(|name| pre_tokenizer == name) {
            return Ok(splitting);
        }
    }
    bail!("its tokenizer, {model} with pre-tokenizer {pre_tokenizer}, is not implemented\n{HELP}")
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
fn added_tokens(vocabulary: &Vocabulary) -> Vec<Value> {
    let mut added = Vec::new();
    for (id, token) in vocabulary.texts.iter().enumerate() {
        if let kind @ (UNKNOWN | CONTROL | USER_DEFINED) = vocabulary.kinds[id] {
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

/// The post-processor that puts the start token before a text, and the end token after it.
fn post_processor(vocabulary: &Vocabulary, adds_start: bool, adds_end: bool) -> Result<Value> {
    let sequence = |id: &str| json!({ "Sequence": { "id": id, "type_id": 0 } });
    let mut single = vec![sequence("A")];
    let mut special_tokens = json!({});
    for (is_added, role, place) in [(adds_end, "eos", 1), (adds_start, "bos", 0)] {
        if is_added {
            let text = vocabulary.text_of_role(role);
            let text = text.with_context(|| format!("it adds a `{role}` token, and has none"))?;
            single.insert(place, json!({ "SpecialToken": { "id": role, "type_id": 0 } }));
            special_tokens[role] =
                json!({ "id": role, "ids": [vocabulary.id_of_role(role)], "tokens": [text] });
        }
    }
    Ok(json!({
        "type": "TemplateProcessing",
        "single": single,
        "pair": [sequence("A"), sequence("B")],
        "special_tokens": special_tokens,
    }))
}
