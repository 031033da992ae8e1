//! How each of `transformers`' DETRs turns its logits into boxes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    /// The last class is "no object", and each query gives its best other class.
    Softmax,
    /// Each class of each query is a box, and the best of those count.
    Sigmoid,
}

#[derive(Clone, Copy, Debug)]
pub struct DetrHead {
    pub activation: Activation,
    /// How many boxes count. By default they are as many as the queries.
    pub most_boxes: Option<usize>,
}

impl DetrHead {
    /// That of the model with this `config.json`, if its kind is known.
    pub(super) fn of(config: &Value) -> Option<Self> {
        let (activation, most_boxes) = match config["model_type"].as_str()? {
            "detr" | "table-transformer" | "yolos" => (Activation::Softmax, None),
            "conditional_detr" | "dab-detr" | "deformable_detr" | "lw_detr" => {
                (Activation::Sigmoid, Some(100))
            }
            "rt_detr" | "rt_detr_v2" | "d_fine" | "deimv2" if config["use_focal_loss"] != false => {
                (Activation::Sigmoid, None)
            }
            "rf_detr" => (Activation::Sigmoid, None),
            _ => return None,
        };
        Some(Self { activation, most_boxes })
    }
}
