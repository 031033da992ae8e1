//! Opens an ONNX model up for `runner explain`, in sessions of its own.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::session::{Onnx, Variant, element};
use super::{graph, proto, rewrite};
use crate::explain::graph::Graph;
use crate::explain::questions::{Arithmetic, OperatorTime};
use crate::task::infer::{GraphModel, Instrumented, Model, Profiled};
use crate::value::{RawTensor, Tensor};

/// These providers have done a node's work when its kernel returns. A GPU's have only queued it.
const WAITING_PROVIDERS: [&str; 7] =
    ["cpu", "xnnpack", "dnnl", "openvino", "coreml", "qnn", "azure"];

impl GraphModel for Onnx {
    fn graph(&self) -> Result<Graph> {
        let model = proto::read(self.setup.file("path")?)?;
        let signature = self.signature();
        let is_of_graph =
            |name: &String| self.session.outputs().iter().any(|own| own.name() == name);
        Ok(graph::describe(
            &model.graph.context("the model has no graph")?,
            signature.inputs.iter().map(|input| input.name.clone()).collect(),
            signature
                .outputs
                .iter()
                .map(|output| output.name.clone())
                .filter(is_of_graph)
                .collect(),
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
        let (original, folder) = with_links_followed(self.setup.file("path")?)?;
        let bytes = rewrite::rewrite(&original, &typed, exposed)?.into();
        drop(original);
        let (model, _) = Onnx::open(&self.setup, Variant::Copy { bytes: &bytes, folder: &folder })?;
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

/// A model's bytes, and the folder that holds its external data, with no link on the way.
///
/// In the hub's cache, each file is a link to a blob of another name. The runtime follows a link
/// out of the model's folder for a model that it reads itself, but not for one given as bytes.
fn with_links_followed(path: &Path) -> Result<(Vec<u8>, PathBuf)> {
    let beside = path.parent().unwrap_or(path);
    let mut files = Vec::new();
    for location in proto::external_files(path)? {
        let link = beside.join(&location);
        let file =
            fs::canonicalize(&link).with_context(|| format!("cannot read {}", link.display()))?;
        files.push((location, file));
    }
    let model = fs::read(path)?;
    let Some((_, first)) = files.first() else { return Ok((model, beside.into())) };
    let mut folders = first.ancestors().skip(1);
    let folder = folders
        .find(|folder| files.iter().all(|(_, file)| file.starts_with(folder)))
        .context("the external data has no folder")?;
    let mut moves = HashMap::new();
    for (location, file) in &files {
        let inside = file.strip_prefix(folder)?.as_os_str();
        moves.insert(location.as_bytes().into(), inside.as_bytes().into());
    }
    Ok((rewrite::relocate(&model, &moves)?, folder.into()))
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
    /// For each output, its type and its shape.
    output_type_shape: Vec<HashMap<String, IgnoredAny>>,
}

impl Arguments {
    fn arithmetic(&self) -> Arithmetic {
        let mut types = self.output_type_shape.iter().flat_map(HashMap::keys);
        if graph::is_quantised(&self.op_name) {
            Arithmetic::Quantised
        } else if types.any(|name| name.to_lowercase().contains("float") || name == "double") {
            Arithmetic::Float
        } else {
            Arithmetic::Other
        }
    }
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
        calls.map(operators).collect()
    }
}

fn operators(events: &[Event]) -> Result<Vec<OperatorTime>> {
    let mut outermost: Vec<(&str, &Event)> = Vec::new();
    for event in events {
        let Some(name) = event.name.strip_suffix("_kernel_time") else { continue };
        if !WAITING_PROVIDERS.contains(&device(event).as_str()) {
            bail!(
                "ONNX Runtime's profiler times how long {} takes to start a node, and does not \
                 wait for the device\n\
                 help: use the device's own profiler, such as Nsight Systems",
                event.args.provider
            );
        }
        // These nodes' times include those of the graphs inside them.
        if ["If", "Loop", "Scan"].contains(&event.args.op_name.as_str()) {
            outermost.retain(|(_, inner)| inner.ts < event.ts);
        }
        outermost.push((name, event));
    }
    let operators = outermost.into_iter().map(|(name, event)| OperatorTime {
        name: name.into(),
        operator: event.args.op_name.clone(),
        device: device(event),
        arithmetic: event.args.arithmetic(),
        ms: event.dur as f64 / 1e3,
    });
    Ok(operators.collect_vec())
}

fn device(event: &Event) -> String {
    event.args.provider.trim_end_matches("ExecutionProvider").to_lowercase()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_with_a_node_on_a_gpu_has_no_times() {
        let call = |providers: [&str; 2]| {
            let events = providers.map(|provider| {
                let args = json!({ "op_name": "Conv", "provider": provider });
                json!({ "name": "a_kernel_time", "ts": 0, "dur": 500, "args": args })
            });
            operators(&Vec::<Event>::deserialize(json!(events)).unwrap())
        };

        let times = call(["CPUExecutionProvider", "OpenVINOExecutionProvider"]).unwrap();
        assert_eq!(times.iter().map(|one| one.ms).collect_vec(), [0.5, 0.5]);
        let refusal = call(["CPUExecutionProvider", "CUDAExecutionProvider"]).err().unwrap();
        assert!(refusal.to_string().contains("CUDAExecutionProvider takes to start a node"));
    }
}
