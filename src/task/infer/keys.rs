//! The keys that a spec gives `infer`, and the files that they name.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::detection;
use super::layout::Layout;
use crate::input::fitting::Interpolation;
use crate::input::{corpus, image, preset};
use crate::spec::{ByName, Form, Keys, Problem, Sample, Source, Want};
use crate::value::Dtype;

const ARRAYS: Form = Form::Items(&[".npy", ".npz"]);

#[derive(Deserialize, JsonSchema)]
pub struct InputKeys {
    /// a picture, or a folder or glob of them
    pub image: Option<Source>,
    /// a .npy or .npz file, folder or glob; or a table of them by tensor name
    pub npy: Option<ByName<Source>>,
    /// seeded random values
    #[serde(default)]
    pub random: bool,
    /// a file, folder or glob of Parquet, JSON, CSV or plain text, for a text encoder
    pub text: Option<Source>,
    /// the right answers: "folders", a table of `file` and `label`, COCO's JSON, or a column of `text`
    pub truth: Option<Source>,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Settings {
    /// sizes for the dimensions that the model leaves open
    pub shape: Option<ByName<Vec<usize>>>,
    /// the element type, for a worker that does not describe its inputs
    pub dtype: Option<ByName<Dtype>>,
    /// where the channels are, when the shape does not tell
    pub layout: Option<Layout>,
    /// subtracted from pixels, which run from 0 to 255
    pub mean: Option<PerChannel>,
    /// divides pixels, after `mean`
    pub std: Option<PerChannel>,
    /// the least and greatest random value
    pub range: Option<ByName<[f64; 2]>>,
    /// a file of class names: one a line, CSV or JSON
    pub labels: Option<Source>,
    /// a preprocessor_config.json or timm config.json, or a folder or repository that has one
    pub preprocess: Option<Source>,
    /// how a picture gets the model's size; by default "stretch"
    pub fit: Option<Fit>,
    /// the share of the resized picture's shorter side that a crop keeps; by default 0.875
    #[schemars(range(min = 0.01, max = 1))]
    pub crop_fraction: Option<f64>,
    /// by default "bilinear"
    pub interpolation: Option<Interpolation>,
    /// whether shrinking averages over all the pixels that it merges; by default true
    pub antialias: Option<bool>,
    /// the order of a picture's channels; by default "rgb"
    pub channels: Option<Channels>,
    /// the column of `text` that holds the sentences, or two columns for pairs; by default "text"
    pub column: Option<Columns>,
    /// whether quote marks in CSV enclose fields; by default true
    pub quoting: Option<bool>,
    /// stop after this many rows of `text`
    pub samples: Option<NonZeroUsize>,
    /// a tokenizer.json, or a folder or repository that has one
    pub tokenizer: Option<Source>,
    /// longer texts are cut to this many tokens
    pub max_length: Option<NonZeroUsize>,
    /// makes one vector of a text's tokens
    pub pooling: Option<Pooling>,
    /// which outputs hold a detector's boxes, scores and classes, or "yolo"
    pub detection: Option<detection::Setting>,
}

impl Settings {
    /// Whether pixels are shifted or scaled.
    pub fn normalises(&self) -> bool {
        self.mean.is_some() || self.std.is_some()
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fit {
    Stretch,
    Crop,
    Letterbox,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Channels {
    Rgb,
    Bgr,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    Mean,
    Cls,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a column's name, or a list of two")]
pub enum Columns {
    One(String),
    Pair([String; 2]),
}

impl Columns {
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::One(name) => vec![name],
            Self::Pair([first, second]) => vec![first, second],
        }
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, or one for each channel")]
pub enum PerChannel {
    All(f64),
    Each(#[schemars(length(min = 1))] Vec<f64>),
}

impl PerChannel {
    pub fn values(&self) -> &[f64] {
        match self {
            Self::All(value) => std::slice::from_ref(value),
            Self::Each(values) => values,
        }
    }
}

/// Validates the keys, and lists the files that they name.
pub fn wants(input: &InputKeys, settings: &Settings, keys: &Keys) -> Result<Vec<Want>, Problem> {
    let is_beside_a_picture = input.image.is_some() && matches!(input.npy, Some(ByName::Named(_)));
    keys.one_of(&[
        ("image", input.image.is_some()),
        ("npy", input.npy.is_some() && !is_beside_a_picture),
        ("text", input.text.is_some()),
        ("random = true", input.random),
    ])?;
    if input.random && input.truth.is_some() {
        return Err(keys.key(&["truth"]).problem("random values have no `truth`"));
    }
    if input.text.is_some() && matches!(input.truth, Some(Source::Download(_))) {
        return Err(keys.key(&["truth"]).problem("for `text`, `truth` is the name of a column"));
    }
    if settings.std.as_ref().is_some_and(|std| std.values().contains(&0.0)) {
        return Err(keys.key(&["std"]).problem("`std` must not be 0"));
    }
    if settings.range.iter().flat_map(ByName::values).any(|[least, most]| least > most) {
        return Err(keys.key(&["range"]).problem("`range` must give its least value first"));
    }
    let mut wants = Vec::new();
    match &input.npy {
        Some(ByName::All(source)) => wants.push(Want::new(keys, &["npy"], source.clone(), ARRAYS)),
        Some(ByName::Named(sources)) => {
            for (name, source) in sources {
                wants.push(Want::new(keys, &["npy", name], source.clone(), ARRAYS));
            }
        }
        None => {}
    }
    if let Some(source) = &input.image {
        wants.push(Want::new(keys, &["image"], source.clone(), Form::Items(image::ENDINGS)));
    }
    if let Some(source) = &settings.labels {
        wants.push(Want::new(keys, &["labels"], source.clone(), Form::File));
    }
    if let Some(source) = settings.preprocess.as_ref().filter(|_| input.image.is_some()) {
        wants.push(Want::new(keys, &["preprocess"], source.clone(), Form::Bundle(pick_preset)));
    }
    if let Some(source) = &input.text {
        let Some(tokenizer) = &settings.tokenizer else {
            let problem = keys.key(&["text"]).problem("`text` needs a `tokenizer`");
            return Err(
                problem.help("name the model's tokenizer.json, or its folder or repository")
            );
        };
        let columns = settings.column.as_ref().map_or(vec!["text"], Columns::names);
        let sample = settings.samples.map(|rows| Sample {
            rows: rows.into(),
            columns: columns.into_iter().map(Into::into).collect(),
            quoting: settings.quoting.unwrap_or(true),
        });
        let text = Want::new(keys, &["text"], source.clone(), Form::Items(corpus::ENDINGS));
        wants.push(Want { sample, ..text });
        wants.push(Want::new(
            keys,
            &["tokenizer"],
            tokenizer.clone(),
            Form::Bundle(pick_tokenizer),
        ));
    } else if let Some(source) = input.truth.as_ref().filter(|source| !is_folders(source)) {
        wants.push(Want::new(keys, &["truth"], source.clone(), Form::File));
    }
    Ok(wants)
}

fn is_folders(truth: &Source) -> bool {
    matches!(truth, Source::Path(word) if word == "folders")
}

fn pick_preset(names: &[String]) -> Result<Vec<String>> {
    pick_first(names, &preset::FILES)
}

fn pick_tokenizer(names: &[String]) -> Result<Vec<String>> {
    pick_first(names, &["tokenizer.json"])
}

fn pick_first(names: &[String], wanted: &[&str]) -> Result<Vec<String>> {
    let found = wanted.iter().find(|wanted| names.iter().any(|name| name == *wanted));
    Ok(vec![found.with_context(|| format!("it has no {}", wanted.join(" or ")))?.to_string()])
}

/// The settings that a cell with this input does not read.
pub fn idle_settings(input: &InputKeys) -> Vec<&'static str> {
    let groups: [(bool, &[&str]); 4] = [
        (input.random, &["range"]),
        (input.image.is_some() || input.npy.is_some(), &["mean", "std"]),
        (
            input.image.is_some(),
            &["preprocess", "fit", "crop_fraction", "interpolation", "antialias", "channels"],
        ),
        (
            input.text.is_some(),
            &["column", "quoting", "samples", "tokenizer", "max_length", "pooling"],
        ),
    ];
    let idle = groups.into_iter().filter(|(are_read, _)| !are_read);
    idle.flat_map(|(_, names)| names).copied().collect()
}
