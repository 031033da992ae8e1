//! Documents from Parquet, JSON, CSV and plain text. Start at [`read`].
//!
//! Readers stream: each hands one document at a time to a [`Sink`], which says when to stop.

mod chat;
mod columns;
mod csv;
mod json;
mod lines;
mod parquet;
mod quotes;

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use serde_json::Value;

use crate::files;
pub use chat::{Entry, Message};
pub use columns::{column_names, position, read_cells, read_records, read_rows};
pub use csv::Table;

/// What a folder is searched for. A bare `.json` is read there only if there is none of these.
pub const ENDINGS: &[&str] = &[
    ".parquet",
    ".jsonl",
    ".jsonl.gz",
    ".jsonl.zst",
    ".ndjson",
    ".ndjson.gz",
    ".ndjson.zst",
    ".json.gz",
    ".json.zst",
    ".csv",
    ".csv.gz",
    ".csv.zst",
    ".tsv",
    ".tsv.gz",
    ".tsv.zst",
    ".txt",
    ".txt.gz",
    ".txt.zst",
];

/// No line, row or array may be longer than this, since each is held whole.
const MAX_PIECE_BYTES: u64 = 1 << 30;

/// How a corpus's files are read.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub column: &'a str,
    /// Whether quote marks in CSV enclose fields. If not, they are text.
    pub quoting: bool,
    /// Whether a column of numbers is read too, as their text.
    pub takes_numbers: bool,
    /// Whether a JSON file's entries are handed on as the JSON that they are.
    pub keeps_json: bool,
    /// Whether a JSON file's whole records are handed on, in place of a column.
    pub keeps_records: bool,
    /// Whether a JSON record that lacks the column is an error, and no empty row.
    pub needs_column: bool,
    /// Whether the spec names the column, and so expects a table.
    pub has_column_key: bool,
    /// Whether the spec sets `quoting`. If not, a TSV that could be read either way is refused.
    pub has_quoting_key: bool,
}

impl<'a> Options<'a> {
    /// The usual way to read a column of text.
    pub fn of(column: &'a str) -> Self {
        Self {
            column,
            quoting: true,
            takes_numbers: false,
            keeps_json: false,
            keeps_records: false,
            needs_column: false,
            has_column_key: false,
            has_quoting_key: false,
        }
    }

