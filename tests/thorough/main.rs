//! The tier that `cargo thorough` runs. Like the quick one it needs only Python's standard library,
//! but it starts thousands of processes, and takes minutes.

mod accuracy;
mod answers;
mod base;
mod base_rules;
mod base_trees;
mod capacity;
mod choosing;
mod downloads;
mod faults;
mod files;
mod launchers;
mod limits;
mod megatron;
mod planted;
mod replacing;
mod sabotage;
mod saboteur;
#[path = "../support/server.rs"]
mod server;
mod serving;
mod serving_answers;
mod serving_faults;
mod shards_property;
mod stand_in;
#[path = "../support/mod.rs"]
mod support;
mod suspension;
mod turns;

use std::path::Path;

const PYTHON_IMPORTS: &str = "";

fn python_packages() -> &'static Path {
    Path::new("")
}
