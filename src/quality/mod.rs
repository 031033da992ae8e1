//! How right a model is on items whose answers are known. Start at [`Scores`].
//!
//! Intervals here are over items, and say how the figure would move on other data of the same kind.

pub mod proportion;
mod resample;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stats::Interval;
use crate::value::Metric;
pub use resample::FEWEST_ITEMS;

/// Follows a metric's name to name its change against the baseline.
pub const CHANGE_SUFFIX: &str = "_change";

/// How many of the items that lost most are named.
const WORST_NAMED: usize = 5;

/// One metric of one cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Quality {
    pub value: f64,
    /// Over items. It is null where they are too few to resample.
    pub ci95: Option<Interval>,
    /// How many items had a truth.
    pub items: usize,
    /// How many of them were right, where each is right or wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub right: Option<usize>,
}

/// One metric of a cell, less its baseline's on the same items.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub change: f64,
    pub ci95: Option<Interval>,
    pub items: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flips: Option<Flips>,
    /// The items on which the cell lost most, the worst first.
    pub worst: Vec<String>,
}

/// The items on which only one of two models is right.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flips {
    pub to_wrong: usize,
    pub to_right: usize,
}

pub type Qualities = IndexMap<String, Quality>;
pub type Changes = IndexMap<String, Change>;

impl Quality {
    /// The interval that `factor` times as many items of the same kind would give.
    pub fn interval_with(&self, factor: f64) -> Option<Interval> {
        match self.right {
            Some(_) => Some(proportion::wilson(self.value, factor * self.items as f64)),
            None => narrowed(self.value, self.ci95, self.items, factor),
        }
    }
}

impl Change {
    /// The interval that `factor` times as many items of the same kind would give.
    pub fn interval_with(&self, factor: f64) -> Option<Interval> {
        let Some(Flips { to_wrong, to_right }) = self.flips else {
            return narrowed(self.change, self.ci95, self.items, factor);
        };
        let [gains, losses, items] = [to_right, to_wrong, self.items].map(|n| factor * n as f64);
        Some(proportion::tango(gains, losses, items))
    }
}

fn narrowed(value: f64, interval: Option<Interval>, items: usize, factor: f64) -> Option<Interval> {
    let unseen = [1.0, factor].map(|times| resample::unseen_share(times * items as f64));
    Some(interval?.map(|end| {
        let error = end - value;
        // What the items may have missed shrinks with their number, and noise only with its root.
        if (error.abs() - unseen[0]).abs() < 1e-12 {
            value + unseen[1].copysign(error)
        } else {
            value + error / factor.sqrt()
        }
    }))
}

/// All that it takes to give a cell's quality, and to compare it with another's item by item.
pub struct Scores {
    /// The names of the items that have a truth.
    pub items: Vec<String>,
    /// Tells apart items that have the same names, such as one text in two vocabularies.
    pub fingerprint: u64,
    /// How well the model did on each. This only ranks the items that are named as the worst.
    pub merits: Vec<f64>,
    pub metrics: Vec<(Metric, Score)>,
}

pub enum Score {
    /// Whether each item was right.
    Hits(Vec<bool>),
    /// A figure of all items together, and the same figure on each resample of them.
    Whole {
        value: f64,
        resampled: Vec<f64>,
        /// How far cases of a kind that no item shows could move it.
        least_error: f64,
    },
}

impl Score {
    /// Scores several metrics at once. `measure` is told how many times each item counts.
    ///
    /// `trials` is how many chances the model had to go wrong: one an item, or one a token.
    pub fn of_whole<const N: usize>(
        items: usize,
        trials: usize,
        measure: impl Fn(&[u32]) -> [f64; N],
    ) -> [Self; N] {
        let values = measure(&vec![1; items]);
        let resampled = resample::counts(items).map(|counts| measure(&counts)).collect_vec();
        std::array::from_fn(|metric| Self::Whole {
            value: values[metric],
            resampled: resampled.iter().map(|values| values[metric]).collect(),
            // A perplexity moves in proportion to itself, and the other metrics on a scale of 1.
            least_error: resample::unseen_share(trials as f64) * values[metric].abs().max(1.0),
        })
    }

