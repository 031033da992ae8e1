//! The files and the metadata that one model came with.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;

use crate::files;

/// The folders in which repositories keep exports, below the files that describe them.
const EXPORT_FOLDERS: [&str; 4] = ["onnx", "tflite", "litert", "openvino"];

#[derive(Clone, Debug, Default)]
pub struct Home {
    /// Each file under its name within the model's folder, the nearest first.
    pub files: Vec<(String, PathBuf)>,
    /// What the model's own file holds beside its graph.
    pub metadata: IndexMap<String, String>,
}

impl Home {
    pub fn file(&self, name: &str) -> Option<&Path> {
        let mut files = self.files.iter();
        let found = files.find(|(own, _)| own.trim_start_matches("../") == name);
        found.map(|(_, path)| path.as_path())
    }

    pub fn json(&self, name: &str) -> Result<Option<Value>> {
        self.file(name).map(files::read_json).transpose()
    }
}

/// The ways from a model's folder, which has this name, to those that may describe it.
pub fn nearby_folders(folder_name: &str) -> &'static [&'static str] {
    if EXPORT_FOLDERS.contains(&folder_name) { &["", "../"] } else { &[""] }
}
