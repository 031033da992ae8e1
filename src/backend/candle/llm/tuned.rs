//! A decoder layer on the project's own kernels. `stock` is the same layer on candle's.

use anyhow::Result;
use candle_core::quantized::GgmlDType as Kind;

use super::Step;
use super::config::Config;
use super::weights::LayerWeights;
use crate::backend::candle::kernels::{Isa, Packed, parallel, rows};

/// Tokens whose attention is one task.
const TOKENS: usize = 8;

pub struct Layer {
    isa: Isa,
    weights: LayerWeights,
    /// For each head of keys and values, both as matrices that attention multiplies by:
    /// keys with a row for each position, values with a column for each.
    cache: Vec<(Packed, Packed)>,
}

impl Layer {
    pub fn new(isa: Isa, weights: LayerWeights) -> Self {
        Self { isa, weights, cache: Vec::new() }
    }

    /// Makes room for `positions`. What the cache held is never read again.
    pub fn reserve(&mut self, config: &Config, positions: usize) {
        if self.cache.first().is_none_or(|(keys, _)| keys.rows < positions) {
            let zeros = |rows, columns| Packed::zeros(self.isa, Kind::F32, rows, columns);
            self.cache = (0..config.kv_heads)
                .map(|_| (zeros(positions, config.head_width), zeros(config.head_width, positions)))
                .collect();
        }
    }

    pub fn forward(&mut self, x: &mut [f32], step: &Step, config: &Config) -> Result<()> {
        let mut projected = self.weights.query_key_value.apply(&rows::rms_norm(
            x,
            &self.weights.attention_norm,
            config.epsilon,
        ))?;
        self.remember(&mut projected, step, config);
        rows::add(x, &self.weights.output.apply(&self.attend(&projected, step, config))?);

        let inner = config.inner_width;
        let both = self.weights.gate_up.apply(&rows::rms_norm(
            x,
            &self.weights.mlp_norm,
            config.epsilon,
        ))?;
        let mut gated = vec![0.0; step.tokens * inner];
        parallel::chunks(&mut gated, inner, |first, row| {
            rows::swiglu(row, &both[2 * first..], &both[2 * first + inner..])
        });
        rows::add(x, &self.weights.down.apply(&gated)?);
        Ok(())
    }

    /// Rotates the queries and keys, and adds the keys and values to the cache.
    fn remember(&mut self, projected: &mut [f32], step: &Step, config: &Config) {
        let Config { heads, kv_heads, head_width, .. } = *config;
        let angles =
            step.cos.chunks_exact(head_width / 2).zip(step.sin.chunks_exact(head_width / 2));
        for ((row, (cos, sin)), position) in projected
            .chunks_exact_mut((heads + 2 * kv_heads) * head_width)
            .zip(angles)
            .zip(step.start..)
        {
            rows::rotate(&mut row[..(heads + kv_heads) * head_width], cos, sin);
            let head = |index: usize| &row[index * head_width..][..head_width];
            for (index, (keys, values)) in self.cache.iter_mut().enumerate() {
                keys.set_row(position, head(heads + index));
                values.set_column(position, head(heads + kv_heads + index));
            }
        }
    }

    fn attend(&self, projected: &[f32], step: &Step, config: &Config) -> Vec<f32> {
        let Config { heads, kv_heads, head_width, window, .. } = *config;
        // The query heads that share a key head are rows of one product.
        let (group, stride) = (heads / kv_heads, (heads + 2 * kv_heads) * head_width);
        let (group_width, scale) = (group * head_width, (head_width as f32).sqrt().recip());
        let parts: Vec<Vec<f32>> = parallel::map(step.tokens.div_ceil(TOKENS) * kv_heads, |task| {
            let (first, head) = (task / kv_heads * TOKENS, task % kv_heads);
            let last = step.tokens.min(first + TOKENS);
            let mut queries = Vec::with_capacity((last - first) * group_width);
            for token in first..last {
                queries.extend(
                    projected[token * stride + head * group_width..][..group_width]
                        .iter()
                        .map(|value| value * scale),
                );
            }
            let ((keys, values), known, mut scores) =
                (&self.cache[head], step.start + last, Vec::new());
            keys.apply_corner(&queries, known, head_width, &mut scores);
            for (index, row) in scores.chunks_exact_mut(known).enumerate() {
                let end = step.start + first + index / group + 1;
                let start = end.saturating_sub(window);
                rows::softmax(&mut row[start..end]);
                row[..start].fill(0.0);
                row[end..].fill(0.0);
            }
            values.apply_corner(&scores, head_width, known, &mut queries);
            queries
        });
        let mut attended = Vec::with_capacity(step.tokens * heads * head_width);
        for token in 0..step.tokens {
            for part in &parts[token / TOKENS * kv_heads..][..kv_heads] {
                attended.extend_from_slice(&part[token % TOKENS * group_width..][..group_width]);
            }
        }
        attended
    }
}
