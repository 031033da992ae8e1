//! Which kind of detector a model is, and its boxes in the picture. Start at [`Detector`].

use anyhow::{Context, Result, bail};

use super::boxes::{self, Detected, Detection, Proposal, Proposals, area};
use super::{named, yolo};
use crate::input::conventions::{Conventions, DetrHead};
use crate::input::fitting::Placement;
use crate::input::labels::{Labels, Names};
use crate::task::infer::keys::detection::{BoxFormat, DetectionSetting, Family, NamedOutputs};
use crate::task::infer::output::tensor::OutputTensor;
use crate::text::word;
use crate::value::Real;

/// Past a picture's best so many boxes, those that are fainter than this are empty slots.
const ALWAYS_KEPT: usize = 300;
const FAINT: f64 = 0.001;

pub enum Detector {
    Yolo(yolo::Export),
    Named(NamedOutputs, Option<DetrHead>),
    /// The model is one if its outputs are those of TFLite's detection operator.
    Tflite {
        is_required: bool,
    },
}

impl Detector {
    /// Gives `None` for a model whose outputs are to stay tensors.
    ///
    /// Its files are asked only where boxes are wanted: by the setting, or by a truth of boxes.
    pub fn new(
        setting: Option<&DetectionSetting>,
        conventions: &Conventions,
        has_true_boxes: bool,
    ) -> Result<Option<Self>> {
        Ok(Some(match setting {
            Some(DetectionSetting::Switch(false)) => return Ok(None),
            None if !has_true_boxes => Self::Tflite { is_required: false },
            Some(DetectionSetting::Family(family)) => {
                let is_rtdetr = *family == Family::Rtdetr;
                Self::Yolo(yolo::Export::new(conventions.ultralytics()?, is_rtdetr)?)
            }
            Some(DetectionSetting::Named(outputs)) => Self::named(outputs.clone(), conventions)?,
            None | Some(DetectionSetting::Switch(true)) => {
                if let Some(model) = conventions.ultralytics()? {
                    Self::Yolo(yolo::Export::new(Some(model), false)?)
                } else if let Some(head) = conventions.detr()? {
                    let outputs = NamedOutputs {
                        boxes: "pred_boxes".into(),
                        logits: Some("logits".into()),
                        format: BoxFormat::Cxcywh,
                        ..NamedOutputs::default()
                    };
                    Self::Named(outputs, Some(head))
                } else {
                    Self::Tflite { is_required: setting.is_some() }
                }
            }
        }))
    }

    fn named(outputs: NamedOutputs, conventions: &Conventions) -> Result<Self> {
        if outputs.scores.is_some() == outputs.logits.is_some() {
            bail!("`detection` needs one of `scores` and `logits`");
        }
        if outputs.logits.is_none() {
            if outputs.activation.is_some() {
                bail!("`detection` has an `activation`, and no `logits` for it\nhelp: remove it");
            }
            return Ok(Self::Named(outputs, None));
        }
        let head = match (outputs.activation, conventions.detr()?) {
            (Some(activation), Some(own)) => DetrHead { activation, ..own },
            (Some(activation), None) => DetrHead { activation, most_boxes: None },
            (None, own) => own.context(
                "no config.json of a known DETR is beside the model, so nothing says how its \
                 logits become scores\n\
                 help: in `detection`, set activation = \"softmax\" if its last class is \
                 \"no object\", as for DETR and YOLOS; or \"sigmoid\", as for RT-DETR and most others",
            )?,
        };
        Ok(Self::Named(outputs, Some(head)))
    }

    /// How it is read, for the report.
    pub fn describe(&self) -> Option<String> {
        match self {
            Self::Yolo(export) => Some(format!("boxes of {}", export.name())),
            Self::Named(_, head) => head.map(|head| format!("boxes by {}", word(&head.activation))),
            Self::Tflite { .. } => None,
        }
    }

    /// Whether the model counts the categories of its data from 0, and does not give their ids.
    pub fn counts_categories(&self) -> bool {
        matches!(self, Self::Yolo(_))
    }

    /// mAP counts boxes of very low scores, which no other check can use.
    pub fn propose(
        &self,
        outputs: &[OutputTensor],
        labels: Option<&Labels>,
        is_for_map: bool,
    ) -> Result<Option<Proposals>> {
        match self {
            Self::Yolo(export) => {
                let classes = labels.map(|labels| labels.likeliest().len());
                let least_score = if is_for_map { FAINT } else { 0.05 };
                export.propose(outputs, classes, least_score).map(Some)
            }
            Self::Named(names, head) => named::propose(names, *head, outputs).map(Some),
            Self::Tflite { is_required } => match named::of_tflite(outputs) {
                Some(names) => named::propose(&names, None, outputs).map(Some),
                None if !is_required => Ok(None),
                None => bail!(
                    "neither the model's files nor its outputs say how to read its boxes\n\
                     help: name them, as in detection = {{ boxes = \"…\", scores = \"…\", classes = \"…\" }}"
                ),
            },
        }
    }

    /// The boxes that a score or a check can use, in the picture's pixels.
    pub fn place(
        &self,
        Proposals { mut boxes, outputs, .. }: Proposals,
        names: Option<&Names>,
        placement: Option<Placement>,
    ) -> Detected {
        boxes::sort(&mut boxes);
        let usable =
            boxes.iter().take_while(|own| own.score >= FAINT || own.score.is_nan()).count();
        boxes.truncate(usable.max(ALWAYS_KEPT));
        let are_fractions = are_fractions(&boxes);
        let place = |corner: f64, axis: usize| {
            let Some(placement) = placement else { return corner };
            // `transformers` takes fractions to be of the picture, without the padding of its mask.
            let [_, content] = placement.content;
            let unit = if are_fractions { content[axis] as f64 } else { 1.0 };
            let placed = placement.in_picture(corner * unit, axis);
            match self {
                Self::Yolo(_) => placed.clamp(0.0, placement.picture_size[axis] as f64),
                _ => placed,
            }
        };
        let detections = boxes.iter().map(|&Proposal { class, score, corners }| Detection {
            label: names.and_then(|names| names.get(&class)).cloned(),
            index: class,
            score: Real(score),
            corners: std::array::from_fn(|at| Real(place(corners[at], at % 2))),
        });
        Detected { detections: detections.collect(), outputs }
    }
}

/// Boxes are in the tensor's pixels, or in fractions of its size. A few may overshoot.
fn are_fractions(boxes: &[Proposal]) -> bool {
    let is_small = |one: &&Proposal| one.corners.iter().all(|corner| corner.abs() < 4.0);
    // An empty slot is all zeros, and says nothing of that.
    let filled = boxes.iter().filter(|one| one.score > 0.0 && area(one.corners) > 0.0);
    2 * filled.clone().filter(is_small).count() > filled.count()
}

/// The labels of a detector with so many classes, unless they would name the wrong ones.
///
/// They may lack a background at 0, or end with DETR's "no object".
pub fn fitting_names(labels: &Labels, classes: Option<usize>) -> Option<&Names> {
    let Some(classes) = classes else { return Some(labels.likeliest()) };
    let names = labels.likeliest();
    let (&last, name) = names.last_key_value()?;
    let is_no_object =
        ["object", "background", "n/a"].iter().any(|word| name.to_lowercase().contains(word));
    let fits = last + 1 == classes || (last == classes && names.contains_key(&0) && is_no_object);
    // Blank lines may stand for classes, but numbered ones are never counted anew.
    let with_blanks = if names.contains_key(&0) { labels.for_classes(classes) } else { None };
    with_blanks.or(fits.then_some(names))
}
