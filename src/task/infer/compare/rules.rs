//! Whether two `infer` outputs agree, item by item. Start at [`Rules::compare`].

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;

use super::agreement::{self, Sightings};
use super::boxes::BoxRule;
use super::output_pairs::OutputPairs;
use super::tolerance::{self, Tolerance};
use crate::check::tensor::{self, Comparison, Side};
use crate::report::Finding;
use crate::task::infer::layout::{self, Arrangement, Layout};
use crate::task::infer::output::inference::{Inference, Item};
use crate::task::infer::output::map::{ClassMap, Known};
use crate::task::infer::output::tensor::OutputTensor;
use crate::task::infer::output::transcript;
use crate::text::short;
use crate::value::{Blobs, TensorDigest};

/// How many failing items a message names, after the worst.
const NAMED: usize = 3;

pub struct Rules<'a> {
    pub tolerances: &'a [Tolerance],
    pub blobs: &'a Blobs,
    /// The candidate's name for each of the reference's outputs. With `None`, both sides must
    /// have the same names.
    pub renamed: Option<&'a IndexMap<String, String>>,
    pub min_pass_rate: f64,
    /// The `layout` of the reference's model, and of the candidate's.
    pub layouts: [Option<Layout>; 2],
}

/// What is known of the reference over all items.
struct Overall<'a> {
    items: &'a [Item],
    class_names: &'a [String],
    has_tokens: bool,
    /// Whether `agreement` is asked of several of its outputs, which need not all be classes.
    shares_agreement: bool,
    sightings: RefCell<Sightings>,
    /// How large its outputs get. This is looked up only when it matters.
    greatest: OnceCell<HashMap<String, f64>>,
}

impl<'a> Rules<'a> {
    /// A golden makes no allowance for renamed outputs or stray items.
    pub fn of_golden(tolerances: &'a [Tolerance], blobs: &'a Blobs) -> Self {
        Self { tolerances, blobs, renamed: None, min_pass_rate: 1.0, layouts: [None; 2] }
    }

    pub fn compare(&self, reference: &Inference, candidate: &Inference) -> Finding {
        let finding = match self.rank(reference, candidate).as_deref() {
            Ok([(name, only)]) if name.is_empty() => only.finding.clone(),
            Ok(worst_first) => self.judge_items(worst_first),
            Err(finding) => Finding::clone(finding),
        };
        let mut change = candidate.meaning.reordered_classes(&reference.meaning);
        // A parity's candidate may be meant to have shorter vectors; a golden's model is the same.
        if self.renamed.is_none() {
            change = change.or(candidate.meaning.changed_vectors(&reference.meaning));
        }
        match change {
            Some(change) if finding.passed() => Finding::fail(change),
            _ => finding,
        }
    }

    /// The names of the reference's items.
    pub fn worst_first(&self, reference: &Inference, candidate: &Inference) -> Vec<String> {
        match self.rank(reference, candidate) {
            Ok(items) => items.into_iter().map(|(name, _)| name).collect(),
            Err(_) => reference.all_items().iter().map(|item| item.name.clone()).collect(),
        }
    }

