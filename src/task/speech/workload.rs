//! The worker's side of `speech-tokens`: what a backend provides, and the loop over windows.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::recording::{Recording, Variant};
use super::{BINS, RawTokens};
use crate::task::infer::Model;
use crate::task::{Engine, Work, Workload};
use crate::value::{Dtype, Payload, Setup, Tensor};

/// What a backend provides for `speech-tokens`.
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
        let (mel_first, length_type) = match &model.as_ref().signature().inputs[..] {
            [mel, length] if mel.shape.len() == 3 => (true, length.dtype),
            [length, mel] if mel.shape.len() == 3 => (false, length.dtype),
            _ => bail!(
                "the model is no speech tokenizer: \
                 its inputs must be a mel of shape [1, 128, frames] and its length"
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

/// Makes a speech tokenizer ready for `runner worker`.
pub fn engine(model: impl SpeechModel + 'static) -> Box<dyn Engine> {
    Box::new(Box::new(model) as Box<dyn SpeechModel>)
}

impl Engine for Box<dyn SpeechModel> {
    fn into_work(self: Box<Self>, data: &Payload, _: &Setup) -> Result<Work> {
        let recording: Recording = data.parse()?;
        let mel = recording.mel.read()?;
        Ok(Work::Calls(Box::new(SpeechWorkload {
            model: *self,
            recording,
            mel,
            tokens: Vec::new(),
        })))
    }
}

struct SpeechWorkload {
    model: Box<dyn SpeechModel>,
    recording: Recording,
    mel: Tensor,
    tokens: Vec<u32>,
}

impl SpeechWorkload {
    /// Some of the mel's frames, as a batch of one.
    fn cut(&self, frames: &Range<usize>) -> Result<Tensor> {
        let mut bytes = Vec::with_capacity(4 * BINS * frames.len());
        for row in self.mel.bytes().chunks_exact(4 * self.recording.frames) {
            bytes.extend(&row[4 * frames.start..4 * frames.end]);
        }
        Tensor::new(Dtype::Float32, vec![1, BINS, frames.len()], bytes)
    }
}

impl Workload for SpeechWorkload {
    fn reset(&mut self, _: usize) -> Result<()> {
        self.tokens.clear();
        Ok(())
    }

    fn call(&mut self) -> Result<()> {
        // Where the spec names no variant, the first window's number of tokens tells.
        let mut variants = self.recording.variant.map_or(Variant::ALL.into(), |known| vec![known]);
        for window in self.recording.windows() {
            let frames = window.given.len();
            let tokens = self.model.tokenize(self.cut(&window.given)?)?;
            variants.retain(|variant| variant.tokens_for(frames) == tokens.len());
            let Some(variant) = variants.first() else {
                bail!(
                    "the model gave {} tokens for {frames} frames, \
                     which is not its variant's rate\nhelp: check `variant`",
                    tokens.len()
                )
            };
            let first = (window.kept.start - window.given.start) / variant.frames_per_token();
            let end = variant.tokens_for(window.kept.end - window.given.start);
            self.tokens.extend(&tokens[first..end]);
        }
        Ok(())
    }

    fn output(&mut self, _: &Path) -> Result<Value> {
        Ok(serde_json::to_value(RawTokens { tokens: self.tokens.clone() })?)
    }
}
