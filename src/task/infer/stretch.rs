//! What one model gave for a run of items: as its worker left it, and once it is read.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::input::chunks::Call;
use super::input::feed::ItemFacts;
use super::output::inference::Item;
use super::output::reader::Reader;
use super::output::tensor::OutputTensor;
use super::payload::RawInference;
use crate::value::{Notice, Tensor};

#[derive(Serialize, Deserialize)]
pub struct Stretch {
    /// Its place in the list of the portion's items.
    pub range: Range<usize>,
    /// Each with its index.
    pub items: Vec<(usize, Item)>,
    pub notices: Vec<Notice>,
}

/// It can be read on another thread, while the next model runs.
pub struct Unread<'a> {
    reader: Arc<Reader<'a>>,
    range: Range<usize>,
    output: Value,
    /// The first of the items that are new to this model.
    first_new: usize,
    /// The items of each call, the rows that it had, and how many calls the worker was to make.
    members: Vec<Vec<(usize, ItemFacts)>>,
    rows: Vec<usize>,
    call_count: usize,
}

impl<'a> Unread<'a> {
    pub fn new(
        reader: Arc<Reader<'a>>,
        (range, first_new): (Range<usize>, usize),
        calls: &[Call],
        output: Value,
    ) -> Self {
        let members = calls.iter().map(|call| call.members.clone()).collect();
        let call_count = calls.iter().map(|call| call.input.count.unwrap_or(1)).sum();
        let rows = calls.iter().map(|call| call.rows).collect();
        Self { reader, range, output, first_new, members, rows, call_count }
    }

    pub fn read(self) -> Result<Stretch> {
        let raw: RawInference = serde_path_to_error::deserialize(self.output)
            .context("the worker's output is not of this task's form")?;
        raw.check_count(self.call_count)?;
        let mut members = self.members.iter().flatten();
        let mut items = Vec::new();
        let mut notices = Vec::new();
        for (at, outputs) in raw.items.into_iter().enumerate() {
            let outputs = OutputTensor::read_all(outputs)?;
            let parts = match (raw.counts.get(at), self.rows.get(at)) {
                (Some(&count), _) => OutputTensor::split(&outputs, count, Tensor::entry)?,
                (None, Some(&rows @ 2..)) => {
                    let mut parts = OutputTensor::split(&outputs, rows, Tensor::row)?;
                    parts.truncate(self.members[at].len());
                    parts
                }
                (None, _) => vec![outputs],
            };
            for (outputs, &member) in parts.into_iter().zip(&mut members) {
                // After `--resume`, a chunk may open with items that this model has had.
                if member.0 >= self.first_new {
                    items.push((member.0, self.reader.item(member, outputs, &mut notices)?));
                }
            }
        }
        ensure!(members.next().is_none(), "the worker's `counts` do not fit its `items`");
        self.reader.blobs.flush()?;
        Ok(Stretch { range: self.range, items, notices: notices.into_iter().unique().collect() })
    }
}