    /// Follows a spec's keys `column` and `quoting`, where it has them.
    pub fn with_keys(self, column: Option<&'a str>, quoting: Option<bool>) -> Self {
        Self {
            column: column.unwrap_or(self.column),
            quoting: quoting.unwrap_or(self.quoting),
            has_column_key: column.is_some(),
            has_quoting_key: quoting.is_some(),
            ..self
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no column `{column}`\nhelp: set `column` to one of `{}`", others.join("`, `"))]
struct NoColumn {
    column: String,
    others: Vec<String>,
}

/// Takes a document; a null arrives as an empty one.
pub type Sink<'a> = &'a mut dyn FnMut(&str) -> Result<ControlFlow<()>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Parquet,
    Json,
    Csv,
    Text,
}

impl Kind {
    pub fn of(path: &Path) -> Self {
        match ending(path).as_str() {
            "parquet" | "parq" | "pq" => Self::Parquet,
            "jsonl" | "ndjson" | "json" => Self::Json,
            "csv" | "tsv" => Self::Csv,
            _ => Self::Text,
        }
    }
}

/// Hands each document of a file to `sink`.
pub fn read(path: &Path, options: Options, sink: Sink) -> Result<()> {
    let read = read_as(Kind::of(path), path, options, sink);
    read.map_err(|error| super::foreign::explain(path, error.context(path.display().to_string())))
}

fn read_as(kind: Kind, path: &Path, options: Options, sink: Sink) -> Result<()> {
    let file = File::open(path)?;
    match kind {
        Kind::Parquet => parquet::read(file, options, sink),
        Kind::Json => json::read(decoded(file)?, options, sink),
        Kind::Csv => csv::read(decoded(file)?, options, ending(path) == "tsv", sink),
        Kind::Text => {
            refuse_misnamed_table(path, options)?;
            lines::text(decoded(file)?, sink)
        }
    }
}

/// A key that only a table reads says that a file is one, and its name that it is not.
fn refuse_misnamed_table(path: &Path, options: Options) -> Result<()> {
    let key = match options {
        Options { has_column_key: true, .. } => "column",
        Options { has_quoting_key: true, .. } => "quoting",
        _ => return Ok(()),
    };
    // The key may be in the task's table, and meant for another input. So a `.txt` is plain
    // text, unless a table's reader finds the column in it.
    let has_column = |kind| {
        let mut is_found = false;
        let _ = read_as(kind, path, options, &mut |text| {
            is_found = kind == Kind::Csv || !text.is_empty();
            Ok(ControlFlow::Break(()))
        });
        is_found
    };
    if ending(path) != "txt" || has_column(Kind::Json) || has_column(Kind::Csv) {
        bail!(
            "`{key}` is set, but by its name this is plain text, with a document on each line\n\
             help: end a table's name in .jsonl, .csv, .tsv or .parquet; \
             if it is plain text, set `{key}` only on the inputs that are tables"
        );
    }
    Ok(())
}

/// In lower case, and without that of gzip or zstd.
fn ending(path: &Path) -> String {
    let name = path.to_string_lossy().to_lowercase();
    let unpacked = name.trim_end_matches(".gz").trim_end_matches(".zst");
    unpacked.rsplit('.').next().unwrap_or_default().into()
}

/// One entry for each row of a file.
pub fn read_all(path: &Path, options: Options) -> Result<Vec<String>> {
    read_first(path, options, usize::MAX)
}

/// Like [`read_all`], but it stops after `most` rows.
pub fn read_first(path: &Path, options: Options, most: usize) -> Result<Vec<String>> {
    let mut entries = Vec::new();
    read(path, options, &mut |entry| {
        entries.push(entry.to_owned());
        Ok(if entries.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(entries)
}

/// The first `most` texts or chats of a file that are not empty. A chat keeps its roles.
pub fn read_entries(path: &Path, options: Options, most: usize) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    let mut rows = 0;
    read_values(path, Options { needs_column: true, ..options }, &mut |value| {
        rows += 1;
        entries.extend(Entry::parse(value).with_context(|| format!("row {rows}"))?);
        Ok(if entries.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    // An array of bare texts has no columns.
    if matches!(Kind::of(path), Kind::Json | Kind::Parquet) && column_names(path).is_ok() {
        for column in ["tools", "images"] {
            refuse_filled(path, column, rows)?;
        }
    }
    Ok(entries)
}

/// Fails if one of the first `rows` has something in a column that a prompt cannot hold.
fn refuse_filled(path: &Path, column: &str, rows: usize) -> Result<()> {
    let mut row = 0;
    let read = read_values(path, Options::of(column), &mut |value| {
        row += 1;
        refuse_filled_cell(column, &value).with_context(|| format!("row {row}"))?;
        Ok(if row < rows { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    });
    read.or_else(|error| if error.is::<NoColumn>() { Ok(()) } else { Err(error) })
}

/// Fails if a cell that a prompt cannot hold has something in it.
pub fn refuse_filled_cell(column: &str, cell: &Value) -> Result<()> {
    if ![Value::Null, "".into(), "[]".into(), Value::Array(Vec::new())].contains(cell) {
        bail!("it has `{column}`, and a prompt holds only text\n{}", chat::USE_REQUESTS);
    }
    Ok(())
}

/// Hands each row's entry in one column to `sink`, as the JSON that it is.
pub fn read_values(
    path: &Path,
    options: Options,
    sink: &mut dyn FnMut(Value) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let options = Options { keeps_json: true, ..options };
    match Kind::of(path) {
        Kind::Parquet => File::open(path)
            .map_err(Into::into)
            .and_then(|file| parquet::read_values(file, options, sink))
            .with_context(|| path.display().to_string()),
        Kind::Json => read(path, options, &mut |json| match json {
            "" => sink(Value::Null),
            json => sink(serde_json::from_str(json)?),
        }),
        Kind::Csv | Kind::Text => read(path, options, &mut |text| sink(text.into())),
    }
}

/// Hands each line of a file that is not blank to `sink`, as JSON.
pub fn each_json_line(path: &Path, sink: &mut dyn FnMut(Value) -> Result<()>) -> Result<()> {
    lines::each_line(decoded(File::open(path)?)?, |number, line| {
        if !line.trim().is_empty() {
            let json = serde_json::from_str(line).map_err(|cause| {
                let cause = cause.to_string().replace("line 1 ", "");
                anyhow!("it is no JSON: {cause}\nhelp: write one whole object a line")
            });
            json.and_then(&mut *sink).with_context(|| format!("line {number}"))?;
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// How many rows a file has, up to `most`.
pub fn count(path: &Path, options: Options, most: usize) -> Result<usize> {
    let mut rows = 0;
    // What quote marks mean is for the run to settle, which has a spec to ask.
    read(path, Options { has_quoting_key: true, ..options }, &mut |_| {
        rows += 1;
        Ok(if rows < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    Ok(rows)
}

/// A number of rows, up to `most`, that surely have text in all of `columns`. With no columns, it
/// is `prompt` where the file has that, and otherwise `text`.
pub fn count_filled(path: &Path, columns: &[String], quoting: bool, most: usize) -> Result<usize> {
    let columns = match columns {
        [] => vec![first_column(path, &["prompt"])?.unwrap_or("text")],
        named => named.iter().map(String::as_str).collect(),
    };
    // Each column is read only until it has enough, so with several this can count low.
    let mut unusable = HashSet::new();
    let mut rows = usize::MAX;
    for column in columns {
        let mut row = 0;
        let mut filled = 0;
        let options = Options { quoting, has_quoting_key: true, ..Options::of(column) };
        read(path, options, &mut |text| {
            if text.trim().is_empty() {
                unusable.insert(row);
            } else {
                filled += 1;
            }
            row += 1;
            Ok(if filled < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        rows = rows.min(row);
    }
    Ok((0..rows).filter(|row| !unusable.contains(row)).count())
}

/// The first of `columns` that a file has. Plain text has none.
pub fn first_column<'a>(path: &Path, columns: &[&'a str]) -> Result<Option<&'a str>> {
    for &column in columns.iter().filter(|_| Kind::of(path) != Kind::Text) {
        let options = Options { takes_numbers: true, ..Options::of(column) };
        let mut until_filled = |entry: &str| {
            Ok(if entry.is_empty() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        match read(path, options, &mut until_filled) {
            Err(error) if error.is::<NoColumn>() => {}
            // Whether the rows below a header can be read depends on `quoting`.
            Err(_) if Kind::of(path) == Kind::Csv => return Ok(Some(column)),
            read => return read.map(|()| Some(column)),
        }
    }
    Ok(None)
}

/// Undoes gzip or zstd, whatever the file is called, then UTF-16 and any byte-order mark.
fn decoded(file: File) -> Result<impl BufRead> {
    let mut file = BufReader::new(file);
    let plain: Box<dyn Read> = match file.fill_buf()? {
        [0x1F, 0x8B, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(file)?;
            // Large corpora are often packed with `zstd --long`.
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        _ => Box::new(file),
    };
    Ok(BufReader::with_capacity(1 << 16, files::decoder(plain)))
}

/// The column's position: by its exact name, or else ignoring case and spaces around it.
fn find_column(names: &[&str], column: &str) -> Result<Option<usize>> {
    let mut found = names.iter().positions(|name| *name == column).collect_vec();
    if found.is_empty() {
        let loose = column.trim().to_lowercase();
        found = names.iter().positions(|name| name.trim().to_lowercase() == loose).collect();
    }
    if let [first, second, ..] = found[..] {
        bail!(
            "both `{}` and `{}` could be the column `{column}`\nhelp: rename one",
            names[first],
            names[second]
        );
    }
    Ok(found.first().copied())
}

/// Like [`find_column`]. Where there is no `text`, a column of chats stands for it.
fn find_column_or_chat(names: &[&str], column: &str) -> Result<Option<usize>> {
    match find_column(names, column)? {
        None if column == "text" => find_column(names, chat::COLUMN),
        found => Ok(found),
    }
}

fn no_column(names: &[&str], column: &str) -> anyhow::Error {
    let others = names.iter().take(100).map(|name| name.chars().take(60).collect());
    NoColumn { column: column.into(), others: others.collect() }.into()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;

    fn collect(read: impl FnOnce(Sink) -> Result<()>) -> Result<Vec<String>> {
        let mut documents = Vec::new();
        read(&mut |text| {
            documents.push(text.to_owned());
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(documents)
    }

    fn read_csv(table: &[u8], sink: Sink) -> Result<()> {
        csv::read(table, Options::of("text").with_keys(None, Some(true)), false, sink)
    }

    proptest! {
        #![proptest_config(crate::stats::seeded(300))]

        #[test]
        fn any_documents_come_back_from_csv_and_json_lines_and_any_cut_is_survived(
            documents in vec("([aé,;\t\"\n \\\\😀]|text){1,7}", 1..6),
            first_column in select(&["", "n,", "n;", "n\t"][..]),
            line_end in select(&["\n", "\r\n"][..]),
            cut: Index,
        ) {
            let mut table = format!("{first_column}text\n");
            let mut json = String::new();
            for text in &documents {
                table += &format!("{first_column}\"{}\"\n", text.replace('"', "\"\""));
                json += &format!("{}{line_end}", serde_json::json!({ "text": text }));
            }
            let table = table.replace('\n', line_end).into_bytes();
            let json = json.into_bytes();

            assert_eq!(collect(|sink| read_csv(&table, sink)).unwrap(), documents);
            assert_eq!(collect(|sink| json::read(&json[..], Options::of("text"), sink)).unwrap(), documents);
            let array = serde_json::to_vec(&documents).unwrap();
            assert_eq!(collect(|sink| json::read(&array[..], Options::of("text"), sink)).unwrap(), documents);
            let _ = collect(|sink| read_csv(&table[..cut.index(table.len())], sink));
            let _ = collect(|sink| json::read(&json[..cut.index(json.len())], Options::of("text"), sink));
        }
    }
}
