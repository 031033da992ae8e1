//! The one output of a YOLO, or of Ultralytics' RT-DETR, in any usual layout. Start at [`Export`].

use anyhow::{Result, bail};
use itertools::Itertools;

use super::boxes::{self, Proposal, Proposals, greatest, iou, whole_number};
use crate::input::conventions::Ultralytics;
use crate::task::infer::keys::detection::BoxFormat;
use crate::task::infer::output::tensor::OutputTensor;
use crate::text::short;

/// These three are the defaults of Ultralytics' validator.
const SUPPRESSING_IOU: f64 = 0.7;
const MOST_BOXES: usize = 300;
const MOST_BEFORE_SUPPRESSION: usize = 30_000;

const NOT_BOXES: &str =
    "help: for turned boxes, poses or masks, set `detection = false` to compare the tensors";

/// What is known of a model before its output is seen.
pub struct Export {
    is_rtdetr: bool,
    /// Whether Ultralytics wrote it, and so it is of version 8 or later.
    has_metadata: bool,
    /// Whether its metadata says that its boxes need no suppression.
    is_known_final: bool,
}

impl Export {
    pub fn new(model: Option<Ultralytics>, is_rtdetr: bool) -> Result<Self> {
        let Some(model) = model else {
            return Ok(Self { is_rtdetr, has_metadata: false, is_known_final: false });
        };
        if model.task != "detect" {
            bail!(
                "the model's metadata has the task {:?}, not \"detect\"\n{NOT_BOXES}",
                model.task
            );
        }
        let is_rtdetr = is_rtdetr || model.is_rtdetr;
        Ok(Self {
            is_rtdetr,
            has_metadata: true,
            is_known_final: model.gives_final_boxes && !is_rtdetr,
        })
    }

    pub fn name(&self) -> &'static str {
        if self.is_rtdetr { "Ultralytics' RT-DETR" } else { "YOLO" }
    }

    /// `classes` is the number of labels, if there are any.
    pub fn propose(
        &self,
        outputs: &[OutputTensor],
        classes: Option<usize>,
        least_score: f64,
    ) -> Result<Proposals> {
        let found = outputs.iter().find_map(|output| match *output.tensor.shape() {
            [1, first, second] if first.min(second) > 4 => Some((output, [first, second])),
            _ => None,
        });
        let Some((output, [first, second])) = found else {
            bail!(
                "`detection` is \"yolo\", but no output has a shape such as [1, 84, 8400]\n\
                 help: name the outputs, as in detection = {{ boxes = \"…\", scores = \"…\" }}"
            );
        };
        // The limit is a float32 in Ultralytics, and a score that equals it does not count.
        let least_score = f64::from(least_score as f32);
        let values = output.reals().collect_vec();
        let rows = values.chunks(second);
        let looks_final =
            || first <= 1000 && rows.clone().all(|row| whole_number(row[5]).is_some());
        let is_final = second == 6 && (self.is_known_final || looks_final());
        let (mut boxes, classes) = if is_final {
            (self.final_boxes(rows, least_score)?, None)
        } else if self.is_rtdetr {
            check_scores(rows.clone().flat_map(|row| &row[4..]), second - 4, classes)?;
            (rows.map(best_class).collect(), Some(second - 4))
        } else {
            let (rows, width) = self.rows_of_scores(values, [first, second], classes);
            let scores = rows.chunks(width).flat_map(|row| &row[4..]);
            check_scores(scores, width - 4, classes)?;
            (suppress(every_class(rows.chunks(width), least_score)), Some(width - 4))
        };
        boxes.retain(|own| own.score > least_score || own.score.is_nan());
        Ok(Proposals { boxes, outputs: vec![output.name.clone()], classes })
    }

    /// A model that needs no suppression gives a box, a score and a class in each row.
    fn final_boxes<'a>(
        &self,
        rows: impl Iterator<Item = &'a [f64]>,
        least_score: f64,
    ) -> Result<Vec<Proposal>> {
        let format = if self.is_rtdetr { BoxFormat::Cxcywh } else { BoxFormat::Xyxy };
        let boxes = rows.map(|row| {
            let corners = format.corners([row[0], row[1], row[2], row[3]]);
            Proposal { class: row[5].round() as usize, score: row[4], corners }.or_nan(row)
        });
        let boxes = boxes.collect_vec();
        let is_inside_out = |own: &&Proposal| {
            let [left, top, right, bottom] = own.corners;
            right < left || bottom < top
        };
        let counted = boxes.iter().filter(|own| own.score > least_score);
        if !self.has_metadata && 4 * counted.clone().filter(is_inside_out).count() > counted.count()
        {
            bail!(
                "many of the boxes end before they start, so they are no YOLO's corners\n\
                 help: for Ultralytics' RT-DETR, set `detection = \"rtdetr\"`"
            );
        }
        Ok(boxes)
    }

    /// Each box as a row of four numbers and a score for each class, and the length of a row.
    fn rows_of_scores(
        &self,
        values: Vec<f64>,
        [first, second]: [usize; 2],
        classes: Option<usize>,
    ) -> (Vec<f64>, usize) {
        // From version 8 on, each box is a column, and has no score for being an object at all.
        let is_by_column = self.has_metadata
            || (first < second && classes.is_none_or(|classes| second != classes + 5));
        if is_by_column {
            let places = (0..second).cartesian_product(0..first);
            return (places.map(|(column, row)| values[row * second + column]).collect(), first);
        }
        if classes == Some(second - 4) || second == 5 {
            return (values, second);
        }
        let rows = values.chunks(second).flat_map(|row| {
            row[..4].iter().copied().chain(row[5..].iter().map(|score| score * row[4]))
        });
        (rows.collect(), second - 1)
    }
}

