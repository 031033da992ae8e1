//! A `tolerance` table. Speed and memory mean the same in every task; the other keys are tasks'.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Document, Invalid, Key, Override, Problem, Table};

/// A tolerance table as written.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ToleranceKeys {
    /// how far throughput may move from its golden
    #[serde(default)]
    throughput: ThroughputKeys,
    /// how far peak memory may move from its golden, as a share
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
    memory: Option<f64>,
    /// The module `schema` adds these from each task's type.
    #[serde(flatten)]
    #[schemars(skip)]
    for_outputs: Table,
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
    pub fn from_overrides(overrides: &[Override], schema: &Value) -> Result<Self, Invalid> {
        let mut document = Document::parse("".as_ref(), "[tolerance]".into())?;
        for change in overrides {
            if change.key.0[0] != "tolerance" {
                let message = format!("{}: only `tolerance.…` can be set here", change.flag);
                return Err(Invalid::new(message));
            }
            document.apply(change)?;
        }
        let mut problems = super::validate::problems(&document.root, schema);
        // The spec as a whole lacks everything else.
        problems.retain(|problem| !problem.key.0.is_empty());
        if !problems.is_empty() {
            return Err(document.invalid(problems));
        }
        super::keys::parse(&document.root["tolerance"], Key::of)
            .map_err(|problem| document.invalid([problem]))
    }

    /// Reads a task's own keys from this table, which was written at `home`.
    pub fn for_task<T: DeserializeOwned>(&self, home: &Key) -> Result<T, Problem> {
        super::keys::parse(&self.for_outputs, |path| {
            path.iter().fold(home.clone(), |key, part| key.join(part))
        })
    }

    pub fn has_throughput(&self) -> bool {
        self.throughput.slower.or(self.throughput.faster).is_some()
    }

    pub fn has_memory(&self) -> bool {
        self.memory.is_some()
    }

    /// The names of the keys for outputs that it sets.
    pub fn task_keys(&self) -> impl Iterator<Item = &str> {
        self.for_outputs.keys().map(String::as_str)
    }

    /// The names under `outputs`, each of which has a tolerance of its own.
    pub fn output_names(&self) -> impl Iterator<Item = &String> {
        self.for_outputs.get("outputs").and_then(Value::as_object).into_iter().flat_map(Table::keys)
    }
}

/// How far speed and memory may move, each as a share of what they were.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bands {
    pub slower: f64,
    pub faster: f64,
    pub memory: f64,
}

impl Bands {
    /// Takes each share from the first of `tables` that has it.
    pub fn of(tables: &[&ToleranceKeys]) -> Self {
        Self {
            slower: tables.iter().find_map(|keys| keys.throughput.slower).unwrap_or(0.10),
            faster: tables.iter().find_map(|keys| keys.throughput.faster).unwrap_or(0.20),
            memory: tables.iter().find_map(|keys| keys.memory).unwrap_or(0.05),
        }
    }
}

impl Default for Bands {
    fn default() -> Self {
        Self::of(&[])
    }
}
