//! Fits a picture to a model's size. Start at [`Fitting::apply`].

use anyhow::{Context, Result};
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8x3, U16x3};
use fast_image_resize::{Filter, FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::{Rgb, RgbImage, imageops};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::value::Dtype;

/// A width and a height.
pub type Size = [usize; 2];

const WRONG_SIZE: &str = "the resized picture has the wrong size";

/// The grey with which YOLO's letterbox is filled.
const LETTERBOX_GREY: Rgb<u8> = Rgb([114; 3]);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    Bilinear,
    Bicubic,
    Nearest,
}

/// What is done to a picture's shape.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Geometry {
    Stretch,
    /// The picture is scaled until it covers the size ÷ `fraction`, and its middle is cut out.
    Crop {
        fraction: f64,
        keeps_aspect: bool,
        margin: Margin,
    },
    Letterbox,
}

/// Libraries differ in where a crop starts, when the two margins cannot be equal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Margin {
    /// As timm and torchvision do.
    RoundsToEven,
    /// As `transformers` does.
    RoundsDown,
}

#[derive(Clone, Copy, Debug)]
pub struct Fitting {
    pub geometry: Geometry,
    pub interpolation: Interpolation,
    pub antialias: bool,
}

/// Where a picture lies in the tensor that was made of it.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub tensor_size: Size,
    /// A point of the picture is at `point × scale + offset` in the tensor, for x and for y.
    scale: [f64; 2],
    offset: [f64; 2],
}

impl Placement {
    /// Takes a coordinate from the tensor's pixels to the picture's. Axis 0 is x.
    pub fn in_picture(&self, coordinate: f64, axis: usize) -> f64 {
        (coordinate - self.offset[axis]) / self.scale[axis]
    }
}

impl Fitting {
    pub fn apply(&self, picture: &RgbImage, size: Size) -> Result<(RgbImage, Placement)> {
        Dtype::Uint8.bytes_for(&[size[0], size[1], 3])?;
        let own = [picture.width(), picture.height()].map(f64::from);
        let wanted = size.map(|side| side as f64);
        let scaled = self.geometry.scaled_size(own, wanted);
        let placement = Placement {
            tensor_size: size,
            scale: [0, 1].map(|axis| scaled[axis] / own[axis]),
            offset: [0, 1].map(|axis| self.geometry.offset(scaled[axis], wanted[axis])),
        };
        if self.geometry == Geometry::Letterbox {
            let inner = self.resize(picture, [0.0; 2], own, scaled.map(|side| side as usize))?;
            let mut canvas = RgbImage::from_pixel(size[0] as u32, size[1] as u32, LETTERBOX_GREY);
            let [left, top] = placement.offset.map(|offset| offset as i64);
            imageops::replace(&mut canvas, &inner, left, top);
            return Ok((canvas, placement));
        }
        // Only the part that stays is resized, so that a very long picture costs no more.
        let start = [0, 1].map(|axis| placement.in_picture(0.0, axis).max(0.0));
        let extent = [0, 1].map(|axis| {
            let room = own[axis] - start[axis];
            if scaled[axis] == wanted[axis] {
                room
            } else {
                room.min(wanted[axis] / placement.scale[axis])
            }
        });
        Ok((self.resize(picture, start, extent, size)?, placement))
    }

    /// Resizes the part of a picture that has this corner and this extent.
    fn resize(
        &self,
        picture: &RgbImage,
        [left, top]: [f64; 2],
        [width, height]: [f64; 2],
        size: Size,
    ) -> Result<RgbImage> {
        let options = ResizeOptions::new().resize_alg(self.algorithm()?);
        if self.interpolation != Interpolation::Bicubic {
            return resize_with(picture, size, options.crop(left, top, width, height));
        }
        // A bicubic filter overshoots, and each pass clips that. Pillow goes across first.
        let rows = picture.height();
        let across = options.crop(left, 0.0, width, rows.into());
        let narrowed = resize_finely(picture, [size[0], rows as usize], across)?;
        resize_with(&narrowed, size, options.crop(0.0, top, size[0] as f64, height))
    }

