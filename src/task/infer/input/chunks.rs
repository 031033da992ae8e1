//! Builds a run of items for several models at once, on every core. Start at [`build`].

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::feed::{Built, ItemFacts, LastPicture};
use super::items::Items;
use crate::task::infer::payload::InputItem;
use crate::value::Tensor;

/// A batch has at most this many items and this many bytes, so that it needs little more memory.
const MOST_IN_A_BATCH: usize = 32;
const MOST_BATCH_BYTES: usize = 4 << 20;

/// One form in which workers are given an input's items.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub items: &'a Items,
    pub is_batched: bool,
}

impl PartialEq for Stream<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.items, other.items) && self.is_batched == other.is_batched
    }
}

/// What a worker takes in one call: an item, or a batch of them.
pub struct Call {
    pub input: InputItem,
    pub members: Vec<(usize, ItemFacts)>,
}

/// How many items of this size go into a batch.
pub fn batch_size(item_bytes: usize) -> usize {
    (MOST_BATCH_BYTES / item_bytes.max(1)).clamp(1, MOST_IN_A_BATCH)
}

/// Threads that give way to a worker. Models run one after another, so the pass waits on them.
pub fn builders() -> Result<ThreadPool> {
    const NICENESS: i32 = 6;
    // On Linux this lowers the calling thread alone. If it fails, the pass is only slower.
    let give_way = |_| _ = rustix::process::nice(NICENESS);
    Ok(ThreadPoolBuilder::new().start_handler(give_way).build()?)
}

/// Writes the calls of each stream into `folder`, for those of `indices` that `is_wanted` picks.
pub fn build(
    streams: &[Stream],
    indices: &[usize],
    is_wanted: impl Fn(&Items, usize) -> bool + Sync,
    folder: &Path,
) -> Vec<Result<Vec<Call>>> {
    let largest = streams.iter().map(|stream| stream.items.item_bytes).max().unwrap_or(0);
    let blocks = indices.par_chunks(batch_size(largest));
    let blocks: Vec<_> =
        blocks.map(|block| build_block(streams, block, &is_wanted, folder)).collect();
    let mut by_stream = streams.iter().map(|_| Vec::new()).collect_vec();
    for block in blocks {
        for (of_stream, calls) in by_stream.iter_mut().zip(block) {
            of_stream.push(calls);
        }
    }
    by_stream.into_iter().map(|blocks| blocks.into_iter().flatten_ok().collect()).collect()
}

/// Each item goes to every stream in turn, so that its picture is decoded once.
fn build_block(
    streams: &[Stream],
    block: &[usize],
    is_wanted: impl Fn(&Items, usize) -> bool,
    folder: &Path,
) -> Vec<Result<Vec<Call>>> {
    let mut pictures = LastPicture::default();
    let mut built = streams.iter().map(|_| Vec::new()).collect_vec();
    for &index in block {
        for (Stream { items, .. }, built) in streams.iter().zip(&mut built) {
            if index < items.feed.count() && is_wanted(items, index) {
                built.push(items.feed.build(index, &mut pictures).map(|item| (index, item)));
            }
        }
    }
    let calls = streams.iter().zip(built).enumerate().map(|(number, (stream, built))| {
        let batches = batches(built.into_iter().try_collect()?, stream.is_batched);
        batches.into_iter().map(|batch| write(stream, number, batch, folder)).collect()
    });
    calls.collect()
}

/// Items go together if their tensors have the same shapes, each with a batch of one.
fn batches(built: Vec<(usize, Built)>, is_batched: bool) -> Vec<Vec<(usize, Built)>> {
    let mut batches: IndexMap<_, Vec<_>> = IndexMap::new();
    for (index, item) in built {
        let shapes = item.tensors.iter().map(|tensor| tensor.shape().to_vec()).collect_vec();
        let is_alone = !is_batched || shapes.iter().any(|shape| shape.first() != Some(&1));
        batches.entry((shapes, is_alone.then_some(index))).or_default().push((index, item));
    }
    batches.into_values().collect()
}

fn write(
    stream: &Stream,
    number: usize,
    mut batch: Vec<(usize, Built)>,
    folder: &Path,
) -> Result<Call> {
    let members = batch.iter().map(|(index, item)| (*index, item.facts)).collect_vec();
    let first = members[0].0;
    let tensors = match &mut batch[..] {
        [(_, only)] => std::mem::take(&mut only.tensors),
        all => {
            let positions = 0..all[0].1.tensors.len();
            let columns =
                positions.map(|at| all.iter().map(|(_, item)| &item.tensors[at]).collect_vec());
            columns.map(|column| Tensor::concatenate(&column)).try_collect()?
        }
    };
    let stem = folder.join(format!("{number}-{first}"));
    Ok(Call { input: stream.items.feed.write(first, &tensors, &stem)?, members })
}
