//! A layer's operations in candle's own, for a GPU and for CPUs that have no tuned kernels.

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::{ops, rotary_emb};

use super::config::Config;
use super::family::Activation;
use super::layer::{Operations, Step};
use super::linear::Linear;
use crate::backend::candle::matrix::floats;

pub struct Stock {
    pub device: Device,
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

impl Stock {
    pub fn new(device: Device) -> Self {
        Self { device, cache: None }
    }
}

/// The queries, keys and values, each `[tokens, heads, head_width]`.
fn split_heads(projected: &Tensor, config: &Config) -> Result<[Tensor; 3]> {
    let Config { heads, kv_heads, head_width, .. } = *config;
    let by_head = projected.reshape(((), heads + 2 * kv_heads, head_width))?;
    let part = |first: usize, count: usize| by_head.narrow(1, first, count);
    Ok([part(0, heads)?, part(heads, kv_heads)?, part(heads + kv_heads, kv_heads)?])
}

impl Operations for Stock {
    type Rows = Tensor;
    type Norm = Tensor;
    type Positions = Positions;

    fn to_rows(&self, values: Vec<f32>, width: usize) -> Result<Tensor> {
        let tokens = values.len() / width;
        Ok(Tensor::from_vec(values, (tokens, width), &self.device)?)
    }

    fn to_floats(rows: &Tensor) -> Result<Vec<f32>> {
        floats(rows)
    }

    fn to_norm(&self, weights: Vec<f32>) -> Result<Tensor> {
        Ok(Tensor::new(weights, &self.device)?)
    }

    fn positions(&self, step: Step, config: &Config) -> Result<Positions> {
        let Step { start, tokens, paths, window, cos, sin } = step;
        let known = start + tokens;
        let row = |token: usize| {
            let path = paths.get(token).cloned().unwrap_or_else(|| (0..=token).collect());
            let seen = (0..start).chain(path.into_iter().map(|place| start + place));
            let mut mask = vec![f32::NEG_INFINITY; known];
            seen.rev().take(window).for_each(|place| mask[place] = 0.0);
            mask
        };
        Ok(Positions {
            start,
            cos: self.to_rows(cos, config.head_width / 2)?,
            sin: self.to_rows(sin, config.head_width / 2)?,
            mask: self.to_rows((0..tokens).flat_map(row).collect(), known)?,
        })
    }

    fn reserve(&mut self, config: &Config, positions: usize) -> Result<()> {
        if self.cache.as_ref().is_none_or(|[keys, _]| keys.dims()[1] < positions) {
            let shape = (config.kv_heads, positions, config.head_width);
            let zeros = || Tensor::zeros(shape, DType::F32, &self.device);
            self.cache = Some([zeros()?, zeros()?]);
        }
        Ok(())
    }

    fn skip(rows: Tensor, count: usize, of: usize) -> Result<Tensor> {
        Ok(rows.narrow(0, count, of - count)?)
    }

    fn add(x: Tensor, other: &Tensor) -> Result<Tensor> {
        Ok((x + other)?)
    }

    fn project(x: &Tensor, linear: &Linear) -> Result<Tensor> {
        linear.forward(x)
    }

    fn norm(x: &Tensor, norm: &Tensor, config: &Config) -> Result<Tensor> {
        Ok(ops::rms_norm(&x.contiguous()?, norm, config.epsilon)?)
    }

    fn norm_heads(projected: Tensor, norms: &[Tensor; 2], config: &Config) -> Result<Tensor> {
        let [queries, keys, values] = split_heads(&projected, config)?;
        let queries = Self::norm(&queries, &norms[0], config)?;
        let keys = Self::norm(&keys, &norms[1], config)?;
        Ok(Tensor::cat(&[queries, keys, values], 1)?.reshape(projected.shape())?)
    }

    fn attend(
        &mut self,
        projected: Tensor,
        positions: &Positions,
        config: &Config,
    ) -> Result<Tensor> {
        let Config { heads, kv_heads, head_width, query_scale, .. } = *config;
        let (tokens, known) = positions.mask.dims2()?;
        let by_head = |part: &Tensor| part.transpose(0, 1)?.force_contiguous();
        let rotated = |part: &Tensor| {
            let batch = by_head(part)?.unsqueeze(0)?;
            rotary_emb::rope(&batch, &positions.cos, &positions.sin)?.squeeze(0)
        };
        let [queries, new_keys, new_values] = split_heads(&projected, config)?;
        let [keys, values] = self.cache.as_ref().context("the cache has no room")?;
        keys.slice_set(&rotated(&new_keys)?, 1, positions.start)?;
        values.slice_set(&by_head(&new_values)?, 1, positions.start)?;
        let keys = keys.narrow(1, 0, known)?.contiguous()?;
        let values = values.narrow(1, 0, known)?.contiguous()?;

        // The query heads that share a key head are rows of one product.
        let queries = (rotated(&queries)? * f64::from(query_scale))?;
        let scores = queries.reshape((kv_heads, (), head_width))?.matmul(&keys.t()?)?;
        let scores = scores.reshape((heads, tokens, known))?.broadcast_add(&positions.mask)?;
        let weights = ops::softmax_last_dim(&scores)?.reshape((kv_heads, (), known))?;
        let attended = weights.matmul(&values)?.reshape((heads, tokens, head_width))?;
        Ok(attended.transpose(0, 1)?.reshape((tokens, heads * head_width))?)
    }

    fn gate(both: &Tensor, activation: Activation, config: &Config) -> Result<Tensor> {
        let half = |index: usize| both.narrow(1, index * config.inner_width, config.inner_width);
        let gate = match activation {
            Activation::Silu => half(0)?.silu()?,
            Activation::Gelu => half(0)?.gelu()?,
        };
        Ok((gate * half(1)?)?)
    }
}
