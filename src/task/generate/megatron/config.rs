//! Reads which fields a test gates from its `model_config.yaml`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::files;

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct WireConfig {
    metrics: Option<Vec<String>>,
    inference_comparison: Option<IgnoredAny>,
}

/// The file's `METRICS`, of which there is at least one.
///
/// Its own tolerances are not read, so a file that has some is refused unless the user gave theirs.
pub fn gated_fields(path: &Path, has_tolerances: bool) -> Result<Vec<String>> {
    let name = path.display();
    let config: WireConfig = serde_norway::from_str(&files::read_text(path, 1 << 20)?)
        .with_context(|| format!("{name} is not a Megatron-LM test's model_config.yaml"))?;
    if config.inference_comparison.is_some() && !has_tolerances {
        bail!(
            "{name} sets `INFERENCE_COMPARISON`, which is not read\n\
             help: give its tolerances with --set, as in --set tolerance.logprobs=0.001"
        );
    }
    match config.metrics {
        Some(metrics) if !metrics.is_empty() => Ok(metrics),
        _ => bail!("{name} lists no `METRICS`, so nothing would be checked\nhelp: use --metrics"),
    }
}
