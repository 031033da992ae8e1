//! A decoder layer in candle's own operations, for a GPU and for CPUs that have no tuned kernels.

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::{ops, rotary_emb};

use super::Step;
use super::config::Config;
use super::weights::LayerWeights;

pub struct Layer {
    weights: LayerWeights,
    norms: [Tensor; 2],
    /// Keys and values, each `[kv_heads, positions, head_width]`.
    cache: Option<[Tensor; 2]>,
}

/// A [`Step`] on one device.
pub struct Positions {
    start: usize,
    cos: Tensor,
    sin: Tensor,
    /// Minus infinity where a token may not look.
    mask: Tensor,
}

impl Positions {
    pub fn new(step: &Step, config: &Config, device: &Device) -> Result<Self> {
        let known = step.start + step.tokens;
        let row = |own: usize| {
            (0..known).map(move |other| {
                if other <= own && own - other < config.window { 0.0 } else { f32::NEG_INFINITY }
            })
        };
        let angles = |values: &[f32]| {
            Tensor::from_slice(values, (step.tokens, config.head_width / 2), device)
        };
        let mask = Tensor::from_iter((step.start..known).flat_map(row), device)?
            .reshape((step.tokens, known))?;
        Ok(Self { start: step.start, cos: angles(&step.cos)?, sin: angles(&step.sin)?, mask })
    }
}

impl Layer {
    pub fn new(device: &Device, weights: LayerWeights) -> Result<Self> {
        let norms = [
            Tensor::new(&weights.attention_norm[..], device)?,
            Tensor::new(&weights.mlp_norm[..], device)?,
        ];
        Ok(Self { weights, norms, cache: None })
    }

    pub fn device(&self) -> &Device {
        self.norms[0].device()
    }

    pub fn reserve(&mut self, config: &Config, positions: usize) -> Result<()> {
        if self.cache.as_ref().is_none_or(|[keys, _]| keys.dims()[1] < positions) {
            let zeros = || {
                Tensor::zeros(
                    (config.kv_heads, positions, config.head_width),
                    DType::F32,
                    self.device(),
                )
            };
            self.cache = Some([zeros()?, zeros()?]);
        }
        Ok(())
    }

    pub fn forward(&self, x: &Tensor, positions: &Positions, config: &Config) -> Result<Tensor> {
        let projected = self.weights.query_key_value.forward(&ops::rms_norm(
            x,
            &self.norms[0],
            config.epsilon,
        )?)?;
        let x = (x + self.weights.output.forward(&self.attend(&projected, positions, config)?)?)?;
        let both =
            self.weights.gate_up.forward(&ops::rms_norm(&x, &self.norms[1], config.epsilon)?)?;
        let half = |index: usize| both.narrow(1, index * config.inner_width, config.inner_width);
        Ok((&x + self.weights.down.forward(&(half(0)?.silu()? * half(1)?)?)?)?)
    }

    fn attend(&self, projected: &Tensor, positions: &Positions, config: &Config) -> Result<Tensor> {
        let Config { heads, kv_heads, head_width, .. } = *config;
        let (tokens, known) = positions.mask.dims2()?;
        let by_head =
            projected.reshape((tokens, heads + 2 * kv_heads, head_width))?.transpose(0, 1)?;
        let part = |first: usize, count: usize| by_head.narrow(0, first, count)?.force_contiguous();
        let rotated = |heads: Tensor| {
            rotary_emb::rope(&heads.unsqueeze(0)?, &positions.cos, &positions.sin)?.squeeze(0)
        };
        let [keys, values] = self.cache.as_ref().context("the cache has no room")?;
        keys.slice_set(&rotated(part(heads, kv_heads)?)?, 1, positions.start)?;
        values.slice_set(&part(heads + kv_heads, kv_heads)?, 1, positions.start)?;

        let queries = (rotated(part(0, heads)?)? / (head_width as f64).sqrt())?.reshape((
            kv_heads,
            (),
            head_width,
        ))?;
        let scores = queries.matmul(&keys.narrow(1, 0, known)?.contiguous()?.t()?)?;
        let weights = ops::softmax_last_dim(
            &scores.reshape((heads, tokens, known))?.broadcast_add(&positions.mask)?,
        )?;
        let attended = weights
            .reshape((kv_heads, (), known))?
            .matmul(&values.narrow(1, 0, known)?.contiguous()?)?;
        Ok(attended
            .reshape((heads, tokens, head_width))?
            .transpose(0, 1)?
            .reshape((tokens, heads * head_width))?)
    }
}
