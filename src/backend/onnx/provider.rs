//! Execution providers: asking for one strictly, and learning how much of the graph it took.

use std::ffi::CStr;
use std::path::Path;
use std::ptr;

use anyhow::{Result, anyhow, bail};
use indexmap::IndexMap;
use ort::AsPointer;
use ort::environment::Environment;
use ort::ep::{self, ArbitrarilyConfigurableExecutionProvider as Configurable, ExecutionProvider};
use ort::session::Session;
use ort::session::builder::SessionBuilder;

use super::{Options, USE_TF32};
use crate::spec::Text;
use crate::value::{Coverage, Unavailable};

/// The libraries that NVIDIA's wheels hold for CUDA's provider, each after those that it needs.
const NVIDIA_LIBRARIES: [&str; 8] =
    ["cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn"];

/// The providers whose tensors are on another device.
const ON_A_DEVICE: [&str; 3] = ["cuda", "tensorrt", "migraphx"];

/// Adds the provider to the session, and returns its full name. The CPU needs no adding, and gives
/// `None`. `library` is ONNX Runtime's own.
pub fn register(
    options: &Options,
    library: &Path,
    builder: &mut SessionBuilder,
) -> Result<Option<String>> {
    let given = &options.provider_options;
    let tf32 = (USE_TF32.to_owned(), Text(u8::from(options.is_on(USE_TF32)).to_string()));
    let name = match options.provider().as_str() {
        "cpu" => return Ok(None),
        "cuda" => {
            preload_nvidia_libraries(library);
            configured::<ep::CUDA>(&given.clone().into_iter().chain([tf32]).collect(), builder)?
        }
        "tensorrt" => {
            preload_nvidia_libraries(library);
            // TensorRT does not know this option, and goes by the worker's environment.
            let own = given.clone().into_iter().filter(|(name, _)| name != USE_TF32);
            let name = configured::<ep::TensorRT>(&own.collect(), builder)?;
            // The nodes that TensorRT leaves should stay on the same GPU.
            let device = given.clone().into_iter().filter(|(name, _)| name == "device_id");
            configured::<ep::CUDA>(&device.chain([tf32]).collect(), builder)?;
            name
        }
        "migraphx" if !given.is_empty() => bail!("MIGraphX takes no `provider_options` here"),
        "migraphx" => register_or_fail(ep::MIGraphX::default(), builder)?,
        "openvino" => configured::<ep::OpenVINO>(given, builder)?,
        "xnnpack" => configured::<ep::XNNPACK>(given, builder)?,
        "coreml" => configured::<ep::CoreML>(given, builder)?,
        "dnnl" => configured::<ep::OneDNN>(given, builder)?,
        "qnn" => configured::<ep::QNN>(given, builder)?,
        "azure" => configured::<ep::Azure>(given, builder)?,
        other => bail!("there is no provider `{other}`"),
    };
    Ok(Some(name.into()))
}

/// Adds the first device of a plug-in provider, and returns the provider's full name.
pub fn register_plug_in(
    options: &Options,
    plug_in: &Path,
    environment: &Environment,
    builder: &mut SessionBuilder,
) -> Result<String> {
    let unavailable = |cause| Unavailable(format!("cannot load {}: {cause}", plug_in.display()));
    let wanted = options.provider.as_deref().unwrap_or_default();
    environment.register_ep_library(wanted, plug_in).map_err(unavailable)?;
    let mut others = Vec::new();
    for device in environment.devices() {
        let name = device.ep()?.to_owned();
        if name.to_lowercase().trim_end_matches("executionprovider") != options.provider() {
            others.push(name);
            continue;
        }
        let given = options.provider_options.iter();
        let given: Vec<_> =
            given.map(|(key, value)| (format!("{name}.{key}"), value.0.clone())).collect();
        let with_device = builder.clone().with_devices([device], Some(&given));
        *builder = with_device.map_err(|cause| anyhow!("cannot start {name}: {cause}"))?;
        return Ok(name);
    }
    bail!(Unavailable(format!(
        "no device has the provider `{wanted}`; there are {}",
        others.join(", ")
    )))
}

