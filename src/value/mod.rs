//! Plain data that several modules share, and that is the same for every task.

mod blobs;
mod data;
mod doubt;
mod label;
mod measurement;
mod metric;
mod notice;
pub mod npy;
mod pack;
mod raw;
mod real;
mod setup;
mod tensor;
mod traffic;

pub use blobs::{Blobs, TensorDigest};
pub use data::{Output, Payload};
pub use doubt::{Aspect, Doubt, DoubtName};
pub use label::{Axes, Label, axis_text};
pub use measurement::{Coverage, MAX_SAMPLES, POSSIBLE_MS, Probes, Process, Runtime};
pub use metric::{Better, Metric, MetricKind};
pub use notice::{Notice, Remark};
pub use raw::RawTensor;
pub use real::Real;
pub use setup::{Setup, Table};
pub use tensor::{Dim, Dtype, INDEXED_LABELS, Quantization, Signature, Tensor, TensorInfo, best};
pub use traffic::{Bracket, Fault, FaultCount, FaultKind, Load, Objective, Traffic};

/// A library or device that this machine lacks: it skips an optional model, and fails any other.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);
