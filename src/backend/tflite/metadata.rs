//! What an exporter has appended to a `.tflite` file, as a zip archive.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::Value;
use zip::ZipArchive;

use crate::value::axis_text;

const MAX_BYTES: u64 = 16 << 20;

/// The entries of Ultralytics' `metadata.json`, each as text. Most files have none.
pub fn read(model: &Path) -> Result<IndexMap<String, String>> {
    let Ok(mut archive) = ZipArchive::new(File::open(model)?) else { return Ok(IndexMap::new()) };
    let Ok(member) = archive.by_name("metadata.json") else { return Ok(IndexMap::new()) };
    let entries: IndexMap<String, Value> = serde_json::from_reader(member.take(MAX_BYTES))
        .with_context(|| format!("the metadata.json in {} is damaged", model.display()))?;
    Ok(entries.into_iter().map(|(key, value)| (key, axis_text(&value))).collect())
}
