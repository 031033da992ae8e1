//! Has a Python function of the user's own score each item. Start at [`Batch`].

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Sources, Workers};
use crate::score::keys::{Function, ScoreKey};
use crate::spec::{Form, Keys, Problem, Source, Want};
use crate::value::{Metric, Tensor};

/// Items are sent on once they have this size.
const BATCH_BYTES: usize = 16 << 20;

/// A subject's number, and the run's workers.
pub type Asker<'a> = (usize, &'a dyn Workers);

/// Refuses a `score` that has a name twice, or one that is neither a function's nor `known`.
pub fn check_score(entries: &[ScoreKey], known: &[Metric], keys: &Keys) -> Result<(), Problem> {
    let key = keys.key(&["score"]);
    if let Some(name) = entries.iter().map(ScoreKey::name).duplicates().next() {
        return Err(key.problem(format!("`score` has `{name}` twice")));
    }
    let known = known.iter().map(|metric| metric.name);
    for entry in entries {
        if let ScoreKey::Named(name) = entry
            && !known.clone().contains(name.as_str())
        {
            return Err(key.problem(format!("there is no metric `{name}`")).suggest(name, known));
        }
    }
    Ok(())
}

/// The file that a function is in.
pub fn want(function: &Function, keys: &Keys) -> Want {
    let file = Source::Path(function.file_and_name().0.into());
    Want { name: function.source(), ..Want::new(keys, &["score"], file, Form::File) }
}

pub struct Batch<'a> {
    function: &'a Function,
    sources: &'a Sources,
    asker: Asker<'a>,
    /// One of JSON for each item that is yet to be sent.
    lines: Vec<String>,
    lines_bytes: usize,
    /// Those of their tensors.
    bytes: Vec<u8>,
    values: Vec<f64>,
}

impl<'a> Batch<'a> {
    pub fn new(function: &'a Function, sources: &'a Sources, asker: Asker<'a>) -> Self {
        let (lines, bytes, values) = Default::default();
        Self { function, sources, asker, lines, lines_bytes: 0, bytes, values }
    }

    /// What stands for a tensor in the next item.
    pub fn add_tensor(&mut self, tensor: &Tensor) -> Value {
        let offset = self.bytes.len();
        self.bytes.extend(tensor.bytes());
        json!({ "dtype": tensor.dtype(), "shape": tensor.shape(), "offset": offset })
    }

    pub fn add(&mut self, name: &str, output: Value, truth: Value) -> Result<()> {
        let line = format!("{}\n", json!({ "name": name, "output": output, "truth": truth }));
        self.lines_bytes += line.len();
        self.lines.push(line);
        if self.bytes.len() + self.lines_bytes > BATCH_BYTES { self.send() } else { Ok(()) }
    }

    /// The function's metric, and its number for each item.
    pub fn finish(mut self) -> Result<(Metric, Vec<f64>)> {
        if !self.lines.is_empty() {
            self.send()?;
        }
        Ok((self.function.own_metric().metric(), self.values))
    }

    fn send(&mut self) -> Result<()> {
        let name = &self.function.function;
        let values = self.ask().map_err(|cause| anyhow!("the function {name}: {cause:#}"))?;
        self.values.extend(values);
        (self.lines, self.lines_bytes, self.bytes) = Default::default();
        Ok(())
    }

    fn ask(&self) -> Result<Vec<f64>> {
        let (subject, workers) = self.asker;
        let folder = workers.empty_folder("scored")?;
        let [items, bytes] = ["items", "bytes"].map(|name| folder.join(name));
        let written =
            fs::write(&items, self.lines.concat()).and_then(|()| fs::write(&bytes, &self.bytes));
        written.with_context(|| format!("cannot write in {}", folder.display()))?;
        let file = self.sources.file(&self.function.source());
        let function = self.function.file_and_name().1;
        let arguments =
            json!({ "file": file, "function": function, "items": items, "bytes": bytes });
        let answer =
            workers.ask_module(subject, "runner_score", serde_json::from_value(arguments)?)?;
        let values: Vec<f64> = serde_json::from_value(answer)?;
        let all = self.lines.len();
        ensure!(values.len() == all, "it scored {} of {all} items", values.len());
        Ok(values)
    }
}
