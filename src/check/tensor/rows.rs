//! The rules that look at a row at a time: `cosine` and `top_k`.
//!
//! A row runs along the last dimension that is longer than 1.

use std::ops::Range;

use itertools::Itertools;

use super::{Comparison, Pair, Side, position};
use crate::report::Finding;
use crate::text::{count, short};
use crate::value::{Real, best};

/// How a tensor divides into rows.
struct Rows<'a> {
    /// The dimensions that number the rows.
    outer: &'a [usize],
    count: usize,
    width: usize,
}

impl<'a> Rows<'a> {
    fn of(pair: &'a Pair) -> Self {
        let shape = pair.reference.tensor.shape();
        let outer = &shape[..shape.iter().rposition(|&size| size > 1).unwrap_or(0)];
        let count = outer.iter().product();
        Self { outer, count, width: pair.count / count }
    }

    fn elements(&self, row: usize) -> Range<usize> {
        row * self.width..(row + 1) * self.width
    }

    fn name(&self, row: usize) -> String {
        if self.outer.is_empty() {
            "[0]".into()
        } else {
            format!("{:?}", position(self.outer, row))
        }
    }
}

/// Every row's cosine similarity must be at least `least`.
pub fn cosine(pair: &Pair, least: f64) -> Comparison {
    let rows = Rows::of(pair);
    let mut below = 0;
    let mut worst_row = 0;
    let mut lowest = f64::INFINITY;
    let mut furthest_ratio = 1.0_f64;
    for row in 0..rows.count {
        let similarity = match Similarity::of(pair, rows.elements(row)) {
            Ok(similarity) => similarity,
            Err(cause) => {
                let message = format!("row {} has no cosine: {cause}", rows.name(row));
                return Comparison::new(Finding::fail(message).values(least, ()), f64::INFINITY);
            }
        };
        below += usize::from(similarity.cosine < least);
        if similarity.cosine < lowest {
            lowest = similarity.cosine;
            worst_row = row;
        }
        if similarity.magnitude_ratio.ln().abs() > furthest_ratio.ln().abs() {
            furthest_ratio = similarity.magnitude_ratio;
        }
    }
    let shown = (lowest * 1e6).floor() / 1e6;
    let mut message = if below == 0 {
        format!("cosine at least {shown} in {}, and {least} is asked", count(rows.count, "row"))
    } else {
        // A bound below this would pass rows that have little in common.
        let advice = if lowest >= 0.5 {
            format!("and cosine = {shown} would pass")
        } else {
            format!("at {shown}")
        };
        format!(
            "{below} of {} rows are below cosine {least}; the worst is row {}, {advice}",
            rows.count,
            rows.name(worst_row)
        )
    };
    message += &format!("; the ratio of magnitudes reaches {}", short(furthest_ratio));
    if !(0.9..1.1).contains(&furthest_ratio) {
        message += ", which cosine ignores";
    }
    let finding = Finding::judged(below == 0, message)
        .values(least, lowest)
        .detail("magnitude_ratio", Real(furthest_ratio));
    Comparison::new(finding, 1.0 - lowest)
}

struct Similarity {
    cosine: f64,
    /// The candidate's magnitude over the reference's.
    magnitude_ratio: f64,
}

impl Similarity {
    /// Fails with the reason why the row has no direction.
    fn of(pair: &Pair, row: Range<usize>) -> Result<Self, String> {
        let mut reference_scale = 0.0_f64;
        let mut candidate_scale = 0.0_f64;
        for index in row.clone() {
            let reference = pair.reference.real(index);
            let candidate = pair.candidate.real(index);
            if reference.is_finite() && candidate.is_finite() {
                reference_scale = reference_scale.max(reference.abs());
                candidate_scale = candidate_scale.max(candidate.abs());
            } else if reference != candidate {
                return Err(format!("it has an infinity {}", pair.describe(index)));
            }
        }
        if reference_scale == 0.0 && candidate_scale == 0.0 {
            return Ok(Self { cosine: 1.0, magnitude_ratio: 1.0 });
        }
        if reference_scale == 0.0 {
            return Err("the expected row is all zeros".into());
        }
        if candidate_scale == 0.0 {
            return Err("the actual row is all zeros".into());
        }
        let mut dot = 0.0;
        let mut reference_squares = 0.0;
        let mut candidate_squares = 0.0;
        for index in row.filter(|&index| pair.reference.real(index).is_finite()) {
            // Each is scaled to at most 1, so that no square overflows or vanishes.
            let reference = pair.reference.real(index) / reference_scale;
            let candidate = pair.candidate.real(index) / candidate_scale;
            dot += reference * candidate;
            reference_squares += reference * reference;
            candidate_squares += candidate * candidate;
        }
        let scale_ratio = candidate_scale / reference_scale;
        Ok(Self {
            cosine: (dot / (reference_squares * candidate_squares).sqrt()).min(1.0),
            magnitude_ratio: scale_ratio * (candidate_squares / reference_squares).sqrt(),
        })
    }
}

/// Every row's best `k` positions must be the same.
pub fn top_k(pair: &Pair, k: usize) -> Comparison {
    let rows = Rows::of(pair);
    let mut differing = (0..rows.count).filter(|&row| !ranks_alike(pair, rows.elements(row), k));
    let Some(first) = differing.next() else {
        let mut message = format!("the same top {k}");
        if rows.count > 1 {
            message += &format!(" in each of {} rows", rows.count);
        }
        return Comparison::new(Finding::pass(message), 0.0);
    };
    let differing = 1 + differing.count();
    let reference = top(pair.reference, rows.elements(first), k);
    let candidate = top(pair.candidate, rows.elements(first), k);
    let mut message = format!(
        "{differing} of {} rows differ in their top {k}; \
         in row {}, expected {reference:?}, got {candidate:?}",
        rows.count,
        rows.name(first)
    );
    if reference == candidate {
        message += ", but one side's scores are all equal";
    }
    let finding = Finding::fail(message).values(reference, candidate);
    Comparison::new(finding, differing as f64 / rows.count as f64)
}

/// Where the reference's scores tie, either position will do. A flat row ranks nothing, and so
/// agrees only with the very same row.
fn ranks_alike(pair: &Pair, row: Range<usize>, k: usize) -> bool {
    if row.clone().all(|index| pair.reference.real(index) == pair.candidate.real(index)) {
        return true;
    }
    let sides = [pair.reference, pair.candidate];
    let [reference, candidate] = sides.map(|side| {
        let positions = top(side, row.clone(), k).into_iter();
        let scores = positions.map(|position| pair.reference.real(row.start + position));
        scores.sorted_by(f64::total_cmp).collect_vec()
    });
    let has_flat_row =
        sides.iter().any(|side| row.clone().map(|index| side.real(index)).all_equal());
    reference == candidate && !has_flat_row
}

/// The best `k` positions within a row.
fn top(side: &Side, row: Range<usize>, k: usize) -> Vec<usize> {
    best(k, 0..row.len(), |position| side.real(row.start + position))
}