    fn algorithm(&self) -> Result<ResizeAlg> {
        Ok(match (self.interpolation, self.antialias) {
            (Interpolation::Nearest, _) => ResizeAlg::Nearest,
            (Interpolation::Bilinear, true) => ResizeAlg::Convolution(FilterType::Bilinear),
            (Interpolation::Bilinear, false) => ResizeAlg::Interpolation(FilterType::Bilinear),
            (Interpolation::Bicubic, true) => ResizeAlg::Convolution(FilterType::CatmullRom),
            (Interpolation::Bicubic, false) => {
                let filter = Filter::new("sharp cubic", sharp_cubic, 2.0)?;
                ResizeAlg::Interpolation(FilterType::Custom(filter))
            }
        })
    }
}

impl Geometry {
    /// The size of the whole picture, before it is cropped or padded.
    fn scaled_size(self, own: [f64; 2], wanted: [f64; 2]) -> [f64; 2] {
        match self {
            Self::Stretch => wanted,
            Self::Letterbox => {
                let scale = (wanted[0] / own[0]).min(wanted[1] / own[1]);
                own.map(|side| (side * scale).round_ties_even().max(1.0))
            }
            Self::Crop { fraction, keeps_aspect, .. } => {
                // A fraction such as 224 ÷ 232 must give 232 back, whichever way it was rounded.
                let least = wanted.map(|side| (side / fraction + 1e-9).floor());
                if !keeps_aspect {
                    return least;
                }
                let tight = usize::from(least[1] * own[0] > least[0] * own[1]);
                own.map(|side| (least[tight] * side / own[tight]).floor())
            }
        }
    }

    /// Where the scaled picture starts in the tensor, along one axis.
    fn offset(self, scaled: f64, wanted: f64) -> f64 {
        let margin = (scaled - wanted).abs() / 2.0;
        match self {
            Self::Stretch | Self::Letterbox => margin.floor(),
            Self::Crop { margin: Margin::RoundsToEven, .. } => -margin.round_ties_even(),
            Self::Crop { margin: Margin::RoundsDown, .. } => -margin.floor(),
        }
    }
}

fn resize_with(picture: &RgbImage, size: Size, options: ResizeOptions) -> Result<RgbImage> {
    // The untyped call would compile the kernels of every kind of pixel.
    let source = TypedImageRef::<U8x3>::from_buffer(picture.width(), picture.height(), picture)?;
    let mut resized = RgbImage::new(size[0].try_into()?, size[1].try_into()?);
    let (width, height) = resized.dimensions();
    let mut target = TypedImage::<U8x3>::from_buffer(width, height, &mut resized)?;
    Resizer::new().resize_typed(&source, &mut target, &options)?;
    Ok(resized)
}

/// Works in 16 bits. In 8, the weights are coarser than Pillow's, and a second bicubic pass could
/// double the one level by which that is off.
fn resize_finely(picture: &RgbImage, size: Size, options: ResizeOptions) -> Result<RgbImage> {
    let widen = |pixel: &Rgb<u8>| U16x3::new(pixel.0.map(|level| u16::from(level) << 8));
    let pixels = picture.pixels().map(widen).collect();
    let source = TypedImage::from_pixels(picture.width(), picture.height(), pixels)?;
    let mut target = TypedImage::<U16x3>::new(size[0].try_into()?, size[1].try_into()?);
    Resizer::new().resize_typed(&source, &mut target, &options)?;
    let levels = target.pixels().iter().flat_map(|pixel| pixel.0);
    let bytes = levels.map(|level| (level.saturating_add(128) >> 8) as u8).collect();
    RgbImage::from_raw(size[0] as u32, size[1] as u32, bytes).context(WRONG_SIZE)
}

/// Keys's cubic kernel with a = −0.75, which OpenCV and PyTorch use when they do not antialias.
fn sharp_cubic(distance: f64) -> f64 {
    const A: f64 = -0.75;
    match distance.abs() {
        x @ ..1.0 => ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0,
        x @ ..2.0 => A * (((x - 5.0) * x + 8.0) * x - 4.0),
        _ => 0.0,
    }
}
