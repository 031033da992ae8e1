//! Whether a `tokenizer_config.json` contradicts its `tokenizer.json`.
//!
//! `transformers` lets the former override a few steps of the latter. Other libraries do not, so
//! nothing says which of the two the model was trained with.

use std::path::Path;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::Value;

use crate::files;

/// The vocabulary is passed over, since it is most of the file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Steps {
    normalizer: Value,
    pre_tokenizer: Value,
}

/// Each setting, with the type of the step that it overrides and that step's key.
const OVERRIDES: [(&str, &str, &str); 4] = [
    ("do_lower_case", "BertNormalizer", "lowercase"),
    ("strip_accents", "BertNormalizer", "strip_accents"),
    ("tokenize_chinese_chars", "BertNormalizer", "handle_chinese_chars"),
    ("add_prefix_space", "ByteLevel", "add_prefix_space"),
];

pub fn refuse_contradiction(tokenizer: &Path, settings: &Value) -> Result<()> {
    if !OVERRIDES.iter().any(|(setting, ..)| settings[setting].is_boolean()) {
        return Ok(());
    }
    let steps: Steps = serde_json::from_str(&files::read_text(tokenizer, 1 << 30)?)?;
    for (setting, kind, key) in OVERRIDES {
        let step =
            [&steps.normalizer, &steps.pre_tokenizer].into_iter().find(|own| own["type"] == kind);
        let (Some(step), Some(wanted)) = (step, settings[setting].as_bool()) else { continue };
        // With no word on accents, BERT strips them whenever it lowers the case.
        let actual = step[key].as_bool().or(step["lowercase"].as_bool());
        if actual == Some(!wanted) {
            bail!(
                "tokenizer_config.json has `{setting}` {wanted}, and {} has `{key}` {}\n\
                 help: make both say what the model was trained with",
                tokenizer.display(),
                !wanted
            );
        }
    }
    Ok(())
}
