//! A table of ready-made text, which each format lays out in its own way. Start at [`Builder`].

pub mod cells;
pub mod overall;

use itertools::Itertools;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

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

#[derive(Clone, Serialize)]
pub struct Column {
    pub title: String,
    pub numeric: bool,
    /// Whether its entries are verdicts, which a page may colour.
    pub verdicts: bool,
    #[serde(skip)]
    rank: Rank,
}

/// What becomes of a column when its table is too wide.
#[derive(Clone, Copy, PartialEq)]
enum Rank {
    /// It tells the rows apart, and so stands in both parts.
    Key,
    Major,
    /// It moves to a second table.
    Minor,
}

impl Column {
    fn new(title: &str, numeric: bool) -> Self {
        Self { title: title.into(), numeric, verdicts: false, rank: Rank::Major }
    }
}

/// Builds a [`Table`] column by column, from one item per row.
///
/// A column that is empty in every row is left out.
pub struct Builder<'a, T> {
    items: &'a [T],
    table: Table,
    /// Whether the column that was last asked for is in the table.
    has_last_column: bool,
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
        Self { items, table, has_last_column: false }
    }

    /// Adds a column of words.
    pub fn text(self, title: &str, entry: impl Fn(&T) -> Option<String>) -> Self {
        self.column(Column::new(title, false), entry)
    }

    /// Adds a column of figures that are already text.
    pub fn figure(self, title: &str, entry: impl Fn(&T) -> Option<String>) -> Self {
        self.column(Column::new(title, true), entry)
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
    pub fn verdict<V: ToString>(self, entry: impl Fn(&T) -> V) -> Self {
        let column = Column { verdicts: true, ..Column::new("Verdict", false) };
        self.column(column, |item| Some(entry(item).to_string()))
    }

    /// Marks the columns so far as those that tell the rows apart.
    pub fn keys(mut self) -> Self {
        for column in &mut self.table.columns {
            column.rank = Rank::Key;
        }
        self
    }

    /// Lets the last column move to a second table, if this one is too wide.
    pub fn minor(mut self) -> Self {
        if let Some(column) = self.table.columns.last_mut().filter(|_| self.has_last_column) {
            column.rank = Rank::Minor;
        }
        self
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
        self.has_last_column = entries.iter().any(Option::is_some);
        if self.has_last_column {
            self.table.columns.push(column);
            for (row, entry) in self.table.rows.iter_mut().zip(entries) {
                row.push(entry.unwrap_or_default());
            }
        }
        self
    }
}

impl Table {
    /// The table itself if it fits a pull request's comment, and otherwise its two parts.
    pub fn fitted(self) -> Vec<Self> {
        /// A comment is about 780 pixels wide, and a character about 7.5.
        const MOST_CHARACTERS: usize = 104;
        /// A column's padding is as wide as this many characters.
        const PADDING: usize = 4;
        let widths = self.columns.iter().enumerate().map(|(at, column)| {
            let entries = self.rows.iter().map(|row| row[at].as_str());
            entries.chain(column.title.split(' ')).map(str::width).max().unwrap_or(0) + PADDING
        });
        let has_minor = self.columns.iter().any(|column| column.rank == Rank::Minor);
        if widths.sum::<usize>() <= MOST_CHARACTERS || !has_minor {
            return vec![self];
        }
        let title = format!("{}, in detail", self.title);
        let details = Self { title, note: String::new(), ..self.without(Rank::Major) };
        vec![self.without(Rank::Minor), details]
    }

    fn without(&self, rank: Rank) -> Self {
        let kept = self.columns.iter().positions(|column| column.rank != rank).collect_vec();
        let row = |row: &Vec<String>| kept.iter().map(|&at| row[at].clone()).collect();
        Self {
            title: self.title.clone(),
            columns: kept.iter().map(|&at| self.columns[at].clone()).collect(),
            rows: self.rows.iter().map(row).collect(),
            note: self.note.clone(),
            role: self.role,
        }
    }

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
