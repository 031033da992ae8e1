//! From each metric's tally to its interval, and to its change. Start at [`Scores::new`].

use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::figures::{Change, Changes, Flipped, Flips, Qualities, Quality};
use super::{proportion, resample};
use crate::files;
use crate::value::Metric;

/// How many of the items that lost most are named.
const WORST_NAMED: usize = 5;

/// How many questions are shown that turned wrong, and that turned right.
const FLIPS_SHOWN: [usize; 2] = [3, 2];

/// A question, as a report shows it.
#[derive(Serialize, Deserialize)]
pub struct Shown {
    pub question: String,
    pub truth: String,
    pub answer: String,
}

/// Gives a figure when it is told how many times each item counts.
type Measure<'a> = Box<dyn Fn(&[u32]) -> f64 + 'a>;

/// What a metric takes from each item, and how the items add up.
pub struct Tally<'a> {
    /// How well the model did on each item, where more is better.
    merits: Vec<f64>,
    sum: Sum<'a>,
    /// What to tell the user, if a model that ignores its input would do as well.
    pub guessing: Option<&'static str>,
}

enum Sum<'a> {
    Hits(Vec<bool>),
    Whole { measure: Measure<'a>, least_error: f64 },
}

impl<'a> Tally<'a> {
    /// The share of the items that were right.
    pub fn hits(hits: Vec<bool>, merits: Vec<f64>) -> Self {
        Self { merits, sum: Sum::Hits(hits), guessing: None }
    }

    /// A figure of all items together, which an item that is wholly wrong moves by 1 ÷ items.
    pub fn whole(merits: Vec<f64>, measure: impl Fn(&[u32]) -> f64 + 'a) -> Self {
        let least_error = resample::unseen_share(merits.len() as f64);
        Self { merits, sum: Sum::Whole { measure: Box::new(measure), least_error }, guessing: None }
    }

    pub fn mean(values: Vec<f64>, merits: Vec<f64>) -> Self {
        Self::whole(merits, move |counts| weighted_sum(&values, counts) / values.len() as f64)
    }

    /// The same, for a model that had so many chances to go wrong, each by as much as `scale`.
    pub fn with_trials(mut self, trials: usize, scale: f64) -> Self {
        if let Sum::Whole { least_error, .. } = &mut self.sum {
            *least_error = resample::unseen_share(trials as f64) * scale;
        }
        self
    }

    pub fn guessing_if(self, is_guessing: bool, message: &'static str) -> Self {
        Self { guessing: is_guessing.then_some(message), ..self }
    }

    /// The figure over all items. It is NaN where the items cannot give one.
    pub fn value(&self) -> f64 {
        match &self.sum {
            Sum::Hits(hits) => count_right(hits) as f64 / hits.len() as f64,
            Sum::Whole { measure, .. } => measure(&vec![1; self.merits.len()]),
        }
    }
}

pub fn weighted_sum(values: &[f64], counts: &[u32]) -> f64 {
    // Each addition to one sum would have to wait for the last.
    let mut sums = [0.0; 8];
    for (values, counts) in values.chunks(8).zip(counts.chunks(8)) {
        for ((sum, value), &count) in sums.iter_mut().zip(values).zip(counts) {
            *sum += value * f64::from(count);
        }
    }
    sums.iter().sum()
}

fn count_right(hits: &[bool]) -> usize {
    hits.iter().filter(|&&hit| hit).count()
}

/// All that it takes to give a cell's quality, and to compare it with another's item by item.
pub struct Scores {
    /// The names of the items that have a truth.
    items: Vec<String>,
    /// Tells apart items that have the same names, such as one text in two vocabularies.
    pub fingerprint: u64,
    metrics: Vec<Score>,
    pub slices: Vec<(String, Self)>,
    /// A file that has each item as [`Shown`], with its answer by the first metric.
    pub(super) shown: Option<PathBuf>,
}

struct Score {
    metric: Metric,
    value: f64,
    merits: Vec<f64>,
    spread: Spread,
}

enum Spread {
    Hits(Vec<bool>),
    Resampled {
        figures: Vec<f64>,
        /// How far cases of a kind that no item shows could move it.
        least_error: f64,
    },
}

impl Scores {
    pub fn new(items: Vec<String>, tallies: Vec<(Metric, Tally)>) -> Self {
        let mut resampled = vec![Vec::new(); tallies.len()];
        if tallies.iter().any(|(_, tally)| matches!(tally.sum, Sum::Whole { .. })) {
            for counts in resample::counts(items.len()) {
                for ((_, tally), figures) in tallies.iter().zip(&mut resampled) {
                    if let Sum::Whole { measure, .. } = &tally.sum {
                        figures.push(measure(&counts));
                    }
                }
            }
        }
        let metrics = tallies.into_iter().zip(resampled).map(|((metric, tally), figures)| Score {
            metric,
            value: tally.value(),
            merits: tally.merits,
            spread: match tally.sum {
                Sum::Hits(hits) => Spread::Hits(hits),
                Sum::Whole { least_error, .. } => Spread::Resampled { figures, least_error },
            },
        });
        Self { items, fingerprint: 0, metrics: metrics.collect(), slices: Vec::new(), shown: None }
    }

