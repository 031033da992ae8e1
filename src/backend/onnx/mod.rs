//! The backend `onnx`: ONNX Runtime, loaded at run time.

#[cfg(feature = "onnx")]
mod classes;
mod entries;
#[cfg(feature = "onnx")]
mod explain;
#[cfg(feature = "onnx")]
pub mod graph;
pub mod proto;
#[cfg(feature = "onnx")]
#[allow(unsafe_code)]
mod provider;
#[cfg(feature = "onnx")]
pub mod rewrite;
#[cfg(feature = "onnx")]
#[allow(unsafe_code)]
mod session;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backend, Needs, built_in};
use crate::spec::{Form, Keys, NativeLibrary, Problem, Source, Table, Text, Want};
use crate::task::{infer, speech};

pub const BACKEND: Backend = Backend {
    name: "onnx",
    tasks: &[infer::NAME, speech::NAME],
    schema: OnnxKeys::json_schema,
    needs,
    loader: built_in!("onnx", session::load),
};

const ONNX_RUNTIME: NativeLibrary = NativeLibrary {
    package: "onnxruntime",
    version: "1.32.0",
    wheel_platform: "manylinux_2_28",
    member: "onnxruntime/capi/libonnxruntime.so.1.32.0",
    sha256: &[
        ("linux-x86_64", "6c1585d1bbf45b0712ea4a21b705c5fcb4ba04ff2e30f1fbf81a49faf658638f"),
        ("linux-aarch64", "49852228a93995158b2a813d4df487d47a1b76b0eaa894507ef49e91b6d7954a"),
    ],
    variable: "ORT_DYLIB_PATH",
};

const PROVIDERS: [&str; 10] = [
    "cpu", "cuda", "tensorrt", "migraphx", "openvino", "xnnpack", "coreml", "dnnl", "qnn", "azure",
];

/// A captured graph reads the buffers of its first call. Ours are made anew for each.
const GRAPH_CAPTURE: [&str; 2] = ["enable_cuda_graph", "trt_cuda_graph_enable"];

/// Lets an NVIDIA GPU round float32 products to 10 bits. ONNX Runtime's default is on, and ours off.
const USE_TF32: &str = "use_tf32";

#[derive(Deserialize, JsonSchema)]
struct OnnxKeys {
    /// the .onnx file; external data is found beside it
    path: Source,
    /// a libonnxruntime.so to use in place of the pinned one
    library: Option<Source>,
    /// the shared library of a plug-in provider, which `provider` then names
    provider_library: Option<Source>,
    #[serde(flatten)]
    options: Options,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    /// an execution provider, such as "cuda" or "CUDAExecutionProvider"; by default the CPU
    provider: Option<String>,
    /// passed to the provider as text
    #[serde(default)]
    provider_options: IndexMap<String, Text>,
    /// how far the graph is optimised; by default "all"
    #[serde(default)]
    optimization: Optimization,
    /// ONNX Runtime's configuration entries, such as "session.intra_op.allow_spinning"
    #[serde(default)]
    session_options: Table,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Optimization {
    None,
    Disable,
    Basic,
    Extended,
    #[default]
    All,
}

impl Options {
    /// The provider's name as [`PROVIDERS`] has it.
    fn provider(&self) -> String {
        self.provider
            .as_deref()
            .unwrap_or("cpu")
            .to_lowercase()
            .trim_end_matches("executionprovider")
            .into()
    }

    /// Whether the spec turns on a switch among the `provider_options`.
    fn is_on(&self, name: &str) -> bool {
        let value = self.provider_options.get(name);
        value.is_some_and(|value| !["0", "false"].contains(&value.0.to_lowercase().as_str()))
    }
}

fn needs(keys: &Keys) -> Result<Needs, Problem> {
    let OnnxKeys { path, library, provider_library, mut options } = keys.parse()?;
    let optimises = !matches!(options.optimization, Optimization::None | Optimization::Disable);
    options.session_options =
        entries::read(&options.session_options, &keys.key(&["session_options"]), optimises)?;
    let provider = options.provider();
    if provider_library.is_some() && provider == "cpu" {
        let problem =
            keys.key(&["provider_library"]).problem("`provider_library` needs a `provider`");
        return Err(problem.at_name());
    }
    if provider_library.is_none() && !PROVIDERS.contains(&provider.as_str()) {
        return Err(keys
            .key(&["provider"])
            .problem(format!("there is no provider `{provider}`"))
            .suggest(&provider, PROVIDERS));
    }
    if provider == "cpu" && !options.provider_options.is_empty() {
        return Err(keys
            .key(&["provider_options"])
            .problem("the CPU provider takes no `provider_options`")
            .at_name());
    }
    if let Some(name) = GRAPH_CAPTURE.into_iter().find(|name| options.is_on(name)) {
        let problem = keys.key(&["provider_options", name]);
        let problem = problem.problem(format!("`{name}` would replay the first call's result"));
        return Err(problem.help("remove it, or use a worker that binds its buffers"));
    }
    let mut wants = vec![Want::new(keys, &["path"], path, Form::FileWith(proto::external_files))];
    wants.extend(library.map(|source| Want::new(keys, &["library"], source, Form::File)));
    wants.extend(
        provider_library.map(|source| Want::new(keys, &["provider_library"], source, Form::File)),
    );
    // TensorRT and plug-ins have no option that keeps float32 whole.
    let keeps_float32 = provider != "cpu" && !options.is_on(USE_TF32);
    let env: &[_] = if keeps_float32 { &[("NVIDIA_TF32_OVERRIDE", "0")] } else { &[] };
    let options = super::options(&options);
    Ok(Needs {
        wants,
        model: Some("path"),
        library: Some(&ONNX_RUNTIME),
        options,
        env,
        ..Needs::default()
    })
}
