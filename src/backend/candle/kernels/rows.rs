//! Operations on rows of floats, in plain Rust that the compiler turns into vectors.

use super::vectorised;

/// Adding 1.5 × 2²³ rounds a float to the nearest integer, and leaves that in its low bits.
const ROUNDER: f32 = 12_582_912.0;

/// Sixteen running results, because the compiler may not reorder a single one.
#[inline(always)]
fn reduce(
    row: &[f32],
    start: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (chunks, rest) = row.as_chunks::<16>();
    let mut lanes = [start; 16];
    for chunk in chunks {
        for lane in 0..16 {
            lanes[lane] = join(lanes[lane], term(chunk[lane]));
        }
    }
    lanes.into_iter().chain(rest.iter().map(|&value| term(value))).fold(start, join)
}

#[inline(always)]
fn sum(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    reduce(row, 0.0, term, |a, b| a + b)
}

#[inline(always)]
fn greatest(row: &[f32]) -> f32 {
    reduce(row, f32::NEG_INFINITY, |value| value, |a, b| if b > a { b } else { a })
}

/// eˣ = 2ⁿ · eʳ with |r| ≤ ½ ln 2, where a Taylor series of degree 7 is exact to a rounding.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // ln 2 in two parts, the first with few enough bits that its product with n is exact.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    // Below this the results would turn subnormal in later products, which is very slow.
    const LEAST: f32 = -60.0;
    let clamped = x.clamp(LEAST, 88.0);
    let rounded = clamped * std::f32::consts::LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = clamped - n * LN_2[0] - n * LN_2[1];
    let series = 1.0
        + r * (1.0
            + r * (0.5
                + r * (1.0 / 6.0
                    + r * (1.0 / 24.0
                        + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)))))));
    if x < LEAST { 0.0 } else { series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23) }
}

pub fn add(row: &mut [f32], other: &[f32]) {
    vectorised(
        #[inline(always)]
        || row.iter_mut().zip(other).for_each(|(value, other)| *value += other),
    );
}

pub fn add_product(row: &mut [f32], a: &[f32], b: &[f32]) {
    vectorised(
        #[inline(always)]
        || row.iter_mut().zip(a.iter().zip(b)).for_each(|(value, (a, b))| *value += a * b),
    );
}

pub fn squared_length(row: &[f32]) -> f32 {
    sum(row, |value| value * value)
}

pub fn layer_norm(row: &mut [f32], weight: &[f32], bias: &[f32], epsilon: f32) {
    vectorised(
        #[inline(always)]
        || {
            let mean = sum(row, |value| value) / row.len() as f32;
            let variance = sum(row, |value| (value - mean) * (value - mean)) / row.len() as f32;
            let factor = (variance + epsilon).sqrt().recip();
            for (value, (weight, bias)) in row.iter_mut().zip(weight.iter().zip(bias)) {
                *value = (*value - mean) * factor * weight + bias;
            }
        },
    );
}

/// The exact GELU, with erfc from Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7.
pub fn gelu(row: &mut [f32]) {
    const TERMS: [f32; 5] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    vectorised(
        #[inline(always)]
        || {
            for value in row.iter_mut() {
                let z = value.abs() * std::f32::consts::FRAC_1_SQRT_2;
                let t = (1.0 + 0.327_591_1 * z).recip();
                let tail = 0.5 * TERMS.iter().fold(0.0, |sum, term| (sum + term) * t) * exp(-z * z);
                *value *= if *value < 0.0 { tail } else { 1.0 - tail };
            }
        },
    );
}

pub fn softmax(row: &mut [f32]) {
    vectorised(
        #[inline(always)]
        || {
            let most = greatest(row);
            for value in row.iter_mut() {
                *value = exp(*value - most);
            }
            let factor = sum(row, |value| value).recip();
            row.iter_mut().for_each(|value| *value *= factor);
        },
    );
}

