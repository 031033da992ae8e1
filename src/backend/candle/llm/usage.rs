//! Which kernels a model's weights run on, for its report. Start at [`Usage`].

use indexmap::IndexMap;
use itertools::Itertools;

use crate::backend::candle::kernels::Isa;
use crate::backend::candle::kind::Kind;
use crate::backend::candle::matrix::{Matrix, Place, Raw};
use crate::value::{DoubtName, Runtime};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kernels {
    Tuned,
    Stock,
    Gpu,
}

/// How many of the weights that are multiplied go to each set of kernels, by their kind.
#[derive(Default)]
pub struct Usage(IndexMap<Kernels, IndexMap<Kind, usize>>);

impl Usage {
    /// Counts a matrix that was made of `raw` at `place`.
    pub fn add(&mut self, raw: &Raw, place: &Place, matrix: &Matrix) {
        let used = match matrix {
            Matrix::Packed(_) => Kernels::Tuned,
            _ if place.device().is_cpu() => Kernels::Stock,
            _ => Kernels::Gpu,
        };
        *self.0.entry(used).or_default().entry(raw.kind).or_default() += raw.rows * raw.columns;
    }

    /// Adds a note for each set, and a doubt if one would make the model's format look slow.
    pub fn describe(&self, runtime: &mut Runtime) {
        let total: usize = self.0.values().flat_map(IndexMap::values).sum();
        let share = |count: usize| format!("{:.0} %", 100.0 * count as f64 / total as f64);
        for (used, kinds) in &self.0 {
            let kernels = match used {
                Kernels::Tuned => Isa::describe(Isa::best()),
                Kernels::Stock => Isa::describe(None),
                Kernels::Gpu => "candle's kernels for CUDA",
            };
            let by_size = kinds.iter().sorted_by_key(|(_, count)| std::cmp::Reverse(**count));
            let shares = by_size.map(|(kind, &count)| match kinds.len() {
                1 => format!("{kind:?}"),
                _ => format!("{kind:?} {}", share(count)),
            });
            let whole = format!("{} of the weights ran on {kernels}", share(kinds.values().sum()));
            runtime.notes.push(format!("{whole} ({})", shares.format(", ")));
            if *used == Kernels::Stock && kinds.keys().any(|&kind| kind != Kind::F32) {
                let message = format!(
                    "{whole}, which are not tuned for {:?}. Its speed says more about this \
                     engine than about the format, so measure it on llama.cpp too, \
                     with `builtin = \"llama-cpp\"`",
                    kinds.keys().filter(|&&kind| kind != Kind::F32).format(" and ")
                );
                runtime.notices.push(DoubtName::SlowEngine.because(message).into());
            }
        }
    }
}
