//! How each quantised kind holds its weights. Start at [`Format`].
//!
//! Every kind comes down to *units* of small integers with one scale. A plain kind's unit is one
//! block of 32. A K kind's has eight, each with an integer *step*. Offsets here are those of
//! GGML's own structs, and each lane of a vector does for its row what GGML does for one.

use std::marker::PhantomData;

use super::vectors::Vectors;
use crate::backend::candle::kernels::activations::BLOCK;
use crate::backend::candle::kind::{IQ4_NL_VALUES, Kind};

/// A weight is `scale × step × (integer − OFFSET) + minimum`.
pub trait Format {
    const KIND: Kind;
    /// How many blocks a unit has.
    const BLOCKS: usize = Self::KIND.block_size() / BLOCK;
    /// The width of the integers. Those of 8 bits are signed, and the others unsigned.
    const BITS: u32;
    const OFFSET: i32 = 0;
    /// This is 2 where each half of a block has a step of its own.
    const PARTS: usize = 1;
    const HAS_MINIMUM: bool = false;

    /// In each lane, the integers `4 × group..4 × group + 4` of one block of the unit.
    unsafe fn integers<V: Vectors>(unit: Unit<V>, block: usize, group: usize) -> V::Words;

    #[inline(always)]
    unsafe fn scale<V: Vectors>(unit: Unit<V>) -> V::Floats {
        unit.half_float(0)
    }

    #[inline(always)]
    unsafe fn step<V: Vectors>(_unit: Unit<V>, _block: usize, _part: usize) -> V::Words {
        V::splat_word(1)
    }

    /// Only a format that has one is asked for it.
    #[inline(always)]
    unsafe fn minimum<V: Vectors>(unit: Unit<V>, _block: usize) -> V::Floats {
        unit.half_float(2)
    }
}

/// One unit of the rows on one side of a panel. Its methods need that to be readable.
#[derive(Clone, Copy)]
pub struct Unit<V> {
    start: *const u8,
    side: usize,
    vectors: PhantomData<V>,
}

impl<V: Vectors> Unit<V> {
    #[inline(always)]
    pub fn new(start: *const u8, side: usize) -> Self {
        Self { start, side, vectors: PhantomData }
    }

    #[inline(always)]
    unsafe fn half_float(self, offset: usize) -> V::Floats {
        V::load_f16(self.start.add((2 * offset + 2 * self.side) * V::LANES))
    }

    #[inline(always)]
    unsafe fn word(self, offset: usize) -> V::Words {
        self.start.add((2 * offset + 4 * self.side) * V::LANES).cast::<V::Words>().read_unaligned()
    }

    /// From each of four bytes, moves `count` bits from bit `from` to bit `to`, and clears the rest.
    #[inline(always)]
    unsafe fn bits(self, offset: usize, from: usize, count: usize, to: usize) -> V::Words {
        let word = self.word(offset);
        let moved = if from < to {
            V::shift_left(word, to - from)
        } else {
            V::shift_right(word, from - to)
        };
        V::and(moved, V::splat_word((((1 << count) - 1) << to) * 0x0101_0101))
    }

    /// `count` bits of one byte, from bit `from` on. The byte is in the run of words at `offset`.
    #[inline(always)]
    unsafe fn field(self, offset: usize, byte: usize, from: usize, count: usize) -> V::Words {
        let word = self.word(offset + byte / 4 * 4);
        V::and(V::shift_right(word, byte % 4 * 8 + from), V::splat_word((1 << count) - 1))
    }

    /// The plain kinds have their first sixteen integers in the low nibbles, and the rest in the high.
    #[inline(always)]
    unsafe fn nibbles(self, offset: usize, group: usize) -> V::Words {
        self.bits(offset + group % 4 * 4, group / 4 * 4, 4, 0)
    }

    /// In the K kinds, two blocks share 32 bytes.
    #[inline(always)]
    unsafe fn paired_nibbles(self, offset: usize, block: usize, group: usize) -> V::Words {
        self.bits(offset + block / 2 * 32 + 4 * group, block % 2 * 4, 4, 0)
    }

    /// `Q4_K` and `Q5_K` pack six bits for each block's step (`which` is 0) and minimum (1) into twelve bytes.
    #[inline(always)]
    unsafe fn six_bits(self, block: usize, which: usize) -> V::Words {
        if block < 4 {
            return self.field(4, 4 * which + block, 0, 6);
        }
        let high = self.field(4, 4 * which + block - 4, 6, 2);
        V::or(self.field(4, 4 + block, 4 * which, 4), V::shift_left(high, 4))
    }

    #[inline(always)]
    unsafe fn packed_minimum(self, block: usize) -> V::Floats {
        let scale = V::multiply(self.half_float(2), V::splat(-1.0));
        V::multiply(scale, V::to_floats(self.six_bits(block, 1)))
    }
}

