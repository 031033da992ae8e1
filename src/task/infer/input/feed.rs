//! Builds any item's tensors for one model, when they are needed. Start at [`Feed`].

use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde::Deserialize;

use super::counterparts;
use super::homes::Homes;
use super::names::{known_names, undeclared_inputs};
use super::picture::{self, LastPicture, Preprocessing};
use super::recordings::Recordings;
use super::sentences::{Lengths, Sentences};
use super::table::Rows;
use super::target::{self, PictureForm, Target};
use super::wiring::{self, Supply};
use crate::input::fitting::Placement;
use crate::spec::ByName;
use crate::task::infer::keys::settings::{InputKeys, Settings};
use crate::task::infer::layout::Layout;
use crate::task::infer::payload::InputItem;
use crate::task::{Found, Preparation, Reference};
use crate::text;
use crate::value::{Dim, Dtype, RawTensor, Remark, Tensor, TensorInfo, npy};

const NO_PICTURE: &str = "the input has no picture";

pub struct Feed {
    pub settings: Settings,
    /// For a worker that does not describe its inputs, only their names mean anything.
    pub inputs: Vec<TensorInfo>,
    pub is_declared: bool,
    /// The inputs and settings of the parity's reference.
    reference: Option<(Vec<TensorInfo>, Settings)>,
    pub origin: Origin,
    pub homes: Homes,
    /// Which inputs only their position paired with the reference's, if any.
    pub guessed_pairs: Option<String>,
}

pub enum Origin {
    Random { seed: u64 },
    Files { supplies: Vec<Supply>, items: Found, picture: Option<(PictureForm, Preprocessing)> },
    Text(Box<Sentences>),
    Table(Box<Rows>),
    Audio(Recordings),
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

impl Feed {
    pub fn new(keys: &InputKeys, settings: &Settings, context: &mut Preparation) -> Result<Self> {
        let mut inputs = context.signature.inputs.clone();
        let is_declared = !inputs.is_empty();
        let mut reference = None;
        let mut guessed_pairs = None;
        if let Some(Reference { signature, keys, .. }) = context.reference
            && is_declared
            && !signature.inputs.is_empty()
        {
            let stated = settings.same_inputs.clone().unwrap_or_default();
            let remark = counterparts::pair(&signature.inputs, &mut inputs, &stated)?;
            if let Some(Remark::InputsPairedByPosition { pairs }) = &remark {
                guessed_pairs = Some(pairs.clone());
            }
            context.notices.extend(remark.map(Into::into));
            reference = Some((signature.inputs.clone(), Settings::deserialize(keys)?));
        }
        if is_declared {
            known_names("npy", &keys.npy, &inputs)?;
            known_names("shape", &settings.shape, &inputs)?;
            known_names("dtype", &settings.dtype, &inputs)?;
            known_names("columns", &settings.columns, &inputs)?;
            known_names("range", &settings.range, &inputs)?;
            known_names("values", &settings.values.clone().map(ByName::Named), &inputs)?;
        } else {
            inputs = undeclared_inputs(keys, settings, context)?;
        }
        let origin = Origin::Random { seed: context.seed };
        let mut feed = Self {
            settings: settings.clone(),
            inputs,
            is_declared,
            reference,
            origin,
            homes: Homes::new(context),
            guessed_pairs,
        };
        if keys.text.is_some() {
            let inputs = feed.forms(Dtype::Int64, 2)?;
            let sentences = Sentences::new(keys, settings, inputs, &feed.homes, context)?;
            feed.origin = Origin::Text(Box::new(sentences));
        } else if let Some(source) = context.sources.0.get("table") {
            let rows = Rows::read(keys, settings, feed.forms(Dtype::Float64, 2)?, source)?;
            if !is_declared && settings.dtype.is_none() {
                rows.refuse_rounding()?;
            }
            feed.origin = Origin::Table(Box::new(rows));
        } else if let Some(source) = context.sources.0.get("audio") {
            let inputs = feed.forms(Dtype::Float32, 1)?;
            feed.origin =
                Origin::Audio(Recordings::new(source.clone(), inputs, settings, &feed.homes)?);
        } else if !keys.random {
            feed.origin = feed.files(keys, context)?;
        }
        Ok(feed)
    }

