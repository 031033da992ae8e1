//! Weights as files hold them ([`Raw`]), and ready to multiply ([`Matrix`]).

use anyhow::{Result, ensure};
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Tensor};

use super::kernels::{Isa, Packed};
use super::kind::{IQ4_NL_VALUES, Kind};

/// Rows of floats or of GGML's blocks. A vector is one row.
#[derive(Clone)]
pub struct Raw {
    pub kind: Kind,
    pub rows: usize,
    pub columns: usize,
    pub bytes: Vec<u8>,
}

/// A change to a matrix, given as the product `up · down`.
pub struct LowRankUpdate {
    pub up: Tensor,
    pub down: Tensor,
}

impl Raw {
    /// The size of one row in bytes.
    pub fn row_bytes(&self) -> usize {
        self.kind.row_bytes(self.columns)
    }

    /// The values as an `f32` tensor on the CPU.
    pub fn tensor(&self) -> Result<Tensor> {
        dequantize(self.kind, &self.bytes, self.rows, self.columns)
    }

    /// The values as `f32`, row after row.
    pub fn floats(&self) -> Result<Vec<f32>> {
        floats(&self.tensor()?)
    }

    /// Adds the update, if there is one, and stores the sum as `kind`. It goes a few rows at a
    /// time, so that a model's peak memory is not that of a float copy.
    pub fn convert(self, kind: Kind, update: Option<LowRankUpdate>) -> Result<Self> {
        const ROWS: usize = 256;
        if kind == self.kind && update.is_none() {
            return Ok(self);
        }
        let mut converted = Self { kind, bytes: Vec::new(), ..self };
        converted.bytes.reserve_exact(self.rows * converted.row_bytes());
        for (index, part) in self.bytes.chunks(ROWS * self.row_bytes()).enumerate() {
            let rows = part.len() / self.row_bytes();
            let mut values = dequantize(self.kind, part, rows, self.columns)?;
            if let Some(LowRankUpdate { up, down }) = &update {
                values = (values + up.narrow(0, index * ROWS, rows)?.matmul(down)?)?;
            }
            converted
                .bytes
                .extend_from_slice(&QTensor::quantize(&values, in_candle(kind))?.data()?);
        }
        Ok(converted)
    }
}

fn float_type(kind: Kind) -> Option<DType> {
    match kind {
        Kind::F32 => Some(DType::F32),
        Kind::F16 => Some(DType::F16),
        Kind::BF16 => Some(DType::BF16),
        _ => None,
    }
}

fn dequantize(kind: Kind, bytes: &[u8], rows: usize, columns: usize) -> Result<Tensor> {
    if let Some(dtype) = float_type(kind) {
        let stored = Tensor::from_raw_buffer(bytes, dtype, &[rows, columns], &Device::Cpu)?;
        return Ok(stored.to_dtype(DType::F32)?);
    }
    Ok(candle_blocks(kind, bytes, [rows, columns], &Device::Cpu)?.dequantize(&Device::Cpu)?)
}

/// The kind as which candle holds these weights.
pub fn in_candle(kind: Kind) -> GgmlDType {
    match kind {
        Kind::F32 => GgmlDType::F32,
        Kind::F16 => GgmlDType::F16,
        Kind::BF16 => GgmlDType::BF16,
        Kind::Q4_0 => GgmlDType::Q4_0,
        Kind::Q4_1 => GgmlDType::Q4_1,
        Kind::Q5_0 => GgmlDType::Q5_0,
        Kind::Q5_1 => GgmlDType::Q5_1,
        Kind::Q8_0 | Kind::IQ4_NL => GgmlDType::Q8_0,
        Kind::Q2_K => GgmlDType::Q2K,
        Kind::Q3_K => GgmlDType::Q3K,
        Kind::Q4_K => GgmlDType::Q4K,
        Kind::Q5_K => GgmlDType::Q5K,
        Kind::Q6_K => GgmlDType::Q6K,
    }
}

fn candle_blocks(kind: Kind, bytes: &[u8], shape: [usize; 2], device: &Device) -> Result<QTensor> {
    let widened = (kind == Kind::IQ4_NL).then(|| widen_iq4_nl(bytes));
    let bytes = widened.as_deref().unwrap_or(bytes);
    Ok(qtensor_from_ggml(in_candle(kind), bytes, shape.into(), device)?)
}

/// The `Q8_0` blocks that have exactly the same values.
fn widen_iq4_nl(bytes: &[u8]) -> Vec<u8> {
    let mut widened = Vec::new();
    for block in bytes.chunks_exact(Kind::IQ4_NL.block_bytes()) {
        let (scale, nibbles) = block.split_at(2);
        widened.extend(scale);
        for shift in [0, 4] {
            let values = nibbles.iter().map(|byte| IQ4_NL_VALUES[usize::from(byte >> shift & 15)]);
            widened.extend(values.map(i8::cast_unsigned));
        }
    }
    widened
}