pub struct Q8_0;

impl Format for Q8_0 {
    const KIND: Kind = Kind::Q8_0;
    const BITS: u32 = 8;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, _: usize, group: usize) -> V::Words {
        V::from_signed(unit.word(2 + 4 * group))
    }
}

pub struct Q4_0;

impl Format for Q4_0 {
    const KIND: Kind = Kind::Q4_0;
    const BITS: u32 = 4;
    const OFFSET: i32 = 8;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, _: usize, group: usize) -> V::Words {
        unit.nibbles(2, group)
    }
}

pub struct Q4_1;

impl Format for Q4_1 {
    const KIND: Kind = Kind::Q4_1;
    const BITS: u32 = 4;
    const HAS_MINIMUM: bool = true;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, _: usize, group: usize) -> V::Words {
        unit.nibbles(4, group)
    }
}

/// Each nibble picks one of sixteen signed bytes.
pub struct Iq4Nl;

impl Format for Iq4Nl {
    const KIND: Kind = Kind::IQ4_NL;
    const BITS: u32 = 8;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, _: usize, group: usize) -> V::Words {
        V::from_signed(V::look_up(&IQ4_NL_VALUES, unit.nibbles(2, group)))
    }
}

/// Here and in [`Q5_1`], the fifth bits are in the order that `layout::spread` gave them.
pub struct Q5_0;

impl Format for Q5_0 {
    const KIND: Kind = Kind::Q5_0;
    const BITS: u32 = 5;
    const OFFSET: i32 = 16;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, _: usize, group: usize) -> V::Words {
        V::or(unit.nibbles(6, group), unit.bits(2, group, 1, 4))
    }
}

pub struct Q5_1;

impl Format for Q5_1 {
    const KIND: Kind = Kind::Q5_1;
    const BITS: u32 = 5;
    const HAS_MINIMUM: bool = true;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, _: usize, group: usize) -> V::Words {
        V::or(unit.nibbles(8, group), unit.bits(4, group, 1, 4))
    }
}

pub struct Q4K;

impl Format for Q4K {
    const KIND: Kind = Kind::Q4_K;
    const BITS: u32 = 4;
    const HAS_MINIMUM: bool = true;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, block: usize, group: usize) -> V::Words {
        unit.paired_nibbles(16, block, group)
    }

    #[inline(always)]
    unsafe fn step<V: Vectors>(unit: Unit<V>, block: usize, _: usize) -> V::Words {
        unit.six_bits(block, 0)
    }

    #[inline(always)]
    unsafe fn minimum<V: Vectors>(unit: Unit<V>, block: usize) -> V::Floats {
        unit.packed_minimum(block)
    }
}

pub struct Q5K;

impl Format for Q5K {
    const KIND: Kind = Kind::Q5_K;
    const BITS: u32 = 5;
    const HAS_MINIMUM: bool = true;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, block: usize, group: usize) -> V::Words {
        V::or(unit.paired_nibbles(48, block, group), unit.bits(16 + 4 * group, block, 1, 4))
    }

    #[inline(always)]
    unsafe fn step<V: Vectors>(unit: Unit<V>, block: usize, _: usize) -> V::Words {
        unit.six_bits(block, 0)
    }

    #[inline(always)]
    unsafe fn minimum<V: Vectors>(unit: Unit<V>, block: usize) -> V::Floats {
        unit.packed_minimum(block)
    }
}

/// Its integers are in the order that `layout::join_six_bits` gave them.
pub struct Q6K;

impl Format for Q6K {
    const KIND: Kind = Kind::Q6_K;
    const BITS: u32 = 6;
    const OFFSET: i32 = 32;
    const PARTS: usize = 2;

    #[inline(always)]
    unsafe fn integers<V: Vectors>(unit: Unit<V>, block: usize, group: usize) -> V::Words {
        let start = 24 * block + group / 4 * 12;
        if group % 4 < 3 {
            return unit.bits(start + group % 4 * 4, 0, 6, 0);
        }
        let low = V::or(unit.bits(start, 6, 2, 0), unit.bits(start + 4, 6, 2, 2));
        V::or(low, unit.bits(start + 8, 6, 2, 4))
    }

    #[inline(always)]
    unsafe fn scale<V: Vectors>(unit: Unit<V>) -> V::Floats {
        unit.half_float(208)
    }

    #[inline(always)]
    unsafe fn step<V: Vectors>(unit: Unit<V>, block: usize, part: usize) -> V::Words {
        let signed_bytes = unit.word(192 + block / 2 * 4);
        V::top_byte(V::shift_left(signed_bytes, 24 - 8 * (block % 2 * 2 + part)))
    }
}
