//! A tensor as it travels between the parent and a worker.
//!
//! Its elements are in a file of raw little-endian values, which any language can read.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Dtype, Quantization, Real, Tensor};

/// A tensor whose row-major elements are in the file at `path`, or else in `values`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RawTensor {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<Real>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
}

impl RawTensor {
    /// Writes the tensor's elements to `path`.
    pub fn write(name: &str, tensor: &Tensor, path: PathBuf) -> Result<Self> {
        write_over(&path, tensor.bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self {
            name: name.into(),
            dtype: tensor.dtype(),
            shape: tensor.shape().into(),
            path: Some(path),
            values: None,
            quantization: None,
        })
    }

    /// Reads its elements, which must be as many as its shape says.
    pub fn read(&self) -> Result<Tensor> {
        self.read_elements().with_context(|| format!("tensor `{}`", self.name))
    }

    fn read_elements(&self) -> Result<Tensor> {
        let shape = self.shape.clone();
        match (&self.path, &self.values) {
            (Some(path), None) => Tensor::new(self.dtype, shape, self.read_file(path)?),
            (None, Some(values)) => {
                Tensor::from_exact_values(self.dtype, shape, values.iter().map(|real| real.0))
            }
            _ => bail!("it needs one of `path` and `values`"),
        }
    }

    fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let unreadable = || format!("cannot read {}", path.display());
        let size = fs::metadata(path).with_context(unreadable)?.len();
        let needed = self.dtype.bytes_for(&self.shape)?;
        if size != needed as u64 {
            bail!("{} of shape {:?} has {needed} bytes, not {size}", self.dtype, self.shape);
        }
        // A device or a pipe has a size of 0 too, and reading it might never end.
        if size == 0 {
            return Ok(Vec::new());
        }
        fs::read(path).with_context(unreadable)
    }
}

/// Keeps the pages of a file that is there, which the kernel would otherwise free and then clear anew.
fn write_over(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = fs::File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)
}
