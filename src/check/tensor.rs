//! Whether one tensor agrees with another. Start at [`compare`].
//!
//! Elements are read in place, as real values, so a comparison needs no memory beyond the two
//! tensors. Equal infinities agree; an infinite expectation accepts nothing else.

use super::finding::{Finding, short};
use crate::spec::TensorRule;
use crate::value::{Quantization, Real, Tensor, best};

/// How many differing elements a failure lists, after the worst.
const LISTED: usize = 10;

pub struct Side {
    pub tensor: Tensor,
    pub quantization: Option<Quantization>,
}

impl Side {
    #[inline]
    fn real(&self, index: usize) -> f64 {
        let stored = self.tensor.value(index);
        self.quantization.map_or(stored, |quantization| quantization.real(stored))
    }

    pub fn is_plain_integer(&self) -> bool {
        self.quantization.is_none() && self.tensor.dtype().integer_range().is_some()
    }

    fn text(&self, index: usize) -> String {
        let integer = self.tensor.integer(index).filter(|_| self.quantization.is_none());
        integer.map_or_else(|| Real(self.real(index)).to_string(), |integer| integer.to_string())
    }
}

pub struct Comparison {
    pub finding: Finding,
    /// Ranks comparisons of one kind: the greater is further off.
    pub distance: f64,
    /// No pass rate can excuse it.
    pub fatal: bool,
}

impl Comparison {
    pub fn fatal(finding: Finding) -> Self {
        Self { finding, distance: f64::INFINITY, fatal: true }
    }

    /// Passes only if all do.
    pub fn joined(parts: Vec<Self>) -> Self {
        Self {
            distance: parts.iter().map(|part| part.distance).fold(0.0, f64::max),
            fatal: parts.is_empty() || parts.iter().any(|part| part.fatal),
            finding: Finding::joined(parts.into_iter().map(|part| part.finding).collect()),
        }
    }
}

pub fn compare(expected: &Side, actual: &Side, rule: TensorRule) -> Comparison {
    let (shape, other) = (expected.tensor.shape(), actual.tensor.shape());
    if shape != other {
        return Comparison::fatal(
            Finding::fail(format!("expected the shape {shape:?}, got {other:?}"))
                .values(shape, other),
        );
    }
    let pair = Pair { expected, actual, count: expected.tensor.count() };
    let mut nans = (0..pair.count)
        .filter(|&index| expected.real(index).is_nan() || actual.real(index).is_nan());
    if let Some(first) = nans.next() {
        let message = format!(
            "NaN in {} of {} elements; the first is {}",
            1 + nans.count(),
            pair.count,
            pair.element(first)
        );
        return Comparison::fatal(pair.finding(false, message, first));
    }
    if pair.count == 0 {
        return Comparison {
            finding: Finding::judged(true, "empty on both sides"),
            distance: 0.0,
            fatal: false,
        };
    }
    let elements = rule.elements.map(|(atol, rtol)| pair.elements(atol, rtol));
    let by_row = rule
        .cosine
        .map(|least| pair.cosine(least))
        .into_iter()
        .chain(rule.top_k.map(|k| pair.top_k(k)));
    Comparison::joined(elements.into_iter().chain(by_row).collect())
}

struct Pair<'a> {
    expected: &'a Side,
    actual: &'a Side,
    count: usize,
}

