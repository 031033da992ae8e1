//! The vector instructions that the products need. Start at [`Vectors`].

use std::arch::x86_64::*;

use crate::backend::candle::kernels::activations::Lane;

/// Every unsafe method needs the instruction set of its type. One that loads also needs a value
/// for each lane at `at`.
pub trait Vectors: Copy {
    const LANES: usize;
    /// The most tokens in a tile of float weights.
    const FLOAT_TOKENS: usize;
    /// The most in a tile of quantised weights.
    const QUANTISED_TOKENS: usize;
    /// What must be added to a signed weight before it is multiplied.
    const SIGNED_OFFSET: i32;
    /// How weights of 8 bits are multiplied, and how narrower ones.
    const WIDE_LANE: Lane;
    const NARROW_LANE: Lane;
    type Floats: Copy;
    type Words: Copy;

    /// Runs `work`, which must be `#[inline(always)]` throughout, compiled for these vectors.
    unsafe fn enabled<T>(work: impl FnOnce() -> T) -> T;

    unsafe fn splat(value: f32) -> Self::Floats;
    unsafe fn splat_word(word: i32) -> Self::Words;
    unsafe fn load_f16(at: *const u8) -> Self::Floats;
    unsafe fn load_bf16(at: *const u8) -> Self::Floats;
    unsafe fn multiply(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    unsafe fn fma(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    unsafe fn to_floats(words: Self::Words) -> Self::Floats;
    unsafe fn and(a: Self::Words, b: Self::Words) -> Self::Words;
    unsafe fn or(a: Self::Words, b: Self::Words) -> Self::Words;
    unsafe fn shift_left(words: Self::Words, bits: usize) -> Self::Words;
    unsafe fn shift_right(words: Self::Words, bits: usize) -> Self::Words;
    /// Each lane's highest byte, as a signed number.
    unsafe fn top_byte(words: Self::Words) -> Self::Words;
    /// Replaces each byte, which must be below 16, with that entry of the table.
    unsafe fn look_up(table: &[i8; 16], indices: Self::Words) -> Self::Words;
    /// Adds [`Self::SIGNED_OFFSET`] to each byte.
    unsafe fn from_signed(bytes: Self::Words) -> Self::Words;
    /// The signed bytes at the even (`half` is 0) or the odd places, as 16-bit integers.
    unsafe fn widen(bytes: Self::Words, half: usize) -> Self::Words;
    /// Each lane's integer, in the form in which [`Self::end_run`] takes a step.
    unsafe fn to_step(integers: Self::Words) -> Self::Words;
    /// A *run* adds up products in whatever form is quickest. This adds one word's, on both sides.
    unsafe fn add_to_runs(
        runs: [Self::Words; 2],
        weights: [Self::Words; 2],
        x: Self::Words,
        lane: Lane,
    ) -> [Self::Words; 2];
    /// Adds a run's sum to `dots`, times any step. Weights of 8 bits have none.
    unsafe fn end_run(
        dots: Self::Words,
        run: Self::Words,
        step: Option<Self::Words>,
        lane: Lane,
    ) -> Self::Words;
}

#[derive(Clone, Copy)]
pub struct Avx2;

impl Vectors for Avx2 {
    const LANES: usize = 8;
    const FLOAT_TOKENS: usize = 6;
    const QUANTISED_TOKENS: usize = 4;
    const SIGNED_OFFSET: i32 = 0;
    /// The sum of two products of whole bytes would saturate.
    const WIDE_LANE: Lane = Lane::Shorts;
    const NARROW_LANE: Lane = Lane::BytePairs;
    type Floats = __m256;
    type Words = __m256i;

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn enabled<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> __m256 {
        _mm256_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn splat_word(word: i32) -> __m256i {
        _mm256_set1_epi32(word)
    }

    #[inline(always)]
    unsafe fn load_f16(at: *const u8) -> __m256 {
        _mm256_cvtph_ps(_mm_loadu_si128(at.cast()))
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> __m256 {
        let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(at.cast()));
        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))
    }

    #[inline(always)]
    unsafe fn multiply(a: __m256, b: __m256) -> __m256 {
        _mm256_mul_ps(a, b)
    }

    #[inline(always)]
    unsafe fn fma(a: __m256, b: __m256, sum: __m256) -> __m256 {
        _mm256_fmadd_ps(a, b, sum)
    }

    #[inline(always)]
    unsafe fn to_floats(words: __m256i) -> __m256 {
        _mm256_cvtepi32_ps(words)
    }

    #[inline(always)]
    unsafe fn and(a: __m256i, b: __m256i) -> __m256i {
        _mm256_and_si256(a, b)
    }

    #[inline(always)]
    unsafe fn or(a: __m256i, b: __m256i) -> __m256i {
        _mm256_or_si256(a, b)
    }

    #[inline(always)]
    unsafe fn shift_left(words: __m256i, bits: usize) -> __m256i {
        _mm256_sllv_epi32(words, Self::splat_word(bits as i32))
    }

    #[inline(always)]
    unsafe fn shift_right(words: __m256i, bits: usize) -> __m256i {
        _mm256_srlv_epi32(words, Self::splat_word(bits as i32))
    }

    #[inline(always)]
    unsafe fn top_byte(words: __m256i) -> __m256i {
        _mm256_srai_epi32::<24>(words)
    }

    #[inline(always)]
    unsafe fn look_up(table: &[i8; 16], indices: __m256i) -> __m256i {
        let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
        _mm256_shuffle_epi8(table, indices)
    }

    #[inline(always)]
    unsafe fn from_signed(bytes: __m256i) -> __m256i {
        bytes
    }

    #[inline(always)]
    unsafe fn widen(bytes: __m256i, half: usize) -> __m256i {
        _mm256_srai_epi16::<8>(if half == 0 { _mm256_slli_epi16::<8>(bytes) } else { bytes })
    }

    /// Each of a lane's two sums is multiplied by it.
    #[inline(always)]
    unsafe fn to_step(integers: __m256i) -> __m256i {
        _mm256_blend_epi16::<0b1010_1010>(integers, _mm256_slli_epi32::<16>(integers))
    }

    #[inline(always)]
    unsafe fn add_to_runs(
        [left, right]: [__m256i; 2],
        weights: [__m256i; 2],
        x: __m256i,
        lane: Lane,
    ) -> [__m256i; 2] {
        if lane == Lane::Shorts {
            let [a, b] =
                in_registers(_mm256_madd_epi16(weights[0], x), _mm256_madd_epi16(weights[1], x));
            in_registers(_mm256_add_epi32(left, a), _mm256_add_epi32(right, b))
        } else {
            let [a, b] = in_registers(
                _mm256_maddubs_epi16(weights[0], x),
                _mm256_maddubs_epi16(weights[1], x),
            );
            in_registers(_mm256_add_epi16(left, a), _mm256_add_epi16(right, b))
        }
    }

    #[inline(always)]
    unsafe fn end_run(dots: __m256i, run: __m256i, step: Option<__m256i>, lane: Lane) -> __m256i {
        if lane == Lane::Shorts {
            return _mm256_add_epi32(dots, run);
        }
        _mm256_add_epi32(dots, _mm256_madd_epi16(run, step.unwrap_or(_mm256_set1_epi16(1))))
    }
}

/// Has two values made here and now. Otherwise the compiler makes all of a block's products first,
/// and they spill out of the registers. On Zen 3, products and sums in twos are also a tenth
/// faster than in turn.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn in_registers(mut left: __m256i, mut right: __m256i) -> [__m256i; 2] {
    std::arch::asm!(
        "/* {0} {1} */",
        inout(ymm_reg) left,
        inout(ymm_reg) right,
        options(nomem, nostack, preserves_flags)
    );
    [left, right]
}

