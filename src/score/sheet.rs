//! What a model answered, and what was right, in the terms that metrics take. Start at [`Sheet`].

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

use super::metrics::{self, Definition};
use super::{Scores, Tally};
use crate::value::{DoubtName, Metric, Notice};

const MOST_SLICES: usize = 1000;

/// Each list has an entry for every item, or none if the outputs and the truth cannot give it.
#[derive(Default)]
pub struct Sheet {
    pub names: Vec<String>,
    /// Each item's value in the column `by`.
    pub slices: Vec<String>,
    pub classes: Vec<Classified>,
    /// For choices: the same, where each one's likelihood is divided by its length.
    pub classes_by_length: Vec<Classified>,
    /// How many classes the model has, if it is known to be a classifier.
    pub class_count: Option<usize>,
    pub chances: Vec<Chances>,
    pub numbers: Vec<Pair<f64>>,
    pub texts: Vec<Pair<String>>,
    pub pixels: Vec<Vec<ClassPixels>>,
    pub rankings: Vec<Ranking>,
    /// What each function of the user's own gave for each item.
    pub own: Vec<(Metric, Vec<f64>)>,
    /// A file that has each item as [`super::Shown`], on a line of JSON.
    pub shown: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Pair<T> {
    pub truth: T,
    pub answer: T,
}

#[derive(Clone)]
pub struct Classified {
    pub truth: usize,
    /// The model's best classes, the best first. There is at least one.
    pub answers: Vec<usize>,
}

/// How likely the model holds each class to be.
#[derive(Clone)]
pub struct Chances {
    pub truth: usize,
    pub scores: Vec<f64>,
}

/// How many of one picture's pixels are of a class: by the truth, by the model, and by both.
#[derive(Clone, Copy, Default)]
pub struct ClassPixels {
    pub class: usize,
    pub truth: u64,
    pub answer: u64,
    pub both: u64,
}

/// One query's grades, where 0 is of no use.
#[derive(Clone)]
pub struct Ranking {
    /// Those of the documents that the model put first, in its order.
    pub found: Vec<f64>,
    /// Those of all that were judged, in any order.
    pub judged: Vec<f64>,
    /// How many documents the model chose from.
    pub candidates: usize,
}

impl Sheet {
    /// Scores the `wanted` metrics and the user's own, on all items and on each slice.
    pub fn score(&self, wanted: &[&Definition], notices: &mut Vec<Notice>) -> Result<Scores> {
        let mut tallies = Vec::new();
        for Definition { metric, needs, tally } in wanted {
            let Some(tally) = tally(self) else {
                let others = metrics::ALL.iter().filter(|other| (other.tally)(self).is_some());
                bail!(
                    "`{}` needs {needs}\nhelp: this model and this truth can give `{}`",
                    metric.name,
                    others.map(|other| other.metric.name).join("`, `")
                );
            };
            if !tally.value().is_finite() {
                bail!("these items have no `{}`, which needs {needs}", metric.name);
            }
            notices.extend(tally.guessing.map(|why| DoubtName::Guessing.because(why).into()));
            tallies.push((*metric, tally));
        }
        tallies.extend(self.own_tallies());
        let mut scores = Scores::new(self.names.clone(), tallies);
        scores.shown.clone_from(&self.shown);
        for (name, rows) in self.rows_by_slice() {
            let slice = self.part(&rows);
            let tallies = wanted.iter().filter_map(|own| Some((own.metric, (own.tally)(&slice)?)));
            let defined = tallies.filter(|(_, tally)| tally.value().is_finite());
            let tallies = defined.chain(slice.own_tallies()).collect();
            scores.slices.push((name.into(), Scores::new(slice.names.clone(), tallies)));
        }
        Ok(scores)
    }

    fn own_tallies(&self) -> impl Iterator<Item = (Metric, Tally<'_>)> {
        self.own.iter().map(|(metric, values)| (*metric, metrics::own::tally(metric, values)))
    }

    fn rows_by_slice(&self) -> IndexMap<&str, Vec<usize>> {
        let mut rows: IndexMap<&str, Vec<usize>> = IndexMap::new();
        for (row, slice) in self.slices.iter().enumerate() {
            rows.entry(slice).or_default().push(row);
        }
        rows.sort_keys();
        rows
    }

    /// Only these of its rows.
    pub fn part(&self, rows: &[usize]) -> Self {
        fn pick<T: Clone>(all: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().filter_map(|&row| all.get(row).cloned()).collect()
        }
        Self {
            names: pick(&self.names, rows),
            slices: pick(&self.slices, rows),
            classes: pick(&self.classes, rows),
            classes_by_length: pick(&self.classes_by_length, rows),
            shown: None,
            class_count: self.class_count,
            chances: pick(&self.chances, rows),
            numbers: pick(&self.numbers, rows),
            texts: pick(&self.texts, rows),
            pixels: pick(&self.pixels, rows),
            rankings: pick(&self.rankings, rows),
            own: self.own.iter().map(|(metric, values)| (*metric, pick(values, rows))).collect(),
        }
    }
}

/// Fails if the slices are too many, or if two are one that was spelt in two ways.
pub fn check_slices<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut by_letters = HashMap::new();
    for name in names.unique() {
        if let Some(other) = by_letters.insert(name.nfkc().collect::<String>().to_lowercase(), name)
        {
            bail!(
                "the column `by` has both {other:?} and {name:?}\nhelp: spell each slice in one way"
            );
        }
    }
    if by_letters.len() > MOST_SLICES {
        bail!(
            "the column `by` has over {MOST_SLICES} values\n\
             help: name one that puts the items into a few groups, such as their language"
        );
    }
    Ok(())
}

/// The slice that a cell of the column `by` stands for.
pub fn slice_name(cell: &str) -> String {
    if cell.trim().is_empty() { "(empty)" } else { cell.trim() }.into()
}
