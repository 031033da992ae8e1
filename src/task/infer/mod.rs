//! The task `infer`: tensors in, tensors out.

mod convert;
mod feed;
mod top;
mod workload;

use std::path::Path;

use anyhow::{Result, bail};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use super::{Case, Task, Timing};
use crate::input::image;
use crate::input::labels::Labels;
use crate::spec::{ByName, Form, Keys, Problem, Source, Want};
use crate::value::{
    Blobs, Dtype, Inference, Item, Output, Payload, RawInference, Signature, TensorDigest,
};

pub use workload::{Inferring, Model};

#[derive(Deserialize, JsonSchema)]
struct InputKeys {
    /// a picture, or a folder or glob of them
    image: Option<Source>,
    /// a .npy file, folder or glob; or a table of them by tensor name
    npy: Option<ByName<Source>>,
    /// seeded random values
    #[serde(default)]
    random: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// sizes for the dimensions that the model leaves open
    shape: Option<ByName<Vec<usize>>>,
    /// the element type, for a worker that does not describe its inputs
    dtype: Option<ByName<Dtype>>,
    /// where a picture's channels are, when the shape does not tell
    layout: Option<Layout>,
    /// subtracted from pixels, which run from 0 to 255
    mean: Option<PerChannel>,
    /// divides pixels, after `mean`
    std: Option<PerChannel>,
    /// the least and greatest random value
    range: Option<ByName<[f64; 2]>>,
    /// a file of class names, one a line
    labels: Option<Source>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(extend("enum" = ["nhwc", "nchw", "NHWC", "NCHW"]))]
enum Layout {
    #[serde(alias = "NHWC")]
    Nhwc,
    #[serde(alias = "NCHW")]
    Nchw,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, or one for each channel")]
enum PerChannel {
    All(f64),
    Each(#[schemars(length(min = 1))] Vec<f64>),
}

impl PerChannel {
    fn values(&self) -> &[f64] {
        match self {
            Self::All(value) => std::slice::from_ref(value),
            Self::Each(values) => values,
        }
    }
}

pub struct Infer;

impl Task for Infer {
    fn schemas(&self, generator: &mut SchemaGenerator) -> [Schema; 2] {
        [InputKeys::json_schema(generator), Settings::json_schema(generator)]
    }

    fn metrics(&self) -> &'static [&'static str] {
        &["fps"]
    }

    fn wants(&self, keys: &Keys) -> Result<Vec<Want>, Problem> {
        let (input, settings): (InputKeys, Settings) = (keys.parse()?, keys.parse()?);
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
        let npy = |path: &[&str], source| Want::new(keys, path, source, Form::Items(&[".npy"]));
        let mut wants = match input.npy {
            Some(ByName::All(source)) => vec![npy(&["npy"], source)],
            Some(ByName::Named(sources)) => {
                sources.into_iter().map(|(name, source)| npy(&["npy", &name], source)).collect()
            }
            None => Vec::new(),
        };
        wants.extend(
            input
                .image
                .map(|source| Want::new(keys, &["image"], source, Form::Items(image::ENDINGS))),
        );
        wants
            .extend(settings.labels.map(|source| Want::new(keys, &["labels"], source, Form::File)));
        Ok(wants)
    }

    fn needs_signature(&self) -> bool {
        true
    }

    fn prepare(
        &self,
        case: &Case,
        signature: &Signature,
        folder: &Path,
        _: &mut Vec<String>,
    ) -> Result<Payload> {
        Ok(Payload::Infer { items: feed::items(case, &signature.inputs, folder)? })
    }

    fn digest(
        &self,
        case: &Case,
        payload: &Payload,
        raw: Value,
        blobs: &Blobs,
        warnings: &mut Vec<String>,
    ) -> Result<Output> {
        let Payload::Infer { items: inputs } = payload else { bail!("the input is no tensors") };
        let RawInference { items: outputs } = super::parse_output(raw)?;
        if outputs.len() != inputs.len() {
            bail!("the worker gave outputs for {} items, not {}", outputs.len(), inputs.len());
        }
        let labels =
            case.sources.get("labels").map(|found| Labels::read(&found.files[0].1)).transpose()?;
        let mut items = Vec::new();
        for (input, output) in inputs.iter().zip(outputs) {
            if output.is_empty() {
                bail!(
                    "the worker gave no output tensor\nhelp: return the model's outputs from the timed call"
                );
            }
            let mut ranking = top::Ranking::new(labels.as_ref());
            let mut tensors: Vec<TensorDigest> = Vec::new();
            for raw in output {
                let (tensor, name) = (raw.read()?, raw.name);
                if tensors.iter().any(|earlier| earlier.name == name) {
                    bail!("the worker gave two outputs named `{name}`");
                }
                if tensor.dtype().integer_range().is_none() && tensor.values().any(f64::is_nan) {
                    warnings.push(format!("output `{name}` holds NaN"));
                }
                ranking.offer(&tensor, raw.quantization);
                let (dtype, shape, sha256) =
                    (tensor.dtype(), tensor.shape().into(), blobs.put(tensor.bytes())?);
                tensors.push(TensorDigest {
                    name,
                    dtype,
                    shape,
                    sha256,
                    quantization: raw.quantization,
                });
            }
            items.push(Item { name: input.name.clone(), tensors, top: ranking.finish(warnings) });
        }
        if items.len() > 1 && items.iter().all(|item| item.tensors == items[0].tensors) {
            warnings.push(format!("all {} items gave the same output", items.len()));
        }
        let Item { name, tensors, top } = items[0].clone();
        Ok(Output::Infer(Inference {
            tensors,
            top,
            items: if name.is_empty() { Vec::new() } else { items },
        }))
    }

    fn rates(&self, _: &Output, timing: Timing) -> Vec<(&'static str, f64)> {
        vec![("fps", 1.0 / timing.call)]
    }
}
