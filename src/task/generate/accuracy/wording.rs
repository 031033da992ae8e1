//! A row of a table, put into words for a model. Start at [`each_row`] and [`Wording`].

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::template::Template;
use crate::input::corpus::{self, Entry, Message};
use crate::task::generate::keys::Settings;
use crate::task::generate::prompt::OnePrompt;
use crate::value::Table;

/// With no `column` or `template`, the first of these that a row has is its prompt.
const USUAL_COLUMNS: [&str; 4] = ["prompt", "text", "messages", "question"];

pub struct Row {
    /// From 1, within its file.
    pub number: usize,
    cells: Table,
}

impl Row {
    pub fn get(&self, column: &str) -> Result<&Value> {
        let names = self.cells.keys().cloned().collect_vec();
        Ok(&self.cells[&names[corpus::position(&names, column)?]])
    }

    /// Whether it has some of these columns, and nothing in any.
    fn is_empty_in<'a>(&self, columns: impl IntoIterator<Item = &'a String>) -> bool {
        let cells = columns.into_iter().filter_map(|name| self.cells.get(name)).collect_vec();
        !cells.is_empty() && cells.into_iter().all(|cell| cell_text(cell).trim().is_empty())
    }
}

/// A null is an empty text.
pub fn cell_text(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Hands each row that is not blank to `sink`, whose errors get the row's number.
pub fn each_row(
    path: &Path,
    quoting: Option<bool>,
    mut sink: impl FnMut(&Row) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut number = 0;
    corpus::read_records(path, quoting, &mut |cells| {
        number += 1;
        if cells.values().all(|cell| cell_text(cell).trim().is_empty()) {
            return Ok(ControlFlow::Continue(()));
        }
        sink(&Row { number, cells }).with_context(|| format!("row {number}"))
    })
}

/// How a row becomes a prompt.
pub struct Wording<'a> {
    settings: &'a Settings,
    template: Option<Template>,
}

impl<'a> Wording<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        Ok(Self {
            settings,
            template: settings.template.as_deref().map(Template::new).transpose()?,
        })
    }

    /// Whether a column's cells can reach the prompt.
    pub fn reads(&self, column: &str) -> bool {
        let in_template = self.template.iter().flat_map(|template| &template.names);
        in_template.chain(&self.settings.column).any(|name| name.eq_ignore_ascii_case(column))
    }

    /// Whether nothing says which of a passage and a question on it is the prompt.
    pub fn is_unclear(&self, row: &Row) -> bool {
        let has = |column| row.get(column).is_ok();
        self.template.is_none()
            && self.settings.column.is_none()
            && !has("prompt")
            && has("text")
            && has("question")
    }

    pub fn prompt(&self, row: &Row) -> Result<OnePrompt> {
        for column in ["tools", "images"] {
            corpus::refuse_filled_cell(column, row.cells.get(column).unwrap_or(&Value::Null))?;
        }
        let cell = match (&self.template, &self.settings.column) {
            // A template's own words alone ask nothing.
            (Some(template), _) if row.is_empty_in(&template.names) => Value::Null,
            (Some(template), _) => template.render(&row.cells)?.into(),
            (None, Some(column)) => row.get(column)?.clone(),
            (None, None) => {
                let usual = USUAL_COLUMNS.iter().find_map(|column| row.get(column).ok());
                let usual = usual.with_context(|| {
                    format!(
                        "nothing says which of its columns is the prompt\n\
                         help: set `column` to one of `{}`, or write a `template`",
                        row.cells.keys().take(100).join("`, `")
                    )
                });
                usual?.clone()
            }
        };
        let entry = Entry::parse(cell)?;
        let entry = entry.context("its prompt is empty\nhelp: fill it in, or remove the row")?;
        OnePrompt::of_entry(entry, self.settings.chat)
    }
}

/// A solved question, which goes before every other.
pub struct Shot {
    pub prompt: OnePrompt,
    pub answer: String,
}

/// As lm-evaluation-harness lays them out: a blank line apart, or in a chat as turns of their own.
pub fn after_shots(shots: &[Shot], prompt: &OnePrompt) -> Result<OnePrompt> {
    let is_system = |message: &Message| message.role == "system";
    let mut whole = match prompt {
        OnePrompt::Text(_) => OnePrompt::Text(String::new()),
        OnePrompt::Chat(own) => {
            OnePrompt::Chat(own.iter().take_while(|own| is_system(own)).cloned().collect())
        }
    };
    let solved = shots.iter().map(|shot| (&shot.prompt, Some(&shot.answer)));
    for (part, answer) in solved.chain([(prompt, None)]) {
        match (&mut whole, part) {
            (OnePrompt::Text(whole), OnePrompt::Text(text)) => {
                *whole += text;
                if let Some(answer) = answer {
                    let is_parted = text.ends_with(char::is_whitespace)
                        || answer.starts_with(char::is_whitespace);
                    *whole += &format!("{}{answer}\n\n", if is_parted { "" } else { " " });
                }
            }
            (OnePrompt::Chat(whole), OnePrompt::Chat(messages)) => {
                whole.extend(messages.iter().skip_while(|own| is_system(own)).cloned());
                whole.extend(answer.map(|answer| Message::of_assistant(answer)));
            }
            _ => {
                bail!("plain texts and chats cannot be each other's shots\nhelp: set `chat = true`")
            }
        }
    }
    Ok(whole)
}