    /// Each input, with this type and rank unless the model or the spec gives others.
    fn forms(&self, dtype: Dtype, rank: usize) -> Result<Vec<TensorInfo>> {
        (0..self.inputs.len())
            .map(|at| self.target(at, dtype, rank).map(Target::into_info))
            .collect()
    }

    fn files(&mut self, keys: &InputKeys, context: &Preparation) -> Result<Origin> {
        let supplies = wiring::assign(keys, &self.settings, &self.inputs, context.sources)?;
        let in_order = (0..supplies.len()).sorted_by_key(|&at| self.place_in_reference(at));
        let items = wiring::item_files(in_order.map(|at| &supplies[at]))?.clone();
        let position = supplies.iter().position(|supply| matches!(supply, Supply::Picture(_)));
        let picture = match position {
            Some(position) => Some(self.plan_picture(position, context)?),
            None if self.settings.normalises() => {
                self.refuse_idle_levels(&supplies).map(|()| None)?
            }
            None => None,
        };
        Ok(Origin::Files { supplies, items, picture })
    }

    fn plan_picture(
        &mut self,
        position: usize,
        context: &Preparation,
    ) -> Result<(PictureForm, Preprocessing)> {
        let recipe = picture::recipe(&self.settings, &self.homes, context.sources)?;
        let info = &self.inputs[position];
        // Plain integers are pixels as they are, which such a model normalises itself.
        let takes_pixels = self.is_declared && info.is_plain_integer();
        match &recipe {
            Some(recipe) if !takes_pixels => picture::adopt_levels(&mut self.settings, recipe),
            _ if !self.settings.normalises() => refuse_clipped_pixels(info)?,
            _ => {}
        }
        let form = self.picture_target(position)?.picture_form(recipe.is_some())?;
        Ok((form, Preprocessing::new(&self.settings, recipe.as_ref(), form.size)?))
    }

    /// Fails if `mean` and `std` would be applied to none of the first item's arrays.
    fn refuse_idle_levels(&self, supplies: &[Supply]) -> Result<()> {
        for (position, supply) in supplies.iter().enumerate() {
            let Supply::Array { source, is_its_own } = supply else { continue };
            let array = self.read_array(position, &wiring::file(source, 0).path, *is_its_own)?;
            let target = self.target(position, array.dtype(), array.shape().len())?;
            if target.normalises_array(array.dtype()) {
                return Ok(());
            }
        }
        bail!(
            "`mean` and `std` have no effect: they turn uint8 pixels into another type, \
             and these arrays go in as they are\n\
             help: set them only on the inputs or the models that need them"
        )
    }

