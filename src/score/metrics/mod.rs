//! The metrics. Each is a [`Definition`] in a file of its own, and one line in [`ALL`].

pub mod accuracy;
pub mod answers;
pub mod auc;
pub mod edits;
pub mod errors;
pub mod f1;
pub mod own;
pub mod pixels;
pub mod ranking;
pub mod spearman;

use super::{Sheet, Tally};
use crate::value::Metric;

pub struct Definition {
    pub metric: Metric,
    /// Ends the sentence "it needs …".
    pub needs: &'static str,
    /// Gives `None` if the sheet lacks that.
    pub tally: fn(&Sheet) -> Option<Tally<'_>>,
}

/// Those of `infer`. A report's first table shows the first of these that it has.
#[rustfmt::skip]
pub const ALL: &[&Definition] = &[
    &accuracy::TOP1,
    &accuracy::TOP5,
    &f1::F1,
    &auc::AUC,
    &errors::RMSE,
    &errors::MAE,
    &spearman::SPEARMAN,
    &edits::WER,
    &edits::CER,
    &pixels::MIOU,
    &pixels::PIXEL_ACCURACY,
    &ranking::NDCG10,
    &ranking::MRR10,
];

pub fn find(name: &str) -> Option<&'static Definition> {
    ALL.iter().copied().find(|definition| definition.metric.name == name)
}

fn non_empty<T>(rows: &[T]) -> Option<&[T]> {
    (!rows.is_empty()).then_some(rows)
}
