//! Which of the kernels this CPU can run. Start at [`Isa`].
//!
//! This is a module of its own so that not even the kernels can make an `Isa`.

use std::sync::LazyLock;

/// The instruction sets that have kernels. Naming one does not show that the CPU has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum InstructionSet {
    /// AVX2, with FMA and F16C.
    Avx2,
    /// All of those, and AVX-512 F, BW and VNNI.
    Avx512Vnni,
}

/// Proof that this CPU has an instruction set, which is what makes calling its kernels sound.
/// Only detection makes one.
#[derive(Clone, Copy, Debug)]
pub struct Isa(InstructionSet);

impl Isa {
    /// The best that this CPU has. `RUNNER_KERNELS=avx2` or `=candle` asks for less.
    pub fn best() -> Option<Self> {
        static BEST: LazyLock<Option<Isa>> =
            LazyLock::new(|| match std::env::var("RUNNER_KERNELS").as_deref() {
                Ok("candle") => None,
                Ok("avx2") => Isa::available().first().copied(),
                _ => Isa::available().last().copied(),
            });
        *BEST
    }

    /// Detects all that this CPU has, from the least to the best.
    pub(super) fn available() -> Vec<Self> {
        let detected =
            [(InstructionSet::Avx2, has_avx2()), (InstructionSet::Avx512Vnni, has_avx512())];
        detected.into_iter().filter_map(|(set, present)| present.then_some(Self(set))).collect()
    }

    /// Names the kernels for a report. Without an `Isa`, they are candle's.
    pub fn describe(isa: Option<Self>) -> &'static str {
        match isa.map(Self::instruction_set) {
            Some(InstructionSet::Avx512Vnni) => "the project's own kernels for AVX-512 VNNI",
            Some(InstructionSet::Avx2) => "the project's own kernels for AVX2",
            None => "candle's own kernels",
        }
    }

    /// The instruction set that was detected.
    #[inline(always)]
    pub(super) fn instruction_set(self) -> InstructionSet {
        self.0
    }

    /// The number of rows in a panel, which is two vectors wide.
    #[inline]
    pub(super) fn panel(self) -> usize {
        match self.0 {
            InstructionSet::Avx2 => 16,
            InstructionSet::Avx512Vnni => 32,
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

#[cfg(target_arch = "x86_64")]
fn has_avx512() -> bool {
    has_avx2()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vnni")
}

#[cfg(not(target_arch = "x86_64"))]
fn has_avx2() -> bool {
    false
}

#[cfg(not(target_arch = "x86_64"))]
fn has_avx512() -> bool {
    false
}
