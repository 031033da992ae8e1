//! The share of questions that a language model answers rightly.

use super::accuracy::{among_best, does_no_better_than_guessing};
use super::{Definition, non_empty};
use crate::score::sheet::Classified;
use crate::score::{Sheet, Tally};
use crate::value::Metric;

const GUESSING: &str =
    "its accuracy is about what guessing gives: check `template`, `chat`, `truth` and `match`";

pub const ACCURACY: Definition = Definition {
    metric: Metric::quality("accuracy", "Accuracy"),
    needs: "each question's answer",
    tally: |sheet| tally(&sheet.classes, sheet),
};

pub const ACCURACY_NORM: Definition = Definition {
    metric: Metric::quality("accuracy_norm", "Accuracy by length"),
    needs: "`choices`",
    tally: |sheet| tally(&sheet.classes_by_length, sheet),
};

fn tally<'a>(rows: &'a [Classified], sheet: &Sheet) -> Option<Tally<'a>> {
    let is_guessing = does_no_better_than_guessing(non_empty(rows)?, sheet.class_count?);
    Some(among_best(1, rows).guessing_if(is_guessing, GUESSING))
}
