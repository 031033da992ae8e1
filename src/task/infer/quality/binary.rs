//! Two classes, and one output that says how likely the second is.

use anyhow::{Result, bail};

use crate::input::labels::Labels;
use crate::score::Sheet;
use crate::score::sheet::{Chances, Classified};
use crate::task::infer::input::truth::answers::Answers;
use crate::task::infer::output::map::threshold;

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

/// Adds each scored item's class and chances.
pub fn add(sheet: &mut Sheet, output_name: &str, scores: &[f64], truths: &[Option<usize>]) {
    let threshold = threshold(output_name, scores.iter().copied());
    for (&score, &truth) in scores.iter().zip(truths) {
        let Some(truth) = truth else { continue };
        let answer = threshold.map(|threshold| usize::from(score > threshold));
        sheet.classes.extend(answer.map(|answer| Classified { truth, answers: vec![answer] }));
        sheet.chances.push(Chances { truth, scores: vec![-score, score] });
    }
}
