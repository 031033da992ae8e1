//! The two products, written once over [`Vectors`], for AVX2 and for AVX-512 with VNNI.
//!
//! A tile is one panel, which is two vectors wide, by as many tokens as the registers hold.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each function here is one unsafe operation, on its stated terms"
)]

use std::arch::x86_64::*;

use super::{Block, InstructionSet, Isa, Kind, Product};

/// Far enough ahead to hide memory's latency, and to cross the page ends at which the
/// hardware's own prefetching stops.
const PREFETCH_BYTES: usize = 4096;

/// Runs `work` compiled for `isa`.
#[inline(always)]
pub fn with<T>(isa: Isa, work: impl FnOnce() -> T) -> T {
    // SAFETY: an `Isa` proves that this CPU has its instruction set.
    unsafe {
        match isa.instruction_set() {
            InstructionSet::Avx2 => with_avx2(work),
            InstructionSet::Avx512Vnni => with_avx512(work),
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vnni")]
fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// # Safety
/// The product's pointers must cover what its sizes say.
pub unsafe fn multiply(isa: Isa, product: &Product) {
    match isa.instruction_set() {
        InstructionSet::Avx2 => with_avx2(
            #[inline(always)]
            || by_kind::<Avx2>(product),
        ),
        InstructionSet::Avx512Vnni => with_avx512(
            #[inline(always)]
            || by_kind::<Avx512>(product),
        ),
    }
}

const F32: u8 = 0;
const F16: u8 = 1;
const BF16: u8 = 2;
const Q8: u8 = 3;
const Q4: u8 = 4;

#[inline(always)]
unsafe fn by_kind<V: Vectors>(product: &Product) {
    match product.kind {
        Kind::F32 => by_tile::<V, F32>(product),
        Kind::F16 => by_tile::<V, F16>(product),
        Kind::BF16 => by_tile::<V, BF16>(product),
        Kind::Q8_0 => by_tile::<V, Q8>(product),
        _ => by_tile::<V, Q4>(product),
    }
}

#[inline(always)]
unsafe fn by_tile<V: Vectors, const KIND: u8>(product: &Product) {
    let most = if KIND >= Q8 { V::QUANTISED_TOKENS } else { V::FLOAT_TOKENS };
    let mut token = 0;
    while token < product.tokens {
        token += match most.min(product.tokens - token) {
            8.. => tile::<V, KIND, 8>(product, token),
            6.. => tile::<V, KIND, 6>(product, token),
            4.. => tile::<V, KIND, 4>(product, token),
            3 => tile::<V, KIND, 3>(product, token),
            2 => tile::<V, KIND, 2>(product, token),
            _ => tile::<V, KIND, 1>(product, token),
        };
    }
}

/// Computes `T` tokens from `first` on, and returns `T`.
#[inline(always)]
unsafe fn tile<V: Vectors, const KIND: u8, const T: usize>(
    product: &Product,
    first: usize,
) -> usize {
    let x = product.x.add(first * product.x_stride);
    let sums = if KIND >= Q8 {
        quantised::<V, KIND, T>(product, x)
    } else {
        float::<V, KIND, T>(product, x)
    };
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

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
unsafe fn float<V: Vectors, const KIND: u8, const T: usize>(
    product: &Product,
    x: *const u8,
) -> [[V::Floats; 2]; T] {
    let half = V::LANES * if KIND == F32 { 4 } else { 2 };
    let mut sums = [[V::splat(0.0); 2]; T];
    for column in 0..product.depth {
        let at = product.panel.add(column * 2 * half);
        prefetch(at, 2 * half);
        let weights = [V::load::<KIND>(at), V::load::<KIND>(at.add(half))];
        for token in 0..T {
            let value = V::splat(x.add(token * product.x_stride).cast::<f32>().add(column).read());
            sums[token] = [
                V::fma(weights[0], value, sums[token][0]),
                V::fma(weights[1], value, sums[token][1]),
            ];
        }
    }
    sums
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain indices keep the sums in registers")]
unsafe fn quantised<V: Vectors, const KIND: u8, const T: usize>(
    product: &Product,
    x: *const u8,
) -> [[V::Floats; 2]; T] {
    let vector = 4 * V::LANES;
    let block_bytes = vector + 2 * vector * if KIND == Q8 { 8 } else { 4 };
    let offset = if KIND == Q8 { V::Q8_OFFSET } else { 8 };
    let mut sums = [[V::splat(0.0); 2]; T];
    for block in 0..product.depth {
        let scales = product.panel.add(block * block_bytes);
        let input = |token: usize| &*x.add(token * product.x_stride).cast::<Block>().add(block);
        let mut dots = [[V::splat_word(0); 2]; T];
        for token in 0..T {
            dots[token] = [V::splat_word(-offset * input(token).sum); 2];
        }
        prefetch(scales, vector);
        for group in 0..8 {
            // Q4_0 has the first sixteen weights in the low nibbles, and the rest in the high.
            let at = scales.add(vector + 2 * vector * if KIND == Q8 { group } else { group % 4 });
            prefetch(at, 2 * vector);
            let mut weights = at.cast::<[V::Words; 2]>().read_unaligned();
            if KIND == Q4 {
                weights = [V::nibbles(weights[0], group >= 4), V::nibbles(weights[1], group >= 4)];
            }
            for token in 0..T {
                let four =
                    V::splat_word(input(token).values.as_ptr().cast::<i32>().add(group).read());
                dots[token] = [
                    V::dot::<KIND>(dots[token][0], weights[0], four),
                    V::dot::<KIND>(dots[token][1], weights[1], four),
                ];
            }
        }
        for side in 0..2 {
            let scale = V::load::<F16>(scales.add(side * vector / 2));
            for token in 0..T {
                sums[token][side] = V::fma(
                    V::scaled(dots[token][side], input(token).scale),
                    scale,
                    sums[token][side],
                );
            }
        }
    }
    sums
}

/// Asks for the `length` bytes that lie ahead of `at`. A prefetch never faults.
#[inline(always)]
unsafe fn prefetch(at: *const u8, length: usize) {
    for line in 0..length.div_ceil(64) {
        _mm_prefetch::<_MM_HINT_T0>(at.wrapping_add(PREFETCH_BYTES + 64 * line).cast());
    }
}

/// Every method needs the instruction set of its type; `load` also needs `LANES` weights at `at`.
trait Vectors {
    const LANES: usize;
    const FLOAT_TOKENS: usize;
    const QUANTISED_TOKENS: usize;
    /// What `Packed::flip` added to each 8-bit weight.
    const Q8_OFFSET: i32;
    type Floats: Copy;
    type Words: Copy;

    unsafe fn splat(value: f32) -> Self::Floats;
    unsafe fn splat_word(word: i32) -> Self::Words;
    unsafe fn load<const KIND: u8>(at: *const u8) -> Self::Floats;
    unsafe fn fma(a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    unsafe fn nibbles(bytes: Self::Words, high: bool) -> Self::Words;
    /// Adds to each lane the product of its four weights and four activations.
    unsafe fn dot<const KIND: u8>(
        sum: Self::Words,
        weights: Self::Words,
        x: Self::Words,
    ) -> Self::Words;
    unsafe fn scaled(words: Self::Words, scale: f32) -> Self::Floats;
}

struct Avx512;

impl Vectors for Avx512 {
    const LANES: usize = 16;
    const FLOAT_TOKENS: usize = 8;
    const QUANTISED_TOKENS: usize = 6;
    const Q8_OFFSET: i32 = 128;
    type Floats = __m512;
    type Words = __m512i;

    #[inline(always)]
    unsafe fn splat(value: f32) -> __m512 {
        _mm512_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn splat_word(word: i32) -> __m512i {
        _mm512_set1_epi32(word)
    }

    #[inline(always)]
    unsafe fn load<const KIND: u8>(at: *const u8) -> __m512 {
        match KIND {
            F32 => _mm512_loadu_ps(at.cast()),
            F16 => _mm512_cvtph_ps(_mm256_loadu_si256(at.cast())),
            _ => _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(
                _mm256_loadu_si256(at.cast()),
            ))),
        }
    }

    #[inline(always)]
    unsafe fn fma(a: __m512, b: __m512, sum: __m512) -> __m512 {
        _mm512_fmadd_ps(a, b, sum)
    }

    #[inline(always)]
    unsafe fn nibbles(bytes: __m512i, high: bool) -> __m512i {
        _mm512_and_si512(
            if high { _mm512_srli_epi32::<4>(bytes) } else { bytes },
            _mm512_set1_epi8(15),
        )
    }

    #[inline(always)]
    unsafe fn dot<const KIND: u8>(sum: __m512i, weights: __m512i, x: __m512i) -> __m512i {
        _mm512_dpbusd_epi32(sum, weights, x)
    }

    #[inline(always)]
    unsafe fn scaled(words: __m512i, scale: f32) -> __m512 {
        _mm512_mul_ps(_mm512_cvtepi32_ps(words), _mm512_set1_ps(scale))
    }
}

struct Avx2;

impl Vectors for Avx2 {
    const LANES: usize = 8;
    const FLOAT_TOKENS: usize = 6;
    const QUANTISED_TOKENS: usize = 4;
    const Q8_OFFSET: i32 = 0;
    type Floats = __m256;
    type Words = __m256i;

    #[inline(always)]
    unsafe fn splat(value: f32) -> __m256 {
        _mm256_set1_ps(value)
    }

    #[inline(always)]
    unsafe fn splat_word(word: i32) -> __m256i {
        _mm256_set1_epi32(word)
    }

    #[inline(always)]
    unsafe fn load<const KIND: u8>(at: *const u8) -> __m256 {
        match KIND {
            F32 => _mm256_loadu_ps(at.cast()),
            F16 => _mm256_cvtph_ps(_mm_loadu_si128(at.cast())),
            _ => _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(
                _mm_loadu_si128(at.cast()),
            ))),
        }
    }

    #[inline(always)]
    unsafe fn fma(a: __m256, b: __m256, sum: __m256) -> __m256 {
        _mm256_fmadd_ps(a, b, sum)
    }

    #[inline(always)]
    unsafe fn nibbles(bytes: __m256i, high: bool) -> __m256i {
        _mm256_and_si256(
            if high { _mm256_srli_epi32::<4>(bytes) } else { bytes },
            _mm256_set1_epi8(15),
        )
    }

    #[inline(always)]
    unsafe fn dot<const KIND: u8>(sum: __m256i, weights: __m256i, x: __m256i) -> __m256i {
        // Pairs are summed in 16 bits, which weights of up to 255 would overflow; so 8-bit
        // weights stay signed, and hand their sign to the activations.
        let pairs = match KIND {
            Q8 => _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(x, weights)),
            _ => _mm256_maddubs_epi16(weights, x),
        };
        _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
    }

    #[inline(always)]
    unsafe fn scaled(words: __m256i, scale: f32) -> __m256 {
        _mm256_mul_ps(_mm256_cvtepi32_ps(words), _mm256_set1_ps(scale))
    }
}
