//! Top-1 and top-5 accuracy. Start at [`Classes`].

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;

use super::truth::Answers;
use super::{TOP1, TOP5};
use crate::input::labels::{LabelIndex, Labels};
use crate::quality::{Score, Scores};
use crate::task::infer::output::Item;
use crate::task::infer::top::ClassRow;
use crate::value::{DoubtName, Notice};

pub struct Classes {
    /// The index of each item's true class.
    truths: Vec<Option<usize>>,
    count: usize,
    /// Whether numbered folders were taken as indices, where `ImageFolder` would sort them as text.
    has_two_numberings: bool,
}

impl Classes {
    /// An answer is a name from the labels, or else an index.
    pub fn new(answers: &Answers, row: ClassRow, labels: Option<&Labels>) -> Result<Self> {
        if let Some(labels) = labels.filter(|_| row.names.is_none()) {
            bail!(
                "the model has {} classes and its labels file {} labels, so a truth cannot be trusted\n\
                 help: give the model's own labels, with any background class",
                row.classes,
                labels.likeliest().len()
            );
        }
        let names = row.names.map(LabelIndex::new);
        let distinct = answers.answers.iter().flatten().unique().sorted().collect_vec();
        // This is how torchvision's `ImageFolder` numbers classes, and so how most models learnt them.
        let could_be_in_order =
            answers.are_folders && names.is_none() && distinct.len() == row.classes;
        let are_indices =
            distinct.iter().all(|answer| as_index(answer).is_some_and(|at| at < row.classes));
        let are_in_order = could_be_in_order && !are_indices;
        let has_two_numberings = could_be_in_order
            && are_indices
            && !distinct.is_sorted_by_key(|answer| as_index(answer));
        let mut indices = HashMap::new();
        for (rank, &answer) in distinct.iter().enumerate() {
            let index =
                if are_in_order { Ok(rank) } else { index_of(answer, row.classes, names.as_ref()) };
            let index = index.map_err(|cause| {
                let item = answers.answers.iter().position(|own| own.as_ref() == Some(answer));
                let place = &answers.places[item.unwrap_or(0)];
                anyhow!("{}: the class of {place} is {answer:?}, {cause}", answers.source)
            })?;
            indices.insert(answer, index);
        }
        let truths = answers.answers.iter().map(|answer| Some(indices[answer.as_ref()?]));
        Ok(Self { truths: truths.collect(), count: row.classes, has_two_numberings })
    }

    pub fn score(&self, items: &[Item], notices: &mut Vec<Notice>) -> Scores {
        let scored =
            items.iter().zip(&self.truths).filter_map(|(item, truth)| Some((item, (*truth)?)));
        let scored = scored.collect_vec();
        let rank = |&(item, truth): &(&Item, usize)| {
            item.top.iter().position(|class| class.index == truth)
        };
        let ranks = scored.iter().map(rank).collect_vec();
        let right = ranks.iter().filter(|&&rank| rank == Some(0)).count();
        // With two bad models, a limit on the change would pass.
        if right as f64 <= self.most_right_by_guessing(&scored) {
            let message = "its top-1 is about what guessing gives: \
                           check the preprocessing, `labels` and `truth`";
            notices.push(DoubtName::Guessing.because(message).into());
        }
        if self.count_right_in_text_order(&scored).is_some_and(|other| other > right) {
            let message = "the folders' names were taken as indices, but the model does better in \
                           the order of torchvision's `ImageFolder`, which is 0, 1, 10, …: \
                           if it learnt that order, list it in `labels`";
            notices.push(DoubtName::MisreadInput.because(message).into());
        }
        let mut metrics =
            vec![(TOP1, Score::Hits(ranks.iter().map(|&rank| rank == Some(0)).collect()))];
        if self.count > 5 {
            metrics.push((TOP5, Score::Hits(ranks.iter().map(Option::is_some).collect())));
        }
        Scores {
            items: scored.iter().map(|(item, _)| item.name.clone()).collect(),
            fingerprint: 0,
            merits: ranks.iter().map(|rank| -(rank.unwrap_or(5) as f64)).collect(),
            metrics,
        }
    }

    /// How many items a model may get right that gives these answers, but ignores its input.
    ///
    /// As in Cohen's kappa, that takes in a model which always names the commonest class.
    fn most_right_by_guessing(&self, scored: &[(&Item, usize)]) -> f64 {
        let items = scored.len() as f64;
        let truths = scored.iter().counts_by(|(_, truth)| *truth);
        let expected = if truths.len() == 1 {
            // Where all items are of one class, a sound model too always names it.
            items / self.count as f64
        } else {
            let answers = scored.iter().filter_map(|(item, _)| item.top.first());
            answers.filter_map(|best| truths.get(&best.index)).sum::<usize>() as f64 / items
        };
        let luck = 3.0 * (expected * (1.0 - expected / items)).sqrt();
        // On few items luck could explain anything, which the interval shows.
        expected + luck.min((items - expected) / 5.0)
    }

    /// How many items would be right under the other numbering, if there are two.
    fn count_right_in_text_order(&self, scored: &[(&Item, usize)]) -> Option<usize> {
        if !self.has_two_numberings {
            return None;
        }
        let folders = (0..self.count).sorted_by_key(usize::to_string).collect_vec();
        let right = scored.iter().filter(|(item, truth)| {
            item.top.first().is_some_and(|best| folders[best.index] == *truth)
        });
        Some(right.count())
    }
}

/// The error ends a sentence that names the answer.
fn index_of(answer: &str, classes: usize, names: Option<&LabelIndex>) -> Result<usize, String> {
    match (names.map_or(&[][..], |names| names.find(answer)), as_index(answer)) {
        (&[index], _) => Ok(index),
        (&[one, other, ..], _) => {
            Err(format!("which names both class {one} and class {other}\nhelp: give its index"))
        }
        (_, Some(index)) if index < classes => Ok(index),
        (_, Some(_)) => Err(format!(
            "but the model's classes run from 0 to {}\nhelp: count classes from 0",
            classes - 1
        )),
        _ if names.is_some() => {
            Err("which is not among the labels\nhelp: give a name from `labels`, or an index"
                .into())
        }
        _ => Err("which is no index\nhelp: set `labels` to the model's class names".into()),
    }
}

/// pandas writes `3.0` in a column that has a gap.
fn as_index(answer: &str) -> Option<usize> {
    answer.strip_suffix(".0").unwrap_or(answer).parse().ok()
}
