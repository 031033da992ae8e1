//! CosyVoice's S3 speech tokenizers: two convolutions, a transformer, and a quantiser.
//! Start at [`S3`]. Activations are rows of floats, one for each frame.
//!
//! v3 is v2 with more blocks, so what is said here of v2 holds for both.

mod block;
mod weights;

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use super::kernels::{Isa, parallel, rows};
use super::matrix::{Matrix, Place};
use crate::backend::Loaded;
use crate::task::speech::{self, BINS, SpeechModel, Variant};
use crate::value::{Runtime, Setup, Tensor};
use block::{Block, HEAD, Rotation};
use weights::{CODEBOOK, POSITIONS, PROJECTION, Weights};

/// v2 projects each frame to this many base-3 digits.
const DIGITS: usize = 8;

/// Loads the S3 tokenizer that `setup` names, for the task `speech-tokens`.
pub fn load(setup: &Setup) -> Result<Loaded> {
    let path = setup.file("path")?;
    let asked = setup.input.get("variant").map(Variant::deserialize).transpose()?;
    let model = S3::open(path, asked).map_err(|cause| {
        anyhow!(
            "{}: {cause:#}\n\
             help: give a whole S3 tokenizer, v1 to v3, as ONNX or safetensors",
            path.display()
        )
    })?;
    crate::machine::keep_freed_memory();
    let note = format!("the CPU's work ran on {}", Isa::describe(Isa::best()));
    Ok((speech::engine(model), Runtime::of("candle", super::CANDLE_VERSION).with_note(&note)))
}

struct Linear {
    weight: Matrix,
    bias: Vec<f32>,
}

impl Linear {
    fn new(weight: &[f32], bias: Vec<f32>) -> Result<Self> {
        let raw = weights::raw(weight, weight.len() / bias.len());
        Ok(Self { weight: Matrix::new(&raw, &Place::cpu())?, bias })
    }

    fn read(weights: &mut Weights, name: &str, shape: &[usize]) -> Result<Self> {
        let weight = weights.take(&format!("{name}.weight"), shape)?;
        let bias = weights.take(&format!("{name}.bias"), &shape[..1])?;
        Self::new(&weight, bias)
    }

    fn apply(&self, x: &[f32]) -> Result<Vec<f32>> {
        self.apply_then(x, |_| {})
    }

    /// Like [`Self::apply`], and runs `activation` on each row while that is still in the cache.
    fn apply_then(&self, x: &[f32], activation: impl Fn(&mut [f32]) + Sync) -> Result<Vec<f32>> {
        let mut y = match &self.weight {
            Matrix::Packed(packed) => packed.apply_many(x),
            stock => stock.apply(x)?,
        };
        parallel::rows(&mut y, self.bias.len(), |_, row| {
            rows::add(row, &self.bias);
            activation(row);
        });
        Ok(y)
    }
}

struct Convolution {
    kernel: Linear,
    input_channels: usize,
    stride: usize,
}

impl Convolution {
    fn read(
        weights: &mut Weights,
        name: &str,
        input_channels: usize,
        width: usize,
        stride: usize,
    ) -> Result<Self> {
        let kernel = Linear::read(weights, name, &[width, input_channels, 3])?;
        Ok(Self { kernel, input_channels, stride })
    }

    fn apply_with_gelu(&self, x: &[f32]) -> Result<Vec<f32>> {
        self.kernel.apply_then(&neighbourhoods(x, self.input_channels, self.stride), rows::gelu)
    }
}

enum Quantiser {
    /// v1 finds the nearest row of a codebook. The nearest row `e` to a unit vector `x` has the
    /// greatest `x·e − |e|²/2`, which is a product and a bias.
    Nearest(Linear),
    /// v2 rounds a projection to base-3 digits.
    Digits(Linear),
}

struct S3 {
    width: usize,
    convolutions: [Convolution; 2],
    /// v1 adds a row of this table to each frame. v2 has none, and rotates instead.
    positions: Option<Vec<f32>>,
    blocks: Vec<Block>,
    quantiser: Quantiser,
}

