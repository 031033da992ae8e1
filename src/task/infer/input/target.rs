//! Converts one source (a picture, an array or a seed) into the tensor that one model takes.
//!
//! Two models given one source must see the same real values, whatever their element types
//! and layouts: parity rests on it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::picture::{DeclaredSize, LastPicture, Preprocessing};
use crate::input::fitting::Placement;
use crate::spec::ByName;
use crate::task::infer::keys::settings::{Numbers, Settings};
use crate::task::infer::layout::{self, Arrangement, Layout};
use crate::value::{Dim, Dtype, Quantization, Tensor, TensorInfo};

const TO_NCHW: [usize; 4] = [0, 3, 1, 2];
const TO_NHWC: [usize; 4] = [0, 2, 3, 1];

/// A setting's value for one tensor.
pub fn of<'a, T>(setting: &'a Option<ByName<T>>, info: &TensorInfo) -> Option<&'a T> {
    match setting.as_ref()? {
        ByName::All(value) => Some(value),
        ByName::Named(table) => {
            table.iter().find(|(name, _)| info.is_named(name)).map(|(_, value)| value)
        }
    }
}

/// How an input holds a picture.
#[derive(Clone, Copy)]
pub struct PictureForm {
    pub layout: Layout,
    channels: usize,
    /// There is none in a tensor of three axes.
    batch: Option<usize>,
    pub size: DeclaredSize,
}

/// One input of a model, with the spec's `shape` applied.
pub struct Target<'a> {
    info: TensorInfo,
    settings: &'a Settings,
    /// The input of the parity's reference that gets the same data.
    pub partner: Option<Box<Target<'a>>>,
}

impl<'a> Target<'a> {
    pub fn new(mut info: TensorInfo, settings: &'a Settings) -> Result<Self> {
        let name = &info.name;
        if let Some(dtype) = of(&settings.dtype, &info).filter(|&&dtype| dtype != info.dtype) {
            bail!(
                "`dtype` is {dtype}, but the input `{name}` takes {}\nhelp: remove `dtype`",
                info.dtype
            );
        }
        if let Some(shape) = of(&settings.shape, &info) {
            // A model that declares no rank at all looks like one that takes a scalar.
            if !info.shape.is_empty() && !fits(shape, &info.shape) {
                bail!(
                    "`shape` is {shape:?}, but the input `{name}` takes {}\n\
                     help: give `shape` as a table by tensor name, or under each model",
                    info.shape_text()
                );
            }
            info.shape = shape.iter().copied().map(Dim::Fixed).collect();
        }
        Ok(Self { info, settings, partner: None })
    }

    pub fn into_info(self) -> TensorInfo {
        self.info
    }

    /// With `has_recipe`, the model's files give any size that it leaves open.
    pub fn picture_form(&self, has_recipe: bool) -> Result<PictureForm> {
        let is_undeclared = self.info.shape == vec![Dim::Open(String::new()); 4];
        let sizes = self.info.shape.iter().map(|dim| match dim {
            Dim::Fixed(size) => Some(*size),
            Dim::Open(_) => None,
        });
        let (batch, sizes) = match sizes.collect_vec()[..] {
            [batch, first, middle, last] => (Some(batch.unwrap_or(1)), Some([first, middle, last])),
            [first, middle, last] => (None, Some([first, middle, last])),
            _ => (None, None),
        };
        if !has_recipe && !is_undeclared && sizes.is_none_or(|sizes| sizes.contains(&None)) {
            self.with_batch_of_one().shape()?;
        }
        let layout = self.settings.layout.or(match sizes {
            Some([Some(1 | 3), _, Some(1 | 3)]) | None => None,
            Some([Some(1 | 3), _, _]) => Some(Layout::Nchw),
            Some([_, _, Some(1 | 3)]) => Some(Layout::Nhwc),
            // The models that have such files were made with PyTorch, and have their channels first.
            _ => Some(if has_recipe { Layout::Nchw } else { Layout::Nhwc }),
        });
        match (layout, sizes) {
            (
                Some(layout @ Layout::Nhwc),
                Some([height, width, channels @ (None | Some(1 | 3))]),
            )
            | (
                Some(layout @ Layout::Nchw),
                Some([channels @ (None | Some(1 | 3)), height, width]),
            ) => Ok(PictureForm {
                layout,
                channels: channels.unwrap_or(3),
                batch,
                size: [width, height],
            }),
            _ => bail!(
                "the input `{}` takes {}, which does not tell where a picture's 1 or 3 channels go\n\
                 help: set `layout` to \"nhwc\" or \"nchw\", or feed it with `npy`",
                self.info.name,
                self.info.shape_text()
            ),
        }
    }

