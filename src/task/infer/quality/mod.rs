//! Scores a model's outputs against an input's `truth`. Start at [`scorer::Scorer`].

mod binary;
mod categories;
mod classes;
mod precision;
pub mod scorer;
mod similarity;
mod spearman;
mod stated;
