//! A table of ready-made text, which each format lays out in its own way. Start at [`Builder`].

pub mod cells;
pub mod overall;

use itertools::Itertools;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::report::Verdict;
use crate::text;

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
    /// How to read it.
    pub note: String,
    #[serde(skip)]
    pub role: Role,
}

/// What a table is for, which decides where it is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It has times, so a run that only verifies outputs leaves it out.
    Speed,
    /// It sums up outputs in a line each, so the terminal shows it while it is short.
    Outputs,
    /// It is for the report's files.
    Detail,
}

#[derive(Serialize)]
pub struct Column {
    pub title: String,
    pub numeric: bool,
    /// Whether its entries are verdicts, which a page may colour.
    pub verdicts: bool,
}

/// Builds a [`Table`] column by column, from one item per row.
///
/// A column that is empty in every row is left out.
pub struct Builder<'a, T> {
    items: &'a [T],
    table: Table,
}

impl<'a, T> Builder<'a, T> {
    pub fn new(title: &str, role: Role, items: &'a [T]) -> Self {
        let table = Table {
            title: title.into(),
            columns: Vec::new(),
            rows: vec![Vec::new(); items.len()],
            note: String::new(),
            role,
        };
        Self { items, table }
    }

    /// Adds a column of words.
    pub fn text(self, title: &str, entry: impl Fn(&T) -> Option<String>) -> Self {
        self.column(Column { title: title.into(), numeric: false, verdicts: false }, entry)
    }

    /// Adds a column of figures that are already text.
    pub fn figure(self, title: &str, entry: impl Fn(&T) -> Option<String>) -> Self {
        self.column(Column { title: title.into(), numeric: true, verdicts: false }, entry)
    }

    /// Adds a column of measurements, to three digits.
    pub fn number(self, title: &str, entry: impl Fn(&T) -> Option<f64>) -> Self {
        self.figure(title, |item| entry(item).map(text::number))
    }

    /// Adds a column of whole numbers.
    pub fn count(self, title: &str, entry: impl Fn(&T) -> Option<usize>) -> Self {
        self.figure(title, |item| entry(item).map(|count| count.to_string()))
    }

    /// Adds the column of verdicts.
    pub fn verdict(self, entry: impl Fn(&T) -> Verdict) -> Self {
        let column = Column { title: "Verdict".into(), numeric: false, verdicts: true };
        self.column(column, |item| Some(entry(item).to_string()))
    }

    /// Adds a sentence on how to read the table.
    pub fn note(mut self, note: &str) -> Self {
        self.table.note = format!("{} {note}", self.table.note).trim().into();
        self
    }

    /// Like [`Self::note`], where the sentence applies.
    pub fn note_if(self, applies: bool, note: &str) -> Self {
        if applies { self.note(note) } else { self }
    }

    /// The table, unless it has no row.
    pub fn finish(self) -> Option<Table> {
        (!self.items.is_empty()).then_some(self.table)
    }

    fn column(mut self, column: Column, entry: impl Fn(&T) -> Option<String>) -> Self {
        let entries = self.items.iter().map(entry).collect_vec();
        if entries.iter().any(Option::is_some) {
            self.table.columns.push(column);
            for (row, entry) in self.table.rows.iter_mut().zip(entries) {
                row.push(entry.unwrap_or_default());
            }
        }
        self
    }
}

impl Table {
    /// The titles and rows, aligned for a terminal.
    pub fn plain(&self) -> String {
        let mut lines = vec![String::new(); self.rows.len() + 1];
        for (index, column) in self.columns.iter().enumerate() {
            let entries = [&column.title]
                .into_iter()
                .chain(self.rows.iter().map(|row| &row[index]))
                .map(|entry| text::printable(entry).replace(['\n', '\t'], " "))
                .collect_vec();
            let width = entries.iter().map(|entry| entry.width()).max().unwrap_or(0);
            for (line, entry) in lines.iter_mut().zip(entries) {
                let padding = " ".repeat(width - entry.width());
                *line += &if column.numeric { padding + &entry } else { entry + &padding };
                *line += "  ";
            }
        }
        lines.iter().map(|line| line.trim_end()).join("\n")
    }
}