/// What the report should say of a provider that works in another device's memory.
pub fn copies_note(options: &Options) -> Option<String> {
    let is_on_a_device = ON_A_DEVICE.contains(&options.provider().as_str());
    is_on_a_device
        .then(|| "the time includes copying the inputs to the GPU, and the outputs back".into())
}

/// pip puts CUDA's libraries beside `onnxruntime`, where the system would not look for them.
fn preload_nvidia_libraries(library: &Path) {
    let Some(packages) = library.ancestors().nth(3) else { return };
    let packages = glob::Pattern::escape(&packages.to_string_lossy());
    for name in NVIDIA_LIBRARIES {
        let found = glob::glob(&format!("{packages}/nvidia/*/lib/lib{name}.so.*"));
        for path in found.into_iter().flatten().flatten() {
            // If one that is needed did not load, the provider says so as it starts.
            let _ = ort::util::preload_dylib(&path);
        }
    }
}

fn configured<P: ExecutionProvider + Configurable + Default>(
    options: &IndexMap<String, Text>,
    builder: &mut SessionBuilder,
) -> Result<&'static str> {
    let mut provider = P::default();
    for (name, value) in options {
        provider = provider.with_arbitrary_config(name, &value.0);
    }
    register_or_fail(provider, builder)
}

/// Adds a provider. One that cannot start is an error, so that the CPU never stands in for it.
fn register_or_fail<P: ExecutionProvider>(
    provider: P,
    builder: &mut SessionBuilder,
) -> Result<&'static str> {
    if !P::is_available()? {
        bail!(Unavailable(format!(
            "this ONNX Runtime has no {}\n\
             help: set `library` or ORT_DYLIB_PATH to a build that has it, \
             such as onnxruntime-gpu's",
            P::NAME
        )));
    }
    provider.register(builder).map_err(|cause| match cause.code() {
        ort::ErrorCode::InvalidArgument => {
            anyhow!("{} refused its `provider_options`: {cause}", P::NAME)
        }
        _ if P::NAME == ep::CUDA::NAME => Unavailable(format!(
            "cannot start {}: {cause}\n\
             help: it needs NVIDIA's driver, CUDA and cuDNN: pip install 'onnxruntime-gpu[cuda,cudnn]', \
             and set `library` to the libonnxruntime.so inside that package",
            P::NAME
        ))
        .into(),
        _ => Unavailable(format!("cannot start {}: {cause}", P::NAME)).into(),
    })?;
    Ok(P::NAME)
}

/// This setting makes a session remember what [`coverage`] reads.
pub const RECORD_ASSIGNMENT: &str = "session.record_ep_graph_assignment_info";

/// Counts the nodes that the provider took. A provider that took none is an error: the time would
/// be the CPU's under another name.
pub fn coverage(session: &Session, provider: &str) -> Result<Coverage> {
    let api = ort::api();
    let mut coverage = Coverage { accelerator: provider.into(), nodes: 0, total_nodes: 0 };
    let mut subgraphs = ptr::null();
    let mut count = 0;
    // SAFETY: the session is alive, and owns the array of `count` subgraphs and their names.
    // Each status comes straight from the call that made it.
    unsafe {
        let status =
            (api.Session_GetEpGraphAssignmentInfo)(session.ptr(), &mut subgraphs, &mut count);
        ort::Error::result_from_status(status)?;
        for index in 0..count {
            let subgraph = *subgraphs.add(index);
            let mut name = ptr::null();
            let status = (api.EpAssignedSubgraph_GetEpName)(subgraph, &mut name);
            ort::Error::result_from_status(status)?;

            let mut nodes = ptr::null();
            let mut node_count = 0;
            let status = (api.EpAssignedSubgraph_GetNodes)(subgraph, &mut nodes, &mut node_count);
            ort::Error::result_from_status(status)?;

            coverage.total_nodes += node_count;
            if CStr::from_ptr(name).to_bytes() == provider.as_bytes() {
                coverage.nodes += node_count;
            }
        }
    }
    if coverage.nodes == 0 {
        bail!(
            "{provider} took none of the graph's {} nodes, so the CPU would do all the work\n\
             help: check which operators and types the provider supports",
            coverage.total_nodes
        );
    }
    Ok(coverage)
}
