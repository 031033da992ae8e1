//! One output of a model, with its bytes.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use crate::value::{Blobs, Dtype, Quantization, RawTensor, Tensor, TensorDigest};

pub struct OutputTensor {
    pub name: String,
    pub tensor: Tensor,
    pub quantization: Option<Quantization>,
}

impl OutputTensor {
    /// Reads all that a worker gave for one call.
    pub fn read_all(raw: Vec<RawTensor>) -> Result<Vec<Self>> {
        if raw.is_empty() {
            bail!(
                "the worker gave no output tensor\n\
                 help: return the model's outputs from the timed call"
            );
        }
        if let Some(doubled) = raw.iter().map(|raw| &raw.name).duplicates().next() {
            bail!("the worker gave two outputs named `{doubled}`");
        }
        let mut outputs = Vec::new();
        for raw in raw {
            let tensor = raw.read()?;
            outputs.push(Self { name: raw.name, tensor, quantization: raw.quantization });
        }
        Ok(outputs)
    }

    /// Parts the outputs of so many items along their first axis, with `part`.
    pub fn split(
        outputs: &[Self],
        count: usize,
        part: fn(&Tensor, usize) -> Result<Tensor>,
    ) -> Result<Vec<Vec<Self>>> {
        let mut parts = (0..count).map(|_| Vec::new()).collect_vec();
        for Self { name, tensor, quantization } in outputs {
            ensure!(
                tensor.shape().first() == Some(&count),
                "`{name}` has no row for each of the {count} items of its call"
            );
            for (row, own) in parts.iter_mut().enumerate() {
                let tensor = part(tensor, row)?;
                own.push(Self { name: name.clone(), tensor, quantization: *quantization });
            }
        }
        Ok(parts)
    }

    /// The tensor that a digest stands for.
    pub fn of(digest: &TensorDigest, blobs: &Blobs) -> Result<Self> {
        let tensor = blobs.tensor(digest)?;
        Ok(Self { name: digest.name.clone(), tensor, quantization: digest.quantization })
    }

    /// The real value at a row-major position.
    pub fn real(&self, index: usize) -> f64 {
        let stored = self.tensor.value(index);
        self.quantization.map_or(stored, |quantization| quantization.real(stored))
    }

    /// Many times quicker than one at a time, for the usual type.
    pub fn reals_in(&self, range: Range<usize>) -> Vec<f64> {
        if self.tensor.dtype() != Dtype::Float32 || self.quantization.is_some() {
            return range.map(|index| self.real(index)).collect();
        }
        let elements = &self.tensor.bytes().as_chunks().0[range];
        elements.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect()
    }

    pub fn reals(&self) -> impl Iterator<Item = f64> {
        (0..self.tensor.count()).map(|index| self.real(index))
    }
}
