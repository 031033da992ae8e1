//! Intervals for the share of items that are right. Both hold with few items, and near 0 or 1.

use crate::stats::{Interval, NORMAL_QUANTILE as Z};

/// Wilson's 95 % score interval for one share.
pub fn wilson(share: f64, items: f64) -> Interval {
    let pull = Z * Z / items;
    let middle = (share + pull / 2.0) / (1.0 + pull);
    let half = (pull * (share * (1.0 - share) + pull / 4.0)).sqrt() / (1.0 + pull);
    [(middle - half).clamp(0.0, share), (middle + half).clamp(share, 1.0)]
}

/// The 95 % score interval for the difference of two shares of the same items.
///
/// Tango, "Equivalence test and confidence interval for the difference in proportions for the
/// paired-sample design", Statistics in Medicine 17 (1998).
pub fn tango(gains: f64, losses: f64, items: f64) -> Interval {
    let is_plausible = |change: f64| {
        // This is the likeliest share of losses, if the true change were `change`.
        let linear = (2.0 * items - gains + losses) * change - gains - losses;
        let discriminant = linear * linear + 8.0 * items * losses * change * (1.0 - change);
        let loss_share = (discriminant.max(0.0).sqrt() - linear) / (4.0 * items);
        let variance = items * (2.0 * loss_share + change * (1.0 - change));
        (gains - losses - items * change).powi(2) <= Z * Z * variance
    };
    let estimate = (gains - losses) / items;
    [-1.0, 1.0].map(|limit| last_plausible(estimate, limit, is_plausible))
}

/// Bisects between a value that is plausible and one that is not.
fn last_plausible(mut inside: f64, mut outside: f64, is_plausible: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..60 {
        let middle = inside.midpoint(outside);
        if is_plausible(middle) {
            inside = middle;
        } else {
            outside = middle;
        }
    }
    inside
}
