//! Several columns of a table at once, each cell as text. Start at [`read_rows`].

use std::fs::File;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::{Kind, Options, csv, decoded, ending, find_column, parquet, read, read_all};
use crate::value::Table;

pub type RecordSink<'a> = &'a mut dyn FnMut(Table) -> Result<ControlFlow<()>>;
pub type RowSink<'a> = &'a mut dyn FnMut(&[&str]) -> Result<ControlFlow<()>>;

/// In the file's order. Those of JSON are the first record's.
pub fn column_names(path: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let place = || path.display().to_string();
    match Kind::of(path) {
        Kind::Text => bail!(
            "{} is plain text, and has no columns\nhelp: use CSV, JSON lines or Parquet",
            place()
        ),
        Kind::Csv => names = csv::names(decoded(File::open(path)?)?).with_context(place)?,
        Kind::Parquet => names = parquet::names(File::open(path)?).with_context(place)?,
        Kind::Json => each_record(path, &mut |record| {
            names.extend(record.into_iter().map(|(name, _)| name));
            Ok(ControlFlow::Break(()))
        })?,
    }
    Ok(names)
}

/// The place of a column among a file's `names`.
pub fn position(names: &[String], column: &str) -> Result<usize> {
    let names = names.iter().map(String::as_str).collect_vec();
    find_column(&names, column)?.with_context(|| {
        let others = names.iter().take(100).join("`, `");
        format!("there is no column `{column}`\nhelp: its columns are `{others}`")
    })
}

/// Hands each row's cells in `columns` to `sink`. A null is an empty cell.
pub fn read_rows(
    path: &Path,
    columns: &[&str],
    quoting: Option<bool>,
    sink: RowSink,
) -> Result<()> {
    let place = || path.display().to_string();
    let names = column_names(path)?;
    let positions = columns.iter().map(|column| position(&names, column));
    let positions: Vec<usize> = positions.try_collect().with_context(place)?;
    let options = |at: usize| Options {
        takes_numbers: true,
        ..Options::of(&names[at]).with_keys(None, quoting)
    };
    match Kind::of(path) {
        Kind::Csv => {
            let (file, is_tsv) = (decoded(File::open(path)?)?, ending(path) == "tsv");
            csv::read_rows(file, options(positions[0]), is_tsv, &positions, sink)
                .with_context(place)
        }
        Kind::Json => each_record(path, &mut |record| {
            let values = positions.iter().map(|&at| record.get(&names[at]).cloned());
            let cells = values.map(|value| match value.unwrap_or_default() {
                Value::Null => String::new(),
                Value::String(text) => text,
                other => other.to_string(),
            });
            sink(&cells.collect_vec().iter().map(String::as_str).collect_vec())
        }),
        Kind::Parquet | Kind::Text => {
            let cells: Vec<_> =
                positions.iter().map(|&at| read_all(path, options(at))).try_collect()?;
            for row in 0..cells.iter().map(Vec::len).min().unwrap_or(0) {
                let row = cells.iter().map(|column| column[row].as_str()).collect_vec();
                if sink(&row).with_context(place)?.is_break() {
                    break;
                }
            }
            Ok(())
        }
    }
}

/// One column's cell in each row.
pub fn read_cells(path: &Path, column: &str, quoting: Option<bool>) -> Result<Vec<String>> {
    let mut cells = Vec::new();
    read_rows(path, &[column], quoting, &mut |row| {
        cells.push(row[0].into());
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(cells)
}

/// Hands on each row whole. Lists, tables and numbers stay what they are, except in CSV.
pub fn read_records(path: &Path, quoting: Option<bool>, sink: RecordSink) -> Result<()> {
    match Kind::of(path) {
        Kind::Json => each_record(path, sink),
        Kind::Parquet => parquet::read_records(File::open(path)?, sink)
            .with_context(|| path.display().to_string()),
        Kind::Csv | Kind::Text => {
            let mut names = column_names(path)?;
            // pandas gives its index no name.
            names.retain(|name| !name.is_empty());
            if names.is_empty() {
                return Ok(());
            }
            read_rows(
                path,
                &names.iter().map(String::as_str).collect_vec(),
                quoting,
                &mut |cells| {
                    sink(names.iter().cloned().zip(cells.iter().map(|&cell| cell.into())).collect())
                },
            )
        }
    }
}

fn each_record(path: &Path, sink: RecordSink) -> Result<()> {
    let options = Options { keeps_records: true, ..Options::of("") };
    read(path, options, &mut |json| {
        sink(serde_json::from_str(json).context("a row is no JSON object")?)
    })
}
