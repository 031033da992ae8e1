//! The worker's side of a task. A backend loads an [`Engine`], which becomes [`Work`].

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::Value;

use super::Service;
use crate::protocol::Question;
use crate::value::{Payload, Setup, Signature};

/// A loaded model. Each task implements this for the trait that its backends provide.
pub trait Engine {
    /// Joins the model to its input.
    fn into_work(self: Box<Self>, data: &Payload, setup: &Setup) -> Result<Work>;

    /// The model's inputs and outputs, where the task needs them.
    fn signature(&self) -> Signature {
        Signature::default()
    }

    /// Answers one of the task's untimed questions, and gives the model back for the next.
    fn answer(self: Box<Self>, question: &Question, _: &Setup) -> Result<(Value, Box<dyn Engine>)> {
        bail!("this task has no action `{}`", question.action)
    }
}

/// Something to time.
pub enum Work {
    Calls(Box<dyn Workload>),
    Requests(Box<dyn Service>),
}

/// Calls that are made one after another.
pub trait Workload {
    /// Gets ready for the `call`th call, so that no call changes the next. This is not timed.
    fn reset(&mut self, call: usize) -> Result<()>;

    fn call(&mut self) -> Result<()>;

    /// Starts a call or goes on with one, and may pause after `span`. Returns the share of it that
    /// is done, which is 1 at its end. A long call can so take turns with another worker's.
    fn call_for(&mut self, _span: Duration) -> Result<f64> {
        self.call().map(|()| 1.0)
    }

    /// The output after the last call, with its bulk in files under `folder`.
    fn output(&mut self, folder: &Path) -> Result<Value>;

    /// What the last call gave, without making any further call.
    fn keep_output(&mut self, folder: &Path) -> Result<Value> {
        self.output(folder)
    }

    /// Makes a whole output of what was `kept`, where that was only a part of one.
    fn complete_output(&self, kept: Value, _last: &Value) -> Result<Value> {
        Ok(kept)
    }

    /// Gives the model back, if it can take other data.
    fn into_engine(self: Box<Self>) -> Option<Box<dyn Engine>> {
        None
    }

    /// When the last call had its first token.
    fn first_token(&self) -> Option<Instant> {
        None
    }

    fn peak_device_bytes(&self) -> Option<u64> {
        None
    }
}
