//! Writes a report's files, without letting a lesser run replace a whole one's.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use crate::files::{self, Staged};
use crate::render::{self, Format};
use crate::report::Report;

/// Returns the paths that it wrote.
pub fn save(report: &Report, out: &Path, formats: &[Format]) -> Result<Vec<PathBuf>> {
    let name = files::file_name(&report.name);
    let stem = match (report.complete, report.verify) {
        (false, _) if holds_whole_run(out, &name, true) => format!("{name}.partial"),
        (true, true) if holds_whole_run(out, &name, false) => format!("{name}.verify"),
        _ => name,
    };
    let paths: Vec<PathBuf> =
        formats.iter().map(|format| out.join(format!("{stem}.{}", format.extension()))).collect();
    // All are on disk before any is replaced, so that a full disk leaves the old set whole.
    let staged = formats
        .iter()
        .zip(&paths)
        .map(|(&format, path)| Staged::new(path, render::render(report, format)?.as_bytes()));
    staged.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Staged::commit)?;
    Ok(paths)
}

/// Whether a report of this name is there, and is not known to be a lesser one.
fn holds_whole_run(out: &Path, name: &str, verify_counts: bool) -> bool {
    #[derive(Deserialize)]
    struct Kind {
        complete: bool,
        #[serde(default)]
        verify: bool,
    }
    let path = |format: &Format| out.join(format!("{name}.{}", format.extension()));
    match std::fs::read(path(&Format::Json))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Kind>(&bytes).ok())
    {
        Some(kind) => kind.complete && (verify_counts || !kind.verify),
        None => {
            <Format as clap::ValueEnum>::value_variants().iter().any(|format| path(format).exists())
        }
    }
}
