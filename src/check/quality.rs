//! Limits on a cell's quality, and on its change against the baseline. Start at [`judge`].

use super::speed::{Band, Figure};
use crate::quality::{Change, FEWEST_ITEMS, Quality};
use crate::report::{Finding, Verdict};
use crate::stats::Interval;
use crate::text::{count, short};

/// A limit, with its bounds in words.
pub struct Bound<'a> {
    pub metric: &'a str,
    pub band: Band,
    pub words: &'a str,
    /// The least and the greatest value that the metric can have.
    pub range: [f64; 2],
}

/// Holds a cell's own quality against a limit.
pub fn judge(quality: &Quality, bound: &Bound) -> Finding {
    let figure = Figure { value: quality.value, interval: quality.ci95 };
    finding(figure, quality.items, bound, |factor| quality.interval_with(factor))
}

/// Holds its change against a limit.
pub fn judge_change(change: &Change, bound: &Bound) -> Finding {
    let figure = Figure { value: change.change, interval: change.ci95 };
    let mut finding = finding(figure, change.items, bound, |factor| change.interval_with(factor));
    if let Some(flips) = change.flips {
        finding.message +=
            &format!("; {} turned wrong, and {} right", flips.to_wrong, flips.to_right);
    }
    if !finding.passed() && !change.worst.is_empty() {
        finding.message += &format!("\nthe worst: {}", change.worst.join(", "));
    }
    if bound.range[1].is_finite() && (-1.0..-0.2).contains(&bound.band.min) {
        finding.cautions.push(format!(
            "the limit on {} allows a loss of {} points; one point is 0.01",
            bound.metric,
            short(-100.0 * bound.band.min)
        ));
    }
    finding
}

fn finding(
    figure: Figure,
    items: usize,
    bound: &Bound,
    interval_with: impl Fn(f64) -> Option<Interval>,
) -> Finding {
    let Bound { metric, band, words, range: [least, most] } = *bound;
    if band.min <= least && most <= band.max {
        let help = if most.is_finite() {
            "write it as a share, in which one point is 0.01"
        } else {
            "less is better here, so set `max`"
        };
        return Finding::fail(format!(
            "{metric} is always {words}, so the limit cannot fail\nhelp: {help}"
        ));
    }
    let verdict = band.judge(figure);
    let mut message = format!("{metric} is {}", short(figure.value));
    if let Some([low, high]) = figure.interval {
        message += &format!(" (95 % interval {} to {})", short(low), short(high));
    }
    message += &format!(" on {}, and must be {words}", count(items, "item"));
    if verdict == Verdict::Inconclusive {
        message += &format!(": {}", describe_doubt(figure, items, band, interval_with));
    }
    let finding = Finding::new(verdict, message).values((), figure.value);
    finding.detail("ci95", figure.interval.map(Vec::from))
}

/// Says how many items of the same kind would decide the limit.
fn describe_doubt(
    figure: Figure,
    items: usize,
    band: Band,
    interval_with: impl Fn(f64) -> Option<Interval>,
) -> String {
    const MOST_ITEMS: f64 = 1e7;
    if figure.interval.is_none() {
        return format!("it takes {FEWEST_ITEMS} items or more to tell");
    }
    let mut factor = 1.0;
    while factor * (items.max(1) as f64) < MOST_ITEMS {
        factor *= 1.02;
        let interval = interval_with(factor);
        if band.judge(Figure { interval, ..figure }) != Verdict::Inconclusive {
            let needed = rounded_up(factor * items as f64);
            return format!("too few items to tell; about {needed} items would do");
        }
    }
    "too close to the bound to tell, with any number of items".into()
}

/// Rounds up to two significant digits.
fn rounded_up(number: f64) -> f64 {
    let unit = 10_f64.powf((number.log10().floor() - 1.0).max(0.0));
    (number / unit).ceil() * unit
}
