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

/// Adds the provider to the session, and returns its full name. The CPU needs no adding, and gives
/// `None`.
pub fn register(options: &Options, builder: &mut SessionBuilder) -> Result<Option<&'static str>> {
    let register = match options.provider().as_str() {
        "cpu" => return Ok(None),
        "cuda" => register_or_fail::<ep::CUDA>,
        "tensorrt" => register_or_fail::<ep::TensorRT>,
        "openvino" => register_or_fail::<ep::OpenVINO>,
        "xnnpack" => register_or_fail::<ep::XNNPACK>,
        "coreml" => register_or_fail::<ep::CoreML>,
        "dnnl" => register_or_fail::<ep::OneDNN>,
        "qnn" => register_or_fail::<ep::QNN>,
        "azure" => register_or_fail::<ep::Azure>,
        other => bail!("there is no provider `{other}`"),
    };
    register(options, builder).map(Some)
}

/// Adds a provider. One that cannot start is an error, so that the CPU never stands in for it.
fn register_or_fail<P: ExecutionProvider + Configurable + Default>(
    options: &Options,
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
    let mut provider = P::default();
    for (name, value) in &options.provider_options {
        provider = provider.with_arbitrary_config(name, &value.0);
    }
    provider.register(builder).map_err(|cause| match cause.code() {
        ort::ErrorCode::InvalidArgument => {
            anyhow!("{} refused its `provider_options`: {cause}", P::NAME)
        }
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
