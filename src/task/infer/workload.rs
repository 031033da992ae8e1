//! The worker's side of `infer`: how a model is cycled through items.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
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

    fn answer(self: Box<Self>, question: &Question, _: &Setup) -> Result<(Value, Box<dyn Engine>)> {
        let answer = questions::answer(&mut self.as_graph(), question)?;
        Ok((answer, self))
    }
}

struct InferWorkload {
    model: Box<dyn Model>,
    items: Vec<InputItem>,
    /// Only one item is in memory, so that the memory figure is the model's, not the folder's.
    loaded: Option<(usize, Vec<Tensor>)>,
}

impl InferWorkload {
    /// Sets the inputs of an item, or of one `row` of an item that has a `count`.
    fn set_inputs(&mut self, index: usize, row: usize) -> Result<()> {
        let tensors = match self.loaded.take() {
            Some((loaded, tensors)) if loaded == index => tensors,
            _ => self.items[index].tensors.iter().map(RawTensor::read).try_collect()?,
        };
        let (_, tensors) = self.loaded.insert((index, tensors));
        if self.items[index].count.is_none() {
            return self.model.set_inputs(tensors);
        }
        let entries: Vec<Tensor> = tensors.iter().map(|tensor| tensor.entry(row)).try_collect()?;
        self.model.set_inputs(&entries)
    }

    /// Writes some outputs, as the entry `index` of all.
    fn write(&self, tensors: Vec<Tensor>, index: usize, folder: &Path) -> Result<Vec<RawTensor>> {
        let declared = &self.model.as_ref().signature().outputs;
        let mut written = Vec::new();
        for (position, (info, tensor)) in declared.iter().zip(tensors).enumerate() {
            let path = folder.join(format!("{index}.{position}"));
            let raw = RawTensor::write(&info.name, &tensor, path)?;
            written.push(RawTensor { quantization: info.quantization, ..raw });
        }
        Ok(written)
    }

    /// Makes each call of an item that has a `count`, and stacks outputs of one shape.
    fn add_stacked(
        &mut self,
        index: usize,
        count: usize,
        all: &mut RawInference,
        folder: &Path,
    ) -> Result<()> {
        let mut calls = Vec::new();
        for row in 0..count {
            self.set_inputs(index, row)?;
            self.call()
                .with_context(|| format!("{}, or an item after it", self.items[index].name))?;
            calls.push(self.model.outputs()?);
        }
        let are_alike = |one: &Vec<Tensor>, other: &Vec<Tensor>| {
            one.iter().map(Tensor::shape).eq(other.iter().map(Tensor::shape))
        };
        for run in calls.chunk_by(are_alike) {
            let stack = |at| Tensor::stack(&run.iter().map(|call| &call[at]).collect_vec());
            let stacked = (0..run[0].len()).map(stack).try_collect()?;
            all.items.push(self.write(stacked, all.items.len(), folder)?);
            all.counts.push(run.len());
        }
        Ok(())
    }
}

impl Workload for InferWorkload {
    fn reset(&mut self, call: usize) -> Result<()> {
        self.set_inputs(call.checked_rem(self.items.len()).context("the request has no items")?, 0)
    }

    fn into_engine(self: Box<Self>) -> Option<Box<dyn Engine>> {
        Some(Box::new(self.model))
    }

    fn call(&mut self) -> Result<()> {
        self.model.run()
    }

    /// A call runs one item, so this keeps that item's index and tensors.
    fn keep_output(&mut self, folder: &Path) -> Result<Value> {
        let index = self.loaded.as_ref().map_or(0, |(index, _)| *index);
        let tensors = self.model.outputs()?;
        Ok(serde_json::to_value((index, self.write(tensors, index, folder)?))?)
    }

    fn complete_output(&self, kept: Value, last: &Value) -> Result<Value> {
        let (index, tensors): (usize, Value) = serde_json::from_value(kept)?;
        let mut whole = last.clone();
        whole["items"][index] = tensors;
        Ok(whole)
    }

    fn output(&mut self, folder: &Path) -> Result<Value> {
        let has_no_numbers = self.model.as_ref().signature().outputs.is_empty();
        let mut all = RawInference { items: Vec::new(), counts: Vec::new(), has_no_numbers };
        for index in 0..self.items.len() {
            if let Some(count) = self.items[index].count {
                self.add_stacked(index, count, &mut all, folder)?;
                continue;
            }
            if self.items.len() > 1 {
                self.reset(index)?;
                self.call().with_context(|| self.items[index].name.clone())?;
            }
            let tensors = self.model.outputs()?;
            all.items.push(self.write(tensors, index, folder)?);
        }
        Ok(serde_json::to_value(all)?)
    }
}
