//! The subgraph that a TFLite model runs, in the terms of `runner explain`. Start at [`Subgraph`].

use std::collections::HashSet;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::flatbuffer::Table;
use crate::explain::graph::{Graph, Node, Point};
use crate::value::Quantization;

/// The numbers of fields in TFLite's schema.
pub mod field {
    pub const MODEL_VERSION: u16 = 0;
    pub const MODEL_OPERATOR_CODES: u16 = 1;
    pub const MODEL_SUBGRAPHS: u16 = 2;
    pub const MODEL_BUFFERS: u16 = 4;
    pub const MODEL_SIGNATURES: u16 = 7;
    pub const SIGNATURE_KEY: u16 = 2;
    pub const SIGNATURE_SUBGRAPH: u16 = 4;
    pub const SUBGRAPH_TENSORS: u16 = 0;
    pub const SUBGRAPH_INPUTS: u16 = 1;
    pub const SUBGRAPH_OUTPUTS: u16 = 2;
    pub const SUBGRAPH_OPERATORS: u16 = 3;
    pub const TENSOR_SHAPE: u16 = 0;
    pub const TENSOR_TYPE: u16 = 1;
    pub const TENSOR_NAME: u16 = 3;
    pub const TENSOR_QUANTIZATION: u16 = 4;
    pub const TENSOR_SHAPE_SIGNATURE: u16 = 7;
    pub const TENSOR_HAS_RANK: u16 = 8;
    pub const QUANTIZATION_SCALE: u16 = 2;
    pub const QUANTIZATION_ZERO_POINT: u16 = 3;
    pub const OPERATOR_CODE: u16 = 0;
    pub const OPERATOR_INPUTS: u16 = 1;
    pub const OPERATOR_OUTPUTS: u16 = 2;
    pub const CODE_OLD_BUILTIN: u16 = 0;
    pub const CODE_CUSTOM: u16 = 1;
    pub const CODE_BUILTIN: u16 = 3;
    pub const BUFFER_OFFSET: u16 = 1;
}

/// The usual built-in operators. Any other goes by its number.
#[rustfmt::skip]
const OPERATORS: [(i32, &str); 40] = [
    (0, "ADD"), (1, "AVERAGE_POOL_2D"), (2, "CONCATENATION"), (3, "CONV_2D"), (4, "DEPTHWISE_CONV_2D"),
    (6, "DEQUANTIZE"), (9, "FULLY_CONNECTED"), (14, "LOGISTIC"), (17, "MAX_POOL_2D"), (18, "MUL"),
    (19, "RELU"), (21, "RELU6"), (22, "RESHAPE"), (23, "RESIZE_BILINEAR"), (25, "SOFTMAX"),
    (28, "TANH"), (34, "PAD"), (36, "GATHER"), (39, "TRANSPOSE"), (40, "MEAN"),
    (41, "SUB"), (42, "DIV"), (43, "SQUEEZE"), (45, "STRIDED_SLICE"), (49, "SPLIT"),
    (53, "CAST"), (54, "PRELU"), (65, "SLICE"), (67, "TRANSPOSE_CONV"), (74, "SUM"),
    (76, "RSQRT"), (77, "SHAPE"), (83, "PACK"), (97, "RESIZE_NEAREST_NEIGHBOR"), (98, "LEAKY_RELU"),
    (99, "SQUARED_DIFFERENCE"), (114, "QUANTIZE"), (117, "HARD_SWISH"), (126, "BATCH_MATMUL"), (150, "GELU"),
];

/// The codes of float32, float16, float64 and bfloat16 among tensors' types.
const FLOAT_TYPES: [u8; 4] = [0, 1, 10, 18];

pub struct Subgraph<'a> {
    pub model: Table<'a>,
    /// Its place among the model's.
    pub index: usize,
    pub table: Table<'a>,
    pub tensors: Vec<Table<'a>>,
    /// Each tensor's own name, with its index added where that is not enough.
    pub names: Vec<String>,
}

impl<'a> Subgraph<'a> {
    /// That of the signature with this key, or else of `serving_default`, or else of the first.
    pub fn find(file: &'a [u8], key: Option<&str>) -> Result<Self> {
        let model = Table::root(file)?;
        let mut index = 0;
        for (place, signature) in model.tables(field::MODEL_SIGNATURES)?.into_iter().enumerate() {
            let own = signature.text(field::SIGNATURE_KEY)?;
            if own == key.unwrap_or(super::USUAL_SIGNATURE) || (key.is_none() && place == 0) {
                index = u32::from_le_bytes(signature.scalar(field::SIGNATURE_SUBGRAPH)?) as usize;
            }
        }
        let table = *model
            .tables(field::MODEL_SUBGRAPHS)?
            .get(index)
            .context("the model has no such subgraph")?;
        let tensors = table.tables(field::SUBGRAPH_TENSORS)?;
        let mut taken = HashSet::from([String::new()]);
        let mut names = Vec::new();
        for tensor in &tensors {
            let name = tensor.text(field::TENSOR_NAME)?;
            names.push(if taken.insert(name.clone()) {
                name
            } else {
                format!("{name}#{}", names.len())
            });
        }
        Ok(Self { model, index, table, tensors, names })
    }

