//! The tables that ask for checks: `[tolerance]`, `[[parity]]`, `[[limit]]` and `[golden]`.

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Document, Invalid, Key, Override, Table};

/// A tolerance table as written. Checks read it through [`Tolerance`].
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ToleranceKeys {
    #[serde(flatten)]
    tensors: TensorKeys,
    /// tolerances for single output tensors, by name
    #[serde(default)]
    pub outputs: IndexMap<String, TensorKeys>,
    /// how far throughput may move from its golden
    #[serde(default)]
    throughput: ThroughputKeys,
    /// how far peak memory may move from its golden, as a share
    #[schemars(range(min = 0))]
    memory: Option<f64>,
    /// how far each log-probability may be from its golden
    #[schemars(range(min = 0))]
    logprobs: Option<f64>,
    /// parity of speech tokens: the share of positions that differ must be below this
    #[schemars(range(min = 0, max = 1))]
    token_miss_rate: Option<f64>,
    /// parity of generation: the least share of steps at which both rank the same token first
    #[schemars(range(min = 0, max = 1))]
    top1_agreement: Option<f64>,
    /// parity of generation: the most that the reference's tokens' log-probabilities differ, on average
    #[schemars(range(min = 0))]
    logprob_difference: Option<f64>,
    /// parity of generation: the greatest mean KL divergence, in nats
    #[schemars(range(min = 0))]
    kl_divergence: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ThroughputKeys {
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
    slower: Option<f64>,
    #[schemars(extend("exclusiveMinimum" = 0))]
    faster: Option<f64>,
}

impl ToleranceKeys {
    /// For a command that has no spec, only `--set tolerance.…`.
    pub fn from_overrides(overrides: &[Override]) -> Result<Self, Invalid> {
        let mut document = Document::parse("".as_ref(), String::new())?;
        for change in overrides {
            if change.key.0[0] != "tolerance" {
                return Err(Invalid::new(format!(
                    "{}: only `tolerance.…` can be set here",
                    change.flag
                )));
            }
            document.apply(change)?;
        }
        let mut problems = super::validate::problems(&document.root);
        problems.retain(|problem| !problem.key.0.is_empty());
        if !problems.is_empty() {
            return Err(document.invalid(problems));
        }
        let table = document.root["tolerance"].as_object().cloned().unwrap_or_default();
        super::keys::parse(&table, Key::of).map_err(|problem| document.invalid([problem]))
    }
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
    fn get(self, key: impl Fn(&ToleranceKeys) -> Option<f64>) -> Option<f64> {
        self.0.iter().find_map(|keys| key(keys))
    }

    /// The shares by which throughput may be slower, and faster.
    pub fn throughput(self) -> (f64, f64) {
        (
            self.get(|keys| keys.throughput.slower).unwrap_or(0.10),
            self.get(|keys| keys.throughput.faster).unwrap_or(0.20),
        )
    }

    pub fn memory(self) -> f64 {
        self.get(|keys| keys.memory).unwrap_or(0.05)
    }

    pub fn logprobs(self) -> f64 {
        self.get(|keys| keys.logprobs).unwrap_or(0.001)
    }

    pub fn token_miss_rate(self) -> f64 {
        self.get(|keys| keys.token_miss_rate).unwrap_or(0.005)
    }

    /// The bounds on top-1 agreement, log-probability difference and KL divergence, each with
    /// whether the spec wrote it. The defaults pass 8-bit weights, and fail another model.
    pub fn generation(self) -> [(f64, bool); 3] {
        let bound = |written: Option<f64>, default| (written.unwrap_or(default), written.is_some());
        [
            bound(self.get(|keys| keys.top1_agreement), 0.9),
            bound(self.get(|keys| keys.logprob_difference), 0.1),
            bound(self.get(|keys| keys.kl_divergence), 0.02),
        ]
    }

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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GoldenKeys {
    /// the file of outputs; speed and memory go to one file per platform beside it
    #[schemars(length(min = 1))]
    pub path: Option<String>,
    /// what is checked; by default all three
    #[serde(default = "every_check")]
    #[schemars(length(min = 1))]
    pub check: Vec<GoldenCheck>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GoldenCheck {
    Outputs,
    Speed,
    Memory,
}

fn every_check() -> Vec<GoldenCheck> {
    vec![GoldenCheck::Outputs, GoldenCheck::Speed, GoldenCheck::Memory]
}
