//! Parity of two language models that give their tokens.

mod decoding;
pub mod scored;