    pub fn values(&self) -> impl Iterator<Item = (Metric, f64)> {
        self.metrics.iter().map(|score| (score.metric, score.value))
    }

    pub fn qualities(&self) -> Qualities {
        let mut qualities: Qualities =
            self.metrics.iter().map(|own| (own.metric.name.into(), own.quality())).collect();
        for (slice, scores) in &self.slices {
            for (name, quality) in scores.qualities() {
                qualities[&name].slices.insert(slice.clone(), quality);
            }
        }
        qualities
    }

    /// The change in each metric that both have. There is none unless their items are the same.
    pub fn changes_from(&self, baseline: &Self) -> Changes {
        let mut changes = Changes::new();
        if self.items != baseline.items || self.fingerprint != baseline.fingerprint {
            return changes;
        }
        let slices = self.slices.iter().filter_map(|(slice, own)| {
            let (_, other) = baseline.slices.iter().find(|(other, _)| other == slice)?;
            Some((slice, own.changes_from(other)))
        });
        let slices = slices.collect_vec();
        for own in &self.metrics {
            let Metric { name, better, .. } = own.metric;
            let other = baseline.metrics.iter().find(|other| other.metric == own.metric);
            let Some(mut change) = other.and_then(|other| own.change(other, &self.items)) else {
                continue;
            };
            let of_metric = slices
                .iter()
                .filter_map(|(slice, all)| Some(((*slice).clone(), all.get(name)?.clone())));
            let gain = |(_, change): &(String, Change)| better.gain(change.change);
            change.slices = of_metric.sorted_by(|a, b| gain(a).total_cmp(&gain(b))).collect();
            changes.insert(name.into(), change);
        }
        if let Some(first) = self.metrics.first().and_then(|own| changes.get_mut(own.metric.name)) {
            first.flipped = self.flipped(baseline).unwrap_or_default();
        }
        changes
    }

    fn flipped(&self, baseline: &Self) -> Option<Vec<Flipped>> {
        let (Spread::Hits(own), Spread::Hits(other)) =
            (&self.metrics.first()?.spread, &baseline.metrics.first()?.spread)
        else {
            return None;
        };
        let show = |scores: &Self, at: usize| {
            files::read_json_lines::<Shown>(scores.shown.as_ref()?).ok()?.nth(at)?.ok()
        };
        let mut flipped = Vec::new();
        for (turned_right, most) in [false, true].into_iter().zip(FLIPS_SHOWN) {
            let turned =
                (0..own.len()).filter(|&at| own[at] == turned_right && other[at] != own[at]);
            for at in turned.take(most) {
                let Shown { question, truth, answer: after } = show(self, at)?;
                let (item, before) = (self.items[at].clone(), show(baseline, at)?.answer);
                flipped.push(Flipped { item, turned_right, question, truth, before, after });
            }
        }
        Some(flipped)
    }
}

impl Score {
    fn quality(&self) -> Quality {
        let (value, items) = (self.value, self.merits.len());
        let (ci95, right) = match &self.spread {
            Spread::Hits(hits) => {
                (Some(proportion::wilson(value, items as f64)), Some(count_right(hits)))
            }
            Spread::Resampled { figures, least_error } => {
                let ends = resample::interval(value, figures.iter().copied(), items, *least_error);
                let [least, most] = self.metric.range;
                (ends.map(|[low, high]| [low.max(least), high.min(most)]), None)
            }
        };
        Quality { value, ci95, items, right, slices: Qualities::new() }
    }

    fn change(&self, baseline: &Self, names: &[String]) -> Option<Change> {
        let items = names.len();
        let gain = |at: usize| self.merits[at] - baseline.merits[at];
        let (change, ci95, flips, lost) = match (&self.spread, &baseline.spread) {
            (Spread::Hits(own), Spread::Hits(other)) => {
                let lost = (0..items).filter(|&at| other[at] && !own[at]).collect_vec();
                let to_right = (0..items).filter(|&at| own[at] && !other[at]).count();
                let [gains, losses, all] = [to_right, lost.len(), items].map(|count| count as f64);
                let flips = Flips { to_wrong: lost.len(), to_right };
                let ends = proportion::tango(gains, losses, all);
                ((gains - losses) / all, Some(ends), Some(flips), lost)
            }
            (
                Spread::Resampled { figures, least_error },
                Spread::Resampled { figures: base_figures, least_error: base_error },
            ) => {
                let change = self.value - baseline.value;
                let lost = (0..items).filter(|&at| gain(at) < 0.0).collect_vec();
                let moved = [lost.len(), (0..items).filter(|&at| gain(at) > 0.0).count()];
                let changes = figures.iter().zip(base_figures).map(|(own, base)| own - base);
                let least_error = least_error.max(*base_error);
                (
                    change,
                    resample::paired_interval(change, changes, items, moved, least_error),
                    None,
                    lost,
                )
            }
            _ => return None,
        };
        let worst = lost.into_iter().sorted_by(|&one, &other| gain(one).total_cmp(&gain(other)));
        let worst = worst.take(WORST_NAMED).map(|at| names[at].clone()).collect();
        Some(Change {
            change,
            ci95,
            items,
            flips,
            worst,
            flipped: Vec::new(),
            slices: Changes::new(),
        })
    }
}