#[derive(Clone, Copy)]
pub struct Avx512;

impl Vectors for Avx512 {
    const LANES: usize = 16;
    const FLOAT_TOKENS: usize = 8;
    const QUANTISED_TOKENS: usize = 6;
    const SIGNED_OFFSET: i32 = 128;
    const WIDE_LANE: Lane = Lane::Bytes;
    const NARROW_LANE: Lane = Lane::Bytes;
    type Floats = __m512;
    type Words = __m512i;

    #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vnni")]
    unsafe fn enabled<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    unsafe fn splat(value: f32) -> __m512 {
        _mm512_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn splat_word(word: i32) -> __m512i {
        _mm512_set1_epi32(word)
    }

    #[inline(always)]
    unsafe fn load_f16(at: *const u8) -> __m512 {
        _mm512_cvtph_ps(_mm256_loadu_si256(at.cast()))
    }

    #[inline(always)]
    unsafe fn load_bf16(at: *const u8) -> __m512 {
        let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(at.cast()));
        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
    }

    #[inline(always)]
    unsafe fn multiply(a: __m512, b: __m512) -> __m512 {
        _mm512_mul_ps(a, b)
    }

    #[inline(always)]
    unsafe fn fma(a: __m512, b: __m512, sum: __m512) -> __m512 {
        _mm512_fmadd_ps(a, b, sum)
    }

