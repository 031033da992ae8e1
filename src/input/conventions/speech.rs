//! How a model that takes a waveform has it prepared, and its letters read. Start at [`Listening`].

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use super::home::Home;
use super::keys::FileKeys;

pub const FILES: &[&str] = &[
    "processor_config.json",
    "preprocessor_config.json",
    "config.json",
    "vocab.json",
    "added_tokens.json",
    "tokenizer_config.json",
];

pub struct Listening {
    pub sample_rate: usize,
    /// Whether each recording gets a mean of 0 and a variance of 1.
    pub normalises: bool,
    pub source: &'static str,
}

impl Listening {
    pub(super) fn read(home: &Home) -> Result<Option<Self>> {
        let nested = home.json(FILES[0])?.and_then(|json| json.get("feature_extractor").cloned());
        let (source, json) = match (nested, home.json(FILES[1])?) {
            (Some(json), _) => (FILES[0], json),
            (None, Some(json)) => (FILES[1], json),
            (None, None) => return Ok(None),
        };
        let config = home.json("config.json")?.unwrap_or_default();
        Self::of(&json, &config, source).map(Some).context(source)
    }

    fn of(json: &Value, config: &Value, source: &'static str) -> Result<Self> {
        const WAV2VEC2: &str = "Wav2Vec2FeatureExtractor";
        let mut keys = FileKeys::of(json)?;
        // Early files name no class, which then follows from the model's type.
        let by_model = (config["model_type"] == "wav2vec2").then(|| WAV2VEC2.to_owned());
        let class = keys.take("feature_extractor_type")?.or(by_model);
        let class: String = class.context("it names no `feature_extractor_type`")?;
        ensure!(class == WAV2VEC2, "runner does not follow its {class}");
        let sample_rate = keys.take_or("sampling_rate", 16_000)?;
        ensure!((100..=1_000_000).contains(&sample_rate), "`sampling_rate` is {sample_rate}");
        let normalises = keys.take_or("do_normalize", true)?;
        keys.pass_over_if("feature_size", 1);
        // Each recording goes in alone, so none is padded.
        keys.pass_over(&[
            "padding_side",
            "padding_value",
            "return_attention_mask",
            "processor_class",
        ]);
        keys.finish()?;
        Ok(Self { sample_rate, normalises, source })
    }
}

/// What `Wav2Vec2CTCTokenizer` makes of each class.
pub struct Alphabet {
    letters: BTreeMap<usize, String>,
    blank: String,
    space: String,
    lowers_case: bool,
    tidies_spaces: bool,
}

impl Alphabet {
    pub(super) fn read(home: &Home) -> Result<Option<Self>> {
        let Some(mut vocabulary) = home.json("vocab.json")? else { return Ok(None) };
        let settings = home.json("tokenizer_config.json")?.unwrap_or_default();
        if let Some(class) = settings["tokenizer_class"].as_str()
            && !["Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer"].contains(&class)
        {
            bail!("tokenizer_config.json: runner does not follow its {class}");
        }
        if let Some(language) = settings["target_lang"].as_str() {
            vocabulary = vocabulary[language].take();
        }
        let mut letters = BTreeMap::new();
        for table in [vocabulary].into_iter().chain(home.json("added_tokens.json")?) {
            let ids: IndexMap<String, usize> = serde_json::from_value(table)
                .context("vocab.json is no table of letters and ids")?;
            letters.extend(ids.into_iter().map(|(letter, id)| (id, letter)));
        }
        for (id, token) in settings["added_tokens_decoder"].as_object().into_iter().flatten() {
            letters.extend(id.parse().ok().zip(token["content"].as_str().map(String::from)));
        }
        let token = |key: &str, usual: &str| {
            settings[key].as_str().or(settings[key]["content"].as_str()).unwrap_or(usual).to_owned()
        };
        let blank = token("pad_token", "<pad>");
        ensure!(letters.values().contains(&blank), "vocab.json lacks the blank, {blank}");
        Ok(Some(Self {
            letters,
            blank,
            space: token("word_delimiter_token", "|"),
            lowers_case: settings["do_lower_case"] == true,
            tidies_spaces: settings["clean_up_tokenization_spaces"] == true,
        }))
    }

    /// The text of each frame's best class: repeats are merged, and then blanks are dropped.
    pub fn decode(&self, classes: impl Iterator<Item = usize>) -> Result<String> {
        let mut text = String::new();
        for class in classes.dedup() {
            let letter = self.letters.get(&class).with_context(|| {
                format!("vocab.json has no letter for class {class}\nhelp: give the model's own")
            })?;
            if *letter != self.blank {
                text += if *letter == self.space { " " } else { letter };
            }
        }
        text = if self.lowers_case { text.trim().to_lowercase() } else { text.trim().into() };
        if self.tidies_spaces {
            text = text.replace(" ' ", "'");
            for ending in [".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"] {
                text = text.replace(&format!(" {ending}"), ending);
            }
        }
        Ok(text)
    }
}
