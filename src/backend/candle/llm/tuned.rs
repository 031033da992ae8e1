//! A layer's operations on the project's own kernels. `stock` has the same on candle's.

use anyhow::Result;

use super::config::Config;
use super::family::Activation;
use super::layer::{Operations, Step};
use super::linear::Linear;
use crate::backend::candle::kernels::{Isa, Packed, parallel, rows};
use crate::backend::candle::kind::Kind;

/// Tokens whose attention is one task.
const TOKENS: usize = 8;

pub struct Tuned {
    isa: Isa,
    /// One for each head of keys and values.
    cache: Vec<HeadCache>,
}

/// Both are matrices that attention multiplies by.
struct HeadCache {
    /// It has a row for each position.
    keys: Packed,
    /// It has a column for each position.
    values: Packed,
}

impl Tuned {
    pub fn new(isa: Isa) -> Self {
        Self { isa, cache: Vec::new() }
    }

    /// Rotates the queries and keys, and adds the keys and values to the cache.
    fn remember(&mut self, projected: &mut [f32], step: &Step, config: &Config) {
        let Config { heads, kv_heads, head_width, .. } = *config;
        let angles =
            step.cos.chunks_exact(head_width / 2).zip(step.sin.chunks_exact(head_width / 2));
        let tokens = projected.chunks_exact_mut((heads + 2 * kv_heads) * head_width);
        for ((row, (cos, sin)), position) in tokens.zip(angles).zip(step.start..) {
            rows::rotate(&mut row[..(heads + kv_heads) * head_width], cos, sin);
            let head = |index: usize| &row[index * head_width..][..head_width];
            for (index, cache) in self.cache.iter_mut().enumerate() {
                cache.keys.set_row(position, head(heads + index));
                cache.values.set_column(position, head(heads + kv_heads + index));
            }
        }
    }
}

impl HeadCache {
    /// What some queries take from the values. They are `group` for each of the step's tokens from `first` on.
    fn attend(&self, mut queries: Vec<f32>, group: usize, first: usize, step: &Step) -> Vec<f32> {
        let head_width = self.keys.columns;
        let known = step.start + first + queries.len() / head_width / group;
        let mut scores = Vec::new();
        self.keys.apply_corner(&queries, known, head_width, &mut scores);
        for (index, row) in scores.chunks_exact_mut(known).enumerate() {
            let token = first + index / group;
            match step.paths.get(token) {
                Some(path) => weigh_path(row, step, path),
                None => weigh(row, step.start + token + 1, step.window),
            }
        }
        self.values.apply_corner(&scores, head_width, known, &mut queries);
        queries
    }
}

/// Makes scores into weights, for a token that sees the `window` before `end`.
fn weigh(scores: &mut [f32], end: usize, window: usize) {
    let start = end.saturating_sub(window);
    rows::softmax(&mut scores[start..end]);
    scores[..start].fill(0.0);
    scores[end..].fill(0.0);
}

/// The path's scores are moved together for the softmax, and then back. So they are summed in the
/// same order as in a line, and the other branches change no bit of an answer.
fn weigh_path(scores: &mut [f32], step: &Step, path: &[usize]) {
    let places =
        path.iter().enumerate().map(|(depth, place)| (step.start + depth, step.start + place));
    for (in_line, in_tree) in places.clone() {
        scores[in_line] = scores[in_tree];
    }
    weigh(scores, step.start + path.len(), step.window);
    for (in_line, in_tree) in places.rev() {
        scores.swap(in_line, in_tree);
    }
}

impl Operations for Tuned {
    type Rows = Vec<f32>;
    type Norm = Vec<f32>;
    type Positions = Step;

    fn to_rows(&self, values: Vec<f32>, _: usize) -> Result<Vec<f32>> {
        Ok(values)
    }

    fn to_floats(rows: &Vec<f32>) -> Result<Vec<f32>> {
        Ok(rows.clone())
    }

