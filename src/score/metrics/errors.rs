//! How far a regressor's numbers are from the true ones, in the truth's own unit.

use itertools::Itertools;

use super::{Definition, non_empty};
use crate::score::scores::weighted_sum;
use crate::score::{Sheet, Tally};
use crate::stats::mean;
use crate::value::{Better, Metric};

pub const RMSE: Definition =
    Definition { metric: error("rmse", "RMSE"), needs: NEEDS, tally: |sheet| tally(sheet, 2) };
pub const MAE: Definition =
    Definition { metric: error("mae", "MAE"), needs: NEEDS, tally: |sheet| tally(sheet, 1) };

const NEEDS: &str = "a model that gives one number, and a number for each item";

const fn error(name: &'static str, title: &'static str) -> Metric {
    Metric { better: Better::Lower, range: Metric::POSITIVE, ..Metric::quality(name, title) }
}

fn tally(sheet: &Sheet, power: i32) -> Option<Tally<'_>> {
    let rows = non_empty(&sheet.numbers)?;
    let size = |error: f64| error.abs().powi(power);
    let sizes = rows.iter().map(|row| size(row.answer - row.truth)).collect_vec();
    let usual = mean(&rows.iter().map(|row| row.truth).collect_vec());
    let of_guessing = mean(&rows.iter().map(|row| size(usual - row.truth)).collect_vec());
    let is_guessing = of_guessing > 0.0 && mean(&sizes) >= 0.999 * of_guessing;
    let merits = sizes.iter().map(|size| -size).collect();
    let tally = Tally::whole(merits, move |counts| {
        (weighted_sum(&sizes, counts) / sizes.len() as f64).powf(1.0 / f64::from(power))
    });
    let scale = tally.value();
    let message = "its error is no smaller than that of always guessing the mean: \
                   check the order of `columns`, their scale, and `truth`";
    Some(tally.with_trials(rows.len(), scale).guessing_if(is_guessing, message))
}
