//! How a cell's pictures are prepared: by its own keys, and otherwise as its model's files say.
//! Start at [`Preprocessing`].

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use image::RgbImage;
use itertools::Itertools;

use super::homes::Homes;
use crate::input::conventions::Recipe;
use crate::input::fitting::{self, Geometry, Placement, Step};
use crate::input::resize::{Filter, Interpolation, size_of};
use crate::input::sizing::{Rounding, Size};
use crate::task::Sources;
use crate::task::infer::keys::settings::{Channels, Fit, Numbers, Preprocess, Settings};
use crate::text::{short, word};

const USUAL_CROP_FRACTION: f64 = 0.875;

const BY_HAND: &str = "help: set `preprocess = false`, and give `fit`, `mean` and `std` yourself; \
                       or feed arrays that the model's own library made, with `npy`";

/// A width and a height, of which a model may leave either open.
pub type DeclaredSize = [Option<usize>; 2];

pub struct Preprocessing {
    pub steps: Vec<Step>,
    filter: Filter,
    is_bgr: bool,
    /// The file that said how.
    pub source: Option<String>,
}

/// Keeps the picture that was read last, so that several models cost one decoding.
#[derive(Default)]
pub struct LastPicture(Option<Picture>);

impl LastPicture {
    pub fn read(&mut self, path: &Path) -> Result<&mut Picture> {
        let picture = match self.0.take() {
            Some(last) if last.path == path => last,
            _ => {
                Picture { path: path.into(), whole: crate::input::image::read(path)?, fitted: None }
            }
        };
        Ok(self.0.insert(picture))
    }
}

pub struct Picture {
    path: PathBuf,
    whole: RgbImage,
    /// As the latest model took it, which is mostly how the next does.
    fitted: Option<(Vec<Step>, Filter, RgbImage)>,
}

impl Picture {
    fn fitted(&mut self, steps: &[Step], filter: Filter) -> Result<&RgbImage> {
        let fitted = match self.fitted.take() {
            Some(last) if last.0 == steps && last.1 == filter => last,
            _ => (steps.into(), filter, fitting::apply(steps, filter, &self.whole)?),
        };
        Ok(&self.fitted.insert(fitted).2)
    }
}

/// The recipe that the spec names, or else the one that came with the model.
pub fn recipe(settings: &Settings, homes: &Homes, sources: &Sources) -> Result<Option<Recipe>> {
    let with_help = |error| anyhow!("{error:#}\n{BY_HAND}");
    if let Some(named) = sources.0.get("preprocess") {
        let conventions = homes.named_first();
        let of_folder = if named.many { homes.named.pictures().map_err(with_help)? } else { None };
        let by_file = || conventions.pictures_by(&named.files[0].path).map_err(with_help);
        return of_folder.map_or_else(by_file, Ok).map(Some);
    }
    let recipe = match homes.for_input(settings).pictures() {
        // The spec has said all that the file could.
        Err(_) if settings.fit.is_some() && settings.normalises() => return Ok(None),
        recipe => recipe.map_err(with_help)?,
    };
    if recipe.is_none() && matches!(settings.preprocess, Some(Preprocess::Switch(true))) {
        bail!(
            "`preprocess` is true, and no file of the model says how its pictures are prepared\n\
             help: put that file beside the model, or name it"
        );
    }
    let Some(recipe) = recipe else { return Ok(None) };
    // Alone, `std = 255` may mean "and no mean", or "and the model's own mean".
    let lacking = match (&settings.mean, &settings.std) {
        (None, Some(_)) if recipe.mean.iter().any(|&mean| mean != 0.0) => Some("mean"),
        (Some(_), None) if recipe.std.iter().any(|&std| std != 1.0) => Some("std"),
        _ => None,
    };
    if let Some(key) = lacking {
        bail!(
            "the spec sets only one of `mean` and `std`, and the model's {} has a `{key}`\n\
             help: set `{key}` too, or neither",
            recipe.source
        );
    }
    Ok(Some(recipe))
}

/// Gives `settings` the recipe's `mean` and `std`, where it has none of its own.
pub fn adopt_levels(settings: &mut Settings, recipe: &Recipe) {
    let in_order = |values: &[f64]| {
        let mut values = values.to_vec();
        if is_bgr(settings, Some(recipe)) != recipe.is_bgr {
            values.reverse();
        }
        Numbers::Each(values)
    };
    let [mean, std] = [in_order(&recipe.mean), in_order(&recipe.std)];
    settings.mean.get_or_insert(mean);
    settings.std.get_or_insert(std);
}

fn is_bgr(settings: &Settings, recipe: Option<&Recipe>) -> bool {
    match settings.channels {
        Some(order) => order == Channels::Bgr,
        None => recipe.is_some_and(|recipe| recipe.is_bgr),
    }
}

impl Preprocessing {
    pub fn new(settings: &Settings, recipe: Option<&Recipe>, size: DeclaredSize) -> Result<Self> {
        let usual = Filter::new(Interpolation::Bilinear, true);
        let own = recipe.map_or(usual, |recipe| recipe.filter);
        Ok(Self {
            steps: steps(settings, recipe, size)?,
            filter: Filter {
                interpolation: settings.interpolation.unwrap_or(own.interpolation),
                antialias: settings.antialias.unwrap_or(own.antialias),
                ..own
            },
            is_bgr: is_bgr(settings, recipe),
            source: recipe.map(|recipe| recipe.source.clone()),
        })
    }

