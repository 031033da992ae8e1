//! A model's own preprocessing, from its `preprocessor_config.json` or timm's `config.json`.
//! Start at [`Preset::read`].

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::fitting::{Geometry, Interpolation, Margin, Size};
use crate::files;

/// The files that may hold one, the likelier first.
pub const FILES: [&str; 2] = ["preprocessor_config.json", "config.json"];

const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f64; 3] = [0.229, 0.224, 0.225];

#[derive(Clone, Debug)]
pub struct Preset {
    pub geometry: Geometry,
    pub interpolation: Interpolation,
    /// The size for a model that leaves it open.
    pub size: PresetSize,
    /// These two are on the scale of 0 to 255, in the order of the tensor's channels.
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
    pub is_bgr: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PresetSize {
    Fixed(Size),
    /// The picture keeps its shape. Its shorter side gets this length, unless the other is then too long.
    Shorter {
        length: usize,
        longest: Option<usize>,
    },
    Own,
}

impl Preset {
    pub fn read(path: &Path) -> Result<Self> {
        let json = files::read_json(path)?;
        Self::parse(&json).with_context(|| path.display().to_string())
    }

    fn parse(json: &Value) -> Result<Self> {
        let of_timm = json.get("pretrained_cfg").unwrap_or(json);
        let preset = if of_timm.get("input_size").is_some() && of_timm.get("mean").is_some() {
            serde_path_to_error::deserialize::<_, Timm>(of_timm)?.preset()?
        } else if ["image_mean", "do_resize", "size"].iter().any(|key| json.get(key).is_some()) {
            serde_path_to_error::deserialize::<_, Processor>(json)?.preset()?
        } else {
            bail!(
                "it does not say how pictures are prepared\n\
                 help: name a preprocessor_config.json, or the config.json of a timm model"
            );
        };
        if matches!(preset.geometry, Geometry::Crop { fraction, .. } if !(0.01..=1.0).contains(&fraction))
        {
            bail!(
                "its crop is not a part of the resized picture\nhelp: set `fit` and `shape` by hand"
            );
        }
        if preset.std.iter().any(|std| !std.is_normal()) {
            bail!("it would divide pixels by 0");
        }
        Ok(preset)
    }
}

impl PresetSize {
    /// The size that a picture of size `own` gets.
    pub fn for_picture(self, own: Size) -> Size {
        let (length, longest) = match self {
            Self::Fixed(size) => return size,
            Self::Own => return own,
            Self::Shorter { length, longest } => (length as f64, longest),
        };
        let short = own[0].min(own[1]) as f64;
        let long = own[0].max(own[1]) as f64;
        let exact = match longest.map(|longest| longest as f64) {
            Some(longest) if long / short * length > longest => longest * short / long,
            _ => length,
        };
        if exact.round_ties_even() == short {
            return own;
        }
        let scaled = |side: usize| match side as f64 {
            side if side == short => exact.round_ties_even().max(1.0),
            side => exact * side / short,
        };
        own.map(|side| scaled(side) as usize)
    }
}

/// timm's `pretrained_cfg`.
#[derive(Deserialize)]
struct Timm {
    input_size: [usize; 3],
    mean: Vec<f64>,
    std: Vec<f64>,
    interpolation: Option<Interpolation>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
}

impl Timm {
    fn preset(self) -> Result<Preset> {
        let keeps_aspect = match self.crop_mode.as_deref() {
            None | Some("center") => true,
            Some("squash") => false,
            Some(other) => bail!("runner has no `crop_mode` {other:?}\nhelp: set `fit` by hand"),
        };
        let fraction = self.crop_pct.unwrap_or(0.875);
        let [_, height, width] = self.input_size;
        Ok(Preset {
            geometry: Geometry::Crop { fraction, keeps_aspect, margin: Margin::RoundsToEven },
            interpolation: self.interpolation.unwrap_or(Interpolation::Bicubic),
            size: PresetSize::Fixed([width, height]),
            mean: self.mean.iter().map(|mean| 255.0 * mean).collect(),
            std: self.std.iter().map(|std| 255.0 * std).collect(),
            is_bgr: false,
        })
    }
}

/// An image processor of `transformers`. A key that is left out has its class's default.
#[derive(Deserialize)]
struct Processor {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    do_resize: Option<bool>,
    size: Option<Sides>,
    max_size: Option<usize>,
    resample: Option<u8>,
    crop_pct: Option<f64>,
    do_center_crop: Option<bool>,
    crop_size: Option<Sides>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<Vec<f64>>,
    image_std: Option<Vec<f64>>,
    do_flip_channel_order: Option<bool>,
    do_flip_channels: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "expected a number, `height` and `width`, or `shortest_edge`")]
