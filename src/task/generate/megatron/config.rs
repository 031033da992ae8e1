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
pub fn gated_fields(path: &Path, warnings: &mut Vec<String>) -> Result<Vec<String>> {
    let name = path.display();
    let config: WireConfig = serde_norway::from_str(&files::read_text(path, 1 << 20)?)
        .with_context(|| format!("{name} is not a Megatron-LM test's model_config.yaml"))?;
    if config.inference_comparison.is_some() {
        warnings.push("`INFERENCE_COMPARISON` is not read: give its tolerances with --set".into());
    }
    match config.metrics {
        Some(metrics) if !metrics.is_empty() => Ok(metrics),
        _ => bail!("{name} lists no `METRICS`, so nothing would be checked\nhelp: use --metrics"),
    }
}
