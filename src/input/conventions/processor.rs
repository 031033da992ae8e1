//! A picture processor of `transformers`, from its saved settings. Start at [`recipe`].
//!
//! A key that the file leaves out has its class's default.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::classes::{self, CLASSES, Class, Family, Sides};
use super::keys::FileKeys;
use super::recipe::Recipe;
use crate::input::fitting::{Fill, Geometry, Padded, Step};
use crate::input::resize::{Filter, Interpolation};
use crate::input::sizing::{Rounding, Size, Sizing};

/// These are about annotations, masks, other outputs, or the form in which tensors are returned.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "_max_size", "_processor_class", "_valid_processor_keys", "apply_ocr", "device",
    "disable_grouping", "do_convert_annotations", "do_convert_rgb", "do_reduce_labels", "format",
    "ignore_index", "image_seq_length", "mask_pad_size", "mask_size", "max_patches", "min_patches",
    "num_labels", "ocr_lang", "pan_and_scan_max_num_crops", "pan_and_scan_min_crop_size",
    "pan_and_scan_min_ratio_to_activate", "processor_class", "prompt_scale_to_meter",
    "reduce_labels", "return_segmentation_masks", "return_tensors", "tesseract_config",
];

/// These start steps that runner lacks, unless they are false.
const ONLY_IF_OFF: [&str; 5] =
    ["crop_to_patches", "do_align_long_axis", "do_grayscale", "do_pan_and_scan", "use_square_size"];

/// These are on by default in some class.
const SWITCHES: [&str; 4] = ["do_center_crop", "do_normalize", "do_rescale", "do_resize"];

const BLACK: Fill = Fill::Colour([0; 3]);

pub fn recipe(
    settings: &Map<String, Value>,
    model_type: Option<&str>,
    file: &str,
) -> Result<Recipe> {
    // `transformers` keeps a switch that is null, and Python takes that for false.
    let mut settings = settings.clone();
    for (key, value) in &mut settings {
        if SWITCHES.contains(&key.as_str()) && value.is_null() {
            *value = false.into();
        }
    }
    let mut keys = FileKeys::new(&settings);
    let class = class(&mut keys, model_type)?;
    keys.pass_over(HARMLESS);
    keys.pass_over_if("data_format", "channels_first");
    keys.pass_over_if("default_to_square", class.number_is_square);
    for key in ONLY_IF_OFF {
        keys.pass_over_if(key, false);
    }
    let mut processor = Processor { class, keys };
    let filter = processor.filter()?;
    let Levels { mut mean, mut std, colour } = processor.levels()?;
    let steps = processor.steps(colour)?;
    let is_bgr = match class.family {
        Family::MobileVit => processor.keys.take_or("do_flip_channel_order", true)?,
        Family::PpLcNet => true,
        _ => false,
    };
    if is_bgr {
        // The older name of that key is no longer read.
        processor.keys.pass_over_if("do_flip_channels", true);
        mean.reverse();
        std.reverse();
    }
    processor.keys.finish()?;
    Ok(Recipe {
        source: format!("{file} ({}ImageProcessor)", class.name),
        geometry: geometry(&steps),
        variants: vec![steps],
        filter,
        mean,
        std,
        is_bgr,
    })
}

fn class(keys: &mut FileKeys, model_type: Option<&str>) -> Result<&'static Class> {
    let older_name: Option<String> = keys.take("feature_extractor_type")?;
    let Some(written) = keys.take("image_processor_type")?.or(older_name) else {
        let name = model_type.and_then(classes::name_for_model);
        let class = CLASSES.iter().find(|class| Some(class.name) == name);
        return class.context("it has no `image_processor_type`, so its class's steps are unknown");
    };
    let name = written.trim_end_matches("Fast").trim_end_matches("Pil");
    let name = name.strip_suffix("ImageProcessor").or(name.strip_suffix("FeatureExtractor"));
    let class = CLASSES.iter().find(|class| Some(class.name) == name);
    class.with_context(|| format!("runner does not follow the steps of its class, `{written}`"))
}

