//! One pre-norm transformer block of an S3 tokenizer. Start at [`Block`].

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::Linear;
use super::weights::Weights;
use crate::backend::candle::kernels::{Isa, Packed, parallel, rows};
use crate::backend::candle::kind::Kind;
use crate::backend::candle::matrix::floats;

/// The width of an attention head.
pub const HEAD: usize = 64;

const EPSILON: f32 = 1e-5;

/// The cosines and sines of each frame's rotary angles.
pub struct Rotation(Vec<[[f32; HEAD / 2]; 2]>);

impl Rotation {
    /// Computes the angles for a window of so many frames.
    pub fn new(frames: usize) -> Self {
        let rates: [f32; HEAD / 2] =
            std::array::from_fn(|pair| 10_000_f32.powf(2.0 * pair as f32 / HEAD as f32).recip());
        let by_frame = (0..frames).map(|frame| {
            let angles = rates.map(|rate| frame as f32 * rate);
            [angles.map(f32::cos), angles.map(f32::sin)]
        });
        Self(by_frame.collect())
    }
}

struct LayerNorm {
    weight: Vec<f32>,
    bias: Vec<f32>,
}

impl LayerNorm {
    fn read(weights: &mut Weights, name: &str, width: usize) -> Result<Self> {
        Ok(Self {
            weight: weights.take(&format!("{name}.weight"), &[width])?,
            bias: weights.take(&format!("{name}.bias"), &[width])?,
        })
    }

    fn apply(&self, x: &[f32]) -> Vec<f32> {
        let mut normed = x.to_vec();
        parallel::rows(&mut normed, self.weight.len(), |_, row| {
            rows::layer_norm(row, &self.weight, &self.bias, EPSILON)
        });
        normed
    }
}

/// Self-attention and then a feed-forward network, each added to its input.
pub struct Block {
    width: usize,
    attention_norm: LayerNorm,
    mlp_norm: LayerNorm,
    query_key_value: Linear,
    /// The weights of v2's depthwise convolution of the values, with a row for each tap.
    memory: Option<Vec<f32>>,
    output: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    /// Takes the weights whose names start with `name`. Only v2's blocks have a memory.
    pub fn read(weights: &mut Weights, name: &str, width: usize, has_memory: bool) -> Result<Self> {
        let inner = weights.shape(&format!("{name}.mlp.0.weight"))?[0];
        Ok(Self {
            width,
            attention_norm: LayerNorm::read(weights, &format!("{name}.attn_ln"), width)?,
            mlp_norm: LayerNorm::read(weights, &format!("{name}.mlp_ln"), width)?,
            query_key_value: read_query_key_value(weights, name, width)?,
            memory: if has_memory { Some(read_memory(weights, name, width)?) } else { None },
            output: Linear::read(weights, &format!("{name}.attn.out"), &[width, width])?,
            up: Linear::read(weights, &format!("{name}.mlp.0"), &[inner, width])?,
            down: Linear::read(weights, &format!("{name}.mlp.2"), &[width, inner])?,
        })
    }

    /// Runs the block on `x`, in place. Only v2 gives a rotation.
    pub fn forward(&self, x: &mut [f32], rotation: Option<&Rotation>) -> Result<()> {
        let width = self.width;
        let mut projected = self.query_key_value.apply(&self.attention_norm.apply(x))?;
        parallel::rows(&mut projected, 3 * width, |frame, row| {
            if let Some(rotation) = rotation {
                let [cos, sin] = &rotation.0[frame];
                rows::rotate(&mut row[..2 * width], cos, sin);
            }
            for query in &mut row[..width] {
                *query /= (HEAD as f32).sqrt();
            }
        });
        let attended = self.output.apply(&attend(&projected, width)?)?;
        parallel::rows(x, width, |frame, row| {
            rows::add(row, &attended[frame * width..]);
            if let Some(taps) = &self.memory {
                add_memory(row, frame, &projected, taps);
            }
        });
        let changes = self.down.apply(&self.up.apply_then(&self.mlp_norm.apply(x), rows::gelu)?)?;
        parallel::rows(x, width, |frame, row| rows::add(row, &changes[frame * width..]));
        Ok(())
    }
}

