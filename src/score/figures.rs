//! A metric's value and its change, as reports hold them. Start at [`Quality`] and [`Change`].

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{proportion, resample};
use crate::stats::{Interval, share_of_items};
use crate::value::Better;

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
    /// The same for each value of the column `by`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub slices: Qualities,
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
    /// A few of the questions that turned wrong, and then of those that turned right.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flipped: Vec<Flipped>,
    /// The same for each value of the column `by`, the worst first.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub slices: Changes,
}

/// The items on which only one of two models is right.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flips {
    pub to_wrong: usize,
    pub to_right: usize,
}

/// A question that only one of two models answered rightly. Long texts are shortened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Flipped {
    pub item: String,
    pub turned_right: bool,
    pub question: String,
    pub truth: String,
    /// The baseline's answer, and the cell's.
    pub before: String,
    pub after: String,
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

    /// The slices that have clearly lost more than is `allowed`. Each is another chance of a false alarm, so they share
    /// the 5 % equally (Bonferroni).
    pub fn worse_slices(&self, better: Better, allowed: f64) -> Vec<&str> {
        let factor = share_of_items(self.slices.len());
        let is_worse = |slice: &Self| {
            let ends = slice.interval_with(factor);
            ends.is_some_and(|ends| ends.iter().all(|&end| better.gain(end) < -allowed))
        };
        self.slices.iter().filter(|(_, own)| is_worse(own)).map(|(name, _)| &name[..]).collect()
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
