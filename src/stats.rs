//! Samples to summaries and intervals. Start at [`Latency`] and [`Estimate`].
//!
//! Intervals come from one figure per process. Calls in one process share its memory layout
//! and its neighbours on the machine, so counting them as independent would claim too much.

use std::ops::{Add, Mul, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

pub type Interval = [f64; 2];

/// A normal variable is within this many standard deviations of its mean 95 times in 100.
pub const NORMAL_QUANTILE: f64 = 1.959_963_984_540_054;

/// Intervals that share the 5 % equally (Bonferroni) are as wide as plain ones on this share of
/// the items.
pub fn share_of_items(intervals: usize) -> f64 {
    let quantile = Normal::standard().inverse_cdf(1.0 - 0.025 / intervals.max(1) as f64);
    (NORMAL_QUANTILE / quantile).powi(2)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub mean: f64,
    pub median: f64,
    pub p95: f64,
    pub p99: f64,
    pub min: f64,
    pub max: f64,
    /// With no correction for sample size, as NumPy's default.
    pub stddev: f64,
    /// Of the mean, from the spread between processes. One process gives none.
    pub ci95: Option<Interval>,
}

impl Latency {
    /// Summarises cells, each given as its processes' samples. None of these may be empty.
    pub fn of(cells: &[Vec<&[f64]>]) -> Self {
        let all = sorted(cells.iter().flatten().copied().flatten().copied());
        let share = |cell: &[&[f64]]| {
            cell.iter().map(|samples| samples.len()).sum::<usize>() as f64 / all.len() as f64
        };
        let overall = cells
            .iter()
            .map(|cell| Estimate::mean_latency(cell) * share(cell))
            .fold(Estimate::exact(0.0), Add::add);
        let mean = mean(&all);
        Self {
            mean,
            median: quantile(&all, 0.5),
            p95: quantile(&all, 0.95),
            p99: quantile(&all, 0.99),
            min: all[0],
            max: all[all.len() - 1],
            stddev: (squared_deviations(&all) / all.len() as f64).sqrt(),
            ci95: overall.interval().map(|[low, high]| [low.clamp(0.0, mean), high.max(mean)]),
        }
    }
}

/// A figure and its uncertainty. Sums and differences assume independent operands, and
/// combine degrees of freedom by the Welch–Satterthwaite equation.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    /// The squared standard error; NaN where one process left it unknown.
    variance: f64,
    /// The sum of each part's squared variance over its degrees of freedom.
    dispersion: f64,
}

impl Estimate {
    pub fn exact(value: f64) -> Self {
        Self { value, variance: 0.0, dispersion: 0.0 }
    }

    /// Nothing, give or take `reach`: an error that is known, and does not shrink with more processes.
    pub fn within(reach: f64) -> Self {
        Self { value: 0.0, variance: (reach / NORMAL_QUANTILE).powi(2), dispersion: 0.0 }
    }

    fn new(value: f64, squared_deviations: f64, count: usize) -> Self {
        let freedom = count as f64 - 1.0;
        let variance =
            if count > 1 { squared_deviations / freedom / count as f64 } else { f64::NAN };
        Self { value, variance, dispersion: variance * variance / freedom }
    }

    /// The mean of all samples, with the error of the processes' means.
    pub fn mean_latency(processes: &[&[f64]]) -> Self {
        let means: Vec<f64> = processes.iter().map(|samples| mean(samples)).collect();
        Self::new(mean(&processes.concat()), squared_deviations(&means), means.len())
    }

    /// A figure of all processes together, with the error of the mean of each one's own.
    pub fn around(value: f64, of_processes: &[f64]) -> Self {
        Self::new(value, squared_deviations(of_processes), of_processes.len())
    }

    /// A figure of some items, with the error that its values on resamples of them show.
    ///
    /// Resamples vary a little less than new items would, so this allows for their number.
    pub fn resampled(value: f64, resampled: &[f64], items: usize) -> Self {
        let variance = squared_deviations(resampled) / (resampled.len() - 1) as f64;
        Self::new(value, variance * (items * items) as f64, items)
    }