impl Pair<'_> {
    fn elements(&self, atol: f64, rtol: f64) -> Comparison {
        let integers = self.expected.is_plain_integer() && self.actual.is_plain_integer();
        let (mut off, mut listed, mut greatest) = (0, Vec::new(), 0.0_f64);
        // The element that the least `atol` would only just cover.
        let (mut worst, mut needed) = (0, f64::NEG_INFINITY);
        for index in 0..self.count {
            let (expected, actual) = (self.expected.real(index), self.actual.real(index));
            let exact = integers
                .then(|| self.expected.tensor.integer(index).zip(self.actual.tensor.integer(index)))
                .flatten();
            let difference = match exact {
                Some((expected, actual)) => expected.abs_diff(actual) as f64,
                None if expected == actual => 0.0,
                None => (actual - expected).abs(),
            };
            let relative = if expected.is_finite() { rtol * expected.abs() } else { 0.0 };
            if difference > atol + relative {
                off += 1;
                listed.extend((off <= LISTED + 1).then_some(index));
            }
            greatest = greatest.max(difference);
            if difference - relative > needed {
                (worst, needed) = (index, difference - relative);
            }
        }
        let rule = format!("atol {} and rtol {}", short(atol), short(rtol));
        let message = if off == 0 {
            format!(
                "{} elements within {rule}; the greatest difference is {}",
                self.count,
                short(greatest)
            )
        } else {
            let remedy = if needed.is_finite() {
                format!("atol = {} would pass", short(needed * 1.001))
            } else {
                "no tolerance would pass".into()
            };
            let others: Vec<String> = listed
                .iter()
                .filter(|&&index| index != worst)
                .take(LISTED)
                .map(|&index| self.element(index))
                .collect();
            let more = if off > others.len() + 1 { "; …" } else { "" };
            let others = if others.is_empty() {
                String::new()
            } else {
                format!(". Also {}{more}", others.join("; "))
            };
            format!(
                "{off} of {} elements are outside {rule}; the worst is {}; {remedy}{others}",
                self.count,
                self.element(worst)
            )
        };
        let finding = self
            .finding(off == 0, message, worst)
            .detail("elements_off", off)
            .detail("greatest_difference", Real(greatest));
        Comparison { finding, distance: if off == 0 { greatest } else { needed }, fatal: false }
    }

    fn cosine(&self, least: f64) -> Comparison {
        let width = self.width();
        let rows = self.count / width;
        let (mut off, mut worst, mut lowest) = (0, 0, f64::INFINITY);
        let mut furthest_ratio = 1.0_f64;
        for row in 0..rows {
            let (cosine, ratio) = match self.row_cosine(row * width..(row + 1) * width) {
                Ok(found) => found,
                Err(why) => {
                    let finding =
                        Finding::fail(format!("row {} has no cosine: {why}", self.row(row)))
                            .values(least, ());
                    return Comparison { finding, distance: f64::INFINITY, fatal: false };
                }
            };
            off += usize::from(cosine < least);
            if cosine < lowest {
                (worst, lowest) = (row, cosine);
            }
            if ratio.ln().abs() > furthest_ratio.ln().abs() {
                furthest_ratio = ratio;
            }
        }
        let shown = (lowest * 1e6).floor() / 1e6;
        let verdict = match off {
            0 => format!(
                "cosine at least {shown} in {rows} {}, and {least} is asked",
                if rows == 1 { "row" } else { "rows" }
            ),
            _ => format!(
                "{off} of {rows} rows are below cosine {least}; the worst is row {}, and cosine = {shown} would pass",
                self.row(worst)
            ),
        };
        let caution =
            if (0.9..1.1).contains(&furthest_ratio) { "" } else { ", which cosine ignores" };
        let message = format!(
            "{verdict}; the ratio of magnitudes reaches {}{caution}",
            short(furthest_ratio)
        );
        let finding = Finding::judged(off == 0, message)
            .values(least, lowest)
            .detail("magnitude_ratio", Real(furthest_ratio));
        Comparison { finding, distance: 1.0 - lowest, fatal: false }
    }

    /// The cosine, and the actual's magnitude over the expected's.
    fn row_cosine(&self, row: std::ops::Range<usize>) -> Result<(f64, f64), String> {
        let values =
            || row.clone().map(|index| (index, self.expected.real(index), self.actual.real(index)));
        let mut scales = (0.0_f64, 0.0_f64);
        for (index, expected, actual) in values() {
            if expected.is_finite() && actual.is_finite() {
                scales = (scales.0.max(expected.abs()), scales.1.max(actual.abs()));
            } else if expected != actual {
                return Err(format!("it has an infinity {}", self.element(index)));
            }
        }
        if scales.0 == 0.0 || scales.1 == 0.0 {
            return Err(format!(
                "the {} row is all zeros",
                if scales.0 == 0.0 { "expected" } else { "actual" }
            ));
        }
        // Scaled to at most 1, so that no square overflows or vanishes.
        let (mut dot, mut squares) = (0.0, (0.0, 0.0));
        for (_, expected, actual) in values().filter(|(_, expected, _)| expected.is_finite()) {
            let (expected, actual) = (expected / scales.0, actual / scales.1);
            dot += expected * actual;
            squares = (squares.0 + expected * expected, squares.1 + actual * actual);
        }
        Ok((
            (dot / (squares.0 * squares.1).sqrt()).min(1.0),
            scales.1 / scales.0 * (squares.1 / squares.0).sqrt(),
        ))
    }

    fn top_k(&self, k: usize) -> Comparison {
        let width = self.width();
        if k >= width {
            return Comparison::fatal(Finding::fail(format!(
                "top_k = {k} cannot fail on rows of {width}: make it smaller"
            )));
        }
        let rows = self.count / width;
        let mut misses = (0..rows).filter_map(|row| {
            let [expected, actual] = [self.expected, self.actual]
                .map(|side| move |at: usize| side.real(row * width + at));
            let (wanted, got) = (best(k, 0..width, expected), best(k, 0..width, actual));
            // Where the expected scores tie, either position will do; a flat row ranks nothing.
            let mut scores: Vec<f64> = got.iter().map(|&at| expected(at)).collect();
            scores.sort_by(|a, b| b.total_cmp(a));
            let flat = |score: &dyn Fn(usize) -> f64| (0..width).all(|at| score(at) == score(0));
            let agree = scores.into_iter().eq(wanted.iter().map(|&at| expected(at)))
                && !flat(&expected)
                && !flat(&actual);
            (!agree).then_some((row, wanted, got))
        });
        let Some((row, wanted, got)) = misses.next() else {
            let each = if rows == 1 { String::new() } else { format!(" in each of {rows} rows") };
            return Comparison {
                finding: Finding::judged(true, format!("the same top {k}{each}")),
                distance: 0.0,
                fatal: false,
            };
        };
        let off = 1 + misses.count();
        let flat = if wanted == got { ", but one side's scores are all equal" } else { "" };
        let message = format!(
            "{off} of {rows} rows differ in their top {k}; in row {}, expected {wanted:?}, got {got:?}{flat}",
            self.row(row)
        );
        Comparison {
            finding: Finding::fail(message).values(wanted, got),
            distance: off as f64 / rows as f64,
            fatal: false,
        }
    }

    /// The dimensions that number the rows. A row runs along the last that is longer than 1.
    fn outer(&self) -> &[usize] {
        let shape = self.expected.tensor.shape();
        &shape[..shape.iter().rposition(|&size| size > 1).unwrap_or(0)]
    }

    fn width(&self) -> usize {
        self.count / self.outer().iter().product::<usize>()
    }

    fn row(&self, row: usize) -> String {
        format!("{:?}", if self.outer().is_empty() { vec![0] } else { position(self.outer(), row) })
    }

    fn element(&self, index: usize) -> String {
        let place = position(self.expected.tensor.shape(), index);
        format!(
            "at {place:?}: expected {}, got {}",
            self.expected.text(index),
            self.actual.text(index)
        )
    }

    fn finding(&self, passed: bool, message: String, index: usize) -> Finding {
        let finding = Finding::judged(passed, message)
            .values(Real(self.expected.real(index)), Real(self.actual.real(index)));
        finding.detail("index", position(self.expected.tensor.shape(), index))
    }
}

fn position(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (place, size) in position.iter_mut().zip(shape).rev() {
        (*place, index) = (index % size, index / size);
    }
    position
}
