//! Decodes users' input files.

pub mod image;
pub mod labels;
