//! From stored tensors to a layer's matrices: un-permuted, merged, quantised and joined.
//! Start at [`Reader`].

use anyhow::{Result, bail};
use indexmap::{IndexMap, IndexSet};

use super::config::Config;
use super::linear::Linear;
use super::lora::Adapter;
use super::source::Conventions;
use super::usage::Usage;
use crate::backend::candle::archive::Archive;
use crate::backend::candle::kind::Kind;
use crate::backend::candle::matrix::{Matrix, Place, Raw};
use crate::value::Runtime;

pub const EMBEDDING: &str = "model.embed_tokens";
const HEAD: &str = "lm_head";

/// Joining small matrices saves a product's overhead. Joining large ones only raises peak memory.
const MOST_JOINED_BYTES: usize = 4 << 20;

/// The weights of one decoder layer.
pub struct LayerWeights<Norm> {
    /// For what goes into attention, and into the MLP.
    pub input_norms: [Norm; 2],
    /// For what comes out of them.
    pub output_norms: Option<[Norm; 2]>,
    /// For the queries, and the keys.
    pub head_norms: Option<[Norm; 2]>,
    pub query_key_value: Linear,
    pub output: Linear,
    pub gate_up: Linear,
    pub down: Linear,
}

impl<Norm> LayerWeights<Norm> {
    /// The same weights, with each normalisation's in another form.
    pub fn with_norms<T>(self, convert: impl Fn(Norm) -> Result<T>) -> Result<LayerWeights<T>> {
        let both = |[first, second]: [Norm; 2]| anyhow::Ok([convert(first)?, convert(second)?]);
        Ok(LayerWeights {
            input_norms: both(self.input_norms)?,
            output_norms: self.output_norms.map(both).transpose()?,
            head_norms: self.head_norms.map(both).transpose()?,
            query_key_value: self.query_key_value,
            output: self.output,
            gate_up: self.gate_up,
            down: self.down,
        })
    }
}

/// How the matrices are to be held in memory.
pub struct Storage {
    /// The type of those that are not quantised. `None` leaves them as the file has them.
    pub dtype: Option<Kind>,
    /// The type of every matrix whose rows are whole blocks of it.
    pub quantize: Option<Kind>,
}

/// Takes a model's tensors out of its archive, one module at a time.
pub struct Reader<'a> {
    config: &'a Config,
    archive: Archive,
    adapter: Option<Adapter>,
    conventions: Conventions,
    usage: Usage,
    storage: Storage,
    /// The modules that `quantize` does not fit, by their width.
    unquantised: IndexMap<usize, Vec<String>>,
    any_quantised: bool,
    /// The size of the matrices so far, as they are held.
    held_bytes: usize,
    /// Each change that was made to the kind of a matrix which the file has quantised.
    converted: IndexSet<String>,
}

impl<'a> Reader<'a> {
    /// Makes a reader that has taken nothing yet. Call [`Self::finish`] after the last module.
    pub fn new(
        config: &'a Config,
        archive: Archive,
        adapter: Option<Adapter>,
        conventions: Conventions,
        storage: Storage,
    ) -> Self {
        let unquantised = IndexMap::new();
        Self {
            config,
            archive,
            adapter,
            conventions,
            usage: Usage::default(),
            storage,
            unquantised,
            any_quantised: false,
            held_bytes: 0,
            converted: IndexSet::new(),
        }
    }

    /// Reads the embedding, and the output matrix unless that is the same one.
    pub fn embedding_and_head(&mut self, head_place: &Place) -> Result<(Matrix, Option<Matrix>)> {
        let shape = [self.config.vocabulary, self.config.width];
        let adapted = self
            .adapter
            .as_ref()
            .is_some_and(|adapter| adapter.updates(HEAD) || adapter.updates(EMBEDDING));
        let shared = self.config.tied && !adapted && head_place.device().is_cpu();
        // A tied head that has an update or a device of its own reads the embedding's bytes again.
        if self.config.tied
            && !shared
            && let Some(entry) = self.archive.entry(&format!("{EMBEDDING}.weight")).cloned()
        {
            self.archive.add(format!("{HEAD}.weight"), entry)?;
        }
        let raw = self.matrix(EMBEDDING, shape)?;
        if shared {
            // The adapter's copy of a tied head is its copy of the embedding.
            if let Some(adapter) = &mut self.adapter {
                adapter.take_base(HEAD, shape)?;
            }
            return Ok((self.place(&raw, &Place::cpu())?, None));
        }
        let embedding = Matrix::new(&raw, &Place::cpu())?;
        self.held_bytes += raw.rows * raw.kind.row_bytes(raw.columns);
        drop(raw);
        let raw = self.matrix(HEAD, shape)?;
        Ok((embedding, Some(self.place(&raw, head_place)?)))
    }

