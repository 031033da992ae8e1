//! Which tensors of two graphs hold the same thing. Start at [`by_name`] and [`by_values`].
//!
//! A tensor is named here by its place among its side's.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::graph::Point;
use super::values::{Order, real};
use crate::stats::mean;
use crate::value::RawTensor;

/// How many of a tensor's values stand for it.
const SAMPLES: usize = 512;
/// A tensor is tried against so many of its size on either side of its own place, which keeps the
/// work in proportion to the graph.
const NEIGHBOURS: usize = 48;
/// Tensors that are this alike are surely the same thing.
pub const STRONG: f64 = 0.9;
/// And those that are this alike are paired even out of order, as parallel branches may be.
pub const NEARLY_EQUAL: f64 = 0.99;
/// Where nothing is quantised, rounding leaves two tensors this alike, even in 16 bits.
pub const EQUAL_IN_FLOAT: f64 = 0.9999;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub reference: usize,
    pub candidate: usize,
    pub order: Order,
    pub by_name: bool,
}

/// Some of a tensor's values, in each order that its axes could be moved to.
pub struct Sketch {
    shape: Vec<usize>,
    is_input: bool,
    samples: [Vec<f64>; 3],
}

impl Sketch {
    pub fn of(raw: &RawTensor, is_input: bool) -> Result<Self> {
        let tensor = raw.read()?;
        let count = tensor.count();
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let places = (0..SAMPLES.min(count))
            .map(|at| if count <= SAMPLES { at } else { rng.random_range(0..count) });
        let places = places.collect_vec();
        let samples = Order::ALL.map(|order| {
            let axes = order.axes(raw.shape.len());
            let values = places
                .iter()
                .map(|&place| real(raw, tensor.value(unmoved(place, &raw.shape, &axes))));
            values
                .map(|value| if value.is_nan() { 0.0 } else { value.clamp(-1e30, 1e30) })
                .collect()
        });
        Ok(Self { shape: raw.shape.clone(), is_input, samples })
    }

    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Lin's concordance with a candidate: 1 for equal values, and about 0 for unrelated ones.
    pub fn likeness(&self, candidate: &Self, order: Order) -> f64 {
        let [own, other] = [&self.samples[0], &candidate.samples[order as usize]];
        let [own_mean, other_mean] = [mean(own), mean(other)];
        let mut difference = 0.0;
        let mut spread = 0.0;
        for (one, other) in own.iter().zip(other) {
            difference += (one - other).powi(2);
            spread += (one - own_mean).powi(2)
                + (other - other_mean).powi(2)
                + (own_mean - other_mean).powi(2);
        }
        if difference == 0.0 { 1.0 } else { 1.0 - difference / spread }
    }

    /// The order in which a candidate is most like it, or most like its negative.
    pub fn best_order(&self, candidate: &Self) -> Option<(Order, f64)> {
        let fitting =
            Order::ALL.into_iter().filter(|order| order.fits(&self.shape, &candidate.shape));
        let scored = fitting.map(|order| (order, self.likeness(candidate, order)));
        scored.reduce(|best, next| if next.1.abs() > best.1.abs() { next } else { best })
    }

    fn has_negatives(&self) -> bool {
        self.samples[0].iter().any(|&value| value < 0.0)
    }
}

/// Where the element at a place of the moved tensor is stored.
fn unmoved(mut place: usize, shape: &[usize], axes: &[usize]) -> usize {
    let mut stored = 0;
    for &axis in axes.iter().rev() {
        stored += place % shape[axis] * shape[axis + 1..].iter().product::<usize>();
        place /= shape[axis];
    }
    stored
}

/// The pairs that share a name and a size. Where only a few do, that is chance, and there are none.
pub fn by_name(points: [&[Point]; 2], sketches: [&[Sketch]; 2]) -> Vec<Link> {
    let [references, candidates] = points.map(|points| {
        let aliases =
            points.iter().enumerate().filter_map(|(at, point)| Some((point.alias.as_deref()?, at)));
        let names = points.iter().enumerate().map(|(at, point)| (point.name.as_str(), at));
        aliases.chain(names).collect::<HashMap<_, _>>()
    });
    let shared = references
        .iter()
        .filter_map(|(name, &reference)| Some((reference, *candidates.get(name)?)));
    let links = shared.sorted().filter_map(|(reference, candidate)| {
        let (order, _) = sketches[0][reference].best_order(&sketches[1][candidate])?;
        Some(Link { reference, candidate, order, by_name: true })
    });
    let links =
        links.unique_by(|link| link.reference).unique_by(|link| link.candidate).collect_vec();
    let fewest = points[0].len().min(points[1].len());
    if 3 * links.len() >= fewest && links.len() > 2 { links } else { Vec::new() }
}

struct Offer {
    link: Link,
    likeness: f64,
    worth: f64,
}

