//! What models take and give, and the other plain data that several modules share.

mod blobs;
mod label;
mod measurement;
pub mod npy;
mod output;
mod payload;
mod real;
mod setup;
mod speech;
mod tensor;

pub use blobs::Blobs;
pub use label::{Axes, Label, axis_text};
pub use measurement::{Coverage, MAX_SAMPLES, POSSIBLE_MS, Process, Runtime};
pub use output::{Class, Generation, Inference, Item, Output, TensorDigest, Tokenization};
pub use payload::{
    Corpus, InputItem, Payload, Prompt, RawInference, RawScores, RawTensor, RawTokenization, words,
};
pub use real::Real;
pub use setup::{Setup, Table, TaskName};
pub use speech::{Speech, SpeechTokens, Tail, Variant};
pub use tensor::{Dim, Dtype, Quantization, Signature, Tensor, TensorInfo, best};

/// A library or device that this machine lacks: it skips an optional model, and fails any other.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);
