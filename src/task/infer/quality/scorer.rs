//! Chooses the metrics that suit a truth and a model's outputs. Start at [`Scorer`].

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::categories::Numbering;
use super::classes::{self, Classes};
use super::stated::Stated;
use super::{binary, precision, similarity, spearman};
use crate::quality::{Score, Scores};
use crate::task::infer::input::truth::answers::Answers;
use crate::task::infer::input::truth::coco::Coco;
use crate::task::infer::input::truth::read::Truth;
use crate::task::infer::metrics::TOP1;
use crate::task::infer::output::inference::Item;
use crate::task::infer::output::reader::Reader;
use crate::task::infer::output::tensor::OutputTensor;
use crate::task::infer::output::top::ClassRow;
use crate::value::Notice;

/// A truth, joined to the form of one model's outputs.
pub struct Scorer<'a> {
    reader: &'a Reader<'a>,
    method: Method<'a>,
}

enum Method<'a> {
    Classes(Classes),
    /// With the classes of its scores, if those can be read too.
    Stated(Stated, Option<Classes>),
    /// Each item's class, of two.
    Binary(Vec<Option<usize>>),
    Boxes(&'a Coco, Numbering),
    /// Each row's number is held against one score, or the likeness of its two items' vectors.
    Ranks(Vec<Option<f64>>),
}

impl<'a> Scorer<'a> {
    /// Fails if the truth does not suit outputs like `first`. Gives `None` if there is no truth.
    pub fn new(reader: &'a Reader, first: &Item) -> Result<Option<Self>> {
        let method = match (&reader.items.truth, &first.detections) {
            (None, _) => return Ok(None),
            (Some(Truth::Boxes(coco)), Some(_)) => {
                let classes = reader.detector_classes(first)?;
                let numbering = match &reader.labels {
                    Some(labels) => Numbering::by_name(coco, labels, classes)?,
                    None => Numbering::by_number(coco, classes, reader.counts_categories())?,
                };
                Method::Boxes(coco, numbering)
            }
            (Some(Truth::Boxes(_)), None) => {
                bail!(
                    "the truth has boxes, but none were found in the outputs\nhelp: set `detection`"
                )
            }
            (Some(Truth::Answers(_)), Some(_)) => {
                bail!("the model is a detector\nhelp: give its `truth` as COCO's JSON")
            }
            (Some(Truth::Answers(answers)), None) => Method::for_answers(answers, reader, first)?,
        };
        Ok(Some(Self { reader, method }))
    }

    /// Scores the outputs of every item.
    pub fn score(&self, items: &[Item], notices: &mut Vec<Notice>) -> Result<Scores> {
        match &self.method {
            Method::Classes(classes) => Ok(classes.score(items, notices)),
            Method::Stated(stated, classes) => {
                let by_label = stated.score(items, self.reader.blobs, notices)?;
                // Scores that are right exactly where the label is also give a top-5.
                let by_scores = classes.as_ref().map(|own| own.score(items, &mut Vec::new()));
                let hits =
                    |scores: &Scores| scores.merits.iter().map(|&own| own == 0.0).collect_vec();
                Ok(by_scores.filter(|own| hits(own) == hits(&by_label)).unwrap_or(by_label))
            }
            Method::Binary(truths) => self.score_binary(items, truths, notices),
            Method::Boxes(coco, numbering) => {
                numbering.check(coco, items, notices)?;
                precision::score(coco, numbering, items, self.reader.blobs, notices)
            }
            Method::Ranks(truths) => self.score_ranks(items, truths, notices),
        }
    }

    fn score_binary(
        &self,
        items: &[Item],
        truths: &[Option<usize>],
        notices: &mut Vec<Notice>,
    ) -> Result<Scores> {
        let scores: Vec<f64> = items.chunks(1).map(|item| self.prediction(item)).try_collect()?;
        let answers = binary::decide(&items[0].tensors[0].name, &scores);
        let rows = items.iter().zip(truths).zip(answers).filter_map(|((item, truth), answer)| {
            Some(classes::Row { name: &item.name, truth: (*truth)?, answers: vec![answer] })
        });
        Ok(classes::score(&rows.collect_vec(), 2, notices))
    }