/// How the same steps would reach another size, where that is plain.
fn geometry(steps: &[Step]) -> Option<Geometry> {
    let (sizing, cropped) = match *steps {
        [Step::Resize { sizing: Sizing::Exact(_), .. }] => return Some(Geometry::Stretch),
        [Step::Resize { sizing, .. }, Step::Crop { size, .. }] => (sizing, size[0] as f64),
        _ => return None,
    };
    let (resized, keeps_aspect) = match sizing {
        Sizing::Exact([width, _]) => (width, false),
        Sizing::Shorter(length) => (length, true),
        _ => return None,
    };
    let fraction = cropped / resized as f64;
    Some(Geometry::Crop { fraction, keeps_aspect, margin: Rounding::Down })
}

struct Processor {
    class: &'static Class,
    keys: FileKeys,
}

/// What becomes of a pixel's levels, on their scale of 0 to 255.
struct Levels {
    mean: Vec<f64>,
    std: Vec<f64>,
    /// The file's mean as a pixel, with which some classes pad.
    colour: [u8; 3],
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or one for each channel")]
enum PerChannel {
    All(f64),
    One([f64; 1]),
    Each([f64; 3]),
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a size that `transformers` takes")]
enum WrittenSides {
    Number(NonZeroUsize),
    List([NonZeroUsize; 2]),
    Both { height: NonZeroUsize, width: NonZeroUsize },
    Shorter { shortest_edge: NonZeroUsize, longest_edge: Option<NonZeroUsize> },
    Longer { longest_edge: NonZeroUsize },
    Within { max_height: NonZeroUsize, max_width: NonZeroUsize },
}

impl Processor {
    fn filter(&mut self) -> Result<Filter> {
        let interpolation = match self.keys.take::<u8>("resample")? {
            None => self.class.interpolation,
            Some(0) => Interpolation::Nearest,
            Some(1) => Interpolation::Lanczos,
            Some(2) => Interpolation::Bilinear,
            Some(3) => Interpolation::Bicubic,
            Some(other) => bail!("runner does not follow a `resample` of {other}, only 0 to 3"),
        };
        if self.class.resizes_reals && interpolation.overshoots() {
            bail!(
                "runner does not follow its `resample`, which this class applies to real numbers"
            );
        }
        Ok(Filter::new(interpolation, self.class.antialias))
    }

    fn levels(&mut self) -> Result<Levels> {
        let Class { family, moments, normalises, rescale_factor, name, .. } = *self.class;
        let [mut mean, mut std] = moments;
        for (key, values) in [("image_mean", &mut mean), ("image_std", &mut std)] {
            match self.keys.take(key)? {
                Some(PerChannel::All(value) | PerChannel::One([value])) => *values = [value; 3],
                Some(PerChannel::Each(each)) => *values = each,
                None => {}
            }
        }
        let colour = mean.map(|share| (255.0 * share) as u8);
        let factor = self.keys.take_or("rescale_factor", rescale_factor)?;
        let rescales = self.keys.take_or("do_rescale", true)?;
        let is_asked = self.keys.take_or("do_normalize", normalises)?;
        let never_normalises =
            matches!(family, Family::MobileVit | Family::Swin2Sr) || name == "SuperPoint";
        let files_std = std;
        if !is_asked || never_normalises {
            [mean, std] = [[0.0; 3], [1.0; 3]];
        }
        if family == Family::EfficientNet {
            if self.keys.take_or("rescale_offset", false)? && rescales {
                mean = mean.map(|mean| mean + 1.0);
            }
            if self.keys.take_or("include_top", true)? {
                std = [0, 1, 2].map(|channel| std[channel] * files_std[channel]);
            }
        }
        let factor = if rescales { factor } else { 1.0 };
        let [mean, std] = [mean, std].map(|values| {
            let values = values.map(|value| value / factor);
            // One value also suits a model of one channel.
            if values == [values[0]; 3] { vec![values[0]] } else { values.to_vec() }
        });
        Ok(Levels { mean, std, colour })
    }

