//! The keys of an input, and the settings that a task's table, an input or a model may have.

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::detection::DetectionSetting;
use crate::input::conventions::{Pooling, Similarity};
use crate::input::resize::Interpolation;
use crate::score::keys::{Function, ScoreKey};
use crate::spec::{ByName, Source};
use crate::task::infer::layout::Layout;
use crate::value::Dtype;

#[derive(Clone, Deserialize, JsonSchema)]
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
    /// the documents among which each row of `text` searches, in BEIR's layout
    pub documents: Option<Source>,
    /// for a reranker: the column of `text` that holds each pair's query
    pub query: Option<String>,
    /// a file, folder or glob of CSV, JSON lines or Parquet, with an item in each row
    pub table: Option<Source>,
    /// a recording, or a folder or glob of them
    pub audio: Option<Source>,
    /// the right answers: "folders", a table by `file`, COCO's JSON, a folder of masks, qrels, or a column
    pub truth: Option<Source>,
    /// the metrics, by name or as functions of your own; by default those that suit the truth
    #[schemars(length(min = 1))]
    pub score: Option<Vec<ScoreKey>>,
    /// a column, such as the language: each figure is also given for each of its values
    pub by: Option<String>,
    /// the value of a mask's pixels that are not scored; by default 255
    pub ignore_index: Option<u16>,
    /// compare transcripts in lower case, and without punctuation
    #[serde(default)]
    pub normalize: bool,
    /// run the items that have no truth, and score only the others
    #[serde(default)]
    pub skip_unlabelled: bool,
}

impl InputKeys {
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.score.iter().flatten().filter_map(ScoreKey::function)
    }

    /// Whether its `truth` is the name of a column, and no file.
    pub fn has_rows(&self) -> bool {
        self.table.is_some() || (self.text.is_some() && self.documents.is_none())
    }

    pub fn truth_column(&self) -> Option<&str> {
        match &self.truth {
            Some(Source::Path(column)) if self.has_rows() => Some(column),
            _ => None,
        }
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Settings {
    /// so many different items go into each call; by default one
    #[schemars(range(max = 65_536))]
    pub batch: Option<NonZeroUsize>,
    /// sizes for the dimensions that the model leaves open
    pub shape: Option<ByName<Vec<usize>>>,
    /// the element type, for a worker that does not describe its inputs
    pub dtype: Option<ByName<Dtype>>,
    /// where the channels are, when the shape does not tell
    pub layout: Option<Layout>,
    /// subtracted from pixels, which run from 0 to 255
    pub mean: Option<Numbers>,
    /// divides pixels, after `mean`
    pub std: Option<Numbers>,
    /// the least and greatest random value
    pub range: Option<ByName<[f64; 2]>>,
    /// a number or a list, by tensor name, for the inputs that no file feeds
    pub values: Option<IndexMap<String, Numbers>>,
    /// for each of a candidate's inputs, the name that its reference has for it
    pub same_inputs: Option<IndexMap<String, String>>,
    /// a file of class names: one a line, CSV or JSON
    pub labels: Option<Source>,
    /// a preprocessor_config.json or timm config.json, or a folder or repository that has one; by default the model's own, which true insists on, and with false none
    pub preprocess: Option<Preprocess>,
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
    /// stop after this many rows of `text` or `table`
    pub samples: Option<NonZeroUsize>,
    /// a tokenizer.json, or a folder or repository that has one
    pub tokenizer: Option<Source>,
    /// longer texts are cut to this many tokens
    pub max_length: Option<NonZeroUsize>,
    /// goes before every text; by default the model's own
    pub prompt: Option<String>,
    /// goes before each of the `documents`, in place of `prompt`
    pub document_prompt: Option<String>,
    /// for a cross-encoder: how many of the `documents` it ranks for each query; by default 20
    #[schemars(range(min = 2))]
    pub candidates: Option<usize>,
    /// the columns of `table` that the model takes, or a table of them by tensor name; by default all but the truth
    pub columns: Option<ByName<Vec<String>>>,
    /// the samples a second that the model takes; by default as its own files say
    #[schemars(range(min = 100, max = 1_000_000))]
    pub sample_rate: Option<usize>,
    /// how a speech model's output becomes text; by default as its own files say
    pub decode: Option<Decode>,
    /// makes one vector of a text's tokens; true for the model's own way, which pairs get by default
    pub pooling: Option<PoolingSetting>,
    /// how the vectors of a pair are compared; by default the model's own way, or else "cosine"
    pub similarity: Option<Similarity>,
    /// which outputs hold a detector's boxes, scores and classes, or "yolo"
    pub detection: Option<DetectionSetting>,
}

impl Settings {
    /// How many items a call has, where that is several.
    pub fn batch(&self) -> Option<usize> {
        self.batch.map(usize::from).filter(|&size| size > 1)
    }

    /// Whether pixels are shifted or scaled.
    pub fn normalises(&self) -> bool {
        self.mean.is_some() || self.std.is_some()
    }

    pub fn forbids_preprocess(&self) -> bool {
        matches!(self.preprocess, Some(Preprocess::Switch(false)))
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fit {
    Stretch,
    Crop,
    Letterbox,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decode {
    Ctc,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Channels {
    Rgb,
    Bgr,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path, a table with `url`, true or false")]
pub enum Preprocess {
    From(Source),
    Switch(bool),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a way of pooling, a list of them, true or false")]
pub enum PoolingSetting {
    One(Pooling),
    Joined(#[schemars(length(min = 1))] Vec<Pooling>),
    Switch(bool),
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
#[serde(untagged, expecting = "expected a number, or a list of numbers")]
pub enum Numbers {
    All(f64),
    Each(#[schemars(length(min = 1))] Vec<f64>),
}

impl Numbers {
    pub fn values(&self) -> &[f64] {
        match self {
            Self::All(value) => std::slice::from_ref(value),
            Self::Each(values) => values,
        }
    }
}