    fn score_ranks(
        &self,
        items: &[Item],
        truths: &[Option<f64>],
        notices: &mut Vec<Notice>,
    ) -> Result<Scores> {
        let has_split_pairs = self.reader.items.feed.has_split_pairs();
        let mut rows = Vec::new();
        for (row, truth) in items.chunks(1 + usize::from(has_split_pairs)).zip(truths) {
            let Some(truth) = *truth else { continue };
            let name = row.iter().map(|item| &item.name).join(" and ");
            rows.push(spearman::Row { name, truth, predicted: self.prediction(row)? });
        }
        let mut scores = spearman::score(&rows, notices)?;
        // A truth of 0 and 1 is also two classes.
        if !has_split_pairs && rows.iter().all(|row| row.truth == 0.0 || row.truth == 1.0) {
            let predicted = rows.iter().map(|row| row.predicted).collect_vec();
            let answers = binary::decide(&items[0].tensors[0].name, &predicted);
            let hits = rows.iter().zip(answers).map(|(row, answer)| row.truth == answer as f64);
            scores.metrics.push((TOP1, Score::Hits(hits.collect())));
        }
        Ok(scores)
    }

    /// One item's score, or the likeness of two items' vectors.
    fn prediction(&self, row: &[Item]) -> Result<f64> {
        let blobs = self.reader.blobs;
        let value = match (row, self.reader.items.feed.sentences()) {
            ([one, other], Some(sentences)) => {
                similarity::of_pair([one, other], &sentences.rules, blobs)
            }
            _ => OutputTensor::of(&row[0].tensors[0], blobs)?
                .reals()
                .next()
                .context("it gave no score"),
        };
        let name = || row.iter().map(|item| &item.name).join(" and ");
        let value = value.with_context(name)?;
        if !value.is_finite() {
            bail!("{}: its score is {value}, so it cannot be ranked", name());
        }
        Ok(value)
    }
}

impl Method<'_> {
    fn for_answers(answers: &Answers, reader: &Reader, first: &Item) -> Result<Self> {
        if reader.items.feed.has_split_pairs() {
            return Ok(Self::Ranks(answers.numbers()?));
        }
        if let Some(stated) = Stated::new(answers, reader, first)? {
            return Ok(Self::Stated(stated, classes_of_row(answers, reader, first).ok()));
        }
        let labels = reader.labels.as_ref();
        if matches!(&first.tensors[..], [only] if only.shape.iter().all(|&size| size == 1)) {
            let labels =
                labels.filter(|own| reader.has_named_labels || own.for_classes(2).is_some());
            return match answers.numbers() {
                Ok(numbers) => Ok(Self::Ranks(numbers)),
                Err(error) if answers.distinct().len() > 2 => Err(error),
                Err(_) => binary::truths(answers, labels).map(Self::Binary),
            };
        }
        classes_of_row(answers, reader, first).map(Self::Classes)
    }
}

fn classes_of_row(answers: &Answers, reader: &Reader, first: &Item) -> Result<Classes> {
    let labels = reader.labels.as_ref();
    let row = ClassRow::find(&first.tensors, labels).filter(|_| !first.top.is_empty());
    let row = row.context(
        "there is a `truth`, but no output is one row of class scores\n\
             help: for a classifier, use a batch of one; \
             for embeddings, give `column` a pair and set `pooling`",
    )?;
    let rows = ClassRow::all(&first.tensors, labels);
    if row.names.is_none() && !rows.iter().map(|row| row.classes).all_equal() {
        let names = rows.iter().map(|row| &first.tensors[row.position].name).join("`, `");
        bail!(
            "each of `{names}` could hold the class scores\nhelp: set `labels`, whose count tells"
        );
    }
    Classes::new(answers, row, labels, reader.has_named_labels)
}