enum Sides {
    Number(usize),
    Both { height: usize, width: usize },
    Shorter { shortest_edge: usize, longest_edge: Option<usize> },
}

impl Processor {
    fn preset(self) -> Result<Preset> {
        if self.is_of(&["EfficientNet", "Levit"]) {
            bail!(
                "its class has steps that the file does not show\n\
                 help: leave `preprocess` out, and set `fit`, `mean` and `std` by hand"
            );
        }
        let interpolation = match self.resample {
            Some(0) => Interpolation::Nearest,
            None | Some(2) => Interpolation::Bilinear,
            Some(3) => Interpolation::Bicubic,
            Some(other) => bail!("runner has no `resample` {other}, only 0, 2 and 3"),
        };
        let (geometry, size) = self.geometry()?;
        let is_bgr = self.do_flip_channel_order.or(self.do_flip_channels) == Some(true);
        let [mut mean, mut std] = self.normalisation();
        if is_bgr {
            mean.reverse();
            std.reverse();
        }
        Ok(Preset { geometry, interpolation, size, mean, std, is_bgr })
    }

    fn is_of(&self, families: &[&str]) -> bool {
        let class = self.image_processor_type.as_ref().or(self.feature_extractor_type.as_ref());
        class.is_some_and(|class| families.iter().any(|family| class.contains(family)))
    }

    /// The size to which the picture is first resized.
    fn resized(&self) -> Result<PresetSize> {
        if self.do_resize == Some(false) {
            return Ok(PresetSize::Own);
        }
        let crops = self.do_center_crop == Some(true) && !self.is_of(&["DeiT", "Beit"]);
        let size = self.size.context("it has no `size`\nhelp: set `fit` and `shape` by hand")?;
        Ok(match size {
            Sides::Both { height, width } => PresetSize::Fixed([width, height]),
            Sides::Shorter { shortest_edge, longest_edge } => {
                PresetSize::Shorter { length: shortest_edge, longest: longest_edge }
            }
            Sides::Number(length) if self.is_of(&["Detr", "Yolos"]) => {
                PresetSize::Shorter { length, longest: self.max_size.or(Some(1333)) }
            }
            Sides::Number(length) if crops || self.is_of(&["ConvNext"]) => {
                PresetSize::Shorter { length, longest: None }
            }
            Sides::Number(side) => PresetSize::Fixed([side; 2]),
        })
    }

    fn geometry(&self) -> Result<(Geometry, PresetSize)> {
        let crop = |fraction, keeps_aspect| Geometry::Crop {
            fraction,
            keeps_aspect,
            margin: Margin::RoundsDown,
        };
        let resized = self.resized()?;
        if let PresetSize::Shorter { length, .. } = resized
            && (self.is_of(&["ConvNext"]) || self.crop_pct.is_some())
        {
            // From 384 pixels on, ConvNeXt's processor stretches.
            let fraction = self.crop_pct.unwrap_or(0.875);
            let geometry = if length < 384 { crop(fraction, true) } else { Geometry::Stretch };
            return Ok((geometry, PresetSize::Fixed([length; 2])));
        }
        let cropped = match self.crop_size.filter(|_| self.do_center_crop != Some(false)) {
            None => return Ok((Geometry::Stretch, resized)),
            Some(Sides::Both { height, width }) => [width, height],
            Some(Sides::Number(side) | Sides::Shorter { shortest_edge: side, .. }) => [side; 2],
        };
        let geometry = match resized {
            PresetSize::Fixed([width, _]) => crop(cropped[0] as f64 / width as f64, false),
            PresetSize::Shorter { length, .. } => crop(cropped[0] as f64 / length as f64, true),
            PresetSize::Own => bail!("runner does not crop without resizing"),
        };
        Ok((geometry, PresetSize::Fixed(cropped)))
    }

    /// The mean and the divisor, for pixels from 0 to 255.
    fn normalisation(&self) -> [Vec<f64>; 2] {
        let factor = match self.do_rescale {
            Some(false) => 1.0,
            _ => self.rescale_factor.unwrap_or(1.0 / 255.0),
        };
        let both = if self.do_normalize == Some(false) || self.is_of(&["MobileViT"]) {
            [vec![0.0], vec![1.0]]
        } else {
            let is_imagenet = self.is_of(&["Detr", "Yolos", "Segformer"]);
            let [mean, std] =
                if is_imagenet { [IMAGENET_MEAN, IMAGENET_STD] } else { [[0.5; 3]; 2] };
            [
                self.image_mean.clone().unwrap_or(mean.into()),
                self.image_std.clone().unwrap_or(std.into()),
            ]
        };
        both.map(|values| values.iter().map(|value| value / factor).collect())
    }
}
