//! Builds any item's tensors for one model, when they are needed. Start at [`Feed`].

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use image::RgbImage;
use itertools::Itertools;
use serde::Deserialize;

use super::convert::{self, Target};
use super::keys::{InputKeys, Settings};
use super::partners;
use super::picture::Preprocessing;
use super::sentences::{self, Lengths, Sentences};
use super::slots::{self, Slot};
use crate::input::fitting::Placement;
use crate::spec::ByName;
use crate::task::{Found, Preparation, Reference};
use crate::text;
use crate::value::{Dim, DoubtName, Dtype, Notice, Tensor, TensorInfo, npy};

pub struct Feed {
    pub settings: Settings,
    /// For a worker that does not describe its inputs, only their names mean anything.
    pub inputs: Vec<TensorInfo>,
    is_declared: bool,
    /// The inputs and settings of the parity's reference.
    reference: Option<(Vec<TensorInfo>, Settings)>,
    pub origin: Origin,
}

pub enum Origin {
    Random { seed: u64 },
    Files { slots: Vec<Slot>, items: Found, preprocessing: Preprocessing },
    Text(Sentences),
}

/// One item's input tensors.
pub struct Built {
    pub tensors: Vec<Tensor>,
    pub facts: ItemFacts,
}

/// What it takes to read an item's outputs.
#[derive(Clone, Copy, Default)]
pub struct ItemFacts {
    pub placement: Option<Placement>,
    pub lengths: Option<Lengths>,
}

/// Keeps the picture that was read last, so that several models cost one decoding.
#[derive(Default)]
pub struct LastPicture(Option<(PathBuf, RgbImage)>);

impl LastPicture {
    fn read(&mut self, path: &Path) -> Result<&RgbImage> {
        let entry = match self.0.take() {
            Some((last, picture)) if last == path => (last, picture),
            _ => (path.into(), crate::input::image::read(path)?),
        };
        Ok(&self.0.insert(entry).1)
    }
}

impl Feed {
    pub fn new(keys: &InputKeys, settings: &Settings, context: &mut Preparation) -> Result<Self> {
        let mut inputs = context.signature.inputs.clone();
        let is_declared = !inputs.is_empty();
        let mut reference = None;
        if let Some(Reference { signature, keys }) = context.reference
            && is_declared
            && !signature.inputs.is_empty()
        {
            context
                .notices
                .extend(partners::pair(&signature.inputs, &mut inputs).map(Notice::from));
            reference = Some((signature.inputs.clone(), Settings::deserialize(keys)?));
        }
        if is_declared {
            known_names("npy", &keys.npy, &inputs)?;
            known_names("shape", &settings.shape, &inputs)?;
            known_names("dtype", &settings.dtype, &inputs)?;
            known_names("range", &settings.range, &inputs)?;
        } else {
            inputs = undeclared_inputs(keys, settings, context)?;
        }
        let origin = Origin::Random { seed: context.seed };
        let mut feed = Self { settings: settings.clone(), inputs, is_declared, reference, origin };
        if keys.text.is_some() {
            let targets = (0..feed.inputs.len()).map(|at| feed.target(at, Dtype::Int64, 2));
            let inputs = targets.map_ok(Target::into_info).try_collect()?;
            feed.origin = Origin::Text(Sentences::new(keys, settings, inputs, context)?);
        } else if !keys.random {
            feed.origin = feed.files(keys, context)?;
        }
        Ok(feed)
    }

    fn files(&mut self, keys: &InputKeys, context: &mut Preparation) -> Result<Origin> {
        let slots = slots::assign(keys, &self.inputs, context.sources)?;
        let in_order = (0..slots.len()).sorted_by_key(|&at| self.place_in_reference(at));
        let items = slots::item_files(in_order.map(|at| &slots[at]))?.clone();
        let fed = || self.inputs.iter().zip(&slots);
        let pictured = fed().find(|(_, slot)| matches!(slot, Slot::Picture(_)));
        let pictured = pictured.map(|(info, _)| info).filter(|_| self.is_declared);
        let filled = fed().filter(|(info, slot)| matches!(slot, Slot::Filler) && !info.is_mask());
        let filled = filled.map(|(info, _)| &info.name).join("`, `");
        if !filled.is_empty() {
            let message = format!(
                "`{filled}` got zeros, which may make any two models agree; \
                 `npy` can name a file for each"
            );
            context.notices.push(DoubtName::UnfedInput.because(message).into());
        }
        context.notices.extend(small_mean_doubt(&self.settings));
        let preprocessing = Preprocessing::new(
            &mut self.settings,
            context.sources.file("preprocess").filter(|_| keys.image.is_some()),
            pictured.is_some_and(TensorInfo::is_plain_integer),
        )?;
        if !self.settings.normalises() {
            context.notices.extend(pictured.and_then(clipped_pixels_doubt));
        }
        if keys.image.is_some() && self.settings.crop_fraction.is_some() && !preprocessing.crops() {
            let message = "`crop_fraction` has no effect without `fit = \"crop\"`";
            context.notices.push(DoubtName::SuspectPreprocessing.because(message).into());
        }
        Ok(Origin::Files { slots, items, preprocessing })
    }

