//! Whether one tensor agrees with another. Start at [`compare`].
//!
//! Elements are read in place, as real values, so a comparison needs no memory beyond the two
//! tensors. Equal infinities agree; an infinite reference accepts nothing else.

mod elements;
mod rows;
#[cfg(test)]
mod tests;

use crate::report::Finding;
use crate::value::{Quantization, Real, Tensor};

/// How one tensor is judged. At least one way is set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorRule {
    pub elements: Option<Allowance>,
    pub cosine: Option<f64>,
    pub top_k: Option<usize>,
}

/// An element may be off by `atol + rtol × |reference|`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub atol: f64,
    pub rtol: f64,
}

impl TensorRule {
    /// Whether a tensor of zeros would pass for a reference whose largest value has this size.
    /// The rules for rows never let one pass.
    pub fn passes_zeros(self, greatest: f64) -> bool {
        let Self { elements: Some(Allowance { atol, rtol }), cosine: None, top_k: None } = self
        else {
            return false;
        };
        greatest > 0.0 && greatest <= atol + rtol * greatest
    }
}

/// One of the two tensors.
pub struct Side {
    pub tensor: Tensor,
    pub quantization: Option<Quantization>,
}

impl Side {
    /// Whether it holds ids or counts, and not real numbers that were quantised.
    pub fn is_plain_integer(&self) -> bool {
        self.quantization.is_none() && self.tensor.dtype().integer_range().is_some()
    }

    /// The size of its largest finite element.
    pub fn greatest_magnitude(&self) -> f64 {
        let magnitudes = (0..self.tensor.count()).map(|index| self.real(index).abs());
        magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max)
    }

    /// How many elements each of its rows has.
    pub fn row_width(&self) -> usize {
        self.tensor.shape().iter().copied().rfind(|&size| size > 1).unwrap_or(1)
    }

    #[inline]
    fn real(&self, index: usize) -> f64 {
        let stored = self.tensor.value(index);
        self.quantization.map_or(stored, |quantization| quantization.real(stored))
    }

    /// The element, exactly, if it is a whole number of at most 64 bits.
    fn whole(&self, index: usize) -> Option<i128> {
        if self.is_plain_integer() {
            return self.tensor.integer(index);
        }
        let real = self.real(index);
        (real.fract() == 0.0 && real.abs() <= u64::MAX as f64).then_some(real as i128)
    }

    fn text(&self, index: usize) -> String {
        match self.tensor.integer(index) {
            Some(integer) if self.quantization.is_none() => integer.to_string(),
            _ => Real(self.real(index)).to_string(),
        }
    }
}

pub struct Comparison {
    pub finding: Finding,
    /// This ranks comparisons of one kind: the greater is further off.
    pub distance: f64,
    /// No pass rate can excuse it.
    pub fatal: bool,
    /// How many pixels, tags or words agree, and how many there are, where those were counted.
    pub parts: [usize; 2],
}

impl Comparison {
    /// A failure that no pass rate can excuse.
    pub fn fatal(finding: Finding) -> Self {
        Self { finding, distance: f64::INFINITY, fatal: true, parts: [0; 2] }
    }

    /// Passes only if all do.
    pub fn joined(parts: Vec<Self>) -> Self {
        Self {
            distance: parts.iter().map(|part| part.distance).fold(0.0, f64::max),
            fatal: parts.is_empty() || parts.iter().any(|part| part.fatal),
            parts: [0, 1].map(|which| parts.iter().map(|own| own.parts[which]).sum()),
            finding: Finding::joined(parts.into_iter().map(|part| part.finding).collect()),
        }
    }

    pub fn new(finding: Finding, distance: f64) -> Self {
        Self { finding, distance, fatal: false, parts: [0; 2] }
    }
}

/// Judges the candidate in every way that the rule sets.
pub fn compare(reference: &Side, candidate: &Side, rule: TensorRule) -> Comparison {
    let shape = reference.tensor.shape();
    let candidate_shape = candidate.tensor.shape();
    if shape != candidate_shape {
        let message = format!("expected the shape {shape:?}, got {candidate_shape:?}");
        return Comparison::fatal(Finding::fail(message).values(shape, candidate_shape));
    }
    let pair = Pair { reference, candidate, count: reference.tensor.count() };
    if let Some(finding) = pair.find_nan() {
        return Comparison::fatal(finding);
    }
    if pair.count == 0 {
        return Comparison::new(Finding::pass("empty on both sides"), 0.0);
    }
    let ways = [
        rule.elements.map(|allowance| elements::compare(&pair, allowance)),
        rule.cosine.map(|least| rows::cosine(&pair, least)),
        rule.top_k.map(|k| rows::top_k(&pair, k)),
    ];
    Comparison::joined(ways.into_iter().flatten().collect())
}

/// Two tensors of one shape.
struct Pair<'a> {
    reference: &'a Side,
    candidate: &'a Side,
    count: usize,
}

impl Pair<'_> {
    fn find_nan(&self) -> Option<Finding> {
        let mut places = (0..self.count).filter(|&index| {
            self.reference.real(index).is_nan() || self.candidate.real(index).is_nan()
        });
        let first = places.next()?;
        let message = format!(
            "NaN in {} of {} elements; the first is {}",
            1 + places.count(),
            self.count,
            self.describe(first)
        );
        Some(self.with_element(Finding::fail(message), first))
    }

    /// Such as `at [0, 3]: expected 1, got 2`.
    fn describe(&self, index: usize) -> String {
        format!(
            "at {:?}: expected {}, got {}",
            position(self.reference.tensor.shape(), index),
            self.reference.text(index),
            self.candidate.text(index)
        )
    }

    /// Adds one element's place and values to a finding.
    fn with_element(&self, finding: Finding, index: usize) -> Finding {
        finding
            .values(Real(self.reference.real(index)), Real(self.candidate.real(index)))
            .detail("index", position(self.reference.tensor.shape(), index))
    }
}

/// The coordinates of the `index`th element of a row-major tensor.
fn position(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (coordinate, size) in position.iter_mut().zip(shape).rev() {
        *coordinate = index % size;
        index /= size;
    }
    position
}
