//! The rule for figures that vary from process to process. Start at [`Band::judge`].

use crate::report::Verdict;
use crate::spec::Bands;
use crate::stats::Estimate;
use crate::text::short;
use crate::value::MetricKind;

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
    /// For the ratio of a figure of this kind to its golden.
    pub fn around_golden(kind: MetricKind, bands: Bands) -> Self {
        match kind {
            MetricKind::Speed => {
                Self { min: 1.0 - bands.slower, max: 1.0 + bands.faster, includes_max: false }
            }
            MetricKind::Size => {
                Self { min: 1.0 - bands.memory, max: 1.0 + bands.memory, includes_max: true }
            }
            MetricKind::Quality => Self { min: 1.0, max: 1.0, includes_max: true },
        }
    }

    fn is_below(self, value: f64) -> bool {
        value < self.min - ROUNDING * self.min.abs().min(f64::MAX)
    }

    fn is_above(self, value: f64) -> bool {
        let slack = ROUNDING * self.max.abs().min(f64::MAX);
        if self.includes_max { value > self.max + slack } else { value >= self.max - slack }
    }

    /// Whether the value passes. NaN never does.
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
        let band = Band::around_golden(MetricKind::Speed, Bands::default());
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

    #[test]
    fn a_band_forgives_a_rounding_and_no_more() {
        let band = |includes_max| Band { min: 1e3, max: 1e6, includes_max };
        let near =
            [1e3 - 1e-8, 1e3 - 1e-10, 1e6 - 1e-5, 1e6 - 1e-7, 1e6 + 1e-7, 1e6 + 1e-5, f64::NAN];

        assert_eq!(
            near.map(|value| band(true).contains(value)),
            [false, true, true, true, true, false, false]
        );
        assert_eq!(
            near.map(|value| band(false).contains(value)),
            [false, true, true, false, false, false, false]
        );
        assert!(Band { min: 0.0, max: 0.0, includes_max: true }.contains(0.0));
        assert_eq!(
            [band(true), band(false)].map(|band| band.to_string()),
            ["at least 1000 and at most 1000000", "at least 1000 and below 1000000"]
        );
        assert_eq!([0, 3, 5, 9, 17].map(|processes| next_goal(processes, 18)), [5, 5, 10, 10, 18]);
        assert!(
            [&[][..], &[1.0, 0.0], &[1.0, f64::INFINITY]]
                .iter()
                .all(|figures| typical(figures).is_none())
        );
        assert_eq!(describe(typical(&[2.0, 2.0]).unwrap()), "2 (95 % interval 2–2)");
        assert_eq!(band(true).judge(typical(&[5.0]).unwrap()), Verdict::Inconclusive);
    }
}
