//! An input's items, and the sample of them that timed processes get. Start at [`Items`].

use anyhow::Result;
use itertools::Itertools;

use super::batch;
use super::feed::{Feed, ItemFacts};
use super::picture::LastPicture;
use super::truth::read::Truth;
use crate::score::Portion;
use crate::task::infer::keys::settings::{InputKeys, Settings};
use crate::task::infer::payload::InputItems;
use crate::task::{Extent, Preparation};
use crate::value::Tensor;

/// A sample has at most this many items, and fewer where they have more than so many elements.
const MOST_SAMPLED: usize = 64;
const MOST_SAMPLED_ELEMENTS: usize = 8 << 20;

/// All that the parent keeps of one input, for the models that take the same tensors.
pub struct Items {
    pub keys: InputKeys,
    pub feed: Feed,
    pub truth: Option<Truth>,
    /// The index of each item that timed processes get, in order.
    pub sample: Vec<(usize, ItemFacts)>,
    /// The shapes of each one's tensors, when it is alone in a call.
    pub shapes: Vec<Vec<Vec<usize>>>,
    /// The size of the sample's largest item.
    pub item_bytes: usize,
    /// Whether any two items of the sample have other tensors.
    pub is_varied: bool,
    /// Whether NaN in an output is let through, to be traced.
    pub keeps_nan: bool,
    /// Whether every output is kept whole, even those of which only the boxes are used.
    pub saves_outputs: bool,
}

impl Items {
    /// Builds the sample, which is spread evenly over the items.
    pub fn prepare(
        keys: &InputKeys,
        settings: &Settings,
        context: &mut Preparation,
    ) -> Result<(Self, InputItems)> {
        let feed = Feed::new(keys, settings, context)?;
        let truth = Truth::read(keys, &feed, context)?;
        let mut items = Self {
            keys: keys.clone(),
            feed,
            truth,
            sample: Vec::new(),
            shapes: Vec::new(),
            item_bytes: 0,
            is_varied: false,
            keeps_nan: context.keeps_nan,
            saves_outputs: context.saves_outputs,
        };
        let mut payload = InputItems { items: Vec::new(), layout: settings.layout };
        let count = items.feed.count();
        let mut sampled = count.min(MOST_SAMPLED);
        let mut first: Option<Vec<Tensor>> = None;
        while items.sample.len() < sampled {
            let index = items.sample.len() * count / sampled;
            let built = items.feed.build(index, &mut LastPicture::default())?;
            if index == 0 {
                let elements: usize = built.tensors.iter().map(Tensor::count).sum();
                sampled = sampled.min((MOST_SAMPLED_ELEMENTS / elements.max(1)).max(4));
            }
            if settings.batch().is_none() {
                let stem = context.folder.join(index.to_string());
                payload.items.push(items.feed.write(index, &built.tensors, &stem)?);
            }
            items
                .shapes
                .push(built.tensors.iter().map(|tensor| shape_of_one(tensor, settings)).collect());
            items.sample.push((index, built.facts));
            let bytes = built.tensors.iter().map(|tensor| tensor.bytes().len()).sum();
            items.item_bytes = items.item_bytes.max(bytes);
            match &first {
                Some(first) => {
                    let mut pairs = first.iter().zip(&built.tensors);
                    items.is_varied |= pairs.any(|(one, other)| one.bytes() != other.bytes());
                }
                None => first = Some(built.tensors),
            }
        }
        if let Some(size) = settings.batch() {
            for members in items.sample.chunks_mut(size) {
                let indices = members.iter().map(|(index, _)| *index).collect_vec();
                let (tensors, facts) =
                    batch::join(&items.feed, &batch::filled(&indices, size, 0..count))?;
                let stem = context.folder.join(indices[0].to_string());
                payload.items.push(items.feed.write(indices[0], &tensors, &stem)?);
                members.iter_mut().zip(facts).for_each(|((_, own), facts)| *own = facts);
            }
        }
        let calls_a_cycle = settings.batch.map(|_| payload.items.len());
        context.extent = Extent { items: items.row_count(), calls_a_cycle };
        Ok((items, payload))
    }

    /// How many items are one row of the truth.
    pub fn row_size(&self) -> usize {
        1 + usize::from(self.feed.has_split_pairs())
    }

    fn row_count(&self) -> usize {
        match &self.truth {
            Some(Truth::Queries(all)) => all.queries.len(),
            Some(Truth::Answers(own)) => own.answers.iter().flatten().count(),
            Some(Truth::Masks(own)) => own.files.iter().flatten().count(),
            Some(Truth::Boxes(coco)) => coco.pictures.len(),
            None => self.feed.count() / self.row_size(),
        }
    }

    /// The items that a portion of the rows takes, in order. Any query takes all documents.
    pub fn in_portion(&self, portion: Portion) -> Vec<usize> {
        let (all, size) = (0..self.feed.count(), self.row_size());
        match &self.truth {
            Some(Truth::Queries(own)) if own.documents.is_empty() && portion != Portion::All => {
                let queries = own.queries.iter().enumerate().filter(|(at, _)| portion.has(*at));
                let rows = queries.flat_map(|(_, query)| query.graded.iter().map(|(row, _)| *row));
                rows.flat_map(|row| row * size..(row + 1) * size).sorted().collect()
            }
            Some(Truth::Queries(own)) => {
                all.filter(|item| own.documents.contains(item) || portion.has(*item)).collect()
            }
            _ => all.filter(|item| portion.has(item / size)).collect(),
        }
    }

    pub fn is_sampled(&self, item: usize) -> bool {
        self.sample.binary_search_by_key(&item, |(index, _)| *index).is_ok()
    }
}

/// A model that fixes its batch size is built a whole batch of each item.
fn shape_of_one(tensor: &Tensor, settings: &Settings) -> Vec<usize> {
    let mut shape = tensor.shape().to_vec();
    if shape.first().is_some_and(|&rows| Some(rows) == settings.batch()) {
        shape[0] = 1;
    }
    shape
}
