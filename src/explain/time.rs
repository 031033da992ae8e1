//! Where a cell's time goes, and which operators make two cells differ. Start at [`Profile`].

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::questions::{Arithmetic, OperatorTime, ProcessProfile, mean_by_name};
use crate::stats::{Estimate, Interval, mean};

const CONVOLUTION: &str = "convolution";
const MATRIX_PRODUCT: &str = "matrix product";
/// Much of a quantised model is in float from this share of its time, or of its products.
const MUCH_IN_FLOAT: f64 = 1.0 / 3.0;

/// Runtimes and quantisers each have their own names, so two cells are compared by these families.
/// The first whose word is in a type takes it. Any other type is a family of its own.
const FAMILIES: [(&str, &[&str]); 10] = [
    // It would otherwise be taken for a "cast".
    ("moving data", &["broadcast"]),
    ("quantising and casting", &["quantizelinear", "dequantize", "convert", "cast"]),
    (CONVOLUTION, &["conv"]),
    (MATRIX_PRODUCT, &["matmul", "gemm", "fully", "matrix", "einsum", "attention"]),
    ("quantising and casting", &["quantize"]),
    ("pooling and reduction", &["pool", "mean", "reduce", "sum"]),
    ("normalisation", &["norm"]),
    ("softmax", &["softmax"]),
    (
        "moving data",
        &[
            "transpose",
            "reorder",
            "reshape",
            "copy",
            "pad",
            "concat",
            "slice",
            "gather",
            "squeeze",
            "flatten",
            "split",
            "shape",
        ],
    ),
    (
        "arithmetic and activation",
        &[
            "add",
            "sub",
            "mul",
            "div",
            "pow",
            "sqrt",
            "relu",
            "clip",
            "clamp",
            "elementwise",
            "sigmoid",
            "logistic",
            "tanh",
            "gelu",
            "erf",
            "swish",
        ],
    ),
];

#[derive(Serialize, JsonSchema)]
pub struct Profile {
    pub cell: String,
    /// The mean call while the profiler ran, which slows it.
    pub call_ms: f64,
    /// In the order in which they ran.
    pub operators: Vec<Operator>,
    /// The same, summed for each type on each device, the slowest first.
    pub types: Vec<OperatorType>,
    /// This is null unless the model is quantised, and much of it still runs in float.
    pub in_float: Option<InFloat>,
    #[serde(skip)]
    processes: Vec<ProcessProfile>,
}

/// What a quantised model runs in float, after its runtime's fusions.
#[derive(Serialize, JsonSchema)]
pub struct InFloat {
    /// Of all operators' time.
    pub share: f64,
    /// How many convolutions and matrix products run in float.
    pub products: usize,
    pub all_products: usize,
    /// The types of the operators that run in float, the slowest first.
    pub types: Vec<String>,
}

