//! Inputs of many items, and the one untimed pass over them. Start at [`Subject`].
//!
//! Timed processes get only a sample of such an input. The pass gives the model the other items.

use std::any::Any;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Sources;
use crate::files;
use crate::score::{Portion, Scores};
use crate::value::{Blobs, Notice, Output, Payload, Table};

/// What a task keeps of an input, beside the payload. No worker sees it.
#[derive(Clone)]
pub struct Dataset(Rc<dyn Any>);

impl Dataset {
    pub fn new(dataset: impl Any) -> Self {
        Self(Rc::new(dataset))
    }

    /// Reads it as its task's type.
    pub fn get<T: Any>(&self) -> Result<&T> {
        self.0.downcast_ref().context("the input is another task's")
    }
}

impl Default for Dataset {
    fn default() -> Self {
        Self::new(())
    }
}

/// A cell that has been timed, and is now to be evaluated.
pub struct Subject<'a> {
    pub dataset: &'a Dataset,
    pub sources: &'a Sources,
    /// Its distinct outputs on the sample.
    pub outputs: &'a [Output],
    /// The subject that is the baseline's cell for the same work, unless this is of the baseline.
    pub baseline: Option<usize>,
    /// Whether its worker can stay for further requests, and takes items with a `count`.
    pub stays: bool,
    pub call_seconds: f64,
    /// The items that are to be run and scored. The subjects of one pass have the same.
    pub portion: Portion,
    pub diary: Diary,
}

/// A file in which a pass notes what it has finished, for `--resume`.
pub struct Diary(pub PathBuf);

impl Diary {
    /// The entries, up to any that a kill has cut short.
    pub fn read<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> + use<T> {
        files::read_json_lines(&self.0).into_iter().flatten().map_while(Result::ok)
    }

    /// The path of a further file that lasts as long.
    pub fn beside(&self, ending: &str) -> Result<PathBuf> {
        fs::create_dir_all(self.0.with_file_name(""))?;
        Ok(self.0.with_extension(ending))
    }

    /// If this fails, `--resume` only repeats the work.
    pub fn add(&self, entry: &impl Serialize) {
        let add = || {
            fs::create_dir_all(self.0.with_file_name(""))?;
            let line = serde_json::to_string(entry)? + "\n";
            File::options().create(true).append(true).open(&self.0)?.write_all(line.as_bytes())
        };
        let _ = add();
    }
}

/// What evaluating gave for one subject.
pub struct Evaluation {
    /// Each of the subject's outputs, now with every item of the portion.
    pub outputs: Vec<Output>,
    /// These are there if the input has a truth.
    pub scores: Option<Scores>,
    pub notices: Vec<Notice>,
}

/// What a pass needs of the run.
pub trait Workers {
    fn blobs(&self) -> &Blobs;

    /// Makes an empty folder, in place of any of the same name.
    fn empty_folder(&self, name: &str) -> Result<PathBuf>;

    /// Has some subjects' workers each go through a payload, side by side where cores are free,
    /// and returns each one's `output`. The files that it names stay until that subject's call after the next.
    fn run_each(&self, payloads: &[(usize, Payload)]) -> Result<Vec<Result<Value>>>;

    fn run(&self, subject: usize, payload: Payload) -> Result<Value> {
        self.run_each(&[(subject, payload)])?.remove(0)
    }

    /// Asks a subject's worker an untimed question. Its files go into `folder`.
    fn ask(&self, subject: usize, action: &str, arguments: Table, folder: &str) -> Result<Value>;

    /// Asks a Python module that the binary carries, in a subject's environment.
    fn ask_module(&self, subject: usize, module: &str, arguments: Table) -> Result<Value>;

    /// Whether workers that can stay are kept, so that a further request costs little.
    fn keeps_loaded(&self) -> bool;

    /// Tells the user how far the pass has come.
    fn show_progress(&self, done: usize, total: usize);
}
