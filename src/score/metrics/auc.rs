//! The area under the ROC curve. Of several classes, it is the mean of each against the rest.

use itertools::Itertools;

use super::{Definition, non_empty};
use crate::score::sheet::Chances;
use crate::score::{Sheet, Tally};
use crate::stats::mean;
use crate::value::Metric;

pub const AUC: Definition = Definition {
    metric: Metric::quality("auc", "AUC"),
    needs: "a score for each class, and items of two classes or more",
    tally,
};

/// One item, among all in the order of their scores for one class.
struct Step {
    row: usize,
    is_of_class: bool,
    /// Whether the next has a higher score.
    ends_tie: bool,
}

fn tally(sheet: &Sheet) -> Option<Tally<'_>> {
    let rows = non_empty(&sheet.chances)?;
    let mut sizes = rows.iter().counts_by(|row| row.truth);
    let rarest = *sizes.values().min()?;
    // The two curves of two classes mirror each other.
    if rows[0].scores.len() == 2 {
        sizes.remove(&0);
    }
    let curves = sizes.keys().sorted().map(|&class| steps(rows, class)).collect_vec();
    let merits = rows.iter().map(|row| row.scores[row.truth]).collect();
    let trials = rarest * rows.iter().map(|row| row.truth).unique().count();
    let tally = Tally::whole(merits, move |counts| {
        let areas = curves.iter().map(|steps| area(steps, counts));
        mean(&areas.filter(|area| !area.is_nan()).collect_vec())
    });
    // By chance it is a half, with a standard error of about 0.3 ÷ √(the rarest class's items).
    let is_guessing = tally.value() <= 0.5 + (1.0 / (rarest as f64).sqrt()).min(0.1);
    let message = "its AUC is about what guessing gives: check the input, `labels` and `truth`";
    // Each class counts alike, so the rarest says how much may have been missed.
    Some(tally.with_trials(trials, 1.0).guessing_if(is_guessing, message))
}

fn steps(rows: &[Chances], class: usize) -> Vec<Step> {
    let scores = rows.iter().map(|row| row.scores[class]).zip(0..);
    let order = scores.sorted_by(|one, other| one.0.total_cmp(&other.0)).collect_vec();
    let step = |(at, &(score, row)): (usize, &(f64, usize))| Step {
        row,
        is_of_class: rows[row].truth == class,
        ends_tie: order.get(at + 1).is_none_or(|next| next.0 != score),
    };
    order.iter().enumerate().map(step).collect()
}

/// The share of the pairs, of an item of the class and another, that are in the right order.
fn area(steps: &[Step], counts: &[u32]) -> f64 {
    let mut below = [0_u64; 2];
    let mut tied = [0_u64; 2];
    let mut half_pairs = 0;
    for step in steps {
        tied[usize::from(step.is_of_class)] += u64::from(counts[step.row]);
        if step.ends_tie {
            half_pairs += tied[1] * (2 * below[0] + tied[0]);
            below = [below[0] + tied[0], below[1] + tied[1]];
            tied = [0; 2];
        }
    }
    half_pairs as f64 / (2 * below[0] * below[1]) as f64
}
