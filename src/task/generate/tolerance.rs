//! The tolerances of `generate`.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct Tolerance {
    /// how far each log-probability may be from its golden
    #[schemars(range(min = 0), extend("x-only" = "golden"))]
    logprobs: Option<f64>,
    /// parity of generation: the least share of steps at which both rank the same token first
    #[schemars(range(min = 0, max = 1), extend("x-only" = "parity"))]
    pub top1_agreement: Option<f64>,
    /// parity of generation: the most that the reference's tokens' log-probabilities differ, on average
    #[schemars(range(min = 0), extend("x-only" = "parity"))]
    pub logprob_difference: Option<f64>,
    /// parity of generation: the greatest mean KL divergence, in nats
    #[schemars(range(min = 0), extend("x-only" = "parity"))]
    pub kl_divergence: Option<f64>,
}

impl Tolerance {
    /// Takes each key from the first of `tables` that has it.
    pub fn merged(tables: &[Self]) -> Self {
        Self {
            logprobs: tables.iter().find_map(|table| table.logprobs),
            top1_agreement: tables.iter().find_map(|table| table.top1_agreement),
            logprob_difference: tables.iter().find_map(|table| table.logprob_difference),
            kl_divergence: tables.iter().find_map(|table| table.kl_divergence),
        }
    }

    pub fn logprobs(self) -> f64 {
        self.logprobs.unwrap_or(0.001)
    }
}
