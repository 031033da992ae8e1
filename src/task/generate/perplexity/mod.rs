//! Perplexity, over a text that is scored and not generated.

pub mod corpus;
pub mod pass;
