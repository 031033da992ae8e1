//! How a golden file holds tensors: small ones as values, and large ones as attachments.

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::task::infer::output::detection::boxes::Detected;
use crate::task::infer::output::inference::{Inference, Item};
use crate::task::infer::output::meaning::Meaning;
use crate::task::{Attachments, GoldenForm};
use crate::value::{Blobs, Dtype, Quantization, Real, Tensor, TensorDigest};

/// A tensor of up to this many elements stands in the file itself, where a diff shows it.
const MOST_INLINE: usize = 256;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a task's output")]
pub enum StoredInference {
    Tensors {
        tensors: Vec<StoredTensor>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        detected: Option<Detected>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        text: Option<String>,
        #[serde(default, skip_serializing_if = "Meaning::is_empty")]
        meaning: Meaning,
    },
    Items {
        items: IndexMap<String, Vec<StoredTensor>>,
        #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
        detected: IndexMap<String, Detected>,
        #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
        texts: IndexMap<String, String>,
        #[serde(default, skip_serializing_if = "Meaning::is_empty")]
        meaning: Meaning,
    },
}

/// Has one of `values` and `file`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StoredTensor {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quantization: Option<Quantization>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    values: Option<Vec<Real>>,
    /// In the folder `<golden's stem>.tensors`, named by the sha256 of its content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

impl GoldenForm<Inference> for StoredInference {
    fn store(output: &Inference, blobs: &Blobs, attachments: &Attachments) -> Result<Self> {
        let meaning = output.meaning.clone();
        if output.items.is_empty() {
            let item = &output.all_items()[0];
            let tensors = store_all(item, blobs, attachments)?;
            return Ok(Self::Tensors {
                tensors,
                detected: detected_in(item, blobs)?,
                text: item.text.clone(),
                meaning,
            });
        }
        let mut items = IndexMap::new();
        let mut detected = IndexMap::new();
        for item in &output.items {
            items.insert(item.name.clone(), store_all(item, blobs, attachments)?);
            detected.extend(detected_in(item, blobs)?.map(|objects| (item.name.clone(), objects)));
        }
        let texts =
            output.items.iter().filter_map(|own| Some((own.name.clone(), own.text.clone()?)));
        Ok(Self::Items { items, detected, texts: texts.collect(), meaning })
    }

    fn restore(self, blobs: &Blobs, attachments: &Attachments) -> Result<Inference> {
        let mut restored = Vec::new();
        let meaning = match self {
            Self::Tensors { tensors, detected, text, meaning } => {
                let tensors = restore_all(tensors, blobs, attachments)?;
                restored.push(Item { text, ..item(String::new(), tensors, detected) });
                meaning
            }
            Self::Items { items, mut detected, mut texts, meaning } => {
                for (name, stored) in items {
                    let tensors = restore_all(stored, blobs, attachments).context(name.clone())?;
                    let objects = detected.swap_remove(&name);
                    restored.push(Item {
                        text: texts.swap_remove(&name),
                        ..item(name, tensors, objects)
                    });
                }
                meaning
            }
        };
        Ok(Inference { meaning, ..Inference::of(restored) })
    }

    fn attachments(&self) -> Vec<String> {
        let tensors: Vec<&StoredTensor> = match self {
            Self::Tensors { tensors, .. } => tensors.iter().collect(),
            Self::Items { items, .. } => items.values().flatten().collect(),
        };
        tensors.into_iter().filter_map(|tensor| tensor.file.clone()).collect()
    }
}

fn detected_in(item: &Item, blobs: &Blobs) -> Result<Option<Detected>> {
    let outputs = item.detection_outputs.clone();
    Ok(item.boxes(blobs)?.map(|detections| Detected { detections, outputs }))
}

fn item(name: String, tensors: Vec<TensorDigest>, detected: Option<Detected>) -> Item {
    let (detections, outputs) = detected.map(|own| (own.detections, own.outputs)).unzip();
    let detection_outputs = outputs.unwrap_or_default();
    Item { name, tensors, detections, detection_outputs, ..Item::default() }
}

fn store_all(item: &Item, blobs: &Blobs, attachments: &Attachments) -> Result<Vec<StoredTensor>> {
    let mut stored = Vec::new();
    for digest in item.tensors.iter().filter(|own| !item.has_boxes_in_place_of(own)) {
        let tensor = blobs.tensor(digest)?;
        let is_inline = tensor.count() <= MOST_INLINE && survives_as_numbers(&tensor);
        stored.push(StoredTensor {
            name: digest.name.clone(),
            dtype: digest.dtype,
            shape: digest.shape.clone(),
            quantization: digest.quantization,
            values: is_inline.then(|| tensor.values().map(Real).collect()),
            file: if is_inline { None } else { Some(attachments.write(&tensor)?) },
        });
    }
    Ok(stored)
}

/// A 64-bit integer may not survive as a JSON number.
fn survives_as_numbers(tensor: &Tensor) -> bool {
    Tensor::from_values(tensor.dtype(), tensor.shape().into(), tensor.values())
        .is_ok_and(|again| again == *tensor)
}

fn restore_all(
    stored: Vec<StoredTensor>,
    blobs: &Blobs,
    attachments: &Attachments,
) -> Result<Vec<TensorDigest>> {
    let mut digests = Vec::new();
    for tensor in stored {
        let sha256 = blobs.put(tensor.read(attachments).context(tensor.name.clone())?.bytes())?;
        let StoredTensor { name, dtype, shape, quantization, .. } = tensor;
        digests.push(TensorDigest { name, dtype, shape, sha256, quantization, pooled: false });
    }
    Ok(digests)
}

impl StoredTensor {
    fn read(&self, attachments: &Attachments) -> Result<Tensor> {
        match (&self.values, &self.file) {
            (Some(values), None) => {
                let values = values.iter().map(|value| value.0);
                Tensor::from_exact_values(self.dtype, self.shape.clone(), values)
            }
            (None, Some(file)) => attachments.read(file),
            _ => bail!("the golden tensor needs one of `values` and `file`"),
        }
    }
}
