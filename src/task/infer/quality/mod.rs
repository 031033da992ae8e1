//! Scores a model's outputs against an input's `truth`. Start at [`Scorer`].

mod classes;
mod coco;
mod precision;
mod spearman;
mod truth;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::feed::Origin;
use super::output::Item;
use super::reader::{OutputTensor, Reader};
use super::top::ClassRow;
use crate::quality::Scores;
use crate::value::{Metric, Notice, TensorDigest};
use classes::Classes;
use coco::Coco;
use truth::Answers;
pub use truth::Truth;

const TOP1: Metric = Metric::quality("top1", "top-1");
const TOP5: Metric = Metric::quality("top5", "top-5");
const MAP: Metric = Metric::quality("map", "mAP");
const MAP50: Metric = Metric::quality("map50", "mAP at IoU 0.5");
const SPEARMAN: Metric = Metric { range: [-1.0, 1.0], ..Metric::quality("spearman", "Spearman") };

pub const METRICS: &[Metric] = &[TOP1, TOP5, MAP, MAP50, SPEARMAN];

/// A truth, joined to the form of one model's outputs.
pub enum Scorer<'a> {
    Classes(Classes),
    Boxes(&'a Coco, coco::Categories),
    /// Each row's number is held against one score, or the cosine of its two items' vectors.
    Ranks {
        reader: &'a Reader<'a>,
        truths: Vec<Option<f64>>,
        has_split_pairs: bool,
    },
}

impl<'a> Scorer<'a> {
    /// Fails if the truth does not suit outputs like `first`. Gives `None` if there is no truth.
    pub fn new(reader: &'a Reader, first: &Item) -> Result<Option<Self>> {
        let labels = reader.labels.as_ref();
        let scorer = match (&reader.items.truth, &first.detections) {
            (None, _) => return Ok(None),
            (Some(Truth::Boxes(coco)), Some(_)) => {
                let setting = reader.items.feed.settings.detection.as_ref();
                Self::Boxes(coco, coco.categories(labels, setting)?)
            }
            (Some(Truth::Boxes(_)), None) => {
                bail!(
                    "the truth has boxes, but none were found in the outputs\nhelp: set `detection`"
                )
            }
            (Some(Truth::Answers(_)), Some(_)) => {
                bail!("the model is a detector\nhelp: give its `truth` as COCO's JSON")
            }
            (Some(Truth::Answers(answers)), None) => Self::for_answers(answers, reader, first)?,
        };
        Ok(Some(scorer))
    }

    fn for_answers(answers: &Answers, reader: &'a Reader, first: &Item) -> Result<Self> {
        let has_split_pairs =
            matches!(&reader.items.feed.origin, Origin::Text(text) if text.has_split_pairs);
        let gives_one_score =
            matches!(&first.tensors[..], [only] if only.shape.iter().all(|&size| size == 1));
        if has_split_pairs || gives_one_score {
            return Ok(Self::Ranks { reader, truths: answers.numbers()?, has_split_pairs });
        }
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
        Ok(Self::Classes(Classes::new(answers, row, labels)?))
    }

    /// Scores the outputs of every item.
    pub fn score(&self, items: &[Item], notices: &mut Vec<Notice>) -> Result<Scores> {
        match self {
            Self::Classes(classes) => Ok(classes.score(items, notices)),
            Self::Boxes(coco, categories) => Ok(precision::score(coco, categories, items, notices)),
            Self::Ranks { reader, truths, has_split_pairs } => {
                let mut rows = Vec::new();
                for (row, truth) in items.chunks(1 + usize::from(*has_split_pairs)).zip(truths) {
                    let Some(truth) = *truth else { continue };
                    let name = row.iter().map(|item| &item.name).join(" and ");
                    let predicted = prediction(row, reader).with_context(|| name.clone())?;
                    rows.push(spearman::Row { name, truth, predicted });
                }
                spearman::score(rows, notices)
            }
        }
    }
}

/// One item's score, or the cosine of two items' vectors.
fn prediction(row: &[Item], reader: &Reader) -> Result<f64> {
    let vectors: Vec<_> = row.iter().map(|item| vector(item, reader)).try_collect()?;
    let dot = |one: &[f64], other: &[f64]| one.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
    let value = match &vectors[..] {
        [one, other] => dot(one, other) / (dot(one, one) * dot(other, other)).sqrt(),
        _ => vectors[0][0],
    };
    if !value.is_finite() {
        bail!("its score is {value}, so it cannot be ranked");
    }
    Ok(value)
}

/// A model's own `sentence_embedding`, or else the output that was pooled, or else the first.
fn embedding(tensors: &[TensorDigest]) -> Result<&TensorDigest> {
    let named = |name: &str| tensors.iter().find(|tensor| tensor.name == name);
    if let Some(known) = named("sentence_embedding").or(named("last_hidden_state")) {
        return Ok(known);
    }
    match tensors.iter().filter(|tensor| tensor.pooled).at_most_one() {
        Ok(pooled) => pooled.or(tensors.first()).context("it has no output"),
        Err(several) => bail!(
            "each of `{}` could be the embedding\nhelp: name that output `last_hidden_state`",
            several.map(|tensor| &tensor.name).join("`, `")
        ),
    }
}

/// The first row of an item's embedding.
fn vector(item: &Item, reader: &Reader) -> Result<Vec<f64>> {
    let digest = embedding(&item.tensors)?;
    let width = digest.shape.last().copied().unwrap_or(1);
    if digest.shape.len() > 2 || digest.shape.contains(&0) {
        bail!("`{}` has the shape {:?}, which is not one vector", digest.name, digest.shape);
    }
    Ok(OutputTensor::of(digest, reader.blobs)?.reals().take(width).collect())
}
