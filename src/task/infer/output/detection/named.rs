//! A detector whose boxes, scores and classes are outputs of their own. Start at [`propose`].

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::boxes::{self, Proposal, Proposals, greatest, whole_number};
use crate::input::conventions::{Activation, DetrHead};
use crate::task::infer::keys::detection::{BoxFormat, NamedOutputs};
use crate::task::infer::output::tensor::OutputTensor;

/// The operator gives boxes, classes, scores and a count. Converters rename and reorder them,
/// so they are known by their shapes, and classes by being whole numbers.
pub fn of_tflite(outputs: &[OutputTensor]) -> Option<NamedOutputs> {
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
    let has_scores =
        |output: &OutputTensor| output.reals().take(used).all(|value| (0.0..=1.0).contains(&value));
    let orders = [[first, second], [second, first]].into_iter();
    let mut fitting = orders.filter(|[classes, scores]| has_classes(classes) && has_scores(scores));
    let [classes, scores] = fitting.next()?;
    Some(NamedOutputs {
        boxes: boxes.name.clone(),
        scores: Some(scores.name.clone()),
        classes: Some(classes.name.clone()),
        count: Some(count.name.clone()),
        format: BoxFormat::Yxyx,
        ..NamedOutputs::default()
    })
}

/// `head` is there if the model gives logits.
pub fn propose(
    names: &NamedOutputs,
    head: Option<DetrHead>,
    outputs: &[OutputTensor],
) -> Result<Proposals> {
    let values = |name: &String| find(outputs, name).map(|output| output.reals().collect_vec());
    let boxes = find(outputs, &names.boxes)?;
    let shape = boxes.tensor.shape();
    ensure!(
        matches!(shape, [1, _, 4] | [_, 4]),
        "`detection`: `{}` has the shape {shape:?}, not four numbers for each box of one picture",
        names.boxes
    );
    let slots = boxes.tensor.count() / 4;
    let scores = names.scores.as_ref().or(names.logits.as_ref()).context("it names no scores")?;
    let scores = by_box(find(outputs, scores)?, slots);
    let classes = names.classes.as_ref().map(values).transpose()?;
    let width = scores.len().checked_div(slots).unwrap_or(1);
    let activation = head.map(|head| head.activation);
    let own_classes = width.saturating_sub(usize::from(activation == Some(Activation::Softmax)));
    ensure!(
        own_classes > 0
            && scores.len() == width * slots
            && classes.iter().all(|all| all.len() == slots),
        "`detection`: the scores or classes are not one row for each of the {slots} boxes"
    );
    let count = names.count.as_ref().map(values).transpose()?;
    let count = count.map_or(Some(slots), |count| whole_number(*count.first()?));
    let count = count.context("`detection`: the count is no whole number")?.min(slots);
    let mut proposals = Vec::new();
    for (slot, row) in scores.chunks(width).take(count).enumerate() {
        let stated_class = match classes.as_ref().map(|classes| classes[slot]) {
            // Some models mark an empty slot with the class −1.
            Some(-1.0) => continue,
            Some(class) => Some(
                whole_number(class).with_context(|| format!("`detection`: {class} is no class"))?,
            ),
            None => None,
        };
        let corners = names.format.corners(std::array::from_fn(|at| boxes.real(4 * slot + at)));
        proposals.extend(scored_classes(row, activation).into_iter().map(|(class, score)| {
            Proposal { class: stated_class.unwrap_or(class), score, corners }.or_nan(&corners)
        }));
    }
    if let Some(DetrHead { activation: Activation::Sigmoid, most_boxes }) = head {
        boxes::sort(&mut proposals);
        proposals.truncate(most_boxes.unwrap_or(slots));
    }
    let used = [&names.scores, &names.logits, &names.classes, &names.count].into_iter().flatten();
    Ok(Proposals {
        boxes: proposals,
        outputs: [&names.boxes].into_iter().chain(used).cloned().collect(),
        classes: classes.is_none().then_some(own_classes),
    })
}

/// Each class for which one box counts, with its score.
fn scored_classes(row: &[f64], activation: Option<Activation>) -> Vec<(usize, f64)> {
    match activation {
        None => vec![greatest(row)],
        Some(Activation::Sigmoid) => {
            row.iter().map(|logit| (1.0 + (-logit).exp()).recip()).enumerate().collect()
        }
        Some(Activation::Softmax) => {
            let (class, logit) = greatest(&row[..row.len() - 1]);
            vec![(class, row.iter().map(|other| (other - logit).exp()).sum::<f64>().recip())]
        }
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