/// Copies an `f32` tensor's values into main memory, row after row.
pub fn floats(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_vec1()?)
}

/// The device and the kernels that compute a matrix's products.
#[derive(Clone, Debug)]
pub enum Place {
    /// The CPU, with the project's own kernels.
    Tuned(Isa),
    /// Any device, with candle's.
    Stock(Device),
}

impl Place {
    /// The CPU, with our kernels if it can run them and with candle's if not.
    pub fn cpu() -> Self {
        Isa::best().map_or(Self::Stock(Device::Cpu), Self::Tuned)
    }

    /// The device that holds the weights.
    pub fn device(&self) -> &Device {
        match self {
            Self::Tuned(_) => &Device::Cpu,
            Self::Stock(device) => device,
        }
    }
}

/// Weights that are ready to multiply. Activations are always `f32`, however these are stored.
pub enum Matrix {
    Packed(Packed),
    Float(Tensor),
    Quantised { weights: QMatMul, device: Device, columns: usize },
}

impl Matrix {
    /// Copies the weights to their place. A kind that our kernels lack goes to candle's.
    pub fn new(raw: &Raw, place: &Place) -> Result<Self> {
        let Raw { kind, rows, columns, ref bytes } = *raw;
        ensure!(
            rows * columns > 0 && bytes.len() == rows * raw.row_bytes(),
            "a matrix of {rows}×{columns} has {} bytes",
            bytes.len()
        );
        let device = place.device();
        Ok(match (place, float_type(kind)) {
            (&Place::Tuned(isa), _) if Packed::supports(isa, kind) => {
                Self::Packed(Packed::new(isa, kind, rows, columns, bytes))
            }
            (_, Some(dtype)) => {
                Self::Float(Tensor::from_raw_buffer(bytes, dtype, &[rows, columns], device)?)
            }
            (_, None) => {
                // candle uses these instructions without asking whether the CPU has them.
                #[cfg(target_arch = "aarch64")]
                ensure!(
                    !device.is_cpu() || std::arch::is_aarch64_feature_detected!("dotprod"),
                    "quantised weights need Arm's dot-product instructions, which this CPU lacks\n\
                     help: run the model with `dtype = \"f32\"` and no `quantize`, or on the \
                     worker `builtin = \"llama-cpp\"`"
                );
                let blocks = candle_blocks(kind, bytes, [rows, columns], device)?;
                let weights = QMatMul::from_qtensor(blocks)?;
                Self::Quantised { weights, device: device.clone(), columns }
            }
        })
    }

    /// Computes `x · selfᵀ`, for `x` on the matrix's device.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Packed(packed) => {
                let y = packed.apply(&floats(x)?);
                Tensor::from_vec(y, (x.dim(0)?, packed.rows), &Device::Cpu)?
            }
            // candle has no bf16 product on the CPU, and its f16 one sums in f16.
            Self::Float(weights) if weights.device().is_cpu() => {
                x.matmul(&weights.to_dtype(DType::F32)?.t()?)?
            }
            Self::Float(weights) => {
                x.to_dtype(weights.dtype())?.matmul(&weights.t()?)?.to_dtype(DType::F32)?
            }
            Self::Quantised { weights, .. } => weights.forward(&x.contiguous()?)?,
        })
    }

    /// Like [`Self::forward`], for rows in main memory.
    pub fn apply(&self, x: &[f32]) -> Result<Vec<f32>> {
        let (device, columns) = match self {
            Self::Packed(packed) => return Ok(packed.apply(x)),
            Self::Float(weights) => (weights.device(), weights.dim(1)?),
            Self::Quantised { device, columns, .. } => (device, *columns),
        };
        let x = Tensor::from_slice(x, (x.len() / columns, columns), device)?;
        floats(&self.forward(&x)?)
    }

    /// Looks up the rows at `indices`, as an embedding does.
    pub fn rows(&self, indices: &[u32]) -> Result<Vec<f32>> {
        let rows = match self {
            Self::Packed(packed) => {
                let bytes: Vec<u8> =
                    indices.iter().flat_map(|&row| packed.row(row as usize)).collect();
                dequantize(packed.kind(), &bytes, indices.len(), packed.columns)?
            }
            Self::Float(weights) => {
                let indices = Tensor::new(indices, weights.device())?;
                weights.index_select(&indices, 0)?.to_dtype(DType::F32)?
            }
            Self::Quantised { weights, device, .. } => {
                weights.embedding(&Tensor::new(indices, device)?)?
            }
        };
        floats(&rows)
    }
}
