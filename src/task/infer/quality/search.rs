//! Ranks documents for each query: by their vectors, or by the scores of pairs. Start at [`rankings`].

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rayon::prelude::*;

use super::similarity;
use crate::input::conventions::{Similarity, TextRules};
use crate::score::metrics::ranking::DEPTH;
use crate::score::sheet::Ranking;
use crate::task::infer::input::sentences::Sentences;
use crate::task::infer::input::truth::queries::{Queries, Query};
use crate::task::infer::output::inference::Item;
use crate::value::Blobs;

/// So many queries meet each document while it is in the cache.
const QUERIES_AT_ONCE: usize = 32;

pub fn rankings(
    all: &Queries,
    items: &[Item],
    sentences: &Sentences,
    blobs: &Blobs,
) -> Result<Vec<Ranking>> {
    let rules = &sentences.rules;
    if all.documents.is_empty() {
        let rows = items.chunks(1 + usize::from(sentences.has_split_pairs));
        let scores: Vec<f64> =
            rows.map(|row| similarity::of_row(row, Some(rules), blobs)).try_collect()?;
        return Ok(all.queries.iter().map(|query| of_pairs(query, &scores)).collect());
    }
    let (vectors, width) = vectors(items, rules, blobs)?;
    let (queries, documents) = vectors.split_at(all.documents.start * width);
    let blocks = queries.par_chunks(QUERIES_AT_ONCE * width);
    let nearest: Vec<_> = blocks
        .flat_map_iter(|block| match rules.similarity {
            Similarity::Cosine | Similarity::Dot => nearest(block, documents, width, |a, b| a * b),
            Similarity::Euclidean => nearest(block, documents, width, |a, b| -(a - b) * (a - b)),
            Similarity::Manhattan => nearest(block, documents, width, |a, b| -(a - b).abs()),
        })
        .collect();
    let rankings = all.queries.iter().zip(nearest).map(|(query, best)| {
        let grade = |&(_, document): &(f32, usize)| {
            query
                .graded
                .iter()
                .find(|own| own.0 == all.documents.start + document)
                .map_or(0.0, |own| own.1)
        };
        let others = best.iter().filter(|(_, document)| Some(*document) != query.itself);
        Ranking {
            found: others.take(DEPTH).map(grade).collect(),
            judged: grades(query),
            candidates: all.documents.len(),
        }
    });
    Ok(rankings.collect())
}

fn grades(query: &Query) -> Vec<f64> {
    query.graded.iter().map(|(_, grade)| *grade).collect()
}

/// Ties count against the model, since files often list the right answer first.
fn of_pairs(query: &Query, scores: &[f64]) -> Ranking {
    let order = query.graded.iter().sorted_by(|one, other| {
        (scores[other.0] + 0.0).total_cmp(&(scores[one.0] + 0.0)).then(one.1.total_cmp(&other.1))
    });
    let found = order.take(DEPTH).map(|(_, grade)| *grade).collect();
    Ranking { found, judged: grades(query), candidates: query.graded.len() }
}

/// Every item's vector, end to end, and how long each is.
fn vectors(items: &[Item], rules: &TextRules, blobs: &Blobs) -> Result<(Vec<f32>, usize)> {
    let width = similarity::vector(&items[0], rules, blobs)?.len();
    let mut all = Vec::with_capacity(items.len() * width);
    for item in items {
        let vector = similarity::vector(item, rules, blobs).with_context(|| item.name.clone())?;
        let mut length = 1.0;
        if rules.similarity == Similarity::Cosine {
            length = vector.iter().map(|value| value * value).sum::<f64>().sqrt();
        }
        let start = all.len();
        all.extend(vector.iter().map(|value| (value / length) as f32));
        if vector.len() != width || all[start..].iter().any(|value| !value.is_finite()) {
            bail!(
                "{}: its vector is zero, infinite or of another length, so it cannot be ranked",
                item.name
            );
        }
    }
    Ok((all, width))
}

/// Each query's best documents with their scores, the best first. Of two that tie, the earlier wins.
/// There is one to spare, for a query that finds itself.
fn nearest(
    queries: &[f32],
    documents: &[f32],
    width: usize,
    term: impl Fn(f32, f32) -> f32,
) -> Vec<Vec<(f32, usize)>> {
    let mut lists = vec![Vec::<(f32, usize)>::new(); queries.len() / width];
    for (number, document) in documents.chunks(width).enumerate() {
        for (query, best) in queries.chunks(width).zip(&mut lists) {
            let score = summed(query, document, &term);
            if best.get(DEPTH).is_none_or(|last| score > last.0) {
                best.insert(best.partition_point(|other| other.0 >= score), (score, number));
                best.truncate(DEPTH + 1);
            }
        }
    }
    lists
}

/// Eight sums side by side let the compiler use vector instructions.
fn summed(one: &[f32], other: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((ones, one_rest), (others, other_rest)) = (one.as_chunks::<8>(), other.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (one, other) in ones.iter().zip(others) {
        for lane in 0..8 {
            sums[lane] += term(one[lane], other[lane]);
        }
    }
    sums.into_iter().chain(one_rest.iter().zip(other_rest).map(|(&a, &b)| term(a, b))).sum()
}
