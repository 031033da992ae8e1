//! Converts one source (a picture, an array or a seed) into the tensor that one model takes.
//!
//! Two models given one source must see the same real values, whatever their element types
//! and layouts: parity rests on it.

use anyhow::{Context, Result, bail};
use image::RgbImage;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::keys::{Layout, PerChannel, Settings};
use crate::spec::ByName;
use crate::value::{Dim, Dtype, Tensor, TensorInfo};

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

/// One input of a model, with the spec's `shape` applied.
pub struct Target<'a> {
    info: TensorInfo,
    settings: &'a Settings,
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
                    "`shape` is {shape:?}, but the input `{name}` takes {}\nhelp: give `shape` as a table by tensor name, or under each model",
                    info.shape_text()
                );
            }
            info.shape = shape.iter().copied().map(Dim::Fixed).collect();
        }
        Ok(Self { info, settings })
    }

    pub fn picture(mut self, picture: RgbImage) -> Result<Tensor> {
        let name = self.info.name.clone();
        let declared = self.info.shape_text();
        let rank = self.info.shape.len();
        if self.info.shape == vec![Dim::Open(String::new()); 4] {
            // Nothing is declared, so the picture keeps its size.
            let own = [1, picture.height() as usize, picture.width() as usize, 3];
            let axes =
                if self.settings.layout == Some(Layout::Nchw) { TO_NCHW } else { [0, 1, 2, 3] };
            self.info.shape = axes.map(|axis| Dim::Fixed(own[axis])).into();
        } else if let (4, Some(batch @ Dim::Open(_))) = (rank, self.info.shape.first_mut()) {
            *batch = Dim::Fixed(1);
        }
        let shape = self.shape()?;
        let batched = if rank == 3 { [&[1], &shape[..]].concat() } else { shape.clone() };
        let layout = self.settings.layout.or(layout_of(&batched));
        let (batch, size) = match (layout, &batched[..]) {
            (Some(Layout::Nhwc), &[n, h, w, c @ (1 | 3)])
            | (Some(Layout::Nchw), &[n, c @ (1 | 3), h, w]) => (n, [h, w, c]),
            _ => bail!(
                "the input `{name}` takes {declared}, which does not tell where a picture's 1 or 3 channels go\nhelp: set `layout` to \"nhwc\" or \"nchw\", or feed it with `npy`"
            ),
        };
        self.info.dtype.bytes_for(&shape)?;
        let one = crate::input::image::pixels(picture, size)?;
        let pixels =
            Tensor::new(Dtype::Uint8, [&[batch], &size[..]].concat(), one.bytes().repeat(batch))?;
        let pixels = if layout == Some(Layout::Nchw) { pixels.permute(&TO_NCHW) } else { pixels };
        self.pixels(&pixels, layout)?.reshape(shape)
    }

    pub fn array(&self, array: Tensor) -> Result<Tensor> {
        let array = self.arrange(array)?;
        let shape = array.shape().to_vec();
        let dtype = self.info.dtype;
        let normalised = self.settings.mean.is_some() || self.settings.std.is_some();
        if array.dtype() == dtype {
            Ok(array)
        } else if array.dtype() == Dtype::Uint8 && (normalised || self.info.quantization.is_some())
        {
            self.pixels(&array, self.settings.layout.or(layout_of(&shape)))
        } else if self.info.quantization.is_some() {
            self.reals(shape, array.values())
        } else {
            Tensor::from_exact_values(dtype, shape, array.values())
                .with_context(|| format!("input `{}`", self.info.name))
        }
    }

    pub fn random(&self, seed: u64, stream: usize) -> Result<Tensor> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        rng.set_stream(stream as u64);
        let shape = self.shape()?;
        let count = self.info.dtype.bytes_for(&shape)? / self.info.dtype.size();
        let draws = std::iter::repeat_with(|| rng.random::<f64>()).take(count);
        // Values are drawn channels last, so that both layouts get the same picture.
        let nchw =
            shape.len() == 4 && self.settings.layout.or(layout_of(&shape)) == Some(Layout::Nchw);
        let drawn = if nchw { TO_NHWC.map(|axis| shape[axis]).into() } else { shape };
        let range = of(&self.settings.range, &self.info).copied();
        let tensor =
            if self.info.dtype.integer_range().is_some() && self.info.quantization.is_none() {
                // 0 and 1 are in every vocabulary; a mask hides nothing.
                let usual = if self.info.name.to_lowercase().contains("mask") {
                    [1.0, 1.0]
                } else {
                    [0.0, 1.0]
                };
                let [least, most] = range.unwrap_or(usual);
                let values = draws.map(|draw| least + (draw * (most - least + 1.0)).floor());
                Tensor::from_exact_values(self.info.dtype, drawn, values)
                    .with_context(|| format!("`range` of `{}`", self.info.name))?
            } else {
                let [least, most] = range.unwrap_or([0.0, 1.0]);
                self.reals(drawn, draws.map(|draw| least + draw * (most - least)))?
            };
        Ok(if nchw { tensor.permute(&TO_NCHW) } else { tensor })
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
        let axes = layout_of(array.shape())
            .map(|layout| if layout == Layout::Nhwc { TO_NCHW } else { TO_NHWC });
        match axes.filter(|axes| fits(&axes.map(|axis| array.shape()[axis]), wanted)) {
            Some(axes) => Ok(array.permute(&axes)),
            None => bail!(
                "it has the shape {given:?}, but the input `{}` takes {}",
                self.info.name,
                self.info.shape_text()
            ),
        }
    }

    /// Converts pixels from 0 to 255 that are already in the model's layout.
    fn pixels(&self, pixels: &Tensor, layout: Option<Layout>) -> Result<Tensor> {
        let shape = pixels.shape().to_vec();
        let TensorInfo { name, dtype, quantization, .. } = &self.info;
        let Settings { mean, std, .. } = self.settings;
        if mean.is_none() && std.is_none() {
            let shift = if *dtype == Dtype::Int8 { 128.0 } else { 0.0 };
            return Tensor::from_values(*dtype, shape, pixels.values().map(|pixel| pixel - shift));
        }
        if dtype.integer_range().is_some() && quantization.is_none() {
            bail!(
                "the input `{name}` is plain {dtype}, which cannot hold normalised pixels\nhelp: set `mean` and `std` on the other models only"
            );
        }
        let (channels, run) = match (layout, &shape[..]) {
            (Some(Layout::Nchw), &[.., channels, height, width]) => (channels, height * width),
            _ => (shape.last().copied().unwrap_or(1), 1),
        };
        let spread = |key: &str, setting: &Option<PerChannel>, neutral: f64| match setting
            .as_ref()
            .map(PerChannel::values)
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

fn fits(shape: &[usize], declared: &[Dim]) -> bool {
    shape.len() == declared.len()
        && shape
            .iter()
            .zip(declared)
            .all(|(&size, dim)| matches!(dim, Dim::Open(_)) || *dim == Dim::Fixed(size))
}

/// The layout of a batch of pictures, where the shape allows only one.
fn layout_of(shape: &[usize]) -> Option<Layout> {
    let &[_, first, _, last] = shape else { return None };
    match ([1, 3].contains(&first), [1, 3].contains(&last)) {
        (true, false) => Some(Layout::Nchw),
        (false, true) => Some(Layout::Nhwc),
        _ => None,
    }
}