/// Adds to `named` the pairs that keep both graphs' order and are most alike.
///
/// Size and order alone can make a pair, since a faulty layer is like nothing on the other side.
/// But a candidate that is `doubted` needs its values to speak for it.
pub fn by_values(sketches: [&[Sketch]; 2], named: &[Link], doubted: &HashSet<usize>) -> Vec<Link> {
    let mut offers = offers(sketches, named);
    offers.retain(|offer| {
        offer.likeness >= STRONG || (named.is_empty() && !doubted.contains(&offer.link.candidate))
    });
    let mut links = [named.into(), best_chain(&offers)].concat();
    let mut references: HashSet<usize> = links.iter().map(|link| link.reference).collect();
    let mut candidates: HashSet<usize> = links.iter().map(|link| link.candidate).collect();
    let nearly_equal = offers.iter().filter(|offer| offer.likeness >= NEARLY_EQUAL);
    for Offer { link, .. } in
        nearly_equal.sorted_by(|one, other| other.likeness.total_cmp(&one.likeness))
    {
        if !references.contains(&link.reference) && candidates.insert(link.candidate) {
            references.insert(link.reference);
            links.push(*link);
        }
    }
    links.sort_by_key(|link| link.reference);
    links
}

/// The possible pairs among the tensors that have no partner by name, in the reference's order.
fn offers(sketches: [&[Sketch]; 2], named: &[Link]) -> Vec<Offer> {
    let by_size = |side: usize, taken: HashSet<usize>| {
        let free = (0..sketches[side].len()).filter(|at| !taken.contains(at));
        free.into_group_map_by(|&at| (sketches[side][at].count(), sketches[side][at].is_input))
    };
    let candidates = by_size(1, named.iter().map(|link| link.candidate).collect());
    let mut offers = Vec::new();
    for (size, references) in by_size(0, named.iter().map(|link| link.reference).collect()) {
        let Some(candidates) = candidates.get(&size) else { continue };
        for (rank, &reference) in references.iter().enumerate() {
            let middle = rank * candidates.len() / references.len();
            for &candidate in
                candidates.iter().take(middle + NEIGHBOURS).skip(middle.saturating_sub(NEIGHBOURS))
            {
                let [own, other] = [&sketches[0][reference], &sketches[1][candidate]];
                let Some((order, likeness)) = own.best_order(other) else { continue };
                // The sign tells an activation's output from its input, however wrong both are.
                let for_sign = if own.has_negatives() == other.has_negatives() { 0.1 } else { 0.0 };
                let worth = 0.2 + for_sign + likeness.max(0.0).powi(2);
                offers.push(Offer {
                    link: Link { reference, candidate, order, by_name: false },
                    likeness,
                    worth,
                });
            }
        }
    }
    offers.sort_by_key(|offer| (offer.link.reference, std::cmp::Reverse(offer.link.candidate)));
    offers
}

/// The offers of most worth that rise on both sides: a weighted longest increasing subsequence.
fn best_chain(offers: &[Offer]) -> Vec<Link> {
    // For each last candidate, the best chain's worth and its last offer. Worth rises with the key.
    let mut best: BTreeMap<usize, (f64, usize)> = BTreeMap::new();
    let mut previous = Vec::new();
    for (index, offer) in offers.iter().enumerate() {
        let candidate = offer.link.candidate;
        let before = best.range(..candidate).next_back().map(|(_, chain)| *chain);
        previous.push(before.map(|(_, last)| last));
        let worth = offer.worth + before.map_or(0.0, |(worth, _)| worth);
        if best.get(&candidate).is_some_and(|&(known, _)| known >= worth) {
            continue;
        }
        let beaten = best.range(candidate..).take_while(|(_, (known, _))| *known <= worth);
        for key in beaten.map(|(&key, _)| key).collect_vec() {
            best.remove(&key);
        }
        best.insert(candidate, (worth, index));
    }
    let last = best.values().next_back().map(|&(_, last)| last);
    std::iter::successors(last, |&index| previous[index]).map(|index| offers[index].link).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::proptest;

    use super::*;

    proptest! {
        #![proptest_config(crate::stats::seeded(200))]

        #[test]
        fn the_best_chain_is_that_of_trying_every_subset(worths in btree_map((0..5_usize, 0..5_usize), 1..9_u8, 0..10)) {
            let offers = worths.iter().map(|(&(reference, candidate), &worth)| Offer {
                link: Link { reference, candidate, order: Order::Same, by_name: false },
                likeness: 0.0,
                worth: worth.into(),
            });
            let offers = offers.sorted_by_key(|offer| (offer.link.reference, 9 - offer.link.candidate)).collect_vec();
            let rises = |places: &[(usize, usize)]| places.is_sorted_by(|one, next| one.0 < next.0 && one.1 < next.1);
            let total = |places: &[(usize, usize)]| places.iter().map(|place| worths[place]).sum::<u8>();
            let most = worths.keys().copied().powerset().filter(|places| rises(places)).map(|places| total(&places)).max();

            let chain = best_chain(&offers).iter().rev().map(|link| (link.reference, link.candidate)).collect_vec();
            assert!(rises(&chain));
            assert_eq!(Some(total(&chain)), most);
        }
    }
}
