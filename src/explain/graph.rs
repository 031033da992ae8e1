//! A model's nodes and tensors, in the same terms for every runtime. Start at [`Graph`].

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::value::Quantization;

#[derive(Default, Serialize, Deserialize)]
pub struct Graph {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// In an order in which they can run.
    pub nodes: Vec<Node>,
    /// The tensors that can be looked at, in that order, from the inputs on.
    pub points: Vec<Point>,
}

#[derive(Serialize, Deserialize)]
pub struct Node {
    /// This is empty where the format has no names for nodes.
    pub name: String,
    pub operator: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub is_quantised: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Point {
    pub name: String,
    /// The name that it had before a quantiser gave it a suffix.
    pub alias: Option<String>,
    pub quantization: Option<Quantization>,
}

/// What computes one tensor from some others that are known.
pub struct Segment<'a> {
    /// In the graph's order.
    pub nodes: Vec<&'a Node>,
    /// The known tensors that it reads.
    pub sources: Vec<&'a str>,
}

impl Point {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), alias: None, quantization: None }
    }
}

impl Graph {
    /// The tensors that depend on the inputs, which leaves out weights and what is made of them.
    pub fn computed(&self) -> HashSet<&str> {
        let mut computed: HashSet<&str> = self.inputs.iter().map(String::as_str).collect();
        for node in &self.nodes {
            if node.inputs.iter().any(|input| computed.contains(input.as_str())) {
                computed.extend(node.outputs.iter().map(String::as_str));
            }
        }
        computed
    }

    /// The tensors that some node reads.
    pub fn read(&self) -> HashSet<&str> {
        self.nodes.iter().flat_map(|node| &node.inputs).map(String::as_str).collect()
    }

    /// The segment of each of `tensors`, back to the others.
    pub fn segments<'a>(&'a self, tensors: &[&'a str]) -> Vec<Segment<'a>> {
        let known: HashSet<&str> = tensors.iter().copied().collect();
        let mut producers = HashMap::new();
        for (index, node) in self.nodes.iter().enumerate() {
            producers.extend(node.outputs.iter().map(|output| (output.as_str(), index)));
        }
        tensors.iter().map(|tensor| self.segment(tensor, &known, &producers)).collect()
    }

    fn segment(
        &self,
        tensor: &str,
        known: &HashSet<&str>,
        producers: &HashMap<&str, usize>,
    ) -> Segment<'_> {
        let mut indexes = BTreeSet::new();
        let mut sources = Vec::new();
        let mut pending = vec![tensor];
        while let Some(tensor) = pending.pop() {
            let Some(&index) = producers.get(tensor).filter(|&&index| indexes.insert(index)) else {
                continue;
            };
            for input in self.nodes[index].inputs.iter().map(String::as_str) {
                if known.contains(input) { sources.push(input) } else { pending.push(input) }
            }
        }
        Segment { nodes: indexes.into_iter().map(|index| &self.nodes[index]).collect(), sources }
    }
}
