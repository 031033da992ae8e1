//! The share of items whose class is the model's best, or among its best five.

use itertools::Itertools;

use super::{Definition, non_empty};
use crate::score::sheet::Classified;
use crate::score::{Sheet, Tally};
use crate::value::Metric;

pub const NEEDS: &str = "a classifier, and each item's class. A lone score must be from 0 to 1 \
                         throughout, or mostly outside that, or named `logits`";

pub const GUESSING: &str =
    "its top-1 is about what guessing gives: check the preprocessing, `labels` and `truth`";

pub const TOP1: Definition = Definition {
    metric: Metric::quality("top1", "top-1"),
    needs: NEEDS,
    tally: |sheet| {
        Some(among_best(1, non_empty(&sheet.classes)?).guessing_if(is_guessing(sheet), GUESSING))
    },
};

pub const TOP5: Definition = Definition {
    metric: Metric::quality("top5", "top-5"),
    needs: "a score for each of over five classes",
    tally: |sheet| {
        let rows = non_empty(&sheet.classes)?;
        let has_ranks = sheet.class_count? > 5 && rows.iter().all(|row| row.answers.len() > 1);
        has_ranks.then(|| among_best(5, rows))
    },
};

pub fn among_best(best: usize, rows: &[Classified]) -> Tally<'_> {
    let rank = |row: &Classified| row.answers.iter().position(|&answer| answer == row.truth);
    let ranks = rows.iter().map(|row| rank(row).unwrap_or(5));
    Tally::hits(
        ranks.clone().map(|rank| rank < best).collect(),
        ranks.map(|rank| -(rank as f64)).collect(),
    )
}

/// With two such models, a limit on the change would pass.
pub fn is_guessing(sheet: &Sheet) -> bool {
    sheet.class_count.is_some_and(|classes| does_no_better_than_guessing(&sheet.classes, classes))
}

pub fn does_no_better_than_guessing(rows: &[Classified], classes: usize) -> bool {
    let right = rows.iter().filter(|row| row.answers[0] == row.truth).count();
    right as f64 <= most_right_by_guessing(rows, classes)
}

/// How many items a model may get right that gives these answers, but ignores its input.
///
/// As in Cohen's kappa, that takes in a model which always names the commonest class.
fn most_right_by_guessing(rows: &[Classified], classes: usize) -> f64 {
    let items = rows.len() as f64;
    let truths = rows.iter().counts_by(|row| row.truth);
    let expected = if truths.len() == 1 {
        // Where all items are of one class, a sound model too always names it.
        items / classes as f64
    } else {
        let answers = rows.iter().filter_map(|row| row.answers.first());
        answers.filter_map(|best| truths.get(best)).sum::<usize>() as f64 / items
    };
    let luck = 3.0 * (expected * (1.0 - expected / items)).sqrt();
    // On few items luck could explain anything, which the interval shows.
    expected + luck.min((items - expected) / 5.0)
}