    #[inline(always)]
    unsafe fn to_floats(words: __m512i) -> __m512 {
        _mm512_cvtepi32_ps(words)
    }

    #[inline(always)]
    unsafe fn and(a: __m512i, b: __m512i) -> __m512i {
        _mm512_and_si512(a, b)
    }

    #[inline(always)]
    unsafe fn or(a: __m512i, b: __m512i) -> __m512i {
        _mm512_or_si512(a, b)
    }

    #[inline(always)]
    unsafe fn shift_left(words: __m512i, bits: usize) -> __m512i {
        _mm512_sllv_epi32(words, Self::splat_word(bits as i32))
    }

    #[inline(always)]
    unsafe fn shift_right(words: __m512i, bits: usize) -> __m512i {
        _mm512_srlv_epi32(words, Self::splat_word(bits as i32))
    }

    #[inline(always)]
    unsafe fn top_byte(words: __m512i) -> __m512i {
        _mm512_srai_epi32::<24>(words)
    }

    #[inline(always)]
    unsafe fn look_up(table: &[i8; 16], indices: __m512i) -> __m512i {
        let table = _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast()));
        _mm512_shuffle_epi8(table, indices)
    }

    #[inline(always)]
    unsafe fn from_signed(bytes: __m512i) -> __m512i {
        _mm512_xor_si512(bytes, _mm512_set1_epi8(i8::MIN))
    }

    #[inline(always)]
    unsafe fn widen(bytes: __m512i, half: usize) -> __m512i {
        _mm512_srai_epi16::<8>(if half == 0 { _mm512_slli_epi16::<8>(bytes) } else { bytes })
    }

    #[inline(always)]
    unsafe fn to_step(integers: __m512i) -> __m512i {
        integers
    }

    #[inline(always)]
    unsafe fn add_to_runs(
        [left, right]: [__m512i; 2],
        weights: [__m512i; 2],
        x: __m512i,
        _: Lane,
    ) -> [__m512i; 2] {
        [_mm512_dpbusd_epi32(left, weights[0], x), _mm512_dpbusd_epi32(right, weights[1], x)]
    }

    #[inline(always)]
    unsafe fn end_run(dots: __m512i, run: __m512i, step: Option<__m512i>, _: Lane) -> __m512i {
        match step {
            Some(step) => _mm512_add_epi32(dots, _mm512_mullo_epi32(run, step)),
            None => _mm512_add_epi32(dots, run),
        }
    }
}
