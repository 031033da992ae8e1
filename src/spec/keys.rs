//! One cell's view of the spec: the task's table, then its input's, then its model's.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Key, Problem, Table, placeholder};
use crate::value::{Axes, axis_text};

/// The merged keys. A task or backend reads the ones it knows with [`Keys::parse`]; the
/// schema has already refused those that nothing knows.
#[derive(Clone, Debug, Default)]
pub struct Keys {
    table: Table,
    /// The table that each key was written in.
    homes: IndexMap<String, Key>,
    input: Key,
}

impl Keys {
    pub fn for_input(input: Key) -> Self {
        Self { input, ..Self::default() }
    }

    /// Adds the keys of the table at `home`, in place of any with the same names.
    pub fn overlay(&mut self, home: &Key, table: &Table) {
        for (name, value) in table {
            self.table.insert(name.clone(), value.clone());
            self.homes.insert(name.clone(), home.clone());
        }
    }

    /// Whether any value has a placeholder for this axis.
    pub fn uses(&self, axis: &str) -> bool {
        self.table.values().any(|value| placeholder::uses(value, axis))
    }

    /// The same keys, with their placeholders filled.
    pub fn fill(&self, axes: &Axes) -> Self {
        let table =
            self.table.iter().map(|(name, value)| (name.clone(), placeholder::fill(value, axes)));
        Self { table: table.collect(), homes: self.homes.clone(), input: self.input.clone() }
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Where the value at `path` was written.
    pub fn key(&self, path: &[&str]) -> Key {
        let home = path.first().and_then(|name| self.homes.get(*name)).cloned().unwrap_or_default();
        path.iter().fold(home, |key, part| key.join(part))
    }

    /// Insists that the input gives exactly one of its task's kinds of source.
    pub fn one_of(&self, kinds: &[(&str, bool)]) -> Result<(), Problem> {
        let given = kinds.iter().filter(|(_, given)| *given).count();
        let names: Vec<&str> = kinds.iter().map(|(name, _)| *name).collect();
        let problem = self.input.problem(format!(
            "`{}` must have exactly one of `{}`",
            self.input,
            names.join("`, `")
        ));
        if given == 1 { Ok(()) } else { Err(problem.at_name()) }
    }

    /// Reads the keys that `T` has.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        parse(&self.table, |path| self.key(path))
    }
}

/// Reads a typed value; `locate` turns a path within `table` into its key in the spec.
pub fn parse<'de, T: DeserializeOwned>(
    table: impl Deserializer<'de>,
    locate: impl Fn(&[&str]) -> Key,
) -> Result<T, Problem> {
    use serde_path_to_error::Segment;
    serde_path_to_error::deserialize(table).map_err(|error| {
        let parts = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            _ => None,
        });
        let parts: Vec<String> = parts.collect();
        let key = locate(&parts.iter().map(String::as_str).collect::<Vec<_>>());
        key.problem(format!("`{key}`: {}", error.inner()))
    })
}

/// A string, number or boolean that its reader takes as text.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Value")]
#[schemars(inline, extend("type" = ["string", "number", "boolean"]))]
pub struct Text(pub String);

impl From<Value> for Text {
    fn from(value: Value) -> Self {
        Self(axis_text(&value))
    }
}

/// One value for every tensor, or a table of values by tensor name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected one value of the right type, or a table of them by tensor name"
)]
#[schemars(inline)]
pub enum ByName<T> {
    All(T),
    Named(IndexMap<String, T>),
}

impl<T> ByName<T> {
    pub fn values(&self) -> Vec<&T> {
        match self {
            Self::All(value) => vec![value],
            Self::Named(table) => table.values().collect(),
        }
    }
}
