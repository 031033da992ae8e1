//! How good the first ten documents for a query are, as `trec_eval` has it.

use itertools::Itertools;

use super::{Definition, non_empty};
use crate::score::sheet::Ranking;
use crate::score::{Sheet, Tally};
use crate::value::Metric;

pub const NDCG10: Definition = Definition {
    metric: Metric::quality("ndcg10", "nDCG@10"),
    needs: NEEDS,
    tally: |sheet| tally(sheet, ndcg),
};
pub const MRR10: Definition = Definition {
    metric: Metric::quality("mrr10", "MRR@10"),
    needs: NEEDS,
    tally: |sheet| tally(sheet, reciprocal_rank),
};

pub const DEPTH: usize = 10;

const NEEDS: &str = "`documents` or `query`, and each query's grades";

fn ndcg(query: &Ranking) -> f64 {
    let best = query.judged.iter().copied().sorted_by(|one, other| other.total_cmp(one));
    let ideal = discounted(best);
    if ideal > 0.0 { discounted(query.found.iter().copied()) / ideal } else { 0.0 }
}

fn discounted(grades: impl Iterator<Item = f64>) -> f64 {
    grades.take(DEPTH).zip(2..).map(|(grade, place)| grade.max(0.0) / f64::from(place).log2()).sum()
}

fn reciprocal_rank(query: &Ranking) -> f64 {
    let first = query.found.iter().take(DEPTH).position(|&grade| grade > 0.0);
    first.map_or(0.0, |at| 1.0 / (at + 1) as f64)
}

fn tally(sheet: &Sheet, figure: fn(&Ranking) -> f64) -> Option<Tally<'_>> {
    let queries = non_empty(&sheet.rankings)?;
    let values = queries.iter().map(figure).collect_vec();
    let message = "its ranking is about what guessing gives: \
                   check the tokenizer, `pooling` and `truth`";
    Some(Tally::mean(values.clone(), values).guessing_if(is_guessing(queries), message))
}

/// Whether its first document is of use no more often than one drawn at random may well be.
fn is_guessing(queries: &[Ranking]) -> bool {
    let chance = |own: &Ranking| {
        own.judged.iter().filter(|&&grade| grade > 0.0).count() as f64 / own.candidates as f64
    };
    let expected: f64 = queries.iter().map(chance).sum();
    let right = queries.iter().filter(|own| reciprocal_rank(own) == 1.0).count() as f64;
    let room = queries.len() as f64 - expected;
    room > 0.0 && right <= expected + (3.0 * expected.sqrt()).min(room / 5.0)
}
