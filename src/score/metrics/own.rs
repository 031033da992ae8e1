//! The mean of what a function of the user's own gave for each item.

use itertools::Itertools;

use crate::score::Tally;
use crate::value::Metric;

pub fn tally<'a>(metric: &Metric, values: &[f64]) -> Tally<'a> {
    let (least, most) = values.iter().copied().minmax().into_option().unwrap_or_default();
    // Its unit is unknown, so an item that was not seen is taken to be as far off as any that was.
    let scale = [most - least, most.abs()].into_iter().find(|&own| own > 0.0).unwrap_or(1.0);
    let merits = values.iter().map(|&value| metric.better.gain(value)).collect();
    Tally::mean(values.into(), merits).with_trials(values.len(), scale)
}