    /// Each item's comparison, the worst first, or why the items cannot be compared.
    fn rank(
        &self,
        reference: &Inference,
        candidate: &Inference,
    ) -> Result<Vec<(String, Comparison)>, Box<Finding>> {
        let sides = [reference.all_items(), candidate.all_items()];
        let [references, candidates] = sides.each_ref().map(|items| by_name(items));
        let mut names = references.keys().chain(candidates.keys());
        let unpaired =
            names.find(|&name| !references.contains_key(name) || !candidates.contains_key(name));
        if let Some(name) = unpaired {
            let [references, candidates] = [references.len(), candidates.len()];
            let message = format!(
                "expected {references} items, got {candidates}; only one side has {name:?}"
            );
            return Err(Finding::fail(message).values(references, candidates).into());
        }
        let mut tensors = sides[0].iter().flat_map(|item| &item.tensors);
        let has_boxes = sides[0].iter().any(|item| item.detections.is_some());
        if !has_boxes && tensors.all(|tensor| tensor.shape.contains(&0)) {
            return Err(
                Finding::fail("every output is empty, so there was nothing to compare").into()
            );
        }
        if sides[0].iter().all(|item| item.text.as_ref().is_some_and(|text| text.trim().is_empty()))
        {
            return Err(Finding::fail(
                "every transcript is empty, so there was nothing to compare",
            )
            .into());
        }
        if sides.iter().all(|items| items.iter().all(is_detector_without_boxes)) {
            return Err(Finding::fail(
                "neither side found any box, so there was nothing to compare\n\
                 help: give it pictures with objects in them, and check the preprocessing; \
                 or set `detection = false` to compare the tensors",
            )
            .into());
        }
        let box_rule =
            self.box_rule(sides.iter().flat_map(|items| items.iter())).map_err(Finding::fail)?;
        // A golden has no names.
        let class_names = if reference.class_names.is_empty() {
            &candidate.class_names
        } else {
            &reference.class_names
        };
        let outputs = sides[0].iter().flat_map(|item| &item.tensors).map(|own| own.name.as_str());
        let under_agreement = outputs
            .unique()
            .filter(|name| matches!(tolerance::agreement(self.tolerances, [name; 2]), Ok(Some(_))));
        let overall = Overall {
            items: &sides[0],
            class_names,
            has_tokens: candidate.has_tokens,
            shares_agreement: under_agreement.count() > 1,
            sightings: RefCell::default(),
            greatest: OnceCell::new(),
        };
        let mut items = references
            .iter()
            .map(|(&name, item)| {
                (
                    name.to_owned(),
                    self.compare_item([item, candidates[name]], box_rule.as_ref(), &overall),
                )
            })
            .collect_vec();
        if let Some(fault) = overall.sightings.into_inner().describe_fault(class_names) {
            return Err(Finding::fail(fault).into());
        }
        items.sort_by(|(_, one), (_, other)| {
            let [one_rank, other_rank] =
                [one, other].map(|item| (item.fatal, !item.finding.passed()));
            other_rank.cmp(&one_rank).then(other.distance.total_cmp(&one.distance))
        });
        Ok(items)
    }

