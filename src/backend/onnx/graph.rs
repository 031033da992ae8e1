//! An ONNX graph in the terms of `runner explain`. Start at [`describe`].
//!
//! A quantiser turns one tensor into three: its float, its integers and their float again. Only
//! the integers are a point, since the first may lack an activation that the rounding now does.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::proto;
use crate::explain::graph::{Graph, Node, Point};
use crate::value::Quantization;

/// `inputs` and `outputs` are the session's own.
pub fn describe(graph: &proto::Graph, inputs: Vec<String>, outputs: Vec<String>) -> Graph {
    let nodes = graph.nodes.iter().map(|node| Node {
        name: node.name.clone(),
        operator: node.operator.clone(),
        inputs: node.all_inputs().into_iter().filter(|name| !name.is_empty()).collect(),
        outputs: node.outputs.iter().filter(|name| !name.is_empty()).cloned().collect(),
        is_quantised: is_quantised(&node.operator),
    });
    let mut described =
        Graph { inputs, outputs, nodes: in_running_order(nodes.collect()), points: Vec::new() };
    described.points = points(&described, graph);
    described
}

/// Whether an operator works on quantised values, or makes or undoes them.
pub fn is_quantised(operator: &str) -> bool {
    let operator = operator.to_lowercase();
    ["quantize", "qlinear", "integer", "qgemm", "nbits", "qattention"]
        .iter()
        .any(|word| operator.contains(word))
}

/// The format asks for that order, but the runtime does not, and quantisers break it.
fn in_running_order(nodes: Vec<Node>) -> Vec<Node> {
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.outputs.iter().map(|output| (output, index)));
    }
    let mut order = indexmap::IndexSet::new();
    let mut entered = HashSet::new();
    let mut pending = (0..nodes.len()).rev().collect_vec();
    while let Some(&index) = pending.last() {
        if entered.insert(index) {
            let needed = nodes[index].inputs.iter().filter_map(|input| producers.get(input));
            pending.extend(needed.filter(|needed| !entered.contains(needed)));
        } else {
            order.extend(pending.pop());
        }
    }
    let numbered =
        nodes.into_iter().enumerate().sorted_by_key(|(index, _)| order.get_index_of(index));
    numbered.map(|(_, node)| node).collect()
}

fn points(described: &Graph, graph: &proto::Graph) -> Vec<Point> {
    let scales = scales(graph);
    let computed = described.computed();
    let is_rounding = |node: &Node| {
        node.operator == "QuantizeLinear"
            && node.outputs.iter().any(|name| scales.contains_key(name))
    };
    let read_as_float: HashSet<&String> = described
        .nodes
        .iter()
        .filter(|node| !is_rounding(node))
        .flat_map(|node| &node.inputs)
        .collect();
    let rounded: HashSet<&String> = described
        .nodes
        .iter()
        .filter(|node| is_rounding(node))
        .map(|node| &node.inputs[0])
        .collect();
    let mut points = described.inputs.iter().map(|name| Point::named(name)).collect_vec();
    for node in &described.nodes {
        let is_float_again =
            node.operator == "DequantizeLinear" && scales.contains_key(&node.inputs[0]);
        for name in node.outputs.iter().filter(|name| computed.contains(name.as_str())) {
            let is_folded =
                is_float_again || (rounded.contains(name) && !read_as_float.contains(name));
            if is_folded && !described.outputs.contains(name) {
                continue;
            }
            let quantization = scales.get(name).copied();
            let alias = if is_rounding(node) {
                Some(node.inputs[0].as_str())
            } else {
                quantization.and(name.strip_suffix("_quantized"))
            };
            points.push(Point { name: name.clone(), alias: alias.map(Into::into), quantization });
        }
    }
    points
}

/// The scale of each tensor that some operator reads or writes with one constant scale.
fn scales(graph: &proto::Graph) -> HashMap<&String, Quantization> {
    let mut constants: HashMap<&String, &proto::Tensor> =
        graph.initializers.iter().map(|tensor| (&tensor.name, tensor)).collect();
    for node in graph.nodes.iter().filter(|node| node.operator == "Constant") {
        constants.extend(
            node.outputs
                .first()
                .zip(node.attributes.first().and_then(|value| value.tensor.as_ref())),
        );
    }
    // The zero point is the input after the scale.
    let read = |node: &proto::Node, scale_at: usize| {
        let number = |name: &String| constants.get(name)?.scalar();
        let zero_point = node
            .inputs
            .get(scale_at + 1)
            .filter(|name| !name.is_empty())
            .map_or(Some(0.0), number)?;
        Some(Quantization {
            scale: number(node.inputs.get(scale_at)?)?,
            zero_point: zero_point as i64,
        })
    };
    let mut scales = HashMap::new();
    for node in &graph.nodes {
        let (tensor, scale_at) = match node.operator.as_str() {
            "QuantizeLinear" => (node.outputs.first(), 1),
            "DequantizeLinear" => (node.inputs.first(), 1),
            "QLinearConv" | "QLinearMatMul" | "QLinearAdd" | "QLinearMul" => {
                (node.outputs.first(), 6)
            }
            "QGemm" => (node.outputs.first(), 7),
            "QLinearSigmoid"
            | "QLinearLeakyRelu"
            | "QLinearSoftmax"
            | "QLinearAveragePool"
            | "QLinearGlobalAveragePool" => (node.outputs.first(), 3),
            _ => continue,
        };
        scales.extend(tensor.zip(read(node, scale_at)));
    }
    scales
}
