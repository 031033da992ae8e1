//! The speeds that every language model has.

use crate::value::Metric;

pub const TOKENS_PER_S: Metric = Metric::rate("tokens_per_s", "tokens/s");
pub const TOTAL_TOKENS_PER_S: Metric = Metric::rate("total_tokens_per_s", "tokens/s");
pub const FIRST_TOKEN: Metric = Metric::time("ttft_ms");
pub const PREFILL: Metric = Metric::rate("prefill_tokens_per_s", "tokens/s");
pub const DECODE: Metric = Metric::rate("decode_tokens_per_s", "tokens/s");
