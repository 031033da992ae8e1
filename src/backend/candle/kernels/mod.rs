//! The hand-written kernels: one float and one quantised matrix product, chosen at run time.
//! Start at [`Packed`]. A CPU without them, and any other kind of weight, uses candle's own.
//!
//! Weights are stored in *panels* of 16 or 32 rows, column by column, so that a product reads
//! them in one straight line and needs no sum across a vector. Each output is summed in the same
//! order whatever the number of threads or tokens, so those never change an answer.

mod activations;
mod isa;
mod layout;
pub mod parallel;
pub mod rows;
mod strassen;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering};

use bytemuck::{Pod, Zeroable};

use super::kind::Kind;
use activations::Form;
#[cfg(target_arch = "x86_64")]
use isa::InstructionSet;
pub use isa::Isa;
use layout::Layout;

/// Compiles `work`, which must be `#[inline(always)]` throughout, for the best vectors at hand.
#[inline(always)]
fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    match Isa::best() {
        #[cfg(target_arch = "x86_64")]
        Some(isa) => x86::with(isa, work),
        _ => work(),
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Asks for huge pages, since streaming through small ones is held up by looking up each.
fn zeroed_lines(count: usize) -> Vec<CacheLine> {
    const HUGE_PAGE: usize = 2 << 20;
    let mut lines: Vec<CacheLine> = Vec::with_capacity(count);
    let start = lines.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = (count * size_of::<CacheLine>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    #[cfg(target_os = "linux")]
    if length > 0 {
        // SAFETY: the range is within the allocation, and advice changes no content.
        unsafe { nix::libc::madvise(start.add(skipped).cast(), length, nix::libc::MADV_HUGEPAGE) };
    }
    lines.resize(count, CacheLine::zeroed());
    lines
}

/// The product for one kind of weight, on one instruction set.
#[derive(Clone, Copy)]
struct Kernel {
    /// The product's pointers must cover what its sizes say.
    multiply: unsafe fn(&Product),
    /// A quantised kind's kernel takes its activations in blocks, made for this.
    form: Option<Form>,
}

impl Kernel {
    #[cfg(target_arch = "x86_64")]
    fn find(isa: Isa, kind: Kind) -> Option<Self> {
        x86::kernel(isa, kind)
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn find(_: Isa, _: Kind) -> Option<Self> {
        None
    }
}

/// A matrix of `rows × columns` in panels.
pub struct Packed {
    isa: Isa,
    kind: Kind,
    kernel: Kernel,
    pub rows: usize,
    pub columns: usize,
    lines: Vec<CacheLine>,
}

/// One panel times some tokens: `y[token][row] = Σ x[token][column] · panel[row][column]`.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
struct Product {
    panel: *const u8,
    /// Columns, or for a quantised kind, the file's blocks.
    depth: usize,
    /// `f32`, or for a quantised kind, blocks of its [`Form`].
    x: *const u8,
    x_stride: usize,
    tokens: usize,
    y: *mut f32,
    y_stride: usize,
    /// The rows of the panel that exist in `y`.
    width: usize,
}

impl Packed {
    pub fn supports(isa: Isa, kind: Kind) -> bool {
        Kernel::find(isa, kind).is_some()
    }

    pub fn zeros(isa: Isa, kind: Kind, rows: usize, columns: usize) -> Self {
        assert!(columns.is_multiple_of(kind.block_size()));
        let kernel = Kernel::find(isa, kind).expect("the caller has asked `supports`");
        let bytes = rows.next_multiple_of(isa.panel()) * kind.row_bytes(columns);
        let lines = zeroed_lines(bytes.div_ceil(size_of::<CacheLine>()));
        Self { isa, kind, kernel, rows, columns, lines }
    }

    /// From rows as GGML lays them out.
    pub fn new(isa: Isa, kind: Kind, rows: usize, columns: usize, bytes: &[u8]) -> Self {
        let mut packed = Self::zeros(isa, kind, rows, columns);
        let layout = Layout::new(kind, isa.panel());
        let size = packed.panel_bytes();
        let panels = bytemuck::cast_slice_mut(&mut packed.lines).chunks_exact_mut(size);
        for (panel, rows) in panels.zip(bytes.chunks(size)) {
            for (lane, row) in rows.chunks_exact(kind.row_bytes(columns)).enumerate() {
                layout.write(row, panel, lane);
            }
        }
        packed
    }

    /// One row, as GGML lays it out.
    pub fn row(&self, row: usize) -> Vec<u8> {
        let panel = self.isa.panel();
        Layout::new(self.kind, panel).read(self.panel(row / panel), row % panel)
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
        let x = &x[..tokens * self.columns];
        let blocks = self.kernel.form.map(|form| form.quantize(x));
        let mut y = vec![0.0; tokens * self.rows];
        let shared = AtomicPtr::new(y.as_mut_ptr());
        let panels = self.rows.div_ceil(self.isa.panel());
        // Decoding is bound by memory, which is fastest read in long runs.
        let run = if tokens == 1 { panels.div_ceil(parallel::threads()).min(64) } else { 1 };
        let runs = panels.div_ceil(run);
        parallel::for_each(runs * tokens.div_ceil(TOKENS), |task| {
            let first = task / runs * TOKENS;
            let panel = task % runs * run;
            let input = match blocks.as_ref().zip(self.kernel.form) {
                Some((words, form)) => {
                    words[form.words_for(first * self.columns)..].as_ptr().cast()
                }
                None => x[first * self.columns..].as_ptr().cast(),
            };
            // SAFETY: `input` has the tokens from `first` on, in the form that this kind takes.
            // Each task writes its own rows of its own tokens, all within `y`.
            unsafe {
                let output = shared.load(Ordering::Relaxed).add(first * self.rows);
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
        assert!(!self.kind.is_quantised() && rows <= self.rows && columns <= self.columns);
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
        let size = self.isa.panel();
        let x_stride = match self.kernel.form {
            Some(form) => form.words_for(columns) * size_of::<i32>(),
            None => columns * size_of::<f32>(),
        };
        for index in panels {
            let product = Product {
                panel: self.panel(index).as_ptr(),
                depth: columns / self.kind.block_size(),
                x,
                x_stride,
                tokens,
                y: y.wrapping_add(index * size),
                y_stride: rows,
                width: size.min(rows - index * size),
            };
            // SAFETY: the caller vouches for `x` and `y`, and the panel is whole. The kernel was
            // found with an `Isa`, so this CPU can run it.
            unsafe { (self.kernel.multiply)(&product) };
        }
    }

    fn panel(&self, index: usize) -> &[u8] {
        &bytemuck::cast_slice(&self.lines)[index * self.panel_bytes()..][..self.panel_bytes()]
    }

    fn panel_bytes(&self) -> usize {
        self.isa.panel() * self.kind.row_bytes(self.columns)
    }
}

#[cfg(test)]
mod tests;
