//! A detector's outputs, as a list of objects. Start at [`Decoder`].

pub mod matching;
mod yolo;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reader::OutputTensor;
use crate::input::fitting::Placement;
use crate::input::labels::Labels;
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

/// The setting `detection`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected \"yolo\", false, or a table that names `boxes` and `scores`"
)]
pub enum Setting {
    Family(Family),
    Named(NamedOutputs),
    /// Whether the outputs of TFLite's detection operator are looked for.
    Search(bool),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Yolo,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedOutputs {
    /// the output with four numbers for each box
    boxes: String,
    /// the output with a score for each box, or for each box and class
    scores: Option<String>,
    /// in place of `scores`: DETR's logits, whose last class is "no object"
    logits: Option<String>,
    /// the output with each box's class
    classes: Option<String>,
    /// the output that says how many of the boxes count
    count: Option<String>,
    /// the order of a box's numbers; by default "xyxy"
    #[serde(default)]
    format: BoxFormat,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum BoxFormat {
    #[default]
    Xyxy,
    Yxyx,
    Xywh,
    Cxcywh,
}

impl BoxFormat {
    fn corners(self, [a, b, c, d]: [f64; 4]) -> Corners {
        match self {
            Self::Xyxy => [a, b, c, d],
            Self::Yxyx => [b, a, d, c],
            Self::Xywh => [a, b, a + c, b + d],
            Self::Cxcywh => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
        }
    }
}

/// A box as the model gave it.
#[derive(Clone, Copy)]
struct Candidate {
    class: usize,
    score: f64,
    corners: Corners,
}

impl Candidate {
    /// A NaN among the numbers that it was read from becomes its score, so that it fails a check.
    fn or_nan(self, numbers: &[f64]) -> Self {
        let has_nan = numbers.iter().any(|number| number.is_nan());
        Self { score: if has_nan { f64::NAN } else { self.score }, ..self }
    }
}

pub struct Decoder<'a> {
    pub setting: Option<&'a Setting>,
    pub labels: Option<&'a Labels>,
    pub placement: Option<Placement>,
    /// mAP counts boxes of very low scores, which would otherwise only lengthen the report.
    pub keeps_faint_boxes: bool,
}

impl Decoder<'_> {
    /// Gives `None` for a model that is no detector.
    pub fn decode(&self, outputs: &[OutputTensor]) -> Result<Option<Detected>> {
        let named = match self.setting {
            Some(Setting::Search(false)) => return Ok(None),
            Some(Setting::Family(Family::Yolo)) => {
                let least_score = if self.keeps_faint_boxes { 0.001 } else { 0.05 };
                let classes = self.labels.map(|labels| labels.likeliest().len());
                let (output, candidates) = yolo::decode(outputs, classes, least_score)?;
                return Ok(Some(self.finish(candidates, vec![output.name.clone()])));
            }
            Some(Setting::Named(named)) => named.clone(),
            Some(Setting::Search(true)) => NamedOutputs::of_tflite(outputs).context(
                "the outputs are not those of TFLite's detection operator\n\
                 help: name them, as in detection = { boxes = \"…\", scores = \"…\", classes = \"…\" }",
            )?,
            None => match NamedOutputs::of_tflite(outputs) {
                Some(named) => named,
                None => return Ok(None),
            },
        };
        let candidates = named.candidates(outputs)?;
        let NamedOutputs { boxes, scores, logits, classes, count, .. } = named;
        let used = [Some(boxes), scores, logits, classes, count].into_iter().flatten();
        Ok(Some(self.finish(candidates, used.collect())))
    }

    fn finish(&self, mut candidates: Vec<Candidate>, outputs: Vec<String>) -> Detected {
        candidates.sort_by(|one, other| other.score.total_cmp(&one.score));
        // Boxes are in the tensor's pixels, or in fractions of its size. A few may overshoot.
        let is_small = |one: &&Candidate| one.corners.iter().all(|corner| corner.abs() < 4.0);
        // An empty slot is all zeros, and says nothing of that.
        let filled = candidates.iter().filter(|one| one.score > 0.0 && area(one.corners) > 0.0);
        let are_fractions = 2 * filled.clone().filter(is_small).count() > filled.count();
        let place = |corner: f64, axis: usize| match self.placement {
            Some(placement) if are_fractions => {
                placement.in_picture(corner * placement.tensor_size[axis] as f64, axis)
            }
            Some(placement) => placement.in_picture(corner, axis),
            None => corner,
        };
        let detections = candidates.iter().map(|&Candidate { class, score, corners }| Detection {
            label: self.labels.and_then(|labels| labels.likeliest().get(&class)).cloned(),
            index: class,
            score: Real(score),
            corners: std::array::from_fn(|at| Real(place(corners[at], at % 2))),
        });
        Detected { detections: detections.collect(), outputs }
    }
}

