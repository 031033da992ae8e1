//! Whether two outputs agree, for parity and goldens. Start at [`rules::Rules`].

mod agreement;
mod boxes;
pub mod golden;
mod output_pairs;
pub mod rules;
pub mod tolerance;

#[cfg(test)]
mod tests;
