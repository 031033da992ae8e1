//! The entries of an input's `score`. Start at [`ScoreKey`].

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{Better, Metric};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a metric's name, or a table with `name`, `function` and `better`"
)]
pub enum ScoreKey {
    Named(String),
    Own(Function),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Function {
    /// what limits and reports call it
    #[schemars(title = "letters, digits and `_`", pattern("^[A-Za-z][A-Za-z0-9_]*$"))]
    pub name: String,
    /// a Python file and its function of `(output, truth)`, as "score.py:mine"
    #[schemars(
        title = "a file and a function, as \"score.py:mine\"",
        pattern("^.+:[A-Za-z_][A-Za-z0-9_]*$")
    )]
    pub function: String,
    /// whether a "higher" or a "lower" figure is better
    pub better: Better,
}

/// A metric of the user's own, as a report knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OwnMetric {
    pub name: String,
    pub better: Better,
}

impl ScoreKey {
    pub fn name(&self) -> &str {
        match self {
            Self::Named(name) => name,
            Self::Own(function) => &function.name,
        }
    }

    pub fn function(&self) -> Option<&Function> {
        match self {
            Self::Named(_) => None,
            Self::Own(function) => Some(function),
        }
    }
}

impl Function {
    pub fn file_and_name(&self) -> (&str, &str) {
        self.function.rsplit_once(':').unwrap_or_default()
    }

    /// The name of its file among a cell's sources.
    pub fn source(&self) -> String {
        format!("the function of {}", self.name)
    }

    pub fn own_metric(&self) -> OwnMetric {
        OwnMetric { name: self.name.clone(), better: self.better }
    }
}

impl OwnMetric {
    /// A run has few of these, and needs them to its end. So its name is simply never freed.
    pub fn metric(&self) -> Metric {
        let name = self.name.clone().leak();
        let range = [f64::NEG_INFINITY, f64::INFINITY];
        Metric { better: self.better, range, ..Metric::quality(name, name) }
    }
}
