//! Where two models part, and where a model's time goes. Start at [`layers::explain`].
//!
//! This knows no task and no runtime. Workers describe their graphs and trace them, by the
//! questions in [`questions`].

mod blame;
pub mod graph;
pub mod layers;
mod pairing;
pub mod questions;
pub mod time;
mod traced;
mod values;

use schemars::JsonSchema;
use serde::Serialize;

use crate::machine::Machine;
use crate::report::Verdict;
use crate::value::Real;
pub use blame::Cause;
use time::{Profile, TimeDifference};

/// All that `runner explain` found.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "runner explanation")]
pub struct Explanation {
    pub format: u32,
    pub name: String,
    pub task: String,
    pub pairs: Vec<Pair>,
    pub profiles: Vec<Profile>,
    pub differences: Vec<TimeDifference>,
    /// The cells that have no profile.
    pub unexplained: Vec<Unexplained>,
    pub warnings: Vec<String>,
    pub machine: Machine,
}

#[derive(Serialize, JsonSchema)]
pub struct Unexplained {
    pub cell: String,
    pub reason: String,
}

/// One parity, on one input.
#[derive(Serialize, JsonSchema)]
pub struct Pair {
    /// The names of the two models.
    pub reference: String,
    pub candidate: String,
    pub reference_cell: String,
    pub candidate_cell: String,
    pub parity: Verdict,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
}

/// What the layers of a pair show.
#[derive(Default, Serialize, JsonSchema)]
pub struct Diagnosis {
    pub cause: Cause,
    pub summary: String,
    pub advice: Vec<String>,
    /// The layer that does most harm. There is none where parity passes, or no layer is the cause.
    pub blame: Option<Layer>,
    /// The layers whose local error stands far above the rest, even where parity passes. The worst is first.
    pub outliers: Vec<Layer>,
    /// Nodes of the float model, as `nodes_to_exclude` of ONNX Runtime's quantiser takes them.
    pub leave_in_float: Vec<String>,
    /// The items that were traced, the worst first.
    pub items: Vec<String>,
    /// The error of the outputs, as the models are.
    pub output_error: Option<Real>,
    /// The same with every tensor exposed, which can undo the runtimes' fusions.
    pub exposed_output_error: Option<Real>,
    /// How many of each side's tensors found no partner.
    pub unpaired: Unpaired,
    /// In the order of the reference's graph.
    pub layers: Vec<Layer>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Unpaired {
    pub reference: usize,
    pub candidate: usize,
}

/// Two tensors that hold the same thing. Each error is ‖reference − candidate‖ ÷ ‖reference‖.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Layer {
    pub reference: String,
    pub candidate: String,
    /// The types of the reference's nodes between the paired tensors before it and this one.
    pub operators: Vec<String>,
    /// The names of those nodes, on the side that is not quantised.
    pub nodes: Vec<String>,
    pub is_input: bool,
    /// Whether either side computes it in integers.
    pub is_quantised: bool,
    pub paired_by_name: bool,
    pub error: Real,
    /// The error when the candidate's layer is fed the reference's input.
    pub local_error: Real,
    /// The error of the reference's output when this layer alone is the candidate's.
    pub harm: Option<Real>,
    /// For a quantised tensor: the distance between two of its values.
    pub step: Option<f64>,
    /// And the share of the other side's values that are beyond its range.
    pub clipped: Option<f64>,
}