    fn steps(&mut self, colour: [u8; 3]) -> Result<Vec<Step>> {
        let class = self.class;
        let sides = self.sides()?;
        let resizes = self.keys.take_or("do_resize", class.family != Family::Swin2Sr)?;
        let crop = self.crop_size()?;
        let pads = self.pads()?;
        let mut steps = Vec::new();
        if class.family == Family::Llava && pads {
            let fill = Fill::Colour(colour);
            steps.push(Step::Pad { to: Padded::Square, is_centred: true, fill });
        }
        if let (Family::Perceiver, Some(crop)) = (class.family, crop) {
            let size = both_sides(sides)?;
            steps.push(Step::CropShare([0, 1].map(|axis| size[axis] as f64 / crop[axis] as f64)));
        }
        // Its keys are read either way, so that none of them is left over.
        let resizing = self.resizing(sides);
        if resizes {
            steps.extend(resizing?);
        }
        if class.family == Family::Donut {
            steps.extend(self.donut_frame(both_sides(sides)?, pads)?);
        }
        if let Some(size) = crop.filter(|_| self.crops_after_resizing()) {
            steps.push(Step::Crop { size, margin: Rounding::Down, fill: BLACK });
        }
        let padding = self.padding(colour)?;
        if pads {
            steps.extend(padding);
        }
        Ok(steps)
    }

    fn sides(&mut self) -> Result<Sides> {
        let Class { family, number_is_square, size, name, .. } = *self.class;
        let longest = match family {
            Family::Detr | Family::Yolos if name != "RTDetr" => {
                Some(self.keys.take_or("max_size", 1333)?)
            }
            Family::MaskFormer => self.keys.take("max_size")?,
            _ => None,
        };
        Ok(match (self.keys.take("size")?, longest) {
            (None, Some(longest)) if family == Family::MaskFormer => {
                Sides::ShorterAndLonger(800, longest)
            }
            (None, _) => size,
            (Some(WrittenSides::Number(length)), Some(longest)) => {
                Sides::ShorterAndLonger(length.get(), longest)
            }
            (Some(WrittenSides::Number(length)), None) if !number_is_square => {
                Sides::Shorter(length.get())
            }
            // Donut alone lists the width first.
            (Some(WrittenSides::List([width, height])), _) if family == Family::Donut => {
                Sides::Both([width.get(), height.get()])
            }
            (Some(written), _) => written.sides(),
        })
    }

    /// The size of the crop, if that is on.
    fn crop_size(&mut self) -> Result<Option<Size>> {
        let size = self.size_of("crop_size")?.or(self.class.crop_size);
        if !self.keys.take_or("do_center_crop", self.class.crops)? {
            return Ok(None);
        }
        size.context("it has `do_center_crop`, and no `crop_size`").map(Some)
    }

    fn crops_after_resizing(&self) -> bool {
        use Family::*;
        let never = [Detr, Glpn, Janus, MaskFormer, Perceiver, ResizeOnly, Swin2Sr, Vilt, Yolos];
        !never.contains(&self.class.family) && self.class.name != "PromptDepthAnything"
    }

    fn pads(&mut self) -> Result<bool> {
        let older = self.keys.take("pad_and_return_pixel_mask")?;
        // MaskFormer pads whenever it has a `pad_size`.
        let pads = self.keys.take("do_pad")?.or(older).unwrap_or(self.class.pads);
        Ok(pads || self.class.family == Family::MaskFormer)
    }

