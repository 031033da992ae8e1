//! Word and character error rates, as `jiwer` gives them: all edits over all that was said.

use itertools::Itertools;

use super::{Definition, non_empty};
use crate::score::scores::weighted_sum;
use crate::score::{Sheet, Tally};
use crate::value::{Better, Metric};

pub const WER: Definition = Definition {
    metric: rate("wer", "WER"),
    needs: NEEDS,
    tally: |sheet| tally(sheet, word_edits),
};
pub const CER: Definition = Definition {
    metric: rate("cer", "CER"),
    needs: NEEDS,
    tally: |sheet| tally(sheet, character_edits),
};

const NEEDS: &str = "a model that gives text, and a transcript of each item";

/// Insertions take it past 1. It is still a share, in which a point is 0.01, so it has a bound.
const fn rate(name: &'static str, title: &'static str) -> Metric {
    Metric { better: Better::Lower, range: [0.0, f64::MAX], ..Metric::quality(name, title) }
}

/// The fewest words to change, drop or add, and how many the truth has.
pub fn word_edits(truth: &str, answer: &str) -> [usize; 2] {
    let [truth, answer] = [truth, answer].map(|text| text.split_whitespace().collect_vec());
    [strsim::generic_levenshtein(&truth, &answer), truth.len()]
}

fn character_edits(truth: &str, answer: &str) -> [usize; 2] {
    [strsim::levenshtein(truth.trim(), answer.trim()), truth.trim().chars().count()]
}

fn tally(sheet: &Sheet, count: fn(&str, &str) -> [usize; 2]) -> Option<Tally<'_>> {
    let each = non_empty(&sheet.texts)?.iter().map(|row| count(&row.truth, &row.answer));
    let (edits, lengths): (Vec<f64>, Vec<f64>) =
        each.map(|[edits, length]| (edits as f64, length as f64)).unzip();
    let merits = edits.iter().map(|edits| -edits).collect();
    let tally = Tally::whole(merits, move |counts| {
        weighted_sum(&edits, counts) / weighted_sum(&lengths, counts)
    });
    let is_guessing = tally.value() >= 0.9;
    let message = "hardly a word of its text is right: if only case or punctuation differ, set \
                   `normalize = true`; else check `sample_rate` and `truth`";
    Some(tally.guessing_if(is_guessing, message))
}
