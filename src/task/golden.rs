//! How a task's output is kept in a golden file. Start at [`GoldenForm`].

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::value::{Blobs, Tensor, npy};

/// The form in which a golden file holds an output of type `O`.
pub trait GoldenForm<O>: Serialize + DeserializeOwned + JsonSchema {
    /// Writes any attachments. They change nothing until the golden file names them.
    fn store(output: &O, blobs: &Blobs, attachments: &Attachments) -> Result<Self>;

    /// Gives the output back, with its bulk in `blobs`.
    fn restore(self, blobs: &Blobs, attachments: &Attachments) -> Result<O>;

    /// The names of its attachments.
    fn attachments(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The output just as a report holds it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Whole<O>(O);

impl<O: Clone + Serialize + DeserializeOwned + JsonSchema> GoldenForm<O> for Whole<O> {
    fn store(output: &O, _: &Blobs, _: &Attachments) -> Result<Self> {
        Ok(Self(output.clone()))
    }

    fn restore(self, _: &Blobs, _: &Attachments) -> Result<O> {
        Ok(self.0)
    }
}

/// The folder beside a golden file that holds its large tensors, each named by its content.
pub struct Attachments {
    folder: PathBuf,
}

impl Attachments {
    const NAME_DIGITS: usize = 24;

    pub fn beside(golden: &Path) -> Self {
        Self { folder: golden.with_extension("tensors") }
    }

    /// Saves a tensor, and returns its name.
    pub fn write(&self, tensor: &Tensor) -> Result<String> {
        let bytes = npy::encode(tensor);
        let name = format!("{}.npy", &files::sha256(&bytes)[..Self::NAME_DIGITS]);
        files::write_atomically(&self.folder.join(&name), &bytes)?;
        Ok(name)
    }

    pub fn read(&self, name: &str) -> Result<Tensor> {
        npy::read(&self.folder.join(files::file_name(name)))
    }

    /// Removes the files that blessing made and that are not among `used`.
    pub fn remove_unused(&self, used: &HashSet<String>) {
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if Self::is_ours(&name) && !used.contains(&name) {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    fn is_ours(name: &str) -> bool {
        name.strip_suffix(".npy").is_some_and(|stem| {
            stem.len() == Self::NAME_DIGITS && stem.bytes().all(|byte| byte.is_ascii_hexdigit())
        })
    }
}
