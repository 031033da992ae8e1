//! The hand-written kernels: one float and one quantised matrix product, chosen at run time.
//! Start at [`Packed`]. A CPU without them, and any other kind of weight, uses candle's own.
//!
//! Weights are stored in *panels* of 16 or 32 rows, column by column, so that a product reads
//! them in one straight line and needs no sum across a vector. Each output is summed in the same
//! order whatever the number of threads or tokens, so those never change an answer.

mod isa;
pub mod parallel;
pub mod rows;
mod strassen;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use candle_core::quantized::GgmlDType as Kind;

use isa::InstructionSet;
pub use isa::Isa;

/// Weights that share a scale in `Q8_0` and `Q4_0`.
const BLOCK: usize = 32;

/// Compiles `work`, which must be `#[inline(always)]` throughout, for the best vectors at hand.
#[inline(always)]
fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    match Isa::best() {
        #[cfg(target_arch = "x86_64")]
        Some(isa) => x86::with(isa, work),
        _ => work(),
    }
}

/// Has the allocator keep what is freed. Otherwise each large activation is mapped afresh, and
/// its page faults cost a twentieth of a speech model's time.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in
        [(nix::libc::M_MMAP_THRESHOLD, 32 << 20), (nix::libc::M_TRIM_THRESHOLD, 256 << 20)]
    {
        // SAFETY: it takes two integers, and no other thread is allocating yet.
        unsafe { nix::libc::mallopt(setting, bytes) };
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// 32 activations as 8-bit integers.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Block {
    values: [i8; BLOCK],
    scale: f32,
    /// Lets a kernel take an offset in the weights back out.
    sum: i32,
}

/// A matrix of `rows × columns` in panels.
pub struct Packed {
    isa: Isa,
    kind: Kind,
    pub rows: usize,
    pub columns: usize,
    lines: Vec<CacheLine>,
}

/// One panel times some tokens: `y[token][row] = Σ x[token][column] · panel[row][column]`.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
struct Product {
    kind: Kind,
    panel: *const u8,
    /// Columns, or for a quantised kind, blocks.
    depth: usize,
    /// `f32`, or for a quantised kind, [`Block`].
    x: *const u8,
    x_stride: usize,
    tokens: usize,
    y: *mut f32,
    y_stride: usize,
    /// The rows of the panel that exist in `y`.
    width: usize,
}

impl Packed {
    pub fn supports(kind: Kind) -> bool {
        matches!(kind, Kind::F32 | Kind::F16 | Kind::BF16 | Kind::Q8_0 | Kind::Q4_0)
    }

    pub fn zeros(isa: Isa, kind: Kind, rows: usize, columns: usize) -> Self {
        assert!(Self::supports(kind) && columns.is_multiple_of(kind.block_size()));
        let mut packed = Self { isa, kind, rows, columns, lines: Vec::new() };
        packed.lines = vec![
            CacheLine::zeroed();
            (rows.div_ceil(isa.panel()) * packed.panel_bytes()).div_ceil(64)
        ];
        packed
    }

    /// From rows as GGML lays them out.
    pub fn new(isa: Isa, kind: Kind, rows: usize, columns: usize, bytes: &[u8]) -> Self {
        let mut packed = Self::zeros(isa, kind, rows, columns);
        let row_bytes = packed.panel_bytes() / isa.panel();
        for (row, source) in bytes.chunks_exact(row_bytes).enumerate() {
            let (places, flip) = (packed.places(row), packed.flip());
            let target: &mut [u8] = bytemuck::cast_slice_mut(&mut packed.lines);
            places.each(|from, to, length| match length {
                4 => target[to..to + 4].copy_from_slice(
                    &(u32::from_ne_bytes(*source[from..].first_chunk().unwrap_or(&[0; 4])) ^ flip)
                        .to_ne_bytes(),
                ),
                _ => target[to..to + 2].copy_from_slice(&source[from..from + 2]),
            });
        }
        packed
    }

