//! Puts tasks' untimed questions to fresh workers. Start at [`Questions`].

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::CellRun;
use crate::check::parity::Ask;
use crate::protocol::{Action, Question, Reply};
use crate::run::prepare::{Ready, Setting};
use crate::spec::Table;
use crate::value::Label;

/// Asks each question once, however many checks need its answer.
pub struct Questions<'a> {
    cells: HashMap<&'a str, &'a Ready>,
    setting: &'a Setting<'a>,
    answers: RefCell<HashMap<String, Result<Value, String>>>,
}

impl<'a> Questions<'a> {
    pub fn new(cells: &'a [CellRun], setting: &'a Setting) -> Self {
        let cells = cells.iter().filter_map(|cell| Some((cell.id(), cell.ready.as_ref()?)));
        Self { cells: cells.collect(), setting, answers: RefCell::default() }
    }

    fn ask_worker(
        &self,
        cell: &Label,
        action: &str,
        arguments: Table,
        folder: &str,
    ) -> Result<Value> {
        let ready = self.cells.get(cell.id.as_str()).context("the cell was never prepared")?;
        ask(ready, self.setting, action, arguments, folder)
    }
}

/// Asks a fresh worker of a cell.
pub fn ask(
    ready: &Ready,
    setting: &Setting,
    action: &str,
    arguments: Table,
    folder: &str,
) -> Result<Value> {
    let question = question(ready, setting, action, arguments, folder)?;
    Ok(ready.worker.ask(setting, question, Reply::output)?)
}

/// The answer's files go into the scratch folder of this name.
pub fn question(
    ready: &Ready,
    setting: &Setting,
    action: &str,
    arguments: Table,
    folder: &str,
) -> Result<Action> {
    Ok(Action::Ask(Question {
        action: action.into(),
        data: ready.input.payload.clone(),
        arguments,
        output_folder: setting.scratch.empty_folder(folder)?,
    }))
}

impl Ask for Questions<'_> {
    fn ask(&self, cell: &Label, action: &str, arguments: Table) -> Result<Value> {
        let mut answers = self.answers.borrow_mut();
        let folder = format!("answer-{}", answers.len());
        let key = format!("{:?}", (&cell.id, action, &arguments));
        let answer = answers.entry(key).or_insert_with(|| {
            self.ask_worker(cell, action, arguments, &folder).map_err(|error| format!("{error:#}"))
        });
        answer.clone().map_err(|reason| anyhow!(reason))
    }
}
