//! The worker's side of `infer`: what a backend provides, and how it is cycled through items.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::task::Workload;
use crate::value::{InputItem, RawInference, RawTensor, Signature, Tensor};

pub trait Model {
    fn signature(&self) -> &Signature;

    /// Copies the inputs in, and restores any state that a call changes. Not timed.
    fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()>;

    fn run(&mut self) -> Result<()>;

    /// In the signature's order.
    fn outputs(&mut self) -> Result<Vec<Tensor>>;
}

pub struct Inferring {
    model: Box<dyn Model>,
    items: Vec<InputItem>,
    /// Only one item is in memory, so that the memory figure is the model's, not the folder's.
    loaded: Option<(usize, Vec<Tensor>)>,
}

impl Inferring {
    pub fn new(model: Box<dyn Model>, items: Vec<InputItem>) -> Self {
        Self { model, items, loaded: None }
    }
}

impl Workload for Inferring {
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

    fn output(&mut self, folder: &Path) -> Result<Value> {
        let mut items = Vec::new();
        for index in 0..self.items.len() {
            if self.items.len() > 1 {
                self.reset(index)?;
                self.call().with_context(|| self.items[index].name.clone())?;
            }
            let tensors = self.model.outputs()?;
            let written = self.model.signature().outputs.iter().zip(tensors).enumerate().map(
                |(position, (info, tensor))| {
                    let raw = RawTensor::write(
                        &info.name,
                        &tensor,
                        folder.join(format!("{index}.{position}")),
                    )?;
                    Ok(RawTensor { quantization: info.quantization, ..raw })
                },
            );
            items.push(written.collect::<Result<_>>()?);
        }
        Ok(serde_json::to_value(RawInference { items })?)
    }
}
