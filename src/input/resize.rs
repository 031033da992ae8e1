//! Resizes a picture as Pillow, torchvision and OpenCV do. Start at [`Filter::resize`].

use anyhow::{Context, Result};
use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8x3, U16x3};
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::{Rgb, RgbImage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sizing::Size;
use crate::value::Dtype;

const WRONG_SIZE: &str = "the resized picture has the wrong size";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    Bilinear,
    Bicubic,
    Lanczos,
    Nearest,
}

/// How new pixels are made of old ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Filter {
    pub interpolation: Interpolation,
    pub antialias: bool,
    /// Whether the model's library resizes with Pillow, and not with torchvision or OpenCV.
    pub is_of_pillow: bool,
}

impl Filter {
    pub const fn new(interpolation: Interpolation, antialias: bool) -> Self {
        Self { interpolation, antialias, is_of_pillow: false }
    }

    /// The part that has this corner and this size, of the picture as it would be at the size `scaled`.
    pub fn resize(
        self,
        picture: &RgbImage,
        scaled: Size,
        corner: Size,
        size: Size,
    ) -> Result<RgbImage> {
        Dtype::Uint8.bytes_for(&[size[0], size[1], 3])?;
        let own = size_of(picture);
        let Some(algorithm) = self.algorithm()? else {
            return nearest(picture, scaled, corner, size);
        };
        let scale = [0, 1].map(|axis| scaled[axis] as f64 / own[axis] as f64);
        let [left, top] = [0, 1].map(|axis| corner[axis] as f64 / scale[axis]);
        let [width, height] = [(0, left), (1, top)].map(|(axis, start)| {
            let room = own[axis] as f64 - start;
            if scaled[axis] == size[axis] {
                room
            } else {
                room.min(size[axis] as f64 / scale[axis])
            }
        });
        let options = ResizeOptions::new().resize_alg(algorithm);
        if !self.interpolation.overshoots() {
            return resize_with(picture, size, options.crop(left, top, width, height));
        }
        // Each pass clips what overshoots, so their order matters. torchvision goes across first.
        // So does Pillow 13, unless the picture loses over twice as many rows as columns.
        let [lost_columns, lost_rows] = [0, 1].map(|axis| own[axis] as f64 - scaled[axis] as f64);
        if self.is_of_pillow && lost_rows > (2.0 * lost_columns).max(0.0) {
            let down = options.crop(0.0, top, own[0] as f64, height);
            let flattened = resize_finely(picture, [own[0], size[1]], down)?;
            return resize_with(&flattened, size, options.crop(left, 0.0, width, size[1] as f64));
        }
        let across = options.crop(left, 0.0, width, own[1] as f64);
        let narrowed = resize_finely(picture, [size[0], own[1]], across)?;
        resize_with(&narrowed, size, options.crop(0.0, top, size[0] as f64, height))
    }

    fn algorithm(self) -> Result<Option<ResizeAlg>> {
        Ok(Some(match (self.interpolation, self.antialias) {
            (Interpolation::Nearest, _) => return Ok(None),
            (Interpolation::Bilinear, true) => ResizeAlg::Convolution(FilterType::Bilinear),
            (Interpolation::Bilinear, false) => ResizeAlg::Interpolation(FilterType::Bilinear),
            (Interpolation::Lanczos, true) => ResizeAlg::Convolution(FilterType::Lanczos3),
            (Interpolation::Lanczos, false) => ResizeAlg::Interpolation(FilterType::Lanczos3),
            (Interpolation::Bicubic, true) => ResizeAlg::Convolution(FilterType::CatmullRom),
            (Interpolation::Bicubic, false) => {
                let filter = fast_image_resize::Filter::new("sharp cubic", sharp_cubic, 2.0)?;
                ResizeAlg::Interpolation(FilterType::Custom(filter))
            }
        }))
    }
}

impl Interpolation {
    /// Whether it can give a level beyond those of the pixels that it merges.
    pub fn overshoots(self) -> bool {
        matches!(self, Self::Bicubic | Self::Lanczos)
    }
}

pub fn size_of(picture: &RgbImage) -> Size {
    [picture.width(), picture.height()].map(|side| side as usize)
}

/// Where a new pixel lies just between two old ones, float32's rounding chooses, as in PyTorch.
fn nearest(picture: &RgbImage, scaled: Size, corner: Size, size: Size) -> Result<RgbImage> {
    let own = size_of(picture);
    let source = |at: u32, axis: usize| {
        let step = own[axis] as f32 / scaled[axis] as f32;
        let middle = f64::from(at) + corner[axis] as f64 + 0.5;
        ((middle * f64::from(step)) as f32 as usize).min(own[axis] - 1) as u32
    };
    let pixel = |x, y| picture[(source(x, 0), source(y, 1))];
    Ok(RgbImage::from_fn(size[0].try_into()?, size[1].try_into()?, pixel))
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
