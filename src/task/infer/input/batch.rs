//! Puts several items into one call, for the setting `batch`. Start at [`join`].

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::feed::{Feed, ItemFacts, Origin};
use super::picture::LastPicture;
use crate::value::{Dim, Tensor, TensorInfo};

const HELP: &str = "help: export the model with an open first dimension, or remove `batch`";

/// The tensors of a call that has these items, and what it takes to read each one's outputs.
pub fn join(feed: &Feed, items: &[usize]) -> Result<(Vec<Tensor>, Vec<ItemFacts>)> {
    let mut tensors = Vec::new();
    let mut facts = Vec::new();
    let length = feed.sentences().map(|own| own.common_length(items)).transpose()?;
    for &item in items {
        if let Some(sentences) = feed.sentences() {
            let (own, lengths) = sentences.tensors(item, length)?;
            tensors.push(own);
            facts.push(ItemFacts { lengths: Some(lengths), ..ItemFacts::default() });
        } else {
            let built = feed.build(item, &mut LastPicture::default())?;
            tensors.push(built.tensors);
            facts.push(built.facts);
        }
    }
    if !feed.inputs.iter().any(|info| takes_rows(feed, info, items.len())) {
        let shapes = feed.inputs.iter().map(TensorInfo::shape_text).join(" and ");
        bail!("`batch` is {}, and the model takes {shapes}\n{HELP}", items.len());
    }
    let joined = feed.inputs.iter().enumerate().map(|(at, info)| {
        let parts = tensors.iter().map(|own| &own[at]).collect_vec();
        join_one(feed, info, &parts).with_context(|| format!("the input `{}`", info.name))
    });
    Ok((joined.try_collect()?, facts))
}

fn takes_rows(feed: &Feed, info: &TensorInfo, batch: usize) -> bool {
    match info.shape.first() {
        _ if !feed.is_declared => true,
        Some(Dim::Open(_)) => true,
        Some(&Dim::Fixed(size)) => size == batch,
        None => false,
    }
}

fn join_one(feed: &Feed, info: &TensorInfo, parts: &[&Tensor]) -> Result<Tensor> {
    if !takes_rows(feed, info, parts.len()) {
        // Such as a sample rate, which holds for the whole call.
        if parts.iter().map(|part| part.bytes()).all_equal() {
            return Ok(parts[0].clone());
        }
        bail!("it has room for one item, and the items differ in it\n{HELP}");
    }
    if !parts.iter().map(|part| part.shape()).all_equal() {
        bail!(
            "the items have unlike shapes, and padding them could change their answers\n\
             help: give them one size, or remove `batch`"
        );
    }
    // A model that fixes its batch size is otherwise given one item that many times.
    let is_fixed = feed.is_declared && matches!(info.shape[0], Dim::Fixed(_));
    if !is_fixed && parts[0].shape().first() != Some(&1) {
        bail!(
            "one item has the shape {:?}, which does not start with 1\n\
             help: write `shape` for one item, and leave the number to `batch`",
            parts[0].shape()
        );
    }
    let row_bytes = (parts[0].bytes().len() / parts.len()).max(1);
    if is_fixed
        && matches!(feed.origin, Origin::Files { .. })
        && parts.iter().any(|part| !part.bytes().chunks(row_bytes).all_equal())
    {
        bail!(
            "one item is a whole batch already, and only its first row would run\n\
             help: remove `batch`"
        );
    }
    let rows: Vec<Tensor> = parts.iter().map(|part| part.row(0)).try_collect()?;
    Tensor::concatenate(&rows.iter().collect_vec())
}

/// Fills a call that is short of items with some of `others`, whose outputs nobody reads.
pub fn filled(members: &[usize], size: usize, others: impl Iterator<Item = usize>) -> Vec<usize> {
    let others = others.filter(|item| !members.contains(item));
    let distinct = members.iter().copied().chain(others).take(size).collect_vec();
    distinct.into_iter().cycle().take(size).collect()
}
