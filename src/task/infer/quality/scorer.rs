//! Scores a model's outputs by the metrics that an input names, or that suit it. Start at [`Scorer`].

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::categories::Numbering;
use super::method::Method;
use super::{functions, masks, precision, similarity};
use crate::score::keys::ScoreKey;
use crate::score::metrics::{self, Definition};
use crate::score::{Portion, Scores, Sheet};
use crate::task::functions::Asker;
use crate::task::infer::input::truth::coco::Coco;
use crate::task::infer::input::truth::read::Truth;
use crate::task::infer::output::inference::{Inference, Item};
use crate::task::infer::output::reader::Reader;
use crate::text::short;
use crate::value::{DoubtName, Notice, Output};

/// Kernels that round differently from call to call move a sample's quality by less than this.
const QUALITY_ROUNDING: f64 = 0.005;

/// A truth, joined to the form of one model's outputs.
pub struct Scorer<'a> {
    reader: &'a Reader<'a>,
    way: Way<'a>,
}

enum Way<'a> {
    Sheet(Method<'a>),
    /// Only the user's functions, which take any output and any truth.
    Functions,
    /// Average precision is no sum over pictures.
    Boxes(&'a Coco, Numbering),
}

impl<'a> Scorer<'a> {
    /// Fails if the truth does not suit outputs like `first`. Gives `None` if nothing is scored.
    pub fn new(reader: &'a Reader, first: &Item) -> Result<Option<Self>> {
        let items = reader.items;
        let has_functions = items.keys.functions().next().is_some();
        let spans_items = matches!(items.truth, Some(Truth::Boxes(_) | Truth::Queries(_)));
        if has_functions
            && (spans_items || items.feed.has_split_pairs() || first.detections.is_some())
        {
            bail!(
                "a function under `score` takes one item's outputs and its truth, \
                 and here there are boxes, queries or pairs of vectors\nhelp: name metrics of runner's own"
            );
        }
        let names = named(reader);
        if let Some(name) =
            names.iter().find(|name| metrics::find(name).is_some() == first.detections.is_some())
        {
            bail!(
                "`{name}` does not suit this model\nhelp: a detector has `map` and `map50`, and no other model does"
            );
        }
        let way = match (&items.truth, &first.detections) {
            _ if has_functions && names.is_empty() => Way::Functions,
            (None, _) => return Ok(None),
            (Some(Truth::Boxes(coco)), Some(_)) => {
                let classes = reader.detector_classes(first)?;
                let numbering = match &reader.labels {
                    Some(labels) => Numbering::by_name(coco, labels, classes)?,
                    None => Numbering::by_number(coco, classes, reader.counts_categories())?,
                };
                Way::Boxes(coco, numbering)
            }
            (Some(Truth::Boxes(_)), None) => {
                bail!(
                    "the truth has boxes, but none were found in the outputs\nhelp: set `detection`"
                )
            }
            (Some(_), Some(_)) => {
                bail!("the model is a detector\nhelp: give its `truth` as COCO's JSON")
            }
            (Some(Truth::Answers(answers)), None) => {
                Way::Sheet(Method::for_answers(answers, reader, first)?)
            }
            (Some(Truth::Masks(truths)), None) => {
                masks::class_map(first, &items.feed, reader.blobs)?;
                Way::Sheet(Method::Masks(truths))
            }
            (Some(Truth::Queries(queries)), None) => {
                if let Some(sentences) =
                    items.feed.sentences().filter(|_| !queries.documents.is_empty())
                {
                    similarity::vector(first, &sentences.rules, reader.blobs)?;
                }
                Way::Sheet(Method::Queries(queries))
            }
        };
        Ok(Some(Self { reader, way }))
    }

    /// The quality is that of a cell's first output, so its others must score about the same.
    pub fn score_all(
        &self,
        outputs: &[Output],
        portion: Portion,
        asker: Asker,
        notices: &mut Vec<Notice>,
    ) -> Result<Scores> {
        let score = |output: &Output, notices: &mut Vec<Notice>| {
            let items = output.get::<Inference>()?.all_items();
            self.score(&self.with_stand_ins(items, portion), portion, asker, notices)
        };
        let first = score(&outputs[0], notices)?;
        // The outputs differ only in the sample, which stands for all the items.
        let items = self.reader.items;
        let rounding = QUALITY_ROUNDING * items.sample.len() as f64 / items.feed.count() as f64;
        for output in &outputs[1..] {
            let other = score(output, &mut Vec::new())?;
            let moved =
                first.values().zip(other.values()).find(|((metric, expected), (_, actual))| {
                    let unit = if metric.range[1].is_finite() { 1.0 } else { expected.abs() };
                    (actual - expected).abs() > rounding * unit
                });
            if let Some(((metric, expected), (_, actual))) = moved {
                let message = format!(
                    "its `{}` is {} by one call's outputs, and {} by another's; \
                     look for randomness in the model, or for state that a call leaves behind",
                    metric.name,
                    short(expected),
                    short(actual)
                );
                notices.push(DoubtName::UnstableQuality.because(message).into());
                break;
            }
        }
        Ok(first)
    }

    /// A sheet is filled in by the items' places, so those outside the portion get a stand-in,
    /// whose row is then dropped.
    fn with_stand_ins<'b>(&self, items: Cow<'b, [Item]>, portion: Portion) -> Cow<'b, [Item]> {
        if portion == Portion::All {
            return items;
        }
        let all = self.reader.items;
        let mut whole = items.iter().cycle().take(all.feed.count()).cloned().collect_vec();
        for (index, item) in all.in_portion(portion).into_iter().zip(items.iter()) {
            whole[index] = item.clone();
        }
        whole.into()
    }

    fn score(
        &self,
        items: &[Item],
        portion: Portion,
        asker: Asker,
        notices: &mut Vec<Notice>,
    ) -> Result<Scores> {
        let reader = self.reader;
        let (mut rows, mut sheet) = self.blank_sheet(items);
        let mut wanted = Vec::new();
        match &self.way {
            Way::Boxes(coco, numbering) => {
                let pictures = coco.pictures.iter().filter(|picture| portion.has(picture.item));
                let coco = &Coco {
                    pictures: pictures.cloned().collect(),
                    categories: coco.categories.clone(),
                };
                numbering.check(coco, items, notices)?;
                return precision::score(coco, numbering, items, reader.blobs, notices);
            }
            Way::Sheet(method) => wanted = self.fill(method, &mut sheet, items)?,
            Way::Functions => {}
        }
        if portion != Portion::All {
            sheet = sheet.part(&rows.iter().positions(|&row| portion.has(row)).collect_vec());
            rows.retain(|&row| portion.has(row));
        }
        for function in reader.items.keys.functions() {
            sheet.own.push(functions::apply(function, &rows, items, reader, asker)?);
        }
        let mut scores = sheet.score(&wanted, notices)?;
        scores.fingerprint = self.fingerprint();
        Ok(scores)
    }

    /// Fills in the sheet, and returns the metrics to take from it.
    fn fill(
        &self,
        method: &Method,
        sheet: &mut Sheet,
        items: &[Item],
    ) -> Result<Vec<&'static Definition>> {
        let keys = &self.reader.items.keys;
        let names = match keys.score {
            Some(_) => named(self.reader),
            None => method.usual_metrics(keys.table.is_some()).into(),
        };
        method.fill(sheet, items, self.reader, names.contains(&"auc"))?;
        if keys.normalize && sheet.texts.is_empty() {
            bail!("`normalize` is for transcripts, and the model gives no text\nhelp: remove it");
        }
        let is_defined =
            |own: &Definition| (own.tally)(sheet).is_some_and(|own| own.value().is_finite());
        let all = names.into_iter().filter_map(metrics::find).enumerate();
        let wanted = all.filter(|&(at, own)| at == 0 || keys.score.is_some() || is_defined(own));
        Ok(wanted.map(|(_, own)| own).collect())
    }

    /// The rows that are scored, and a sheet that has only their names and slices.
    fn blank_sheet(&self, items: &[Item]) -> (Vec<usize>, Sheet) {
        let mut sheet = Sheet::default();
        let rows = match &self.reader.items.truth {
            Some(Truth::Queries(all)) => {
                sheet.names = all.queries.iter().map(|query| query.name.clone()).collect();
                sheet.slices = all.queries.iter().filter_map(|query| query.slice.clone()).collect();
                return ((0..all.queries.len()).collect(), sheet);
            }
            Some(Truth::Answers(own)) => {
                let rows = own.answers.iter().positions(Option::is_some).collect_vec();
                sheet.slices =
                    rows.iter().filter_map(|&row| own.slices.get(row).cloned()).collect();
                rows
            }
            Some(Truth::Masks(own)) => own.files.iter().positions(Option::is_some).collect(),
            Some(Truth::Boxes(_)) | None => (0..items.len()).collect(),
        };
        let size = self.reader.items.row_size();
        let name =
            |&row: &usize| items[row * size..][..size].iter().map(|item| &item.name).join(" and ");
        sheet.names = rows.iter().map(name).collect();
        (rows, sheet)
    }

    /// Of the keys that change a figure while every answer and every file of data stays the same.
    fn fingerprint(&self) -> u64 {
        let items = self.reader.items;
        let candidates = match &items.truth {
            Some(Truth::Queries(all)) => all.candidates,
            _ => 0,
        };
        let keys = &items.keys;
        let functions = keys.functions().map(|own| own.file_and_name().1).collect_vec();
        let scoring = (
            candidates,
            keys.normalize,
            keys.ignore_index,
            keys.truth_column(),
            &keys.by,
            functions,
        );
        BuildHasherDefault::<DefaultHasher>::new().hash_one(scoring)
    }
}

/// Those of the input's `score` that are no functions.
fn named<'a>(reader: &'a Reader) -> Vec<&'a str> {
    let entries = reader.items.keys.score.iter().flatten();
    entries
        .filter_map(
            |entry| if let ScoreKey::Named(name) = entry { Some(name.as_str()) } else { None },
        )
        .collect()
}
