//! The rule for figures that vary from process to process. Start at [`Band::judge`].

use crate::report::Verdict;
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

impl Band {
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
    use super::finding::short;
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
