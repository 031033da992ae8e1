//! From a worker's tensors to an [`Item`], with its classes or its objects. Start at [`Reader`].

use anyhow::{Result, bail};
use itertools::Itertools;

use super::feed::ItemFacts;
use super::items::Items;
use super::output::Item;
use super::{detection, pooling, top};
use crate::input::labels::Labels;
use crate::task::Sources;
use crate::value::{Blobs, Notice, Quantization, RawTensor, Tensor, TensorDigest};

/// One output of a model.
pub struct OutputTensor {
    pub name: String,
    pub tensor: Tensor,
    pub quantization: Option<Quantization>,
}

impl OutputTensor {
    /// Reads all that a worker gave for one call.
    pub fn read_all(raw: Vec<RawTensor>) -> Result<Vec<Self>> {
        if raw.is_empty() {
            bail!(
                "the worker gave no output tensor\n\
                 help: return the model's outputs from the timed call"
            );
        }
        if let Some(doubled) = raw.iter().map(|raw| &raw.name).duplicates().next() {
            bail!("the worker gave two outputs named `{doubled}`");
        }
        let mut outputs = Vec::new();
        for raw in raw {
            let tensor = raw.read()?;
            outputs.push(Self { name: raw.name, tensor, quantization: raw.quantization });
        }
        Ok(outputs)
    }

    /// The tensor that a digest stands for.
    pub fn of(digest: &TensorDigest, blobs: &Blobs) -> Result<Self> {
        let tensor = blobs.tensor(digest)?;
        Ok(Self { name: digest.name.clone(), tensor, quantization: digest.quantization })
    }

    /// The real value at a row-major position.
    pub fn real(&self, index: usize) -> f64 {
        let stored = self.tensor.value(index);
        self.quantization.map_or(stored, |quantization| quantization.real(stored))
    }

    pub fn reals(&self) -> impl Iterator<Item = f64> {
        (0..self.tensor.count()).map(|index| self.real(index))
    }
}

pub struct Reader<'a> {
    pub items: &'a Items,
    pub labels: Option<Labels>,
    pub blobs: &'a Blobs,
}

impl<'a> Reader<'a> {
    pub fn new(items: &'a Items, sources: &Sources, blobs: &'a Blobs) -> Result<Self> {
        let labels = sources.file("labels").map(Labels::read).transpose()?;
        Ok(Self { items, labels, blobs })
    }

    /// Reads one item's outputs, and moves their bytes into the blobs.
    pub fn item(
        &self,
        (index, facts): (usize, ItemFacts),
        mut outputs: Vec<OutputTensor>,
        notices: &mut Vec<Notice>,
    ) -> Result<Item> {
        let settings = &self.items.feed.settings;
        let ranks = outputs.iter().map(|output| output.tensor.shape().len()).collect_vec();
        if let Some(lengths) = facts.lengths {
            let trim = |output| pooling::without_padding(output, lengths, settings.pooling);
            outputs = outputs.into_iter().map(trim).try_collect()?;
        }
        let mut item = Item { name: self.items.feed.name(index).into(), ..Item::default() };
        for (OutputTensor { name, tensor, quantization }, rank) in outputs.iter().zip(ranks) {
            item.tensors.push(TensorDigest {
                name: name.clone(),
                dtype: tensor.dtype(),
                shape: tensor.shape().into(),
                sha256: self.blobs.put(tensor.bytes())?,
                quantization: *quantization,
                pooled: tensor.shape().len() < rank,
            });
        }
        let decoder = detection::Decoder {
            setting: settings.detection.as_ref(),
            labels: self.labels.as_ref(),
            placement: facts.placement,
            keeps_faint_boxes: self.items.truth.is_some(),
        };
        if let Some(detected) = decoder.decode(&outputs)? {
            item.detections = Some(detected.detections);
            item.detection_outputs = detected.outputs;
        } else if facts.lengths.is_none() || settings.pooling.is_none() {
            let row = top::ClassRow::find(&item.tensors, self.labels.as_ref());
            let remark = self.labels.as_ref().and_then(|labels| top::remark(row, labels));
            notices.extend(remark.map(Notice::from));
            item.top = row.map(|row| row.best(&outputs[row.position])).unwrap_or_default();
        }
        if !self.items.keeps_nan {
            refuse_nan(&item, &outputs)?;
        }
        Ok(item)
    }
}

/// A detector's unused slots may hold anything, so only the boxes that it gave are looked at.
fn refuse_nan(item: &Item, outputs: &[OutputTensor]) -> Result<()> {
    const HELP: &str = "help: check the model's weights and its input";
    let place = if item.name.is_empty() { String::new() } else { format!(" for {}", item.name) };
    for OutputTensor { name, tensor, .. } in outputs {
        if tensor.dtype().integer_range().is_some() || item.detection_outputs.contains(name) {
            continue;
        }
        let count = tensor.values().filter(|value| value.is_nan()).count();
        if count > 0 {
            let all = tensor.count();
            bail!("the output `{name}`{place} has NaN in {count} of {all} elements\n{HELP}");
        }
    }
    for detection in item.detections.iter().flatten() {
        if detection.score.0.is_nan() || detection.corners().into_iter().any(f64::is_nan) {
            bail!("a box or its score{place} is NaN\n{HELP}");
        }
    }
    Ok(())
}
