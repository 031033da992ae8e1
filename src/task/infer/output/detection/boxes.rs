//! A box, and how two overlap.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{Real, best};

/// Left, top, right and bottom.
pub type Corners = [f64; 4];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Detection {
    pub label: Option<String>,
    /// Of its class.
    pub index: usize,
    pub score: Real,
    /// Left, top, right and bottom: in the picture's pixels, or with no picture in the model's units.
    #[serde(rename = "box")]
    pub corners: [Real; 4],
}

impl Detection {
    pub fn corners(&self) -> Corners {
        self.corners.map(|corner| corner.0)
    }

    /// Its label, or else its class's index.
    pub fn class_name(&self) -> String {
        self.label.clone().unwrap_or_else(|| format!("class {}", self.index))
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Detected {
    /// The best first.
    pub detections: Vec<Detection>,
    /// The names of the outputs that they were read from.
    pub outputs: Vec<String>,
}

/// A box as the model gave it.
#[derive(Clone, Copy)]
pub struct Proposal {
    pub class: usize,
    pub score: f64,
    pub corners: Corners,
}

impl Proposal {
    /// A NaN among the numbers that it was read from becomes its score, so that it fails a check.
    pub fn or_nan(self, numbers: &[f64]) -> Self {
        let has_nan = numbers.iter().any(|number| number.is_nan());
        Self { score: if has_nan { f64::NAN } else { self.score }, ..self }
    }
}

/// All that one picture's outputs hold.
pub struct Proposals {
    pub boxes: Vec<Proposal>,
    /// The names of the outputs that they were read from.
    pub outputs: Vec<String>,
    /// How many classes the model has, where the outputs show that.
    pub classes: Option<usize>,
}

/// Puts the best first, and before those any NaN.
pub fn sort(boxes: &mut [Proposal]) {
    let rank = |own: &Proposal| if own.score.is_nan() { f64::INFINITY } else { own.score };
    boxes.sort_by(|one, other| rank(other).total_cmp(&rank(one)));
}

pub fn whole_number(value: f64) -> Option<usize> {
    (value >= 0.0 && value.fract() == 0.0).then_some(value as usize)
}

/// The best class and its score. Any NaN gives NaN, which fails a check.
pub fn greatest(scores: &[f64]) -> (usize, f64) {
    if scores.iter().any(|score| score.is_nan()) {
        return (0, f64::NAN);
    }
    let class = best(1, 0..scores.len(), |class| scores[class]).pop();
    class.map_or((0, f64::NAN), |class| (class, scores[class]))
}

/// The area that two boxes share.
pub fn intersection(one: Corners, other: Corners) -> f64 {
    let [left, top] = [0, 1].map(|at| one[at].max(other[at]));
    let [right, bottom] = [2, 3].map(|at| one[at].min(other[at]));
    area([left, top, right, bottom])
}

pub fn area([left, top, right, bottom]: Corners) -> f64 {
    (right - left).max(0.0) * (bottom - top).max(0.0)
}

/// The intersection over the union. Boxes with no area overlap only if they are the very same.
pub fn iou(one: Corners, other: Corners) -> f64 {
    let shared = intersection(one, other);
    if shared > 0.0 { shared / (area(one) + area(other) - shared) } else { f64::from(one == other) }
}