    fn resizing(&mut self, sides: Sides) -> Result<Vec<Step>> {
        let rounded = |sizing, multiple, rounding| Step::Resize { sizing, multiple, rounding };
        Ok(vec![match (self.class.family, sides) {
            (Family::ConvNext, _) => return self.convnext(sides),
            (Family::PoolFormer, _) => {
                let fraction = self.fraction(0.9)?;
                let scaled = |side: usize| (side as f64 / fraction) as usize;
                Step::resize(match sides {
                    Sides::Shorter(length) => Sizing::Shorter(scaled(length)),
                    Sides::Both([width, height]) if width == height => {
                        Sizing::Shorter(scaled(width))
                    }
                    _ => Sizing::Exact(both_sides(sides)?.map(scaled)),
                })
            }
            (Family::Levit, Sides::Shorter(length) | Sides::ShorterAndLonger(length, _)) => {
                Step::resize(Sizing::Shorter((256.0 / 224.0 * length as f64) as usize))
            }
            (Family::Dpt, _) => {
                let multiple = self.multiple("ensure_multiple_of", 1)?;
                let keeps_aspect = self.keys.take_or("keep_aspect_ratio", false)?;
                let size = both_sides(sides)?;
                let sizing =
                    if keeps_aspect { Sizing::LeastChange(size) } else { Sizing::Exact(size) };
                rounded(sizing, multiple, Rounding::HalfToEven)
            }
            (Family::Glpn, _) => {
                rounded(Sizing::Own, self.multiple("size_divisor", 32)?, Rounding::Down)
            }
            (Family::TextNet, Sides::Shorter(length) | Sides::ShorterAndLonger(length, _)) => {
                rounded(Sizing::Shorter(length), self.multiple("size_divisor", 32)?, Rounding::Up)
            }
            (Family::MaskFormer, _) => {
                rounded(sizing(sides)?, self.multiple("size_divisor", 32)?, Rounding::Up)
            }
            (Family::Vilt, Sides::Shorter(length)) => {
                rounded(Sizing::Vilt(length), self.multiple("size_divisor", 32)?, Rounding::Down)
            }
            (Family::Yolos, Sides::ShorterAndLonger(..)) => {
                rounded(sizing(sides)?, 16, Rounding::Down)
            }
            (Family::Sam, Sides::Longer(length)) => {
                Step::resize(Sizing::Within([length; 2], Rounding::HalfUp))
            }
            (Family::Janus, _) => {
                // Only a picture some 27 times as long as it is wide would meet the usual one.
                self.keys.pass_over_if("min_size", 14);
                Step::resize(Sizing::Within(both_sides(sides)?, Rounding::HalfToEven))
            }
            (Family::Donut, _) => {
                let [width, height] = both_sides(sides)?;
                Step::resize(Sizing::Shorter(width.min(height)))
            }
            (Family::PpLcNet, _) => {
                let sizing = Sizing::Covering(
                    [self.multiple("resize_short", 256)?; 2],
                    Rounding::HalfToEven,
                );
                rounded(sizing, self.multiple("size_divisor", 1)?, Rounding::Up)
            }
            (Family::Swin2Sr, _) => return Ok(Vec::new()),
            (Family::Sam | Family::TextNet | Family::Vilt, _) => bail!(UNUSABLE_SIZE),
            _ => Step::resize(sizing(sides)?),
        }])
    }

    fn convnext(&mut self, sides: Sides) -> Result<Vec<Step>> {
        let fraction = self.fraction(0.875)?;
        let Sides::Shorter(length) = sides else { bail!(UNUSABLE_SIZE) };
        // From 384 pixels on, it stretches.
        if length >= 384 {
            return Ok(Geometry::Stretch.steps([length; 2]));
        }
        Ok(vec![
            Step::resize(Sizing::Shorter((length as f64 / fraction) as usize)),
            Step::Crop { size: [length; 2], margin: Rounding::Down, fill: BLACK },
        ])
    }