    pub fn count(&self) -> usize {
        match &self.origin {
            Origin::Random { .. } => 1,
            Origin::Files { items, .. } => {
                if items.many {
                    items.files.len()
                } else {
                    1
                }
            }
            Origin::Text(sentences) => sentences.names.len(),
        }
    }

    /// A file's name within its folder or glob, or a quotation. A lone input has none.
    pub fn name(&self, item: usize) -> &str {
        match &self.origin {
            Origin::Files { items, .. } if items.many => &items.files[item].name,
            Origin::Text(sentences) => &sentences.names[item],
            _ => "",
        }
    }

    /// Whether the model says that it takes any number of items at once.
    pub fn may_batch(&self) -> bool {
        let has_open_batch = |info: &TensorInfo| matches!(info.shape.first(), Some(Dim::Open(_)));
        self.is_declared && self.inputs.iter().all(has_open_batch)
    }

    pub fn build(&self, item: usize, pictures: &mut LastPicture) -> Result<Built> {
        let mut facts = ItemFacts::default();
        let mut tensors = Vec::new();
        match &self.origin {
            Origin::Random { seed } => {
                for position in 0..self.inputs.len() {
                    let target = self.target(position, Dtype::Float32, 0)?;
                    tensors.push(target.random(*seed, self.stream(position))?);
                }
            }
            Origin::Text(sentences) => {
                let (of_text, lengths) = sentences.tensors(item)?;
                tensors = of_text;
                facts.lengths = Some(lengths);
            }
            Origin::Files { slots, preprocessing, .. } => {
                // The picture comes first, since a mask may take its size.
                let positions =
                    (0..slots.len()).sorted_by_key(|&at| matches!(slots[at], Slot::Filler));
                let mut placed = Vec::new();
                for position in positions {
                    let tensor = match &slots[position] {
                        Slot::Picture(source) => {
                            let picture = pictures.read(&slots::file(source, item).path)?;
                            self.picture(position, picture, preprocessing, &mut facts)?
                        }
                        Slot::Array { source, is_its_own } => {
                            self.array(position, &slots::file(source, item).path, *is_its_own)?
                        }
                        Slot::Filler => {
                            self.target(position, Dtype::Float32, 0)?.filler(facts.placement)?
                        }
                    };
                    placed.push((position, tensor));
                }
                placed.sort_by_key(|(position, _)| *position);
                tensors.extend(placed.into_iter().map(|(_, tensor)| tensor));
            }
        }
        Ok(Built { tensors, facts })
    }

    /// A converter may reorder the inputs, so whatever goes by their order takes the reference's.
    fn place_in_reference(&self, position: usize) -> usize {
        let partner = self.inputs[position].partner.as_ref();
        let mut references = self.reference.iter().flat_map(|(inputs, _)| inputs);
        references.position(|input| Some(&input.name) == partner).unwrap_or(position)
    }

    /// Streams go by the order of names, the reference's where there is one, so that models which
    /// order or name their inputs differently get the same values.
    fn stream(&self, position: usize) -> usize {
        let own = &self.inputs[position];
        let (inputs, name) = match (&self.reference, &own.partner) {
            (Some((inputs, _)), Some(partner)) => (inputs, partner),
            _ => (&self.inputs, &own.name),
        };
        inputs.iter().filter(|other| other.name < *name).count()
    }

    fn picture(
        &self,
        position: usize,
        picture: &RgbImage,
        preprocessing: &Preprocessing,
        facts: &mut ItemFacts,
    ) -> Result<Tensor> {
        let dtype = if self.settings.normalises() { Dtype::Float32 } else { Dtype::Uint8 };
        let (tensor, placement) =
            self.target(position, dtype, 4)?.picture(picture, preprocessing)?;
        facts.placement = Some(placement);
        Ok(tensor)
    }

    fn array(&self, position: usize, path: &Path, is_its_own: bool) -> Result<Tensor> {
        let array = if npy::is_archive(path) {
            npy::read_archived(path, &self.archived_name(position, path, is_its_own)?)?
        } else {
            npy::read(path)?
        };
        let target = self.target(position, array.dtype(), array.shape().len())?;
        target.array(array).with_context(|| path.display().to_string())
    }