    /// A model that fixes its batch size gets the picture that many times.
    pub fn picture(
        &self,
        path: &Path,
        last: &mut LastPicture,
        form: PictureForm,
        preprocessing: &Preprocessing,
    ) -> Result<(Tensor, Placement)> {
        let PictureForm { layout, channels, batch, size } = form;
        self.info.dtype.bytes_for(&size.into_iter().chain([batch]).flatten().collect_vec())?;
        let (pixels, placement) = preprocessing.pixels(last.read(path)?, size, channels)?;
        let [width, height] = placement.tensor_size;
        let is_planar = layout == Layout::Nchw;
        let sides = if is_planar { [channels, height, width] } else { [height, width, channels] };
        let shape = batch.into_iter().chain(sides).collect_vec();
        self.info.dtype.bytes_for(&shape)?;
        // A channel has only 256 levels, so each is converted once, and then looked up.
        let levels = (0..=u8::MAX).flat_map(|level| std::iter::repeat_n(level, channels));
        let levels = Tensor::new(Dtype::Uint8, vec![256, channels], levels.collect())?;
        let table = self.pixels(&levels, None)?;
        let mut bytes = match self.info.dtype.size() {
            1 => look_up::<1>(&pixels, &table, is_planar),
            2 => look_up::<2>(&pixels, &table, is_planar),
            4 => look_up::<4>(&pixels, &table, is_planar),
            _ => look_up::<8>(&pixels, &table, is_planar),
        };
        if placement.content[1] != placement.tensor_size {
            let zero = self.reals(vec![1], std::iter::once(0.0))?;
            for (at, element) in bytes.chunks_mut(zero.bytes().len()).enumerate() {
                let pixel = if is_planar { at % (width * height) } else { at / channels };
                if placement.is_zero_padding([pixel % width, pixel / width]) {
                    element.copy_from_slice(zero.bytes());
                }
            }
        }
        if let Some(copies @ (0 | 2..)) = batch {
            bytes = bytes.repeat(copies);
        }
        Ok((Tensor::new(self.info.dtype, shape, bytes)?, placement))
    }

    /// Ones, but for the picture's padding. It has the picture's size unless the model fixes another.
    pub fn mask(&self, placement: Placement) -> Result<Tensor> {
        let mut sized = self.with_batch_of_one();
        for (dim, side) in sized.info.shape.iter_mut().rev().zip(placement.tensor_size) {
            if matches!(dim, Dim::Open(_)) {
                *dim = Dim::Fixed(side);
            }
        }
        let shape = sized.shape()?;
        let [_, .., height, width] = shape[..] else { return sized.constant(&[1.0]) };
        let [full_width, full_height] = placement.tensor_size;
        let count = self.info.dtype.bytes_for(&shape)? / self.info.dtype.size();
        let values = (0..count).map(|at| {
            let pixel =
                [at % width * full_width / width, at / width % height * full_height / height];
            f64::from(!placement.is_zero_padding(pixel))
        });
        self.reals(shape, values)
    }

    /// These values, repeated until they fill the tensor.
    pub fn constant(&self, values: &[f64]) -> Result<Tensor> {
        let mut sized = self.with_batch_of_one();
        if let [Dim::Open(_)] = self.info.shape[..] {
            sized.info.shape = vec![Dim::Fixed(values.len())];
        }
        let shape = sized.shape()?;
        let TensorInfo { name, dtype, .. } = &self.info;
        let count = dtype.bytes_for(&shape)? / dtype.size();
        // They may be one for all, one row for every item of a batch, or all of them.
        let mut lengths = (0..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>());
        if !lengths.contains(&values.len()) {
            bail!(
                "`values` has {} numbers for the input `{name}`, which takes {shape:?}\n\
                 help: give one number, or one for each element",
                values.len()
            );
        }
        let values = values.iter().copied().cycle().take(count);
        if self.info.is_plain_integer() {
            return Tensor::from_exact_values(*dtype, shape, values)
                .with_context(|| format!("`values` of `{name}`"));
        }
        self.reals(shape, values)
    }

    fn with_batch_of_one(&self) -> Self {
        let mut info = self.info.clone();
        if let Some(batch @ Dim::Open(_)) = info.shape.first_mut() {
            *batch = Dim::Fixed(1);
        }
        Self { info, settings: self.settings, partner: None }
    }

    /// Whether `mean` and `std` would be applied to an array of this type.
    pub fn normalises_array(&self, dtype: Dtype) -> bool {
        dtype == Dtype::Uint8 && self.info.dtype != dtype
    }

