//! The mean F1 over the classes that the truth or the model names, as scikit-learn's "macro".

use itertools::Itertools;

use super::{Definition, accuracy, non_empty};
use crate::score::{Sheet, Tally};
use crate::value::Metric;

pub const F1: Definition =
    Definition { metric: Metric::quality("f1", "macro F1"), needs: accuracy::NEEDS, tally };

fn tally(sheet: &Sheet) -> Option<Tally<'_>> {
    let pairs = non_empty(&sheet.classes)?.iter().map(|row| [row.truth, row.answers[0]]);
    let pairs = pairs.collect_vec();
    let classes = pairs.as_flattened().iter().max()? + 1;
    let merits = pairs.iter().map(|[truth, answer]| f64::from(truth == answer)).collect();
    let tally = Tally::whole(merits, move |counts| {
        let mut named = vec![0; classes];
        let mut right = vec![0; classes];
        for (&[truth, answer], count) in pairs.iter().zip(counts) {
            named[truth] += count;
            named[answer] += count;
            right[truth] += count * u32::from(truth == answer);
        }
        let each = right.iter().zip(&named).filter(|(_, named)| **named > 0);
        let sum: f64 =
            each.clone().map(|(&right, &named)| 2.0 * f64::from(right) / f64::from(named)).sum();
        sum / each.count() as f64
    });
    Some(tally.guessing_if(accuracy::is_guessing(sheet), accuracy::GUESSING))
}
