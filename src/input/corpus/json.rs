//! Corpora in JSON: one object a line, or one array of objects or texts.

use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, ensure};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde_json::value::RawValue;

use super::lines::each_line;
use super::{MAX_PIECE_BYTES, Options, Sink, chat, find_column_or_chat, no_column};
use crate::files::utf8;
use crate::input::python_json::{replace_lone_surrogates, replace_non_finite};

/// A record without the column counts as null, unless no record has it.
pub fn read(mut reader: impl BufRead, options: Options, sink: Sink) -> Result<()> {
    let mut records = Records { options, has_column: false, other_names: IndexSet::new() };
    if reader.fill_buf()?.trim_ascii_start().starts_with(b"[") {
        records.read_array(reader, sink)?;
    } else {
        each_line(reader, |number, line| {
            if line.trim().is_empty() {
                return Ok(ControlFlow::Continue(()));
            }
            sink(&records.text(line, &|| format!("line {number}"))?)
        })?;
    }
    if !records.has_column && !records.other_names.is_empty() {
        let names = records.other_names.iter().map(String::as_str).collect_vec();
        return Err(no_column(&names, options.column));
    }
    Ok(())
}

/// Names a record in an error.
type Place<'a> = &'a dyn Fn() -> String;

struct Records<'a> {
    options: Options<'a>,
    has_column: bool,
    /// The first names in records that lack the column.
    other_names: IndexSet<String>,
}

impl Records<'_> {
    fn read_array(&mut self, reader: impl Read, sink: Sink) -> Result<()> {
        let mut bytes = Vec::new();
        reader
            .take(MAX_PIECE_BYTES)
            .read_to_end(&mut bytes)
            .context("it is damaged or cut short")?;
        ensure!(
            (bytes.len() as u64) < MAX_PIECE_BYTES,
            "the array is over the limit of 1 GiB\nhelp: write one object a line"
        );
        let standard = with_nulls(utf8(&bytes, 1)?);
        let items: Vec<&RawValue> = serde_json::from_str(&standard).map_err(|cause| {
            anyhow!(
                "it is not one JSON array: {cause}\n\
                 help: write one whole array, or one whole object a line"
            )
        })?;
        for (item, number) in items.into_iter().zip(1..) {
            let place = || format!("item {number}");
            let text = match parse_text(item) {
                Ok(text) if self.options.keeps_json || self.options.keeps_records => {
                    serde_json::to_string(&text)?
                }
                Ok(text) => text,
                Err(_) => self.text(item.get(), &place)?,
            };
            if sink(&text)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// The column's text in one record.
    fn text(&mut self, json: &str, place: Place) -> Result<String> {
        let standard;
        let parsed = match serde_json::from_str(json) {
            Ok(record) => Ok(record),
            Err(_) => {
                standard = replace_lone_surrogates(&with_nulls(json));
                serde_json::from_str(&standard)
            }
        };
        let record: IndexMap<String, &RawValue> = parsed.map_err(|cause| {
            let cause = cause.to_string().replace("line 1 ", "");
            anyhow!(
                "{} is not a JSON object: {cause}\nhelp: write one whole object a line",
                place()
            )
        })?;
        if self.options.keeps_records {
            return Ok(replace_lone_surrogates(&serde_json::to_string(&record)?));
        }
        let names = record.keys().map(String::as_str).collect_vec();
        let Some(at) = find_column_or_chat(&names, self.options.column)? else {
            if self.options.needs_column && !names.is_empty() {
                return Err(no_column(&names, self.options.column).context(place()));
            }
            let room = 100_usize.saturating_sub(self.other_names.len());
            self.other_names.extend(record.keys().take(room).cloned());
            return Ok(String::new());
        };
        self.has_column = true;
        let json = record[at].get();
        if self.options.keeps_json {
            return Ok(replace_lone_surrogates(json));
        }
        let text = parse_text(record[at]).ok().or_else(|| {
            let is_number = self.options.takes_numbers && json.parse::<f64>().is_ok();
            if is_number { Some(json.into()) } else { parse_chat(json) }
        });
        text.ok_or_else(|| {
            anyhow!(
                "{}: `{}` is not text\nhelp: set `column` to one that holds text",
                place(),
                names[at]
            )
        })
    }
}

/// pandas writes a missing text as `NaN`.
fn with_nulls(json: &str) -> String {
    replace_non_finite(json, |_| "null".into())
}

fn parse_chat(json: &str) -> Option<String> {
    chat::text(serde_json::from_str(&replace_lone_surrogates(json)).ok()?)
}

/// A null is an empty text.
fn parse_text(value: &RawValue) -> serde_json::Result<String> {
    let text: Option<String> = serde_json::from_str(value.get())
        .or_else(|_| serde_json::from_str(&replace_lone_surrogates(value.get())))?;
    Ok(text.unwrap_or_default())
}
