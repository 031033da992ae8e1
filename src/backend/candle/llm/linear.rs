//! A layer's projections, with their bias. Start at [`Linear`].

use anyhow::Result;
use candle_core::Tensor;

use crate::backend::candle::kernels::rows;
use crate::backend::candle::matrix::{Matrix, Place};

/// Projections of one input, side by side. Small ones of one kind are a single product.
pub struct Linear {
    parts: Vec<Matrix>,
    bias: Option<Vec<f32>>,
    /// A copy of the bias on the matrices' device.
    device_bias: Option<Tensor>,
    columns: usize,
}

impl Linear {
    /// `parts` are at `place`, and each takes rows of `columns`.
    pub fn new(
        parts: Vec<Matrix>,
        bias: Option<Vec<f32>>,
        columns: usize,
        place: &Place,
    ) -> Result<Self> {
        let device_bias =
            bias.as_deref().map(|bias| Tensor::new(bias, place.device())).transpose()?;
        Ok(Self { parts, bias, device_bias, columns })
    }

    /// Like [`Self::forward`], for rows in main memory.
    pub fn apply(&self, x: &[f32]) -> Result<Vec<f32>> {
        let mut parts: Vec<_> =
            self.parts.iter().map(|matrix| matrix.apply(x)).collect::<Result<_>>()?;
        let mut y = match &mut parts[..] {
            [only] => std::mem::take(only),
            several => side_by_side(several, x.len() / self.columns),
        };
        if let Some(bias) = &self.bias {
            for row in y.chunks_exact_mut(bias.len()) {
                rows::add(row, bias);
            }
        }
        Ok(y)
    }

    /// Projects each row of `x`, which is on the matrices' device, and adds the bias.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let parts: Vec<Tensor> =
            self.parts.iter().map(|matrix| matrix.forward(x)).collect::<Result<_>>()?;
        let y = Tensor::cat(&parts, 1)?;
        match &self.device_bias {
            Some(bias) => Ok(y.broadcast_add(bias)?),
            None => Ok(y),
        }
    }
}

/// Joins matrices that each have this many rows.
fn side_by_side(parts: &[Vec<f32>], rows: usize) -> Vec<f32> {
    let mut joined = Vec::with_capacity(parts.iter().map(Vec::len).sum());
    for row in 0..rows {
        for part in parts {
            let width = part.len() / rows;
            joined.extend_from_slice(&part[row * width..][..width]);
        }
    }
    joined
}
