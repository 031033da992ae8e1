//! Two classes, and one output that says how likely the second is.

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::input::labels::Labels;
use crate::task::infer::input::truth::answers::Answers;

/// Whether each item is of the second class: by the labels, or else by the sorted folders, as Keras
/// and torchvision number them.
pub fn truths(answers: &Answers, labels: Option<&Labels>) -> Result<Vec<Option<usize>>> {
    let distinct = answers.distinct();
    let index = labels.and_then(|labels| Some(labels.index(labels.for_classes(2)?)));
    let mut classes = Vec::new();
    for (rank, answer) in distinct.iter().enumerate() {
        classes.push(match index.as_ref().map(|index| index.find(answer)) {
            Some(&[class]) => class,
            None if labels.is_none() && answers.are_folders && distinct.len() == 2 => rank,
            _ => bail!(
                "{}: {answer:?} is no number, and no label of two\n\
                 help: a model that gives one score is ranked against numbers, such as 3.5; \
                 for two classes, list them in `labels`, with the one that a high score means last",
                answers.source
            ),
        });
    }
    let class = |answer: &String| classes[distinct.partition_point(|other| *other < answer)];
    Ok(answers.answers.iter().map(|answer| answer.as_ref().map(class)).collect())
}

/// The class that each score means. Scores from 0 to 1 are probabilities, and any others logits.
pub fn decide(output_name: &str, scores: &[f64]) -> Vec<usize> {
    let are_logits = output_name.to_lowercase().contains("logit")
        || scores.iter().any(|score| !(0.0..=1.0).contains(score));
    let threshold = if are_logits { 0.0 } else { 0.5 };
    scores.iter().map(|&score| usize::from(score > threshold)).collect_vec()
}
