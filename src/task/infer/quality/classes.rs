//! Which class each item is of, for a model that scores every class. Start at [`Classes`].

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use crate::input::labels::{LabelIndex, Labels, is_wordnet_id};
use crate::score::sheet::{Chances, Classified};
use crate::task::infer::input::truth::answers::Answers;
use crate::task::infer::output::inference::Item;
use crate::task::infer::output::tensor::OutputTensor;
use crate::task::infer::output::top::ClassRow;
use crate::value::Blobs;

pub struct Classes {
    /// The index of each item's true class.
    truths: Vec<Option<usize>>,
    pub count: usize,
    /// The place of the scores among the outputs.
    position: usize,
}

impl Classes {
    /// An answer is a name from the labels, or else an index. Labels that the spec does not name
    /// came with the model, and the truth may call its classes otherwise.
    pub fn new(
        answers: &Answers,
        row: ClassRow,
        labels: Option<&Labels>,
        has_named_labels: bool,
    ) -> Result<Self> {
        if let Some(labels) = labels.filter(|_| has_named_labels && row.names.is_none()) {
            bail!(
                "the model has {} classes and its labels file {} labels, so a truth cannot be trusted\n\
                 help: give the model's own labels, with any background class",
                row.classes,
                labels.likeliest().len()
            );
        }
        let names = labels.zip(row.names).map(|(labels, names)| labels.index(names));
        let distinct = answers.distinct();
        // Where the classes are called 1, 3 and 5, a 2 is none of them.
        let takes_indices =
            row.names.is_none_or(|names| names.values().any(|name| as_index(name).is_none()));
        let are_numbers = distinct.iter().all(|answer| as_index(answer).is_some());
        if answers.are_folders && are_numbers && names.is_none() {
            refuse_two_numberings(&distinct, row.classes)?;
        }
        if let (Some(labels), None, true) = (labels, &names, answers.are_folders && !are_numbers) {
            bail!(
                "the model has {} classes and its own files {} labels, so nothing says which folder \
                 is which class\nhelp: set `labels` to a file that lists them in the model's order",
                row.classes,
                labels.likeliest().len()
            );
        }
        // This is how torchvision's `ImageFolder` numbers classes, and so how most models learnt them.
        let are_in_order = answers.are_folders
            && distinct.len() == row.classes
            && (names.is_none() || (!has_named_labels && are_wordnet_ids(&distinct)));
        let mut indices = HashMap::new();
        for (rank, &answer) in distinct.iter().enumerate() {
            let index = if are_in_order {
                Ok(rank)
            } else {
                index_of(answer, row.classes, names.as_ref(), takes_indices)
            };
            indices.insert(answer, index.map_err(|cause| answers.refusal(answer, &cause))?);
        }
        let truths = answers.answers.iter().map(|answer| Some(indices[answer.as_ref()?]));
        Ok(Self::of_row(row, truths.collect()))
    }

    pub fn of_row(row: ClassRow, truths: Vec<Option<usize>>) -> Self {
        Self { truths, count: row.classes, position: row.position }
    }

    /// One for each item that has a truth.
    pub fn rows(&self, items: &[Item]) -> Result<Vec<Classified>> {
        let scored =
            items.iter().zip(&self.truths).filter_map(|(item, truth)| Some((item, (*truth)?)));
        let rows = scored.map(|(item, truth)| {
            ensure!(!item.top.is_empty(), "{}: it gave no row of class scores", item.name);
            Ok(Classified { truth, answers: item.top.iter().map(|class| class.index).collect() })
        });
        rows.collect()
    }

    /// Likewise. Scores that are no probabilities are taken for logits, if they `may_be_logits`.
    pub fn chances(
        &self,
        items: &[Item],
        blobs: &Blobs,
        may_be_logits: bool,
    ) -> Result<Vec<Chances>> {
        let mut rows = Vec::new();
        for (item, truth) in items.iter().zip(&self.truths) {
            let Some(truth) = *truth else { continue };
            let scores = item.tensors.get(self.position).map(|own| OutputTensor::of(own, blobs));
            let scores = scores.transpose()?.iter().flat_map(OutputTensor::reals).collect_vec();
            ensure!(
                scores.len() == self.count,
                "{}: it gave {} scores, not {}",
                item.name,
                scores.len(),
                self.count
            );
            rows.push(Chances { truth, scores });
        }
        if rows.iter().flat_map(|row| &row.scores).all(|score| (0.0..=1.0).contains(score)) {
            return Ok(rows);
        }
        for Chances { scores, .. } in &mut rows {
            let most = scores.iter().copied().fold(f64::MIN, f64::max);
            let sum: f64 = scores.iter().map(|score| (score - most).exp()).sum();
            scores.iter_mut().for_each(|score| *score = (*score - most).exp() / sum);
        }
        Ok(if may_be_logits { rows } else { Vec::new() })
    }
}

/// ImageNet's classes are in the order of these, whatever names a model has for them.
fn are_wordnet_ids(folders: &[&String]) -> bool {
    folders.iter().all(|folder| is_wordnet_id(folder))
}

/// A model that learnt from folders 0 to 11 has them as 0, 1, 10, 11, 2, …, and any other by value.
fn refuse_two_numberings(folders: &[&String], classes: usize) -> Result<()> {
    let sort_by_value = folders.is_sorted_by_key(|folder| as_index(folder));
    let are_padded = folders.iter().all(|folder| folder.len() >= (classes - 1).to_string().len());
    let is_complete = folders.len() == classes;
    if !sort_by_value || (!is_complete && classes > 10 && !are_padded) {
        bail!(
            "the folders have numbers for names, which a model may have learnt by value (0, 1, 2, …) \
             or sorted as text (0, 1, 10, …), as torchvision's `ImageFolder` does\n\
             help: set `labels` to a file that lists them in the model's order, one a line"
        );
    }
    Ok(())
}

/// The error ends a sentence that names the answer.
pub fn index_of(
    answer: &str,
    classes: usize,
    names: Option<&LabelIndex>,
    takes_indices: bool,
) -> Result<usize, String> {
    // A model's classes may be named by numbers, and pandas writes those with a `.0`.
    let named = names.map_or(&[][..], |names| match names.find(answer) {
        [] => names.find(answer.strip_suffix(".0").unwrap_or(answer)),
        found => found,
    });
    let index = if takes_indices { as_index(answer) } else { None };
    match (named, index) {
        (&[index], _) => Ok(index),
        (&[one, other, ..], _) => {
            Err(format!("which names both class {one} and class {other}\nhelp: give its index"))
        }
        (_, Some(index)) if index < classes => Ok(index),
        (_, Some(_)) => Err(format!(
            "but the model's classes run from 0 to {}\nhelp: count classes from 0",
            classes - 1
        )),
        _ if names.is_some() => Err(format!(
            "which is not among the labels\nhelp: give a name from the model's `labels`{}; \
             or set `labels` to a file that has the truth's names",
            if takes_indices { ", or an index" } else { "" }
        )),
        _ => Err("which is no index\nhelp: set `labels` to the model's class names".into()),
    }
}

/// pandas writes `3.0` in a column that has a gap.
fn as_index(answer: &str) -> Option<usize> {
    answer.strip_suffix(".0").unwrap_or(answer).parse().ok()
}