    /// One row, as GGML lays it out.
    pub fn row(&self, row: usize) -> Vec<u8> {
        let source: &[u8] = bytemuck::cast_slice(&self.lines);
        let mut bytes = Vec::new();
        self.places(row).each(|_, at, length| {
            let flip = if length == 4 { self.flip() as u8 } else { 0 };
            bytes.extend(source[at..at + length].iter().map(|byte| byte ^ flip));
        });
        bytes
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Writes one row of an `F32` matrix.
    pub fn set_row(&mut self, row: usize, values: &[f32]) {
        let panel = self.isa.panel();
        let floats: &mut [f32] = bytemuck::cast_slice_mut(&mut self.lines);
        let slots =
            floats[row / panel * panel * self.columns + row % panel..].iter_mut().step_by(panel);
        slots.zip(values).for_each(|(slot, value)| *slot = *value);
    }

    /// Writes one column of an `F32` matrix.
    pub fn set_column(&mut self, column: usize, values: &[f32]) {
        let panel = self.isa.panel();
        let floats: &mut [f32] = bytemuck::cast_slice_mut(&mut self.lines);
        for (index, part) in values.chunks(panel).enumerate() {
            floats[(index * self.columns + column) * panel..][..part.len()].copy_from_slice(part);
        }
    }

    /// `x · selfᵀ` for `x` of `tokens × columns`, on all threads.
    pub fn apply(&self, x: &[f32]) -> Vec<f32> {
        /// Tokens that meet a panel while it is in the cache, and are still there for the next.
        const TOKENS: usize = 192;
        let tokens = x.len() / self.columns;
        let blocks = if self.kind.block_size() == BLOCK {
            quantize(&x[..tokens * self.columns])
        } else {
            Vec::new()
        };
        let mut y = vec![0.0; tokens * self.rows];
        let shared = std::sync::atomic::AtomicPtr::new(y.as_mut_ptr());
        let panels = self.rows.div_ceil(self.isa.panel());
        // Decoding is bound by memory, which is fastest read in long runs.
        let run = if tokens == 1 { panels.div_ceil(parallel::threads()).min(64) } else { 1 };
        let runs = panels.div_ceil(run);
        parallel::for_each(runs * tokens.div_ceil(TOKENS), |task| {
            let (first, panel) = (task / runs * TOKENS, task % runs * run);
            let input = if blocks.is_empty() {
                x[first * self.columns..].as_ptr().cast()
            } else {
                blocks[first * self.columns / BLOCK..].as_ptr().cast()
            };
            // SAFETY: `input` has the tokens from `first` on, in the form that this kind takes.
            // Each task writes its own rows of its own tokens, all within `y`.
            unsafe {
                let output =
                    shared.load(std::sync::atomic::Ordering::Relaxed).add(first * self.rows);
                self.multiply(
                    panel..panels.min(panel + run),
                    [self.rows, self.columns],
                    input,
                    TOKENS.min(tokens - first),
                    output,
                );
            }
        });
        y
    }

    /// `x · selfᵀ` with only the first `rows` and `columns` of a float matrix, on this thread.
    pub fn apply_corner(&self, x: &[f32], rows: usize, columns: usize, y: &mut Vec<f32>) {
        assert!(self.kind.block_size() == 1 && rows <= self.rows && columns <= self.columns);
        let tokens = x.len() / columns;
        y.resize(tokens * rows, 0.0);
        // SAFETY: `x` has `tokens × columns` floats, and `y` room for `tokens × rows`.
        unsafe {
            self.multiply(
                0..rows.div_ceil(self.isa.panel()),
                [rows, columns],
                x.as_ptr().cast(),
                tokens,
                y.as_mut_ptr(),
            )
        }
    }

    /// # Safety
    /// `x` must hold `tokens × columns` values in the form of [`Product::x`]. `y` must hold
    /// `tokens × rows`, of which no other thread may touch these panels' rows.
    unsafe fn multiply(
        &self,
        panels: Range<usize>,
        [rows, columns]: [usize; 2],
        x: *const u8,
        tokens: usize,
        y: *mut f32,
    ) {
        let (size, depth) = (self.isa.panel(), columns / self.kind.block_size());
        let x_stride =
            depth * if self.kind.block_size() == 1 { size_of::<f32>() } else { size_of::<Block>() };
        let bytes: &[u8] = bytemuck::cast_slice(&self.lines);
        for index in panels {
            let (panel, width) =
                (bytes[index * self.panel_bytes()..].as_ptr(), size.min(rows - index * size));
            let product = Product {
                kind: self.kind,
                panel,
                depth,
                x,
                x_stride,
                tokens,
                y: y.wrapping_add(index * size),
                y_stride: rows,
                width,
            };
            cfg_select! {
                // SAFETY: the caller vouches for `x` and `y`, and the panel is whole.
                target_arch = "x86_64" => unsafe { x86::multiply(self.isa, &product) },
                _ => unreachable!("no kernel takes {} tokens here", product.tokens),
            }
        }
    }

    fn panel_bytes(&self) -> usize {
        self.isa.panel() * self.columns / self.kind.block_size() * self.kind.type_size()
    }

    /// VNNI multiplies unsigned by signed bytes, so there 8-bit weights are stored plus 128.
    fn flip(&self) -> u32 {
        let is_vnni = self.isa.instruction_set() == InstructionSet::Avx512Vnni;
        if is_vnni && self.kind == Kind::Q8_0 { 0x8080_8080 } else { 0 }
    }

    fn places(&self, row: usize) -> Places {
        let panel = self.isa.panel();
        Places {
            kind: self.kind,
            columns: self.columns,
            panel,
            start: row / panel * self.panel_bytes(),
            lane: row % panel,
        }
    }
}

/// Where one row's pieces lie in its panel.
///
/// A row is a run of pieces: a float each, or per block a two-byte scale and then four bytes at
/// a time. A panel has the first piece of each of its rows, then the second of each, and so on.
struct Places {
    kind: Kind,
    columns: usize,
    panel: usize,
    start: usize,
    lane: usize,
}

impl Places {
    /// Calls `visit` with each piece's offset in the row, its offset in the matrix, and its length.
    fn each(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let size = self.kind.type_size();
        let mut piece = |from: usize, length: usize| {
            visit(from, self.start + from * self.panel + self.lane * length, length)
        };
        for unit in (0..self.columns / self.kind.block_size()).map(|unit| unit * size) {
            if self.kind.block_size() == 1 {
                piece(unit, size);
            } else {
                piece(unit, 2);
                (unit + 2..unit + size).step_by(4).for_each(|from| piece(from, 4));
            }
        }
    }
}

/// Rounds activations as GGML does: per block, the largest becomes ±127.
fn quantize(x: &[f32]) -> Vec<Block> {
    let mut blocks = vec![Block::default(); x.len() / BLOCK];
    parallel::chunks(&mut blocks, 512, |first, blocks| {
        vectorised(
            #[inline(always)]
            || {
                for (block, x) in blocks.iter_mut().zip(x[first * BLOCK..].as_chunks::<BLOCK>().0) {
                    // As integers, magnitudes order alike, and NaN is the largest: it is passed on.
                    let largest = f32::from_bits(
                        x.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0),
                    );
                    let factor = if largest > 1e-30 { 127.0 / largest } else { 0.0 };
                    for (value, x) in block.values.iter_mut().zip(x) {
                        *value = (x * factor + rows::ROUNDER).to_bits() as i8;
                    }
                    (block.scale, block.sum) =
                        (largest / 127.0, block.values.iter().map(|&value| i32::from(value)).sum());
                }
            },
        );
    });
    blocks
}