    pub fn array(&self, array: Tensor) -> Result<Tensor> {
        let array = self.arrange(array)?;
        let shape = array.shape().to_vec();
        let dtype = self.info.dtype;
        let normalised = self.settings.normalises();
        if array.dtype() == dtype {
            Ok(array)
        } else if array.dtype() == Dtype::Uint8 && (normalised || self.info.quantization.is_some())
        {
            self.pixels(&array, self.settings.layout.or(Layout::of_pictures(&shape)))
        } else if let Some(partners) = self.partners_quantization(array.dtype()) {
            self.reals(shape, array.values().map(|stored| partners.real(stored)))
        } else if self.info.quantization.is_some() {
            self.reals(shape, array.values())
        } else if [dtype, array.dtype()].iter().all(|own| own.integer_range().is_some()) {
            Tensor::from_integers(dtype, shape, (0..array.count()).flat_map(|at| array.integer(at)))
                .with_context(|| format!("input `{}`", self.info.name))
        } else {
            Tensor::from_exact_values(dtype, shape, array.values())
                .with_context(|| format!("input `{}`", self.info.name))
        }
    }

    /// An array of the partner's quantised type holds its stored values, not real ones.
    fn partners_quantization(&self, dtype: Dtype) -> Option<Quantization> {
        let partner = &self.partner.as_ref()?.info;
        partner.quantization.filter(|_| partner.dtype == dtype && dtype != Dtype::Uint8)
    }

    pub fn random(&self, seed: u64, stream: usize) -> Result<Tensor> {
        if let Some(partner) = &self.partner
            && let Ok(partners_shape) = partner.shape()
        {
            let from = Arrangement { shape: &partners_shape, layout: partner.settings.layout };
            let to = Arrangement { shape: &self.shape()?, layout: self.settings.layout };
            if let Some(axes) = layout::channel_move(from, to) {
                return Ok(self.draw(from, seed, stream)?.permute(&axes));
            }
        }
        self.draw(Arrangement { shape: &self.shape()?, layout: self.settings.layout }, seed, stream)
    }

    fn draw(&self, arrangement: Arrangement, seed: u64, stream: usize) -> Result<Tensor> {
        let Arrangement { shape, layout } = arrangement;
        let TensorInfo { name, dtype, .. } = &self.info;
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(stream as u64);
        let count = dtype.bytes_for(shape)? / dtype.size();
        let draws = std::iter::repeat_with(|| rng.random::<f64>()).take(count);
        // A picture is drawn channels last, so that both layouts get the same one.
        let is_nchw =
            shape.len() == 4 && layout.or(Layout::of_pictures(shape)) == Some(Layout::Nchw);
        let drawn = if is_nchw { layout::moved(shape, &TO_NHWC) } else { shape.into() };
        let range = of(&self.settings.range, &self.info).copied();
        let tensor = if self.info.is_plain_integer() {
            // 0 and 1 are in every vocabulary, and a mask of ones hides nothing.
            let usual = if self.info.is_mask() { [1.0, 1.0] } else { [0.0, 1.0] };
            let [least, most] = range.unwrap_or(usual);
            let values = draws.map(|draw| least + (draw * (most - least + 1.0)).floor());
            Tensor::from_exact_values(*dtype, drawn, values)
                .with_context(|| format!("`range` of `{name}`"))?
        } else {
            let [least, most] = range.unwrap_or([0.0, 1.0]);
            self.reals(drawn, draws.map(|draw| least + draw * (most - least)))?
        };
        Ok(if is_nchw { tensor.permute(&TO_NCHW) } else { tensor })
    }

    fn shape(&self) -> Result<Vec<usize>> {
        let size = |(axis, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => Ok(*size),
            Dim::Open(name) => bail!(
                "dimension {} of the input `{}`, {}, has no size\nhelp: set `shape` on the input",
                if name.is_empty() { axis.to_string() } else { format!("`{name}`") },
                self.info.name,
                self.info.shape_text()
            ),
        };
        self.info.shape.iter().enumerate().map(size).collect()
    }

