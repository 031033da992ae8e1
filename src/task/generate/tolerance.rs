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
    /// where a server's text forks from another: by how many nats a side may prefer its own token
    #[schemars(range(min = 0, max = 2))]
    fork_gap: Option<f64>,
}

impl Tolerance {
    /// Takes each key from the first of `tables` that has it.
    pub fn merged(tables: &[Self]) -> Self {
        Self {
            logprobs: tables.iter().find_map(|table| table.logprobs),
            top1_agreement: tables.iter().find_map(|table| table.top1_agreement),
            logprob_difference: tables.iter().find_map(|table| table.logprob_difference),
            kl_divergence: tables.iter().find_map(|table| table.kl_divergence),
            fork_gap: tables.iter().find_map(|table| table.fork_gap),
        }
    }

    pub fn logprobs(self) -> f64 {
        self.logprobs.unwrap_or(0.001)
    }

    /// A server's rounding changes from call to call, so its golden has no such bound by default.
    pub fn written_logprobs(self) -> Option<f64> {
        self.logprobs
    }

    pub fn fork_gap(self) -> f64 {
        self.fork_gap.unwrap_or(0.5)
    }

    /// Without the key that only goldens read.
    pub fn for_parity(self) -> Self {
        Self { logprobs: None, ..self }
    }

    /// Without the keys that only parity reads.
    pub fn for_golden(self) -> Self {
        Self { logprobs: self.logprobs, fork_gap: self.fork_gap, ..Self::default() }
    }
}
