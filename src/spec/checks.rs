//! The tables that ask for checks: `[tolerance]`, `[[parity]]` and `[[limit]]`.

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Table;

/// A tolerance table as written. Checks read it through [`Tolerance`].
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ToleranceKeys {
    #[serde(flatten)]
    tensors: TensorKeys,
    /// tolerances for single output tensors, by name
    #[serde(default)]
    pub outputs: IndexMap<String, TensorKeys>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct TensorKeys {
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

/// How one tensor is judged. At least one way is set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorRule {
    /// `atol` and `rtol`.
    pub elements: Option<(f64, f64)>,
    pub cosine: Option<f64>,
    pub top_k: Option<usize>,
}

/// Tolerance tables, the most specific first, with the defaults behind them.
#[derive(Clone, Copy)]
pub struct Tolerance<'a>(pub &'a [&'a ToleranceKeys]);

impl Tolerance<'_> {
    /// The rule for an output that goes by any of `names`.
    ///
    /// Plain `integers` get no relative tolerance unless the spec gives one: token 30,010 is
    /// not nearly token 30,000.
    pub fn tensor(self, names: &[&str], integers: bool) -> TensorRule {
        let named =
            self.0.iter().flat_map(|keys| names.iter().filter_map(|&name| keys.outputs.get(name)));
        let layers: Vec<&TensorKeys> =
            named.chain(self.0.iter().map(|keys| &keys.tensors)).collect();
        let ways = |keys: &&TensorKeys| {
            (keys.atol.or(keys.rtol).is_some(), keys.cosine.is_some() || keys.top_k.is_some())
        };
        // The most specific table that says anything chooses between elements and rows.
        let (by_element, by_row) =
            layers.iter().map(ways).find(|&ways| ways != (false, false)).unwrap_or((true, false));
        let atol = layers.iter().find_map(|keys| keys.atol).unwrap_or(1e-5);
        let rtol =
            layers.iter().find_map(|keys| keys.rtol).unwrap_or(if integers { 0.0 } else { 1e-3 });
        let rows = layers.iter().find(|keys| ways(keys).1).filter(|_| by_row);
        TensorRule {
            elements: by_element.then_some((atol, rtol)),
            cosine: rows.and_then(|keys| keys.cosine),
            top_k: rows.and_then(|keys| keys.top_k).map(Into::into),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parity {
    /// the model whose outputs are taken as right
    pub reference: String,
    /// the model that must agree with it
    pub candidate: String,
    /// overrides [tolerance] for this pair
    #[serde(default)]
    pub tolerance: ToleranceKeys,
    /// the candidate's name for each of the reference's outputs
    #[serde(default)]
    pub outputs: IndexMap<String, String>,
    /// the share of a folder's items that must agree; by default all
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    pub min_pass_rate: Option<f64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// a metric such as "fps", a latency figure such as "p95", or "speedup"
    pub metric: String,
    /// the cells that it applies to, by `model`, `input` and axis values; by default all
    #[serde(default, rename = "where")]
    pub selector: Table,
    pub min: Option<f64>,
    pub max: Option<f64>,
}
