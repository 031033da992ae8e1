//! Picture files to upright 8-bit pixels.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};

use super::sizing::Size;
use crate::files;

pub const ENDINGS: &[&str] =
    &[".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"];

pub(super) const MAX_PIXELS: u64 = 250_000_000;

pub fn is_named_as_one(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Reads a picture as RGB. Alpha is dropped, not blended, as Pillow's `convert` does.
pub fn read(path: &Path) -> Result<RgbImage> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    super::guarded("it is damaged", || decode(&bytes)).map_err(|cause| {
        let cause = files::with_help(&cause, "give a whole JPEG, PNG, WebP, BMP, TIFF or GIF file");
        let error = anyhow!("{} is not a usable picture: {cause}", path.display());
        super::foreign::explain(path, error)
    })
}

/// The size of a picture as it is stored, and how [`read`] turns it. This decodes no pixel.
pub fn stored_form(path: &Path) -> Result<(Size, Orientation)> {
    let form = super::guarded("it is damaged", || {
        let mut reader = ImageReader::open(path)?.with_guessed_format()?;
        reader.no_limits();
        let mut decoder = reader.into_decoder()?;
        let (width, height) = decoder.dimensions();
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        Ok(([width as usize, height as usize], orientation))
    });
    form.with_context(|| format!("{} is not a usable picture", path.display()))
}

fn decode(bytes: &[u8]) -> Result<RgbImage> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    if reader.format() == Some(ImageFormat::Jpeg) && !jpeg_is_whole(bytes) {
        bail!("it is cut short");
    }
    reader.no_limits();
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        bail!("it has {width}×{height} pixels, and the limit is 250 million\nhelp: scale it down");
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

/// The decoder fills a missing end with grey and says nothing, so look for the end marker.
/// Segments before the first scan are skipped, because a thumbnail has a marker of its own.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    let mut rest = &bytes[2..];
    loop {
        rest = match rest {
            [0xFF, START_OF_SCAN, scans @ ..] => {
                return scans.windows(2).any(|pair| pair == [0xFF, 0xD9]);
            }
            [0xFF, 0xC0..=0xFE, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or(&[])
            }
            [_, padded @ ..] => padded,
            [] => return false,
        };
    }
}
