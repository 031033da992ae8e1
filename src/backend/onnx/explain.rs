//! Opens an ONNX model up for `runner explain`, in sessions of its own.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Deserialize;

use super::session::{Onnx, Variant, element};
use super::{graph, proto, rewrite};
use crate::explain::graph::Graph;
use crate::explain::questions::OperatorTime;
use crate::task::infer::{GraphModel, Instrumented, Model, Profiled};
use crate::value::{RawTensor, Tensor, TensorInfo};

impl GraphModel for Onnx {
    fn graph(&self) -> Result<Graph> {
        let model = proto::read(self.setup.file("path")?)?;
        let names =
            |tensors: &[TensorInfo]| tensors.iter().map(|tensor| tensor.name.clone()).collect();
        let signature = self.signature();
        Ok(graph::describe(
            &model.graph.context("the model has no graph")?,
            names(&signature.inputs),
            names(&signature.outputs),
        ))
    }

    fn instrumented(
        &self,
        cuts: &[&RawTensor],
        exposed: &[&str],
        _: &Path,
    ) -> Result<Instrumented> {
        let typed = cuts.iter().map(|cut| {
            Some((
                cut.name.as_str(),
                ort::sys::ONNXTensorElementDataType::from(element(cut.dtype)?) as i32,
            ))
        });
        let typed: Vec<_> = typed.collect::<Option<_>>().context("an unknown dtype")?;
        let copy = rewrite::rewrite(&fs::read(self.setup.file("path")?)?, &typed, exposed)?;
        let (model, _) = Onnx::open(&self.setup, Variant::Copy(&copy))?;
        let names = model
            .signature()
            .outputs
            .iter()
            .map(|output| output.name.trim_end_matches(rewrite::COMPUTED).into());
        Ok(Instrumented { names: names.collect(), model: Box::new(model) })
    }

    fn profiled(&self, folder: &Path) -> Result<Box<dyn Profiled>> {
        Ok(Box::new(Onnx::open(&self.setup, Variant::Profiled(&folder.join("profile")))?.0))
    }
}

/// An event of the runtime's trace. Its times are whole microseconds.
#[derive(Deserialize)]
struct Event {
    name: String,
    ts: u64,
    dur: u64,
    #[serde(default)]
    args: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    op_name: String,
    provider: String,
}

impl Profiled for Onnx {
    fn call(&mut self, inputs: &[Tensor]) -> Result<Duration> {
        self.set_inputs(inputs)?;
        let start = Instant::now();
        self.run()?;
        Ok(start.elapsed())
    }

    fn calls(&mut self) -> Result<Vec<Vec<OperatorTime>>> {
        let events: Vec<Event> = serde_json::from_slice(&fs::read(self.session.end_profiling()?)?)?;
        // An event is written when it ends, so each call's nodes come before its own.
        let calls = events.split_inclusive(|event| event.name == "model_run");
        Ok(calls.map(operators).collect())
    }
}

fn operators(events: &[Event]) -> Vec<OperatorTime> {
    let mut outermost: Vec<(&str, &Event)> = Vec::new();
    for event in events {
        let Some(name) = event.name.strip_suffix("_kernel_time") else { continue };
        // These nodes' times include those of the graphs inside them.
        if ["If", "Loop", "Scan"].contains(&event.args.op_name.as_str()) {
            outermost.retain(|(_, inner)| inner.ts < event.ts);
        }
        outermost.push((name, event));
    }
    let operators = outermost.into_iter().map(|(name, event)| OperatorTime {
        name: name.into(),
        operator: event.args.op_name.clone(),
        device: event.args.provider.trim_end_matches("ExecutionProvider").to_lowercase(),
        ms: event.dur as f64 / 1e3,
    });
    operators.collect_vec()
}
