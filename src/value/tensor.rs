//! Tensors, and what a model says about the ones it takes and gives. Start at [`Tensor`].
//!
//! A tensor is raw little-endian bytes in row-major order: it is hashed and stored
//! exactly as the model gave it, and read as numbers only when compared.

use std::fmt;

use anyhow::{Result, bail};
use half::{bf16, f16};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The largest tensor that is built, read or compared.
pub const MAX_TENSOR_BYTES: usize = 4 << 30;

/// An element type, under NumPy's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    #[serde(alias = "f16")]
    Float16,
    #[serde(alias = "bf16")]
    Bfloat16,
    #[serde(alias = "f32")]
    Float32,
    #[serde(alias = "f64")]
    Float64,
}

impl Dtype {
    /// Bytes in one element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 => 8,
        }
    }

    /// The least and greatest value of an integer or boolean type; `None` for floats.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size();
        match self {
            Self::Bool => Some((0, 1)),
            Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 => {
                Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1))
            }
            Self::Uint8 | Self::Uint16 | Self::Uint32 | Self::Uint64 => Some((0, (1 << bits) - 1)),
            Self::Float16 | Self::Bfloat16 | Self::Float32 | Self::Float64 => None,
        }
    }

    /// The bytes that a tensor of `shape` takes, refused past [`MAX_TENSOR_BYTES`].
    pub fn bytes_for(self, shape: &[usize]) -> Result<usize> {
        match shape.iter().try_fold(self.size(), |bytes, &size| bytes.checked_mul(size)) {
            Some(bytes) if bytes <= MAX_TENSOR_BYTES => Ok(bytes),
            _ => bail!(
                "a {self} tensor of shape {shape:?} is over the limit of 4 GiB\nhelp: give it a smaller shape"
            ),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Tensor {
    pub fn new(dtype: Dtype, shape: Vec<usize>, bytes: Vec<u8>) -> Result<Self> {
        let expected = dtype.bytes_for(&shape)?;
        if bytes.len() != expected {
            bail!("a {dtype} tensor of shape {shape:?} has {expected} bytes, not {}", bytes.len());
        }
        Ok(Self { dtype, shape, bytes })
    }

    /// Builds a tensor from numbers. Integer types round half to even, and saturate.
    pub fn from_values(
        dtype: Dtype,
        shape: Vec<usize>,
        values: impl Iterator<Item = f64>,
    ) -> Result<Self> {
        let mut bytes = Vec::with_capacity(dtype.bytes_for(&shape)?);
        macro_rules! store {
            (|$value:ident| $element:expr) => {
                values.for_each(|$value| bytes.extend_from_slice(&$element.to_le_bytes()))
            };
        }
        match dtype {
            Dtype::Bool => store!(|v| u8::from(v != 0.0)),
            Dtype::Int8 => store!(|v| v.round_ties_even() as i8),
            Dtype::Int16 => store!(|v| v.round_ties_even() as i16),
            Dtype::Int32 => store!(|v| v.round_ties_even() as i32),
            Dtype::Int64 => store!(|v| v.round_ties_even() as i64),
            Dtype::Uint8 => store!(|v| v.round_ties_even() as u8),
            Dtype::Uint16 => store!(|v| v.round_ties_even() as u16),
            Dtype::Uint32 => store!(|v| v.round_ties_even() as u32),
            Dtype::Uint64 => store!(|v| v.round_ties_even() as u64),
            Dtype::Float16 => store!(|v| f16::from_f64(v)),
            Dtype::Bfloat16 => store!(|v| bf16::from_f64(v)),
            Dtype::Float32 => store!(|v| v as f32),
            Dtype::Float64 => store!(|v| v),
        }
        Self::new(dtype, shape, bytes)
    }

    /// Like [`Self::from_values`], but refuses a number that an integer type cannot hold.
    pub fn from_exact_values(
        dtype: Dtype,
        shape: Vec<usize>,
        values: impl Iterator<Item = f64>,
    ) -> Result<Self> {
        let range = dtype.integer_range().map(|(least, most)| least as f64..=most as f64);
        let fits = |value: f64| {
            range.as_ref().is_none_or(|range| range.contains(&value) && value.fract() == 0.0)
        };
        let mut misfit = None;
        let values = values.inspect(|&value| misfit = misfit.or((!fits(value)).then_some(value)));
        let tensor = Self::from_values(dtype, shape, values);
        misfit.map_or(tensor, |value| bail!("{dtype} cannot hold the value {value}"))
    }

    /// Builds a tensor of an integer type without rounding, which a float would do beyond 2⁵³.
    pub fn from_integers(
        dtype: Dtype,
        shape: Vec<usize>,
        values: impl Iterator<Item = i128>,
    ) -> Result<Self> {
        let mut bytes = Vec::with_capacity(dtype.bytes_for(&shape)?);
        for value in values {
            if !dtype.integer_range().is_some_and(|(least, most)| (least..=most).contains(&value)) {
                bail!("{dtype} cannot hold the value {value}");
            }
            bytes.extend_from_slice(&value.to_le_bytes()[..dtype.size()]);
        }
        Self::new(dtype, shape, bytes)
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// The element at a row-major position. 64-bit integers round; see [`Self::integer`].
    #[inline]
    pub fn value(&self, index: usize) -> f64 {
        match self.dtype {
            Dtype::Bool | Dtype::Uint8 => self.bytes[index].into(),
            Dtype::Int8 => i8::from_le_bytes(self.element(index)).into(),
            Dtype::Int16 => i16::from_le_bytes(self.element(index)).into(),
            Dtype::Int32 => i32::from_le_bytes(self.element(index)).into(),
            Dtype::Int64 => i64::from_le_bytes(self.element(index)) as f64,
            Dtype::Uint16 => u16::from_le_bytes(self.element(index)).into(),
            Dtype::Uint32 => u32::from_le_bytes(self.element(index)).into(),
            Dtype::Uint64 => u64::from_le_bytes(self.element(index)) as f64,
            Dtype::Float16 => f16::from_le_bytes(self.element(index)).into(),
            Dtype::Bfloat16 => bf16::from_le_bytes(self.element(index)).into(),
            Dtype::Float32 => f32::from_le_bytes(self.element(index)).into(),
            Dtype::Float64 => f64::from_le_bytes(self.element(index)),
        }
    }

    /// The exact element of an integer or boolean tensor; `None` for floats.
    pub fn integer(&self, index: usize) -> Option<i128> {
        match self.dtype {
            Dtype::Int64 => Some(i64::from_le_bytes(self.element(index)).into()),
            Dtype::Uint64 => Some(u64::from_le_bytes(self.element(index)).into()),
            dtype => dtype.integer_range().map(|_| self.value(index) as i128),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        (0..self.count()).map(|index| self.value(index))
    }

    /// The same elements under another shape.
    pub fn reshape(self, shape: Vec<usize>) -> Result<Self> {
        Self::new(self.dtype, shape, self.bytes)
    }

    /// Joins tensors of one type and shape along their first dimension.
    pub fn concatenate(parts: &[&Self]) -> Result<Self> {
        let Some((first, rest)) = parts.first().and_then(|part| part.shape.split_first()) else {
            bail!("there is no dimension to join along");
        };
        let bytes: Vec<&[u8]> = parts.iter().map(|part| part.bytes()).collect();
        Self::new(parts[0].dtype, [&[first * parts.len()], rest].concat(), bytes.concat())
    }

    /// Joins tensors of one type and shape along a new first dimension.
    pub fn stack(parts: &[&Self]) -> Result<Self> {
        let bytes: Vec<&[u8]> = parts.iter().map(|part| part.bytes()).collect();
        Self::new(parts[0].dtype, [&[parts.len()], parts[0].shape()].concat(), bytes.concat())
    }

    /// One entry of the first dimension, which it keeps with a size of 1.
    pub fn row(&self, row: usize) -> Result<Self> {
        self.entry(row)?.reshape([&[1], &self.shape[1..]].concat())
    }

    /// One entry of the first dimension, which it drops.
    pub fn entry(&self, row: usize) -> Result<Self> {
        let shape = self.shape[1..].to_vec();
        let length = self.dtype.bytes_for(&shape)?;
        Self::new(self.dtype, shape, self.bytes[row * length..][..length].into())
    }

    /// Reorders the dimensions, as NumPy's `transpose` does.
    pub fn permute(&self, axes: &[usize]) -> Self {
        let size = self.dtype.size();
        let stride = |axis: usize| size * self.shape[axis + 1..].iter().product::<usize>();
        let strides: Vec<usize> = axes.iter().map(|&axis| stride(axis)).collect();
        let shape: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        let mut bytes = Vec::with_capacity(self.bytes.len());
        let (mut index, mut at) = (vec![0; shape.len()], 0);
        while bytes.len() < self.bytes.len() {
            bytes.extend_from_slice(&self.bytes[at..at + size]);
            for axis in (0..shape.len()).rev() {
                index[axis] += 1;
                at += strides[axis];
                if index[axis] < shape[axis] {
                    break;
                }
                index[axis] = 0;
                at -= strides[axis] * shape[axis];
            }
        }
        Self { dtype: self.dtype, shape, bytes }
    }

    #[inline]
    fn element<const N: usize>(&self, index: usize) -> [u8; N] {
        self.bytes.as_chunks().0[index]
    }
}

/// The `count` indices with the highest scores, best first. Ties go to the earlier; NaN is left out.
pub fn best(
    count: usize,
    indices: impl Iterator<Item = usize>,
    score: impl Fn(usize) -> f64,
) -> Vec<usize> {
    let mut best: Vec<(f64, usize)> = Vec::new();
    for index in indices {
        let own = score(index);
        if !own.is_nan()
            && (best.len() < count || best.last().is_some_and(|(worst, _)| own > *worst))
        {
            best.insert(best.partition_point(|(other, _)| *other >= own), (own, index));
            best.truncate(count);
        }
    }
    best.into_iter().map(|(_, index)| index).collect()
}

/// Stored integers stand for `scale × (stored − zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quantization {
    pub scale: f64,
    pub zero_point: i64,
}

impl Quantization {
    pub fn real(self, stored: f64) -> f64 {
        self.scale * (stored - self.zero_point as f64)
    }

    pub fn stored(self, real: f64) -> f64 {
        (real / self.scale).round_ties_even() + self.zero_point as f64
    }
}

/// One dimension of a declared shape: a size, or the name (possibly empty) of one left open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Dim {
    Fixed(usize),
    Open(String),
}

/// What a model declares about one of its inputs or outputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TensorInfo {
    /// For TFLite, the name in the signature: conversion keeps it, unlike the tensor's own.
    pub name: String,
    /// The tensor's own name, where it differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// For a candidate's input, the name of the reference's input that gets the same data.
    #[serde(skip)]
    pub partner: Option<String>,
    pub dtype: Dtype,
    pub shape: Vec<Dim>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
}

impl TensorInfo {
    pub fn is_named(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// Each name by which a spec may call it.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [Some(&self.name), self.alias.as_ref(), self.partner.as_ref()]
            .into_iter()
            .flatten()
            .map(String::as_str)
    }

    /// Whether it holds integers that stand for themselves, as ids do.
    pub fn is_plain_integer(&self) -> bool {
        self.dtype.integer_range().is_some() && self.quantization.is_none()
    }

    /// Whether it is named as a mask is, whose ones hide nothing.
    pub fn is_mask(&self) -> bool {
        self.partner.as_ref().unwrap_or(&self.name).to_lowercase().contains("mask")
    }

    /// Such as `[batch, 3, ?, 224]`.
    pub fn shape_text(&self) -> String {
        let sizes = self.shape.iter().map(|dim| match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Open(name) if name.is_empty() => "?".into(),
            Dim::Open(name) => name.clone(),
        });
        format!("[{}]", sizes.collect::<Vec<_>>().join(", "))
    }
}

/// A key of [`Signature::metadata`]: the model's string labels are given as indices into `names`.
pub const INDEXED_LABELS: &str = "indexed_labels";

/// A model's inputs and outputs, in its own order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Signature {
    pub inputs: Vec<TensorInfo>,
    #[serde(default)]
    pub outputs: Vec<TensorInfo>,
    /// What its exporter wrote into the model's file, such as ONNX's `metadata_props`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub metadata: IndexMap<String, String>,
}
