//! The tolerance `agreement`: the share of pixels, tags or words that two models have in common.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::check::tensor::Comparison;
use crate::report::Finding;
use crate::score::metrics::edits::word_edits;
use crate::task::infer::output::map::ClassMap;
use crate::text::{clipped, short};

/// What each output has given over all items, by its name.
#[derive(Default)]
pub struct Sightings(BTreeMap<String, Seen>);

#[derive(Default)]
struct Seen {
    /// For each class, in how many items the reference gives it.
    items: BTreeMap<i64, usize>,
    /// The classes that both sides have given to one place.
    agreed: BTreeSet<i64>,
    /// Whether the reference's classes were read from scores.
    has_scores: bool,
}

impl Sightings {
    pub fn add(&mut self, output: &str, [reference, candidate]: [&ClassMap; 2]) {
        // Such an item fails by itself, and says why.
        if reference.size != candidate.size {
            return;
        }
        let seen = self.0.entry(output.into()).or_default();
        seen.has_scores |= reference.class_count().is_some();
        for class in reference.classes().dedup().unique() {
            *seen.items.entry(class).or_default() += 1;
        }
        let places = reference.classes().zip(candidate.classes()).dedup();
        seen.agreed.extend(places.filter(|(one, other)| one == other).map(|(class, _)| class));
    }

    /// What no one item's share can show.
    pub fn describe_fault(&self, names: &[String]) -> Option<String> {
        self.0.iter().find_map(|(output, seen)| Some(format!("{output}: {}", seen.fault(names)?)))
    }
}

impl Seen {
    fn fault(&self, names: &[String]) -> Option<String> {
        const FEWEST_ITEMS: usize = 5;
        // A map of depths reads like this, and so would any other such map.
        if self.has_scores && self.items.len() == 1 {
            return Some(
                "the reference's scores give one class everywhere, so there was nothing to compare\n\
                 help: if they are no scores of classes, give that output `atol` or `cosine`; \
                 if they are, give the model real inputs"
                    .into(),
            );
        }
        // A class of few pixels or tags can be lost altogether, and hardly move any item's share.
        let mut lost = self.items.iter().filter(|(class, _)| !self.agreed.contains(class));
        let (&class, items) = lost.find(|(_, items)| **items >= FEWEST_ITEMS)?;
        Some(format!(
            "it never gives {} where the reference does, in {items} items",
            name(class, names)
        ))
    }
}

fn name(class: i64, names: &[String]) -> String {
    names.get(class as usize).cloned().unwrap_or(format!("class {class}"))
}

/// Refuses scores of this shape, if they may be something else than those of classes.
pub fn check_shape(shape: &[usize], map: &ClassMap, has_tokens: bool) -> Result<()> {
    if has_tokens && shape.len() == 3 {
        return Ok(());
    }
    // Converters pad a row of scores with axes of 1, which makes it look like a mask.
    let is_padded_row = matches!(shape, [_, 1, 1, _] | [_, _, 1, 1] | [_, 1, _, 1]);
    if map.size == [1, 1] || is_padded_row {
        bail!(
            "{shape:?} could be a vector or a box, of which `agreement` would see only the greatest value\n\
             help: give it a table under `tolerance.outputs`, with `top_k = 1` for classes"
        );
    }
    let has_one_channel = matches!(shape, [_, 1, _, _] | [_, _, _, 1]);
    let is_ambiguous = if has_tokens { has_one_channel } else { shape.len() < 4 };
    if is_ambiguous {
        bail!(
            "{shape:?} could be a mask, or a row of scores for each token\n\
             help: have a model give each place's class as an integer, or compare rows with `top_k = 1`"
        );
    }
    Ok(())
}

pub fn of_classes(
    [reference, candidate]: [&ClassMap; 2],
    least: f64,
    names: &[String],
) -> Comparison {
    if reference.size != candidate.size {
        let [expected, actual] = [reference, candidate].map(|own| own.size.iter().join("×"));
        return Comparison::fatal(Finding::fail(format!(
            "expected {expected} classes, got {actual}"
        )));
    }
    let all = reference.size[0] * reference.size[1];
    let changes =
        reference.classes().zip(candidate.classes()).filter(|(one, other)| one != other).counts();
    let parts = if reference.size[1] == 1 { "tags" } else { "pixels" };
    let mut comparison = of_share(all - changes.values().sum::<usize>(), all, parts, least);
    if let Some((&(expected, actual), _)) =
        changes.iter().max_by_key(|&(change, count)| (count, change))
    {
        let [expected, actual] = [expected, actual].map(|class| name(class, names));
        comparison.finding.message += &format!("; most often {expected} became {actual}");
    }
    // Where nearly all is background, a model that sees nothing would agree on most.
    if candidate.classes().all_equal() && !reference.classes().all_equal() {
        let message = format!("it gives all {parts} one class; {}", comparison.finding.message);
        comparison.finding = Finding::fail(message);
    }
    comparison
}

pub fn of_texts([reference, candidate]: [&str; 2], least: f64) -> Comparison {
    let [edits, words] = word_edits(reference, candidate);
    let all = words.max(candidate.split_whitespace().count());
    let mut comparison = of_share(all - edits, all, "words", least);
    if edits > 0 {
        let [expected, actual] = [reference, candidate].map(|text| clipped(text.trim(), 80));
        comparison.finding.message += &format!("; expected {expected:?}, got {actual:?}");
    }
    comparison
}

fn of_share(agreeing: usize, all: usize, parts: &str, least: f64) -> Comparison {
    let share = if all == 0 { 1.0 } else { agreeing as f64 / all as f64 };
    let message = format!("{agreeing} of {all} {parts} agree, and {} % must", short(100.0 * least));
    let finding = Finding::judged(share >= least, message).values(least, share);
    Comparison { parts: [agreeing, all], ..Comparison::new(finding, 1.0 - share) }
}
