//! The worker's side of `infer`: how a model is cycled through items.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::model::Model;
use super::payload::{InputItem, InputItems, RawInference};
use crate::explain::questions;
use crate::protocol::Question;
use crate::task::{Engine, Work, Workload};
use crate::value::{Payload, RawTensor, Setup, Signature, Tensor};

/// Makes a model ready for `runner worker`.
pub fn engine(model: impl Model + 'static) -> Box<dyn Engine> {
    Box::new(Box::new(model) as Box<dyn Model>)
}

impl Engine for Box<dyn Model> {
    fn into_work(self: Box<Self>, data: &Payload, _: &Setup) -> Result<Work> {
        let InputItems { items, .. } = data.parse()?;
        Ok(Work::Calls(Box::new(InferWorkload { model: *self, items, loaded: None })))
    }

    fn signature(&self) -> Signature {
        self.as_ref().signature().clone()
    }

    fn answer(self: Box<Self>, question: &Question, _: &Setup) -> Result<Value> {
        questions::answer(&mut self.as_graph(), question)
    }
}

struct InferWorkload {
    model: Box<dyn Model>,
    items: Vec<InputItem>,
    /// Only one item is in memory, so that the memory figure is the model's, not the folder's.
    loaded: Option<(usize, Vec<Tensor>)>,
}

impl InferWorkload {
    /// Writes the last call's outputs, as those of the item `index`.
    fn write_outputs(&mut self, index: usize, folder: &Path) -> Result<Vec<RawTensor>> {
        let tensors = self.model.outputs()?;
        let declared = &self.model.as_ref().signature().outputs;
        let mut written = Vec::new();
        for (position, (info, tensor)) in declared.iter().zip(tensors).enumerate() {
            let path = folder.join(format!("{index}.{position}"));
            let raw = RawTensor::write(&info.name, &tensor, path)?;
            written.push(RawTensor { quantization: info.quantization, ..raw });
        }
        Ok(written)
    }
}

impl Workload for InferWorkload {
    fn reset(&mut self, call: usize) -> Result<()> {
        let index = call.checked_rem(self.items.len()).context("the request has no items")?;
        let tensors = match self.loaded.take() {
            Some((loaded, tensors)) if loaded == index => tensors,
            _ => self.items[index].tensors.iter().map(RawTensor::read).collect::<Result<_>>()?,
        };
        self.model.set_inputs(&self.loaded.insert((index, tensors)).1)
    }

    fn call(&mut self) -> Result<()> {
        self.model.run()
    }

    /// A call runs one item, so this keeps that item's index and tensors.
    fn keep_output(&mut self, folder: &Path) -> Result<Value> {
        let index = self.loaded.as_ref().map_or(0, |(index, _)| *index);
        Ok(serde_json::to_value((index, self.write_outputs(index, folder)?))?)
    }

    fn complete_output(&self, kept: Value, last: &Value) -> Result<Value> {
        let (index, tensors): (usize, Value) = serde_json::from_value(kept)?;
        let mut whole = last.clone();
        whole["items"][index] = tensors;
        Ok(whole)
    }

    fn output(&mut self, folder: &Path) -> Result<Value> {
        let mut items = Vec::new();
        for index in 0..self.items.len() {
            if self.items.len() > 1 {
                self.reset(index)?;
                self.call().with_context(|| self.items[index].name.clone())?;
            }
            items.push(self.write_outputs(index, folder)?);
        }
        let has_no_numbers = self.model.as_ref().signature().outputs.is_empty();
        Ok(serde_json::to_value(RawInference { items, has_no_numbers })?)
    }
}
