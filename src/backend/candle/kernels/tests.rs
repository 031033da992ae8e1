use std::io::Write;

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::backend::candle::matrix::{Raw, in_candle};

const KINDS: [Kind; 12] = [
    Kind::F32,
    Kind::F16,
    Kind::BF16,
    Kind::Q4_0,
    Kind::Q4_1,
    Kind::Q5_0,
    Kind::Q5_1,
    Kind::Q8_0,
    Kind::Q4_K,
    Kind::Q5_K,
    Kind::Q6_K,
    Kind::IQ4_NL,
];

/// Weights whose blocks differ in size and in mean, so that every scale and minimum matters.
fn weights(rng: &mut ChaCha8Rng, kind: Kind, rows: usize, columns: usize) -> Raw {
    let mut values = Vec::new();
    while values.len() < rows * columns {
        let spread = rng.random_range(0.05..1.0_f32);
        let mean = rng.random_range(-0.5..0.5);
        values.extend((0..16).map(|_| mean + rng.random_range(-spread..spread)));
    }
    let values =
        Tensor::from_slice(&values[..rows * columns], (rows, columns), &Device::Cpu).unwrap();
    // Any `Q4_0` block is also one of `IQ4_NL`, with other values.
    let made_as = if kind == Kind::IQ4_NL { Kind::Q4_0 } else { kind };
    let blocks = QTensor::quantize(&values, in_candle(made_as)).unwrap();
    Raw { kind, rows, columns, bytes: blocks.data().unwrap().into_owned() }
}

/// Activations that lose nothing in 8 bits. Some units have only the largest, to overflow a sum.
fn activations(rng: &mut ChaCha8Rng, count: usize, unit: usize) -> Vec<f32> {
    let mut values = Vec::new();
    while values.len() < count {
        let scale = 0.5_f32.powi(rng.random_range(6..10));
        let least = [-127, 127][usize::from(rng.random_bool(0.2))];
        values.push(127.0 * scale);
        values.extend((1..unit).map(|_| rng.random_range(least..=127) as f32 * scale));
    }
    values.truncate(count);
    values
}

#[test]
fn every_kernel_gives_the_product_of_the_weights_that_candle_dequantises() {
    for set in [InstructionSet::Avx2, InstructionSet::Avx512Vnni] {
        if Isa::available().iter().all(|isa| isa.instruction_set() != set) {
            writeln!(std::io::stderr(), "NOT RUN: this CPU lacks {set:?}").unwrap();
        }
    }
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    for (kind, round) in itertools::iproduct!(KINDS, 0..9) {
        let rows = rng.random_range(1..70);
        let columns =
            kind.block_size() * rng.random_range(1..5) * if kind.is_quantised() { 1 } else { 13 };
        let tokens = [1, rng.random_range(2..20), 200][round % 3];
        let raw = weights(&mut rng, kind, rows, columns);
        let x = activations(&mut rng, tokens * columns, kind.block_size().max(32));
        let floats = raw.floats().unwrap();

        for isa in Isa::available() {
            let case = format!("{isa:?} {kind:?} {rows}×{columns}×{tokens}");
            let packed = Packed::new(isa, kind, rows, columns, &raw.bytes);
            let actual = packed.apply(&x);

            assert_eq!((0..rows).flat_map(|row| packed.row(row)).collect::<Vec<_>>(), raw.bytes);
            assert_eq!(actual.len(), tokens * rows, "{case}");
            assert_eq!(actual[..rows], packed.apply(&x[..columns]), "one token alone: {case}");
            let pairs = itertools::iproduct!(x.chunks(columns), floats.chunks(columns));
            for (actual, (x, row)) in actual.into_iter().zip(pairs) {
                let terms = x.iter().zip(row).map(|(x, weight)| f64::from(x * weight));
                let allowed = 1e-5 * terms.clone().map(f64::abs).sum::<f64>();
                assert!((f64::from(actual) - terms.sum::<f64>()).abs() <= allowed, "{case}");
            }
        }
    }
}
