//! An input's items, and the sample of them that timed processes get. Start at [`Items`].

use anyhow::Result;

use super::feed::{Feed, ItemFacts, LastPicture};
use super::truth::read::Truth;
use crate::task::Preparation;
use crate::task::infer::keys::settings::{InputKeys, Settings};
use crate::task::infer::payload::InputItems;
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
            let stem = context.folder.join(index.to_string());
            payload.items.push(items.feed.write(index, &built.tensors, &stem)?);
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
        Ok((items, payload))
    }

    pub fn is_sampled(&self, item: usize) -> bool {
        self.sample.binary_search_by_key(&item, |(index, _)| *index).is_ok()
    }
}
