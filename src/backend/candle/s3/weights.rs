//! An S3 model's weights, from ONNX or safetensors, under the names that `s3tokenizer` gives them.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use candle_core::quantized::GgmlDType as Kind;
use regex::Regex;

use crate::backend::candle::archive::{Archive, Entry};
use crate::backend::candle::matrix::Raw;
use crate::backend::onnx::proto::{self, Node};
use crate::value::Variant;

pub const POSITIONS: &str = "encoder.positional_embedding";
pub const CODEBOOK: &str = "quantizer._codebook.embed";
pub const PROJECTION: &str = "quantizer._codebook.project_down";

pub struct Weights {
    archive: Archive,
    /// ONNX holds each matrix with its inputs down and its outputs across.
    transposed: bool,
    /// Of the first convolution, where the file says.
    stride: Option<usize>,
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let mut weights = Self { archive: Archive::default(), transposed: false, stride: None };
        if path.extension().is_some_and(|ending| ending == "safetensors") {
            weights.archive.add_safetensors(path)?;
        } else {
            weights.add_onnx(path)?;
        }
        Ok(weights)
    }

    /// The published files' initialisers have generated names, so each is known by its node.
    fn add_onnx(&mut self, path: &Path) -> Result<()> {
        let (model, file) = proto::read_with_bytes(path)?;
        let graph = model.graph.unwrap_or_default();
        let mut tensors: HashMap<&str, &proto::Tensor> = graph
            .initializers
            .iter()
            .filter(|tensor| tensor.is_weight())
            .map(|tensor| (tensor.name.as_str(), tensor))
            .collect();
        let (mut convolutions, mut placed) = (0, HashSet::new());
        self.transposed = true;
        for node in &graph.nodes {
            // Exporters keep one copy of equal weights, and pass it on through these.
            if let ("Identity", [from], [to]) =
                (node.operator.as_str(), &node.inputs[..], &node.outputs[..])
            {
                tensors.extend(tensors.get(from.as_str()).map(|&tensor| (to.as_str(), tensor)));
                continue;
            }
            if node.operator == "Conv" && !node.name.contains("blocks.") {
                convolutions += 1;
                self.stride = self.stride.or(Some(node.integer("strides").unwrap_or(1) as usize));
            }
            for (position, tensor) in node
                .inputs
                .iter()
                .enumerate()
                .filter_map(|(at, input)| Some((at, *tensors.get(input.as_str())?)))
            {
                match place(node, position, tensor.dims.len(), convolutions) {
                    Some(name) => {
                        ensure!(
                            self.archive.entry(&name).is_none(),
                            "cannot place the weight {}: there already is a {name}",
                            tensor.name
                        );
                        self.archive.add(name, entry(tensor, path, &file)?)?;
                    }
                    // Its other constants are the codebook again, and the powers of three.
                    None if node.name.contains("quantizer") => {}
                    None => continue,
                }
                placed.insert(tensor.name.as_str());
            }
        }
        let stray = graph
            .initializers
            .iter()
            .find(|tensor| tensor.is_weight() && !placed.contains(tensor.name.as_str()));
        stray.map_or(Ok(()), |tensor| bail!("cannot place the weight {}", tensor.name))
    }

    /// What the file says, which `asked` must not contradict.
    pub fn variant(&self, asked: Option<Variant>, path: &Path) -> Result<Variant> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let found = match (self.archive.entry(POSITIONS), self.stride) {
            (None, _) => Variant::V2At25Hz,
            (_, Some(1)) => Variant::V1,
            (_, Some(_)) => Variant::V1At25Hz,
            // The two have the same weights, and differ in a stride that safetensors do not hold.
            (_, None) => match asked {
                Some(Variant::V1At25Hz) => Variant::V1At25Hz,
                Some(_) => Variant::V1,
                None if name.ends_with("v1_25hz") => Variant::V1At25Hz,
                None if name.ends_with("v1") => Variant::V1,
                None => bail!("it may be v1 or v1_25hz, and no `variant` says which"),
            },
        };
        match asked {
            Some(asked) if asked != found => {
                bail!("its weights are those of {found}, and `variant` is {asked}")
            }
            _ => Ok(found),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.archive.entry(name).is_some()
    }

    /// As PyTorch has it.
    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        let mut shape = self
            .archive
            .entry(name)
            .with_context(|| format!("it has no weight {name}"))?
            .shape
            .clone();
        ensure!(!shape.is_empty() && !shape.contains(&0), "the weight {name} is empty");
        if self.is_transposed(name, &shape) {
            shape.reverse();
        }
        Ok(shape)
    }

    /// A weight that must have this shape, row-major.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        if self.is_transposed(name, shape) {
            let (stored, [rows, columns]) =
                (self.archive.take(name, &[shape[1], shape[0]])?.floats()?, [shape[0], shape[1]]);
            let mut values = vec![0.0; stored.len()];
            // A few rows at a time, so that both sides stay in the cache.
            for first in (0..rows).step_by(8) {
                for (column, across) in stored.chunks_exact(rows).enumerate() {
                    (first..rows.min(first + 8))
                        .for_each(|row| values[row * columns + column] = across[row]);
                }
            }
            return Ok(values);
        }
        self.archive.take(name, shape)?.floats()
    }

    pub fn finish(self) -> Result<()> {
        self.archive
            .remaining()
            .next()
            .map_or(Ok(()), |name| bail!("cannot place the weight {name}"))
    }

    fn is_transposed(&self, name: &str, shape: &[usize]) -> bool {
        self.transposed && shape.len() == 2 && name != POSITIONS
    }
}

