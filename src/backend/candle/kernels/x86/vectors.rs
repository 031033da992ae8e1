//! The vector instructions that the products need. Start at [`Vectors`].

use std::arch::x86_64::*;

/// Every unsafe method needs the instruction set of its type. One that loads also needs a value
/// for each lane at `at`.
pub trait Vectors: Copy {
    const LANES: usize;
    /// The most tokens in a tile of float weights.
    const FLOAT_TOKENS: usize;
    /// What must be added to a signed weight before it is multiplied.
    const SIGNED_OFFSET: i32;
    type Floats: Copy;
    type Words: Copy;

    /// The most tokens in a tile of weights of this width.
    fn quantised_tokens(bits: u32) -> usize;

    /// How many products of four weights of this width a run can take.
    fn longest_run(bits: u32) -> usize;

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
    /// A *run* adds up products in whatever form is quickest, and then joins them to `dots`.
    unsafe fn start_run(dots: Self::Words) -> Self::Words;
    /// Adds to each lane the product of its four weights and four activations.
    unsafe fn add_to_run(
        run: Self::Words,
        weights: Self::Words,
        x: Self::Words,
        bits: u32,
    ) -> Self::Words;
    unsafe fn end_run(dots: Self::Words, run: Self::Words) -> Self::Words;
}

#[derive(Clone, Copy)]
pub struct Avx2;

impl Vectors for Avx2 {
    const LANES: usize = 8;
    const FLOAT_TOKENS: usize = 6;
    const SIGNED_OFFSET: i32 = 0;
    type Floats = __m256;
    type Words = __m256i;

    /// Six bits make short runs, whose totals need registers too.
    #[inline(always)]
    fn quantised_tokens(bits: u32) -> usize {
        if bits == 6 { 3 } else { 4 }
    }

    /// A run is summed in 16 bits. Each step adds two products of up to 127 × 2^`bits`.
    #[inline(always)]
    fn longest_run(bits: u32) -> usize {
        128 >> bits.min(7)
    }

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
    unsafe fn start_run(_: __m256i) -> __m256i {
        _mm256_setzero_si256()
    }

    #[inline(always)]
    unsafe fn add_to_run(run: __m256i, weights: __m256i, x: __m256i, bits: u32) -> __m256i {
        // Unsigned weights of 8 bits would overflow, so they hand their sign to the activations.
        let pairs = match bits {
            8 => _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(x, weights)),
            _ => _mm256_maddubs_epi16(weights, x),
        };
        let run = _mm256_add_epi16(run, pairs);
        if Self::longest_run(bits) > 2 { in_register(run) } else { run }
    }

    #[inline(always)]
    unsafe fn end_run(dots: __m256i, run: __m256i) -> __m256i {
        _mm256_add_epi32(dots, _mm256_madd_epi16(run, _mm256_set1_epi16(1)))
    }
}

/// Has a sum made here and now. Otherwise the compiler makes all of a block's products first, and
/// they spill out of the registers.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn in_register(mut sum: __m256i) -> __m256i {
    std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    sum
}

#[derive(Clone, Copy)]
pub struct Avx512;

impl Vectors for Avx512 {
    const LANES: usize = 16;
    const FLOAT_TOKENS: usize = 8;
    const SIGNED_OFFSET: i32 = 128;
    type Floats = __m512;
    type Words = __m512i;

    #[inline(always)]
    fn quantised_tokens(_: u32) -> usize {
        6
    }

    #[inline(always)]
    fn longest_run(_: u32) -> usize {
        usize::MAX
    }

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
    unsafe fn start_run(dots: __m512i) -> __m512i {
        dots
    }

    #[inline(always)]
    unsafe fn add_to_run(run: __m512i, weights: __m512i, x: __m512i, _: u32) -> __m512i {
        _mm512_dpbusd_epi32(run, weights, x)
    }

    #[inline(always)]
    unsafe fn end_run(_: __m512i, run: __m512i) -> __m512i {
        run
    }
}
