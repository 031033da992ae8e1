//! One level of Strassen's method over the float kernel: seven half-size products in place of
//! eight. With many tokens that kernel is near the CPU's peak, so only less arithmetic is faster.
//!
//! Strassen, "Gaussian elimination is not optimal", Numerische Mathematik 13 (1969).

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::{Kind, Packed, parallel, vectorised};

/// Activations that are taken together: enough to pay for summing the weights, and few enough
/// for their own sums to stay in the last cache.
const ACTIVATIONS: usize = 2 << 20;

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
        let (tokens, panel) = (x.len() / self.columns, self.isa.panel());
        let fits = self.kind == Kind::F32
            && self.columns.is_multiple_of(2)
            && self.rows.is_multiple_of(2 * panel);
        if !fits || self.columns < 256 || tokens < 96 {
            return self.apply(x);
        }
        let each = tokens.div_ceil(x.len().div_ceil(ACTIVATIONS)).next_multiple_of(12);
        let mut y: Vec<f32> = Vec::with_capacity(tokens * self.rows);
        let shared = AtomicPtr::new(y.as_mut_ptr());
        for (x, first) in
            x[..tokens * self.columns].chunks(each * self.columns).zip((0..).step_by(each))
        {
            let (sums, count) = (self.sums(x), x.len() / self.columns);
            parallel::for_each(self.rows / panel / 2, |pair| {
                let (result, half) = (self.pair_of_panels(pair, &sums), count.div_ceil(2));
                for (token, side) in (0..count).flat_map(|token| [(token, 0), (token, 1)]) {
                    let values = &result
                        [((token / half * 2 + side) * half + token % half) * panel..][..panel];
                    let at = (first + token) * self.rows + (2 * pair + side) * panel;
                    for (index, eight) in values.as_chunks::<8>().0.iter().enumerate() {
                        // SAFETY: this is within `y`, and no other task has these panels.
                        unsafe {
                            shared
                                .load(Relaxed)
                                .add(at + 8 * index)
                                .cast::<[f32; 8]>()
                                .write(*eight)
                        };
                    }
                }
            });
        }
        // SAFETY: every panel of every token has been written.
        unsafe { y.set_len(tokens * self.rows) };
        y
    }

    /// The activations of each product. An odd token is paired with zeros.
    fn sums(&self, x: &[f32]) -> [Vec<f32>; 7] {
        let (depth, half) = (self.columns / 2, (x.len() / self.columns).div_ceil(2));
        let zeros = vec![0.0; depth];
        let quarter = |which: usize, token: usize| {
            let start = (which / 2 * half + token) * self.columns + which % 2 * depth;
            x.get(start..start + depth).unwrap_or(&zeros)
        };
        PRODUCTS.map(|((one, other, sign), ..)| {
            let mut sum = Vec::with_capacity(half * depth);
            parallel::rows(&mut sum.spare_capacity_mut()[..half * depth], depth, |token, row| {
                let terms = quarter(one, token).iter().zip(quarter(other, token));
                vectorised(
                    #[inline(always)]
                    || {
                        row.iter_mut().zip(terms).for_each(|(sum, (one, other))| {
                            *sum = MaybeUninit::new(one + sign * other)
                        })
                    },
                );
            });
            // SAFETY: each row has been written, from quarters that are as long as it is.
            unsafe { sum.set_len(half * depth) };
            sum
        })
    }

    /// The four quarters of the result that two neighbouring panels give.
    fn pair_of_panels(&self, pair: usize, activations: &[Vec<f32>; 7]) -> Vec<f32> {
        let (panel, depth) = (self.isa.panel(), self.columns / 2);
        let floats: &[f32] = bytemuck::cast_slice(&self.lines);
        let quarter = |which: usize| {
            &floats[(4 * pair + which % 2 * 2 + which / 2) * panel * depth..][..panel * depth]
        };
        let (mut weights, mut product) =
            (Self::zeros(self.isa, Kind::F32, panel, depth), Vec::new());
        let mut result = vec![0.0; 4 * activations[0].len() / depth * panel];
        for ((_, (one, other, sign), signs), x) in PRODUCTS.into_iter().zip(activations) {
            let (sum, terms) = (
                bytemuck::cast_slice_mut::<_, f32>(&mut weights.lines),
                quarter(one).iter().zip(quarter(other)),
            );
            vectorised(
                #[inline(always)]
                || {
                    sum.iter_mut()
                        .zip(terms)
                        .for_each(|(sum, (one, other))| *sum = one + sign * other)
                },
            );
            weights.apply_corner(x, panel, depth, &mut product);
            for (quarter, sign) in
                result.chunks_exact_mut(product.len()).zip(signs).filter(|(_, sign)| *sign != 0.0)
            {
                vectorised(
                    #[inline(always)]
                    || {
                        quarter
                            .iter_mut()
                            .zip(&product)
                            .for_each(|(value, term)| *value += sign * term)
                    },
                );
            }
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Tensor};

    use super::super::Isa;
    use super::*;

    #[test]
    fn it_agrees_with_candles_product_for_odd_and_even_numbers_of_tokens() {
        let waves = |rows: usize, rate: f32| {
            Tensor::from_iter((0..rows * 258).map(|at| (at as f32 * rate).sin()), &Device::Cpu)?
                .reshape((rows, 258))
        };
        let flat = |tensor: &Tensor| tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap();
        for tokens in [96, 97, 385, 8191] {
            let (weights, x) = (waves(128, 0.37).unwrap(), waves(tokens, 1.91).unwrap());
            let expected = flat(&x.matmul(&weights.t().unwrap()).unwrap());

            for isa in Isa::available() {
                let actual =
                    Packed::new(isa, Kind::F32, 128, 258, bytemuck::cast_slice(&flat(&weights)))
                        .apply_many(&flat(&x));
                assert!(
                    actual.len() == expected.len()
                        && actual.iter().zip(&expected).all(|(a, e)| (a - e).abs() < 1e-4)
                );
            }
        }
    }
}
