//! One level of Strassen's method over the float kernel: seven half-size products in place of
//! eight. With many tokens that kernel is near the CPU's peak, so only less arithmetic is faster.
//!
//! Strassen, "Gaussian elimination is not optimal", Numerische Mathematik 13 (1969).

use super::{Kind, Packed, parallel, vectorised};

/// Tokens that are taken together: enough to pay for summing the weights, and few enough for
/// their own sums to stay in the last cache.
const TOKENS: usize = 384;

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
        let (mut y, each) = (
            vec![0.0; tokens * self.rows],
            tokens.div_ceil(tokens.div_ceil(TOKENS)).next_multiple_of(12),
        );
        for (x, y) in x.chunks(each * self.columns).zip(y.chunks_mut(each * self.rows)) {
            let (depth, half) = (self.columns / 2, (x.len() / self.columns).div_ceil(2));
            let silence = vec![0.0; depth];
            let quarter = |which: usize, token: usize| {
                let start = (which / 2 * half + token) * self.columns + which % 2 * depth;
                x.get(start..start + depth).unwrap_or(&silence)
            };
            let sums = PRODUCTS.map(|((one, other, sign), ..)| {
                let mut sum = vec![0.0; half * depth];
                parallel::rows(&mut sum, depth, |token, row| {
                    combine(row, quarter(one, token), quarter(other, token), sign)
                });
                sum
            });
            let results =
                parallel::map(self.rows / panel / 2, |pair| self.pair_of_panels(pair, &sums));
            parallel::rows(y, self.rows, |token, row| {
                for (index, slot) in row.chunks_exact_mut(panel).enumerate() {
                    let quarter = token / half * 2 + index % 2;
                    slot.copy_from_slice(
                        &results[index / 2][(quarter * half + token % half) * panel..][..panel],
                    );
                }
            });
        }
        y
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
            combine(
                bytemuck::cast_slice_mut(&mut weights.lines),
                quarter(one),
                quarter(other),
                sign,
            );
            weights.apply_corner(x, panel, depth, &mut product);
            for (quarter, sign) in
                result.chunks_exact_mut(product.len()).zip(signs).filter(|(_, sign)| *sign != 0.0)
            {
                quarter.iter_mut().zip(&product).for_each(|(value, term)| *value += sign * term);
            }
        }
        result
    }
}

fn combine(sum: &mut [f32], one: &[f32], other: &[f32], sign: f32) {
    vectorised(
        #[inline(always)]
        || {
            sum.iter_mut()
                .zip(one.iter().zip(other))
                .for_each(|(sum, (one, other))| *sum = one + sign * other)
        },
    );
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
        for tokens in [96, 97, 385, 775] {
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