    /// The picture's bytes, row by row, for one channel or three.
    pub fn pixels(
        &self,
        picture: &mut Picture,
        declared: DeclaredSize,
        channels: usize,
    ) -> Result<(Vec<u8>, Placement)> {
        let placement = Placement::of(&self.steps, size_of(&picture.whole))?;
        let [width, height] = placement.tensor_size;
        if !allows(declared, placement.tensor_size) {
            let [takes_width, takes_height] =
                declared.map(|side| side.map_or("any".into(), |side| side.to_string()));
            bail!(
                "by its {}, the picture becomes {width}×{height}, and the model takes \
                 {takes_width}×{takes_height}\n\
                 help: set `fit` to say how it gets that size, or export the model with open sizes",
                self.source.as_deref().unwrap_or("settings")
            );
        }
        let mut bytes = picture.fitted(&self.steps, self.filter)?.to_vec();
        if channels == 1 {
            bytes = bytes.as_chunks().0.iter().map(luma).collect();
        } else if self.is_bgr {
            for pixel in bytes.as_chunks_mut::<3>().0 {
                pixel.reverse();
            }
        }
        Ok((bytes, placement))
    }

    /// Each thing that is done to a picture, for the report.
    pub fn describe(&self, settings: &Settings) -> Vec<String> {
        let mut steps = self.steps.iter().map(Step::to_string).collect_vec();
        let sharpness = if self.filter.antialias { "" } else { " without antialiasing" };
        if !steps.is_empty() {
            steps.push(format!("{}{sharpness}", word(&self.filter.interpolation)));
        }
        if self.is_bgr {
            steps.push("BGR".into());
        }
        for (key, setting) in [("mean", &settings.mean), ("std", &settings.std)] {
            let values = setting.iter().flat_map(Numbers::values);
            steps.extend(
                setting
                    .is_some()
                    .then(|| format!("{key} {}", values.copied().map(short).join(", "))),
            );
        }
        if !settings.normalises() {
            steps.push("raw pixels".into());
        }
        steps
    }
}

fn steps(
    settings: &Settings,
    recipe: Option<&Recipe>,
    declared: DeclaredSize,
) -> Result<Vec<Step>> {
    let variants = recipe.map_or(&[][..], |recipe| &recipe.variants);
    let fitting =
        variants.iter().find(|steps| fixed_size(steps).is_some_and(|size| allows(declared, size)));
    let is_overridden = settings.fit.is_some() || settings.crop_fraction.is_some();
    if let Some(steps) = fitting.filter(|_| !is_overridden) {
        return Ok(steps.clone());
    }
    let own_size = variants.first().and_then(|steps| fixed_size(steps));
    let size = [0, 1].map(|axis| declared[axis].or(own_size.map(|size| size[axis])));
    match (geometry(settings, recipe)?, size) {
        (Some(geometry), [Some(width), Some(height)]) => Ok(geometry.steps([width, height])),
        _ if is_overridden => bail!("`fit` has no size to fit the picture to\nhelp: set `shape`"),
        // Each picture's size is held against the model's as it comes.
        _ => Ok(variants.first().cloned().unwrap_or_default()),
    }
}

/// The size that these steps give to pictures of any shape, if there is one.
fn fixed_size(steps: &[Step]) -> Option<Size> {
    let size = |own| Placement::of(steps, own).ok().map(|placed| placed.tensor_size);
    let wide = size([1500, 700])?;
    (size([300, 900])? == wide).then_some(wide)
}

fn allows(declared: DeclaredSize, size: Size) -> bool {
    (0..2).all(|axis| declared[axis].is_none_or(|side| side == size[axis]))
}

fn geometry(settings: &Settings, recipe: Option<&Recipe>) -> Result<Option<Geometry>> {
    let own = recipe.map_or(Some(Geometry::Stretch), |recipe| recipe.geometry);
    let mut geometry = match (settings.fit, own) {
        (None, own) | (Some(Fit::Crop), own @ Some(Geometry::Crop { keeps_aspect: true, .. })) => {
            own
        }
        (Some(Fit::Stretch), _) => Some(Geometry::Stretch),
        (Some(Fit::Letterbox), _) => Some(Geometry::Letterbox),
        (Some(Fit::Crop), _) => Some(Geometry::Crop {
            fraction: USUAL_CROP_FRACTION,
            keeps_aspect: true,
            margin: Rounding::HalfToEven,
        }),
    };
    if let Some(wanted) = settings.crop_fraction {
        let fraction = match &mut geometry {
            Some(Geometry::Crop { fraction, .. }) => Some(fraction),
            _ => None,
        };
        *fraction.context(
            "`crop_fraction` has no effect, since nothing is cropped\nhelp: set `fit = \"crop\"`",
        )? = wanted;
    }
    Ok(geometry)
}

/// A pixel's grey, by ITU-R BT.601.
fn luma(pixel: &[u8; 3]) -> u8 {
    let [red, green, blue] = pixel.map(u32::from);
    ((299 * red + 587 * green + 114 * blue + 500) / 1000) as u8
}
