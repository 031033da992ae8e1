//! The product of quantised weights and 8-bit activations, for every [`Format`].
//!
//! One token is bound by memory, so its weights are unpacked in registers as they stream by. For
//! several, a panel is unpacked into the cache once, and every tile reads it from there.
//!
//! A unit's products are summed as integers, and turn into floats once. In the K kinds, whose
//! units have eight blocks, that saves a quarter of the time.

use std::marker::PhantomData;

use super::formats::{Format, Unit};
use super::vectors::Vectors;
use super::{Product, Tiles, by_tiles, prefetch, rounding, write_tile};
use crate::backend::candle::kernels::activations::{BLOCK, Form, HEADER_WORDS, Header, Lane};

/// How a format is multiplied on an instruction set.
pub struct Shape<V, F>(PhantomData<(V, F)>);

impl<V: Vectors, F: Format> Shape<V, F> {
    const LANE: Lane = if F::BITS == 8 { V::WIDE_LANE } else { V::NARROW_LANE };
    const OFFSET: i32 = if F::BITS == 8 { V::SIGNED_OFFSET } else { F::OFFSET };
    pub const FORM: Form = Form {
        unit: F::KIND.block_size(),
        offset: Self::OFFSET,
        parts: F::PARTS,
        lane: Self::LANE,
        write: rounding::write_units,
    };
    /// The words of activations in a block, and in a part of one.
    const WORDS: usize = Self::LANE.words();
    const PART: usize = Self::WORDS / F::PARTS;

    /// The words in a run. Its sums may wrap around on their way, if the true ones fit, and those
    /// are of the weights less their offset. A part has one start, so it must then be one run.
    const RUN: usize = {
        let longest = Self::LANE.longest_run(if Self::OFFSET == 0 { F::BITS } else { F::BITS - 1 });
        assert!(Self::OFFSET == 0 || longest >= Self::PART);
        if longest < Self::PART { longest } else { Self::PART }
    };

    /// The entries of an [`Unpacked`] panel: its words for a block, and its floats for a unit.
    const BLOCK_WORDS: usize = Self::WORDS + if F::BLOCKS > 1 { F::PARTS } else { 0 };
    const UNIT_FLOATS: usize = 1 + if F::HAS_MINIMUM { F::BLOCKS } else { 0 };
}

/// A loop of at most 16 turns, written out. The compiler would not unroll one this long.
macro_rules! unrolled {
    ($index:ident in 0..$count:expr => $body:expr) => {
        unrolled!($index, $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($index:ident, $count:expr, $body:expr, $($turn:literal)*) => {{$(
        if const { $count > $turn } {
            let $index: usize = $turn;
            $body;
        }
    )*}};
}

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
            || by_tiles(&Unpacked::<V, F>::new(product), product),
        );
    }
}

/// One unit of every row of a panel.
trait Weights<V: Vectors> {
    unsafe fn each_block(&self, visit: impl FnMut(usize));
    /// Asks for the memory that will be needed some time after this block.
    unsafe fn look_ahead(&self, _block: usize) {}
    /// Those that meet one word of a block of activations.
    unsafe fn integers(&self, block: usize, side: usize, word: usize) -> V::Words;
    unsafe fn step(&self, block: usize, side: usize, part: usize) -> V::Words;
    unsafe fn minimum(&self, block: usize, side: usize) -> V::Floats;
    unsafe fn scale(&self, side: usize) -> V::Floats;
}

/// The activations of a tile's tokens, from one block on.
#[derive(Clone, Copy)]
struct Inputs {
    first: *const i32,
    token_bytes: usize,
    block_words: usize,
}

impl Inputs {
    #[inline(always)]
    fn new<V: Vectors, F: Format>(product: &Product, x: *const u8) -> Self {
        let block_words = Shape::<V, F>::FORM.words_for(BLOCK);
        Self { first: x.cast(), token_bytes: product.x_stride, block_words }
    }

    #[inline(always)]
    unsafe fn skip(self, blocks: usize) -> Self {
        Self { first: self.first.add(blocks * self.block_words), ..self }
    }

    #[inline(always)]
    unsafe fn header(self, token: usize) -> Header {
        self.first.byte_add(token * self.token_bytes).cast::<Header>().read()
    }

    #[inline(always)]
    unsafe fn word(self, token: usize, word: usize) -> i32 {
        self.first.byte_add(token * self.token_bytes).add(HEADER_WORDS + word).read()
    }
}

