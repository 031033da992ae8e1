//! The forward pass through decoder layers, written once over [`Operations`]. Start at [`run`].

use anyhow::Result;

use super::config::Config;
use super::family::{Activation, LayerPlan};
use super::linear::Linear;
use super::weights::LayerWeights;

/// Is given each layer's index and its output, a row for each token.
pub type Hook<'a> = &'a mut dyn FnMut(usize, &[f32]);

/// The tokens that one pass adds, as the layers of one `Attention` see them.
pub struct Step {
    /// How many tokens came before.
    pub start: usize,
    pub tokens: usize,
    /// As a `Tree` has them. There are none where each token follows the one before.
    pub paths: Vec<Vec<usize>>,
    /// How many positions a token sees, itself included.
    pub window: usize,
    pub cos: Vec<f32>,
    pub sin: Vec<f32>,
}

/// One way to compute a layer, which also holds that layer's keys and values.
pub trait Operations {
    /// A row of activations for each token.
    type Rows;
    /// A normalisation's weights.
    type Norm;
    /// A [`Step`], made ready for [`Self::attend`].
    type Positions;

    fn to_rows(&self, values: Vec<f32>, width: usize) -> Result<Self::Rows>;
    /// On a GPU, this waits for the work that is queued.
    fn to_floats(rows: &Self::Rows) -> Result<Vec<f32>>;
    fn to_norm(&self, weights: Vec<f32>) -> Result<Self::Norm>;
    fn positions(&self, step: Step, config: &Config) -> Result<Self::Positions>;
    /// Makes room for so many positions. What the cache held is never read again.
    fn reserve(&mut self, config: &Config, positions: usize) -> Result<()>;

    /// Drops the first `count` rows, of so many.
    fn skip(rows: Self::Rows, count: usize, of: usize) -> Result<Self::Rows>;
    fn add(x: Self::Rows, other: &Self::Rows) -> Result<Self::Rows>;
    fn project(x: &Self::Rows, linear: &Linear) -> Result<Self::Rows>;
    fn norm(x: &Self::Rows, norm: &Self::Norm, config: &Config) -> Result<Self::Rows>;
    /// Each row of `projected` is the heads of the queries, then of the keys, then of the values.
    /// This normalises each head of the first two.
    fn norm_heads(
        projected: Self::Rows,
        norms: &[Self::Norm; 2],
        config: &Config,
    ) -> Result<Self::Rows>;
    /// Rotates the queries and keys, adds the keys and values to the cache, and attends to it.
    fn attend(
        &mut self,
        projected: Self::Rows,
        positions: &Self::Positions,
        config: &Config,
    ) -> Result<Self::Rows>;
    /// Multiplies the second half of each row by the activation of the first.
    fn gate(both: &Self::Rows, activation: Activation, config: &Config) -> Result<Self::Rows>;
}

pub struct Layer<O: Operations> {
    pub operations: O,
    index: usize,
    plan: LayerPlan,
    weights: LayerWeights<O::Norm>,
}

/// Where some tokens stand: after `start` others, in a line or along a tree's `paths`.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub start: usize,
    pub paths: &'a [Vec<usize>],
    /// The model's last layer gives only so many of the last tokens. Of the others, nothing reads
    /// more than the keys and values.
    pub wanted: usize,
}

impl Span<'_> {
    pub const WHOLE_TEXT: Self = Self { start: 0, paths: &[], wanted: usize::MAX };
}

/// Takes `x` through layers that are on one device.
pub fn run<O: Operations>(
    layers: &mut [Layer<O>],
    x: Vec<f32>,
    Span { start, paths, wanted }: Span,
    config: &Config,
    hook: &mut Option<Hook>,
) -> Result<Vec<f32>> {
    let Some(Layer { operations, .. }) = layers.first() else { return Ok(x) };
    let tokens = x.len() / config.width;
    let depth = |token: usize| paths.get(token).map_or(token, |path| path.len() - 1);
    let mut positions = Vec::new();
    for attention in &config.attentions {
        let (cos, sin) = attention.rope.angles((0..tokens).map(|token| start + depth(token)));
        let step = Step { start, tokens, paths: paths.into(), window: attention.window, cos, sin };
        positions.push(operations.positions(step, config)?);
    }
    let mut x = operations.to_rows(x, config.width)?;
    for layer in layers {
        let is_last = layer.index + 1 == config.layers.len();
        let skipped = if is_last { tokens.saturating_sub(wanted) } else { 0 };
        x = layer.forward(x, &positions[layer.plan.attention], [skipped, tokens], config)?;
        if let Some(hook) = hook {
            hook(layer.index, &O::to_floats(&x)?);
        }
    }
    O::to_floats(&x)
}

impl<O: Operations> Layer<O> {
    pub fn new(
        operations: O,
        index: usize,
        plan: LayerPlan,
        weights: LayerWeights<Vec<f32>>,
    ) -> Result<Self> {
        let weights = weights.with_norms(|norm| operations.to_norm(norm))?;
        Ok(Self { operations, index, plan, weights })
    }

    /// Leaves the first `skipped` of the tokens out of its output.
    fn forward(
        &mut self,
        x: O::Rows,
        positions: &O::Positions,
        [skipped, tokens]: [usize; 2],
        config: &Config,
    ) -> Result<O::Rows> {
        let weights = &self.weights;
        let add_output = |x, output, which: usize| match &weights.output_norms {
            Some(norms) => O::add(x, &O::norm(&output, &norms[which], config)?),
            None => O::add(x, &output),
        };

        let normed = O::norm(&x, &weights.input_norms[0], config)?;
        let mut projected = O::project(&normed, &weights.query_key_value)?;
        if let Some(norms) = &weights.head_norms {
            projected = O::norm_heads(projected, norms, config)?;
        }
        let attended = self.operations.attend(projected, positions, config)?;
        let (x, attended) = (O::skip(x, skipped, tokens)?, O::skip(attended, skipped, tokens)?);
        let x = add_output(x, O::project(&attended, &weights.output)?, 0)?;

        let normed = O::norm(&x, &weights.input_norms[1], config)?;
        let gated = O::gate(&O::project(&normed, &weights.gate_up)?, self.plan.activation, config)?;
        add_output(x, O::project(&gated, &weights.down)?, 1)
    }
}
