//! The answers of a classifier that states its class, as scikit-learn's do. Start at [`Stated`].
//!
//! The best score need not be that class: an SVM's scores are votes, or margins between pairs.

use std::collections::HashMap;

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::classes::{self, Classes};
use crate::input::labels::Labels;
use crate::score::Sheet;
use crate::score::sheet::Classified;
use crate::task::infer::input::truth::answers::Answers;
use crate::task::infer::output::inference::Item;
use crate::task::infer::output::reader::Reader;
use crate::task::infer::output::tensor::OutputTensor;
use crate::task::infer::output::top::ClassRow;
use crate::value::INDEXED_LABELS;

const OUTPUT_NAMES: [&str; 2] = ["label", "output_label"];

pub struct Stated {
    /// The label's place among the outputs.
    position: usize,
    /// What that output should be for each item.
    truths: Vec<Option<i64>>,
}

impl Stated {
    /// Gives `None` if no output is one label.
    pub fn new(answers: &Answers, reader: &Reader, first: &Item) -> Result<Option<Self>> {
        let position = first.tensors.iter().position(|output| {
            OUTPUT_NAMES.contains(&output.name.as_str())
                && output.dtype.integer_range().is_some()
                && output.shape.iter().all(|&size| size == 1)
        });
        let Some(position) = position else { return Ok(None) };
        let mut values = HashMap::new();
        for (rank, answer) in answers.distinct().into_iter().enumerate() {
            let rank = answers.are_folders.then_some(rank);
            let value = value_of(answer, rank, reader)?;
            values.insert(answer, value.map_err(|cause| answers.refusal(answer, &cause))?);
        }
        let truths = answers.answers.iter().map(|answer| Some(values[answer.as_ref()?]));
        Ok(Some(Self { position, truths: truths.collect() }))
    }

    /// Adds each item that has a truth.
    pub fn fill(
        &self,
        sheet: &mut Sheet,
        items: &[Item],
        reader: &Reader,
        wants_chances: bool,
    ) -> Result<()> {
        let mut stated = Vec::new();
        for item in items {
            let output = item.tensors.get(self.position).ok_or(anyhow!("it gave no label"))?;
            stated.push(OutputTensor::of(output, reader.blobs)?.real(0) as i64);
        }
        // Labels may be any integers, such as -1 and 1. Scores come in their order.
        let mut labels =
            self.truths.iter().flatten().chain(&stated).copied().unique().sorted().collect_vec();
        let row = ClassRow::find(&items[0].tensors, reader.labels.as_ref());
        if let Some(ClassRow { classes, .. }) = row
            && labels.iter().all(|label| (0..classes as i64).contains(label))
        {
            labels = (0..classes as i64).collect();
        }
        let number = |label: &i64| labels.partition_point(|other| other < label);
        let truths = self.truths.iter().map(|truth| truth.as_ref().map(number)).collect_vec();
        let rows = truths.iter().zip(&stated);
        sheet.classes = rows
            .filter_map(|(&truth, label)| {
                Some(Classified { truth: truth?, answers: vec![number(label)] })
            })
            .collect();
        sheet.class_count = Some(labels.len().max(2));

        let Some(row) = row.filter(|row| row.classes == labels.len()) else { return Ok(()) };
        let classes = Classes::of_row(row, truths);
        let by_scores = classes.rows(items)?;
        let pairs = by_scores.iter().zip(&sheet.classes);
        let agreeing = pairs.filter(|(own, stated)| own.answers[0] == stated.answers[0]).count();
        let all_agree = agreeing == by_scores.len();
        // Probabilities that were fitted afterwards, as an SVM's are, differ on a few close calls.
        if wants_chances && 5 * agreeing >= 4 * by_scores.len() {
            sheet.chances = classes.chances(items, reader.blobs, all_agree)?;
        }
        if all_agree {
            sheet.classes = by_scores;
        }
        Ok(())
    }
}

/// The label that the model gives for a true class, or else the end of a sentence that refuses it.
fn value_of(answer: &str, rank: Option<usize>, reader: &Reader) -> Result<Result<i64, String>> {
    let own = &reader.items.feed.homes.of_model;
    let by_name = |labels: &Labels| {
        let names = labels.likeliest();
        classes::index_of(answer, names.len(), Some(&labels.index(names)), false)
    };
    if own.0[0].metadata.contains_key(INDEXED_LABELS)
        && let Some(labels) = &reader.labels
    {
        return Ok(by_name(labels).map(|index| index as i64));
    }
    // The graph's own classes, where it lists them as integers.
    let listed: Option<Vec<i64>> = own
        .labels()?
        .and_then(|labels| labels.likeliest().values().map(|name| name.parse().ok()).collect());
    let index = match (integer(answer), &reader.labels, rank) {
        (Some(value), ..) if listed.as_ref().is_none_or(|all| all.contains(&value)) => {
            return Ok(Ok(value));
        }
        (Some(_), ..) => {
            let all = listed.iter().flatten().join(", ");
            return Ok(Err(format!("but the model's classes are {all}\nhelp: give one of those")));
        }
        (None, Some(labels), _) if reader.has_named_labels || listed.is_none() => by_name(labels),
        (None, _, Some(rank)) => Ok(rank),
        (None, ..) => {
            Err("which is no number\nhelp: set `labels` to the model's class names".into())
        }
    };
    Ok(index.and_then(|index| match &listed {
        Some(all) => {
            all.get(index).copied().ok_or(format!("but the model has {} classes", all.len()))
        }
        None => Ok(index as i64),
    }))
}

/// pandas writes `3.0` in a column that has a gap, and a converter makes 1 of `True`.
fn integer(answer: &str) -> Option<i64> {
    let as_switch = answer.to_lowercase().parse::<bool>().ok().map(i64::from);
    as_switch.or(answer.strip_suffix(".0").unwrap_or(answer).parse().ok())
}
