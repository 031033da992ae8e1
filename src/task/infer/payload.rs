//! What passes between the parent and an `infer` worker.

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use crate::value::RawTensor;

/// Timed calls cycle through the items.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InputItems {
    pub items: Vec<InputItem>,
    /// The model's `layout`, where the spec gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct InputItem {
    /// The file's name within a folder or glob, or a quotation; empty for a lone input.
    pub name: String,
    pub tensors: Vec<RawTensor>,
    /// Only for a worker that `stays`: so many items, stacked along a new first axis. Each gets its own call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
}

/// A worker's output: the output tensors of each item, in the items' order.
#[derive(Serialize, Deserialize)]
pub struct RawInference {
    pub items: Vec<Vec<RawTensor>>,
    /// If any request's item had a `count`: how many calls' outputs each of `items` has stacked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<usize>,
    /// Whether the model has only outputs that are no numeric tensors, such as strings.
    #[serde(default)]
    pub has_no_numbers: bool,
}

impl RawInference {
    pub fn check_count(&self, count: usize) -> Result<()> {
        let given =
            if self.counts.is_empty() { self.items.len() } else { self.counts.iter().sum() };
        if given != count {
            bail!("the worker gave outputs for {given} items, not {count}");
        }
        Ok(())
    }
}
