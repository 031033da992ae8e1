//! What `infer` gives, as reports hold it. Start at [`Inference`].

use std::borrow::Cow;

use anyhow::Result;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::detection::boxes::Detection;
use super::meaning::Meaning;
use crate::files;
use crate::report::difference::Facts;
use crate::task::infer::layout::Layout;
use crate::value::{Blobs, Real, TensorDigest};

/// Of more items than this, a report lists only the first few.
const MOST_LISTED: usize = 10_000;
const LISTED_OF_MORE: usize = 100;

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
    #[serde(default, skip_serializing_if = "Vec::is_empty", serialize_with = "listed")]
    pub items: Vec<Item>,
    /// Where a report lists only the first of the `items`: what stands for all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub all_items: Option<AllItems>,
    /// The text of a model that gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// For a model that gives a class for each pixel or token: the classes' names, by index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub class_names: Vec<String>,
    /// Whether its input is text or sound, so that a row of an output is a token's or a frame's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_tokens: bool,
    /// The model's `layout`, where the spec gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// How its pictures or texts were prepared, and its outputs read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conventions: Option<Handling>,
    #[serde(default, skip_serializing_if = "Meaning::is_empty")]
    pub meaning: Meaning,
    /// How many items a call had, where that was several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<usize>,
    /// Which inputs only their position paired with those of its parity's reference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guessed_pairs: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AllItems {
    pub count: usize,
    /// Of each item's name, and its tensors' hashes.
    pub sha256: String,
}

fn listed<S: Serializer>(items: &[Item], serializer: S) -> Result<S::Ok, S::Error> {
    if items.len() > MOST_LISTED { &items[..LISTED_OF_MORE] } else { items }.serialize(serializer)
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
    /// The text of a model that gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Class {
    pub index: usize,
    pub label: Option<String>,
    /// A real value, also where the tensor is quantised.
    pub score: Real,
}

impl Item {
    /// Whether the blobs have all of it that is ever kept.
    pub fn is_in(&self, blobs: &Blobs) -> bool {
        let kept = self.tensors.iter().filter(|own| !self.has_boxes_in_place_of(own));
        kept.map(|own| &own.sha256).chain(&self.all_detections).all(|sha256| blobs.has(sha256))
    }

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
        let Item { name, tensors, top, detections, all_detections, detection_outputs, text } =
            first;
        if name.is_empty() {
            items.clear();
        }
        Self {
            tensors,
            top,
            detections,
            all_detections,
            detection_outputs,
            text,
            ..Self::default()
        }
        .with_items(items)
    }

    pub fn with_items(self, items: Vec<Item>) -> Self {
        let all_items = (items.len() > MOST_LISTED).then(|| {
            let parts = items.iter().flat_map(|item| {
                item.tensors.iter().map(|own| own.sha256.as_str()).chain([item.name.as_str()])
            });
            AllItems {
                count: items.len(),
                sha256: files::sha256(String::from_iter(parts).as_bytes()),
            }
        });
        Self { items, all_items, ..self }
    }

    pub fn item_count(&self) -> usize {
        self.all_items.as_ref().map_or(self.items.len(), |all| all.count)
    }

    /// Every item. A lone input is one item with no name.
    pub fn all_items(&self) -> Cow<'_, [Item]> {
        if !self.items.is_empty() {
            return Cow::Borrowed(&self.items);
        }
        let Self { tensors, top, detections, all_detections, detection_outputs, text, .. } =
            self.clone();
        Cow::Owned(vec![Item {
            name: String::new(),
            tensors,
            top,
            detections,
            all_detections,
            detection_outputs,
            text,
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
        facts.extend(self.text.clone().map(|text| ("text".into(), text)));
        if let Some(AllItems { count, sha256 }) = &self.all_items {
            facts.insert("all items".into(), format!("{count}, sha256 {sha256:.12}"));
        } else if !self.items.is_empty() {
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
