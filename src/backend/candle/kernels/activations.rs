//! Activations as 8-bit integers, for products with quantised weights. Start at [`Form`].
//!
//! They are stored in blocks of 32: a [`Header`], and then the integers.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use bytemuck::{Pod, Zeroable};

use super::parallel;

pub const BLOCK: usize = 32;

/// The size of a [`Header`], in words of four bytes.
pub const HEADER_WORDS: usize = size_of::<Header>() / 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// All blocks of a unit have the same.
    pub scale: f32,
    /// The sum of the activations that the integers stand for.
    pub total: f32,
    /// What each part's product starts from, so that the weights' offset cancels.
    pub starts: [i32; 2],
}

/// How a kernel takes its activations.
#[derive(Clone, Copy)]
pub struct Form {
    /// How many activations share a scale. That is as many as the weights that share one.
    pub unit: usize,
    /// What was added to each weight, to make it unsigned.
    pub offset: i32,
    /// Into how many parts, each with a step of its own, a block of weights is cut.
    pub parts: usize,
    pub lane: Lane,
    /// This fills some words from the start of some activations.
    pub write: unsafe fn(&[f32], Form, &mut [i32]),
}

/// What the multiplier does with one word of activations.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// It takes four bytes, and keeps one sum.
    Bytes,
    /// It takes four bytes, and keeps a 16-bit sum for each pair of them.
    BytePairs,
    /// It takes two 16-bit integers. Of four, the first and the third share a word.
    Shorts,
}

impl Lane {
    /// How many words the integers of a block fill.
    pub const fn words(self) -> usize {
        match self {
            Self::Bytes | Self::BytePairs => BLOCK / 4,
            Self::Shorts => BLOCK / 2,
        }
    }

    /// How many words' products its sums can hold, with weights of up to ±2^`bits`.
    pub const fn longest_run(self, bits: u32) -> usize {
        match self {
            // Each word adds two products, of up to 127 × 2^`bits`, to a sum of 16 bits.
            Self::BytePairs => 128 >> bits,
            Self::Bytes | Self::Shorts => usize::MAX,
        }
    }
}

impl Form {
    /// How many words so many activations take.
    pub const fn words_for(self, count: usize) -> usize {
        count / BLOCK * (HEADER_WORDS + self.lane.words())
    }

    /// Rounds whole units of activations, on all threads.
    pub fn quantize(self, x: &[f32]) -> Vec<i32> {
        const IN_A_TASK: usize = 16_384;
        let task_words = self.words_for(IN_A_TASK);
        let mut words = vec![0; self.words_for(x.len())];
        parallel::chunks(&mut words, task_words, |first, words| {
            // SAFETY: a form comes with a kernel, which was found with an `Isa`.
            unsafe { (self.write)(&x[first / task_words * IN_A_TASK..], self, words) };
        });
        words
    }
}
