//! From stored tensors to a layer's matrices: un-permuted, merged, quantised and joined.
//! Start at [`Reader`].

use anyhow::{Result, bail};
use candle_core::quantized::GgmlDType as Kind;
use candle_core::{Device, Tensor};
use indexmap::IndexMap;

use super::config::Config;
use super::lora::Adapter;
use crate::backend::candle::archive::Archive;
use crate::backend::candle::kernels::rows;
use crate::backend::candle::matrix::{Matrix, Place, Raw, floats};

const EMBEDDING: &str = "model.embed_tokens";
const HEAD: &str = "lm_head";

/// Projections of one input, side by side. Those of one kind are a single product.
pub struct Linear {
    parts: Vec<Matrix>,
    bias: Option<Vec<f32>>,
    /// The bias on the matrices' device.
    device_bias: Option<Tensor>,
    columns: usize,
}

impl Linear {
    pub fn apply(&self, x: &[f32]) -> Result<Vec<f32>> {
        let [matrix] = &self.parts[..] else {
            return floats(&self.forward(&Tensor::from_slice(
                x,
                (x.len() / self.columns, self.columns),
                &Device::Cpu,
            )?)?);
        };
        let mut y = matrix.apply(x)?;
        if let Some(bias) = &self.bias {
            y.chunks_exact_mut(bias.len()).for_each(|row| rows::add(row, bias));
        }
        Ok(y)
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = Tensor::cat(
            &self.parts.iter().map(|matrix| matrix.forward(x)).collect::<Result<Vec<_>>>()?,
            1,
        )?;
        Ok(self.device_bias.as_ref().map_or(Ok(y.clone()), |bias| y.broadcast_add(bias))?)
    }
}

pub struct LayerWeights {
    pub attention_norm: Vec<f32>,
    pub query_key_value: Linear,
    pub output: Linear,
    pub mlp_norm: Vec<f32>,
    pub gate_up: Linear,
    pub down: Linear,
}

pub struct Reader<'a> {
    pub config: &'a Config,
    pub archive: Archive,
    pub adapter: Option<Adapter>,
    pub interleaved: bool,
    /// How float matrices are stored; `None` leaves them as the file has them.
    pub dtype: Option<Kind>,
    pub quantize: Option<Kind>,
    /// The matrices that `quantize` does not fit, by their width.
    pub misfits: IndexMap<usize, Vec<String>>,
    pub quantised: usize,
}

