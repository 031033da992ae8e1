//! The full tier: the real binary, on real runtimes, against Python's references.

mod accuracy;
mod assets;
mod compatibility;
mod conventions;
mod corpora;
mod detectors;
mod docs;
mod encoders;
mod explain;
mod families;
mod files;
mod first_minutes;
mod formats;
mod functions;
mod generate;
mod gguf;
mod hub;
mod inputs;
mod llama_server;
mod onnx;
mod own_settings;
mod parity;
mod perplexity;
mod preprocessing;
mod prompts;
mod python_package;
mod quality;
mod runs;
mod scikit_learn;
mod scores;
#[path = "../support/server.rs"]
mod server;
mod speech;
#[path = "../support/mod.rs"]
mod support;
mod tflite;
mod tokenize;
mod tutorial;
mod twins;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const PYTHON_IMPORTS: &str = "import numpy as np";

/// The packages of `requirements.txt`, installed once under `target/`.
fn python_packages() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let requirements = support::root("requirements.txt");
        let stamp = std::fs::read_to_string(&requirements).unwrap();
        support::install("python", &["-r", requirements.to_str().unwrap()], &stamp)
    });
    &FOLDER
}
