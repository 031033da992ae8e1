//! The backend `tflite`: Google's LiteRT with XNNPACK, and any external delegate.

#[cfg(feature = "tflite")]
#[allow(unsafe_code)]
mod api;
#[cfg(feature = "tflite")]
#[allow(unsafe_code)]
mod delegate;
#[cfg(feature = "tflite")]
mod explain;
#[cfg(feature = "tflite")]
mod flatbuffer;
#[cfg(feature = "tflite")]
pub mod graph;
#[cfg(feature = "tflite")]
#[allow(unsafe_code)]
mod interpreter;
#[cfg(feature = "tflite")]
mod load;
#[cfg(feature = "tflite")]
mod metadata;
#[cfg(feature = "tflite")]
#[allow(unsafe_code)]
mod profiler;
#[cfg(feature = "tflite")]
pub mod rewrite;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Backend, Needs, built_in};
use crate::spec::{Form, Keys, NativeLibrary, Problem, Source, Text, Want};
use crate::task::infer;

pub const BACKEND: Backend = Backend {
    name: "tflite",
    tasks: &[infer::NAME],
    schema: TfliteKeys::json_schema,
    needs,
    loader: built_in!("tflite", load::load),
};

/// Of several signatures, this one runs unless the spec chooses.
#[cfg(feature = "tflite")]
const USUAL_SIGNATURE: &str = "serving_default";

const LITERT: NativeLibrary = NativeLibrary {
    package: "ai-edge-litert",
    version: "2.4.1",
    wheel_platform: "manylinux_2_27",
    member: "ai_edge_litert/libLiteRt.so",
    sha256: &[
        ("linux-x86_64", "adb69308d4b2ff5d3116b3b7dd738802de3144f460dae2afb17790f031e24f0e"),
        ("linux-aarch64", "e4c88d4b2799b9fabeea1d80681e9d32673086e98c7d888d68fc26efcdbdc303"),
    ],
    variable: "RUNNER_TFLITE_LIBRARY",
};

#[derive(Deserialize, JsonSchema)]
struct TfliteKeys {
    /// the .tflite file
    path: Source,
    /// an external delegate: a file, or a library's name such as "libedgetpu.so.1.0"
    delegate: Option<Source>,
    #[serde(flatten)]
    options: Options,
    /// a libLiteRt.so to use in place of the pinned one
    library: Option<Source>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    /// passed to the delegate as text
    #[serde(default)]
    delegate_options: IndexMap<String, Text>,
    /// which of the file's signatures runs; by default the only one, or "serving_default"
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
}

fn needs(keys: &Keys) -> Result<Needs, Problem> {
    let TfliteKeys { path, delegate, options, library } = keys.parse()?;
    if delegate.is_none() && !options.delegate_options.is_empty() {
        return Err(keys
            .key(&["delegate_options"])
            .problem("`delegate_options` needs a `delegate`")
            .at_name());
    }
    let mut wants = vec![Want::new(keys, &["path"], path, Form::File)];
    wants.extend(delegate.map(|source| Want::new(keys, &["delegate"], source, Form::Library)));
    wants.extend(library.map(|source| Want::new(keys, &["library"], source, Form::File)));
    Ok(Needs {
        wants,
        model: Some("path"),
        library: Some(&LITERT),
        options: super::options(&options),
        crash_help: crash_help(keys.table().get("delegate")),
        ..Needs::default()
    })
}

pub(super) fn crash_help(delegate: Option<&Value>) -> Option<&'static str> {
    Some(if delegate?.to_string().contains("edgetpu") {
        "libedgetpu reads TFLite's structures directly, so it must be built for a matching TensorFlow. \
         Coral's packaged build (TensorFlow 2.5) crashes under runtimes from 2.12 on: use a build from \
         feranick/libedgetpu for TensorFlow 2.17 or later, or keep the old Python stack and measure \
         with backend = \"worker\" and builtin = \"litert\""
    } else {
        "a delegate must be built against the headers of a TensorFlow Lite as recent as the runtime"
    })
}
