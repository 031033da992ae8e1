//! The rule for figures that vary from process to process. Start at [`Band::judge`].

use crate::report::{Finding, Verdict};
use crate::spec::Bands;
use crate::stats::{Estimate, Interval};
use crate::text::{count, short};
use crate::value::MetricKind;

/// A logarithm and back can move a figure by a rounding, which must not carry it over a bound.
const ROUNDING: f64 = 1e-12;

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

    /// Passes when the whole deciding interval is inside, and fails when all of it is outside.
    pub fn judge(self, figure: Figure) -> Verdict {
        match figure.deciding {
            _ if figure.value.is_nan() => Verdict::Fail,
            Some([low, high]) if self.contains(low) && self.contains(high) => Verdict::Pass,
            Some([low, high]) if self.is_below(high) || self.is_above(low) => Verdict::Fail,
            _ => Verdict::Inconclusive,
        }
    }

    /// What to say of a figure that `rounds` have left undecided.
    pub fn describe_noise(self, figure: Figure, rounds: usize) -> String {
        /// More rounds than this are not worth suggesting.
        const MOST: f64 = 10_000.0;
        let Some([low, high]) = figure.deciding else {
            return "it takes two rounds or more to tell".into();
        };
        if high == f64::INFINITY {
            return "it may be any higher, so raise the top of its `search`".into();
        }
        let distances = [self.min, self.max].map(|bound| (figure.value / bound).ln().abs());
        let to_bound = distances[0].min(distances[1]);
        // An interval narrows with the square root of the number of rounds.
        let reach = (high / figure.value).ln().max(1.0 - low / figure.value);
        let needed = rounds as f64 * (reach / to_bound).powi(2);
        if needed.is_nan() || needed > MOST {
            return "too close to the bound to tell, in any number of rounds".into();
        }
        let more = (needed.ceil() as usize).saturating_sub(rounds).max(1);
        let more = count(more, "more round");
        let advice =
            format!("too noisy to tell; about {more} would settle it: raise `max_processes`");
        if self.judge(Figure::seen_once(figure.value, figure.ci95)) == Verdict::Inconclusive {
            return advice;
        }
        // The interval that the reader sees would have decided it.
        format!("allowing for repeated looks, {}–{} is {advice}", short(low), short(high))
    }
}

/// A figure that varies from process to process, or from item to item.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub value: f64,
    /// The interval that reports show. One process gives none.
    pub ci95: Option<Interval>,
    /// The interval that a verdict rests on. It is wider where the run may look several times.
    pub deciding: Option<Interval>,
}

impl Figure {
    /// A figure to which the run adds nothing, whatever its verdict.
    pub fn seen_once(value: f64, ci95: Option<Interval>) -> Self {
        Self { value, ci95, deciding: ci95 }
    }

    /// `looks` is how often the run may stop to judge it.
    pub fn from_logarithm(logarithm: Estimate, looks: usize) -> Self {
        let (value, ci95) = logarithm.exp();
        let deciding = logarithm.interval_after(looks).map(|ends| ends.map(f64::exp));
        Self { value, ci95, deciding }
    }

    /// The same figure, with this share more to allow for on each side.
    pub fn widened(self, share: f64) -> Self {
        let factor = 1.0 + share;
        Self { deciding: self.deciding.map(|[low, high]| [low / factor, high * factor]), ..self }
    }
}

/// Such as `1.23 (95 % interval 1.1–1.4)`.
impl std::fmt::Display for Figure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let value = short(self.value);
        match self.ci95 {
            Some([low, high]) => {
                write!(f, "{value} (95 % interval {}–{})", short(low), short(high))
            }
            None => write!(f, "{value} (one process, so no interval)"),
        }
    }
}

/// Holds a speed against a band. `name` and `bounds` are their words in the message.
pub fn finding(name: &str, figure: Figure, band: Band, bounds: &str, rounds: usize) -> Finding {
    let mut finding =
        Finding::new(band.judge(figure), format!("{name} is {figure}, and must be {bounds}"));
    if finding.verdict == Verdict::Inconclusive {
        finding.message += &format!(": {}", band.describe_noise(figure, rounds));
        finding.wants_rounds = true;
    }
    finding.values((), figure.value).detail("ci95", figure.ci95.map(Vec::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_interval_decides_and_doubt_says_how_many_rounds_would_end_it() {
        let band = Band { min: 1.0, max: 2.0, includes_max: true };
        let around = |value: f64| Figure::seen_once(value, Some([value - 0.25, value + 0.25]));
        let verdicts = [0.7, 0.8, 1.2, 1.25, 1.75, 1.8, 2.3].map(|value| band.judge(around(value)));

        assert_eq!(
            verdicts.map(|verdict| verdict.to_string().remove(0)),
            ['f', 'i', 'i', 'p', 'p', 'i', 'f']
        );
        assert!(band.describe_noise(around(1.125), 5).contains("about 13 more rounds"));
        // The upper end reaches further here: 5 × (ln 1.5 ÷ ln 1.25)² rounds are 16.5.
        let skewed = Figure::seen_once(1.6, Some([1.5, 2.4]));
        assert!(band.describe_noise(skewed, 5).contains("about 12 more rounds"));
        assert!(band.describe_noise(around(1.0), 5).contains("too close"));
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
        assert_eq!(band(true).judge(Figure::seen_once(5e3, None)), Verdict::Inconclusive);
    }

    #[test]
    fn an_interval_that_decides_at_one_look_may_not_at_the_first_of_three() {
        // By Student's table, 4 degrees of freedom give 2.78 at 95 %, and 3.96 at 98.33 %.
        let estimate = Estimate::around(0.0, &[-0.02, -0.01, 0.0, 0.01, 0.02]);
        let band = Band { min: 0.977, max: f64::INFINITY, includes_max: true };
        let [once, thrice] = [1, 3].map(|looks| Figure::from_logarithm(estimate, looks));

        assert_eq!([band.judge(once), band.judge(thrice)], [Verdict::Pass, Verdict::Inconclusive]);
        assert_eq!(once.ci95, thrice.ci95);
        assert!(band.describe_noise(thrice, 5).starts_with("allowing for repeated looks, 0.9724–"));
    }

    #[test]
    fn a_margin_widens_both_ends_and_nan_fails() {
        let figure = Figure::seen_once(4.0, Some([3.0, 6.0])).widened(0.5);
        let band = Band { min: 1.0, max: 9.0, includes_max: true };

        assert_eq!([figure.ci95, figure.deciding], [Some([3.0, 6.0]), Some([2.0, 9.0])]);
        assert_eq!(band.judge(Figure::seen_once(f64::NAN, None)), Verdict::Fail);
    }
}
