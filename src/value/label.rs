//! Where a cell stands in the matrix, and which cells may be compared with it.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One value of each axis that a cell uses. `threads` is always among them.
pub type Axes = IndexMap<String, Value>;

/// An axis value as it reads in an id or inside a longer string.
pub fn axis_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Label {
    pub id: String,
    pub model: String,
    pub input: String,
    pub axes: Axes,
    /// The model sets its own `threads`, and runs with that many whatever the matrix lists.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// Under `--base`: the id of the cell of which this is the older revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_of: Option<String>,
}

impl Label {
    pub fn new(model: &str, input: &str, axes: Axes, pinned: bool) -> Self {
        let id = join(model, input, axes.iter());
        Self { id, model: model.into(), input: input.into(), axes, pinned, base_of: None }
    }

    /// The label of this cell as it was at the revision that `--base` names.
    pub fn at_base(&self) -> Self {
        let model = format!("{}@base", self.model);
        let label = Self::new(&model, &self.input, self.axes.clone(), self.pinned);
        Self { base_of: Some(self.id.clone()), ..label }
    }

    /// The same, for an older cell whose twin may have other threads.
    pub fn at_base_of(&self, twin: &Self) -> Self {
        // The clone keeps the twin's id, which becomes `base_of`.
        let mut label = twin.clone();
        label.axes.insert("threads".into(), self.threads().into());
        label.at_base()
    }

    /// Whether it is a cell of the revision that `--base` names.
    pub fn is_older(&self) -> bool {
        self.base_of.is_some()
    }

    pub fn threads(&self) -> usize {
        self.axes.get("threads").and_then(Value::as_u64).map_or(1, |threads| threads as usize)
    }

    pub fn free_axes(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.axes.iter().filter(|(name, _)| *name != "threads")
    }

    /// The id that this cell shares with those that differ from it only in threads.
    pub fn id_without_threads(&self) -> String {
        self.id_without("threads")
    }

    /// The id that this cell shares with those that differ from it only along one axis.
    pub fn id_without(&self, axis: &str) -> String {
        join(&self.model, &self.input, self.axes.iter().filter(|(name, _)| *name != axis))
    }

    /// Whether both cells are given the same work: one input, and equal values on the free
    /// axes that both use.
    pub fn same_work(&self, other: &Self) -> bool {
        self.input == other.input
            && self
                .free_axes()
                .all(|(name, own)| other.axes.get(name).is_none_or(|theirs| theirs == own))
    }

    /// Whether the cells are compared: the same work on the same threads, unless one is pinned.
    pub fn pairs_with(&self, other: &Self) -> bool {
        self.same_work(other) && (self.pinned || other.pinned || self.threads() == other.threads())
    }

    /// In a limit's `where`, this picks a part of a cell's items, unless it is an axis.
    pub const SLICE: &str = "slice";

    /// Whether the cell has every `model`, `input` and axis value that `selector` names.
    pub fn matches(&self, selector: &serde_json::Map<String, Value>) -> bool {
        selector.iter().all(|(key, wanted)| match key.as_str() {
            "model" => *wanted == self.model,
            "input" => *wanted == self.input,
            Self::SLICE if !self.axes.contains_key(key) => true,
            axis => self.axes.get(axis).is_some_and(|own| {
                own == wanted || (own.is_number() && own.as_f64() == wanted.as_f64())
            }),
        })
    }
}

fn join<'a>(
    model: &str,
    input: &str,
    axes: impl Iterator<Item = (&'a String, &'a Value)>,
) -> String {
    axes.fold(format!("{model}/{input}"), |id, (name, value)| {
        format!("{id}/{name}={}", axis_text(value))
    })
}