    fn to_norm(&self, weights: Vec<f32>) -> Result<Vec<f32>> {
        Ok(weights)
    }

    fn positions(&self, step: Step, _: &Config) -> Result<Step> {
        Ok(step)
    }

    fn reserve(&mut self, config: &Config, positions: usize) -> Result<()> {
        if self.cache.first().is_none_or(|cache| cache.keys.rows < positions) {
            let zeros = |rows, columns| Packed::zeros(self.isa, Kind::F32, rows, columns);
            let empty = |_| HeadCache {
                keys: zeros(positions, config.head_width),
                values: zeros(config.head_width, positions),
            };
            self.cache = (0..config.kv_heads).map(empty).collect();
        }
        Ok(())
    }

    fn skip(mut rows: Vec<f32>, count: usize, of: usize) -> Result<Vec<f32>> {
        rows.drain(..rows.len() / of * count);
        Ok(rows)
    }

    fn add(mut x: Vec<f32>, other: &Vec<f32>) -> Result<Vec<f32>> {
        rows::add(&mut x, other);
        Ok(x)
    }

    fn project(x: &Vec<f32>, linear: &Linear) -> Result<Vec<f32>> {
        linear.apply(x)
    }

    fn norm(x: &Vec<f32>, norm: &Vec<f32>, config: &Config) -> Result<Vec<f32>> {
        Ok(rows::rms_norm(x, norm, config.epsilon))
    }

    fn norm_heads(
        mut projected: Vec<f32>,
        norms: &[Vec<f32>; 2],
        config: &Config,
    ) -> Result<Vec<f32>> {
        let Config { heads, kv_heads, head_width, epsilon, .. } = *config;
        for row in projected.chunks_exact_mut((heads + 2 * kv_heads) * head_width) {
            let (queries, rest) = row.split_at_mut(heads * head_width);
            let keys = &mut rest[..kv_heads * head_width];
            queries.copy_from_slice(&rows::rms_norm(queries, &norms[0], epsilon));
            keys.copy_from_slice(&rows::rms_norm(keys, &norms[1], epsilon));
        }
        Ok(projected)
    }

    fn attend(
        &mut self,
        mut projected: Vec<f32>,
        step: &Step,
        config: &Config,
    ) -> Result<Vec<f32>> {
        self.remember(&mut projected, step, config);
        let Config { heads, kv_heads, head_width, query_scale, .. } = *config;
        // The query heads that share a key head are rows of one product.
        let group = heads / kv_heads;
        let group_width = group * head_width;
        let stride = (heads + 2 * kv_heads) * head_width;
        let parts: Vec<Vec<f32>> = parallel::map(step.tokens.div_ceil(TOKENS) * kv_heads, |task| {
            let first = task / kv_heads * TOKENS;
            let head = task % kv_heads;
            let mut queries = Vec::with_capacity(TOKENS * group_width);
            for row in projected.chunks_exact(stride).skip(first).take(TOKENS) {
                let own = &row[head * group_width..][..group_width];
                queries.extend(own.iter().map(|value| value * query_scale));
            }
            self.cache[head].attend(queries, group, first, step)
        });
        let mut attended = Vec::with_capacity(step.tokens * heads * head_width);
        for token in 0..step.tokens {
            for part in &parts[token / TOKENS * kv_heads..][..kv_heads] {
                attended.extend_from_slice(&part[token % TOKENS * group_width..][..group_width]);
            }
        }
        Ok(attended)
    }

    fn gate(both: &Vec<f32>, activation: Activation, config: &Config) -> Result<Vec<f32>> {
        let inner = config.inner_width;
        let apply = match activation {
            Activation::Silu => rows::swiglu,
            Activation::Gelu => rows::geglu,
        };
        let mut gated = vec![0.0; both.len() / 2];
        parallel::chunks(&mut gated, inner, |first, row| {
            apply(row, &both[2 * first..], &both[2 * first + inner..]);
        });
        Ok(gated)
    }
}
