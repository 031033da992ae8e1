//! What is measured. Each task implements [`Task`] for the parent, and turns its backends'
//! trait into a [`Workload`] for the worker.

pub mod generate;
pub mod infer;
pub mod speech;
pub mod tokenize;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::spec::{Keys, Problem, TaskName, Want};
use crate::value::{Blobs, Output, Payload, Process, Signature};

pub const ALL: [TaskName; 4] =
    [TaskName::Infer, TaskName::Tokenize, TaskName::Generate, TaskName::SpeechTokens];

pub fn get(name: TaskName) -> &'static dyn Task {
    match name {
        TaskName::Infer => &infer::Infer,
        TaskName::Tokenize => &tokenize::Tokenize,
        TaskName::Generate => &generate::Generate,
        TaskName::SpeechTokens => &speech::SpeechTask,
    }
}

/// The parent's side of a task.
pub trait Task {
    /// The schemas of an input's keys and of the task's settings.
    fn schemas(&self, generator: &mut SchemaGenerator) -> [Schema; 2];

    /// The names of its metrics. The first is its throughput.
    fn metrics(&self) -> &'static [&'static str];

    /// Validates a cell's keys, and lists the files that they name. Opens nothing.
    fn wants(&self, keys: &Keys) -> Result<Vec<Want>, Problem>;

    /// Whether [`Self::prepare`] needs to know the model's inputs.
    fn needs_signature(&self) -> bool {
        false
    }

    /// Turns the input into what workers are given.
    fn prepare(
        &self,
        case: &Case,
        signature: &Signature,
        folder: &Path,
        warnings: &mut Vec<String>,
    ) -> Result<Payload>;

    /// Checks a worker's output, moves its bulk into `blobs`, and returns it as reports hold it.
    fn digest(
        &self,
        case: &Case,
        payload: &Payload,
        raw: Value,
        blobs: &Blobs,
        warnings: &mut Vec<String>,
    ) -> Result<Output>;

    /// Its metrics, leaving out any that is undefined.
    fn rates(&self, output: &Output, timing: Timing) -> Vec<(&'static str, f64)>;
}

/// A typical call's times, in seconds.
#[derive(Clone, Copy)]
pub struct Timing {
    call: f64,
    /// A process's very first call.
    first_call: Option<f64>,
    first_token: Option<f64>,
}

impl Timing {
    /// `average` is the mean for a report's figures, and the median for a check's.
    pub fn of(processes: &[Process], average: fn(&[f64]) -> f64) -> Self {
        let seconds = |times: fn(&Process) -> &[f64]| {
            let all: Vec<f64> = processes.iter().flat_map(times).copied().collect();
            (!all.is_empty()).then(|| average(&all) / 1e3)
        };
        Self {
            call: seconds(|process| &process.samples_ms).unwrap_or(f64::NAN),
            first_call: seconds(|process| process.first_call_ms.as_slice()),
            first_token: seconds(|process| &process.first_token_ms),
        }
    }
}

/// One cell, as its task sees it.
pub struct Case<'a> {
    pub keys: &'a Keys,
    /// What each of [`Task::wants`] was found to be, by its name.
    pub sources: &'a IndexMap<String, Found>,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Found {
    /// Whether it was a folder or glob.
    pub many: bool,
    /// Each file's name within it, and its path.
    pub files: Vec<(String, PathBuf)>,
}

/// The worker's side of a task: something to time.
pub trait Workload {
    /// Gets ready for the `call`th call, so that no call changes the next. Not timed.
    fn reset(&mut self, call: usize) -> Result<()>;

    fn call(&mut self) -> Result<()>;

    /// The output after the last call, with its bulk in files under `folder`.
    fn output(&mut self, folder: &Path) -> Result<Value>;

    /// When the last call had its first token.
    fn first_token(&self) -> Option<std::time::Instant> {
        None
    }

    fn peak_device_bytes(&self) -> Option<u64> {
        None
    }
}

fn parse_output<T: DeserializeOwned>(raw: Value) -> Result<T> {
    serde_path_to_error::deserialize(raw).context("the worker's output is not of this task's form")
}

/// A loaded model, as its task's trait.
pub enum Engine {
    Infer(Box<dyn infer::Model>),
    Tokenize(Box<dyn tokenize::Tokenizer>),
    Generate(Box<dyn generate::LanguageModel>),
    Speech(Box<dyn speech::SpeechModel>),
}

impl Engine {
    pub fn signature(&self) -> Signature {
        match self {
            Self::Infer(model) => model.signature().clone(),
            _ => Signature::default(),
        }
    }

    pub fn into_workload(
        self,
        payload: Payload,
        threads: usize,
        seed: u64,
    ) -> Result<Box<dyn Workload>> {
        match (self, payload) {
            (Self::Generate(model), Payload::Generate(prompt)) => {
                Ok(Box::new(generate::Generating::new(model, prompt, seed)?))
            }
            (Self::Tokenize(tokenizer), Payload::Tokenize(corpus)) => {
                Ok(Box::new(tokenize::Tokenizing::new(tokenizer, &corpus, threads)?))
            }
            (Self::Infer(model), Payload::Infer { items }) => {
                Ok(Box::new(infer::Inferring::new(model, items)))
            }
            (Self::Speech(model), Payload::Speech(speech)) => {
                Ok(Box::new(speech::Listening::new(model, speech)?))
            }
            _ => anyhow::bail!("the request's data is not for its task"),
        }
    }
}