impl NamedOutputs {
    /// The operator gives boxes, classes, scores and a count. Converters rename and reorder them,
    /// so they are known by their shapes, and classes by being whole numbers.
    fn of_tflite(outputs: &[OutputTensor]) -> Option<Self> {
        let shaped = |shape: &[usize]| {
            outputs.iter().filter(|output| output.tensor.shape() == shape).collect_vec()
        };
        let boxes = outputs.iter().filter(|output| matches!(output.tensor.shape(), [1, _, 4]));
        let boxes = boxes.exactly_one().ok()?;
        let slots = boxes.tensor.shape()[1];
        let [count] = shaped(&[1])[..] else { return None };
        let [first, second] = shaped(&[1, slots])[..] else { return None };
        let used = whole_number(count.real(0)).filter(|&used| used <= slots)?;
        let has_classes = |output: &OutputTensor| {
            output.reals().take(used).all(|value| whole_number(value).is_some())
        };
        let has_scores = |output: &OutputTensor| {
            output.reals().take(used).all(|value| (0.0..=1.0).contains(&value))
        };
        let orders = [[first, second], [second, first]].into_iter();
        let mut fitting =
            orders.filter(|[classes, scores]| has_classes(classes) && has_scores(scores));
        let [classes, scores] = fitting.next()?;
        Some(Self {
            boxes: boxes.name.clone(),
            scores: Some(scores.name.clone()),
            logits: None,
            classes: Some(classes.name.clone()),
            count: Some(count.name.clone()),
            format: BoxFormat::Yxyx,
        })
    }

    fn candidates(&self, outputs: &[OutputTensor]) -> Result<Vec<Candidate>> {
        let values = |name: &String| find(outputs, name).map(|output| output.reals().collect_vec());
        let boxes = find(outputs, &self.boxes)?;
        let shape = boxes.tensor.shape();
        ensure!(
            matches!(shape, [1, _, 4] | [_, 4]),
            "`detection`: `{}` has the shape {shape:?}, not four numbers for each box of one picture",
            self.boxes
        );
        let slots = boxes.tensor.count() / 4;
        let Some(scores) = self.scores.as_ref().xor(self.logits.as_ref()) else {
            bail!("`detection` needs one of `scores` and `logits`");
        };
        let scores = by_box(find(outputs, scores)?, slots);
        let classes = self.classes.as_ref().map(values).transpose()?;
        let width = scores.len().checked_div(slots).unwrap_or(1);
        ensure!(
            width > 0
                && scores.len() == width * slots
                && classes.iter().all(|all| all.len() == slots),
            "`detection`: the scores or classes are not one row for each of the {slots} boxes"
        );
        let count = self.count.as_ref().map(values).transpose()?;
        let count = count.map_or(Some(slots), |count| whole_number(*count.first()?));
        let count = count.context("`detection`: the count is no whole number")?.min(slots);
        let mut candidates = Vec::new();
        for (slot, row) in scores.chunks(width).take(count).enumerate() {
            let (mut class, score) =
                if self.logits.is_some() { by_softmax(row) } else { greatest(row) };
            if let Some(classes) = &classes {
                // Some models mark an empty slot with the class −1.
                if classes[slot] == -1.0 {
                    continue;
                }
                class = whole_number(classes[slot])
                    .with_context(|| format!("`detection`: {} is no class", classes[slot]))?;
            }
            let corners = self.format.corners(std::array::from_fn(|at| boxes.real(4 * slot + at)));
            candidates.push(Candidate { class, score, corners }.or_nan(&corners));
        }
        Ok(candidates)
    }
}

/// The scores as a row for each box, although ONNX's suppression takes a row for each class.
fn by_box(scores: &OutputTensor, slots: usize) -> Vec<f64> {
    match *scores.tensor.shape() {
        [.., classes, last]
            if last == slots && classes != slots && scores.tensor.count() == classes * slots =>
        {
            let places = (0..slots).cartesian_product(0..classes);
            places.map(|(slot, class)| scores.real(class * slots + slot)).collect()
        }
        _ => scores.reals().collect(),
    }
}

fn find<'a>(outputs: &'a [OutputTensor], name: &str) -> Result<&'a OutputTensor> {
    outputs.iter().find(|output| output.name == name).with_context(|| {
        format!(
            "`detection` names `{name}`, which is no output of the model\nhelp: its outputs are `{}`",
            outputs.iter().map(|output| &output.name).join("`, `")
        )
    })
}

fn whole_number(value: f64) -> Option<usize> {
    (value >= 0.0 && value.fract() == 0.0).then_some(value as usize)
}

/// The best class and its score. Any NaN gives NaN, which fails a check.
fn greatest(scores: &[f64]) -> (usize, f64) {
    if scores.iter().any(|score| score.is_nan()) {
        return (0, f64::NAN);
    }
    let class = best(1, 0..scores.len(), |class| scores[class]).pop();
    class.map_or((0, f64::NAN), |class| (class, scores[class]))
}

/// The best class but the last, and its probability.
fn by_softmax(logits: &[f64]) -> (usize, f64) {
    let (class, logit) = greatest(&logits[..logits.len() - 1]);
    (class, logits.iter().map(|other| (other - logit).exp()).sum::<f64>().recip())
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
