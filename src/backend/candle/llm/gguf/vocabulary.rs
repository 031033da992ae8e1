//! A GGUF file's tokens, with the roles and kinds that llama.cpp gives them. Start at [`Vocabulary`].
//!
//! Files often leave out a token's role, or give it the wrong kind. So llama.cpp knows many tokens
//! by their text, in its `llama-vocab.cpp`.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::field;

/// The kinds of token, as GGUF numbers them.
pub const NORMAL: u64 = 1;
pub const UNKNOWN: u64 = 2;
pub const CONTROL: u64 = 3;
pub const USER_DEFINED: u64 = 4;

/// Each of these texts ends a generation.
const END_TEXTS: &str = "
    <|eot_id|> <|eot|> <|eom_id|> <|im_end|> <|ifm|im_end|> <|end|> <|endoftext|> <|end_of_text|>
    <|return|> <|call|> <|calls|> <|flush|> <end_of_turn> <end_of_utterance> </s> <eos> <EOT> _<EOT>
    [EOT] [EOS] <turn|> <|tool_response> <｜end▁of▁sentence｜> [e~[";
/// So does the token of each of these roles.
const END_ROLES: [&str; 6] = ["eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"];

/// The roles of fill-in-the-middle, and the texts that take one which the file gives to no token.
const ROLES_BY_TEXT: [(&str, &str); 6] = [
    (
        "fim_pre",
        "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> <|code_prefix|>
         <|prefix|> <|plamo:fim_prefix|>",
    ),
    (
        "fim_suf",
        "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> <|code_suffix|>
         <|suffix|> <|plamo:fim_suffix|>",
    ),
    (
        "fim_mid",
        "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> <|code_middle|>
         <|middle|> <|plamo:fim_middle|>",
    ),
    ("fim_pad", "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]"),
    ("fim_rep", "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>"),
    ("fim_sep", "<|file_sep|> <|plamo:file_separator|>"),
];

/// These frame a message, and stay in an answer's text.
const SHOWN_TEXTS: &str = "<|channel|> <|message|> <|start|> <|constrain|>";

pub struct Vocabulary<'a> {
    metadata: &'a Value,
    /// Every token's text, in the order of their ids.
    pub texts: Vec<&'a str>,
    /// Every token's kind, likewise.
    pub kinds: Vec<u64>,
    pub ids: HashMap<&'a str, usize>,
    /// Any of these tokens ends a generation.
    pub ends: BTreeSet<usize>,
}

impl<'a> Vocabulary<'a> {
    pub fn new(metadata: &'a Value) -> Self {
        let tokens = tokenizer_field(metadata, "tokens").as_array().into_iter().flatten();
        let texts: Vec<&str> = tokens.filter_map(Value::as_str).collect();
        let written_kinds = tokenizer_field(metadata, "token_type");
        let mut vocabulary = Self {
            metadata,
            kinds: (0..texts.len())
                .map(|id| written_kinds[id].as_u64().unwrap_or(NORMAL))
                .collect(),
            ids: texts.iter().copied().zip(0..).collect(),
            texts,
            ends: BTreeSet::new(),
        };
        vocabulary.recognise_texts();
        vocabulary.make_exceptions();
        vocabulary
    }

    /// The id of the token that has a role, such as `bos`.
    pub fn id_of_role(&self, role: &str) -> Option<usize> {
        let written = |name: &str| {
            let id = tokenizer_field(self.metadata, &format!("{name}_token_id")).as_u64()?;
            // A file whose tokenizer is given beside it may list no tokens.
            Some(id as usize).filter(|&id| id < self.texts.len() || self.texts.is_empty())
        };
        let otherwise = match (tokenizer_field(self.metadata, "model").as_str(), role) {
            (_, "fim_pre") => written("prefix"),
            (_, "fim_suf") => written("suffix"),
            (_, "fim_mid") => written("middle"),
            (Some("llama"), "unknown") => Some(0),
            (Some("llama"), "bos") => Some(1),
            (Some("llama"), "eos") => Some(2),
            (Some("gpt2"), "bos" | "eos") => Some(11),
            _ => None,
        };
        written(role).or(otherwise)
    }

    pub fn text_of_role(&self, role: &str) -> Option<&'a str> {
        self.texts.get(self.id_of_role(role)?).copied()
    }

    /// The ids of those of the texts that it has.
    fn find(&self, texts: &str) -> Vec<usize> {
        texts.split_whitespace().filter_map(|text| self.ids.get(text).copied()).collect()
    }

    fn recognise_texts(&mut self) {
        self.ends = END_ROLES.iter().filter_map(|role| self.id_of_role(role)).collect();
        for (role, texts) in ROLES_BY_TEXT {
            if self.id_of_role(role).is_none()
                && let Some(&id) = self.find(texts).first()
            {
                self.kinds[id] = CONTROL;
                if END_ROLES.contains(&role) {
                    self.ends.insert(id);
                }
            }
        }
        for id in self.find(END_TEXTS) {
            self.kinds[id] = CONTROL;
            self.ends.insert(id);
        }
        for id in self.find(SHOWN_TEXTS) {
            self.kinds[id] = USER_DEFINED;
        }
    }

    /// In some vocabularies, which their other tokens give away, a usual end token is none.
    fn make_exceptions(&mut self) {
        let ends_at = |texts: &str| self.find(texts).iter().any(|id| self.ends.contains(id));
        let end_closes_a_message = ends_at("<|call|> <|calls|>") && ends_at("<|return|> <|flush|>");
        let s_is_markup = ends_at("<|tool_response> <|plamo:eos|>")
            || self.ids.contains_key("<rfl:parameter name=\"");
        let exceptions =
            [(end_closes_a_message, "<|end|>", USER_DEFINED), (s_is_markup, "</s>", NORMAL)];
        for (applies, text, kind) in exceptions {
            if applies && let Some(&id) = self.ids.get(text) {
                self.kinds[id] = kind;
                self.ends.remove(&id);
            }
        }
    }
}

pub fn tokenizer_field<'a>(metadata: &'a Value, key: &str) -> &'a Value {
    field(metadata, "tokenizer.ggml", key)
}
