//! The product of quantised weights and 8-bit activations, for every [`Format`].
//!
//! One token is bound by memory, so its weights are unpacked in registers as they stream by. For
//! several, a panel is unpacked into the cache once, and every tile reads it from there.

use std::marker::PhantomData;

use super::formats::{Format, Unit};
use super::vectors::Vectors;
use super::{Product, Tiles, by_tiles, prefetch, write_tile};
use crate::backend::candle::kernels::activations::{BLOCK, Block};

/// A block's activations go to the multiplier four at a time.
const GROUPS: usize = BLOCK / 4;

/// # Safety
/// The CPU must have `V`, and the product's pointers must cover what its sizes say.
pub unsafe fn multiply<V: Vectors, F: Format>(product: &Product) {
    if product.tokens == 1 {
        V::enabled(
            #[inline(always)]
            || write_tile::<V, 1>(&Streamed::<F>(PhantomData), product, 0),
        );
    } else {
        V::enabled(
            #[inline(always)]
            || by_tiles(&Unpacked::<V, F>::new(product), product, V::quantised_tokens(F::BITS)),
        );
    }
}

/// One block of every row of a panel.
trait Weights<V: Vectors> {
    unsafe fn integers(&self, side: usize, group: usize) -> V::Words;
    unsafe fn factors(&self, side: usize) -> [V::Floats; 2];
}

/// Adds one block's products to the sums. `x` is the first token's block.
#[inline(always)]
unsafe fn add_block<V: Vectors, F: Format, const T: usize>(
    sums: &mut [[V::Floats; 2]; T],
    weights: &impl Weights<V>,
    x: *const Block,
    x_stride: usize,
) {
    let input = |token: usize| &*x.byte_add(token * x_stride);
    let groups = GROUPS / F::PARTS;
    let run = V::longest_run(F::BITS).min(groups);
    for part in 0..F::PARTS {
        let mut dots = [[V::splat_word(0); 2]; T];
        if F::OFFSET != 0 || (F::BITS == 8 && V::SIGNED_OFFSET != 0) {
            for token in 0..T {
                dots[token] = [V::splat_word(input(token).starts[part]); 2];
            }
        }
        for number in 0..groups / run {
            add_run::<V, F, T>(&mut dots, weights, input, part * groups + number * run, run);
        }
        for side in 0..2 {
            let factors = weights.factors(side);
            for token in 0..T {
                let Block { scale, total, .. } = *input(token);
                let sum = &mut sums[token][side];
                let dot = V::multiply(V::to_floats(dots[token][side]), V::splat(scale));
                *sum = V::fma(dot, factors[part], *sum);
                if F::HAS_MINIMUM {
                    *sum = V::fma(V::splat(total), factors[1], *sum);
                }
            }
        }
    }
}

/// Adds the integer products of `length` groups, from `first` on.
#[inline(always)]
unsafe fn add_run<'a, V: Vectors, F: Format, const T: usize>(
    dots: &mut [[V::Words; 2]; T],
    weights: &impl Weights<V>,
    input: impl Fn(usize) -> &'a Block,
    first: usize,
    length: usize,
) {
    let mut runs = *dots;
    for run in runs.as_flattened_mut() {
        *run = V::start_run(*run);
    }
    for group in first..first + length {
        let integers = [weights.integers(0, group), weights.integers(1, group)];
        for token in 0..T {
            let four = V::splat_word(input(token).values.as_ptr().cast::<i32>().add(group).read());
            for side in 0..2 {
                runs[token][side] = V::add_to_run(runs[token][side], integers[side], four, F::BITS);
            }
        }
    }
    for token in 0..T {
        for side in 0..2 {
            dots[token][side] = V::end_run(dots[token][side], runs[token][side]);
        }
    }
}

/// Stops the compiler from moving prefetches across this point. Left alone, it starts all of a unit's
/// at once, and they take twice as long.
#[inline(always)]
unsafe fn keep_order() {
    std::arch::asm!("", options(nostack, preserves_flags));
}

/// A block as the panel holds it.
struct Stored<F> {
    unit: *const u8,
    block: usize,
    format: PhantomData<F>,
}

