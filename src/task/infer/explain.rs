//! The part of `infer` in `runner explain`: which items are traced, and the worker's answers.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Deserialize;

use super::compare::rules::Rules;
use super::input::items::Items;
use super::input::picture::LastPicture;
use super::model::{GraphModel, Instrumented};
use super::output::inference::Inference;
use super::payload::{InputItem, InputItems};
use crate::explain::graph::Graph;
use crate::explain::layers::Item;
use crate::explain::questions::{Network, Probe, ProcessProfile, repeat};
use crate::task::Dataset;
use crate::value::{Payload, RawTensor, Tensor};

/// Every tensor of each is kept on disk.
const TRACED_ITEMS: usize = 3;

/// The items on which two outputs differ most, as each side's tensors.
pub fn worst_items(
    rules: &Rules,
    outputs: [&Inference; 2],
    datasets: [&Dataset; 2],
    folder: &Path,
) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for name in rules.worst_first(outputs[0], outputs[1]).into_iter().take(TRACED_ITEMS) {
        let input = |side: usize| {
            let Items { feed, .. } = datasets[side].get()?;
            let index = (0..feed.count())
                .find(|&index| feed.name(index) == name)
                .context("the two have other items")?;
            let built = feed.build(index, &mut LastPicture::default())?;
            let stem = folder.join(format!("{side}-{}", items.len()));
            anyhow::Ok(serde_json::to_value(feed.write(index, &built.tensors, &stem)?)?)
        };
        let inputs = [input(0)?, input(1)?];
        items.push(Item { name, inputs });
    }
    Ok(items)
}

impl Network for &dyn GraphModel {
    fn graph(&mut self) -> Result<Graph> {
        (**self).graph()
    }

    fn trace(&mut self, probe: &Probe, folder: &Path) -> Result<Vec<Vec<RawTensor>>> {
        let Graph { inputs, .. } = (**self).graph()?;
        let is_input = |name: &String| inputs.contains(name);
        let first = probe.items.first().context("the probe has no item")?;
        let cuts = first.fed.iter().filter(|tensor| !is_input(&tensor.name)).collect_vec();
        let inner =
            probe.exposed.iter().filter(|name| !is_input(name)).map(String::as_str).collect_vec();
        let Instrumented { mut model, names } = self.instrumented(&cuts, &inner, folder)?;
        let mut traces = Vec::new();
        for item in &probe.items {
            let own = InputItem::deserialize(&item.input)?.tensors.into_iter().zip(&inputs);
            let mut traced =
                own.map(|(tensor, name)| RawTensor { name: name.clone(), ..tensor }).collect_vec();
            let given = traced
                .iter()
                .map(|own| item.fed.iter().find(|fed| fed.name == own.name).unwrap_or(own));
            let given = given.chain(item.fed.iter().filter(|tensor| !is_input(&tensor.name)));
            model.set_inputs(&given.map(RawTensor::read).collect::<Result<Vec<_>>>()?)?;
            model.run()?;
            traced.retain(|tensor| probe.exposed.contains(&tensor.name));
            for (name, tensor) in names.iter().zip(model.outputs()?) {
                let path = folder.join(format!("{}.{}", traces.len(), traced.len()));
                traced.push(RawTensor::write(name, &tensor, path)?);
            }
            traces.push(traced);
        }
        Ok(traces)
    }

    fn profile(&mut self, data: &Payload, folder: &Path) -> Result<ProcessProfile> {
        let InputItems { items, .. } = data.parse()?;
        let mut model = self.profiled(folder)?;
        let times = repeat(|call| {
            let item = &items[call.checked_rem(items.len()).context("the request has no items")?];
            let tensors: Vec<Tensor> = item.tensors.iter().map(RawTensor::read).try_collect()?;
            model.call(&tensors)
        })?;
        ProcessProfile::of(&times, model.calls()?)
    }
}
