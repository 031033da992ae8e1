//! Fits a picture to a model's size, by a list of steps. Start at [`Step`] and [`apply`].

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, ensure};
use image::{Rgb, RgbImage, imageops};

use super::resize::{Filter, size_of};
use super::sizing::{Rounding, Size, Sizing};
use crate::value::Dtype;

/// The grey with which YOLO's letterbox is filled.
pub const LETTERBOX_GREY: Fill = Fill::Colour([114; 3]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Each side is then rounded to a multiple of `multiple`.
    Resize {
        sizing: Sizing,
        multiple: usize,
        rounding: Rounding,
    },
    /// Keeps the middle. A picture that is too small gets a border of `fill`.
    Crop {
        size: Size,
        margin: Rounding,
        fill: Fill,
    },
    /// Keeps a middle whose sides are these shares of the shorter side.
    CropShare([f64; 2]),
    Pad {
        to: Padded,
        is_centred: bool,
        fill: Fill,
    },
}

/// The size to which a picture is padded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Padded {
    Exact(Size),
    Square,
    Multiple(usize),
    /// The next multiple, even for a side that is one already.
    NextMultiple(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fill {
    Colour([u8; 3]),
    /// The tensor has 0 there, after normalising. Such padding is always the last step.
    Zero,
    Mirror,
}

/// The usual ways to bring a picture to any given size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Geometry {
    Stretch,
    /// The picture is scaled until it covers the size ÷ `fraction`, and its middle is cut out.
    /// Libraries differ in how they round a `margin` that is no whole number.
    Crop {
        fraction: f64,
        keeps_aspect: bool,
        margin: Rounding,
    },
    Letterbox,
}

impl Geometry {
    pub fn steps(self, size: Size) -> Vec<Step> {
        match self {
            Self::Stretch => vec![Step::resize(Sizing::Exact(size))],
            Self::Letterbox => vec![
                Step::resize(Sizing::Within(size, Rounding::HalfToEven)),
                Step::Pad { to: Padded::Exact(size), is_centred: true, fill: LETTERBOX_GREY },
            ],
            Self::Crop { fraction, keeps_aspect, margin } => {
                // A fraction such as 224 ÷ 232 must give 232 back, whichever way it was rounded.
                let least = size.map(|side| (side as f64 / fraction + 1e-9) as usize);
                let sizing = match least {
                    _ if !keeps_aspect => Sizing::Exact(least),
                    [width, height] if width == height => Sizing::Shorter(width),
                    _ => Sizing::Covering(least, Rounding::HalfToEven),
                };
                vec![Step::resize(sizing), Step::Crop { size, margin, fill: Fill::Colour([0; 3]) }]
            }
        }
    }
}

/// A step, for one picture.
#[derive(Clone, Copy)]
enum Operation {
    Resize(Size),
    /// The picture is put at `offset` on a canvas, which may cut it or leave a border.
    Frame {
        size: Size,
        offset: [i64; 2],
        fill: Fill,
    },
}

impl Operation {
    fn size(self) -> Size {
        match self {
            Self::Resize(size) | Self::Frame { size, .. } => size,
        }
    }
}

impl Step {
    pub fn resize(sizing: Sizing) -> Self {
        Self::Resize { sizing, multiple: 1, rounding: Rounding::HalfToEven }
    }

    fn operation(self, own: Size) -> Result<Operation> {
        Ok(match self {
            Self::Resize { sizing, multiple, rounding } => {
                let side = |side: f64| rounding.apply(side / multiple as f64) as usize;
                Operation::Resize(
                    sizing.sides(own).map(|exact| side(exact).max(1).saturating_mul(multiple)),
                )
            }
            Self::Crop { size, margin, fill } => {
                let offset = [0, 1].map(|axis| match own[axis].checked_sub(size[axis]) {
                    Some(spare) => -margin.apply(spare as f64 / 2.0) as i64,
                    None => ((size[axis] - own[axis]) / 2) as i64,
                });
                Operation::Frame { size, offset, fill }
            }
            Self::CropShare(shares) => {
                let shorter = own[0].min(own[1]) as f64;
                let size = shares.map(|share| ((share * shorter) as usize).max(1));
                let fill = Fill::Colour([0; 3]);
                Self::Crop { size, margin: Rounding::Down, fill }.operation(own)?
            }
            Self::Pad { to, is_centred, fill } => {
                let size = match to {
                    Padded::Exact(size) => size,
                    Padded::Square => [own[0].max(own[1]); 2],
                    Padded::Multiple(step) => own.map(|side| side.next_multiple_of(step)),
                    Padded::NextMultiple(step) => own.map(|side| (side + 1).next_multiple_of(step)),
                };
                ensure!(
                    size[0] >= own[0] && size[1] >= own[1],
                    "a picture of {}×{} cannot be padded to {}×{}\nhelp: set `fit`",
                    own[0],
                    own[1],
                    size[0],
                    size[1]
                );
                let spare = |axis: usize| if is_centred { size[axis] - own[axis] } else { 0 };
                Operation::Frame { size, offset: [0, 1].map(|axis| spare(axis) as i64 / 2), fill }
            }
        })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Resize { sizing, multiple: 1, .. } => sizing.fmt(f),
            Self::Resize { sizing, multiple, .. } => write!(f, "{sizing}, in steps of {multiple}"),
            Self::Crop { size: [width, height], .. } => write!(f, "crop {width}×{height}"),
            Self::CropShare([share, _]) => write!(f, "crop {share:.3} of the shorter side"),
            Self::Pad { to: Padded::Exact([width, height]), .. } => {
                write!(f, "pad to {width}×{height}")
            }
            Self::Pad { to: Padded::Square, .. } => f.write_str("pad to a square"),
            Self::Pad { to: Padded::Multiple(step) | Padded::NextMultiple(step), .. } => {
                write!(f, "pad to a multiple of {step}")
            }
        }
    }
}

