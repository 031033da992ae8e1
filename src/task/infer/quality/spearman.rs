//! Spearman's rank correlation between a model's scores and the true ones. Start at [`score`].

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::quality::{Score, Scores};
use crate::task::infer::metrics::SPEARMAN;
use crate::value::{DoubtName, Notice};

pub struct Row {
    pub name: String,
    pub truth: f64,
    pub predicted: f64,
}

pub fn score(rows: &[Row], notices: &mut Vec<Notice>) -> Result<Scores> {
    let truths = Ordering::of(rows.iter().map(|row| row.truth).collect());
    let predictions = Ordering::of(rows.iter().map(|row| row.predicted).collect());
    for (ordering, what) in [(&truths, "truth"), (&predictions, "score from the model")] {
        if ordering.ties.len() < 2 {
            bail!("every row has the same {what}, so there is nothing to rank");
        }
    }
    let [score] = Score::of_whole(rows.len(), rows.len(), |counts| {
        [correlation(&truths.ranks(counts), &predictions.ranks(counts), counts)]
    });
    // By chance it is 0, with a standard error of 1 ÷ √rows. Few rows show little either way.
    if score.value().abs() <= (3.0 / (rows.len() as f64).sqrt()).min(0.2) {
        let message = "its ranking is about what guessing gives: \
                       check the tokenizer, `pooling` and `truth`";
        notices.push(DoubtName::Guessing.because(message).into());
    }
    let once = vec![1; rows.len()];
    let ranks = truths.ranks(&once).into_iter().zip(predictions.ranks(&once));
    Ok(Scores {
        fingerprint: 0,
        merits: ranks.map(|(truth, predicted)| -(truth - predicted).abs()).collect(),
        items: rows.iter().map(|row| row.name.clone()).collect(),
        metrics: vec![(SPEARMAN, score)],
    })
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
