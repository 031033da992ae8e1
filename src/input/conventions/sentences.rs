//! How sentence-transformers and a tokenizer's settings prepare texts. Start at [`TextRules`].

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::home::Home;
use super::keys::FileKeys;
use crate::files;

const POOLING_FILE: &str = "1_Pooling/config.json";

pub const FILES: &[&str] = &[
    "modules.json",
    POOLING_FILE,
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_camembert_config.json",
    "sentence_albert_config.json",
    "sentence_xlm-roberta_config.json",
    "sentence_xlnet_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
    "config.json",
];

/// `transformers` writes a number of 31 digits for a tokenizer that has no limit.
const LONGEST_REAL_LIMIT: u64 = 1 << 32;

/// These have the names that sentence-transformers gives them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    Cls,
    Max,
    Mean,
    #[serde(rename = "mean_sqrt_len_tokens")]
    MeanSqrtLength,
    WeightedMean,
    LastToken,
}

/// Older files have a switch for each, and join the vectors in this order.
const SWITCHES: [(&str, Pooling); 6] = [
    ("pooling_mode_cls_token", Pooling::Cls),
    ("pooling_mode_max_tokens", Pooling::Max),
    ("pooling_mode_mean_tokens", Pooling::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Pooling::MeanSqrtLength),
    ("pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("pooling_mode_lasttoken", Pooling::LastToken),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Similarity {
    #[default]
    Cosine,
    #[serde(alias = "dot_product")]
    Dot,
    Euclidean,
    Manhattan,
}

#[derive(Clone, Debug, Default)]
pub struct TextRules {
    /// The vectors of several are joined. It is empty if the files say nothing of pooling.
    pub pooling: Vec<Pooling>,
    pub pools_without_prompt: bool,
    /// A module after the transformer that runner cannot run, and that the graph must hold.
    pub other_module: Option<String>,
    pub normalises: bool,
    /// So many of a vector's first numbers count.
    pub dimensions: Option<usize>,
    pub similarity: Similarity,
    /// The most tokens, and the file that says so.
    pub max_length: Option<(usize, String)>,
    pub lowers_case: bool,
    pub cuts_start: bool,
    pub pads_start: bool,
    /// The prompt that goes before every text.
    pub prompt: String,
    /// Every prompt that the model has, by name.
    pub prompts: IndexMap<String, String>,
    /// All of `tokenizer_config.json`.
    pub tokenizer_settings: Value,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a way of pooling that runner knows, or a list of them")]
enum Modes {
    One(Pooling),
    Several(Vec<Pooling>),
}

impl TextRules {
    pub(super) fn read(homes: &[Home]) -> Result<Self> {
        let mut rules = Self::default();
        let is_of_library =
            |home: &&Home| FILES[..FILES.len() - 2].iter().any(|name| home.file(name).is_some());
        let home = homes.iter().find(is_of_library);
        if let Some(home) = home {
            rules.read_modules(home)?;
            let name = FILES
                .iter()
                .find(|name| name.starts_with("sentence_") && home.file(name).is_some());
            if let Some(name) = name {
                with_keys(home, name, |keys| rules.read_transformer(keys, name))?;
            }
            with_keys(home, "config_sentence_transformers.json", |keys| rules.read_model(keys))?;
        }
        let first = |name: &str| {
            let path = home.into_iter().chain(homes).find_map(|home| home.file(name));
            path.map_or(Ok(Value::Null), files::read_json)
        };
        rules.read_tokenizer(&first("tokenizer_config.json")?, &first("config.json")?);
        Ok(rules)
    }

    fn read_modules(&mut self, home: &Home) -> Result<()> {
        let Some(path) = home.file("modules.json") else {
            return with_keys(home, POOLING_FILE, |keys| self.read_pooling(keys));
        };
        let modules: Vec<Module> = serde_path_to_error::deserialize(files::read_json(path)?)
            .with_context(|| path.display().to_string())?;
        for Module { path: folder, class } in modules {
            match class
                .strip_prefix("sentence_transformers.")
                .and_then(|own| own.rsplit('.').next())
            {
                Some("Transformer" | "Dropout") => {}
                Some("Normalize") => self.normalises = true,
                Some("Pooling") if folder == "1_Pooling" => {
                    if home.file(POOLING_FILE).is_none() {
                        bail!("{} names {POOLING_FILE}, which is not there", path.display());
                    }
                    with_keys(home, POOLING_FILE, |keys| self.read_pooling(keys))?;
                }
                _ => {
                    self.other_module.get_or_insert(format!("`{class}` of {}", path.display()));
                }
            }
        }
        Ok(())
    }

    fn read_pooling(&mut self, keys: &mut FileKeys) -> Result<()> {
        keys.pass_over(&["embedding_dimension", "word_embedding_dimension"]);
        self.pools_without_prompt = !keys.take_or("include_prompt", true)?;
        for (key, pooling) in SWITCHES {
            if keys.take_or(key, false)? {
                self.pooling.push(pooling);
            }
        }
        match keys.take("pooling_mode")? {
            Some(Modes::One(pooling)) => self.pooling = vec![pooling],
            Some(Modes::Several(modes)) => self.pooling = modes,
            None => {}
        }
        if self.pooling.is_empty() {
            self.pooling.push(Pooling::Mean);
        }
        Ok(())
    }

    fn read_transformer(&mut self, keys: &mut FileKeys, file: &str) -> Result<()> {
        self.max_length = keys.take("max_seq_length")?.map(|length| (length, file.into()));
        self.lowers_case = keys.take_or("do_lower_case", false)?;
        // These say which of the network's outputs is used, and the export has settled that.
        keys.pass_over(&["transformer_task", "module_output_name", "unpad_inputs"]);
        for output in ["last_hidden_state", "logits"] {
            let plain_text =
                json!({ "text": { "method": "forward", "method_output_name": output } });
            keys.pass_over_if("modality_config", plain_text);
        }
        for key in ["processing_kwargs", "model_args", "tokenizer_args", "config_args"] {
            keys.pass_over_if(key, json!({}));
        }
        Ok(())
    }

    fn read_model(&mut self, keys: &mut FileKeys) -> Result<()> {
        // A cross-encoder's activation changes no ranking, and no class.
        keys.pass_over(&["__version__", "activation_fn"]);
        keys.pass_over_if("model_type", "SentenceTransformer");
        keys.pass_over_if("model_type", "CrossEncoder");
        self.similarity = keys.take_or("similarity_fn_name", Similarity::Cosine)?;
        self.dimensions = keys.take("truncate_dim")?;
        self.prompts = keys.take_or("prompts", IndexMap::new())?;
        self.prompts.retain(|_, prompt| !prompt.is_empty());
        if let Some(name) = keys.take::<String>("default_prompt_name")? {
            self.prompt = self.prompts.get(&name).cloned().unwrap_or_default();
        }
        Ok(())
    }

    /// The rest of a tokenizer's settings should be repeated in its `tokenizer.json`.
    fn read_tokenizer(&mut self, tokenizer: &Value, model: &Value) {
        self.tokenizer_settings = tokenizer.clone();
        self.cuts_start = tokenizer["truncation_side"] == "left";
        self.pads_start = tokenizer["padding_side"] == "left";
        let limits = [
            (&tokenizer["model_max_length"], "tokenizer_config.json"),
            (&model["max_position_embeddings"], "config.json"),
        ];
        let limits = limits.into_iter().filter_map(|(limit, file)| {
            let limit = limit.as_u64().filter(|&limit| limit < LONGEST_REAL_LIMIT)?;
            Some((limit as usize, file.to_owned()))
        });
        if self.max_length.is_none() {
            self.max_length = limits.min_by_key(|(limit, _)| *limit);
        }
    }
}

/// Has `read` take the keys of a file, if that is there, and fails if it leaves any.
fn with_keys(
    home: &Home,
    name: &str,
    read: impl FnOnce(&mut FileKeys) -> Result<()>,
) -> Result<()> {
    let Some(path) = home.file(name) else { return Ok(()) };
    let followed = FileKeys::of(&files::read_json(path)?).and_then(|mut keys| {
        read(&mut keys)?;
        keys.finish()
    });
    followed.with_context(|| path.display().to_string())
}
