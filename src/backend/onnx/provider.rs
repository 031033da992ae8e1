//! Execution providers: asking for one strictly, and learning how much of the graph it took.

use std::ffi::CStr;
use std::ptr;

use anyhow::{Result, anyhow, bail};
use ort::AsPointer;
use ort::ep::{self, ArbitrarilyConfigurableExecutionProvider as Configurable, ExecutionProvider};
use ort::session::Session;
use ort::session::builder::SessionBuilder;

use super::Options;
use crate::value::{Coverage, Unavailable};

/// Adds the provider to the session, and returns its full name; `None` for the CPU.
pub fn register(options: &Options, builder: &mut SessionBuilder) -> Result<Option<&'static str>> {
    let register = match options.provider().as_str() {
        "cpu" => return Ok(None),
        "cuda" => strictly::<ep::CUDA>,
        "tensorrt" => strictly::<ep::TensorRT>,
        "openvino" => strictly::<ep::OpenVINO>,
        "xnnpack" => strictly::<ep::XNNPACK>,
        "coreml" => strictly::<ep::CoreML>,
        "dnnl" => strictly::<ep::OneDNN>,
        "qnn" => strictly::<ep::QNN>,
        "azure" => strictly::<ep::Azure>,
        other => bail!("there is no provider `{other}`"),
    };
    register(options, builder).map(Some)
}

fn strictly<P: ExecutionProvider + Configurable + Default>(
    options: &Options,
    builder: &mut SessionBuilder,
) -> Result<&'static str> {
    if !P::is_available()? {
        let help = "help: set `library` or ORT_DYLIB_PATH to a build that has it, such as onnxruntime-gpu's";
        bail!(Unavailable(format!("this ONNX Runtime has no {}\n{help}", P::NAME)));
    }
    let settings = options.provider_options.iter();
    let provider = settings.fold(P::default(), |provider, (name, value)| {
        provider.with_arbitrary_config(name, &value.0)
    });
    provider.register(builder).map_err(|cause| match cause.code() {
        ort::ErrorCode::InvalidArgument => {
            anyhow!("{} refused its `provider_options`: {cause}", P::NAME)
        }
        _ => Unavailable(format!("cannot start {}: {cause}", P::NAME)).into(),
    })?;
    Ok(P::NAME)
}

/// Makes a session remember what [`coverage`] reads.
pub const RECORD_ASSIGNMENT: &str = "session.record_ep_graph_assignment_info";

/// A provider that took nothing is an error: the time would be the CPU's under another name.
pub fn coverage(session: &Session, provider: &str) -> Result<Coverage> {
    let api = ort::api();
    let mut coverage = Coverage { accelerator: provider.into(), nodes: 0, total_nodes: 0 };
    let (mut subgraphs, mut count) = (ptr::null(), 0);
    // SAFETY: the session is alive, and owns the array of `count` subgraphs and their names.
    // Each status comes straight from the call that made it.
    unsafe {
        ort::Error::result_from_status((api.Session_GetEpGraphAssignmentInfo)(
            session.ptr(),
            &mut subgraphs,
            &mut count,
        ))?;
        for subgraph in (0..count).map(|index| *subgraphs.add(index)) {
            let (mut name, mut nodes, mut node_count) = (ptr::null(), ptr::null(), 0);
            ort::Error::result_from_status((api.EpAssignedSubgraph_GetEpName)(
                subgraph, &mut name,
            ))?;
            ort::Error::result_from_status((api.EpAssignedSubgraph_GetNodes)(
                subgraph,
                &mut nodes,
                &mut node_count,
            ))?;
            coverage.total_nodes += node_count;
            coverage.nodes +=
                if CStr::from_ptr(name).to_bytes() == provider.as_bytes() { node_count } else { 0 };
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
