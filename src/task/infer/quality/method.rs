//! How a truth and a model's outputs fit together. Start at [`Method`].

use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use regex::Regex;

use super::classes::Classes;
use super::stated::Stated;
use super::{binary, masks, search, similarity};
use crate::score::Sheet;
use crate::score::sheet::Pair;
use crate::task::infer::input::truth::answers::Answers;
use crate::task::infer::input::truth::masks::Masks;
use crate::task::infer::input::truth::queries::Queries;
use crate::task::infer::output::inference::Item;
use crate::task::infer::output::reader::Reader;
use crate::task::infer::output::top::ClassRow;

pub enum Method<'a> {
    Classes(Classes),
    Stated(Stated),
    /// Each item's class, of two.
    Binary(Vec<Option<usize>>),
    /// Each row's number is held against one score, or the likeness of its two items' vectors.
    Numbers(&'a [Option<f64>]),
    Transcripts(&'a Answers),
    Masks(&'a Masks),
    Queries(&'a Queries),
}

impl<'a> Method<'a> {
    pub fn for_answers(answers: &'a Answers, reader: &Reader, first: &Item) -> Result<Self> {
        if first.text.is_some() {
            return Ok(Self::Transcripts(answers));
        }
        if reader.items.feed.has_split_pairs() {
            return Ok(Self::Numbers(answers.numbers()?));
        }
        if let Some(stated) = Stated::new(answers, reader, first)? {
            return Ok(Self::Stated(stated));
        }
        let labels = reader.labels.as_ref();
        if matches!(&first.tensors[..], [only] if only.shape.iter().all(|&size| size == 1)) {
            let labels =
                labels.filter(|own| reader.has_named_labels || own.for_classes(2).is_some());
            return match answers.numbers() {
                Ok(numbers) => Ok(Self::Numbers(numbers)),
                Err(error) if answers.distinct().len() > 2 => Err(error),
                Err(_) => binary::truths(answers, labels).map(Self::Binary),
            };
        }
        classes_of_row(answers, reader, first).map(Self::Classes)
    }

    /// The metrics of an input that names none, as far as its sheet can give them.
    pub fn usual_metrics(&self, is_table: bool) -> &'static [&'static str] {
        match self {
            Self::Numbers(truths) if !is_table => {
                if are_two_classes(truths) {
                    &["spearman", "top1"]
                } else {
                    &["spearman"]
                }
            }
            Self::Numbers(truths) if !are_two_classes(truths) => &["rmse", "mae"],
            Self::Numbers(_) => &["auc", "top1", "f1"],
            Self::Transcripts(_) => &["wer", "cer"],
            Self::Masks(_) => &["miou", "pixel_accuracy"],
            Self::Queries(_) => &["ndcg10", "mrr10"],
            _ if is_table => &["top1", "f1", "auc"],
            _ => &["top1", "top5"],
        }
    }

    /// Adds each item that has a truth. Every class's score is read only if it `wants_chances`.
    pub fn fill(
        &self,
        sheet: &mut Sheet,
        items: &[Item],
        reader: &Reader,
        wants_chances: bool,
    ) -> Result<()> {
        let (feed, blobs) = (&reader.items.feed, reader.blobs);
        match self {
            Self::Classes(classes) => {
                (sheet.classes, sheet.class_count) = (classes.rows(items)?, Some(classes.count));
                if wants_chances {
                    sheet.chances = classes.chances(items, blobs, true)?;
                }
            }
            Self::Stated(stated) => stated.fill(sheet, items, reader, wants_chances)?,
            Self::Binary(truths) => {
                binary::add(sheet, &items[0].tensors[0].name, &numbers(items, reader)?, truths);
                sheet.class_count = Some(2);
            }
            Self::Numbers(truths) => {
                let answers = numbers(items, reader)?;
                let pairs = truths.iter().zip(&answers);
                sheet.numbers = pairs
                    .filter_map(|(&truth, &answer)| Some(Pair { truth: truth?, answer }))
                    .collect();
                if !feed.has_split_pairs() && are_two_classes(truths) {
                    let classes =
                        truths.iter().map(|own| own.map(|own| own as usize)).collect_vec();
                    binary::add(sheet, &items[0].tensors[0].name, &answers, &classes);
                }
            }
            Self::Transcripts(truths) => {
                let tidy = |text: &str| {
                    if reader.items.keys.normalize { normalised(text) } else { text.into() }
                };
                for (item, truth) in items.iter().zip(&truths.answers) {
                    let answer = item
                        .text
                        .as_ref()
                        .with_context(|| format!("{}: it gave no text", item.name))?;
                    sheet.texts.extend(
                        truth
                            .as_ref()
                            .map(|truth| Pair { truth: tidy(truth), answer: tidy(answer) }),
                    );
                }
            }
            Self::Masks(truths) => sheet.pixels = masks::count_all(truths, items, feed, blobs)?,
            Self::Queries(queries) => {
                let sentences = feed.sentences().context("it has no text")?;
                sheet.rankings = search::rankings(queries, items, sentences, blobs)?;
            }
        }
        Ok(())
    }
}

fn are_two_classes(truths: &[Option<f64>]) -> bool {
    truths.iter().flatten().all(|&truth| truth == 0.0 || truth == 1.0)
}

/// One for each row.
fn numbers(items: &[Item], reader: &Reader) -> Result<Vec<f64>> {
    let feed = &reader.items.feed;
    let rules = feed.sentences().map(|own| &own.rules);
    let rows = items.chunks(reader.items.row_size());
    rows.map(|row| similarity::of_row(row, rules, reader.blobs)).collect()
}

/// As `jiwer`'s `ToLowerCase` and `RemovePunctuation` leave it, with single spaces.
fn normalised(text: &str) -> String {
    static PUNCTUATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\p{P}").expect("the pattern is valid"));
    PUNCTUATION.replace_all(&text.to_lowercase(), "").split_whitespace().join(" ")
}

fn classes_of_row(answers: &Answers, reader: &Reader, first: &Item) -> Result<Classes> {
    let labels = reader.labels.as_ref();
    let row = ClassRow::find(&first.tensors, labels).filter(|_| !first.top.is_empty());
    let row = row.context(
        "there is a `truth`, but no output is one row of class scores\n\
             help: for a classifier, use a batch of one; \
             for embeddings, give `column` a pair and set `pooling`; \
             for speech, set `decode`; for anything else, give `score` a function",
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
