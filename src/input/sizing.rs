//! The rules by which libraries choose a resized picture's size. Start at [`Sizing`].
//!
//! Each rounds as its library does, in the same order, since one pixel more moves all the others.

use std::fmt;

/// A width and a height.
pub type Size = [usize; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sizing {
    Own,
    Exact(Size),
    /// The shorter side gets this length, and the other is rounded down.
    Shorter(usize),
    /// Like `Shorter`, unless the longer side would then pass `longest`.
    ShorterUpTo {
        length: usize,
        longest: usize,
    },
    /// ViLT's form of `ShorterUpTo`, which rounds to the nearest.
    Vilt(usize),
    /// The picture keeps its shape, and just fits into this size.
    Within(Size, Rounding),
    /// The picture keeps its shape, and just covers this size.
    Covering(Size, Rounding),
    /// Of `Within` and `Covering`, the one that changes the picture less.
    LeastChange(Size),
    /// Like `Within`, but it never grows.
    ShrunkInto(Size),
    /// Donut's form of `ShrunkInto`, which fits the longer side alone.
    Thumbnail(Size),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    Down,
    Up,
    HalfUp,
    /// As Python's `round` does.
    HalfToEven,
}

impl Rounding {
    pub fn apply(self, value: f64) -> f64 {
        match self {
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
            Self::HalfUp => (value + 0.5).floor(),
            Self::HalfToEven => value.round_ties_even(),
        }
    }
}

impl Sizing {
    /// The sides that a picture of size `own` gets. Only `LeastChange` leaves them fractional.
    pub fn sides(self, own: Size) -> [f64; 2] {
        let own = own.map(|side| side as f64);
        let [short, long] = [own[0].min(own[1]), own[0].max(own[1])];
        let scales = |size: Size| [0, 1].map(|axis| size[axis] as f64 / own[axis]);
        match self {
            Self::Own => own,
            Self::Exact(size) => size.map(|side| side as f64),
            Self::Shorter(length) => own.map(|side| (length as f64 * side / short).floor()),
            Self::ShorterUpTo { length, longest } => {
                let mut exact = length as f64;
                if long / short * exact > longest as f64 {
                    exact = longest as f64 * short / long;
                }
                let rounded = exact.round_ties_even();
                if rounded == short {
                    return own;
                }
                let other = (exact * long / short).floor();
                if own[0] < own[1] { [rounded, other] } else { [other, rounded] }
            }
            Self::Vilt(length) => {
                let longest = (1333.0 / 800.0 * length as f64).floor();
                let scale = length as f64 / short;
                let shrink = (longest / (long * scale)).min(1.0);
                own.map(|side| Rounding::HalfUp.apply(side * scale * shrink))
            }
            Self::Within(size, rounding) => {
                let [across, down] = scales(size);
                let side = |axis: usize| rounding.apply(own[axis] * across.min(down));
                [0, 1].map(|axis| side(axis).min(size[axis] as f64))
            }
            Self::Covering(size, rounding) => {
                let [across, down] = scales(size);
                own.map(|side| rounding.apply(side * across.max(down)))
            }
            Self::LeastChange(size) => {
                let [across, down] = scales(size);
                let scale = if (1.0 - across).abs() < (1.0 - down).abs() { across } else { down };
                own.map(|side| side * scale)
            }
            Self::ShrunkInto(size) => {
                let [across, down] = scales(size);
                own.map(|side| (side * across.min(down).min(1.0)).round_ties_even())
            }
            Self::Thumbnail(size) => {
                let mut sides = [0, 1].map(|axis| own[axis].min(size[axis] as f64));
                if own[1] > own[0] && sides != own {
                    sides[0] = (own[0] * sides[1] / own[1]).floor();
                } else if own[0] > own[1] && sides != own {
                    sides[1] = (own[1] * sides[0] / own[0]).floor();
                }
                sides
            }
        }
    }
}

impl fmt::Display for Sizing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Own => f.write_str("keep the size"),
            Self::Exact([width, height]) => write!(f, "stretch to {width}×{height}"),
            Self::Shorter(length) | Self::Vilt(length) => write!(f, "shorter side to {length}"),
            Self::ShorterUpTo { length, longest } => {
                write!(f, "shorter side to {length}, longer up to {longest}")
            }
            Self::Within([width, height], _) => write!(f, "scale to fit {width}×{height}"),
            Self::Covering([width, height], _) => write!(f, "scale to cover {width}×{height}"),
            Self::LeastChange([width, height]) => write!(f, "scale towards {width}×{height}"),
            Self::ShrunkInto([width, height]) | Self::Thumbnail([width, height]) => {
                write!(f, "shrink into {width}×{height}")
            }
        }
    }
}
