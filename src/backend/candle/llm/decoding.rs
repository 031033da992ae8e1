//! How a model's own files say that it should generate. Start at [`Decoding`].
//!
//! Their repetition penalty is followed. Any other key is refused, unless it is known to leave a
//! greedy answer as it is. The carried workers `transformers` and `llama-cpp` have the same lists.

use std::path::Path;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::config_keys::{is_in, set_keys};
use crate::task::generate::Penalty;

/// Tokens' roles; the length and the sampling, which the spec always settles; what only beams
/// read; and what changes only how `generate` computes, or what else it returns.
const HARMLESS: &str = "
    bos_token_id decoder_start_token_id eos_token_id pad_token_id
    max_length max_new_tokens
    do_sample epsilon_cutoff eta_cutoff min_p temperature top_h top_k top_p typical_p
    diversity_penalty early_stopping length_penalty low_memory num_beam_groups
    assistant_confidence_threshold assistant_lookbehind attn_implementation cache_config
    compile_config disable_compile max_cache_len max_matching_ngram_size num_assistant_tokens
    num_assistant_tokens_schedule output_attentions output_hidden_states output_logits
    output_scores prefill_chunk_size prompt_lookup_num_tokens remove_invalid_values
    renormalize_logits return_dict_in_generate target_lookbehind transformers_version
    trust_remote_code use_cache";
const OFF_AT_0: &str = "
    encoder_no_repeat_ngram_size frequency_penalty min_length min_new_tokens no_repeat_ngram_size
    penalty_alpha presence_penalty";
const OFF_AT_1: &str = "encoder_repetition_penalty guidance_scale num_beams num_return_sequences";
/// The others that transformers knows, as far as a `config.json` may hold them.
const ALWAYS_ON: &str = "
    bad_words_ids begin_suppress_tokens constraints dola_layers exponential_decay_length_penalty
    force_words_ids forced_bos_token_id forced_eos_token_id max_time sequence_bias stop_strings
    suppress_tokens token_healing watermarking_config";
const PENALTY: &str = "repetition_penalty";

const GGUF_PREFIX: &str = "general.sampling.";
const GGUF_HARMLESS: &str = "min_p mirostat_eta mirostat_tau temp top_k top_p xtc_threshold";
const GGUF_OFF_AT_0: &str = "mirostat xtc_probability";
/// llama.cpp's penalty reaches back so far, unless the file says otherwise.
const GGUF_LAST_TOKENS: u64 = 64;

pub struct Decoding {
    penalty: Option<Penalty>,
    /// The file's path, for messages.
    place: String,
    /// The keys that would change an answer, and are not followed.
    refused: Vec<String>,
}

impl Decoding {
    /// Reads the content of a `generation_config.json`.
    pub fn of_generation_config(json: &Value, path: &Path) -> Self {
        Self::of_keys(set_keys(json), path)
    }

    /// With no `generation_config.json`, transformers takes the same keys from `config.json`.
    pub fn of_config(json: &Value, path: &Path) -> Self {
        Self::of_keys(set_keys(json).filter(|(key, _)| is_generation_key(key)), path)
    }

    fn of_keys<'a>(keys: impl Iterator<Item = (&'a String, &'a Value)>, path: &Path) -> Self {
        let mut penalty = None;
        let mut refused = Vec::new();
        for (key, value) in keys {
            let number = value.as_f64();
            let is_accepted = match key.as_str() {
                PENALTY => {
                    penalty = number;
                    number.is_some_and(|number| number > 0.0)
                }
                "cache_implementation" => value != "quantized",
                _ if is_in(OFF_AT_0, key) => number == Some(0.0),
                _ if is_in(OFF_AT_1, key) => number == Some(1.0),
                _ => key.starts_with('_') || is_in(HARMLESS, key),
            };
            if !is_accepted {
                refused.push(key.clone());
            }
        }
        let file = path.file_name().map(|name| name.display().to_string());
        let penalty = penalty.map(|value| Penalty { value, last_tokens: None, file });
        Self { penalty, place: path.display().to_string(), refused }
    }

    /// Reads a GGUF file's metadata, as llama.cpp's programs do.
    pub fn of_gguf(metadata: &Value, path: &Path) -> Self {
        let mut penalty = None;
        let mut last_tokens = Some(GGUF_LAST_TOKENS);
        let mut refused = Vec::new();
        for (key, value) in set_keys(metadata) {
            let is_accepted = match key.strip_prefix(GGUF_PREFIX) {
                None => key != "tokenizer.ggml.suppress_tokens",
                Some("penalty_repeat") => {
                    // llama.cpp reads it from a text of six decimals.
                    penalty = value.as_f64().map(|number| (number * 1e6).round() / 1e6);
                    penalty.is_some_and(|number| number > 0.0)
                }
                // Its versions disagree on what a negative count means.
                Some("penalty_last_n") => {
                    last_tokens = value.as_u64();
                    last_tokens.is_some()
                }
                Some(name) if is_in(GGUF_OFF_AT_0, name) => value.as_f64() == Some(0.0),
                Some(name) => is_in(GGUF_HARMLESS, name),
            };
            if !is_accepted {
                refused.push(key.clone());
            }
        }
        let penalty = penalty.filter(|_| last_tokens != Some(0)).map(|value| Penalty {
            value,
            last_tokens: last_tokens.map(|count| count as usize),
            file: Some("the GGUF file".into()),
        });
        Self { penalty, place: path.display().to_string(), refused }
    }

    /// The model's own penalty. Fails if its file asks for more than that.
    pub fn penalty(&self) -> Result<Option<Penalty>> {
        if !self.refused.is_empty() {
            bail!(
                "{} sets `{}`, which may change the model's answers and cannot be followed\n\
                 help: set `generation_config = false` under [generate], to generate by the \
                 spec's settings alone",
                self.place,
                self.refused.iter().join("`, `")
            );
        }
        Ok(self.penalty.clone().filter(|penalty| penalty.value != 1.0))
    }
}

/// Whether a key of `config.json` is about generating, and not about the model itself.
pub fn is_generation_key(key: &str) -> bool {
    key == PENALTY || [HARMLESS, OFF_AT_0, OFF_AT_1, ALWAYS_ON].iter().any(|list| is_in(list, key))
}
