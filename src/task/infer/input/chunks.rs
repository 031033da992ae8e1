//! Builds a run of items for several models at once, on every core. Start at [`build`].

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::batch;
use super::feed::{Built, ItemFacts};
use super::items::Items;
use super::picture::LastPicture;
use crate::task::infer::payload::InputItem;
use crate::value::Tensor;

/// A block of items has at most this many bytes, so that it needs little more memory.
const MOST_BLOCK_BYTES: usize = 4 << 20;

/// Of so many items in a row, those of one shape travel together.
const MOST_IN_A_BLOCK: usize = 512;

/// Only the spec may put several items into one call: a model can take a scale from its whole batch,
/// and a sample cannot show that it never does.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    Single,
    /// Several items are in one file, and each has its own call.
    Stacked,
    /// The spec's `batch`, which every call has, whatever that changes.
    Fixed(usize),
}

/// One form in which workers are given an input's items.
#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub items: &'a Items,
    pub grouping: Grouping,
}

impl PartialEq for Stream<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.items, other.items) && self.grouping == other.grouping
    }
}

/// What a worker takes as one of its `items`: an item, a stack or a batch.
pub struct Call {
    pub input: InputItem,
    pub members: Vec<(usize, ItemFacts)>,
    /// How many items it has, with any that only fill it.
    pub rows: usize,
}

/// Threads that give way to a worker. The pass waits on its slowest model.
pub fn builders() -> Result<ThreadPool> {
    const NICENESS: i32 = 6;
    // On Linux this lowers the calling thread alone. If it fails, the pass is only slower.
    let give_way = |_| _ = rustix::process::nice(NICENESS);
    Ok(ThreadPoolBuilder::new().start_handler(give_way).build()?)
}

/// Writes the calls of each stream into `folder`, for those of `indices` that `is_wanted` picks.
/// If one stream's batch is fixed, all must have the same.
///
/// Files are named by their place in the run, so the next run in this folder writes over them.
/// That is much quicker than new files.
pub fn build(
    streams: &[Stream],
    indices: &[usize],
    is_wanted: impl Fn(&Items, usize) -> bool + Sync,
    folder: &Path,
) -> Vec<Result<Vec<Call>>> {
    let largest = streams.iter().map(|stream| stream.items.item_bytes).max().unwrap_or(0);
    let size = match streams[0].grouping {
        Grouping::Fixed(size) => size,
        _ => (MOST_BLOCK_BYTES / largest.max(1)).clamp(1, MOST_IN_A_BLOCK),
    };
    let blocks = indices.par_chunks(size).enumerate();
    let blocks: Vec<_> = blocks
        .map(|(at, block)| build_block(streams, block, &is_wanted, &folder.join(at.to_string())))
        .collect();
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
    stem: &Path,
) -> Vec<Result<Vec<Call>>> {
    let stem_of = |stream: usize, call: usize| stem.with_extension(format!("{stream}-{call}"));
    if let Grouping::Fixed(size) = streams[0].grouping {
        let calls = streams
            .iter()
            .enumerate()
            .map(|(number, own)| fixed_batch(own.items, block, size, &stem_of(number, 0)));
        return calls.collect();
    }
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
        let built: Vec<_> = built.into_iter().try_collect()?;
        let groups = alike(&built, stream.grouping);
        groups
            .iter()
            .enumerate()
            .map(|(at, group)| write(stream, group, &stem_of(number, at)))
            .collect()
    });
    calls.collect()
}

/// A batch's items may change each other's answers, so which go together depends on nothing else.
fn fixed_batch(items: &Items, block: &[usize], size: usize, stem: &Path) -> Result<Vec<Call>> {
    let (tensors, facts) =
        batch::join(&items.feed, &batch::filled(block, size, 0..items.feed.count()))?;
    let input = items.feed.write(block[0], &tensors, stem)?;
    Ok(vec![Call { input, members: block.iter().copied().zip(facts).collect(), rows: size }])
}

/// Items go together if their tensors have the same shapes.
fn alike(built: &[(usize, Built)], grouping: Grouping) -> Vec<Vec<&(usize, Built)>> {
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for member @ (index, item) in built {
        let forms = item.tensors.iter().map(|own| (own.dtype(), own.shape())).collect_vec();
        let is_alone = grouping != Grouping::Stacked;
        groups.entry((forms, is_alone.then_some(index))).or_default().push(member);
    }
    groups.into_values().collect()
}

fn write(stream: &Stream, group: &[&(usize, Built)], stem: &Path) -> Result<Call> {
    let members = group.iter().map(|(index, item)| (*index, item.facts)).collect_vec();
    let (first, Built { tensors, .. }) = group[0];
    if stream.grouping != Grouping::Stacked {
        return Ok(Call {
            input: stream.items.feed.write(*first, tensors, stem)?,
            members,
            rows: 1,
        });
    }
    let column = |at| Tensor::stack(&group.iter().map(|(_, item)| &item.tensors[at]).collect_vec());
    let joined: Vec<Tensor> = (0..tensors.len()).map(column).try_collect()?;
    let input = stream.items.feed.write(*first, &joined, stem)?;
    Ok(Call { input: InputItem { count: Some(group.len()), ..input }, members, rows: group.len() })
}
