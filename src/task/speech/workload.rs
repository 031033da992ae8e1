//! The worker's side of `speech-tokens`: what a backend provides, and the loop over windows.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::input::audio::mel::BINS;
use crate::task::Workload;
use crate::task::infer::Model;
use crate::value::{Dtype, Speech, Tensor, Variant};

pub trait SpeechModel {
    /// The tokens of one window, which is float32 of shape `[1, 128, frames]`.
    fn tokenize(&mut self, mel: Tensor) -> Result<Vec<u32>>;
}

/// A graph that takes the mel and its length, and gives the tokens.
pub struct Graph {
    model: Box<dyn Model>,
    mel_first: bool,
    length_type: Dtype,
}

impl Graph {
    pub fn new(model: Box<dyn Model>) -> Result<Self> {
        let (mel_first, length_type) = match &model.signature().inputs[..] {
            [mel, length] if mel.shape.len() == 3 => (true, length.dtype),
            [length, mel] if mel.shape.len() == 3 => (false, length.dtype),
            _ => bail!(
                "the model is no speech tokenizer: its inputs must be a mel of shape [1, 128, frames] and its length"
            ),
        };
        Ok(Self { model, mel_first, length_type })
    }
}

impl SpeechModel for Graph {
    fn tokenize(&mut self, mel: Tensor) -> Result<Vec<u32>> {
        let length =
            Tensor::from_values(self.length_type, vec![1], [mel.shape()[2] as f64].into_iter())?;
        self.model.set_inputs(&if self.mel_first { [mel, length] } else { [length, mel] })?;
        self.model.run()?;
        let tokens = self.model.outputs()?.into_iter().next().context("the model has no output")?;
        ensure!(
            tokens.shape().last() == Some(&tokens.count()),
            "the model's output has the shape {:?}, which is not one row of tokens",
            tokens.shape()
        );
        let id = |index| u32::try_from(tokens.integer(index)?).ok();
        (0..tokens.count())
            .map(id)
            .collect::<Option<_>>()
            .context("the model's output is not token ids")
    }
}

pub struct Listening {
    model: Box<dyn SpeechModel>,
    speech: Speech,
    mel: Tensor,
    tokens: Vec<u32>,
}

impl Listening {
    pub fn new(model: Box<dyn SpeechModel>, speech: Speech) -> Result<Self> {
        Ok(Self { model, mel: speech.mel.read()?, speech, tokens: Vec::new() })
    }
}

impl Workload for Listening {
    fn reset(&mut self, _: usize) -> Result<()> {
        self.tokens.clear();
        Ok(())
    }

    fn call(&mut self) -> Result<()> {
        let mut variant = self.speech.variant;
        for window in self.speech.windows() {
            let (given, rows) =
                (window.given, self.mel.bytes().chunks_exact(4 * self.speech.frames));
            let bytes =
                rows.map(|row| &row[4 * given.start..4 * given.end]).collect::<Vec<_>>().concat();
            let tokens = self.model.tokenize(Tensor::new(
                Dtype::Float32,
                vec![1, BINS, given.len()],
                bytes,
            )?)?;
            let fits = |variant: &Variant| {
                given.len().div_ceil(variant.frames_per_token()) == tokens.len()
            };
            variant = variant
                .map_or(Variant::ALL.into_iter().find(fits), |known| Some(known).filter(fits));
            let Some(step) = variant.map(Variant::frames_per_token) else {
                bail!(
                    "the model gave {} tokens for {} frames, which is not its variant's rate\nhelp: check `variant`",
                    tokens.len(),
                    given.len()
                )
            };
            self.tokens.extend(
                &tokens[(window.kept.start - given.start) / step
                    ..(window.kept.end - given.start).div_ceil(step)],
            );
        }
        Ok(())
    }

    fn output(&mut self, _: &Path) -> Result<Value> {
        Ok(json!({ "tokens": self.tokens }))
    }
}
