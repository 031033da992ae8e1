//! The one output of a YOLO model, in the layout of any usual version. Start at [`decode`].

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{BoxFormat, Candidate, greatest, iou, whole_number};
use crate::task::infer::reader::OutputTensor;
use crate::text::short;

/// These two are Ultralytics' defaults.
const SUPPRESSING_IOU: f64 = 0.7;
const MOST_BOXES: usize = 300;

/// Returns the output that it read, and its boxes. `classes` is their number, if that is known.
pub fn decode(
    outputs: &[OutputTensor],
    classes: Option<usize>,
    least_score: f64,
) -> Result<(&OutputTensor, Vec<Candidate>)> {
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
    // From version 8 on, each box is a column, and has no score for being an object at all.
    let is_by_column = first < second && classes.is_none_or(|classes| second != classes + 5);
    let rows = if is_by_column {
        let column = |at| (0..first).map(|row| output.real(row * second + at)).collect_vec();
        (0..second).map(column).collect_vec()
    } else {
        output.reals().chunks(second).into_iter().map(Iterator::collect).collect_vec()
    };
    let is_final = rows.len() <= 1000
        && rows.iter().all(|row| row.len() == 6 && whole_number(row[5]).is_some());
    let has_objectness = !is_by_column && classes != Some(second - 4) && second > 5;
    if !is_final {
        check_scores(&rows, classes)?;
    }
    let read =
        |row: &[f64]| if is_final { final_box(row) } else { proposed_box(row, has_objectness) };
    let mut candidates = rows.iter().map(|row| read(row).or_nan(row)).collect_vec();
    candidates.retain(|candidate| candidate.score >= least_score || candidate.score.is_nan());
    if !is_final {
        candidates = suppress(candidates);
    }
    Ok((output, candidates))
}

/// A model of poses or masks has more numbers after its scores, which would pass for classes.
fn check_scores(rows: &[Vec<f64>], classes: Option<usize>) -> Result<()> {
    const HELP: &str = "help: for poses or masks, set `detection = false` to compare the tensors";
    let scores = rows[0].len() - 4;
    if let Some(classes) = classes.filter(|&classes| scores != classes && scores != classes + 1) {
        bail!("each YOLO box has {scores} scores, and there are {classes} labels\n{HELP}");
    }
    // Quantised scores may overshoot by a step.
    let mut all = rows.iter().flat_map(|row| &row[4..]);
    if let Some(stray) = all.find(|score| **score < -0.05 || **score > 1.05) {
        bail!("a YOLO box has {} among its scores, which run from 0 to 1\n{HELP}", short(*stray));
    }
    Ok(())
}

/// A model that needs no suppression, as from version 10 on, gives corners, a score and a class.
fn final_box(row: &[f64]) -> Candidate {
    Candidate { class: row[5] as usize, score: row[4], corners: [row[0], row[1], row[2], row[3]] }
}

fn proposed_box(row: &[f64], has_objectness: bool) -> Candidate {
    let (class, score) = greatest(&row[4 + usize::from(has_objectness)..]);
    let score = if has_objectness { score * row[4] } else { score };
    Candidate { class, score, corners: BoxFormat::Cxcywh.corners([row[0], row[1], row[2], row[3]]) }
}

/// Drops each box that overlaps a better one of its class.
fn suppress(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by(|one, other| other.score.total_cmp(&one.score));
    let mut kept: Vec<Candidate> = Vec::new();
    for candidate in candidates {
        let mut of_its_class = kept.iter().filter(|better| better.class == candidate.class);
        if !of_its_class.any(|better| iou(better.corners, candidate.corners) > SUPPRESSING_IOU) {
            kept.push(candidate);
        }
        if kept.len() == MOST_BOXES {
            break;
        }
    }
    kept
}