    pub fn describe(&self) -> Result<Graph> {
        let scales: Vec<_> = self.tensors.iter().copied().map(quantization).try_collect()?;
        let mut graph = Graph {
            inputs: self.names_in(self.table, field::SUBGRAPH_INPUTS)?,
            outputs: self.names_in(self.table, field::SUBGRAPH_OUTPUTS)?,
            ..Graph::default()
        };
        let codes: Vec<_> = self
            .model
            .tables(field::MODEL_OPERATOR_CODES)?
            .into_iter()
            .map(operator_name)
            .try_collect()?;
        let mut order = self.indexes(self.table, field::SUBGRAPH_INPUTS)?;
        for operator in self.table.tables(field::SUBGRAPH_OPERATORS)? {
            let code = u32::from_le_bytes(operator.scalar(field::OPERATOR_CODE)?) as usize;
            let outputs = self.indexes(operator, field::OPERATOR_OUTPUTS)?;
            let inputs = self.indexes(operator, field::OPERATOR_INPUTS)?;
            graph.nodes.push(Node {
                name: String::new(),
                operator: codes.get(code).cloned().unwrap_or_default(),
                inputs: self.names_in(operator, field::OPERATOR_INPUTS)?,
                outputs: self.names_in(operator, field::OPERATOR_OUTPUTS)?,
                is_quantised: inputs.iter().chain(&outputs).any(|&index| !scales[index].is_empty()),
            });
            order.extend(outputs);
        }
        let computed = graph.computed();
        let mut points = Vec::new();
        for index in order
            .into_iter()
            .unique()
            .filter(|&index| computed.contains(self.names[index].as_str()))
        {
            let name = &self.names[index];
            let [kind] = self.tensors[index].scalar(field::TENSOR_TYPE)?;
            let is_float = FLOAT_TYPES.contains(&kind);
            let quantization =
                scales[index].iter().copied().exactly_one().ok().filter(|_| !is_float);
            if is_float || quantization.is_some() || graph.inputs.contains(name) {
                points.push(Point { quantization, ..Point::named(name) });
            }
        }
        Ok(Graph { points, ..graph })
    }

    /// The tensors that a field lists, without the -1 of an input that is left out.
    fn indexes(&self, table: Table, field: u16) -> Result<Vec<usize>> {
        let indexes =
            table.integers(field)?.into_iter().filter_map(|index| usize::try_from(index).ok());
        Ok(indexes.filter(|&index| index < self.tensors.len()).collect())
    }

    fn names_in(&self, table: Table, field: u16) -> Result<Vec<String>> {
        Ok(self.indexes(table, field)?.into_iter().map(|index| self.names[index].clone()).collect())
    }
}

/// One for the whole tensor, one for each channel, or none.
fn quantization(tensor: Table) -> Result<Vec<Quantization>> {
    let Some(table) = tensor.table(field::TENSOR_QUANTIZATION)? else { return Ok(Vec::new()) };
    let pairs = table
        .vector(field::QUANTIZATION_SCALE)?
        .iter()
        .zip(table.vector(field::QUANTIZATION_ZERO_POINT)?);
    let all = pairs.map(|(&scale, &zero)| Quantization {
        scale: f32::from_le_bytes(scale).into(),
        zero_point: i64::from_le_bytes(zero),
    });
    Ok(all.filter(|quantization| quantization.scale > 0.0).collect())
}

fn operator_name(code: Table) -> Result<String> {
    let custom = code.text(field::CODE_CUSTOM)?;
    if !custom.is_empty() {
        return Ok(custom);
    }
    let old = i8::from_le_bytes(code.scalar(field::CODE_OLD_BUILTIN)?);
    let number = i32::from_le_bytes(code.scalar(field::CODE_BUILTIN)?).max(old.into());
    let known = OPERATORS.iter().find(|(known, _)| *known == number);
    Ok(known.map_or(format!("operator {number}"), |(_, name)| (*name).into()))
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use proptest::sample::Index;

    use super::super::rewrite::rewrite;
    use super::*;

    proptest! {
        #![proptest_config(crate::stats::seeded(500))]

        #[test]
        fn a_damaged_model_is_read_or_refused(place: Index, byte: u8) {
            let mut file = include_bytes!("../../../tests/fixtures/tflite/float.tflite").to_vec();
            *place.get_mut(&mut file) = byte;

            if let Ok(graph) = Subgraph::find(&file, None).and_then(|subgraph| subgraph.describe()) {
                let names = graph.outputs.iter().map(String::as_str).collect_vec();
                let copy = rewrite(&file, None, &names, &names);
                assert!(copy.is_err() || copy.is_ok_and(|copy| copy.len() > file.len()));
            }
        }
    }
}
