//! What `infer` gives: from a worker's tensors to what reports hold. Start at [`Inference`].

use std::borrow::Cow;

use anyhow::{Result, bail};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::detection::Detection;
use super::items::Items;
use super::layout::Layout;
use super::quality::Scorer;
use super::reader::{OutputTensor, Reader};
use crate::files;
use crate::report::difference::Facts;
use crate::task::Digestion;
use crate::value::{RawTensor, Real, TensorDigest};

/// A worker's output: the output tensors of each item, in the items' order.
#[derive(Serialize, Deserialize)]
pub struct RawInference {
    pub items: Vec<Vec<RawTensor>>,
    /// Whether the model has only outputs that are no numeric tensors, such as strings.
    #[serde(default)]
    pub has_no_numbers: bool,
}

impl RawInference {
    pub fn check_count(&self, count: usize) -> Result<()> {
        if self.items.len() != count {
            bail!("the worker gave outputs for {} items, not {count}", self.items.len());
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Inference {
    /// Of the first item, where there are several.
    pub tensors: Vec<TensorDigest>,
    /// The five best classes, where an output is one row of scores.
    pub top: Vec<Class>,
    /// A detector's objects, the best first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detections: Option<Vec<Detection>>,
    /// The names of the tensors that they were read from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub detection_outputs: Vec<String>,
    /// One output for each file of a folder or glob, or for each text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
    /// The model's `layout`, where the spec gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    pub name: String,
    pub tensors: Vec<TensorDigest>,
    pub top: Vec<Class>,
    /// A detector's objects, the best first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detections: Option<Vec<Detection>>,
    /// The names of the tensors that they were read from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub detection_outputs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Class {
    pub index: usize,
    pub label: Option<String>,
    /// A real value, also where the tensor is quantised.
    pub score: Real,
}

impl Inference {
    /// Reads a timed process's outputs, which are of the input's sample.
    pub fn digest(raw: RawInference, context: &mut Digestion) -> Result<Self> {
        let items: &Items = context.dataset.get()?;
        raw.check_count(items.sample.len())?;
        if raw.has_no_numbers {
            return Ok(Self::default());
        }
        let reader = Reader::new(items, context.sources, context.blobs)?;
        let mut read = Vec::new();
        for (&member, outputs) in items.sample.iter().zip(raw.items) {
            read.push(reader.item(
                member,
                OutputTensor::read_all(outputs)?,
                &mut context.notices,
            )?);
        }
        // A truth that does not suit the model is refused now, and not after all the timing.
        Scorer::new(&reader, &read[0])?;
        Ok(Self { layout: items.feed.settings.layout, ..Self::of(read) })
    }

    /// The output that has these items. One with no name is a lone input.
    pub fn of(mut items: Vec<Item>) -> Self {
        let first = items.first().cloned().unwrap_or_default();
        let Item { name, tensors, top, detections, detection_outputs } = first;
        if name.is_empty() {
            items.clear();
        }
        Self { tensors, top, detections, detection_outputs, items, layout: None }
    }

    /// Every item. A lone input is one item with no name.
    pub fn all_items(&self) -> Cow<'_, [Item]> {
        if !self.items.is_empty() {
            return Cow::Borrowed(&self.items);
        }
        let Self { tensors, top, detections, detection_outputs, .. } = self.clone();
        Cow::Owned(vec![Item { name: String::new(), tensors, top, detections, detection_outputs }])
    }

    pub fn summarise(&self) -> Facts {
        let mut facts: Facts =
            self.tensors.iter().map(|tensor| (tensor.name.clone(), describe(tensor))).collect();
        if let Some(class) = self.top.first() {
            let name = class.label.clone().unwrap_or(class.index.to_string());
            facts.insert("top class".into(), name);
        }
        if let Some(detections) = &self.detections {
            let mut classes = detections.iter().take(5).map(Detection::class_name);
            facts.insert("best objects".into(), classes.join(", "));
        }
        if !self.items.is_empty() {
            let each = self.items.iter().map(|item| (&item.name, &item.tensors, &item.top));
            let sha256 = files::sha256(format!("{:?}", each.collect_vec()).as_bytes());
            facts.insert("all items".into(), format!("{}, sha256 {sha256:.12}", self.items.len()));
        }
        facts
    }
}

fn describe(tensor: &TensorDigest) -> String {
    let mut text = format!("{} {:?}", tensor.dtype, tensor.shape);
    if let Some(quantization) = tensor.quantization {
        text += &format!(", scale {} about {}", quantization.scale, quantization.zero_point);
    }
    format!("{text}, sha256 {:.12}", tensor.sha256)
}
