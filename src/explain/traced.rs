//! One side of a pair, with its tensors on each item. Start at [`Traced`].

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use itertools::Itertools;
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::graph::{Graph, Point};
use super::pairing::Sketch;
use super::questions::{GRAPH, Probe, ProbeItem, TRACE, Trace};
use crate::value::{RawTensor, Table};

/// What explaining needs of one cell.
pub trait Worker {
    /// Asks a fresh worker. The answer's files replace those in the scratch folder of this name.
    fn ask(&self, action: &str, arguments: Table, folder: &str) -> Result<Value>;

    fn empty_folder(&self, name: &str) -> Result<PathBuf>;
}

pub struct Traced<'a> {
    pub worker: &'a dyn Worker,
    pub graph: Graph,
    /// Those of the graph's points that are inputs, or hold real numbers.
    pub points: Vec<Point>,
    /// Each item in its task's form.
    inputs: Vec<Value>,
    /// For each item, a tensor for each point.
    pub tensors: Vec<Vec<RawTensor>>,
    /// For each item, the outputs of the model with nothing else exposed.
    pub plain_outputs: Vec<Vec<RawTensor>>,
    /// And those with everything exposed.
    pub exposed_outputs: Vec<Vec<RawTensor>>,
}

impl<'a> Traced<'a> {
    pub fn new(worker: &'a dyn Worker, inputs: Vec<Value>) -> Result<Self> {
        let graph = Graph::deserialize(worker.ask(GRAPH, Table::new(), "graph")?)?;
        let mut this = Self {
            worker,
            points: graph.points.clone(),
            graph,
            inputs,
            tensors: Vec::new(),
            plain_outputs: Vec::new(),
            exposed_outputs: Vec::new(),
        };
        let unfed = vec![Vec::new(); this.inputs.len()];
        let probes = vec![this.probe_outputs(unfed.clone()), this.probe_all(unfed)];
        let traces = this.trace(probes, "whole")?;
        let [plain, all] = traces.try_into().ok().context("the worker left out a trace")?;
        let is_output = |tensor: &&RawTensor| this.graph.outputs.contains(&tensor.name);
        this.exposed_outputs =
            all.iter().map(|item| item.iter().filter(is_output).cloned().collect()).collect();
        this.plain_outputs = plain;
        let first: HashMap<&String, &RawTensor> =
            all[0].iter().map(|tensor| (&tensor.name, tensor)).collect();
        this.points.retain(|point| {
            let Some(tensor) = first.get(&point.name).filter(|tensor| !tensor.shape.contains(&0))
            else {
                return false;
            };
            let is_real = tensor.dtype.integer_range().is_none() || tensor.quantization.is_some();
            is_real || this.graph.inputs.contains(&point.name)
        });
        this.tensors = this.by_point(all)?;
        Ok(this)
    }

    pub fn is_input(&self, point: usize) -> bool {
        self.graph.inputs.contains(&self.points[point].name)
    }

    /// `tensors` has one for each point.
    pub fn sketches(&self, tensors: &[RawTensor]) -> Result<Vec<Sketch>> {
        let inputs = &self.graph.inputs;
        tensors.par_iter().map(|tensor| Sketch::of(tensor, inputs.contains(&tensor.name))).collect()
    }

    /// A probe of the outputs, on as many of the items as `fed` has lists for.
    pub fn probe_outputs(&self, fed: Vec<Vec<RawTensor>>) -> Probe {
        let items =
            self.inputs.iter().zip(fed).map(|(input, fed)| ProbeItem { input: input.clone(), fed });
        Probe { exposed: self.graph.outputs.clone(), items: items.collect() }
    }

    fn probe_all(&self, fed: Vec<Vec<RawTensor>>) -> Probe {
        let names = self.points.iter().map(|point| &point.name).chain(&self.graph.outputs);
        Probe { exposed: names.unique().cloned().collect(), ..self.probe_outputs(fed) }
    }

    /// For each item, a tensor for each point, when `fed` is what their readers get.
    pub fn trace_fed(&self, fed: Vec<Vec<RawTensor>>) -> Result<Vec<Vec<RawTensor>>> {
        self.by_point(self.trace(vec![self.probe_all(fed)], "local")?.concat())
    }

    /// For each probe and each of its items, the exposed tensors with their scales.
    pub fn trace(&self, probes: Vec<Probe>, folder: &str) -> Result<Vec<Vec<Vec<RawTensor>>>> {
        let arguments = serde_json::from_value(serde_json::to_value(Trace { probes })?)?;
        let mut traces: Vec<Vec<Vec<RawTensor>>> =
            serde_json::from_value(self.worker.ask(TRACE, arguments, folder)?)?;
        let scales: HashMap<_, _> =
            self.graph.points.iter().map(|point| (&point.name, point.quantization)).collect();
        for tensor in traces.iter_mut().flatten().flatten() {
            tensor.quantization =
                tensor.quantization.or(scales.get(&tensor.name).copied().flatten());
        }
        Ok(traces)
    }

    fn by_point(&self, items: Vec<Vec<RawTensor>>) -> Result<Vec<Vec<RawTensor>>> {
        let mut ordered = Vec::new();
        for item in items {
            let mut named: HashMap<String, RawTensor> =
                item.into_iter().map(|tensor| (tensor.name.clone(), tensor)).collect();
            let tensors = self.points.iter().map(|point| {
                named
                    .remove(&point.name)
                    .with_context(|| format!("an item has no `{}`", point.name))
            });
            ordered.push(tensors.try_collect()?);
        }
        Ok(ordered)
    }
}
