//! Rounds activations as GGML does: in each unit, the largest becomes ±127. Start at [`write_units`].

use std::arch::x86_64::*;

use super::vectors::{Avx2, Vectors};
use crate::backend::candle::kernels::activations::{BLOCK, Form, HEADER_WORDS, Header, Lane};

/// Fills `words` from the start of `x`.
///
/// # Safety
/// The CPU must have AVX2, as it does with either of the instruction sets.
#[target_feature(enable = "avx2")]
pub unsafe fn write_units(x: &[f32], form: Form, words: &mut [i32]) {
    let units = words.chunks_exact_mut(form.words_for(form.unit));
    for (words, x) in units.zip(x.chunks_exact(form.unit)) {
        let largest = largest_magnitude(x);
        let factor = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
        for (words, x) in words.chunks_exact_mut(form.words_for(BLOCK)).zip(x.as_chunks().0) {
            let bytes = to_bytes(x, factor);
            let (header, integers) = words.split_at_mut(HEADER_WORDS);
            header.copy_from_slice(bytemuck::cast_slice(&[describe(bytes, largest / 127.0, form)]));
            if form.lane == Lane::Shorts {
                integers.copy_from_slice(bytemuck::cast_slice(&to_shorts(bytes)));
            } else {
                integers.copy_from_slice(bytemuck::cast_slice(&[bytes]));
            }
        }
    }
}

/// As integers, magnitudes order alike, and NaN is the largest: it is passed on.
#[inline(always)]
unsafe fn largest_magnitude(x: &[f32]) -> f32 {
    let mut largest = _mm256_setzero_si256();
    for &eight in x.as_chunks::<8>().0 {
        let magnitudes = _mm256_and_si256(bytemuck::cast(eight), _mm256_set1_epi32(i32::MAX));
        largest = _mm256_max_epi32(largest, magnitudes);
    }
    largest = _mm256_max_epi32(largest, _mm256_permute2x128_si256::<1>(largest, largest));
    largest = _mm256_max_epi32(largest, _mm256_srli_si256::<8>(largest));
    largest = _mm256_max_epi32(largest, _mm256_srli_si256::<4>(largest));
    _mm256_cvtss_f32(_mm256_castsi256_ps(largest))
}

#[inline(always)]
unsafe fn to_bytes(x: &[f32; BLOCK], factor: f32) -> __m256i {
    let mut rounded = [_mm256_setzero_si256(); 4];
    for (rounded, eight) in rounded.iter_mut().zip(bytemuck::cast::<_, [__m256; 4]>(*x)) {
        *rounded = _mm256_cvtps_epi32(_mm256_mul_ps(eight, _mm256_set1_ps(factor)));
    }
    let [a, b, c, d] = rounded;
    // Packing works on each half of a vector by itself, which leaves the words out of order.
    let packed = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
    _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
}

#[inline(always)]
unsafe fn to_shorts(bytes: __m256i) -> [__m256i; 2] {
    let [even, odd] = [Avx2::widen(bytes, 0), Avx2::widen(bytes, 1)];
    let [low, high] = [_mm256_unpacklo_epi32(even, odd), _mm256_unpackhi_epi32(even, odd)];
    [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]
}

#[inline(always)]
unsafe fn describe(bytes: __m256i, scale: f32, form: Form) -> Header {
    // For each half of the block, the sums of its words' first pairs and of their second.
    let mut sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    sums = _mm256_add_epi16(sums, _mm256_srli_si256::<8>(sums));
    sums = _mm256_add_epi16(sums, _mm256_srli_si256::<4>(sums));
    let halves = [_mm256_extract_epi32::<0>(sums), _mm256_extract_epi32::<4>(sums)];
    let [one, other] = halves.map(|word| [i32::from(word as i16), word >> 16]);
    let whole = [one[0] + other[0], one[1] + other[1]];
    let parts = if form.parts == 1 { [whole, [0; 2]] } else { [one, other] };
    let starts = parts.map(|[first, second]| {
        if form.lane == Lane::BytePairs {
            (-form.offset * first) & 0xFFFF | (-form.offset * second) << 16
        } else {
            -form.offset * (first + second)
        }
    });
    Header { scale, total: scale * (whole[0] + whole[1]) as f32, starts }
}