/// Joins a block's three projections into one. The keys have no bias.
fn read_query_key_value(weights: &mut Weights, block: &str, width: usize) -> Result<Linear> {
    let query_bias = weights.take(&format!("{block}.attn.query.bias"), &[width])?;
    let value_bias = weights.take(&format!("{block}.attn.value.bias"), &[width])?;
    let mut matrices = Vec::new();
    for part in ["query", "key", "value"] {
        matrices.push(weights.take(&format!("{block}.attn.{part}.weight"), &[width, width])?);
    }
    Linear::new(&matrices.concat(), [query_bias, vec![0.0; width], value_bias].concat())
}

/// The file has a row for each channel, and the result has one for each tap.
fn read_memory(weights: &mut Weights, block: &str, width: usize) -> Result<Vec<f32>> {
    let name = format!("{block}.attn.fsmn_block.weight");
    let taps = weights.shape(&name)?.pop().unwrap_or(1);
    let by_channel = weights.take(&name, &[width, 1, taps])?;
    Ok((0..taps).flat_map(|tap| by_channel[tap..].iter().step_by(taps).copied()).collect())
}

/// Adds to a frame's row its own values, and their convolution with those of its neighbours.
fn add_memory(row: &mut [f32], frame: usize, projected: &[f32], taps: &[f32]) {
    let width = row.len();
    let values = |frame: usize| projected.get((3 * frame + 2) * width..(3 * frame + 3) * width);
    rows::add(row, values(frame).unwrap_or_default());
    let taps_before = (taps.len() / width - 1) / 2;
    for (index, tap) in taps.chunks(width).enumerate() {
        let neighbour = (frame + index).checked_sub(taps_before).and_then(values);
        rows::add_product(row, tap, neighbour.unwrap_or_default());
    }
}

/// Every frame attends to every other. `projected` has each frame's queries, keys and values.
fn attend(projected: &[f32], width: usize) -> Result<Vec<f32>> {
    let frames = projected.len() / (3 * width);
    let heads: Vec<Vec<f32>> = match Isa::best() {
        Some(isa) => parallel::map(width / HEAD, |head| tuned_head(isa, projected, width, head)),
        None => (0..width / HEAD)
            .map(|head| stock_head(projected, width, head))
            .collect::<Result<_>>()?,
    };
    let mut attended = vec![0.0; frames * width];
    parallel::rows(&mut attended, width, |frame, row| {
        for (slot, head) in row.chunks_mut(HEAD).zip(&heads) {
            slot.copy_from_slice(&head[frame * HEAD..][..HEAD]);
        }
    });
    Ok(attended)
}

/// One head's queries, keys and values, each as a slice for every frame.
fn queries_keys_values(
    projected: &[f32],
    width: usize,
    head: usize,
) -> [impl ExactSizeIterator<Item = &[f32]>; 3] {
    [0, 1, 2].map(|part| {
        let start = part * width + head * HEAD;
        projected.chunks(3 * width).map(move |row| &row[start..][..HEAD])
    })
}

/// One head's attention on our kernels. It takes a few queries at a time, so that their scores
/// never leave the cache.
fn tuned_head(isa: Isa, projected: &[f32], width: usize, head: usize) -> Vec<f32> {
    const QUERIES: usize = 24;
    let [queries, keys, values] = queries_keys_values(projected, width, head);
    let frames = queries.len();
    let mut key_matrix = Packed::zeros(isa, Kind::F32, frames, HEAD);
    let mut value_matrix = Packed::zeros(isa, Kind::F32, HEAD, frames);
    for (frame, (key, value)) in keys.zip(values).enumerate() {
        key_matrix.set_row(frame, key);
        value_matrix.set_column(frame, value);
    }
    // The result starts as the queries, and each batch of them is overwritten with its output.
    let mut result = queries.collect::<Vec<_>>().concat();
    let mut scores = Vec::new();
    let mut attended = Vec::new();
    for batch in result.chunks_mut(QUERIES * HEAD) {
        key_matrix.apply_corner(batch, frames, HEAD, &mut scores);
        for row in scores.chunks_mut(frames) {
            rows::softmax(row);
        }
        value_matrix.apply_corner(&scores, HEAD, frames, &mut attended);
        batch.copy_from_slice(&attended);
    }
    result
}

/// One head's attention on candle's kernels.
fn stock_head(projected: &[f32], width: usize, head: usize) -> Result<Vec<f32>> {
    let [queries, keys, values] = queries_keys_values(projected, width, head)
        .map(|part| Tensor::from_vec(part.collect::<Vec<_>>().concat(), ((), HEAD), &Device::Cpu));
    let scores = queries?.matmul(&keys?.t()?)?;
    let weights = candle_nn::ops::softmax_last_dim(&scores)?;
    floats(&weights.matmul(&values?)?)
}