/// A model of turned boxes, poses or masks has more numbers after its scores, which would pass for
/// classes.
fn check_scores<'a>(
    mut scores: impl Iterator<Item = &'a f64>,
    count: usize,
    classes: Option<usize>,
) -> Result<()> {
    if let Some(classes) = classes.filter(|&classes| count != classes) {
        bail!("each YOLO box has {count} scores, and there are {classes} labels\n{NOT_BOXES}");
    }
    // Quantised scores may overshoot by a step.
    if let Some(stray) = scores.find(|score| **score < -0.05 || **score > 1.05) {
        bail!(
            "a YOLO box has {} among its scores, which run from 0 to 1\n{NOT_BOXES}",
            short(*stray)
        );
    }
    Ok(())
}

fn best_class(row: &[f64]) -> Proposal {
    let (class, score) = greatest(&row[4..]);
    let corners = BoxFormat::Cxcywh.corners([row[0], row[1], row[2], row[3]]);
    Proposal { class, score, corners }.or_nan(row)
}

/// A box counts for each class whose score is high enough, as when Ultralytics validates.
fn every_class<'a>(rows: impl Iterator<Item = &'a [f64]>, least_score: f64) -> Vec<Proposal> {
    let mut boxes = Vec::new();
    for row in rows {
        if row.iter().any(|number| number.is_nan()) {
            return vec![best_class(row)];
        }
        let corners = BoxFormat::Cxcywh.corners([row[0], row[1], row[2], row[3]]);
        let classes = row[4..].iter().enumerate().filter(|(_, score)| **score > least_score);
        boxes.extend(classes.map(|(class, &score)| Proposal { class, score, corners }));
    }
    boxes
}

/// Drops each box that overlaps a better one of its class.
fn suppress(mut boxes: Vec<Proposal>) -> Vec<Proposal> {
    boxes::sort(&mut boxes);
    let mut kept: Vec<Proposal> = Vec::new();
    for own in boxes.into_iter().take(MOST_BEFORE_SUPPRESSION) {
        let mut of_its_class = kept.iter().filter(|better| better.class == own.class);
        if !of_its_class.any(|better| iou(better.corners, own.corners) > SUPPRESSING_IOU) {
            kept.push(own);
        }
        if kept.len() == MOST_BOXES {
            break;
        }
    }
    kept
}
