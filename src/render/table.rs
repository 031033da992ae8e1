//! A table of ready-made text, which each format lays out in its own way.

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::format;

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
    /// How to read it.
    pub note: String,
}

#[derive(Serialize)]
pub struct Column {
    pub title: String,
    pub numeric: bool,
}

/// Builds a [`Table`] column by column, from one item per row.
pub struct Builder<'a, T> {
    items: &'a [T],
    table: Table,
}

impl<'a, T> Builder<'a, T> {
    pub fn new(title: &str, items: &'a [T]) -> Self {
        let rows = vec![Vec::new(); items.len()];
        Self {
            items,
            table: Table { title: title.into(), columns: Vec::new(), rows, note: String::new() },
        }
    }

    /// Goes on with other items, one for each of the same rows.
    pub fn rows_from<U>(self, items: &[U]) -> Builder<'_, U> {
        Builder { items, table: self.table }
    }

    /// Adds a column, unless it is empty in every row.
    pub fn column(
        mut self,
        title: &str,
        numeric: bool,
        entry: impl Fn(&T) -> Option<String>,
    ) -> Self {
        let entries: Vec<_> = self.items.iter().map(entry).collect();
        if entries.iter().any(Option::is_some) {
            self.table.columns.push(Column { title: title.into(), numeric });
            self.table
                .rows
                .iter_mut()
                .zip(entries)
                .for_each(|(row, entry)| row.push(entry.unwrap_or_default()));
        }
        self
    }

    pub fn text(self, title: &str, entry: impl Fn(&T) -> Option<String>) -> Self {
        self.column(title, false, entry)
    }

    pub fn number(self, title: &str, entry: impl Fn(&T) -> Option<f64>) -> Self {
        self.column(title, true, |item| entry(item).map(format::number))
    }

    pub fn note(mut self, note: &str) -> Self {
        self.table.note = format!("{} {note}", self.table.note).trim().into();
        self
    }

    pub fn finish(self) -> Option<Table> {
        (!self.items.is_empty()).then_some(self.table)
    }
}

impl Table {
    /// Aligned for a terminal.
    pub fn plain(&self) -> String {
        let header: Vec<String> = self.columns.iter().map(|column| column.title.clone()).collect();
        let flat = |row: &Vec<String>| {
            row.iter().map(|entry| format::printable(entry).replace(['\n', '\t'], " ")).collect()
        };
        let rows: Vec<Vec<String>> = [&header].into_iter().chain(&self.rows).map(flat).collect();
        let widths: Vec<usize> = (0..header.len())
            .map(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0))
            .collect();
        let line = |row: &Vec<String>| {
            let entries =
                row.iter().zip(&self.columns).zip(&widths).map(|((entry, column), width)| {
                    let padding = " ".repeat(width - entry.width());
                    if column.numeric { padding + entry } else { format!("{entry}{padding}") }
                });
            entries.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        };
        rows.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
