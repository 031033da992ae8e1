//! The tolerances of `infer`, and which of them judges a tensor. Start at [`rule`].

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::check::tensor::{Allowance, TensorRule};

#[derive(Deserialize, JsonSchema)]
pub struct Tolerance {
    #[serde(flatten)]
    every_output: TensorKeys,
    /// tolerances for single output tensors, by name
    #[serde(default)]
    outputs: IndexMap<String, TensorKeys>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct TensorKeys {
    /// each element may be off by atol + rtol × |expected|
    #[schemars(range(min = 0))]
    atol: Option<f64>,
    #[schemars(range(min = 0))]
    rtol: Option<f64>,
    /// in place of atol and rtol: the least cosine similarity of each row
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    cosine: Option<f64>,
    /// in place of atol and rtol: each row's best k positions must be the same
    top_k: Option<NonZeroUsize>,
}

impl TensorKeys {
    fn judges_elements(&self) -> bool {
        self.atol.is_some() || self.rtol.is_some()
    }

    fn judges_rows(&self) -> bool {
        self.cosine.is_some() || self.top_k.is_some()
    }
}

/// The rule for an output that goes by any of `names`.
///
/// Plain integers get no relative tolerance unless the spec gives one: token 30,010 is not
/// nearly token 30,000.
pub fn rule(tolerances: &[Tolerance], names: [&str; 2], is_plain_integer: bool) -> TensorRule {
    let for_this_output = tolerances
        .iter()
        .cartesian_product(names)
        .filter_map(|(tolerance, name)| tolerance.outputs.get(name));
    let for_every_output = tolerances.iter().map(|tolerance| &tolerance.every_output);
    let tables = for_this_output.chain(for_every_output).collect_vec();

    let default_rtol = if is_plain_integer { 0.0 } else { 1e-3 };
    let allowance = Allowance {
        atol: tables.iter().find_map(|keys| keys.atol).unwrap_or(1e-5),
        rtol: tables.iter().find_map(|keys| keys.rtol).unwrap_or(default_rtol),
    };
    // The most specific table that says anything chooses between elements and rows.
    match tables.iter().find(|keys| keys.judges_elements() || keys.judges_rows()) {
        Some(keys) => TensorRule {
            elements: keys.judges_elements().then_some(allowance),
            cosine: keys.cosine,
            top_k: keys.top_k.map(usize::from),
        },
        None => TensorRule { elements: Some(allowance), cosine: None, top_k: None },
    }
}