/// Adds one unit's products to the sums.
#[inline(always)]
unsafe fn add_unit<V: Vectors, F: Format, const T: usize>(
    sums: &mut [[V::Floats; 2]; T],
    weights: &impl Weights<V>,
    inputs: Inputs,
) {
    let mut dots = [[V::splat_word(0); 2]; T];
    weights.each_block(
        #[inline(always)]
        |block| {
            weights.look_ahead(block);
            unrolled!(run in 0..Shape::<V, F>::WORDS / Shape::<V, F>::RUN => {
                add_run::<V, F, T>(&mut dots, weights, [block, run], inputs.skip(block))
            });
        },
    );
    for side in 0..2 {
        let scale = weights.scale(side);
        for token in 0..T {
            let dot = V::to_floats(dots[token][side]);
            let dot = V::multiply(dot, V::splat(inputs.header(token).scale));
            sums[token][side] = V::fma(dot, scale, sums[token][side]);
        }
    }
    if !F::HAS_MINIMUM {
        return;
    }
    weights.each_block(
        #[inline(always)]
        |block| {
            let minima = [weights.minimum(block, 0), weights.minimum(block, 1)];
            for token in 0..T {
                let total = V::splat(inputs.skip(block).header(token).total);
                for side in 0..2 {
                    sums[token][side] = V::fma(total, minima[side], sums[token][side]);
                }
            }
        },
    );
}

/// Adds one run's integer products, times their step.
#[inline(always)]
unsafe fn add_run<V: Vectors, F: Format, const T: usize>(
    dots: &mut [[V::Words; 2]; T],
    weights: &impl Weights<V>,
    [block, run]: [usize; 2],
    inputs: Inputs,
) {
    let lane = Shape::<V, F>::LANE;
    let first = run * Shape::<V, F>::RUN;
    let part = first / Shape::<V, F>::PART;
    let mut runs = [[V::splat_word(0); 2]; T];
    if Shape::<V, F>::OFFSET != 0 {
        for token in 0..T {
            runs[token] = [V::splat_word(inputs.header(token).starts[part]); 2];
        }
    }
    unrolled!(index in 0..Shape::<V, F>::RUN => {
        let word = first + index;
        let integers = [weights.integers(block, 0, word), weights.integers(block, 1, word)];
        for token in 0..T {
            let x = V::splat_word(inputs.word(token, word));
            runs[token] = V::add_to_runs(runs[token], integers, x, lane);
        }
    });
    for side in 0..2 {
        let step = if F::BLOCKS > 1 { Some(weights.step(block, side, part)) } else { None };
        for token in 0..T {
            dots[token][side] = V::end_run(dots[token][side], runs[token][side], step, lane);
        }
    }
}

/// A unit as the panel holds it.
struct Stored<F> {
    start: *const u8,
    bytes: usize,
    format: PhantomData<F>,
}

impl<F: Format> Stored<F> {
    #[inline(always)]
    unsafe fn new<V: Vectors>(product: &Product, unit: usize) -> Self {
        let bytes = 2 * V::LANES * F::KIND.block_bytes();
        Self { start: product.panel.add(unit * bytes), bytes, format: PhantomData }
    }
}

impl<V: Vectors, F: Format> Weights<V> for Stored<F> {
    #[inline(always)]
    unsafe fn each_block(&self, mut visit: impl FnMut(usize)) {
        // Each block has shifts of its own, which must be constants.
        unrolled!(block in 0..F::BLOCKS => visit(block));
    }

    #[inline(always)]
    unsafe fn look_ahead(&self, block: usize) {
        // Left alone, the compiler starts all of a unit's prefetches at once, and they take twice as long.
        std::arch::asm!("", options(nostack, preserves_flags));
        // A unit is not read in order, so all of it must have come before it starts.
        let share = self.bytes / F::BLOCKS;
        prefetch(self.start.wrapping_add(self.bytes + block * share), share);
    }

    #[inline(always)]
    unsafe fn integers(&self, block: usize, side: usize, word: usize) -> V::Words {
        let unit = Unit::new(self.start, side);
        if const { matches!(Shape::<V, F>::LANE, Lane::Shorts) } {
            V::widen(F::integers::<V>(unit, block, word / 2), word % 2)
        } else {
            F::integers::<V>(unit, block, word)
        }
    }

    #[inline(always)]
    unsafe fn step(&self, block: usize, side: usize, part: usize) -> V::Words {
        V::to_step(F::step::<V>(Unit::new(self.start, side), block, part))
    }

    #[inline(always)]
    unsafe fn minimum(&self, block: usize, side: usize) -> V::Floats {
        F::minimum::<V>(Unit::new(self.start, side), block)
    }

    #[inline(always)]
    unsafe fn scale(&self, side: usize) -> V::Floats {
        F::scale::<V>(Unit::new(self.start, side))
    }
}

struct Streamed<F>(PhantomData<F>);

impl<V: Vectors, F: Format> Tiles<V> for Streamed<F> {
    const TOKENS: usize = 1;

