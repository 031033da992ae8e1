//! The bootstrap, for metrics that are no mean over items.
//!
//! Every model gets the same resamples, so the differences between two models' figures are paired.

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::stats::{Estimate, Interval};

/// With fewer items than this, resamples are too alike to show how the figure varies.
pub const FEWEST_ITEMS: usize = 30;

/// This many give the standard error to about 4 %.
const RESAMPLES: usize = 300;

/// For each resample, how many times each item was drawn.
pub fn counts(items: usize) -> impl Iterator<Item = Vec<u32>> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let resamples = if items < FEWEST_ITEMS { 0 } else { RESAMPLES };
    (0..resamples).map(move |_| {
        let mut counts = vec![0; items];
        for _ in 0..items {
            counts[rng.random_range(0..items)] += 1;
        }
        counts
    })
}

/// The 95 % interval around `value`, whose standard error is the spread of the resampled figures.
pub fn interval(
    value: f64,
    resampled: impl Iterator<Item = f64>,
    items: usize,
) -> Option<Interval> {
    let resampled = resampled.filter(|figure| figure.is_finite()).collect_vec();
    if resampled.len() < RESAMPLES / 2 {
        return None;
    }
    Estimate::resampled(value, &resampled, items).interval()
}
