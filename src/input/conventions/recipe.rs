//! How a model's makers turn a picture into its tensor.

use anyhow::{Result, ensure};

use crate::input::fitting::{Geometry, Step};
use crate::input::resize::Filter;

#[derive(Clone, Debug)]
pub struct Recipe {
    /// Where it was read, for reports and messages.
    pub source: String,
    /// The first is for a model that leaves its size open. timm has a second, for a larger size.
    pub variants: Vec<Vec<Step>>,
    /// How a picture gets any other size. Steps that keep its shape settle no such thing.
    pub geometry: Option<Geometry>,
    pub filter: Filter,
    /// These two are on the scale of 0 to 255, in the order of the tensor's channels.
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
    pub is_bgr: bool,
}

impl Recipe {
    pub(super) fn checked(self) -> Result<Self> {
        ensure!(self.std.iter().all(|std| std.is_normal()), "it would divide pixels by 0");
        ensure!(self.mean.iter().all(|mean| mean.is_finite()), "its mean is no finite number");
        Ok(self)
    }
}
