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
use crate::explain::graph::Graph;
use crate::explain::questions::OperatorTime;
use crate::task::infer::{GraphModel, Instrumented, Profiled};
use crate::value::{RawTensor, Tensor};

impl Tflite {
    /// The model's bytes, and the key of its signature.
    fn read(&self) -> Result<(Vec<u8>, Option<String>)> {
        Ok((fs::read(self.setup.file("path")?)?, self.setup.options::<Options>()?.signature))
    }

    fn describe(&self) -> Result<Graph> {
        let (file, key) = self.read()?;
        Subgraph::find(&file, key.as_deref())?.describe()
    }
}

impl GraphModel for Tflite {
    fn graph(&self) -> Result<Graph> {
        let graph = self.describe()?;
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
        Ok(Box::new(Recorded {
            interpreter: open(&self.setup, true)?,
            graph: self.describe()?,
            delegate: delegate.map(|name| name.display().to_string()),
            calls: Vec::new(),
        }))
    }
}

/// LiteRT keeps only so many events, so each call's are taken before the next.
struct Recorded {
    interpreter: Interpreter,
    graph: Graph,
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
        Some(OperatorTime {
            name,
            operator: event.tag.clone(),
            device: device.into(),
            ms: event.microseconds as f64 / 1e3,
        })
    }
}

impl Profiled for Recorded {
    fn call(&mut self, inputs: &[Tensor]) -> Result<Duration> {
        self.interpreter.set_inputs(inputs)?;
        self.interpreter.profiler()?.start()?;
        let start = Instant::now();
        self.interpreter.run()?;
        let elapsed = start.elapsed();
        let events = self.interpreter.profiler()?.take_events()?;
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
