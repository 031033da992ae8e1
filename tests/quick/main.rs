//! The quick tier, which `cargo quick` runs: the real binary, on workers that need only Python's
//! standard library. It installs nothing, and needs no backend.

mod devices;
mod doubts;
mod formats;
mod goldens;
mod processes;
mod released;
mod reports;
mod resume;
mod secrets;
mod shards;
mod snapshots;
mod spec;
#[path = "../support/mod.rs"]
mod support;
mod trackers;
mod verdicts;
mod warnings;
mod whole_data;
mod workers;

use std::path::Path;

const PYTHON_IMPORTS: &str = "";

fn python_packages() -> &'static Path {
    Path::new("")
}