#[cfg(test)]
mod tests {
    use candle_core::quantized::QTensor;
    use candle_core::{Device, Tensor};
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_kernel_agrees_with_candles_product_at_any_size() {
        use candle_core::Module;
        let mut rng = ChaCha8Rng::seed_from_u64(7);
        for set in [InstructionSet::Avx2, InstructionSet::Avx512Vnni] {
            if Isa::available().iter().any(|isa| isa.instruction_set() == set) {
                continue;
            }
            std::io::Write::write_all(
                &mut std::io::stderr(),
                format!("NOT RUN: this CPU lacks {set:?}\n").as_bytes(),
            )
            .unwrap();
        }
        for kind in [Kind::F32, Kind::F16, Kind::BF16, Kind::Q8_0, Kind::Q4_0].repeat(12) {
            let (rows, tokens) = (
                rng.random_range(1..100),
                [1, rng.random_range(2..20), 200][rng.random_range(0..3)],
            );
            let columns =
                kind.block_size() * rng.random_range(1..7) * [1, 13][rng.random_range(0..2)];
            let mut random = |height: usize| {
                Tensor::from_iter(
                    (0..height * columns).map(|_| rng.random_range(-1.0..1.0_f32)),
                    &Device::Cpu,
                )
                .unwrap()
                .reshape((height, columns))
                .unwrap()
            };
            let (weights, x) = (QTensor::quantize(&random(rows), kind).unwrap(), random(tokens));
            let bytes = weights.data().unwrap().into_owned();
            let flat = |tensor: &Tensor| tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap();
            let expected = match kind.block_size() {
                1 => x.matmul(&weights.dequantize(&Device::Cpu).unwrap().t().unwrap()),
                _ => candle_core::quantized::QMatMul::from_qtensor(weights).unwrap().forward(&x),
            };
            // candle rounds the activations' scales to f16, and we do not.
            let allowed =
                if kind.block_size() == 1 { 1e-5 } else { 1e-3 * (columns as f32).sqrt() };

            for isa in Isa::available() {
                let packed = Packed::new(isa, kind, rows, columns, &bytes);
                let (expected, actual) =
                    (flat(expected.as_ref().unwrap()), packed.apply(&flat(&x)));

                assert_eq!((0..rows).flat_map(|row| packed.row(row)).collect::<Vec<_>>(), bytes);
                assert!(
                    actual.len() == expected.len()
                        && actual.iter().zip(expected).all(|(a, e)| (a - e).abs() <= allowed),
                    "{isa:?} {kind:?} {rows}×{columns}×{tokens}"
                );
            }
        }
    }
}
