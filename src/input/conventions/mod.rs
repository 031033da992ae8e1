//! What a model's own files say of how it is fed and read. Start at [`Conventions`].
//!
//! Nothing here guesses. A key or a class that is not known to be harmless is an error that names it.

mod classes;
mod detector;
mod home;
mod keys;
mod processor;
mod recipe;
mod sentences;
mod speech;
mod timm;
mod tokenizer;
mod ultralytics;

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::labels::Labels;
use crate::files;
pub use detector::{Activation, DetrHead};
pub use home::{Home, nearby_folders};
pub use recipe::Recipe;
pub use sentences::{Pooling, Similarity, TextRules};
pub use speech::{Alphabet, Listening};
pub use tokenizer::refuse_contradiction;
pub use ultralytics::Ultralytics;

/// The files that may say how pictures are prepared. Of two that do, the earlier wins.
pub const PICTURE_FILES: &[&str] =
    &["processor_config.json", "preprocessor_config.json", "config.json"];

/// The files that may say how texts are prepared.
pub const TEXT_FILES: &[&str] = sentences::FILES;

/// The files that may say how sound is prepared, and letters are read.
pub const AUDIO_FILES: &[&str] = speech::FILES;

/// The files that may say how outputs are read.
pub const OUTPUT_FILES: &[&str] = &["config.json"];

/// The places that speak for one model. The first that says something of a matter settles it.
#[derive(Clone, Debug, Default)]
pub struct Conventions(pub Vec<Home>);

impl Conventions {
    /// How pictures are prepared.
    pub fn pictures(&self) -> Result<Option<Recipe>> {
        self.first(|home| {
            for (name, path) in
                PICTURE_FILES.iter().filter_map(|name| Some((name, home.file(name)?)))
            {
                let json = files::read_json(path)?;
                let recipe = match *name {
                    "processor_config.json" if json.get("image_processor").is_none() => None,
                    "config.json" if timm::settings(&json).is_none() => None,
                    _ => Some(self.recipe(path, &json)?),
                };
                if recipe.is_some() {
                    return Ok(recipe);
                }
            }
            Ok(Ultralytics::read(home)?.map(|model| model.recipe()))
        })
    }

    /// How pictures are prepared, by a file of any name.
    pub fn pictures_by(&self, path: &Path) -> Result<Recipe> {
        self.recipe(path, &files::read_json(path)?)
    }

    /// How texts are prepared, and how their vectors are made and compared.
    pub fn texts(&self) -> Result<TextRules> {
        TextRules::read(&self.0)
    }

    /// How sound is prepared.
    pub fn sound(&self) -> Result<Option<Listening>> {
        self.first(Listening::read)
    }

    pub fn alphabet(&self) -> Result<Option<Alphabet>> {
        self.first(Alphabet::read)
    }

    /// Whether the model gives a letter or a blank for each frame.
    pub fn is_ctc(&self) -> Result<bool> {
        let class = self.first(|home| {
            let config = home.json("config.json")?.unwrap_or_default();
            Ok(config["architectures"][0].as_str().map(|class| class.ends_with("ForCTC")))
        })?;
        Ok(class == Some(true))
    }

    /// Whether a segmenter has no class for a mask's 0, and counts the others from 0.
    pub fn reduces_labels(&self) -> Result<bool> {
        let reduces = self.first(|home| {
            let nested = home
                .json("processor_config.json")?
                .and_then(|own| own.get("image_processor").cloned());
            let json = nested.or(home.json("preprocessor_config.json")?);
            Ok(json.map(|json| json["do_reduce_labels"] == true || json["reduce_labels"] == true))
        })?;
        Ok(reduces == Some(true))
    }

    /// The names of the model's classes.
    pub fn labels(&self) -> Result<Option<Labels>> {
        self.first(|home| {
            if let Some(names) = home.metadata.get("names") {
                return Ok(ultralytics::parse(names).ok().and_then(|json| Labels::of_model(&json)));
            }
            let config = home.json("config.json")?.unwrap_or_default();
            let mut tables =
                ["id2label", "label_names", "label2id"].iter().filter_map(|key| config.get(key));
            Ok(tables.find_map(Labels::of_model))
        })
    }

    pub fn ultralytics(&self) -> Result<Option<Ultralytics>> {
        self.first(Ultralytics::read)
    }

    /// How a DETR's logits are read.
    pub fn detr(&self) -> Result<Option<DetrHead>> {
        self.first(|home| Ok(home.json("config.json")?.as_ref().and_then(DetrHead::of)))
    }

    fn recipe(&self, path: &Path, json: &Value) -> Result<Recipe> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let settings = json.get("image_processor").unwrap_or(json);
        let recipe = match (timm::settings(settings), settings.as_object()) {
            (Some(settings), _) => timm::recipe(settings, &name),
            (None, Some(settings)) if !settings.contains_key("model_type") => {
                processor::recipe(settings, self.model_type()?.as_deref(), &name)
            }
            _ => bail!(
                "{} does not say how pictures are prepared\n\
                 help: name a preprocessor_config.json, or the config.json of a timm model",
                path.display()
            ),
        };
        recipe.and_then(Recipe::checked).with_context(|| path.display().to_string())
    }

    fn model_type(&self) -> Result<Option<String>> {
        self.first(|home| {
            let config = home.json("config.json")?.unwrap_or_default();
            Ok(config["model_type"].as_str().map(String::from))
        })
    }

    fn first<T>(&self, read: impl Fn(&Home) -> Result<Option<T>>) -> Result<Option<T>> {
        self.0.iter().find_map(|home| read(home).transpose()).transpose()
    }
}
