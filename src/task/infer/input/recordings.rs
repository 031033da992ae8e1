//! The source `audio`: each recording's waveform is one item. Start at [`Recordings`].

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;

use super::homes::Homes;
use super::target;
use crate::input::audio;
use crate::input::conventions::Listening;
use crate::task::Found;
use crate::task::infer::keys::settings::{Preprocess, Settings};
use crate::value::{Dim, Tensor, TensorInfo};

pub struct Recordings {
    pub items: Found,
    /// The one that takes the sound, and any masks.
    inputs: Vec<TensorInfo>,
    sample_rate: usize,
    normalises: bool,
    /// The file that said how.
    pub source: Option<String>,
}

impl Recordings {
    pub fn new(
        items: Found,
        inputs: Vec<TensorInfo>,
        settings: &Settings,
        homes: &Homes,
    ) -> Result<Self> {
        let is_named = matches!(settings.preprocess, Some(Preprocess::From(_)));
        let conventions = if is_named { homes.named_first() } else { homes.for_input(settings) };
        let own = conventions.sound().map_err(|error| {
            anyhow!("{error:#}\nhelp: for a model that takes a plain waveform, set `preprocess = false` and `sample_rate`; run any other in a worker")
        })?;
        let sample_rate =
            settings.sample_rate.or(own.as_ref().map(|own| own.sample_rate)).context(
                "nothing says at which rate the model takes its sound\n\
             help: set `sample_rate`, or `preprocess` to the model's preprocessor_config.json",
            )?;
        let takes_samples = |info: &TensorInfo| {
            let mut between =
                info.shape.iter().rev().skip(1).take(info.shape.len().saturating_sub(2));
            !info.is_plain_integer()
                && info.quantization.is_none()
                && between.all(|dim| *dim == Dim::Fixed(1))
        };
        if !inputs.iter().filter(|info| !info.is_mask()).exactly_one().is_ok_and(takes_samples) {
            bail!(
                "`audio` gives one waveform of floats, and the model takes {}\n\
                 help: feed it with `npy`, or run it in a worker",
                inputs
                    .iter()
                    .map(|info| format!("`{}` of {}", info.name, info.shape_text()))
                    .join(", ")
            );
        }
        let normalises = own.as_ref().is_some_and(|own| own.normalises);
        let source = own.map(|Listening { source, .. }| source.into());
        Ok(Self { items, inputs, sample_rate, normalises, source })
    }

    pub fn describe(&self) -> Vec<String> {
        let rate = format!("one channel at {} Hz", self.sample_rate);
        [rate]
            .into_iter()
            .chain(self.normalises.then(|| "a mean of 0 and a variance of 1".into()))
            .collect()
    }

    pub fn tensors(&self, item: usize) -> Result<Vec<Tensor>> {
        let path = &self.items.files[item].path;
        let samples = audio::read_mixed(path, self.sample_rate)?;
        let length = samples.len();
        let sound = || samples.iter().copied().map(f64::from);
        let (mut mean, mut deviation) = (0.0, 1.0);
        if self.normalises {
            mean = sound().sum::<f64>() / length as f64;
            let variance = sound().map(|own| (own - mean).powi(2)).sum::<f64>() / length as f64;
            deviation = (variance + 1e-7).sqrt();
        }
        let mut tensors = Vec::new();
        for info in &self.inputs {
            let mut shape = vec![1; info.shape.len().saturating_sub(1)];
            shape.push(length);
            // A model that declares no rank has no shape.
            let fits = info.shape.is_empty() || target::fits(&shape, &info.shape);
            if length == 0 || !fits {
                bail!(
                    "{} has {length} samples, and the input `{}` takes {}\n\
                     help: cut or pad the recordings as the model was trained, or leave its length open",
                    path.display(),
                    info.name,
                    info.shape_text()
                );
            }
            let is_mask = info.is_mask();
            let values = sound().map(|own| if is_mask { 1.0 } else { (own - mean) / deviation });
            tensors.push(Tensor::from_values(info.dtype, shape, values)?);
        }
        Ok(tensors)
    }
}
