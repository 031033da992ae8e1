//! Activations as 8-bit integers, for products with quantised weights. Start at [`quantize`].

use super::{parallel, rows, vectorised};

/// How many activations share a scale.
pub const BLOCK: usize = 32;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Block {
    pub values: [i8; BLOCK],
    pub scale: f32,
    /// The sum of the activations that the values stand for.
    pub total: f32,
    /// What each part's product starts from, so that the weights' offset cancels.
    pub starts: [i32; 2],
}

/// How a kernel takes its weights.
#[derive(Clone, Copy)]
pub struct Form {
    /// What was added to each, to make it unsigned.
    pub offset: i32,
    /// Into how many parts, each with a scale of its own, a block of them is cut.
    pub parts: usize,
}

/// Rounds activations as GGML does: per block, the largest becomes ±127.
pub fn quantize(x: &[f32], form: Form) -> Vec<Block> {
    let mut blocks = vec![Block::default(); x.len() / BLOCK];
    parallel::chunks(&mut blocks, 512, |first, blocks| {
        vectorised(
            #[inline(always)]
            || {
                for (block, x) in blocks.iter_mut().zip(x[first * BLOCK..].as_chunks().0) {
                    *block = quantize_block(x, form);
                }
            },
        );
    });
    blocks
}

#[inline(always)]
fn quantize_block(x: &[f32; BLOCK], form: Form) -> Block {
    // As integers, magnitudes order alike, and NaN is the largest: it is passed on.
    let largest = f32::from_bits(x.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
    let factor = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
    let mut values = [0; BLOCK];
    for (value, x) in values.iter_mut().zip(x) {
        *value = (x * factor + rows::ROUNDER).to_bits() as i8;
    }
    let first: i32 = values[..BLOCK / 2].iter().map(|&value| i32::from(value)).sum();
    let second: i32 = values[BLOCK / 2..].iter().map(|&value| i32::from(value)).sum();
    let sums = if form.parts == 1 { [first + second, 0] } else { [first, second] };
    let scale = largest / 127.0;
    Block {
        values,
        scale,
        total: scale * (first + second) as f32,
        starts: [-form.offset * sums[0], -form.offset * sums[1]],
    }
}