    /// The logarithm of the first values' mean over the second's, where they come in pairs.
    ///
    /// Its error is that of the ratio estimator: Cochran, "Sampling Techniques", chapter 6.
    pub fn log_ratio_of_means(pairs: &[[f64; 2]]) -> Self {
        let [above, below] =
            [0, 1].map(|side| mean(&pairs.iter().map(|pair| pair[side]).collect::<Vec<_>>()));
        let residuals: Vec<f64> =
            pairs.iter().map(|[one, other]| one / above - other / below).collect();
        Self::around((above / below).ln(), &residuals)
    }

    /// The logarithm, with the first-order error.
    pub fn ln(self) -> Self {
        Self { value: self.value.ln(), ..self * self.value.recip() }
    }

    /// Student's 95 % interval.
    pub fn interval(self) -> Option<Interval> {
        self.interval_after(1)
    }

    /// The interval for one of so many planned looks at a growing sample.
    ///
    /// Each look is another chance to be wrong, so they share the 5 % equally (Bonferroni).
    pub fn interval_after(self, looks: usize) -> Option<Interval> {
        let half = if self.dispersion == 0.0 {
            NORMAL_QUANTILE * self.variance.sqrt()
        } else {
            // So many degrees of freedom are as good as any more, which the inverse cannot take.
            let freedom = (self.variance * self.variance / self.dispersion).clamp(0.0, 1e5);
            let t = StudentsT::new(0.0, 1.0, freedom).ok()?;
            t.inverse_cdf(1.0 - 0.025 / looks.max(1) as f64) * self.variance.sqrt()
        };
        Some([self.value - half, self.value + half])
    }

    /// Reads the estimate as a logarithm, and returns the plain figure and its interval.
    pub fn exp(self) -> (f64, Option<Interval>) {
        (self.value.exp(), self.interval().map(|ends| ends.map(|end| end.exp().min(f64::MAX))))
    }
}

impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            variance: self.variance + other.variance,
            dispersion: self.dispersion + other.dispersion,
        }
    }
}

impl Sub for Estimate {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1.0
    }
}

impl Mul<f64> for Estimate {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self {
            value: self.value * factor,
            variance: self.variance * factor.powi(2),
            dispersion: self.dispersion * factor.powi(4),
        }
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The mean, without the least fifth and the greatest.
pub fn trimmed_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let values = sorted(values);
    mean(&values[values.len() / 5..values.len() - values.len() / 5])
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&sorted(values), 0.5)
}

pub fn percentile(values: &[f64], percent: usize) -> f64 {
    quantile(&sorted(values.iter().copied()), percent as f64 / 100.0)
}

/// Whether at least one of so many values is expected above this percentile.
pub fn supports_percentile(count: usize, percent: usize) -> bool {
    percent == 50 || count * (100 - percent) >= 100
}

/// Interpolates linearly between ranks, as NumPy does by default.
fn quantile(sorted: &[f64], fraction: f64) -> f64 {
    let rank = fraction * (sorted.len() - 1) as f64;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    if below == above { below } else { below + (above - below) * rank.fract() }
}

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

