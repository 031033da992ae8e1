//! The bootstrap, for metrics that are no mean over items.
//!
//! Every model gets the same resamples, so the differences between two models' figures are paired.

use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::stats::{Estimate, Interval, NORMAL_QUANTILE as Z};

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
            counts[rng.random_range(0..items as u32) as usize] += 1;
        }
        counts
    })
}

/// The greatest share of cases that so many trials may well have missed altogether.
///
/// Resampling knows only the items that it was given: where they all agree, it sees no error at
/// all. This is the half-width that Wilson's and Tango's intervals have then.
pub fn unseen_share(trials: f64) -> f64 {
    Z * Z / (trials + Z * Z)
}

/// The 95 % interval around `value`, whose standard error is the spread of the resampled figures.
/// Each end is at least `least_error` away.
pub fn interval(
    value: f64,
    resampled: impl Iterator<Item = f64>,
    items: usize,
    least_error: f64,
) -> Option<Interval> {
    let resampled = resampled.filter(|figure| figure.is_finite()).collect_vec();
    if resampled.len() < RESAMPLES / 2 {
        return None;
    }
    let [low, high] = Estimate::resampled(value, &resampled, items).interval()?;
    Some([low.min(value - least_error), high.max(value + least_error)])
}

/// The same for a change between two models, of which one did worse on `losses` items, and better
/// on `gains`.
///
/// A change that rests on a few items is like a count of rare events: it is likelier to be too
/// small than too large. So its far end moves out, as that of a score interval for a count does.
pub fn paired_interval(
    change: f64,
    resampled: impl Iterator<Item = f64>,
    items: usize,
    [losses, gains]: [usize; 2],
    least_error: f64,
) -> Option<Interval> {
    let [low, high] = interval(change, resampled, items, 0.0)?;
    let moved = (losses + gains).max(1) as f64;
    let effect_of_one = (high - low) / (2.0 * Z) / moved.sqrt();
    let lopsidedness = losses.abs_diff(gains) as f64 / moved * (1.0 - moved / items as f64);
    let shift = (Z * Z / 2.0 * effect_of_one * lopsidedness).copysign(change);
    Some([
        (low + shift.min(0.0)).min(change - least_error),
        (high + shift.max(0.0)).max(change + least_error),
    ])
}