/// Where a picture lies in the tensor that was made of it.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub picture_size: Size,
    pub tensor_size: Size,
    /// The corner and the size of the part of the tensor that is not [`Fill::Zero`].
    pub content: [Size; 2],
    /// A point of the picture is at `point × scale + offset` in the tensor, for x and for y.
    scale: [f64; 2],
    offset: [f64; 2],
}

impl Placement {
    /// Where these steps put a picture of size `own`.
    pub fn of(steps: &[Step], own: Size) -> Result<Self> {
        let mut placed = Self {
            picture_size: own,
            tensor_size: own,
            content: [[0; 2], own],
            scale: [1.0; 2],
            offset: [0.0; 2],
        };
        for operation in operations(steps, own)? {
            let [before, size] = [placed.tensor_size, operation.size()];
            placed.tensor_size = size;
            placed.content = [[0; 2], size];
            for axis in [0, 1] {
                match operation {
                    Operation::Resize(_) => {
                        let factor = size[axis] as f64 / before[axis] as f64;
                        placed.scale[axis] *= factor;
                        placed.offset[axis] *= factor;
                    }
                    Operation::Frame { offset, .. } => placed.offset[axis] += offset[axis] as f64,
                }
            }
            if let Operation::Frame { offset, fill: Fill::Zero, .. } = operation {
                placed.content = [offset.map(|start| start as usize), before];
            }
        }
        Ok(placed)
    }

    /// Takes a coordinate from the tensor's pixels to the picture's. Axis 0 is x.
    pub fn in_picture(&self, coordinate: f64, axis: usize) -> f64 {
        (coordinate - self.offset[axis]) / self.scale[axis]
    }

    /// Takes a coordinate from the picture's pixels to the tensor's.
    pub fn in_tensor(&self, coordinate: f64, axis: usize) -> f64 {
        coordinate * self.scale[axis] + self.offset[axis]
    }

    /// Whether a pixel of the tensor is [`Fill::Zero`].
    pub fn is_zero_padding(&self, pixel: Size) -> bool {
        let [corner, size] = self.content;
        (0..2).any(|axis| !(corner[axis]..corner[axis] + size[axis]).contains(&pixel[axis]))
    }
}

fn operations(steps: &[Step], mut size: Size) -> Result<Vec<Operation>> {
    let mut operations = Vec::new();
    for step in steps {
        let operation = step.operation(size)?;
        // Every step leaves a picture of its own size as it is.
        if operation.size() != size {
            operations.push(operation);
        }
        size = operation.size();
    }
    Ok(operations)
}

pub fn apply(steps: &[Step], filter: Filter, picture: &RgbImage) -> Result<RgbImage> {
    let operations = operations(steps, size_of(picture))?;
    let mut picture = Cow::Borrowed(picture);
    let mut rest = &operations[..];
    loop {
        let (next, used) = match *rest {
            [] => return Ok(picture.into_owned()),
            // Only the part that stays is resized, so that a very long picture costs no more.
            [Operation::Resize(scaled), Operation::Frame { size, offset, .. }, ..]
                if size[0] <= scaled[0] && size[1] <= scaled[1] =>
            {
                (filter.resize(&picture, scaled, offset.map(|start| -start as usize), size)?, 2)
            }
            [Operation::Resize(size), ..] => (filter.resize(&picture, size, [0; 2], size)?, 1),
            [Operation::Frame { size, offset, fill }, ..] => {
                (framed(&picture, size, offset, fill)?, 1)
            }
        };
        picture = Cow::Owned(next);
        rest = &rest[used..];
    }
}

fn framed(picture: &RgbImage, size: Size, [left, top]: [i64; 2], fill: Fill) -> Result<RgbImage> {
    Dtype::Uint8.bytes_for(&[size[0], size[1], 3])?;
    let [width, height]: [u32; 2] = [size[0].try_into()?, size[1].try_into()?];
    let colour = match fill {
        Fill::Colour(colour) => colour,
        Fill::Zero => [0; 3],
        Fill::Mirror => {
            let mirrored = |at: u32, start: i64, side: u32| {
                let at = (i64::from(at) - start).rem_euclid(2 * i64::from(side)) as u32;
                at.min(2 * side - 1 - at)
            };
            return Ok(RgbImage::from_fn(width, height, |x, y| {
                picture[(mirrored(x, left, picture.width()), mirrored(y, top, picture.height()))]
            }));
        }
    };
    let mut canvas = RgbImage::from_pixel(width, height, Rgb(colour));
    imageops::replace(&mut canvas, picture, left, top);
    Ok(canvas)
}
