//! The quick tier, which `cargo quick` runs: the real binary, on workers that need only Python's
//! standard library. It installs nothing, and needs no backend.

mod accuracy;
mod answers;
mod base;
mod base_rules;
mod base_trees;
mod capacity;
mod choosing;
mod devices;
mod doubts;
mod downloads;
mod faults;
mod files;
mod formats;
mod goldens;
mod launchers;
mod limits;
mod megatron;
mod planted;
mod processes;
mod released;
mod replacing;
mod reports;
mod resume;
mod sabotage;
mod saboteur;
mod secrets;
#[path = "../support/server.rs"]
mod server;
mod serving;
mod serving_answers;
mod serving_faults;
mod shards;
mod shards_property;
mod snapshots;
mod spec;
mod stand_in;
#[path = "../support/mod.rs"]
mod support;
mod suspension;
mod turns;
mod verdicts;
mod warnings;
mod whole_data;
mod workers;

use std::path::Path;

const PYTHON_IMPORTS: &str = "";

fn python_packages() -> &'static Path {
    Path::new("")
}
