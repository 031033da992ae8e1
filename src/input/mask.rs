//! A picture whose pixels are the numbers of classes. Start at [`read`].

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use image::codecs::bmp::BmpDecoder;
use image::{DynamicImage, ImageDecoder, ImageFormat};
use itertools::Itertools;

use super::sizing::Size;

pub struct Mask {
    pub size: Size,
    /// Row by row.
    pub classes: Vec<u16>,
}

/// A picture with a palette gives its indices, as it does in Pillow, and a grey one its levels.
pub fn read(path: &Path) -> Result<Mask> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    super::guarded("it is damaged", || decode(&bytes)).map_err(|cause| {
        anyhow!(
            "{} is not a usable mask: {cause}\n\
             help: save each pixel's class as its grey level or its palette index, in a PNG",
            path.display()
        )
    })
}

fn decode(bytes: &[u8]) -> Result<Mask> {
    let indexed = match image::guess_format(bytes)? {
        ImageFormat::Jpeg => bail!("JPEG changes the values of pixels"),
        ImageFormat::Png => of_narrow_png(bytes)?,
        ImageFormat::Bmp => of_indexed_bmp(bytes)?,
        _ => None,
    };
    if let Some(mask) = indexed {
        return Ok(mask);
    }
    let picture = image::load_from_memory(bytes)?;
    let size = [picture.width(), picture.height()].map(|side| side as usize);
    if let DynamicImage::ImageLuma16(levels) = picture {
        return Ok(Mask { size, classes: levels.into_raw() });
    }
    let colour = picture.color();
    if colour.bytes_per_pixel() > colour.channel_count() {
        bail!("it has several channels of over 8 bits, whose levels may have been scaled");
    }
    let pixels = picture.into_rgb8();
    if !pixels.pixels().all(|pixel| pixel.0.iter().all_equal()) {
        bail!("it has colours, and nothing says which class each is");
    }
    Ok(Mask { size, classes: pixels.pixels().map(|pixel| pixel[0].into()).collect() })
}

/// Gives `None` unless each pixel is one number of at most 8 bits.
fn of_narrow_png(bytes: &[u8]) -> Result<Option<Mask>> {
    let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info()?;
    let (colour, depth) = reader.output_color_type();
    let bits = depth as usize;
    if colour.samples() != 1 || bits > 8 {
        return Ok(None);
    }
    let size = [reader.info().width, reader.info().height].map(|side| side as usize);
    if size[0] * size[1] > super::image::MAX_PIXELS as usize {
        bail!("it has over 250 million pixels");
    }
    let mut rows = vec![0; reader.output_buffer_size().context("it is too large")?];
    let frame = reader.next_frame(&mut rows)?;
    let classes = rows.chunks(frame.line_size).take(size[1]).flat_map(|row| {
        let starts = (0..size[0]).map(move |x| x * bits);
        starts.map(move |bit| u16::from((row[bit / 8] << (bit % 8)) >> (8 - bits)))
    });
    Ok(Some(Mask { size, classes: classes.collect() }))
}

fn of_indexed_bmp(bytes: &[u8]) -> Result<Option<Mask>> {
    let mut decoder = BmpDecoder::new(Cursor::new(bytes))?;
    if decoder.get_palette().is_none() {
        return Ok(None);
    }
    decoder.set_indexed_color(true);
    decoder.set_limits(image::Limits::default())?;
    let indices = DynamicImage::from_decoder(decoder)?.into_luma8();
    let size = [indices.width(), indices.height()].map(|side| side as usize);
    Ok(Some(Mask { size, classes: indices.into_raw().into_iter().map(Into::into).collect() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_classes_in_wide_channels_are_not_scaled_to_zero() {
        let mut file = Cursor::new(Vec::new());
        let picture = image::ImageBuffer::from_pixel(1, 1, image::Rgb([3_u16; 3]));
        picture.write_to(&mut file, ImageFormat::Png).unwrap();

        assert!(decode(file.get_ref()).is_err_and(|error| error.to_string().contains("8 bits")));
    }
}
