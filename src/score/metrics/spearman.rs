//! Spearman's rank correlation between a model's scores and the true ones.

use itertools::Itertools;

use super::{Definition, non_empty};
use crate::score::{Sheet, Tally};
use crate::value::Metric;

pub const SPEARMAN: Definition = Definition {
    metric: Metric { range: [-1.0, 1.0], ..Metric::quality("spearman", "Spearman") },
    needs: "a number for each item, and has nothing to rank where every row has the same truth, \
            or the same score from the model",
    tally,
};

fn tally(sheet: &Sheet) -> Option<Tally<'_>> {
    let rows = non_empty(&sheet.numbers)?;
    let truths = Ordering::of(rows.iter().map(|row| row.truth).collect());
    let answers = Ordering::of(rows.iter().map(|row| row.answer).collect());
    let once = vec![1; rows.len()];
    let ranks = truths.ranks(&once).into_iter().zip(answers.ranks(&once));
    let merits = ranks.map(|(truth, answer)| -(truth - answer).abs()).collect();
    let tally = Tally::whole(merits, move |counts| {
        correlation(&truths.ranks(counts), &answers.ranks(counts), counts)
    });
    // By chance it is 0, with a standard error of 1 ÷ √rows. Few rows show little either way.
    let is_guessing = tally.value().abs() <= (3.0 / (rows.len() as f64).sqrt()).min(0.2);
    let message = "its ranking is about what guessing gives: \
                   check the tokenizer, `pooling` and `truth`";
    Some(tally.guessing_if(is_guessing, message))
}

/// The rows in the order of their values, with those that are equal together.
struct Ordering {
    ties: Vec<Vec<usize>>,
}

impl Ordering {
    fn of(values: Vec<f64>) -> Self {
        let order =
            (0..values.len()).sorted_by(|&a, &b| values[a].total_cmp(&values[b])).collect_vec();
        Self { ties: order.chunk_by(|&a, &b| values[a] == values[b]).map(Vec::from).collect() }
    }

    /// Each row's rank less the mean rank, when it counts so many times. Ties share their mean.
    fn ranks(&self, counts: &[u32]) -> Vec<f64> {
        let mut ranks = vec![0.0; counts.len()];
        let mut below = -f64::from(counts.iter().sum::<u32>()) / 2.0;
        for tie in &self.ties {
            let size = f64::from(tie.iter().map(|&row| counts[row]).sum::<u32>());
            for &row in tie {
                ranks[row] = below + size / 2.0;
            }
            below += size;
        }
        ranks
    }
}

/// Pearson's correlation of values whose means are 0.
fn correlation(one: &[f64], other: &[f64], counts: &[u32]) -> f64 {
    let dot = |a: &[f64], b: &[f64]| {
        a.iter().zip(b).zip(counts).map(|((a, b), &count)| a * b * f64::from(count)).sum::<f64>()
    };
    dot(one, other) / (dot(one, one) * dot(other, other)).sqrt()
}
