//! The products, written once over [`Vectors`], for AVX2 and for AVX-512 with VNNI.
//!
//! A tile is one panel, which is two vectors wide, by as many tokens as the registers hold.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each function here is one unsafe operation, on its stated terms"
)]
#![allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]

mod float;
mod formats;
mod quantised;
mod rounding;
mod vectors;

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

use super::{InstructionSet, Isa, Kernel, Kind, Product};
use formats::Format;
use vectors::{Avx2, Avx512, Vectors};

/// Far enough ahead to hide memory's latency, and to cross the page ends at which the
/// hardware's own prefetching stops.
const PREFETCH_BYTES: usize = 4096;

/// Runs `work` compiled for `isa`.
#[inline(always)]
pub fn with<T>(isa: Isa, work: impl FnOnce() -> T) -> T {
    // SAFETY: an `Isa` proves that this CPU has its instruction set.
    unsafe {
        match isa.instruction_set() {
            InstructionSet::Avx2 => Avx2::enabled(work),
            InstructionSet::Avx512Vnni => Avx512::enabled(work),
        }
    }
}

/// Gives `None` for a kind that has no kernel here.
pub(super) fn kernel(isa: Isa, kind: Kind) -> Option<Kernel> {
    match isa.instruction_set() {
        InstructionSet::Avx2 => kernel_on::<Avx2>(kind),
        InstructionSet::Avx512Vnni => kernel_on::<Avx512>(kind),
    }
}

fn kernel_on<V: Vectors>(kind: Kind) -> Option<Kernel> {
    let of_floats = |multiply: unsafe fn(&Product)| Kernel { multiply, form: None };
    Some(match kind {
        Kind::F32 => of_floats(float::multiply::<V, float::F32>),
        Kind::F16 => of_floats(float::multiply::<V, float::F16>),
        Kind::BF16 => of_floats(float::multiply::<V, float::BF16>),
        Kind::Q4_0 => of_blocks::<V, formats::Q4_0>(),
        Kind::Q4_1 => of_blocks::<V, formats::Q4_1>(),
        Kind::Q5_0 => of_blocks::<V, formats::Q5_0>(),
        Kind::Q5_1 => of_blocks::<V, formats::Q5_1>(),
        Kind::Q8_0 => of_blocks::<V, formats::Q8_0>(),
        Kind::Q4_K => of_blocks::<V, formats::Q4K>(),
        Kind::Q5_K => of_blocks::<V, formats::Q5K>(),
        Kind::Q6_K => of_blocks::<V, formats::Q6K>(),
        Kind::IQ4_NL => of_blocks::<V, formats::Iq4Nl>(),
        Kind::Q2_K | Kind::Q3_K => return None,
    })
}

fn of_blocks<V: Vectors, F: Format>() -> Kernel {
    Kernel { multiply: quantised::multiply::<V, F>, form: Some(quantised::Shape::<V, F>::FORM) }
}

/// Something that can work out a tile of a product.
trait Tiles<V: Vectors> {
    /// The most tokens in a tile.
    const TOKENS: usize;

    /// The sums of `T` tokens, whose activations start at `x`.
    unsafe fn tile<const T: usize>(&self, product: &Product, x: *const u8) -> [[V::Floats; 2]; T];
}

/// Works out a product in tiles. A size that they cannot have is not compiled.
#[inline(always)]
unsafe fn by_tiles<V: Vectors, W: Tiles<V>>(tiles: &W, product: &Product) {
    let mut token = 0;
    while token < product.tokens {
        token += match product.tokens - token {
            8.. if const { W::TOKENS >= 8 } => write_tile::<V, 8>(tiles, product, token),
            6.. if const { W::TOKENS >= 6 } => write_tile::<V, 6>(tiles, product, token),
            4.. => write_tile::<V, 4>(tiles, product, token),
            3 => write_tile::<V, 3>(tiles, product, token),
            2 => write_tile::<V, 2>(tiles, product, token),
            _ => write_tile::<V, 1>(tiles, product, token),
        };
    }
}

/// Works out `T` tokens from `first` on, and returns `T`.
#[inline(always)]
unsafe fn write_tile<V: Vectors, const T: usize>(
    tiles: &impl Tiles<V>,
    product: &Product,
    first: usize,
) -> usize {
    let sums = tiles.tile::<T>(product, product.x.add(first * product.x_stride));
    for (token, pair) in sums.iter().enumerate() {
        let y = product.y.add((first + token) * product.y_stride);
        if product.width == 2 * V::LANES {
            y.cast::<[V::Floats; 2]>().write_unaligned(*pair);
        } else {
            y.copy_from_nonoverlapping({ *pair }.as_ptr().cast(), product.width);
        }
    }
    T
}

/// Asks for the `length` bytes that lie ahead of `at`. A prefetch never faults.
#[inline(always)]
unsafe fn prefetch(at: *const u8, length: usize) {
    for line in 0..length.div_ceil(64) {
        _mm_prefetch::<_MM_HINT_T0>(at.wrapping_add(PREFETCH_BYTES + 64 * line).cast());
    }
}