impl S3 {
    fn open(path: &Path, asked: Option<Variant>) -> Result<Self> {
        let mut weights = Weights::open(path)?;
        let width = weights.shape("encoder.conv1.weight")?[0];
        ensure!(
            width.is_multiple_of(HEAD),
            "it is {width} wide, which is no whole number of heads of {HEAD}"
        );
        let variant = weights.variant(asked, path)?;
        let is_v2 = matches!(variant, Variant::V2At25Hz | Variant::V3At25Hz);
        let first_stride = variant.frames_per_token() / 2;
        let convolutions = [
            Convolution::read(&mut weights, "encoder.conv1", BINS, width, first_stride)?,
            Convolution::read(&mut weights, "encoder.conv2", width, width, 2)?,
        ];
        let mut blocks = Vec::new();
        loop {
            let name = format!("encoder.blocks.{}", blocks.len());
            // The first block is read even if it is absent, so that the error names a weight.
            if !blocks.is_empty() && !weights.has(&format!("{name}.attn.query.weight")) {
                break;
            }
            blocks.push(Block::read(&mut weights, &name, width, is_v2)?);
        }
        let quantiser = if is_v2 {
            Quantiser::Digits(Linear::read(&mut weights, PROJECTION, &[DIGITS, width])?)
        } else {
            let codebook = weights.take_table(CODEBOOK, width)?;
            let bias = codebook.chunks(width).map(|row| -rows::squared_length(row) / 2.0).collect();
            Quantiser::Nearest(Linear::new(&codebook, bias)?)
        };
        let positions = if is_v2 { None } else { Some(weights.take_table(POSITIONS, width)?) };
        weights.finish()?;
        Ok(Self { width, convolutions, positions, blocks, quantiser })
    }

    fn quantise(&self, mut x: Vec<f32>) -> Result<Vec<u32>> {
        ensure!(
            x.iter().all(|value| value.is_finite()),
            "the encoder gave a value that is not finite\nhelp: check the weights"
        );
        Ok(match &self.quantiser {
            Quantiser::Nearest(codebook) => {
                parallel::rows(&mut x, self.width, |_, row| {
                    let length = rows::squared_length(row).sqrt().max(1e-12);
                    for value in row {
                        *value /= length;
                    }
                });
                codebook.apply(&x)?.chunks(codebook.bias.len()).map(index_of_greatest).collect()
            }
            Quantiser::Digits(projection) => {
                projection.apply(&x)?.chunks(DIGITS).map(base_3_number).collect()
            }
        })
    }
}

impl SpeechModel for S3 {
    fn tokenize(&mut self, mel: Tensor) -> Result<Vec<u32>> {
        let mut x: Vec<f32> = bytemuck::pod_collect_to_vec(mel.permute(&[0, 2, 1]).bytes());
        for convolution in &self.convolutions {
            x = convolution.apply_with_gelu(&x)?;
        }
        let frames = x.len() / self.width;
        if let Some(positions) = &self.positions {
            ensure!(
                x.len() <= positions.len(),
                "the model has {} positions, and a window needs {frames}\n\
                 help: set a shorter `window`",
                positions.len() / self.width
            );
            rows::add(&mut x, positions);
        }
        let rotation = self.positions.is_none().then(|| Rotation::new(frames));
        for block in &self.blocks {
            block.forward(&mut x, rotation.as_ref())?;
        }
        self.quantise(x)
    }
}

/// Of equal scores, the first wins.
fn index_of_greatest(scores: &[f32]) -> u32 {
    let mut best = 0;
    for index in 1..scores.len() {
        if scores[index] > scores[best] {
            best = index;
        }
    }
    best as u32
}

/// Rounds each value to a digit from 0 to 2. The first digit is the least significant.
fn base_3_number(values: &[f32]) -> u32 {
    let digits = values.iter().map(|value| ((value.tanh() * 0.999).round_ties_even() + 1.0) as u32);
    digits.rev().fold(0, |number, digit| 3 * number + digit)
}

/// Joins every `stride`th frame with the one on each side, so that a convolution is one product.
fn neighbourhoods(x: &[f32], channels: usize, stride: usize) -> Vec<f32> {
    let mut joined = vec![0.0; (x.len() / channels).div_ceil(stride) * 3 * channels];
    parallel::rows(&mut joined, 3 * channels, |index, row| {
        for tap in 0..3 {
            // A frame beyond either end is left as zeros.
            let position = (index * stride + tap).checked_sub(1);
            let frame = position.and_then(|at| x.chunks(channels).nth(at)).unwrap_or_default();
            for (slot, value) in row[tap..].iter_mut().step_by(3).zip(frame) {
                *slot = *value;
            }
        }
    });
    joined
}