impl InFloat {
    fn of(operators: &[OperatorTime], total_ms: f64) -> Option<Self> {
        if !operators.iter().any(|one| one.arithmetic == Arithmetic::Quantised) {
            return None;
        }
        let is_product =
            |one: &OperatorTime| [CONVOLUTION, MATRIX_PRODUCT].contains(&family(&one.operator));
        let floats = operators.iter().filter(|one| one.arithmetic == Arithmetic::Float);
        let by_type = floats.clone().map(|one| (&one.operator, one.ms)).into_grouping_map().sum();
        let slowest_first = by_type
            .iter()
            .sorted_by(|one, other| other.1.total_cmp(one.1).then(one.0.cmp(other.0)));
        let found = Self {
            share: by_type.values().sum::<f64>() / total_ms,
            products: floats.filter(|one| is_product(one)).count(),
            all_products: operators.iter().filter(|one| is_product(one)).count(),
            types: slowest_first.map(|(&operator, _)| operator.clone()).collect(),
        };
        let share_of_products = found.products as f64 / found.all_products.max(1) as f64;
        (found.share.max(share_of_products) >= MUCH_IN_FLOAT).then_some(found)
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Operator {
    pub name: String,
    #[serde(rename = "type")]
    pub operator: String,
    /// In the mean call.
    pub ms: f64,
    /// Of all operators' time.
    pub share: f64,
    pub device: String,
}

#[derive(Serialize, JsonSchema)]
pub struct OperatorType {
    #[serde(rename = "type")]
    pub operator: String,
    pub device: String,
    pub count: usize,
    pub ms: f64,
    pub share: f64,
}

/// By how much one cell's operators take longer than another's.
#[derive(Serialize, JsonSchema)]
pub struct TimeDifference {
    pub cell: String,
    pub baseline: String,
    /// The greatest change first.
    pub families: Vec<FamilyChange>,
}

#[derive(Serialize, JsonSchema)]
pub struct FamilyChange {
    pub family: String,
    /// The types that it has on either side.
    pub types: Vec<String>,
    pub baseline_ms: f64,
    pub ms: f64,
    pub change_ms: f64,
    /// From the changes within rounds.
    pub ci95: Option<Interval>,
}

impl Profile {
    /// `processes` has one for each round.
    pub fn new(cell: &str, processes: Vec<ProcessProfile>) -> Self {
        let all = processes.iter().flat_map(|process| process.operators.clone());
        let means = mean_by_name(all, processes.len() as f64);
        let total = means.iter().map(|one| one.ms).sum::<f64>().max(f64::MIN_POSITIVE);
        let in_float = InFloat::of(&means, total);
        let operators = means.into_iter().map(|one| Operator {
            share: one.ms / total,
            name: one.name,
            operator: one.operator,
            ms: one.ms,
            device: one.device,
        });
        let operators = operators.collect_vec();
        let by_type = operators.iter().into_group_map_by(|one| (&one.operator, &one.device));
        let types = by_type.into_iter().sorted_by_key(|(key, _)| *key).map(
            |((operator, device), members)| OperatorType {
                operator: operator.clone(),
                device: device.clone(),
                count: members.len(),
                ms: members.iter().map(|one| one.ms).sum(),
                share: members.iter().map(|one| one.share).sum(),
            },
        );
        Self {
            cell: cell.into(),
            call_ms: mean(&processes.iter().map(|process| process.call_ms).collect_vec()),
            types: types.sorted_by(|one, other| other.ms.total_cmp(&one.ms)).collect(),
            operators,
            in_float,
            processes,
        }
    }

    pub fn operators_ms(&self) -> f64 {
        self.operators.iter().map(|one| one.ms).sum()
    }

    /// A family's time in each process.
    fn times_of(&self, name: &str) -> Vec<f64> {
        let of_process = |process: &ProcessProfile| {
            let members = process.operators.iter().filter(|one| family(&one.operator) == name);
            members.fold(0.0, |sum, one| sum + one.ms)
        };
        self.processes.iter().map(of_process).collect()
    }

    pub fn against(&self, baseline: &Self) -> TimeDifference {
        let types = baseline.types.iter().chain(&self.types).map(|one| &one.operator).unique();
        let families = types
            .into_group_map_by(|operator| family(operator))
            .into_iter()
            .sorted()
            .map(|(name, types)| {
                let [own, others] = [self, baseline].map(|profile| profile.times_of(name));
                let changes = own.iter().zip(&others).map(|(own, other)| own - other).collect_vec();
                FamilyChange {
                    family: name.into(),
                    types: types.into_iter().cloned().collect(),
                    baseline_ms: mean(&others),
                    ms: mean(&own),
                    change_ms: mean(&changes),
                    ci95: Estimate::around(mean(&changes), &changes).interval(),
                }
            });
        TimeDifference {
            cell: self.cell.clone(),
            baseline: baseline.cell.clone(),
            families: families
                .sorted_by(|one, other| other.change_ms.abs().total_cmp(&one.change_ms.abs()))
                .collect(),
        }
    }
}

fn family(operator: &str) -> &str {
    let name = operator.to_lowercase();
    // XNNPACK names the kernel after the type, as in "Add (ND, QS8) VBinary".
    let name = name.split(" (").next().unwrap_or(&name);
    let found = FAMILIES.iter().find(|(_, words)| words.iter().any(|word| name.contains(word)));
    found.map_or(operator, |(family, _)| family)
}

/// Each cell's mean call as a track, in the JSON that Perfetto and `chrome://tracing` open.
pub fn chrome_trace(profiles: &[Profile]) -> Value {
    let mut events = Vec::new();
    for (track, profile) in (1..).zip(profiles) {
        events.push(json!({ "ph": "M", "name": "process_name", "pid": track, "args": { "name": profile.cell } }));
        let mut start_us = 0.0;
        for one in &profile.operators {
            events.push(json!({
                "ph": "X", "name": one.name, "cat": one.operator, "pid": track, "tid": 1,
                "ts": start_us, "dur": 1e3 * one.ms, "args": { "device": one.device },
            }));
            start_us += 1e3 * one.ms;
        }
    }
    json!({ "traceEvents": events, "displayTimeUnit": "ms" })
}
