//! An S3 model's weights, from ONNX or safetensors, under the names that `s3tokenizer` gives them.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use crate::backend::candle::archive::{Archive, Entry};
use crate::backend::candle::kind::Kind;
use crate::backend::candle::matrix::Raw;
use crate::backend::onnx::proto::{self, Node};
use crate::task::speech::Variant;

pub const POSITIONS: &str = "encoder.positional_embedding";
pub const CODEBOOK: &str = "quantizer._codebook.embed";
pub const PROJECTION: &str = "quantizer._codebook.project_down";

/// Matches the nodes of a block's norms and linear layers.
static LAYER_WITH_WEIGHTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"blocks\.\d+/.*(_ln|query|key|value|out|mlp\.\d)/").expect("the pattern is valid")
});

/// The weights that have not been taken, in PyTorch's layout whichever file they come from.
pub struct Weights {
    archive: Archive,
    /// ONNX holds each matrix with its inputs down and its outputs across.
    transposed: bool,
    /// The stride of the first convolution, which only an ONNX file states.
    stride: Option<usize>,
}

impl Weights {
    /// Opens a `.safetensors` file, or takes a file of any other name for ONNX.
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
        let mut constants: HashMap<&str, &proto::Tensor> = HashMap::new();
        let mut convolutions = 0;
        let mut placed = HashSet::new();
        self.transposed = true;
        for node in &graph.nodes {
            // Exporters keep one copy of equal weights, and pass it on through these.
            if let ("Identity", [from], [to]) =
                (node.operator.as_str(), &node.inputs[..], &node.outputs[..])
            {
                if let Some(&tensor) = tensors.get(from.as_str()) {
                    tensors.insert(to, tensor);
                }
                continue;
            }
            // v3 keeps some biases so. Its other constants, such as rotations, are no weights.
            if let ("Constant", [attribute], [name]) =
                (node.operator.as_str(), &node.attributes[..], &node.outputs[..])
            {
                constants.extend(attribute.tensor.as_ref().map(|tensor| (name.as_str(), tensor)));
                continue;
            }
            if node.operator == "Conv" && !node.name.contains("blocks.") {
                convolutions += 1;
                self.stride.get_or_insert(node.integer("strides").unwrap_or(1) as usize);
            }
            for (position, input) in node.inputs.iter().enumerate() {
                let constant = constants
                    .get(input.as_str())
                    .filter(|tensor| tensor.is_weight() && LAYER_WITH_WEIGHTS.is_match(&node.name));
                let Some(&tensor) = tensors.get(input.as_str()).or(constant) else { continue };
                match weight_name(node, position, tensor.dims.len(), convolutions) {
                    Some(name) => {
                        ensure!(
                            self.archive.entry(&name).is_none(),
                            "cannot place the weight {}: there already is a {name}",
                            tensor.name
                        );
                        self.archive.add(name, archive_entry(tensor, path, &file)?)?;
                    }
                    // The quantiser's other constants repeat the codebook, or are powers of three.
                    None if node.name.contains("quantizer") => {}
                    None => continue,
                }
                placed.insert(tensor.name.as_str());
            }
        }
        for tensor in &graph.initializers {
            if tensor.is_weight() && !placed.contains(tensor.name.as_str()) {
                bail!("cannot place the weight {}", tensor.name);
            }
        }
        Ok(())
    }

    /// Finds which variant the file holds. It is an error if `asked` names another.
    pub fn variant(&self, asked: Option<Variant>, path: &Path) -> Result<Variant> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let found = match (self.archive.entry(POSITIONS), self.stride) {
            // These two differ only in their depth, which is read from the weights.
            (None, _) if asked == Some(Variant::V3At25Hz) => Variant::V3At25Hz,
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

    /// Whether there is a weight of this name that has not been taken.
    pub fn has(&self, name: &str) -> bool {
        self.archive.entry(name).is_some()
    }

    /// A weight's shape, as PyTorch has it.
    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        let entry = self.archive.entry(name).with_context(|| format!("it has no weight {name}"))?;
        let mut shape = entry.shape.clone();
        ensure!(!shape.is_empty() && !shape.contains(&0), "the weight {name} is empty");
        if self.is_transposed(name, &shape) {
            shape.reverse();
        }
        Ok(shape)
    }

    /// Reads a weight, which must have this shape, row after row.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        if self.is_transposed(name, shape) {
            let stored = self.archive.take(name, &[shape[1], shape[0]])?.floats()?;
            return Ok(transpose(&stored, shape[0], shape[1]));
        }
        self.archive.take(name, shape)?.floats()
    }

    /// Reads a matrix that has any number of rows of this width.
    pub fn take_table(&mut self, name: &str, width: usize) -> Result<Vec<f32>> {
        let rows = self.shape(name)?[0];
        self.take(name, &[rows, width])
    }

    /// Makes sure that every weight was taken.
    pub fn finish(self) -> Result<()> {
        if let Some(name) = self.archive.remaining().next() {
            bail!("cannot place the weight {name}");
        }
        Ok(())
    }

    fn is_transposed(&self, name: &str, shape: &[usize]) -> bool {
        self.transposed && shape.len() == 2 && name != POSITIONS
    }
}

/// Copies floats into a matrix with so many columns.
pub fn raw(values: &[f32], columns: usize) -> Raw {
    Raw {
        kind: Kind::F32,
        rows: values.len() / columns,
        columns,
        bytes: bytemuck::cast_slice(values).into(),
    }
}

/// Turns a matrix that is stored column after column into one of `rows × columns`.
fn transpose(stored: &[f32], rows: usize, columns: usize) -> Vec<f32> {
    let mut values = vec![0.0; stored.len()];
    // It goes a few rows at a time, so that both sides stay in the cache.
    for first in (0..rows).step_by(8) {
        for (column, stored_column) in stored.chunks_exact(rows).enumerate() {
            for row in first..rows.min(first + 8) {
                values[row * columns + column] = stored_column[row];
            }
        }
    }
    values
}

/// The name of the weight, of so many dimensions, that is a node's input at `position`.
fn weight_name(
    node: &Node,
    position: usize,
    dimensions: usize,
    convolutions: usize,
) -> Option<String> {
    static IN_BLOCK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"blocks\.\d+/.*/").expect("the pattern is valid"));
    let part = match (node.operator.as_str(), position) {
        ("Add", _) | ("Conv" | "LayerNormalization", 2) => "bias",
        _ => "weight",
    };
    if let Some(layer) = IN_BLOCK.find(&node.name) {
        let module = layer.as_str().replace('/', ".").replace("mlp.mlp", "mlp");
        return Some(format!("encoder.{module}{part}"));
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

/// Finds an ONNX tensor's bytes, in the model's own file or in one beside it.
fn archive_entry(tensor: &proto::Tensor, path: &Path, file: &[u8]) -> Result<Entry> {
    let shape =
        tensor.dims.iter().map(|&size| size.try_into()).collect::<Result<Vec<usize>, _>>()?;
    let kind = match tensor.element {
        proto::FLOAT => Ok(Kind::F32),
        proto::FLOAT16 => Ok(Kind::F16),
        proto::BFLOAT16 => Ok(Kind::BF16),
        other => Err(format!("ONNX type {other}")),
    };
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
