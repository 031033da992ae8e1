//! The setting `detection`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::input::conventions::Activation;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected \"yolo\", \"rtdetr\", true, false, or a table that names `boxes` and `scores`"
)]
pub enum DetectionSetting {
    Family(Family),
    Named(NamedOutputs),
    /// Whether it is read as a detector, in the way that its own files or its shapes say.
    Switch(bool),
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Yolo,
    /// As Ultralytics exports it.
    Rtdetr,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedOutputs {
    /// the output with four numbers for each box
    pub boxes: String,
    /// the output with a score for each box, or for each box and class
    pub scores: Option<String>,
    /// in place of `scores`: a DETR's logits
    pub logits: Option<String>,
    /// how the logits become scores; by default as the model's config.json says
    pub activation: Option<Activation>,
    /// the output with each box's class
    pub classes: Option<String>,
    /// the output that says how many of the boxes count
    pub count: Option<String>,
    /// the order of a box's numbers; by default "xyxy"
    #[serde(default)]
    pub format: BoxFormat,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BoxFormat {
    #[default]
    Xyxy,
    Yxyx,
    Xywh,
    Cxcywh,
}

impl BoxFormat {
    /// Left, top, right and bottom.
    pub fn corners(self, [a, b, c, d]: [f64; 4]) -> [f64; 4] {
        match self {
            Self::Xyxy => [a, b, c, d],
            Self::Yxyx => [b, a, d, c],
            Self::Xywh => [a, b, a + c, b + d],
            Self::Cxcywh => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
        }
    }
}
