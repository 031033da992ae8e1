//! How a cell's pictures are prepared: its own keys, over its `preprocess` file's.
//! Start at [`Preprocessing`].

use std::path::Path;

use anyhow::Result;
use image::RgbImage;

use super::keys::{Channels, Fit, PerChannel, Settings};
use crate::input::fitting::{Fitting, Geometry, Interpolation, Margin, Placement, Size};
use crate::input::preset::{Preset, PresetSize};

const USUAL_CROP_FRACTION: f64 = 0.875;

pub struct Preprocessing {
    fitting: Fitting,
    is_bgr: bool,
    /// The size for a model that leaves it open.
    pub size: Option<PresetSize>,
}

impl Preprocessing {
    /// Also gives `settings` the file's `mean` and `std`, unless the model takes plain pixels.
    pub fn new(settings: &mut Settings, file: Option<&Path>, takes_pixels: bool) -> Result<Self> {
        let preset = file.map(Preset::read).transpose()?;
        let preset_is_bgr = preset.as_ref().is_some_and(|preset| preset.is_bgr);
        let is_bgr = settings.channels.map_or(preset_is_bgr, |order| order == Channels::Bgr);
        if let Some(preset) = preset.as_ref().filter(|_| !takes_pixels) {
            let in_order = |values: &[f64]| {
                let mut values = values.to_vec();
                if is_bgr != preset_is_bgr {
                    values.reverse();
                }
                PerChannel::Each(values)
            };
            settings.mean.get_or_insert_with(|| in_order(&preset.mean));
            settings.std.get_or_insert_with(|| in_order(&preset.std));
        }
        let interpolation = settings.interpolation.or(preset.as_ref().map(|own| own.interpolation));
        let fitting = Fitting {
            geometry: geometry(settings, preset.as_ref().map(|preset| preset.geometry)),
            interpolation: interpolation.unwrap_or(Interpolation::Bilinear),
            antialias: settings.antialias.unwrap_or(true),
        };
        Ok(Self { fitting, is_bgr, size: preset.map(|preset| preset.size) })
    }

    /// Whether `crop_fraction` has any effect.
    pub fn crops(&self) -> bool {
        matches!(self.fitting.geometry, Geometry::Crop { .. })
    }

    /// The picture's bytes at this size, row by row, for one channel or three.
    pub fn pixels(
        &self,
        picture: &RgbImage,
        size: Size,
        channels: usize,
    ) -> Result<(Vec<u8>, Placement)> {
        let (fitted, placement) = self.fitting.apply(picture, size)?;
        let mut bytes = fitted.into_raw();
        if channels == 1 {
            bytes = bytes.as_chunks().0.iter().map(luma).collect();
        } else if self.is_bgr {
            for pixel in bytes.as_chunks_mut::<3>().0 {
                pixel.reverse();
            }
        }
        Ok((bytes, placement))
    }
}

fn geometry(settings: &Settings, of_preset: Option<Geometry>) -> Geometry {
    let mut geometry = match (settings.fit, of_preset) {
        (Some(Fit::Stretch), _) | (None, None) => Geometry::Stretch,
        (Some(Fit::Letterbox), _) => Geometry::Letterbox,
        (None, Some(geometry))
        | (_, Some(geometry @ Geometry::Crop { keeps_aspect: true, .. })) => geometry,
        (Some(Fit::Crop), _) => Geometry::Crop {
            fraction: USUAL_CROP_FRACTION,
            keeps_aspect: true,
            margin: Margin::RoundsToEven,
        },
    };
    if let Geometry::Crop { fraction, .. } = &mut geometry {
        *fraction = settings.crop_fraction.unwrap_or(*fraction);
    }
    geometry
}

/// A pixel's grey, by ITU-R BT.601.
fn luma(pixel: &[u8; 3]) -> u8 {
    let [red, green, blue] = pixel.map(u32::from);
    ((299 * red + 587 * green + 114 * blue + 500) / 1000) as u8
}
