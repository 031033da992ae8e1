//! Two sides' tensors as the same real numbers, across channel order and quantisation.

use std::ops::Add;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::value::{RawTensor, Tensor};

/// How the candidate's axes are moved, to be in the reference's order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Same,
    ChannelsToFront,
    ChannelsToBack,
}

impl Order {
    pub const ALL: [Self; 3] = [Self::Same, Self::ChannelsToFront, Self::ChannelsToBack];

    /// As NumPy's `transpose` takes them.
    pub fn axes(self, rank: usize) -> Vec<usize> {
        let mut axes = (0..rank).collect_vec();
        match self {
            Self::ChannelsToFront if rank > 2 => axes[1..].rotate_right(1),
            Self::ChannelsToBack if rank > 2 => axes[1..].rotate_left(1),
            _ => {}
        }
        axes
    }

    fn inverse(self) -> Self {
        match self {
            Self::Same => Self::Same,
            Self::ChannelsToFront => Self::ChannelsToBack,
            Self::ChannelsToBack => Self::ChannelsToFront,
        }
    }

    pub fn moved(self, shape: &[usize]) -> Vec<usize> {
        self.axes(shape.len()).into_iter().map(|axis| shape[axis]).collect()
    }

    /// Whether it makes the candidate's shape the reference's, but for axes of 1 or a flattening.
    pub fn fits(self, reference: &[usize], candidate: &[usize]) -> bool {
        let [reference, moved] =
            [reference.into(), self.moved(candidate)].map(|shape| squeezed(&shape));
        let is_flattened = reference.len() != moved.len()
            && reference.iter().product::<usize>() == moved.iter().product::<usize>();
        match self {
            Self::Same => reference == moved || is_flattened,
            _ => reference == moved && candidate.len() > 2 && moved.len() > 1,
        }
    }
}

fn squeezed(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&size| size != 1).collect()
}

/// What a stored element of this tensor stands for.
pub fn real(raw: &RawTensor, stored: f64) -> f64 {
    raw.quantization.map_or(stored, |quantization| quantization.real(stored))
}

fn read_moved(raw: &RawTensor, order: Order) -> Result<Tensor> {
    let tensor = raw.read()?;
    Ok(if order == Order::Same { tensor } else { tensor.permute(&order.axes(raw.shape.len())) })
}

/// How far a candidate's values are from a reference's. Those of several items add up.
#[derive(Clone, Copy, Default)]
pub struct Distance {
    squared_difference: f64,
    squared_reference: f64,
    count: usize,
    clipped: usize,
}

impl Distance {
    pub fn between(reference: &RawTensor, candidate: &RawTensor, order: Order) -> Result<Self> {
        ensure!(
            order.fits(&reference.shape, &candidate.shape),
            "`{}` has the shape {:?}, and `{}` {:?}",
            reference.name,
            reference.shape,
            candidate.name,
            candidate.shape
        );
        let tensors = [reference.read()?, read_moved(candidate, order)?];
        let [reference_range, candidate_range] = [reference, candidate].map(range);
        let mut distance = Self { count: tensors[0].count(), ..Self::default() };
        for (expected, actual) in tensors[0].values().zip(tensors[1].values()) {
            let expected = real(reference, expected);
            let actual = real(candidate, actual);
            // A mask holds infinities on both sides. Any other that is not finite is as far as can be.
            if expected != actual {
                let difference = (expected - actual).powi(2);
                distance.squared_difference +=
                    if difference.is_nan() { f64::INFINITY } else { difference };
            }
            if expected.is_finite() {
                distance.squared_reference += expected * expected;
            }
            distance.clipped += usize::from(
                !candidate_range.contains(&expected) || !reference_range.contains(&actual),
            );
        }
        Ok(distance)
    }

    /// ‖reference − candidate‖ ÷ ‖reference‖. Against zeros, any difference counts as 1.
    pub fn error(self) -> f64 {
        if self.squared_reference == 0.0 {
            return f64::from(self.squared_difference > 0.0);
        }
        (self.squared_difference / self.squared_reference).sqrt()
    }

    pub fn clipped_share(self) -> f64 {
        self.clipped as f64 / self.count.max(1) as f64
    }
}

impl Add for Distance {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            squared_difference: self.squared_difference + other.squared_difference,
            squared_reference: self.squared_reference + other.squared_reference,
            count: self.count + other.count,
            clipped: self.clipped + other.clipped,
        }
    }
}

/// The real values that a tensor can hold to within a step.
fn range(raw: &RawTensor) -> std::ops::RangeInclusive<f64> {
    match raw.quantization.zip(raw.dtype.integer_range()) {
        Some((scale, (least, most))) => {
            scale.real(least as f64 - 1.0)..=scale.real(most as f64 + 1.0)
        }
        None => f64::NEG_INFINITY..=f64::INFINITY,
    }
}

/// Which side's values go to the other.
#[derive(Clone, Copy)]
pub enum Direction {
    ToCandidate,
    ToReference,
}

/// The values of `source`, under the name, shape, type and scale of `target`.
pub fn transplant(
    source: &RawTensor,
    target: &RawTensor,
    order: Order,
    direction: Direction,
    path: PathBuf,
) -> Result<RawTensor> {
    if order == Order::Same
        && source.dtype == target.dtype
        && source.quantization == target.quantization
    {
        return Ok(RawTensor { path: source.path.clone(), ..target.clone() });
    }
    let moved = match direction {
        Direction::ToReference => read_moved(source, order)?,
        Direction::ToCandidate => {
            let reshaped = source.read()?.reshape(order.moved(&target.shape))?;
            reshaped.permute(&order.inverse().axes(target.shape.len()))
        }
    };
    let values = moved.values().map(|stored| real(source, stored));
    let stored = values.map(|value| target.quantization.map_or(value, |scale| scale.stored(value)));
    let tensor = Tensor::from_values(target.dtype, target.shape.clone(), stored)?;
    Ok(RawTensor {
        quantization: target.quantization,
        ..RawTensor::write(&target.name, &tensor, path)?
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::proptest;
    use proptest::sample::select;

    use super::*;
    use crate::value::{Dtype, Quantization};

    proptest! {
        #![proptest_config(crate::stats::seeded(60))]

        #[test]
        fn values_that_went_to_the_other_side_are_at_no_distance_and_come_back(
            shape in vec(2..4_usize, 3..6),
            order in select(&Order::ALL[..]),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let count = shape.iter().product::<usize>();
            let tensor = Tensor::from_values(Dtype::Float32, order.moved(&shape), (0..count).map(|at| at as f64 / 2.0));
            let reference = RawTensor::write("a", &tensor.unwrap(), folder.path().join("a")).unwrap();
            let quantization = Some(Quantization { scale: 0.5, zero_point: -128 });
            let like = RawTensor { dtype: Dtype::Int8, shape, quantization, ..reference.clone() };

            let there = transplant(&reference, &like, order, Direction::ToCandidate, folder.path().join("b")).unwrap();
            let back = transplant(&there, &reference, order, Direction::ToReference, folder.path().join("c")).unwrap();

            assert_eq!(Distance::between(&reference, &there, order).unwrap().error(), 0.0);
            assert_eq!(back.read().unwrap(), reference.read().unwrap());
        }
    }
}