pub fn raw(values: &[f32], columns: usize) -> Raw {
    Raw {
        kind: Kind::F32,
        rows: values.len() / columns,
        columns,
        bytes: bytemuck::cast_slice(values).into(),
    }
}

/// The name of the weight, of so many dimensions, that is a node's input at `position`.
fn place(node: &Node, position: usize, dimensions: usize, convolutions: usize) -> Option<String> {
    static IN_BLOCK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"blocks\.\d+/.*/").expect("the pattern is valid"));
    let part = match (node.operator.as_str(), position) {
        ("Add", _) | ("Conv" | "LayerNormalization", 2) => "bias",
        _ => "weight",
    };
    if let Some(layer) = IN_BLOCK.find(&node.name) {
        return Some(format!(
            "encoder.{}{part}",
            layer.as_str().replace('/', ".").replace("mlp.mlp", "mlp")
        ));
    }
    let input = &node.inputs[position];
    match node.operator.as_str() {
        "Conv" => Some(format!("encoder.conv{convolutions}.{part}")),
        "Pow" if node.name.contains("_codebook") && dimensions == 2 => Some(CODEBOOK.into()),
        _ if input.ends_with("positional_embedding") => Some(POSITIONS.into()),
        "MatMul" | "Add"
            if node.name.contains("/project_")
                || input == "onnx::MatMul_2536"
                || input.contains(".project_in.") =>
        {
            Some(format!("{PROJECTION}.{part}"))
        }
        _ => None,
    }
}

fn entry(tensor: &proto::Tensor, path: &Path, file: &[u8]) -> Result<Entry> {
    let shape =
        tensor.dims.iter().map(|&size| size.try_into()).collect::<Result<Vec<usize>, _>>()?;
    let kind = [(1, Kind::F32), (10, Kind::F16), (16, Kind::BF16)]
        .into_iter()
        .find(|(code, _)| *code == tensor.element);
    let kind = kind.map(|(_, kind)| kind).ok_or_else(|| format!("ONNX type {}", tensor.element));
    if let Some(location) = tensor.external("location") {
        let offset = tensor.external("offset").map_or(Ok(0), str::parse)?;
        return Ok(Entry { file: path.with_file_name("").join(location), offset, kind, shape });
    }
    let data = if tensor.raw_data.is_empty() { &tensor.float_data } else { &tensor.raw_data };
    // The decoded message borrows the file's bytes, so its address gives its place.
    let offset = data.as_ptr().addr().wrapping_sub(file.as_ptr().addr()) as u64;
    let entry = Entry { file: path.into(), offset, kind, shape };
    ensure!(
        entry.kind.is_err() || entry.byte_length() == Some(data.len() as u64),
        "the size of {} is not that of its shape",
        tensor.name
    );
    Ok(entry)
}