impl Reader<'_> {
    /// The embedding, and the output matrix unless that is the same one.
    pub fn ends(&mut self, head_place: &Place) -> Result<(Matrix, Option<Matrix>)> {
        let (shape, head_name) =
            ([self.config.vocabulary, self.config.width], format!("{HEAD}.weight"));
        let adapted = self.adapter.as_ref().is_some_and(|adapter| adapter.updates(HEAD));
        let shared = self.config.tied && !adapted && head_place.device().is_cpu();
        if self.config.tied
            && !shared
            && let Some(entry) = self.archive.entry(&format!("{EMBEDDING}.weight")).cloned()
        {
            self.archive.add(head_name, entry)?;
        }
        let embedding = Matrix::new(&self.matrix(EMBEDDING, shape)?, &Place::cpu())?;
        Ok((
            embedding,
            if shared { None } else { Some(Matrix::new(&self.matrix(HEAD, shape)?, head_place)?) },
        ))
    }

    pub fn norm(&mut self, module: &str) -> Result<Vec<f32>> {
        self.archive.take(&format!("{module}.weight"), &[self.config.width])?.floats()
    }

    pub fn layer(&mut self, index: usize, place: &Place) -> Result<LayerWeights> {
        let Config { width, inner_width, heads, kv_heads, head_width, .. } = *self.config;
        let (queries, keys) = (heads * head_width, kv_heads * head_width);
        let prefix = format!("model.layers.{index}");
        let (attention_norm, mlp_norm) = (
            self.norm(&format!("{prefix}.input_layernorm"))?,
            self.norm(&format!("{prefix}.post_attention_layernorm"))?,
        );
        let mut linear =
            |modules: &[(&str, usize)], columns| self.linear(&prefix, modules, columns, place);
        Ok(LayerWeights {
            attention_norm,
            query_key_value: linear(
                &[
                    ("self_attn.q_proj", queries),
                    ("self_attn.k_proj", keys),
                    ("self_attn.v_proj", keys),
                ],
                width,
            )?,
            output: linear(&[("self_attn.o_proj", width)], queries)?,
            mlp_norm,
            gate_up: linear(
                &[("mlp.gate_proj", inner_width), ("mlp.up_proj", inner_width)],
                width,
            )?,
            down: linear(&[("mlp.down_proj", width)], inner_width)?,
        })
    }

    /// Makes sure that every tensor found its place, and returns what a reader should know.
    pub fn finish(self) -> Result<Vec<String>> {
        if let Some(name) =
            self.archive.remaining().find(|name| !name.ends_with("rotary_emb.inv_freq"))
        {
            bail!("the weights have a tensor {name}, which this architecture has no place for");
        }
        self.adapter.map(Adapter::finish).transpose()?;
        let notes = self.misfits.iter().map(|(width, modules)| {
            let kinds: indexmap::IndexSet<&str> = modules.iter().filter_map(|module| module.rsplit('.').next()).collect();
            let kinds = kinds.into_iter().collect::<Vec<_>>().join(", ");
            format!("{} matrices ({kinds}) are not quantised: their width, {width}, is no multiple of 32, as q8_0 and q4_0 need", modules.len())
        });
        let notes: Vec<String> = notes.collect();
        if self.quantize.is_some() && self.quantised == 0 {
            bail!("`quantize` fits no matrix of this model: {}", notes.join("; "));
        }
        Ok(notes)
    }

    fn linear(
        &mut self,
        prefix: &str,
        modules: &[(&str, usize)],
        columns: usize,
        place: &Place,
    ) -> Result<Linear> {
        let (mut parts, mut bias, mut biased) = (Vec::<Raw>::new(), Vec::new(), false);
        for &(module, rows) in modules {
            let module = format!("{prefix}.{module}");
            let raw = self.matrix(&module, [rows, columns])?;
            match parts.last_mut().filter(|last| last.kind == raw.kind) {
                Some(last) => {
                    last.rows += rows;
                    last.bytes.extend(raw.bytes);
                }
                None => parts.push(raw),
            }
            let name = format!("{module}.bias");
            let own = self
                .archive
                .entry(&name)
                .is_some()
                .then(|| self.archive.take(&name, &[rows])?.floats())
                .transpose()?;
            biased |= own.is_some();
            bias.extend(self.in_halves(&module, own.unwrap_or_else(|| vec![0.0; rows]), 1));
        }
        let bias = biased.then_some(bias);
        let device_bias =
            bias.as_deref().map(|bias| Tensor::new(bias, place.device())).transpose()?;
        Ok(Linear {
            parts: parts.iter().map(|raw| Matrix::new(raw, place)).collect::<Result<_>>()?,
            bias,
            device_bias,
            columns,
        })
    }

    fn matrix(&mut self, module: &str, shape: [usize; 2]) -> Result<Raw> {
        let mut raw = self.archive.take(&format!("{module}.weight"), &shape)?;
        let row_bytes = raw.row_bytes();
        raw.bytes = self.in_halves(module, std::mem::take(&mut raw.bytes), row_bytes);
        let update =
            self.adapter.as_mut().map(|adapter| adapter.take(module, shape)).transpose()?.flatten();
        let fitting = self.quantize.filter(|kind| raw.columns.is_multiple_of(kind.block_size()));
        match fitting {
            Some(_) => self.quantised += 1,
            None if self.quantize.is_some() => {
                self.misfits.entry(raw.columns).or_default().push(module.into())
            }
            None => {}
        }
        let kind = fitting.or(self.dtype).unwrap_or(raw.kind);
        raw.convert(kind, update)
    }

    /// Orders the rows of queries and keys for rotating each head's halves, as adapters expect.
    fn in_halves<T: Copy>(&self, module: &str, values: Vec<T>, row_length: usize) -> Vec<T> {
        if !self.interleaved || !(module.ends_with("q_proj") || module.ends_with("k_proj")) {
            return values;
        }
        let heads = values.chunks_exact(self.config.head_width * row_length);
        heads
            .flat_map(|head| {
                (0..2).flat_map(move |parity| head.chunks_exact(row_length).skip(parity).step_by(2))
            })
            .flatten()
            .copied()
            .collect()
    }
}
