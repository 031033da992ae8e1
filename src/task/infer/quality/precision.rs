//! Mean average precision, as pycocotools defines it. Start at [`score`].

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use super::categories::Numbering;
use crate::score::{Scores, Tally};
use crate::stats::mean;
use crate::task::infer::input::truth::coco::{Coco, Object};
use crate::task::infer::metrics::{MAP, MAP50};
use crate::task::infer::output::detection::boxes::{Corners, Detection, area, intersection, iou};
use crate::task::infer::output::inference::Item;
use crate::value::{Blobs, DoubtName, Notice};

const THRESHOLDS: usize = 10;
const RECALL_STEPS: usize = 100;
/// This is for one category in one picture.
const MOST_DETECTIONS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Found,
    False,
    /// It lies in a crowd, and counts neither way.
    Ignored,
}

/// One detection, and what became of it at each threshold of IoU.
struct Judged {
    picture: usize,
    score: f64,
    outcomes: [Outcome; THRESHOLDS],
}

/// All that there is of one category.
#[derive(Default)]
struct Category {
    /// The picture of each object that is to be found.
    objects: Vec<usize>,
    detections: Vec<Judged>,
}

pub fn score(
    coco: &Coco,
    numbering: &Numbering,
    items: &[Item],
    blobs: &Blobs,
    notices: &mut Vec<Notice>,
) -> Result<Scores> {
    let mut categories: BTreeMap<usize, Category> = BTreeMap::new();
    let mut merits = vec![0.0; coco.pictures.len()];
    for (picture, own) in coco.pictures.iter().enumerate() {
        for object in own.objects.iter().filter(|object| !object.is_crowd) {
            categories.entry(object.category).or_default().objects.push(picture);
        }
        let detections = items[own.item].boxes(blobs)?.unwrap_or_default();
        let by_category =
            detections.iter().filter_map(|one| Some((*numbering.categories.get(&one.index)?, one)));
        for (id, detections) in
            by_category.into_group_map().into_iter().sorted_by_key(|(id, _)| *id)
        {
            let objects = own.objects.iter().filter(|object| object.category == id).collect_vec();
            let judged = judge(picture, &detections, &objects);
            merits[picture] += judged.iter().map(merit).sum::<f64>();
            categories.entry(id).or_default().detections.extend(judged);
        }
    }
    for category in categories.values_mut() {
        category.detections.sort_by(|one, other| other.score.total_cmp(&one.score));
    }
    let over = |thresholds: usize| {
        let categories = &categories;
        Tally::whole(merits.clone(), move |counts| {
            let each = categories.values().filter_map(|one| one.precisions(counts, thresholds));
            mean(&each.flatten().collect_vec())
        })
    };
    // Boxes at random find an object now and then.
    if over(1).value() < 0.01 {
        let message = "its boxes find no more objects than guessing does: \
                       check the preprocessing, `labels` and `detection`";
        notices.push(DoubtName::Guessing.because(message).into());
    }
    let names = coco.pictures.iter().map(|picture| items[picture.item].name.clone()).collect();
    Ok(Scores::new(names, vec![(MAP, over(THRESHOLDS)), (MAP50, over(1))]))
}

/// A detection adds its score for each threshold at which it is right, and loses it where wrong.
fn merit(judged: &Judged) -> f64 {
    let count =
        |wanted| judged.outcomes.iter().filter(|&&outcome| outcome == wanted).count() as f64;
    judged.score * (count(Outcome::Found) - count(Outcome::False))
}

/// Judges one picture's detections of one category, which come with the best first.
fn judge(picture: usize, detections: &[&Detection], objects: &[&Object]) -> Vec<Judged> {
    let mut taken = vec![vec![false; objects.len()]; THRESHOLDS];
    let mut judged = Vec::new();
    for detection in detections.iter().take(MOST_DETECTIONS) {
        let overlaps =
            objects.iter().map(|object| overlap(detection.corners(), object)).collect_vec();
        let outcomes = std::array::from_fn(|step| {
            // This is NumPy's `linspace(0.5, 0.95, 10)`, to the last bit.
            let threshold = (0.5 + step as f64 * ((0.95 - 0.5) / 9.0)).min(0.95);
            let reached = (0..objects.len()).filter(|&at| overlaps[at] >= threshold);
            let (crowds, single): (Vec<_>, Vec<_>) = reached.partition(|&at| objects[at].is_crowd);
            let free = single.into_iter().filter(|&at| !taken[step][at]);
            match free.max_by(|&one, &other| overlaps[one].total_cmp(&overlaps[other])) {
                Some(best) => {
                    taken[step][best] = true;
                    Outcome::Found
                }
                None if crowds.is_empty() => Outcome::False,
                None => Outcome::Ignored,
            }
        });
        judged.push(Judged { picture, score: detection.score.0, outcomes });
    }
    judged
}

fn overlap(detected: Corners, object: &Object) -> f64 {
    if object.is_crowd {
        return intersection(detected, object.corners) / area(detected);
    }
    iou(detected, object.corners)
}

impl Category {
    /// The average precision at the first `thresholds`, when each picture counts so many times. A category
    /// with nothing to find has none.
    fn precisions(&self, counts: &[u32], thresholds: usize) -> Option<Vec<f64>> {
        let objects: u32 = self.objects.iter().map(|&picture| counts[picture]).sum();
        (objects > 0)
            .then(|| (0..thresholds).map(|step| self.precision(step, counts, objects)).collect())
    }

    fn precision(&self, step: usize, counts: &[u32], objects: u32) -> f64 {
        let mut found = 0.0;
        let mut wrong = 0.0;
        // The recall and the precision after each detection that found an object.
        let mut curve = Vec::new();
        for Judged { picture, outcomes, .. } in &self.detections {
            let count = f64::from(counts[*picture]);
            match outcomes[step] {
                Outcome::Found if count > 0.0 => {
                    found += count;
                    curve.push((found / f64::from(objects), found / (found + wrong)));
                }
                Outcome::False => wrong += count,
                _ => {}
            }
        }
        // Each recall gets the best precision that it or any greater recall has.
        let mut best = 0.0_f64;
        let mut sum = 0.0;
        for point in (0..=RECALL_STEPS).rev() {
            let recall = point as f64 * (1.0 / RECALL_STEPS as f64);
            while let Some((_, precision)) = curve.pop_if(|(reached, _)| *reached >= recall) {
                best = best.max(precision);
            }
            sum += best;
        }
        sum / (RECALL_STEPS + 1) as f64
    }
}
