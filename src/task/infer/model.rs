//! What a backend provides for `infer`. Start at [`Model`].

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::explain::graph::Graph;
use crate::explain::questions::OperatorTime;
use crate::value::{RawTensor, Signature, Tensor};

pub trait Model {
    fn signature(&self) -> &Signature;

    /// Copies the inputs in, and restores any state that a call changes. Not timed.
    fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()>;

    fn run(&mut self) -> Result<()>;

    /// In the signature's order.
    fn outputs(&mut self) -> Result<Vec<Tensor>>;

    /// For `runner explain`.
    fn as_graph(&self) -> &dyn GraphModel;
}

/// What a backend provides whose models are graphs. It never changes the model's own file.
pub trait GraphModel {
    fn graph(&self) -> Result<Graph>;

    /// A copy whose inputs are the model's own and then `cuts`, and whose outputs have the names
    /// of `exposed`. It may keep files in `folder`.
    fn instrumented(
        &self,
        cuts: &[&RawTensor],
        exposed: &[&str],
        folder: &Path,
    ) -> Result<Instrumented>;

    fn profiled(&self, folder: &Path) -> Result<Box<dyn Profiled>>;
}

pub struct Instrumented {
    pub model: Box<dyn Model>,
    /// Which exposed tensor each of its outputs is.
    pub names: Vec<String>,
}

/// A model whose runtime records each operator.
pub trait Profiled {
    /// Makes one call, and returns how long it took.
    fn call(&mut self, inputs: &[Tensor]) -> Result<Duration>;

    /// The operators of each call so far.
    fn calls(&mut self) -> Result<Vec<Vec<OperatorTime>>>;
}