    /// Reads the weight of a normalisation.
    pub fn norm(&mut self, module: &str, width: usize) -> Result<Vec<f32>> {
        let stored = self.archive.take(&format!("{module}.weight"), &[width])?.floats()?;
        Ok(stored.into_iter().map(|weight| weight + self.conventions.norm_offset).collect())
    }

    /// Reads one decoder layer, and puts its matrices at `place`.
    pub fn layer(&mut self, index: usize, place: &Place) -> Result<LayerWeights<Vec<f32>>> {
        let Config { width, inner_width, heads, kv_heads, head_width, .. } = *self.config;
        let query_width = heads * head_width;
        let key_width = kv_heads * head_width;
        let prefix = format!("model.layers.{index}");
        let query_key_value = [
            ("self_attn.q_proj", query_width),
            ("self_attn.k_proj", key_width),
            ("self_attn.v_proj", key_width),
        ];
        let gate_up = [("mlp.gate_proj", inner_width), ("mlp.up_proj", inner_width)];
        let plan = self.config.layers[index];
        let mut norms = |names: [&str; 2], width: usize| {
            let [first, second] = names.map(|name| self.norm(&format!("{prefix}.{name}"), width));
            anyhow::Ok([first?, second?])
        };
        // `post_attention_layernorm` is the MLP's input in Llama, and attention's output in Gemma.
        let before_mlp = if plan.norms_outputs {
            "pre_feedforward_layernorm"
        } else {
            "post_attention_layernorm"
        };
        let of_outputs = ["post_attention_layernorm", "post_feedforward_layernorm"];
        let of_heads = ["self_attn.q_norm", "self_attn.k_norm"];
        Ok(LayerWeights {
            input_norms: norms(["input_layernorm", before_mlp], width)?,
            output_norms: plan.norms_outputs.then(|| norms(of_outputs, width)).transpose()?,
            head_norms: plan.norms_heads.then(|| norms(of_heads, head_width)).transpose()?,
            query_key_value: self.linear(&prefix, &query_key_value, width, place)?,
            output: self.linear(&prefix, &[("self_attn.o_proj", width)], query_width, place)?,
            gate_up: self.linear(&prefix, &gate_up, width, place)?,
            down: self.linear(&prefix, &[("mlp.down_proj", width)], inner_width, place)?,
        })
    }

    /// Makes sure that every tensor was used, and tells the report how they are held.
    pub fn finish(self, runtime: &mut Runtime) -> Result<()> {
        let unused = self.archive.remaining().find(|name| !name.ends_with("rotary_emb.inv_freq"));
        if let Some(name) = unused {
            bail!("the weights have a tensor {name}, which this architecture has no place for");
        }
        if let Some(adapter) = self.adapter {
            adapter.finish()?;
        }
        let mut notes: Vec<String> = self
            .unquantised
            .iter()
            .map(|(&width, modules)| unquantised_note(width, modules))
            .collect();
        if self.storage.quantize.is_some() && !self.any_quantised {
            bail!("`quantize` fits no matrix of this model: {}", notes.join("; "));
        }
        if !self.converted.is_empty() {
            notes.push(format!(
                "the file's quantised matrices were converted {}, so these are not the file's own figures",
                Vec::from_iter(self.converted).join(" and ")
            ));
        }
        runtime.notes.extend(notes);
        runtime.weight_bytes = self.any_quantised.then_some(self.held_bytes as u64);
        self.usage.describe(runtime);
        Ok(())
    }