    /// There is none if no item has a box with a score. Then the tensors are compared.
    fn box_rule<'b>(
        &self,
        items: impl Iterator<Item = &'b Item>,
    ) -> Result<Option<BoxRule>, String> {
        let scores = items.flat_map(|item| item.detections.iter().flatten()).map(|one| one.score.0);
        let best_score = scores.fold(0.0, f64::max);
        let keys = self.tolerances.iter().map(|tolerance| &tolerance.boxes).collect_vec();
        (best_score > 0.0).then(|| BoxRule::new(&keys, best_score)).transpose()
    }

    fn judge_items(&self, worst_first: &[(String, Comparison)]) -> Finding {
        let (worst_name, worst) = &worst_first[0];
        let failing = worst_first.iter().filter(|(_, item)| !item.finding.passed());
        let failing = failing.map(|(name, _)| name).collect_vec();
        let agreeing = worst_first.len() - failing.len();
        let rate = agreeing as f64 / worst_first.len() as f64;

        let mut message = format!("{agreeing} of {} items agree", worst_first.len());
        if self.min_pass_rate < 1.0 {
            message += &format!(", and {} % must", short(100.0 * self.min_pass_rate));
        }
        let [same, all] =
            [0, 1].map(|which| worst_first.iter().map(|(_, own)| own.parts[which]).sum::<usize>());
        if all > 0 {
            message += &format!(
                "; over all of them the agreement is {} %",
                short(100.0 * same as f64 / all as f64)
            );
        }
        message += &format!("; the worst is {worst_name}: {}", worst.finding.message);
        if failing.len() > 1 {
            message += &format!("\nalso off: {}", failing[1..].iter().take(NAMED).join(", "));
        }
        if failing.len() > 1 + NAMED {
            message += ", …";
        }
        Finding::judged(rate >= self.min_pass_rate && !worst.fatal, message)
            .values(self.min_pass_rate, rate)
            .detail("worst_item", worst_name.as_str())
            .detail("items_off", failing.len())
    }

    /// The most specific table that says anything. Those above it may be meant for other models.
    fn deciding_tolerance(&self) -> Option<&Tolerance> {
        self.tolerances.iter().find(|table| table.judges_tensors() || !table.boxes.is_empty())
    }

    /// A detector's boxes are matched, and only its other outputs are compared as tensors.
    fn compare_item(
        &self,
        items: [&Item; 2],
        box_rule: Option<&BoxRule>,
        overall: &Overall,
    ) -> Comparison {
        let [reference, candidate] = items;
        let both =
            reference.boxes(self.blobs).and_then(|own| Ok((own, candidate.boxes(self.blobs)?)));
        let both = match both {
            Ok(both) => both,
            Err(error) => return Comparison::fatal(Finding::fail(format!("{error:#}"))),
        };
        let (Some(rule), (Some(references), Some(candidates))) = (box_rule, &both) else {
            if self.deciding_tolerance().is_some_and(|tolerance| !tolerance.boxes.is_empty()) {
                return Comparison::fatal(Finding::fail(
                    "`iou`, `min_score` and `score_diff` judge boxes, and a side has none\n\
                     help: set `detection`, bless the golden again, or remove those keys",
                ));
            }
            return self.compare_texts(items, overall).unwrap_or_else(|| {
                let [references, candidates] = items.map(|item| &item.tensors);
                naming_classes(
                    self.compare_outputs(references, candidates, self.renamed, overall),
                    items,
                )
            });
        };
        let boxes = rule.compare(references, candidates);
        let [references, candidates] = items.map(|item| {
            let others =
                item.tensors.iter().filter(|own| !item.detection_outputs.contains(&own.name));
            others.cloned().collect_vec()
        });
        if references.is_empty() {
            if self.deciding_tolerance().is_some_and(Tolerance::judges_tensors) {
                return Comparison::fatal(Finding::fail(
                    "boxes are matched, so nothing reads the tolerances for tensors\n\
                     help: set `iou` in their place, or `detection = false` to compare the tensors",
                ));
            }
            return boxes;
        }
        let mut renamed = self.renamed.cloned();
        if let Some(renamed) = &mut renamed {
            renamed
                .retain(|name, _| !items.iter().any(|item| item.detection_outputs.contains(name)));
        }
        Comparison::joined(vec![
            boxes,
            self.compare_outputs(&references, &candidates, renamed.as_ref(), overall),
        ])
    }

    /// Where two models give text, that is their answer, unless a tolerance asks for their numbers.
    fn compare_texts(&self, items: [&Item; 2], overall: &Overall) -> Option<Comparison> {
        let [reference, candidate] = items;
        let texts = [reference.text.as_deref()?, candidate.text.as_deref()?];
        let least = tolerance::agreement(self.tolerances, [transcript::NAME; 2]).ok()?;
        let has_numbers =
            items.iter().all(|item| item.tensors.iter().any(|own| own.name != transcript::NAME));
        let words = agreement::of_texts(texts, least.unwrap_or(1.0));
        if has_outputs_beside_the_text(items) {
            return Some(self.with_outputs(words, items, overall, |_| true));
        }
        if !has_numbers {
            return Some(words);
        }
        if least.is_some() {
            let is_asked = |name: &str| tolerance::asks_for(self.tolerances, name);
            return Some(self.with_outputs(words, items, overall, is_asked));
        }
        if self.deciding_tolerance().is_some() {
            return None;
        }
        // A golden holds the numbers too, but another vocabulary makes other words of the same.
        let is_golden = self.renamed.is_none();
        if is_golden && words.finding.passed() { None } else { Some(words) }
    }

    /// Adds to the comparison of the words that of the outputs which are asked for.
    fn with_outputs(
        &self,
        words: Comparison,
        [reference, candidate]: [&Item; 2],
        overall: &Overall,
        is_asked: impl Fn(&str) -> bool,
    ) -> Comparison {
        let is_asked = |own: &TensorDigest| own.name != transcript::NAME && is_asked(&own.name);
        if !reference.tensors.iter().chain(&candidate.tensors).any(is_asked) {
            return words;
        }
        let pairs = match OutputPairs::of(&reference.tensors, &candidate.tensors, self.renamed) {
            Ok(pairing) => pairing.pairs,
            Err(message) => return Comparison::fatal(Finding::fail(message)),
        };
        let asked = pairs.into_iter().filter(|pair| pair.iter().copied().any(is_asked));
        let mut parts = vec![words];
        parts.extend(asked.map(|pair| self.compare_pair(pair, overall)));
        Comparison::joined(parts)
    }

    fn compare_outputs(
        &self,
        references: &[TensorDigest],
        candidates: &[TensorDigest],
        renamed: Option<&IndexMap<String, String>>,
        overall: &Overall,
    ) -> Comparison {
        let OutputPairs { pairs, note, .. } = match OutputPairs::of(references, candidates, renamed)
        {
            Ok(pairing) => pairing,
            Err(message) => return Comparison::fatal(Finding::fail(message)),
        };
        let parts = pairs.into_iter().map(|pair| self.compare_pair(pair, overall)).collect();
        let mut joined = Comparison::joined(parts);
        if let Some(note) = note {
            joined.finding.message += &format!(" ({note})");
        }
        joined
    }

    fn compare_pair(&self, pair: [&TensorDigest; 2], overall: &Overall) -> Comparison {
        let [reference, candidate] = pair;
        let mut part = self
            .compare_tensors(reference, candidate, overall)
            .unwrap_or_else(|error| Comparison::fatal(Finding::fail(format!("{error:#}"))));
        let name = reference.name.as_str();
        part.finding = part.finding.prefixed(&format!("{name}: ")).detail("output", name);
        part
    }

    fn compare_tensors(
        &self,
        reference: &TensorDigest,
        candidate: &TensorDigest,
        overall: &Overall,
    ) -> Result<Comparison> {
        let names = [reference.name.as_str(), candidate.name.as_str()];
        let asked = tolerance::agreement(self.tolerances, names)?;
        let is_aside = overall.shares_agreement
            && !is_plain_integer(reference)
            && !names.iter().any(|name| tolerance::has_table(self.tolerances, name));
        if let Some(least) = asked.filter(|_| !is_aside) {
            return self.compare_classes([reference, candidate], least, overall);
        }
        let reference = self.read(reference)?;
        let mut candidate = self.read(candidate)?;
        let (rule, note) = tolerance::rule(self.tolerances, names, &reference);
        let mut notes = Vec::from_iter(note);
        if asked.is_some() {
            let note = "compared by element, as one of several outputs: if it holds scores of \
                        classes, put `agreement` in its own table under `tolerance.outputs`";
            notes.push(note.into());
        }
        let [references_layout, candidates_layout] = self.layouts;
        let from = Arrangement { shape: candidate.tensor.shape(), layout: candidates_layout };
        let to = Arrangement { shape: reference.tensor.shape(), layout: references_layout };
        // A golden is of the same model, whose layout must not change.
        let may_move = self.renamed.is_some();
        let axes = layout::channel_move(from, to).filter(|_| may_move);
        let possible_moves = layout::moves_that_fit(from.shape, |moved| moved == to.shape);
        if let Some(axes) = &axes {
            notes.push(format!("the candidate's {:?} was transposed", from.shape));
            candidate.tensor = candidate.tensor.permute(axes);
        }
        let mut comparison = tensor::compare(&reference, &candidate, rule);
        // Equal tensors agree under any tolerance, and one item of many may be close to zero.
        let has_used_tolerance = comparison.finding.passed() && comparison.distance > 0.0;
        if has_used_tolerance && rule.passes_zeros(reference.greatest_magnitude()) {
            let greatest = self.greatest_over_items(names[0], overall);
            if rule.passes_zeros(greatest) {
                return Ok(Comparison::fatal(Finding::fail(format!(
                    "the reference's values reach only {}, so even zeros would pass\n\
                     help: lower `atol`, as to {}, and keep `rtol` below 1",
                    short(greatest),
                    short(greatest / 100.0)
                ))));
            }
        }
        let is_ambiguous = may_move && axes.is_none() && self.layouts.contains(&None);
        let has_channels = reference.tensor.shape().iter().filter(|&&size| size > 1).count() > 1;
        if is_ambiguous
            && has_channels
            && !possible_moves.is_empty()
            && !comparison.finding.passed()
        {
            let note = "its shape does not tell where the channels are: \
                        if the models differ in that, set each one's `layout`";
            notes.push(note.into());
        }
        for note in notes {
            comparison.finding.message += &format!(" ({note})");
        }
        Ok(comparison)
    }

    fn compare_classes(
        &self,
        pair: [&TensorDigest; 2],
        least: f64,
        overall: &Overall,
    ) -> Result<Comparison> {
        let is_shaped_as_ids =
            pair.into_iter().any(is_plain_integer) && pair[0].shape == pair[1].shape;
        let known = if is_shaped_as_ids { Known::ShapedAsIds } else { Known::Nothing };
        let map = |side: usize| {
            ClassMap::of(&OutputTensor::of(pair[side], self.blobs)?, self.layouts[side], known)
        };
        let maps = [&map(0)?, &map(1)?];
        // Classes on one side settle how the other is read, since both must have the same places.
        if maps.iter().all(|map| map.class_count().is_some()) {
            for (digest, map) in pair.into_iter().zip(maps) {
                agreement::check_shape(&digest.shape, map, overall.has_tokens)?;
            }
        }
        overall.sightings.borrow_mut().add(&pair[0].name, maps);
        Ok(agreement::of_classes(maps, least, overall.class_names))
    }

    /// The size of the largest value that one of the reference's outputs has in any item.
    fn greatest_over_items(&self, name: &str, overall: &Overall) -> f64 {
        let by_name = overall.greatest.get_or_init(|| {
            let mut by_name = HashMap::new();
            for digest in overall.items.iter().flat_map(|item| &item.tensors) {
                // A tensor that cannot be read fails its own comparison.
                let own = self.read(digest).map_or(0.0, |side| side.greatest_magnitude());
                let greatest = by_name.entry(digest.name.clone()).or_insert(0.0);
                *greatest = own.max(*greatest);
            }
            by_name
        });
        by_name[name]
    }

    fn read(&self, digest: &TensorDigest) -> Result<Side> {
        ensure!(
            self.blobs.has(&digest.sha256),
            "only its boxes were kept, and the other side has none\n\
             help: give both sides the same `detection`"
        );
        Ok(Side { tensor: self.blobs.tensor(digest)?, quantization: digest.quantization })
    }
}