    /// Which array of a `.npz` file feeds the input at `position`.
    fn archived_name(&self, position: usize, path: &Path, is_its_own: bool) -> Result<String> {
        let archived = npy::archived_names(path)?;
        let info = &self.inputs[position];
        // This is what NumPy calls an array that was saved with no name.
        let unnamed = format!("arr_{}", self.place_in_reference(position));
        let only = archived.first().filter(|_| archived.len() == 1 && is_its_own);
        let mut names = info.names().chain([unnamed.as_str()]);
        let named = names.find_map(|name| archived.iter().find(|archived| *archived == name));
        named.or(only).cloned().with_context(|| {
            format!(
                "{} has no array for the input `{}`, only `{}`\n\
                 help: name each array after its input, as in `numpy.savez(file, name=array)`",
                path.display(),
                info.name,
                archived.join("`, `")
            )
        })
    }

    /// What the model does not declare comes from the spec, or else from the source's own
    /// `dtype` and `rank`.
    fn target(&self, position: usize, dtype: Dtype, rank: usize) -> Result<Target<'_>> {
        let mut info = self.inputs[position].clone();
        let partner = self.partner(&info);
        if !self.is_declared {
            let rank = convert::of(&self.settings.shape, &info).map_or(rank, Vec::len);
            info.shape = vec![Dim::Open(String::new()); rank];
            info.dtype = convert::of(&self.settings.dtype, &info).copied().unwrap_or(dtype);
        }
        let mut target = Target::new(info, &self.settings)?;
        target.partner = partner.map(Box::new);
        Ok(target)
    }

    fn partner(&self, info: &TensorInfo) -> Option<Target<'_>> {
        let (inputs, settings) = self.reference.as_ref()?;
        let partner = inputs.iter().find(|input| Some(&input.name) == info.partner.as_ref())?;
        Target::new(partner.clone(), settings).ok()
    }
}

/// The inputs of a worker that does not describe them, as the spec and its files name them.
fn undeclared_inputs(
    keys: &InputKeys,
    settings: &Settings,
    context: &Preparation,
) -> Result<Vec<TensorInfo>> {
    let archive = context.sources.file("npy").filter(|path| npy::is_archive(path));
    let archived = archive.map(npy::archived_names).transpose()?.unwrap_or_default();
    let names: Vec<String> = match (&keys.npy, &settings.shape) {
        (Some(ByName::Named(table)), _) => {
            let for_picture = keys.image.iter().map(|_| "input".into());
            for_picture.chain(table.keys().cloned()).collect()
        }
        (None, Some(ByName::Named(table))) => table.keys().cloned().collect(),
        _ if !archived.is_empty() => archived,
        _ if keys.text.is_some() => sentences::USUAL_INPUTS.map(Into::into).into(),
        (None, None) if keys.random => Vec::new(),
        _ => vec!["input".into()],
    };
    let inputs = names.into_iter().map(|name| TensorInfo {
        name,
        alias: None,
        partner: None,
        dtype: Dtype::Float32,
        shape: Vec::new(),
        quantization: None,
    });
    Ok(inputs.collect())
}

fn small_mean_doubt(settings: &Settings) -> Option<Notice> {
    let mean = settings.mean.as_ref()?.values();
    let is_small =
        mean.iter().all(|value| value.abs() <= 1.0) && mean.iter().any(|&value| value != 0.0);
    is_small.then(|| {
        let message = format!(
            "`mean` looks as if it were on the scale of 0 to 1, but pixels run to 255: \
             multiply `mean` and `std` by 255, as in mean = [{}]",
            mean.iter().map(|value| text::short(255.0 * value)).join(", ")
        );
        DoubtName::SuspectPreprocessing.because(message).into()
    })
}

fn clipped_pixels_doubt(info: &TensorInfo) -> Option<Notice> {
    let greatest = info.quantization?.real(f64::from(i16::MAX));
    (info.dtype == Dtype::Int16 && greatest < 128.0).then(|| {
        let message = format!(
            "the input `{}` holds values up to {}, and pixels run to 255: set `mean` and `std`",
            info.name,
            text::short(greatest)
        );
        DoubtName::SuspectPreprocessing.because(message).into()
    })
}

fn known_names<T>(key: &str, setting: &Option<ByName<T>>, declared: &[TensorInfo]) -> Result<()> {
    let Some(ByName::Named(table)) = setting else { return Ok(()) };
    if let Some(name) = table.keys().find(|name| !declared.iter().any(|info| info.is_named(name))) {
        let names: Vec<&str> = declared.iter().map(|info| info.name.as_str()).collect();
        bail!(
            "`{key}` names `{name}`, which is no input of the model\nhelp: its inputs are `{}`",
            names.join("`, `")
        );
    }
    Ok(())
}