    #[inline(always)]
    unsafe fn tile<const T: usize>(&self, product: &Product, x: *const u8) -> [[V::Floats; 2]; T] {
        let inputs = Inputs::new::<V, F>(product, x);
        let mut sums = [[V::splat(0.0); 2]; T];
        for unit in 0..product.depth {
            let stored = Stored::<F>::new::<V>(product, unit);
            add_unit::<V, F, T>(&mut sums, &stored, inputs.skip(unit * F::BLOCKS));
        }
        sums
    }
}

/// A panel in the form that the multiplier takes. Each entry has both sides.
struct Unpacked<V: Vectors, F> {
    /// For each block, its integers, and then in a K kind its steps.
    words: Vec<[V::Words; 2]>,
    /// For each unit, its scale, and then any minima.
    floats: Vec<[V::Floats; 2]>,
    format: PhantomData<F>,
}

impl<V: Vectors, F: Format> Unpacked<V, F> {
    #[inline(always)]
    unsafe fn new(product: &Product) -> Self {
        let word_count = product.depth * F::BLOCKS * Shape::<V, F>::BLOCK_WORDS;
        let float_count = product.depth * Shape::<V, F>::UNIT_FLOATS;
        let mut words: Vec<[V::Words; 2]> = Vec::with_capacity(word_count);
        let mut floats: Vec<[V::Floats; 2]> = Vec::with_capacity(float_count);
        // Pushing would check the capacity at every vector.
        for unit in 0..product.depth {
            let words = words.as_mut_ptr().add(unit * F::BLOCKS * Shape::<V, F>::BLOCK_WORDS);
            let floats = floats.as_mut_ptr().add(unit * Shape::<V, F>::UNIT_FLOATS);
            Self::unpack(&Stored::<F>::new::<V>(product, unit), words, floats);
        }
        words.set_len(word_count);
        floats.set_len(float_count);
        Self { words, floats, format: PhantomData }
    }

    /// Writes every entry of one unit.
    #[inline(always)]
    unsafe fn unpack(
        unit: &impl Weights<V>,
        words: *mut [V::Words; 2],
        floats: *mut [V::Floats; 2],
    ) {
        let integers = Shape::<V, F>::WORDS;
        floats.write([unit.scale(0), unit.scale(1)]);
        unit.each_block(
            #[inline(always)]
            |block| {
                unit.look_ahead(block);
                let words = words.add(block * Shape::<V, F>::BLOCK_WORDS);
                for word in 0..integers {
                    let sides = [unit.integers(block, 0, word), unit.integers(block, 1, word)];
                    words.add(word).write(sides);
                }
                for part in 0..Shape::<V, F>::BLOCK_WORDS - integers {
                    let sides = [unit.step(block, 0, part), unit.step(block, 1, part)];
                    words.add(integers + part).write(sides);
                }
                if F::HAS_MINIMUM {
                    floats.add(1 + block).write([unit.minimum(block, 0), unit.minimum(block, 1)]);
                }
            },
        );
    }
}

impl<V: Vectors, F: Format> Tiles<V> for Unpacked<V, F> {
    const TOKENS: usize = V::QUANTISED_TOKENS;

    #[inline(always)]
    unsafe fn tile<const T: usize>(&self, product: &Product, x: *const u8) -> [[V::Floats; 2]; T] {
        let inputs = Inputs::new::<V, F>(product, x);
        let mut sums = [[V::splat(0.0); 2]; T];
        for unit in 0..product.depth {
            let plain = Plain::<V, F> {
                words: self.words.as_ptr().add(unit * F::BLOCKS * Shape::<V, F>::BLOCK_WORDS),
                floats: self.floats.as_ptr().add(unit * Shape::<V, F>::UNIT_FLOATS),
                format: PhantomData,
            };
            add_unit::<V, F, T>(&mut sums, &plain, inputs.skip(unit * F::BLOCKS));
        }
        sums
    }
}

/// One unit of an [`Unpacked`] panel.
struct Plain<V: Vectors, F> {
    words: *const [V::Words; 2],
    floats: *const [V::Floats; 2],
    format: PhantomData<F>,
}

impl<V: Vectors, F: Format> Weights<V> for Plain<V, F> {
    #[inline(always)]
    unsafe fn each_block(&self, mut visit: impl FnMut(usize)) {
        for block in 0..F::BLOCKS {
            visit(block);
        }
    }

    #[inline(always)]
    unsafe fn integers(&self, block: usize, side: usize, word: usize) -> V::Words {
        (*self.words.add(block * Shape::<V, F>::BLOCK_WORDS + word))[side]
    }

    #[inline(always)]
    unsafe fn step(&self, block: usize, side: usize, part: usize) -> V::Words {
        self.integers(block, side, Shape::<V, F>::WORDS + part)
    }

    #[inline(always)]
    unsafe fn minimum(&self, block: usize, side: usize) -> V::Floats {
        (*self.floats.add(1 + block))[side]
    }

    #[inline(always)]
    unsafe fn scale(&self, side: usize) -> V::Floats {
        (*self.floats)[side]
    }
}