    pub fn count(&self) -> usize {
        match &self.origin {
            Origin::Random { .. } => 1,
            Origin::Table(rows) => rows.answers.places.len(),
            Origin::Files { items, .. } | Origin::Audio(Recordings { items, .. }) => {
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
            Origin::Table(rows) => &rows.answers.places[item],
            Origin::Files { items, .. } | Origin::Audio(Recordings { items, .. }) if items.many => {
                &items.files[item].name
            }
            Origin::Text(sentences) => &sentences.names[item],
            _ => "",
        }
    }

    pub fn sentences(&self) -> Option<&Sentences> {
        match &self.origin {
            Origin::Text(sentences) => Some(sentences),
            _ => None,
        }
    }

    /// Where a picture's channels are in its tensor.
    pub fn picture_layout(&self) -> Option<Layout> {
        match &self.origin {
            Origin::Files { picture: Some((form, _)), .. } => Some(form.layout),
            _ => None,
        }
    }

    /// Whether each row of text is two items, the first sentence of a pair and then the second.
    pub fn has_split_pairs(&self) -> bool {
        self.sentences().is_some_and(|sentences| sentences.has_split_pairs)
    }

    /// The file that says how items are prepared, and each thing that is done to them.
    pub fn describe(&self) -> (Option<String>, Vec<String>) {
        match &self.origin {
            Origin::Files { picture: Some((_, preprocessing)), .. } => {
                (preprocessing.source.clone(), preprocessing.describe(&self.settings))
            }
            Origin::Text(sentences) => (sentences.source(), sentences.describe()),
            Origin::Table(rows) => (None, rows.describe()),
            Origin::Audio(recordings) => (recordings.source.clone(), recordings.describe()),
            _ => (None, Vec::new()),
        }
    }

    /// Writes an item's tensors into files whose paths start with `stem`.
    pub fn write(&self, item: usize, tensors: &[Tensor], stem: &Path) -> Result<InputItem> {
        let mut written = Vec::new();
        for (position, (info, tensor)) in self.inputs.iter().zip(tensors).enumerate() {
            let path = stem.with_added_extension(position.to_string());
            written.push(RawTensor::write(&info.name, tensor, path)?);
        }
        Ok(InputItem { name: self.name(item).into(), tensors: written, count: None })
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
            Origin::Table(rows) => tensors = rows.tensors(item)?,
            Origin::Audio(recordings) => tensors = recordings.tensors(item)?,
            Origin::Text(sentences) => {
                let (of_text, lengths) = sentences.tensors(item, None)?;
                tensors = of_text;
                facts.lengths = Some(lengths);
            }
            Origin::Files { supplies, picture, .. } => {
                // The picture comes first, since a mask takes its size.
                let positions =
                    (0..supplies.len()).sorted_by_key(|&at| matches!(supplies[at], Supply::Mask));
                let mut placed = Vec::new();
                for position in positions {
                    let tensor = match &supplies[position] {
                        Supply::Picture(source) => {
                            let (form, preprocessing) = picture.as_ref().context(NO_PICTURE)?;
                            let path = &wiring::file(source, item).path;
                            let (tensor, placement) = self.picture_target(position)?.picture(
                                path,
                                pictures,
                                *form,
                                preprocessing,
                            )?;
                            facts.placement = Some(placement);
                            tensor
                        }
                        Supply::Array { source, is_its_own } => {
                            self.array(position, &wiring::file(source, item).path, *is_its_own)?
                        }
                        Supply::Constant(values) => {
                            self.target(position, Dtype::Float32, 1)?.constant(values)?
                        }
                        Supply::Mask => {
                            let placement = facts.placement.context(NO_PICTURE)?;
                            self.target(position, Dtype::Float32, 0)?.mask(placement)?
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

    fn picture_target(&self, position: usize) -> Result<Target<'_>> {
        let dtype = if self.settings.normalises() { Dtype::Float32 } else { Dtype::Uint8 };
        self.target(position, dtype, 4)
    }

    fn array(&self, position: usize, path: &Path, is_its_own: bool) -> Result<Tensor> {
        let array = self.read_array(position, path, is_its_own)?;
        let target = self.target(position, array.dtype(), array.shape().len())?;
        target.array(array).with_context(|| path.display().to_string())
    }

    fn read_array(&self, position: usize, path: &Path, is_its_own: bool) -> Result<Tensor> {
        if npy::is_archive(path) {
            npy::read_archived(path, &self.archived_name(position, path, is_its_own)?)
        } else {
            npy::read(path)
        }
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
            let rank = target::of(&self.settings.shape, &info).map_or(rank, Vec::len);
            info.shape = vec![Dim::Open(String::new()); rank];
            info.dtype = target::of(&self.settings.dtype, &info).copied().unwrap_or(dtype);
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

fn refuse_clipped_pixels(info: &TensorInfo) -> Result<()> {
    let Some(quantization) = info.quantization else { return Ok(()) };
    let greatest = quantization.real(f64::from(i16::MAX));
    if info.dtype == Dtype::Int16 && greatest < 128.0 {
        bail!(
            "the input `{}` holds values up to {}, and pixels run to 255\nhelp: set `mean` and `std`",
            info.name,
            text::short(greatest)
        );
    }
    Ok(())
}
