//! One level of Strassen's method over the float kernel: seven half-size products in place of
//! eight. With many tokens that kernel is near the CPU's peak, so only less arithmetic is faster.
//! On Zen 3 it gains 1 to 8 % at the sizes of the speech models.
//!
//! Strassen, "Gaussian elimination is not optimal", Numerische Mathematik 13 (1969).

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::{Kind, Packed, parallel, vectorised};

/// Activations that are taken together: enough to pay for summing the weights, and few enough
/// for their own sums to stay in the last cache.
const ACTIVATIONS: usize = 2 << 20;

/// Below either size, the sums cost more than the product that they save.
const FEWEST_COLUMNS: usize = 256;
const FEWEST_TOKENS: usize = 96;

/// A quarter, plus another times a sign. Quarters count across, then down.
type Sum = (usize, usize, f32);

/// Each product: its sum of activations, its sum of weights, and its sign in each quarter of
/// the result.
const PRODUCTS: [(Sum, Sum, [f32; 4]); 7] = [
    ((0, 3, 1.0), (0, 3, 1.0), [1.0, 0.0, 0.0, 1.0]),
    ((2, 3, 1.0), (0, 0, 0.0), [0.0, 0.0, 1.0, -1.0]),
    ((0, 0, 0.0), (1, 3, -1.0), [0.0, 1.0, 0.0, 1.0]),
    ((3, 3, 0.0), (2, 0, -1.0), [1.0, 0.0, 1.0, 0.0]),
    ((0, 1, 1.0), (3, 3, 0.0), [-1.0, 1.0, 0.0, 0.0]),
    ((2, 0, -1.0), (0, 1, 1.0), [0.0, 0.0, 0.0, 1.0]),
    ((1, 3, -1.0), (2, 3, 1.0), [1.0, 0.0, 0.0, 0.0]),
];

impl Packed {
    /// Like [`Self::apply`], but a token's rounding depends on the others. It still does not
    /// depend on the number of threads.
    pub fn apply_many(&self, x: &[f32]) -> Vec<f32> {
        let tokens = x.len() / self.columns;
        let can_be_quartered = self.kind == Kind::F32
            && self.columns.is_multiple_of(2)
            && self.rows.is_multiple_of(2 * self.isa.panel());
        if !can_be_quartered || self.columns < FEWEST_COLUMNS || tokens < FEWEST_TOKENS {
            return self.apply(x);
        }
        let batches = x.len().div_ceil(ACTIVATIONS);
        let batch_tokens = tokens.div_ceil(batches).next_multiple_of(12);
        let mut y: Vec<f32> = Vec::with_capacity(tokens * self.rows);
        let inputs = x[..tokens * self.columns].chunks(batch_tokens * self.columns);
        let outputs = y.spare_capacity_mut().chunks_mut(batch_tokens * self.rows);
        for (input, output) in inputs.zip(outputs) {
            self.apply_to_batch(input, output);
        }
        // SAFETY: every panel of every token has been written.
        unsafe { y.set_len(tokens * self.rows) };
        y
    }

    /// Writes each token's whole row of `y`. A task is two neighbouring panels.
    fn apply_to_batch(&self, x: &[f32], y: &mut [MaybeUninit<f32>]) {
        let panel = self.isa.panel();
        let tokens = x.len() / self.columns;
        let half = tokens.div_ceil(2);
        assert!(y.len() >= tokens * self.rows);
        let shared = AtomicPtr::new(y.as_mut_ptr());
        let activations = self.sums_of_activations(x);
        parallel::for_each(self.rows / panel / 2, |pair| {
            let quarters = self.pair_of_panels(pair, &activations);
            for token in 0..tokens {
                for side in 0..2 {
                    let quarter = token / half * 2 + side;
                    let values = &quarters[(quarter * half + token % half) * panel..][..panel];
                    let start = token * self.rows + (2 * pair + side) * panel;
                    let target = shared.load(Relaxed).wrapping_add(start).cast::<[f32; 8]>();
                    // Copies of a fixed size are made in place, with no call.
                    for (index, eight) in values.as_chunks().0.iter().enumerate() {
                        // SAFETY: this is within `y`, and no other task has these panels.
                        unsafe { target.add(index).write(*eight) };
                    }
                }
            }
        });
    }