    /// The figure over all items.
    pub fn value(&self) -> f64 {
        match self {
            Self::Hits(hits) => hits.iter().filter(|&&hit| hit).count() as f64 / hits.len() as f64,
            Self::Whole { value, .. } => *value,
        }
    }
}

impl Scores {
    pub fn qualities(&self) -> Qualities {
        let qualities =
            self.metrics.iter().map(|(metric, score)| (metric, self.quality(metric, score)));
        qualities.map(|(metric, quality)| (metric.name.into(), quality)).collect()
    }

    fn quality(&self, metric: &Metric, score: &Score) -> Quality {
        let items = self.items.len();
        match score {
            Score::Hits(hits) => {
                let right = hits.iter().filter(|&&hit| hit).count();
                let value = score.value();
                let ci95 = Some(proportion::wilson(value, items as f64));
                Quality { value, ci95, items, right: Some(right) }
            }
            Score::Whole { value, resampled, least_error } => {
                let interval =
                    resample::interval(*value, resampled.iter().copied(), items, *least_error);
                let [least, most] = metric.range;
                let ci95 = interval.map(|[low, high]| [low.max(least), high.min(most)]);
                Quality { value: *value, ci95, items, right: None }
            }
        }
    }

    /// The change in each metric that both have. There is none unless their items are the same.
    pub fn changes_from(&self, baseline: &Self) -> Changes {
        let mut changes = Changes::new();
        if self.items != baseline.items || self.fingerprint != baseline.fingerprint {
            return changes;
        }
        for (metric, own) in &self.metrics {
            let other = baseline.metrics.iter().find(|(other, _)| other == metric);
            let change = other.and_then(|(_, other)| self.change(own, other, baseline));
            changes.extend(change.map(|change| (metric.name.into(), change)));
        }
        changes
    }

    fn change(&self, own: &Score, other: &Score, baseline: &Self) -> Option<Change> {
        let items = self.items.len();
        match (own, other) {
            (Score::Hits(own), Score::Hits(other)) => {
                let lost = (0..items).filter(|&at| other[at] && !own[at]).collect_vec();
                let to_right = (0..items).filter(|&at| own[at] && !other[at]).count();
                let [gains, losses] = [to_right, lost.len()].map(|count| count as f64);
                Some(Change {
                    change: (gains - losses) / items as f64,
                    ci95: Some(proportion::tango(gains, losses, items as f64)),
                    items,
                    flips: Some(Flips { to_wrong: lost.len(), to_right }),
                    worst: self.worst(lost, baseline),
                })
            }
            (
                Score::Whole { value, resampled, least_error },
                Score::Whole {
                    value: base_value,
                    resampled: base_resampled,
                    least_error: base_error,
                },
            ) => {
                let change = value - base_value;
                let changes = resampled.iter().zip(base_resampled).map(|(own, base)| own - base);
                let lost = (0..items).filter(|&at| self.merits[at] < baseline.merits[at]);
                Some(Change {
                    change,
                    ci95: resample::interval(change, changes, items, least_error.max(*base_error)),
                    items,
                    flips: None,
                    worst: self.worst(lost.collect(), baseline),
                })
            }
            _ => None,
        }
    }

    fn worst(&self, mut lost: Vec<usize>, baseline: &Self) -> Vec<String> {
        let gain = |at: usize| self.merits[at] - baseline.merits[at];
        lost.sort_by(|&one, &other| gain(one).total_cmp(&gain(other)));
        lost.into_iter().take(WORST_NAMED).map(|at| self.items[at].clone()).collect()
    }
}

#[cfg(test)]
mod tests;
