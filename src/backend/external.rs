//! The backend `worker`: any program that speaks the protocol.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Backend, Loader, Needs};
use crate::spec::{Form, Keys, Problem, Source, Table, Text, Want};

/// The Python side of the protocol, put at the front of each worker's `PYTHONPATH`.
pub const PYTHON_HELPER: &str = include_str!("runner_worker.py");

pub const BACKEND: Backend = Backend {
    name: "worker",
    tasks: &[],
    schema: WorkerKeys::json_schema,
    needs,
    loader: Loader::External,
};

#[derive(Deserialize, JsonSchema)]
struct WorkerKeys {
    /// the program and its arguments, run with no shell in the spec's folder
    #[schemars(length(min = 1))]
    command: Vec<Text>,
    /// anything, passed on as it is
    #[serde(default)]
    options: Table,
    /// files or folders that the worker needs, by name
    #[serde(default)]
    files: IndexMap<String, Source>,
    /// another model, whose input tensors this one gets
    like: Option<String>,
}

fn needs(keys: &Keys) -> Result<Needs, Problem> {
    let WorkerKeys { command, options, files, like } = keys.parse()?;
    let want = |(name, source): (String, Source)| {
        let want = Want::new(keys, &["files", &name], source, Form::Bundle(without_other_formats));
        Want { name, ..want }
    };
    Ok(Needs {
        wants: files.into_iter().map(want).collect(),
        command: command.into_iter().map(|word| word.0).collect(),
        crash_help: super::tflite::crash_help(options.get("delegate")),
        options,
        like,
        library: None,
    })
}

/// A model repository often holds its weights several times over. Where it has safetensors at
/// its top, the other formats are neither downloaded nor hashed.
fn without_other_formats(names: &[String]) -> anyhow::Result<Vec<String>> {
    let has = |wanted: fn(&str) -> bool| names.iter().any(|name| wanted(name));
    let model = has(|name| name == "config.json")
        && has(|name| name.ends_with(".safetensors") && !name.contains('/'));
    let copies = [
        "onnx/",
        "openvino/",
        "coreml/",
        "original/",
        "runs/",
        "pytorch_model",
        "tf_model",
        "flax_model",
        "rust_model",
    ];
    Ok(names
        .iter()
        .filter(|name| !model || !copies.iter().any(|copy| name.starts_with(copy)))
        .cloned()
        .collect())
}