fn squared_deviations(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

/// Settings under which a property test tries the same cases on every run.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::proptest;
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn summary(processes: &[Vec<f64>]) -> Latency {
        Latency::of(&[processes.iter().map(Vec::as_slice).collect()])
    }

    proptest! {
        #![proptest_config(crate::stats::seeded(300))]

        #[test]
        fn summaries_are_ordered_and_scale_with_their_samples(
            processes in vec(vec(0.001..50.0, 1..30), 1..6),
        ) {
            let mut doubled = processes.clone();
            for sample in doubled.iter_mut().flatten() {
                *sample *= 2.0;
            }
            let one = summary(&processes);
            let two = summary(&doubled);

            assert!([one.min, one.median, one.p95, one.p99, one.max].is_sorted());
            assert_eq!(one.ci95.is_some(), processes.len() > 1);
            assert!(one.ci95.is_none_or(|[low, high]| low <= one.mean && one.mean <= high));
            assert_eq!(
                [two.mean, two.p99, two.stddev],
                [one.mean, one.p99, one.stddev].map(|ms| ms * 2.0)
            );
        }
    }

    #[test]
    fn scaling_an_estimate_scales_its_interval_and_a_logarithm_is_of_the_value() {
        let estimate = Estimate::around(3.0, &[1.0, 2.0, 6.0]);

        assert_eq!(
            (estimate * 2.0).interval(),
            estimate.interval().map(|ends| ends.map(|end| 2.0 * end))
        );
        assert_eq!(estimate.ln().value, 3.0_f64.ln());
    }

    #[test]
    fn intervals_cover_the_truth_95_times_in_100_when_processes_differ_more_than_calls() {
        let mut rng = ChaCha8Rng::seed_from_u64(3);
        let covered = (0..2000).filter(|_| {
            let processes = [(); 5].map(|()| {
                let luck: f64 = (0..6).map(|_| rng.random_range(-0.5..0.5)).sum();
                [(); 20].map(|()| 10.0 + luck + rng.random_range(-0.1..0.1))
            });
            let [low, high] =
                Latency::of(&[processes.iter().map(|p| &p[..]).collect()]).ci95.unwrap();
            (low..=high).contains(&10.0)
        });

        assert!((1860..=1940).contains(&covered.count()));
    }

    #[track_caller]
    fn assert_interval(estimate: Estimate, expected: Interval) {
        let [low, high] = estimate.interval().unwrap();
        assert!(
            (low - expected[0]).abs() < 1e-5 && (high - expected[1]).abs() < 1e-5,
            "{low} {high}"
        );
    }

    #[test]
    fn differences_ratios_and_trimmed_means_are_scipys() {
        let one = [1.0, 2.0, 4.0, 8.0, 9.0, 11.0, 12.0, 17.0, 30.0, 90.0];
        let other = [3.0, 3.5, 5.0, 6.0, 6.5, 40.0];
        let difference =
            Estimate::around(mean(&one), &one) - Estimate::around(mean(&other), &other);
        assert_interval(difference, [-14.26213, 29.72880]);

        // By the delta method, from NumPy's covariance of the two.
        let pairs = [[2.0, 1.0], [3.0, 2.0], [9.0, 4.0], [4.0, 2.5], [2.5, 6.0]];
        assert_interval(Estimate::log_ratio_of_means(&pairs), [-0.72908, 1.28824]);
        assert_eq!(trimmed_mean(other), 5.25);
    }

    #[test]
    fn known_and_resampled_errors_and_shared_chances_are_those_of_the_tables() {
        assert_interval(Estimate::within(0.3), [-0.3, 0.3]);
        // The resamples' variance is 1, and Student's quantile for 4 degrees of freedom 2.776445.
        let reach = 2.776445 * (5.0_f64 / 4.0).sqrt();
        assert_interval(Estimate::resampled(0.0, &[1.0, 2.0, 3.0], 5), [-reach, reach]);
        // Five intervals have 1 % each.
        assert!((share_of_items(5) - (1.959964_f64 / 2.575829).powi(2)).abs() < 1e-6);
    }

    #[test]
    fn a_percentile_is_numpys_and_needs_a_value_above_it() {
        assert_eq!(percentile(&[40.0, 10.0, 20.0], 75), 30.0);
        let counts = [(1, 50), (19, 95), (20, 95), (99, 99), (100, 99)];
        assert_eq!(
            counts.map(|(count, percent)| supports_percentile(count, percent)),
            [true, false, true, false, true]
        );
    }

    #[test]
    fn the_standard_deviation_is_numpys() {
        assert_eq!(summary(&[vec![1.0, 1.0], vec![5.0, 5.0]]).stddev, 2.0);
    }
}