fn is_plain_integer(digest: &TensorDigest) -> bool {
    digest.quantization.is_none() && digest.dtype.integer_range().is_some()
}

/// A text that was decoded stands for its scores. One that a worker gave stands for no other output.
fn has_outputs_beside_the_text([reference, candidate]: [&Item; 2]) -> bool {
    let gives_text = |item: &Item| item.tensors.iter().any(|own| own.name == transcript::NAME);
    let gives_more = |item: &Item| gives_text(item) && item.tensors.len() > 1;
    gives_more(reference) || (gives_text(reference) && gives_more(candidate))
}

/// Says what two classifiers that disagree call an item, where they have labels.
fn naming_classes(mut comparison: Comparison, items: [&Item; 2]) -> Comparison {
    if let [Some(expected), Some(actual)] = items.map(|item| item.top.first()?.label.as_ref())
        && expected != actual
        && !comparison.finding.passed()
    {
        comparison.finding.message += &format!("; {expected} became {actual}");
    }
    comparison
}

/// An empty slot has a score of 0.
fn is_detector_without_boxes(item: &Item) -> bool {
    item.detections.as_ref().is_some_and(|boxes| boxes.iter().all(|one| one.score.0 == 0.0))
}

fn by_name(items: &[Item]) -> IndexMap<&str, &Item> {
    items.iter().map(|item| (item.name.as_str(), item)).collect()
}
