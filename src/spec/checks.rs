//! The tables that ask for checks: `[[parity]]`, `[[limit]]`, `[golden]`, `[base]` and `[choose]`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Table, ToleranceKeys};
use crate::value::{Better, Label, axis_text};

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// a metric such as "fps", a latency figure such as "p95", or "speedup"
    pub metric: String,
    /// the cells that it applies to, by `model`, `input` and axis values, and any `slice` of their items; by default all
    #[serde(default, rename = "where")]
    pub selector: Table,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// what a speed-up or a change is over: "baseline", the default, or "base", the older revision
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against: Option<Against>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Against {
    Baseline,
    Base,
}

impl Limit {
    /// The value of the column `by` to which it applies in a cell, if not to all items.
    pub fn slice(&self, cell: &Label) -> Option<String> {
        let is_axis = cell.axes.contains_key(Label::SLICE);
        self.selector.get(Label::SLICE).filter(|_| !is_axis).map(axis_text)
    }

    pub fn is_against_base(&self) -> bool {
        self.against == Some(Against::Base)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChooseKeys {
    /// the metric of which the choice has the most, such as "speedup" or "items_per_s"
    pub maximize: Option<String>,
    /// the metric of which it has the least, such as "p95" or "model_bytes"
    pub minimize: Option<String>,
}

impl ChooseKeys {
    /// The metric, and which way is better. There is none unless exactly one key is set.
    pub fn goal(&self) -> Option<(&str, Better)> {
        match (&self.maximize, &self.minimize) {
            (Some(name), None) => Some((name, Better::Higher)),
            (None, Some(name)) => Some((name, Better::Lower)),
            _ => None,
        }
    }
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

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BaseKeys {
    /// how far answers and speed may move from the older revision's, with the keys of a parity
    #[serde(default)]
    pub tolerance: ToleranceKeys,
    /// the share of items that must agree with the older revision's; by default all
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    pub min_pass_rate: Option<f64>,
    /// `false`: answers are meant to change, and a limit on quality against "base" holds them
    pub answers: Option<bool>,
    /// data that git lacks and that a build or a worker reads; the older revision gets a copy
    #[serde(default)]
    pub files: Vec<String>,
}

impl BaseKeys {
    /// Whether it lets answers move, so that the two revisions are compared as two models are.
    pub fn is_parity(&self) -> bool {
        self.min_pass_rate.is_some() || self.tolerance.task_keys().next().is_some()
    }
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
