//! Decodes users' input files.

pub mod corpus;
pub mod image;
pub mod labels;
