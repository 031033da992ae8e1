//! The keys that a spec gives `infer`, and the files that they name.

use schemars::JsonSchema;
use serde::Deserialize;

use super::layout::Layout;
use crate::input::image;
use crate::spec::{ByName, Form, Keys, Problem, Source, Want};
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
}

#[derive(Deserialize, JsonSchema)]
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
}

#[derive(Deserialize, JsonSchema)]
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
    keys.one_of(&[
        ("image", input.image.is_some()),
        ("npy", input.npy.is_some()),
        ("random = true", input.random),
    ])?;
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
    Ok(wants)
}
