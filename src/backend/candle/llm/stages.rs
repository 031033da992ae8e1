//! A language model a stage at a time, for `runner explain`.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Llm, layer};
use crate::task::generate::{LanguageModel, Stage, Staged};

/// Adds up the time of each layer, and then of the output. It does nothing until it is first read.
#[derive(Default)]
pub struct Stopwatch {
    times: Vec<Duration>,
    latest: Option<Instant>,
}

impl Stopwatch {
    pub fn is_running(&self) -> bool {
        !self.times.is_empty()
    }

    pub fn start(&mut self) {
        self.latest = self.is_running().then(Instant::now);
    }

    /// Gives the time since the last lap to this stage.
    pub fn lap(&mut self, stage: usize) {
        if let Some(latest) = &mut self.latest {
            let now = Instant::now();
            self.times[stage] += now - std::mem::replace(latest, now);
        }
    }
}

impl Staged for Llm {
    fn stages(&self) -> Vec<Stage> {
        let on_cpu = self.tuned.iter().map(|_| "cpu");
        let elsewhere = self
            .stock
            .iter()
            .map(|layer| if layer.operations.device.is_cuda() { "cuda" } else { "cpu" });
        let devices: Vec<_> = on_cpu.chain(elsewhere).collect();
        let stage = |name: String, operator, device| Stage {
            name,
            operator,
            device,
            is_quantised: self.is_rounded,
        };
        let mut stages = vec![stage("embedding".into(), "Embedding", devices[0])];
        stages.extend(
            devices
                .iter()
                .enumerate()
                .map(|(index, device)| stage(format!("layers.{index}"), "DecoderLayer", device)),
        );
        stages.push(stage("logits".into(), "OutputHead", devices[0]));
        stages
    }

    fn walk(
        &mut self,
        tokens: &[u32],
        last: usize,
        visit: &mut dyn FnMut(&mut Vec<f32>) -> Result<()>,
    ) -> Result<()> {
        self.check_tokens(tokens)?;
        self.restart(tokens.len())?;
        let mut x = self.embed(tokens)?;
        visit(&mut x)?;
        for one in self.tuned.chunks_mut(1) {
            x = layer::run(one, x, layer::Span::WHOLE_TEXT, &self.config, &mut None)?;
            visit(&mut x)?;
        }
        for one in self.stock.chunks_mut(1) {
            x = layer::run(one, x, layer::Span::WHOLE_TEXT, &self.config, &mut None)?;
            visit(&mut x)?;
        }
        let mut logits = self.logits(&x[x.len() - last * self.config.width..])?;
        for row in logits.chunks_exact_mut(self.config.vocabulary) {
            let mean = row.iter().map(|&value| f64::from(value)).sum::<f64>() / row.len() as f64;
            for value in row {
                *value -= mean as f32;
            }
        }
        visit(&mut logits)
    }

    fn take_times(&mut self) -> Vec<Duration> {
        let zeros = vec![Duration::ZERO; self.config.layers.len() + 1];
        std::mem::replace(&mut self.stopwatch.times, zeros)
    }
}
