//! Writes down a model's outputs beside an input's `truth`, to be scored. Start at [`scorer::Scorer`].

mod binary;
mod categories;
mod classes;
mod functions;
mod masks;
mod method;
mod precision;
pub mod scorer;
mod search;
mod similarity;
mod stated;
