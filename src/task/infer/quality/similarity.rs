//! A row's score: the model's own, or how alike its two texts' vectors are. Start at [`of_row`].

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::input::conventions::{Similarity, TextRules};
use crate::task::infer::output::inference::Item;
use crate::task::infer::output::tensor::OutputTensor;
use crate::value::{Blobs, TensorDigest};

/// `row` is one item, or with `rules` the two of a pair.
pub fn of_row(row: &[Item], rules: Option<&TextRules>, blobs: &Blobs) -> Result<f64> {
    let value = match (row, rules) {
        ([one, other], Some(rules)) => of_pair([one, other], rules, blobs),
        _ => one_number(&row[0], blobs),
    };
    let name = || row.iter().map(|item| &item.name).join(" and ");
    let value = value.with_context(name)?;
    if !value.is_finite() {
        bail!("{}: its score is {value}, so it cannot be ranked", name());
    }
    Ok(value)
}

fn one_number(item: &Item, blobs: &Blobs) -> Result<f64> {
    match &item.tensors[..] {
        [only] if only.shape.iter().all(|&size| size == 1) => {
            Ok(OutputTensor::of(only, blobs)?.real(0))
        }
        _ => bail!(
            "it gave more than one score\nhelp: for a model that gives vectors, set `pooling`"
        ),
    }
}

fn of_pair(items: [&Item; 2], rules: &TextRules, blobs: &Blobs) -> Result<f64> {
    let [one, other] = items.map(|item| vector(item, rules, blobs));
    let [one, other] = [one?, other?];
    let differences = one.iter().zip(&other).map(|(a, b)| a - b).collect_vec();
    Ok(match rules.similarity {
        Similarity::Cosine => dot(&one, &other) / (dot(&one, &one) * dot(&other, &other)).sqrt(),
        Similarity::Dot => dot(&one, &other),
        Similarity::Euclidean => -dot(&differences, &differences).sqrt(),
        Similarity::Manhattan => -differences.iter().map(|own| own.abs()).sum::<f64>(),
    })
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}

/// The first row of an item's embedding.
pub fn vector(item: &Item, rules: &TextRules, blobs: &Blobs) -> Result<Vec<f64>> {
    let digest = embedding(&item.tensors)?;
    let width = digest.shape.last().copied().unwrap_or(1);
    if digest.shape.len() > 2 || digest.shape.contains(&0) || width == 1 {
        bail!(
            "`{}` has the shape {:?}, which is not one vector\n\
             help: set `pooling`; or, for a model that takes both texts at once, `pooling = false`",
            digest.name,
            digest.shape
        );
    }
    let mut vector = OutputTensor::of(digest, blobs)?.reals().take(width).collect_vec();
    if rules.normalises {
        let length = dot(&vector, &vector).sqrt();
        vector.iter_mut().for_each(|value| *value /= length);
    }
    vector.truncate(rules.dimensions.unwrap_or(width));
    Ok(vector)
}

/// A model's own `sentence_embedding`, or else the output that was pooled, or else the first.
fn embedding(tensors: &[TensorDigest]) -> Result<&TensorDigest> {
    let named = |name: &str| tensors.iter().find(|tensor| tensor.name == name);
    if let Some(known) = named("sentence_embedding").or(named("last_hidden_state")) {
        return Ok(known);
    }
    match tensors.iter().filter(|tensor| tensor.pooled).at_most_one() {
        Ok(pooled) => pooled.or(tensors.first()).context("it has no output"),
        Err(several) => bail!(
            "each of `{}` could be the embedding\nhelp: name that output `last_hidden_state`",
            several.map(|tensor| &tensor.name).join("`, `")
        ),
    }
}
