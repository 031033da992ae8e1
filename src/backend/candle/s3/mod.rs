//! CosyVoice's S3 speech tokenizers: two convolutions, a transformer, and a quantiser.
//! Start at [`S3`]. Activations are rows of floats, one for each frame.

mod block;
mod weights;

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use super::kernels::{Isa, parallel, rows};
use super::matrix::{Matrix, Place};
use crate::task::Engine;
use crate::task::speech::{BINS, SpeechModel};
use crate::value::Setup;
use crate::value::{Runtime, Tensor, Variant};
use block::{Block, HEAD, Rotation};
use weights::{CODEBOOK, POSITIONS, PROJECTION, Weights};

/// v2 projects each frame to this many base-3 digits.
const DIGITS: usize = 8;

pub fn load(setup: &Setup) -> Result<(Engine, Runtime)> {
    let path = setup.file("path")?;
    let asked = setup.input.get("variant").map(Variant::deserialize).transpose()?;
    let model = S3::open(path, asked).map_err(|cause| {
        anyhow!("{}: {cause:#}\nhelp: give a whole S3 tokenizer, v1, v1_25hz or v2_25hz, as ONNX or safetensors", path.display())
    })?;
    super::kernels::keep_freed_memory();
    let note = format!("the CPU's work ran on {}", Isa::describe(Isa::best()));
    Ok((
        Engine::Speech(Box::new(model)),
        Runtime::of("candle", super::CANDLE_VERSION).with_note(&note),
    ))
}

struct Linear {
    weight: Matrix,
    bias: Vec<f32>,
}

impl Linear {
    fn new(weight: &[f32], bias: Vec<f32>) -> Result<Self> {
        Ok(Self {
            weight: Matrix::new(&weights::raw(weight, weight.len() / bias.len()), &Place::cpu())?,
            bias,
        })
    }

    fn read(weights: &mut Weights, name: &str, shape: &[usize]) -> Result<Self> {
        Self::new(
            &weights.take(&format!("{name}.weight"), shape)?,
            weights.take(&format!("{name}.bias"), &shape[..1])?,
        )
    }

    /// `then` is given each row of the result while it is in the cache.
    fn apply(&self, x: &[f32], then: impl Fn(&mut [f32]) + Sync) -> Result<Vec<f32>> {
        let mut y = match &self.weight {
            Matrix::Packed(packed) => packed.apply_many(x),
            stock => stock.apply(x)?,
        };
        parallel::rows(&mut y, self.bias.len(), |_, row| {
            rows::add(row, &self.bias);
            then(row);
        });
        Ok(y)
    }
}

enum Quantiser {
    /// The nearest row `e` to a unit vector `x` has the greatest `x·e − |e|²/2`.
    Nearest(Linear),
    Digits(Linear),
}

struct S3 {
    width: usize,
    /// Each with its stride.
    convolutions: [(Linear, usize); 2],
    /// v1's; v2 rotates instead.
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
        let is_v2 = variant == Variant::V2At25Hz;
        let convolutions = [
            (
                Linear::read(&mut weights, "encoder.conv1", &[width, BINS, 3])?,
                variant.frames_per_token() / 2,
            ),
            (Linear::read(&mut weights, "encoder.conv2", &[width, width, 3])?, 2),
        ];
        let mut blocks = Vec::new();
        while blocks.is_empty()
            || weights.has(&format!("encoder.blocks.{}.attn.query.weight", blocks.len()))
        {
            blocks.push(Block::read(
                &mut weights,
                &format!("encoder.blocks.{}", blocks.len()),
                width,
                is_v2,
            )?);
        }
        let mut table = |name: &str| weights.take(name, &[weights.shape(name)?[0], width]);
        let (positions, quantiser) = if is_v2 {
            (None, Quantiser::Digits(Linear::read(&mut weights, PROJECTION, &[DIGITS, width])?))
        } else {
            let codebook = table(CODEBOOK)?;
            let halves =
                codebook.chunks(width).map(|row| -rows::squared_length(row) / 2.0).collect();
            (Some(table(POSITIONS)?), Quantiser::Nearest(Linear::new(&codebook, halves)?))
        };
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
                    row.iter_mut().for_each(|value| *value /= length);
                });
                let best = |scores: &[f32]| {
                    (0..scores.len())
                        .fold(0, |best, at| if scores[at] > scores[best] { at } else { best })
                        as u32
                };
                codebook.apply(&x, |_| {})?.chunks(codebook.bias.len()).map(best).collect()
            }
            Quantiser::Digits(projection) => {
                let digit = |value: &f32| ((value.tanh() * 0.999).round_ties_even() + 1.0) as u32;
                let number = |row: &[f32]| {
                    row.iter().rev().fold(0, |number, value| 3 * number + digit(value))
                };
                projection.apply(&x, |_| {})?.chunks(DIGITS).map(number).collect()
            }
        })
    }
}

impl SpeechModel for S3 {
    fn tokenize(&mut self, mel: Tensor) -> Result<Vec<u32>> {
        let mut x: Vec<f32> = bytemuck::pod_collect_to_vec(mel.permute(&[0, 2, 1]).bytes());
        for ((convolution, stride), channels) in self.convolutions.iter().zip([BINS, self.width]) {
            x = convolution.apply(&neighbourhoods(&x, channels, *stride), rows::gelu)?;
        }
        let frames = x.len() / self.width;
        if let Some(positions) = &self.positions {
            ensure!(
                x.len() <= positions.len(),
                "the model has {} positions, and a window needs {frames}\nhelp: set a shorter `window`",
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

/// Every `stride`th frame with the one on each side, so that a convolution is one product.
fn neighbourhoods(x: &[f32], channels: usize, stride: usize) -> Vec<f32> {
    let mut all = vec![0.0; (x.len() / channels).div_ceil(stride) * 3 * channels];
    parallel::rows(&mut all, 3 * channels, |index, row| {
        for tap in 0..3 {
            let frame =
                (index * stride + tap).checked_sub(1).and_then(|at| x.chunks(channels).nth(at));
            row[tap..]
                .iter_mut()
                .step_by(3)
                .zip(frame.unwrap_or_default())
                .for_each(|(slot, value)| *slot = *value);
        }
    });
    all
}
