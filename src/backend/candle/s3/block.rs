//! One pre-norm transformer block of an S3 tokenizer. Start at [`Block`].

use anyhow::Result;
use candle_core::quantized::GgmlDType as Kind;
use candle_core::{Device, Tensor};

use super::Linear;
use super::weights::Weights;
use crate::backend::candle::kernels::{Isa, Packed, parallel, rows};
use crate::backend::candle::matrix::floats;

pub const HEAD: usize = 64;

const EPSILON: f32 = 1e-5;

/// The cosines and sines of each frame's rotary angles.
pub struct Rotation(Vec<[[f32; HEAD / 2]; 2]>);

impl Rotation {
    pub fn new(frames: usize) -> Self {
        let rates: [f32; HEAD / 2] =
            std::array::from_fn(|at| 10_000_f32.powf(2.0 * at as f32 / HEAD as f32).recip());
        Self(
            (0..frames)
                .map(|frame| {
                    [f32::cos, f32::sin].map(|wave| rates.map(|rate| wave(frame as f32 * rate)))
                })
                .collect(),
        )
    }
}

pub struct Block {
    width: usize,
    /// Each a weight and a bias.
    norms: [[Vec<f32>; 2]; 2],
    query_key_value: Linear,
    /// v2's depthwise convolution of the values, a row for each tap.
    memory: Option<Vec<f32>>,
    output: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    pub fn read(weights: &mut Weights, name: &str, width: usize, has_memory: bool) -> Result<Self> {
        let inner = weights.shape(&format!("{name}.mlp.0.weight"))?[0];
        let memory = has_memory.then(|| {
            let name = format!("{name}.attn.fsmn_block.weight");
            let taps = weights.shape(&name)?.pop().unwrap_or(1);
            let by_channel = weights.take(&name, &[width, 1, taps])?;
            anyhow::Ok(
                (0..taps).flat_map(|tap| by_channel[tap..].iter().step_by(taps).copied()).collect(),
            )
        });
        let mut vector = |part: &str| weights.take(&format!("{name}.{part}"), &[width]);
        let norms = [
            [vector("attn_ln.weight")?, vector("attn_ln.bias")?],
            [vector("mlp_ln.weight")?, vector("mlp_ln.bias")?],
        ];
        let biases = [vector("attn.query.bias")?, vec![0.0; width], vector("attn.value.bias")?];
        let mut square =
            |part: &str| weights.take(&format!("{name}.attn.{part}.weight"), &[width, width]);
        Ok(Self {
            width,
            norms,
            query_key_value: Linear::new(
                &[square("query")?, square("key")?, square("value")?].concat(),
                biases.concat(),
            )?,
            memory: memory.transpose()?,
            output: Linear::read(weights, &format!("{name}.attn.out"), &[width, width])?,
            up: Linear::read(weights, &format!("{name}.mlp.0"), &[inner, width])?,
            down: Linear::read(weights, &format!("{name}.mlp.2"), &[width, inner])?,
        })
    }

    pub fn forward(&self, x: &mut [f32], rotation: Option<&Rotation>) -> Result<()> {
        let width = self.width;
        let mut projected = self.query_key_value.apply(&self.normed(x, 0), |_| {})?;
        parallel::rows(&mut projected, 3 * width, |frame, row| {
            if let Some([cos, sin]) = rotation.map(|rotation| &rotation.0[frame]) {
                rows::rotate(&mut row[..2 * width], cos, sin);
            }
            row[..width].iter_mut().for_each(|query| *query /= (HEAD as f32).sqrt());
        });
        let attended = self.output.apply(&attend(&projected, width)?, |_| {})?;
        let values = |frame: usize| projected.get((3 * frame + 2) * width..(3 * frame + 3) * width);
        parallel::rows(x, width, |frame, row| {
            rows::add(row, &attended[frame * width..]);
            let Some(taps) = &self.memory else { return };
            rows::add(row, values(frame).unwrap_or_default());
            let before = (taps.len() / width - 1) / 2;
            for (at, tap) in taps.chunks(width).enumerate() {
                let neighbour = (frame + at).checked_sub(before).and_then(values);
                rows::add_product(row, tap, neighbour.unwrap_or_default());
            }
        });
        let changes = self.down.apply(&self.up.apply(&self.normed(x, 1), rows::gelu)?, |_| {})?;
        parallel::rows(x, width, |frame, row| rows::add(row, &changes[frame * width..]));
        Ok(())
    }

    fn normed(&self, x: &[f32], which: usize) -> Vec<f32> {
        let (mut normed, [weight, bias]) = (x.to_vec(), &self.norms[which]);
        parallel::rows(&mut normed, self.width, |_, row| {
            rows::layer_norm(row, weight, bias, EPSILON)
        });
        normed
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
        row.chunks_mut(HEAD)
            .zip(&heads)
            .for_each(|(slot, head)| slot.copy_from_slice(&head[frame * HEAD..][..HEAD]));
    });
    Ok(attended)
}

/// One head's queries, keys or values, a slice for each frame.
fn part(
    projected: &[f32],
    width: usize,
    head: usize,
    which: usize,
) -> impl ExactSizeIterator<Item = &[f32]> {
    projected.chunks(3 * width).map(move |row| &row[which * width + head * HEAD..][..HEAD])
}

/// Takes a few queries at a time, so that their scores never leave the cache.
fn tuned_head(isa: Isa, projected: &[f32], width: usize, head: usize) -> Vec<f32> {
    const QUERIES: usize = 24;
    let [queries, keys, values] = [0, 1, 2].map(|which| part(projected, width, head, which));
    let frames = queries.len();
    let (mut by_key, mut by_value) =
        (Packed::zeros(isa, Kind::F32, frames, HEAD), Packed::zeros(isa, Kind::F32, HEAD, frames));
    for (frame, (key, value)) in keys.zip(values).enumerate() {
        by_key.set_row(frame, key);
        by_value.set_column(frame, value);
    }
    let (mut all, mut scores, mut attended) =
        (queries.collect::<Vec<_>>().concat(), Vec::new(), Vec::new());
    for some in all.chunks_mut(QUERIES * HEAD) {
        by_key.apply_corner(some, frames, HEAD, &mut scores);
        scores.chunks_mut(frames).for_each(rows::softmax);
        by_value.apply_corner(&scores, HEAD, frames, &mut attended);
        some.copy_from_slice(&attended);
    }
    all
}

fn stock_head(projected: &[f32], width: usize, head: usize) -> Result<Vec<f32>> {
    let tensor = |which| {
        Tensor::from_vec(
            part(projected, width, head, which).collect::<Vec<_>>().concat(),
            ((), HEAD),
            &Device::Cpu,
        )
    };
    floats(
        &candle_nn::ops::softmax_last_dim(&tensor(0)?.matmul(&tensor(1)?.t()?)?)?
            .matmul(&tensor(2)?)?,
    )
}
