//! The rule for figures that vary from process to process. Start at [`Band::judge`].

use super::finding::short;
use crate::report::Verdict;
use crate::spec::Tolerance;
use crate::stats::Estimate;

/// A logarithm and back can move a figure by a rounding, which must not carry it over a bound.
const ROUNDING: f64 = 1e-12;

/// The logarithm of a typical process's figure, unmoved by a few disturbed processes.
/// `None` unless there are figures, all above 0.
pub fn typical(figures: &[f64]) -> Option<Estimate> {
    let usable =
        !figures.is_empty() && figures.iter().all(|figure| figure.is_finite() && *figure > 0.0);
    usable.then(|| Estimate::trimmed_mean(figures.iter().map(|figure| figure.ln())))
}

/// The values that pass.
#[derive(Clone, Copy, Debug)]
pub struct Band {
    pub min: f64,
    pub max: f64,
    /// Whether `max` itself passes; `min` always does.
    pub includes_max: bool,
}

impl std::fmt::Display for Band {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "at least {} and {} {}",
            short(self.min),
            if self.includes_max { "at most" } else { "below" },
            short(self.max)
        )
    }
}

impl Band {
    /// For the ratio of a throughput to its golden.
    pub fn for_throughput(tolerance: Tolerance) -> Self {
        let (slower, faster) = tolerance.throughput();
        Self { min: 1.0 - slower, max: 1.0 + faster, includes_max: false }
    }

    /// For the ratio of peak memory to its golden.
    pub fn for_memory(tolerance: Tolerance) -> Self {
        Self { min: 1.0 - tolerance.memory(), max: 1.0 + tolerance.memory(), includes_max: true }
    }

    fn is_below(self, value: f64) -> bool {
        value < self.min - ROUNDING * self.min.abs().min(f64::MAX)
    }

    fn is_above(self, value: f64) -> bool {
        let slack = ROUNDING * self.max.abs().min(f64::MAX);
        if self.includes_max { value > self.max + slack } else { value >= self.max - slack }
    }

    pub fn contains(self, value: f64) -> bool {
        !value.is_nan() && !self.is_below(value) && !self.is_above(value)
    }

    /// Passes when the estimate is inside, and fails when its whole interval is outside.
    pub fn judge(self, logarithm: Estimate) -> Verdict {
        match logarithm.exp() {
            (value, _) if self.contains(value) => Verdict::Pass,
            (_, Some([low, high])) if self.is_below(high) || self.is_above(low) => Verdict::Fail,
            _ => Verdict::Inconclusive,
        }
    }
}

/// Such as `1.23 (95 % interval 1.1–1.4)`.
pub fn describe(logarithm: Estimate) -> String {
    match logarithm.exp() {
        (value, Some([low, high])) => {
            format!("{} (95 % interval {}–{})", short(value), short(low), short(high))
        }
        (value, None) => format!("{} (one process, so no interval)", short(value)),
    }
}

/// How many processes a cell in doubt has at the next look. Each look is a further chance to
/// pass by luck, so they come in steps of five, which also trims one more from each end.
pub fn next_goal(processes: usize, most: usize) -> usize {
    (processes / 5 * 5 + 5).min(most)
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const RUNS: usize = 20_000;

    /// The share of runs that end in `verdict`, with 5 % noise between processes and one process
    /// in twenty twice as slow, against a golden of twenty such processes.
    fn share(verdict: Verdict, throughput: f64) -> f64 {
        let mut rng = ChaCha8Rng::seed_from_u64(6);
        let mut process = |scale: f64| {
            let normal = (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0;
            scale * (0.05 * normal).exp() * if rng.random_ratio(1, 20) { 0.5 } else { 1.0 }
        };
        let band = Band::for_throughput(Tolerance(&[]));
        let ending = (0..RUNS).filter(|_| {
            let golden = typical(&[(); 20].map(|()| process(1.0))).unwrap();
            let mut figures = Vec::new();
            loop {
                figures.resize_with(next_goal(figures.len(), 20), || process(throughput));
                match band.judge(typical(&figures).unwrap() - golden) {
                    Verdict::Inconclusive if figures.len() < 20 => {}
                    decided => break decided == verdict,
                }
            }
        });
        ending.count() as f64 / RUNS as f64
    }

    #[test]
    fn the_gate_is_quiet_when_nothing_changed_and_catches_a_fifth_less_throughput() {
        let (unchanged, slower) = (share(Verdict::Pass, 1.0), share(Verdict::Fail, 0.8));

        println!("simulated gate: {unchanged} of unchanged runs pass, {slower} of slow ones fail");
        assert!(unchanged > 0.999 && slower >= 0.99);
    }
}