impl<V: Vectors, F: Format> Weights<V> for Stored<F> {
    #[inline(always)]
    unsafe fn integers(&self, side: usize, group: usize) -> V::Words {
        F::integers::<V>(Unit::new(self.unit, side), self.block, group)
    }

    #[inline(always)]
    unsafe fn factors(&self, side: usize) -> [V::Floats; 2] {
        F::factors::<V>(Unit::new(self.unit, side), self.block)
    }
}

/// Visits each block of a panel with its index, and prefetches those that follow.
#[inline(always)]
unsafe fn each_block<V: Vectors, F: Format>(
    product: &Product,
    mut visit: impl FnMut(usize, Stored<F>),
) {
    let blocks = F::KIND.block_size() / BLOCK;
    let unit_bytes = 2 * V::LANES * F::KIND.block_bytes();
    for number in 0..product.depth {
        let unit = product.panel.add(number * unit_bytes);
        // The compiler would not unroll a loop this long, and each block has shifts of its own.
        macro_rules! visit_blocks {
            ($($block:literal)*) => {$(
                if $block < blocks {
                    // A unit is not read in order, so all of it must have come before it starts.
                    let ahead = unit.wrapping_add(unit_bytes + $block * unit_bytes / blocks);
                    prefetch(ahead, unit_bytes / blocks);
                    let stored = Stored { unit, block: $block, format: PhantomData };
                    visit(number * blocks + $block, stored);
                    keep_order();
                }
            )*};
        }
        visit_blocks!(0 1 2 3 4 5 6 7);
    }
}

struct Streamed<F>(PhantomData<F>);

impl<V: Vectors, F: Format> Tiles<V> for Streamed<F> {
    #[inline(always)]
    unsafe fn tile<const T: usize>(&self, product: &Product, x: *const u8) -> [[V::Floats; 2]; T] {
        let mut sums = [[V::splat(0.0); 2]; T];
        each_block::<V, F>(
            product,
            #[inline(always)]
            |index, stored| {
                let x = x.cast::<Block>().add(index);
                add_block::<V, F, T>(&mut sums, &stored, x, product.x_stride);
            },
        );
        sums
    }
}

/// A block with a byte for each integer.
struct Plain<V: Vectors> {
    integers: [[V::Words; 2]; GROUPS],
    factors: [[V::Floats; 2]; 2],
}

impl<V: Vectors> Weights<V> for Plain<V> {
    #[inline(always)]
    unsafe fn integers(&self, side: usize, group: usize) -> V::Words {
        self.integers[group][side]
    }

    #[inline(always)]
    unsafe fn factors(&self, side: usize) -> [V::Floats; 2] {
        self.factors[side]
    }
}

struct Unpacked<V: Vectors, F> {
    blocks: Vec<Plain<V>>,
    format: PhantomData<F>,
}

impl<V: Vectors, F: Format> Unpacked<V, F> {
    #[inline(always)]
    unsafe fn new(product: &Product) -> Self {
        let mut blocks = Vec::with_capacity(product.depth * F::KIND.block_size() / BLOCK);
        each_block::<V, F>(
            product,
            #[inline(always)]
            |_, stored| {
                let mut integers = [[V::splat_word(0); 2]; GROUPS];
                for group in 0..GROUPS {
                    for side in 0..2 {
                        integers[group][side] = Weights::<V>::integers(&stored, side, group);
                    }
                }
                let factors =
                    [Weights::<V>::factors(&stored, 0), Weights::<V>::factors(&stored, 1)];
                blocks.push(Plain { integers, factors });
            },
        );
        Self { blocks, format: PhantomData }
    }
}

impl<V: Vectors, F: Format> Tiles<V> for Unpacked<V, F> {
    #[inline(always)]
    unsafe fn tile<const T: usize>(&self, product: &Product, x: *const u8) -> [[V::Floats; 2]; T] {
        let mut sums = [[V::splat(0.0); 2]; T];
        for (index, plain) in self.blocks.iter().enumerate() {
            add_block::<V, F, T>(&mut sums, plain, x.cast::<Block>().add(index), product.x_stride);
        }
        sums
    }
}
