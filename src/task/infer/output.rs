//! What `infer` gives: from a worker's tensors to what reports hold. Start at [`Inference`].

use anyhow::{Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::feed::InputItems;
use super::layout::Layout;
use super::top::Ranking;
use crate::files;
use crate::input::labels::Labels;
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Inference {
    /// Of the first item, where there are several.
    pub tensors: Vec<TensorDigest>,
    /// The five best classes, where an output is one row of scores.
    pub top: Vec<Class>,
    /// One output for each file of a folder or glob.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<Item>,
    /// The model's `layout`, where the spec gives one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    pub name: String,
    pub tensors: Vec<TensorDigest>,
    pub top: Vec<Class>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Class {
    pub index: usize,
    pub label: Option<String>,
    /// A real value, also where the tensor is quantised.
    pub score: Real,
}

impl Inference {
    /// Checks a worker's tensors, ranks their classes, and moves their bytes into the blobs.
    pub fn digest(inputs: &InputItems, raw: RawInference, context: &mut Digestion) -> Result<Self> {
        let count = inputs.items.len();
        if raw.items.len() != count {
            bail!("the worker gave outputs for {} items, not {count}", raw.items.len());
        }
        if raw.has_no_numbers {
            return Ok(Self::default());
        }
        if raw.items.iter().any(Vec::is_empty) {
            bail!(
                "the worker gave no output tensor\n\
                 help: return the model's outputs from the timed call"
            );
        }
        let labels = context.sources.file("labels").map(Labels::read).transpose()?;
        let mut items = Vec::new();
        for (input, tensors) in inputs.items.iter().zip(raw.items) {
            items.push(Item::digest(&input.name, tensors, labels.as_ref(), context)?);
        }
        if count > 1 && items.iter().map(|item| &item.tensors).all_equal() {
            context.warnings.push(format!("all {count} items gave the same output"));
        }
        let Item { name, tensors, top } = items[0].clone();
        let items = if name.is_empty() { Vec::new() } else { items };
        Ok(Self { tensors, top, items, layout: inputs.layout })
    }

    /// Each item's tensors, by its name. A lone input is one item with no name.
    pub fn each_item(&self) -> IndexMap<&str, &[TensorDigest]> {
        if self.items.is_empty() {
            return IndexMap::from([("", &self.tensors[..])]);
        }
        self.items.iter().map(|item| (item.name.as_str(), &item.tensors[..])).collect()
    }

    pub fn summarise(&self) -> Facts {
        let mut facts: Facts =
            self.tensors.iter().map(|tensor| (tensor.name.clone(), describe(tensor))).collect();
        if let Some(class) = self.top.first() {
            let name = class.label.clone().unwrap_or(class.index.to_string());
            facts.insert("top class".into(), name);
        }
        if !self.items.is_empty() {
            let sha256 = files::sha256(format!("{:?}", self.items).as_bytes());
            facts.insert("all items".into(), format!("{}, sha256 {sha256:.12}", self.items.len()));
        }
        facts
    }
}

impl Item {
    fn digest(
        name: &str,
        raw_tensors: Vec<RawTensor>,
        labels: Option<&Labels>,
        context: &mut Digestion,
    ) -> Result<Self> {
        if let Some(doubled) = raw_tensors.iter().map(|raw| &raw.name).duplicates().next() {
            bail!("the worker gave two outputs named `{doubled}`");
        }
        let mut ranking = Ranking::new(labels, &raw_tensors);
        let mut tensors = Vec::new();
        for raw in raw_tensors {
            let tensor = raw.read()?;
            if tensor.dtype().integer_range().is_none() && tensor.values().any(f64::is_nan) {
                context.warnings.push(format!("output `{}` holds NaN", raw.name));
            }
            ranking.offer(&tensor, raw.quantization);
            tensors.push(TensorDigest {
                name: raw.name,
                dtype: raw.dtype,
                shape: raw.shape,
                sha256: context.blobs.put(tensor.bytes())?,
                quantization: raw.quantization,
            });
        }
        Ok(Self { name: name.into(), tensors, top: ranking.finish(&mut context.warnings) })
    }
}

fn describe(tensor: &TensorDigest) -> String {
    let mut text = format!("{} {:?}", tensor.dtype, tensor.shape);
    if let Some(quantization) = tensor.quantization {
        text += &format!(", scale {} about {}", quantization.scale, quantization.zero_point);
    }
    format!("{text}, sha256 {:.12}", tensor.sha256)
}
