//! Opens a TFLite model up for `runner explain`, in interpreters of its own.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::graph::Subgraph;
use super::interpreter::{EDGE_TPU_OPERATOR, Interpreter};
use super::load::{Tflite, open};
use super::profiler::{Event, EventKind};
use super::{Options, rewrite};
use crate::explain::graph::{Graph, Node};
use crate::explain::questions::{Arithmetic, OperatorTime};
use crate::task::infer::{GraphModel, Instrumented, Profiled};
use crate::value::{RawTensor, Tensor};

impl Tflite {
    /// The model's bytes, and the key of its signature.
    fn read(&self) -> Result<(Vec<u8>, Option<String>)> {
        Ok((fs::read(self.setup.file("path")?)?, self.setup.options::<Options>()?.signature))
    }
}

impl GraphModel for Tflite {
    fn graph(&self) -> Result<Graph> {
        let (file, key) = self.read()?;
        let graph = Subgraph::find(&file, key.as_deref())?.describe()?;
        if graph.nodes.iter().any(|node| node.operator == EDGE_TPU_OPERATOR) {
            bail!(
                "the Edge TPU's compiler has made its layers one operator; explain the uncompiled model"
            );
        }
        Ok(graph)
    }

    fn instrumented(
        &self,
        cuts: &[&RawTensor],
        exposed: &[&str],
        folder: &Path,
    ) -> Result<Instrumented> {
        let (file, key) = self.read()?;
        let cuts = cuts.iter().map(|cut| cut.name.as_str()).collect_vec();
        let path = folder.join("copy.tflite");
        fs::write(&path, rewrite::rewrite(&file, key.as_deref(), &cuts, exposed)?)?;
        let mut setup = self.setup.clone();
        setup.files.insert("path".into(), path.clone());
        setup.options.shift_remove("signature");
        let interpreter = open(&setup, false)?;
        // The copy is mapped by now, and a run makes dozens.
        fs::remove_file(path)?;
        let names = exposed.iter().map(|&name| name.into()).collect();
        Ok(Instrumented { model: Box::new(Tflite { interpreter, setup }), names })
    }

    fn profiled(&self, _: &Path) -> Result<Box<dyn Profiled>> {
        let delegate = self.setup.files.get("delegate").and_then(|library| library.file_name());
        let (file, key) = self.read()?;
        let subgraph = Subgraph::find(&file, key.as_deref())?;
        Ok(Box::new(Recorded {
            interpreter: open(&self.setup, true)?,
            graph: subgraph.describe()?,
            subgraph: subgraph.index,
            delegate: delegate.map(|name| name.display().to_string()),
            calls: Vec::new(),
        }))
    }
}

/// LiteRT keeps only so many events, so each call's are taken before the next.
struct Recorded {
    interpreter: Interpreter,
    graph: Graph,
    /// The graph's place among the file's.
    subgraph: usize,
    delegate: Option<String>,
    calls: Vec<Vec<OperatorTime>>,
}

impl Recorded {
    /// XNNPACK fuses and renumbers its nodes, so those are named by their place in the call.
    fn operator(&self, place: usize, event: &Event, has_inner: bool) -> Option<OperatorTime> {
        let numbered = format!("{place}: {}", event.tag);
        let (name, device) = match (event.kind, self.graph.nodes.get(event.node)) {
            (EventKind::InDelegate, _) => (numbered, "xnnpack"),
            (EventKind::Node, Some(node)) => {
                (node.outputs.first().cloned().unwrap_or(numbered), "cpu")
            }
            // A delegate's own node comes after the graph's, and its time includes its operators'.
            (EventKind::Node, None) if event.tag.contains("XNNPack") && has_inner => return None,
            (EventKind::Node, None) => (numbered, self.delegate.as_deref().unwrap_or("xnnpack")),
        };
        let arithmetic = match self.graph.nodes.get(event.node) {
            Some(node) if event.kind == EventKind::Node => self.arithmetic_of_node(node),
            _ => arithmetic_of_kernel(&event.tag),
        };
        Some(OperatorTime {
            name,
            operator: event.tag.clone(),
            device: device.into(),
            arithmetic,
            ms: event.microseconds as f64 / 1e3,
        })
    }

    fn arithmetic_of_node(&self, node: &Node) -> Arithmetic {
        if node.is_quantised {
            Arithmetic::Quantised
        } else if self.graph.points.iter().any(|point| node.outputs.contains(&point.name)) {
            // A point is in float unless it is quantised.
            Arithmetic::Float
        } else {
            Arithmetic::Other
        }
    }
}

/// XNNPACK's tags list their types, as in "Convolution (NHWC, QD8, F32, QC8W) IGEMM".
fn arithmetic_of_kernel(tag: &str) -> Arithmetic {
    let types = tag.split(['(', ')']).nth(1).unwrap_or_default().split(", ").collect_vec();
    // A "P" in front says that the values are packed.
    let is_any = |starts: &[&str]| {
        types
            .iter()
            .any(|one| starts.iter().any(|start| one.trim_start_matches('P').starts_with(start)))
    };
    if is_any(&["Q"]) {
        Arithmetic::Quantised
    } else if is_any(&["F32", "F16", "BF16"]) {
        Arithmetic::Float
    } else {
        Arithmetic::Other
    }
}

impl Profiled for Recorded {
    fn call(&mut self, inputs: &[Tensor]) -> Result<Duration> {
        self.interpreter.set_inputs(inputs)?;
        self.interpreter.profiler()?.start()?;
        let start = Instant::now();
        self.interpreter.run()?;
        let elapsed = start.elapsed();
        let events = self.interpreter.profiler()?.take_events(self.subgraph)?;
        let has_inner = events.iter().any(|event| event.kind == EventKind::InDelegate);
        let operators = events
            .iter()
            .enumerate()
            .filter_map(|(place, event)| self.operator(place, event, has_inner));
        self.calls.push(operators.collect());
        Ok(elapsed)
    }

    fn calls(&mut self) -> Result<Vec<Vec<OperatorTime>>> {
        Ok(std::mem::take(&mut self.calls))
    }
}