    fn donut_frame(&mut self, size: Size, pads: bool) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        if self.keys.take_or("do_thumbnail", true)? {
            steps.push(Step::resize(Sizing::Thumbnail(size)));
        }
        if pads {
            steps.push(Step::Pad { to: Padded::Exact(size), is_centred: true, fill: BLACK });
        }
        Ok(steps)
    }

    /// The last step, if `do_pad` is on. A lone picture is not padded to the size of its batch.
    fn padding(&mut self, colour: [u8; 3]) -> Result<Option<Step>> {
        use Family::*;
        let pad = |to, is_centred, fill| Step::Pad { to, is_centred, fill };
        if self.class.family == Swin2Sr {
            let older = self.multiple("pad_size", 8)?;
            let multiple = self.multiple("size_divisor", older)?;
            return Ok(Some(pad(Padded::NextMultiple(multiple), false, Fill::Mirror)));
        }
        let pad_size = self.size_of("pad_size")?.or(self.class.pad_size);
        Ok(match self.class.family {
            Plain | Detr | Levit | MaskFormer | PoolFormer | Sam | Yolos => {
                pad_size.map(|size| pad(Padded::Exact(size), false, Fill::Zero))
            }
            Dpt => {
                let multiple = self.multiple("size_divisor", 1)?;
                ensure!(
                    multiple == 1 || self.class.name == "DPT",
                    "runner does not follow its `size_divisor`"
                );
                (multiple > 1).then_some(pad(Padded::Multiple(multiple), true, Fill::Zero))
            }
            Janus => {
                // The class works this out anew from its mean.
                self.keys.pass_over(&["background_color"]);
                Some(pad(Padded::Square, true, Fill::Colour(colour)))
            }
            _ => None,
        })
    }

    fn size_of(&mut self, key: &str) -> Result<Option<Size>> {
        let written: Option<WrittenSides> = self.keys.take(key)?;
        written.map(|written| both_sides(written.sides())).transpose().context(format!("`{key}`"))
    }

    fn multiple(&mut self, key: &str, default: usize) -> Result<usize> {
        let written: Option<NonZeroUsize> = self.keys.take(key)?;
        Ok(written.map_or(default, usize::from))
    }

    fn fraction(&mut self, default: f64) -> Result<f64> {
        let fraction = self.keys.take_or("crop_pct", default)?;
        ensure!((0.01..=2.0).contains(&fraction), "its `crop_pct` is no share of a picture");
        Ok(fraction)
    }
}

const UNUSABLE_SIZE: &str = "its class cannot use a `size` of this form";

impl WrittenSides {
    fn sides(self) -> Sides {
        match self {
            Self::Number(side) => Sides::Both([side.get(); 2]),
            Self::List([height, width]) | Self::Both { height, width } => {
                Sides::Both([width.get(), height.get()])
            }
            Self::Shorter { shortest_edge, longest_edge: None } => {
                Sides::Shorter(shortest_edge.get())
            }
            Self::Shorter { shortest_edge, longest_edge: Some(longest) } => {
                Sides::ShorterAndLonger(shortest_edge.get(), longest.get())
            }
            Self::Longer { longest_edge } => Sides::Longer(longest_edge.get()),
            Self::Within { max_height, max_width } => {
                Sides::Within([max_width.get(), max_height.get()])
            }
        }
    }
}

fn both_sides(sides: Sides) -> Result<Size> {
    let Sides::Both(size) = sides else { bail!(UNUSABLE_SIZE) };
    Ok(size)
}

/// The rule that most classes share.
fn sizing(sides: Sides) -> Result<Sizing> {
    Ok(match sides {
        Sides::Both(size) => Sizing::Exact(size),
        Sides::Shorter(length) => Sizing::Shorter(length),
        Sides::ShorterAndLonger(length, longest) => Sizing::ShorterUpTo { length, longest },
        Sides::Within(size) => Sizing::Within(size, Rounding::Down),
        Sides::None | Sides::Longer(_) => bail!(UNUSABLE_SIZE),
    })
}
