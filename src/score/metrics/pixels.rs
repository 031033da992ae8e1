//! A segmenter's mean IoU and its share of right pixels, each over the pixels of all pictures.

use itertools::Itertools;

use super::{Definition, non_empty};
use crate::score::sheet::ClassPixels;
use crate::score::{Sheet, Tally};
use crate::stats::mean;
use crate::value::Metric;

pub const MIOU: Definition = Definition {
    metric: Metric::quality("miou", "mIoU"),
    needs: NEEDS,
    tally: |sheet| tally(sheet, mean_iou),
};
pub const PIXEL_ACCURACY: Definition = Definition {
    metric: Metric::quality("pixel_accuracy", "pixel accuracy"),
    needs: NEEDS,
    tally: |sheet| tally(sheet, accuracy),
};

const NEEDS: &str = "a segmenter, and a folder of masks";

/// Over the classes that the truth or the model has.
fn mean_iou(classes: &[ClassPixels]) -> f64 {
    let ious =
        classes.iter().map(|own| own.both as f64 / (own.truth + own.answer - own.both) as f64);
    mean(&ious.filter(|iou| !iou.is_nan()).collect_vec())
}

fn accuracy(classes: &[ClassPixels]) -> f64 {
    let sum = |part: fn(&ClassPixels) -> u64| classes.iter().map(part).sum::<u64>() as f64;
    sum(|own| own.both) / sum(|own| own.truth)
}

fn tally(sheet: &Sheet, figure: fn(&[ClassPixels]) -> f64) -> Option<Tally<'_>> {
    let pictures = non_empty(&sheet.pixels)?;
    // A picture whose pixels are all ignored has no figure, and neither model loses on it.
    let merits = pictures.iter().map(|own| figure(own).max(0.0)).collect();
    let tally = Tally::whole(merits, move |counts| figure(&summed(pictures, counts)));
    let message = "its masks are about what guessing gives: \
                   check the preprocessing, and that the truth numbers the classes as the model does";
    Some(tally.guessing_if(is_guessing(&summed(pictures, &vec![1; pictures.len()])), message))
}

fn summed(pictures: &[Vec<ClassPixels>], counts: &[u32]) -> Vec<ClassPixels> {
    let mut sums = Vec::new();
    for (picture, &count) in pictures.iter().zip(counts) {
        for own in picture {
            sums.resize(sums.len().max(own.class + 1), ClassPixels::default());
            let (sum, count) = (&mut sums[own.class], u64::from(count));
            sum.truth += count * own.truth;
            sum.answer += count * own.answer;
            sum.both += count * own.both;
        }
    }
    sums
}

/// Whether Cohen's kappa is under 0.05, as it is for a model that sees only background.
fn is_guessing(classes: &[ClassPixels]) -> bool {
    let all = classes.iter().map(|own| own.truth).sum::<u64>() as f64;
    let by_chance: f64 =
        classes.iter().map(|own| own.truth as f64 / all * (own.answer as f64 / all)).sum();
    accuracy(classes) - by_chance < 0.05 * (1.0 - by_chance)
}