    /// Adds a missing batch dimension and moves the channels, where only that makes it fit.
    fn arrange(&self, mut array: Tensor) -> Result<Tensor> {
        let wanted = &self.info.shape;
        let given = array.shape().to_vec();
        if given.len() + 1 == wanted.len() {
            array = array.reshape([&[1], &given[..]].concat())?;
        }
        if wanted.is_empty() || fits(array.shape(), wanted) {
            return Ok(array);
        }
        let mut moves = layout::moves_that_fit(array.shape(), |moved| fits(moved, wanted));
        let pictures_layout = Layout::of_pictures(array.shape());
        let other = |layout| if layout == Layout::Nhwc { Layout::Nchw } else { Layout::Nhwc };
        if let Some(layout) = self.settings.layout.or(pictures_layout.map(other))
            && moves.len() > 1
        {
            moves.retain(|axes| *axes == layout.move_into(axes.len()));
        }
        let mismatch = format!(
            "it has the shape {given:?}, but the input `{}` takes {}",
            self.info.name,
            self.info.shape_text()
        );
        match &moves[..] {
            [axes] => Ok(array.permute(axes)),
            [] => bail!(mismatch),
            _ => bail!(
                "{mismatch}, and its channels could move either way\nhelp: set the model's `layout`"
            ),
        }
    }

    /// Converts pixels from 0 to 255 that are already in the model's layout.
    fn pixels(&self, pixels: &Tensor, layout: Option<Layout>) -> Result<Tensor> {
        let shape = pixels.shape().to_vec();
        let TensorInfo { name, dtype, quantization, .. } = &self.info;
        let Settings { mean, std, .. } = self.settings;
        // A byte's 256 steps are the pixels' own. A wider quantised type takes them as reals.
        if mean.is_none() && std.is_none() && (quantization.is_none() || dtype.size() == 1) {
            let shift = if *dtype == Dtype::Int8 { 128.0 } else { 0.0 };
            return Tensor::from_values(*dtype, shape, pixels.values().map(|pixel| pixel - shift));
        }
        if self.info.is_plain_integer() {
            bail!(
                "the input `{name}` is plain {dtype}, which cannot hold normalised pixels\n\
                 help: set `mean` and `std` on the other models only"
            );
        }
        let (channels, run) = match (layout, &shape[..]) {
            (Some(Layout::Nchw), &[.., channels, height, width]) => (channels, height * width),
            _ => (shape.last().copied().unwrap_or(1), 1),
        };
        let spread = |key: &str, setting: &Option<Numbers>, neutral: f64| match setting
            .as_ref()
            .map(Numbers::values)
        {
            None => Ok(vec![neutral; channels]),
            Some(&[value]) => Ok(vec![value; channels]),
            Some(values) if values.len() == channels => Ok(values.to_vec()),
            Some(values) => bail!(
                "`{key}` has {} values, but the input `{name}` has {channels} channels",
                values.len()
            ),
        };
        let mean = spread("mean", mean, 0.0)?;
        let std = spread("std", std, 1.0)?;
        let channel_of_each =
            (0..channels).cycle().flat_map(|channel| std::iter::repeat_n(channel, run));
        self.reals(
            shape,
            pixels.values().zip(channel_of_each).map(|(pixel, c)| (pixel - mean[c]) / std[c]),
        )
    }

    fn reals(&self, shape: Vec<usize>, values: impl Iterator<Item = f64>) -> Result<Tensor> {
        let quantization = self.info.quantization;
        Tensor::from_values(
            self.info.dtype,
            shape,
            values.map(|real| quantization.map_or(real, |q| q.stored(real))),
        )
    }
}

/// Replaces each byte of a picture with its element of `N` bytes, from a table by level and channel.
fn look_up<const N: usize>(pixels: &[u8], table: &Tensor, is_planar: bool) -> Vec<u8> {
    let channels = table.shape()[1];
    let entries: &[[u8; N]] = table.bytes().as_chunks().0;
    let of_channel = |channel: usize| -> [[u8; N]; 256] {
        std::array::from_fn(|level| entries[level * channels + channel])
    };
    let mut elements = vec![[0; N]; pixels.len()];
    if channels == 1 {
        let entries = of_channel(0);
        for (element, &level) in elements.iter_mut().zip(pixels) {
            *element = entries[usize::from(level)];
        }
        return elements.into_flattened();
    }
    let entries = [0, 1, 2].map(of_channel);
    let pixels = pixels.as_chunks::<3>().0;
    let [between_pixels, between_channels] = if is_planar { [1, pixels.len()] } else { [3, 1] };
    for (index, pixel) in pixels.iter().enumerate() {
        for (channel, &level) in pixel.iter().enumerate() {
            let at = index * between_pixels + channel * between_channels;
            elements[at] = entries[channel][usize::from(level)];
        }
    }
    elements.into_flattened()
}

pub fn fits(shape: &[usize], declared: &[Dim]) -> bool {
    shape.len() == declared.len()
        && shape
            .iter()
            .zip(declared)
            .all(|(&size, dim)| matches!(dim, Dim::Open(_)) || *dim == Dim::Fixed(size))
}