    /// The activations of each product. An odd token is paired with zeros.
    fn sums_of_activations(&self, x: &[f32]) -> [Vec<f32>; 7] {
        let depth = self.columns / 2;
        let half = (x.len() / self.columns).div_ceil(2);
        let zeros = vec![0.0; depth];
        let quarter = |which: usize, token: usize| {
            let start = (which / 2 * half + token) * self.columns + which % 2 * depth;
            x.get(start..start + depth).unwrap_or(&zeros)
        };
        PRODUCTS.map(|((one, other, sign), ..)| {
            let mut sum = Vec::with_capacity(half * depth);
            parallel::rows(&mut sum.spare_capacity_mut()[..half * depth], depth, |token, row| {
                write_sum(row, [quarter(one, token), quarter(other, token)], sign);
            });
            // SAFETY: each row has been written, from quarters that are as long as it is.
            unsafe { sum.set_len(half * depth) };
            sum
        })
    }

    /// The four quarters of the result that two neighbouring panels give.
    fn pair_of_panels(&self, pair: usize, activations: &[Vec<f32>; 7]) -> Vec<f32> {
        let panel = self.isa.panel();
        let depth = self.columns / 2;
        let floats: &[f32] = bytemuck::cast_slice(&self.lines);
        let quarter = |which: usize| {
            let place = 4 * pair + which % 2 * 2 + which / 2;
            &floats[place * panel * depth..][..panel * depth]
        };
        let mut weights = Self::zeros(self.isa, Kind::F32, panel, depth);
        let mut product = Vec::new();
        let mut result = vec![0.0; 4 * activations[0].len() / depth * panel];
        for ((_, (one, other, sign), signs), x) in PRODUCTS.into_iter().zip(activations) {
            let sum: &mut [f32] = bytemuck::cast_slice_mut(&mut weights.lines);
            write_sum(sum, [quarter(one), quarter(other)], sign);
            weights.apply_corner(x, panel, depth, &mut product);
            for (quarter, sign) in result.chunks_exact_mut(product.len()).zip(signs) {
                if sign != 0.0 {
                    add_signed(quarter, &product, sign);
                }
            }
        }
        result
    }
}

/// Where a float can be written, whether or not it holds one yet.
trait Slot {
    fn set(&mut self, value: f32);
}

impl Slot for f32 {
    #[inline(always)]
    fn set(&mut self, value: f32) {
        *self = value;
    }
}

impl Slot for MaybeUninit<f32> {
    #[inline(always)]
    fn set(&mut self, value: f32) {
        self.write(value);
    }
}

/// Writes `one + sign × other`.
fn write_sum(sum: &mut [impl Slot], [one, other]: [&[f32]; 2], sign: f32) {
    vectorised(
        #[inline(always)]
        || {
            for (slot, (one, other)) in sum.iter_mut().zip(one.iter().zip(other)) {
                slot.set(one + sign * other);
            }
        },
    );
}

/// Adds `sign × terms`.
fn add_signed(sum: &mut [f32], terms: &[f32], sign: f32) {
    vectorised(
        #[inline(always)]
        || {
            for (value, term) in sum.iter_mut().zip(terms) {
                *value += sign * term;
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Tensor};

    use super::super::Isa;
    use super::*;

    fn waves(rows: usize, rate: f32) -> Tensor {
        let values = (0..rows * 258).map(|at| (at as f32 * rate).sin());
        Tensor::from_iter(values, &Device::Cpu).unwrap().reshape((rows, 258)).unwrap()
    }

    fn flat(tensor: &Tensor) -> Vec<f32> {
        tensor.flatten_all().unwrap().to_vec1().unwrap()
    }

    #[test]
    fn it_agrees_with_candles_product_for_odd_and_even_numbers_of_tokens() {
        let weights = waves(128, 0.37);
        let floats = flat(&weights);
        for tokens in [96, 97, 385, 8191] {
            let x = waves(tokens, 1.91);
            let expected = flat(&x.matmul(&weights.t().unwrap()).unwrap());

            for isa in Isa::available() {
                let packed = Packed::new(isa, Kind::F32, 128, 258, bytemuck::cast_slice(&floats));
                let actual = packed.apply_many(&flat(&x));
                assert_eq!(actual.len(), expected.len());
                assert!(actual.iter().zip(&expected).all(|(own, its)| (own - its).abs() < 1e-4));
            }
        }
    }
}
