//! The part of `generate` in `runner explain`: which tokens are traced, and the worker's answers.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;

use super::generation::Generation;
use super::workload::GenerateWorkload;
use crate::explain::graph::{Graph, Node, Point};
use crate::explain::layers::Item;
use crate::explain::questions::{Arithmetic, Network, OperatorTime, Probe, ProcessProfile, repeat};
use crate::task::Workload;
use crate::value::{Dtype, Payload, RawTensor, Tensor};

const TRACED_ANSWERS: usize = 2;
const MOST_TOKENS: usize = 128;
/// The logits are those of so many of the last tokens.
const SCORED_TOKENS: usize = 16;

/// The reference's answers with their prompts, those that forked soonest first.
pub fn worst_items([reference, candidate]: [&Generation; 2]) -> Result<Vec<Item>> {
    let pairs = reference.all().zip(candidate.all()).collect_vec();
    if pairs.iter().any(|(one, other)| one.prompt_tokens != other.prompt_tokens) {
        bail!(
            "the inputs already differ, since the two make other tokens of the prompt: \
             check the tokenizers and the chat templates"
        );
    }
    let shared = |(one, other): &(&Generation, &Generation)| {
        one.generated_tokens
            .iter()
            .zip(&other.generated_tokens)
            .position(|(one, other)| one != other)
            .unwrap_or(usize::MAX)
    };
    let worst = pairs.iter().zip(1..).sorted_by_key(|(pair, _)| shared(pair)).take(TRACED_ANSWERS);
    let items = worst.map(|((answer, _), number)| {
        let tokens = answer
            .prompt_tokens
            .iter()
            .chain(&answer.generated_tokens)
            .take(MOST_TOKENS)
            .collect_vec();
        Item { name: format!("prompt {number}"), inputs: [json!(tokens), json!(tokens)] }
    });
    Ok(items.collect())
}

impl Network for GenerateWorkload {
    fn graph(&mut self) -> Result<Graph> {
        let mut graph = Graph::default();
        for stage in self.model.as_stages().stages() {
            graph.nodes.push(Node {
                name: String::new(),
                operator: stage.operator.into(),
                inputs: std::mem::replace(&mut graph.outputs, vec![stage.name.clone()]),
                outputs: vec![stage.name.clone()],
                is_quantised: stage.is_quantised,
            });
            graph.points.push(Point::named(&stage.name));
        }
        // No point stands for the tokens, which both sides share.
        graph.inputs = vec!["tokens".into()];
        graph.nodes[0].inputs = graph.inputs.clone();
        Ok(graph)
    }

    fn trace(&mut self, probe: &Probe, folder: &Path) -> Result<Vec<Vec<RawTensor>>> {
        let model = self.model.as_stages();
        let stages = model.stages();
        let mut traces = Vec::new();
        for item in &probe.items {
            let tokens = Vec::<u32>::deserialize(&item.input)?;
            let scored = tokens.len().min(SCORED_TOKENS);
            let fed: HashMap<_, _> = item.fed.iter().map(|tensor| (&tensor.name, tensor)).collect();
            let mut traced = Vec::new();
            let mut names = stages.iter().map(|stage| &stage.name);
            model.walk(&tokens, scored, &mut |values| {
                let name = names.next().context("the model has more stages than it listed")?;
                if probe.exposed.contains(name) {
                    let rows = if names.len() == 0 { scored } else { tokens.len() };
                    let shape = vec![rows, values.len() / rows];
                    let tensor = Tensor::from_values(
                        Dtype::Float32,
                        shape,
                        values.iter().map(|&value| value.into()),
                    )?;
                    traced.push(RawTensor::write(
                        name,
                        &tensor,
                        folder.join(format!("{}.{name}", traces.len())),
                    )?);
                }
                if let Some(tensor) = fed.get(name) {
                    *values = tensor.read()?.values().map(|value| value as f32).collect();
                }
                Ok(())
            })?;
            traces.push(traced);
        }
        Ok(traces)
    }

    fn profile(&mut self, _: &Payload, _: &Path) -> Result<ProcessProfile> {
        let stages = self.model.as_stages().stages();
        let mut calls = Vec::new();
        let times = repeat(|call| {
            self.reset(call)?;
            self.model.as_stages().take_times();
            let start = Instant::now();
            self.call()?;
            let elapsed = start.elapsed();
            let operators =
                stages[1..].iter().zip(self.model.as_stages().take_times()).map(|(stage, time)| {
                    OperatorTime {
                        name: stage.name.clone(),
                        operator: stage.operator.into(),
                        device: stage.device.into(),
                        arithmetic: Arithmetic::Other,
                        ms: 1e3 * time.as_secs_f64(),
                    }
                });
            calls.push(operators.collect());
            Ok(elapsed)
        })?;
        ProcessProfile::of(&times, calls)
    }
}
