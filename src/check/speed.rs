//! The rule for figures that vary from process to process. Start at [`Band::judge`].

use crate::report::{Finding, Verdict};
use crate::spec::Bands;
use crate::stats::{Estimate, Interval};
use crate::text::{count, short};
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
            MetricKind::Quality | MetricKind::Agreement => {
                Self { min: 1.0, max: 1.0, includes_max: true }
            }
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

    /// Passes when the whole interval is inside, and fails when all of it is outside.
    pub fn judge(self, figure: Figure) -> Verdict {
        match figure.interval {
            _ if figure.value.is_nan() => Verdict::Fail,
            Some([low, high]) if self.contains(low) && self.contains(high) => Verdict::Pass,
            Some([low, high]) if self.is_below(high) || self.is_above(low) => Verdict::Fail,
            _ => Verdict::Inconclusive,
        }
    }

    /// What to say of a figure that `rounds` have left undecided.
    pub fn describe_doubt(self, figure: Figure, rounds: usize) -> String {
        /// More rounds than this are not worth suggesting.
        const MOST: f64 = 10_000.0;
        let Some([low, high]) = figure.interval else {
            return "it takes two rounds or more to tell".into();
        };
        let distances = [self.min, self.max].map(|bound| (figure.value / bound).ln().abs());
        let to_bound = distances[0].min(distances[1]);
        // An interval narrows with the square root of the number of rounds.
        let reach = (high / figure.value).ln().max(1.0 - low / figure.value);
        let needed = rounds as f64 * (reach / to_bound).powi(2);
        if needed.is_nan() || needed > MOST {
            return "too close to the bound to tell, in any number of rounds".into();
        }
        let more = (needed.ceil() as usize).saturating_sub(rounds).max(1);
        format!(
            "too noisy to tell; about {} would settle it: raise `max_processes`",
            count(more, "more round")
        )
    }
}

/// A figure that varies from process to process.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub value: f64,
    /// Its 95 % interval. One process gives none.
    pub interval: Option<Interval>,
}

impl Figure {
    pub fn from_logarithm(logarithm: Estimate) -> Self {
        let (value, interval) = logarithm.exp();
        Self { value, interval }
    }

    /// The same figure, with this share more doubt on each side.
    pub fn widened(self, share: f64) -> Self {
        let factor = 1.0 + share;
        Self { interval: self.interval.map(|[low, high]| [low / factor, high * factor]), ..self }
    }
}

/// Such as `1.23 (95 % interval 1.1–1.4)`.
impl std::fmt::Display for Figure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let value = short(self.value);
        match self.interval {
            Some([low, high]) => {
                write!(f, "{value} (95 % interval {}–{})", short(low), short(high))
            }
            None => write!(f, "{value} (one process, so no interval)"),
        }
    }
}

/// Holds a speed against a band. `name` and `bounds` are their words in the message.
pub fn finding(name: &str, figure: Figure, band: Band, bounds: &str, rounds: usize) -> Finding {
    let verdict = band.judge(figure);
    let mut message = format!("{name} is {figure}, and must be {bounds}");
    if verdict == Verdict::Inconclusive {
        message += &format!(": {}", band.describe_doubt(figure, rounds));
    }
    Finding::new(verdict, message).detail("ci95", figure.interval.map(Vec::from))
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

    const RUNS: usize = 5_000;

    /// The share of runs in which `speedup >= 0.95` ends in `verdict`. A round's ratio has 1.5 %
    /// of noise, and in one round of twenty a side is twice as slow.
    fn share(verdict: Verdict, speedup: f64) -> f64 {
        let mut rng = ChaCha8Rng::seed_from_u64(6);
        let band = Band { min: 0.95, max: f64::INFINITY, includes_max: true };
        let ending = (0..RUNS).filter(|_| {
            let mut ratios = Vec::new();
            loop {
                ratios.resize_with(next_goal(ratios.len(), 20), || speedup * noise(&mut rng));
                match band.judge(Figure::from_logarithm(typical(&ratios).unwrap())) {
                    Verdict::Inconclusive if ratios.len() < 20 => {}
                    decided => break decided == verdict,
                }
            }
        });
        ending.count() as f64 / RUNS as f64
    }

    fn noise(rng: &mut ChaCha8Rng) -> f64 {
        let normal = (0..12).map(|_| rng.random::<f64>()).sum::<f64>() - 6.0;
        let disturbance = match rng.random_range(0..40) {
            0 => 0.5,
            1 => 2.0,
            _ => 1.0,
        };
        (0.015 * normal).exp() * disturbance
    }

    #[test]
    fn the_gate_is_quiet_when_nothing_changed_and_catches_a_tenth_more_work() {
        assert!(share(Verdict::Pass, 1.0) > 0.999);
        assert!(share(Verdict::Fail, 1.0 / 1.1) > 0.999);
    }

    #[test]
    fn only_a_whole_interval_decides_and_doubt_says_how_many_rounds_would_end_it() {
        let band = Band { min: 1.0, max: 2.0, includes_max: true };
        let around = |value: f64| Figure { value, interval: Some([value - 0.25, value + 0.25]) };
        let verdicts = [0.7, 0.8, 1.2, 1.25, 1.75, 1.8, 2.3].map(|value| band.judge(around(value)));

        assert_eq!(
            verdicts.map(|verdict| verdict.to_string().remove(0)),
            ['f', 'i', 'i', 'p', 'p', 'i', 'f']
        );
        assert!(band.describe_doubt(around(1.125), 5).contains("about 13 more rounds"));
        assert!(band.describe_doubt(around(1.0), 5).contains("too close"));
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
        assert_eq!(
            Figure::from_logarithm(typical(&[2.0, 2.0]).unwrap()).to_string(),
            "2 (95 % interval 2–2)"
        );
        assert_eq!(band(true).judge(Figure { value: 5e3, interval: None }), Verdict::Inconclusive);
    }
}