/// Returns what it took from each logit.
pub fn log_softmax(row: &mut [f32]) -> f32 {
    vectorised(
        #[inline(always)]
        || {
            let most = greatest(row);
            let mut total = 0.0;
            // A vocabulary is too long to add up in single precision.
            for part in row.chunks(256) {
                let mut terms = [0.0; 256];
                for (term, value) in terms.iter_mut().zip(part) {
                    *term = exp(value - most);
                }
                total += f64::from(sum(&terms, |term| term));
            }
            let total = total.ln() as f32;
            row.iter_mut().for_each(|value| *value = *value - most - total);
            most + total
        },
    )
}

/// Normalises each row of `x`, which are as long as `weight`.
pub fn rms_norm(x: &[f32], weight: &[f32], epsilon: f32) -> Vec<f32> {
    let mut normed = x.to_vec();
    vectorised(
        #[inline(always)]
        || {
            for row in normed.chunks_exact_mut(weight.len()) {
                let factor =
                    (sum(row, |value| value * value) / row.len() as f32 + epsilon).sqrt().recip();
                row.iter_mut()
                    .zip(weight)
                    .for_each(|(value, weight)| *value = *value * factor * weight);
            }
        },
    );
    normed
}

/// `silu(gate) × up`.
pub fn swiglu(out: &mut [f32], gate: &[f32], up: &[f32]) {
    vectorised(
        #[inline(always)]
        || {
            for (out, (gate, up)) in out.iter_mut().zip(gate.iter().zip(up)) {
                *out = gate / (1.0 + exp(-gate)) * up;
            }
        },
    );
}

/// `gelu(gate) × up`, with the GELU that is approximated by tanh. That equals a sigmoid.
pub fn geglu(out: &mut [f32], gate: &[f32], up: &[f32]) {
    const TWICE_SQRT_2_OVER_PI: f32 = 1.595_769_2;
    vectorised(
        #[inline(always)]
        || {
            for (out, (gate, up)) in out.iter_mut().zip(gate.iter().zip(up)) {
                let inner = TWICE_SQRT_2_OVER_PI * (gate + 0.044_715 * gate * gate * gate);
                *out = gate / (1.0 + exp(-inner)) * up;
            }
        },
    );
}

/// Rotary positions, with each head split in halves, in place.
pub fn rotate(heads: &mut [f32], cos: &[f32], sin: &[f32]) {
    for head in heads.chunks_exact_mut(2 * cos.len()) {
        let (first, second) = head.split_at_mut(cos.len());
        for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cos.iter().zip(sin)) {
            (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
        }
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Tensor};
    use candle_nn::ops;

    use super::*;

    #[test]
    fn each_operation_agrees_with_candles() {
        for length in [1, 15, 16, 700] {
            let x: Vec<f32> =
                (0..length).map(|index| 45.0 * (index as f32 * 1.7 + 1.0).sin().powi(3)).collect();
            let tensor = Tensor::new(&x[..], &Device::Cpu).unwrap();
            let agrees = |operation: &dyn Fn(&mut Vec<f32>),
                          expected: candle_core::Result<Tensor>| {
                let mut row = x.clone();
                operation(&mut row);
                row.iter()
                    .zip(expected.unwrap().to_vec1::<f32>().unwrap())
                    .all(|(a, e)| (a - e).abs() <= 1e-6 + 1e-5 * e.abs())
            };

            assert!(agrees(&|row| softmax(row), ops::softmax(&tensor, 0)));
            assert!(agrees(&|row| gelu(row), tensor.gelu_erf()));
            let ones = tensor.ones_like().unwrap();
            assert!(agrees(
                &|row| layer_norm(row, &vec![1.0; length], &vec![1.0; length], 0.5),
                ops::layer_norm_slow(&tensor, &ones, &ones, 0.5)
            ));
            assert!(agrees(&|row| _ = log_softmax(row), ops::log_softmax(&tensor, 0)));
            assert!(agrees(
                &|row| swiglu(row, &x, &x),
                tensor.silu().and_then(|gate| gate * &tensor)
            ));
            assert!(agrees(&|row| geglu(row, &x, &vec![1.0; length]), tensor.gelu()));
            assert!(agrees(
                &|row| *row = rms_norm(&x, &x, 0.5),
                ops::rms_norm_slow(&tensor, &tensor, 0.5)
            ));
        }
    }
}
