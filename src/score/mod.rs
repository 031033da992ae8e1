//! How right a model is on items whose answers are known. Start at [`Sheet`] and [`Scores`].
//!
//! A task writes down what a model answered, and what was right. Each of the [`metrics`] makes a
//! [`Tally`] of that, and all else follows from the tally. Intervals here are over items, and say
//! how the figure would move on other data of the same kind.

mod figures;
pub mod keys;
pub mod metrics;
mod portion;
pub mod proportion;
mod resample;
mod scores;
pub mod sheet;

pub use figures::{Change, Changes, Qualities, Quality};
pub use portion::Portion;
pub use resample::FEWEST_ITEMS;
pub use scores::{Scores, Shown, Tally, weighted_sum};
pub use sheet::Sheet;

/// Follows a metric's name to name its change against the baseline.
pub const CHANGE_SUFFIX: &str = "_change";

#[cfg(test)]
mod tests;
