//! Inputs of many items, and the one untimed pass over them. Start at [`Subject`].
//!
//! Timed processes get only a sample of such an input. The pass gives the model the other items.

use std::any::Any;
use std::rc::Rc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Sources;
use crate::quality::Scores;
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
}

/// What evaluating gave for one subject.
pub struct Evaluation {
    /// Each of the subject's outputs, now with every item.
    pub outputs: Vec<Output>,
    /// These are there if the input has a truth.
    pub scores: Option<Scores>,
    pub notices: Vec<Notice>,
}

/// What a pass needs of the run.
pub trait Workers {
    fn blobs(&self) -> &Blobs;

    /// Makes an empty folder, in place of any of the same name.
    fn empty_folder(&self, name: &str) -> Result<std::path::PathBuf>;

    /// Has a fresh worker of a subject work through a payload, and returns its `output`. The
    /// files that it names stay until the next call.
    fn run(&self, subject: usize, payload: &Payload) -> Result<Value>;

    /// Asks a fresh worker of a subject an untimed question. Its files go into `folder`.
    fn ask(&self, subject: usize, action: &str, arguments: Table, folder: &str) -> Result<Value>;

    /// Tells the user how far the pass has come.
    fn show_progress(&self, done: usize, total: usize);
}
