//! What `infer` gives, as reports hold it. Start at [`Inference`].

use std::borrow::Cow;

use anyhow::Result;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::detection::boxes::Detection;
use super::meaning::Meaning;
use crate::files;
use crate::report::difference::Facts;
use crate::task::infer::layout::Layout;
use crate::value::{Blobs, Real, TensorDigest};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Inference {
    /// Of the first item, where there are several.
    pub tensors: Vec<TensorDigest>,
    /// The five best classes, where an output is one row of scores.
    pub top: Vec<Class>,
    /// A detector's objects, the best first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detections: Option<Vec<Detection>>,
    /// Where `detections` has only the best: the sha256 of the whole list, which is not in the report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub all_detections: Option<String>,
    /// The names of the tensors that they were read from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub detection_outputs: Vec<String>,
    /// One output for each file of a folder or glob, or for each text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
    /// The model's `layout`, where the spec gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// How its pictures or texts were prepared, and its outputs read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conventions: Option<Handling>,
    #[serde(default, skip_serializing_if = "Meaning::is_empty")]
    pub meaning: Meaning,
    /// Which inputs only their position paired with those of its parity's reference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guessed_pairs: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Handling {
    /// The model's own file that was followed, where the spec left anything to it.
    pub source: Option<String>,
    pub steps: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    pub name: String,
    pub tensors: Vec<TensorDigest>,
    pub top: Vec<Class>,
    /// A detector's objects, the best first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detections: Option<Vec<Detection>>,
    /// Where `detections` has only the best: the sha256 of the whole list, which is not in the report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub all_detections: Option<String>,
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

impl Item {
    /// Every box that a score or a check can use, the best first.
    pub fn boxes(&self, blobs: &Blobs) -> Result<Option<Vec<Detection>>> {
        match &self.all_detections {
            Some(sha256) => Ok(Some(serde_json::from_slice(&blobs.get(sha256)?)?)),
            None => Ok(self.detections.clone()),
        }
    }

    /// Whether a tensor is mostly empty slots, so that only its boxes are worth keeping.
    pub fn has_boxes_in_place_of(&self, tensor: &TensorDigest) -> bool {
        const MOST_KEPT_ELEMENTS: usize = 16 << 10;
        self.detection_outputs.contains(&tensor.name)
            && tensor.shape.iter().product::<usize>() > MOST_KEPT_ELEMENTS
    }
}

impl Inference {
    /// The output that has these items. One with no name is a lone input.
    pub fn of(mut items: Vec<Item>) -> Self {
        let first = items.first().cloned().unwrap_or_default();
        let Item { name, tensors, top, detections, all_detections, detection_outputs } = first;
        if name.is_empty() {
            items.clear();
        }
        Self {
            tensors,
            top,
            detections,
            all_detections,
            detection_outputs,
            items,
            ..Self::default()
        }
    }

    /// Every item. A lone input is one item with no name.
    pub fn all_items(&self) -> Cow<'_, [Item]> {
        if !self.items.is_empty() {
            return Cow::Borrowed(&self.items);
        }
        let Self { tensors, top, detections, all_detections, detection_outputs, .. } = self.clone();
        Cow::Owned(vec![Item {
            name: String::new(),
            tensors,
            top,
            detections,
            all_detections,
            detection_outputs,
        }])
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