    /// Makes a matrix that will be multiplied.
    fn place(&mut self, raw: &Raw, place: &Place) -> Result<Matrix> {
        let matrix = Matrix::new(raw, place)?;
        self.held_bytes += raw.rows * raw.kind.row_bytes(raw.columns);
        self.usage.add(raw, place, &matrix);
        Ok(matrix)
    }

    /// Joins modules that share an input. Each is given as its name and its number of rows.
    fn linear(
        &mut self,
        prefix: &str,
        modules: &[(&str, usize)],
        columns: usize,
        place: &Place,
    ) -> Result<Linear> {
        let mut parts = Vec::new();
        let mut joined: Option<Raw> = None;
        let mut bias = Vec::new();
        let mut has_bias = false;
        for &(module, rows) in modules {
            let module = format!("{prefix}.{module}");
            if let Some(large) = joined.take_if(|raw| raw.bytes.len() > MOST_JOINED_BYTES) {
                parts.push(self.place(&large, place)?);
            }
            let raw = self.matrix(&module, [rows, columns])?;
            if let Some(last) = joined.as_mut().filter(|last| last.kind == raw.kind) {
                last.rows += rows;
                last.bytes.extend(raw.bytes);
            } else if let Some(last) = joined.replace(raw) {
                parts.push(self.place(&last, place)?);
            }
            let bias_name = format!("{module}.bias");
            if self.archive.entry(&bias_name).is_some() {
                let values = self.archive.take(&bias_name, &[rows])?.floats()?;
                bias.extend(self.deinterleave(&module, values, 1));
                has_bias = true;
            } else {
                bias.resize(bias.len() + rows, 0.0);
            }
        }
        parts.extend(joined.map(|last| self.place(&last, place)).transpose()?);
        Linear::new(parts, has_bias.then_some(bias), columns, place)
    }

    /// Reads a module's matrix, merges the adapter into it, and converts it for storage.
    fn matrix(&mut self, module: &str, shape: [usize; 2]) -> Result<Raw> {
        let mut raw = self.archive.take(&format!("{module}.weight"), &shape)?;
        let row_bytes = raw.row_bytes();
        raw.bytes = self.deinterleave(module, raw.bytes, row_bytes);
        let stored_kind = raw.kind;
        let mut update = None;
        if let Some(adapter) = &mut self.adapter {
            raw = adapter.take_base(module, shape)?.unwrap_or(raw);
            update = adapter.take(module, shape)?;
        }
        let mut kind = self.storage.dtype.unwrap_or(stored_kind);
        if let Some(quantised) = self.storage.quantize {
            if raw.columns.is_multiple_of(quantised.block_size()) {
                kind = quantised;
                self.any_quantised = true;
            } else {
                self.unquantised.entry(raw.columns).or_default().push(module.into());
            }
        }
        // These weights lie on their kind's steps, so rounding to it again would undo the adapter.
        if update.is_some() && stored_kind.is_quantised() && kind == stored_kind {
            kind = Kind::F16;
        }
        if stored_kind.is_quantised() && kind != stored_kind {
            self.converted.insert(format!("from {stored_kind:?} to {kind:?}"));
        }
        raw.convert(kind, update)
    }

    /// Orders the rows of queries and keys for rotating each head's halves, as adapters expect.
    fn deinterleave<T: Copy>(&self, module: &str, values: Vec<T>, row_length: usize) -> Vec<T> {
        let is_rotated = module.ends_with("q_proj") || module.ends_with("k_proj");
        if !self.conventions.is_interleaved || !is_rotated {
            return values;
        }
        let mut ordered = Vec::with_capacity(values.len());
        for head in values.chunks_exact(self.config.head_width * row_length) {
            for parity in 0..2 {
                for row in head.chunks_exact(row_length).skip(parity).step_by(2) {
                    ordered.extend_from_slice(row);
                }
            }
        }
        ordered
    }
}

fn unquantised_note(width: usize, modules: &[String]) -> String {
    let short_names: IndexSet<&str> =
        modules.iter().filter_map(|module| module.rsplit('.').next()).collect();
    format!(
        "{} matrices ({}) are not quantised: their width, {width}, is no multiple of 32, \
         as q8_0 and q4_0 need",
        modules.len(),
        Vec::from_iter(short_names).join(", ")
    )
}
