//! The product of float weights and float activations.

use super::vectors::Vectors;
use super::{Product, Tiles, by_tiles, prefetch};

/// A type in which float weights are stored.
pub trait Float: Default {
    const BYTES: usize;

    /// Needs a vector's worth of weights at `at`.
    unsafe fn load<V: Vectors>(at: *const u8) -> V::Floats;
}

#[derive(Default)]
pub struct F32;

impl Float for F32 {
    const BYTES: usize = 4;

    #[inline(always)]
    unsafe fn load<V: Vectors>(at: *const u8) -> V::Floats {
        at.cast::<V::Floats>().read_unaligned()
    }
}

#[derive(Default)]
pub struct F16;

impl Float for F16 {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<V: Vectors>(at: *const u8) -> V::Floats {
        V::load_f16(at)
    }
}

#[derive(Default)]
pub struct BF16;

impl Float for BF16 {
    const BYTES: usize = 2;

    #[inline(always)]
    unsafe fn load<V: Vectors>(at: *const u8) -> V::Floats {
        V::load_bf16(at)
    }
}

/// # Safety
/// The CPU must have `V`, and the product's pointers must cover what its sizes say.
pub unsafe fn multiply<V: Vectors, F: Float>(product: &Product) {
    V::enabled(
        #[inline(always)]
        || by_tiles::<V, F>(&F::default(), product),
    );
}

impl<V: Vectors, F: Float> Tiles<V> for F {
    const TOKENS: usize = V::FLOAT_TOKENS;

    #[inline(always)]
    unsafe fn tile<const T: usize>(&self, product: &Product, x: *const u8) -> [[V::Floats; 2]; T] {
        let half = V::LANES * F::BYTES;
        let mut sums = [[V::splat(0.0); 2]; T];
        for column in 0..product.depth {
            let at = product.panel.add(column * 2 * half);
            prefetch(at, 2 * half);
            let weights = [F::load::<V>(at), F::load::<V>(at.add(half))];
            for token in 0..T {
                let value = x.add(token * product.x_stride).cast::<f32>().add(column).read();
                for side in 0..2 {
                    sums[token][side] = V::fma(weights[side], V::splat(value), sums[token][side]);
                }
            }
        }
        sums
    }
}
