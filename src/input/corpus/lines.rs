//! Corpora with one document a line: plain text, and JSON lines.

use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, bail};
use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;

use super::{Sink, find_column, no_column};
use crate::files::utf8;

const MAX_LINE_BYTES: u64 = 1 << 30;

pub fn text(reader: impl BufRead, sink: Sink) -> Result<()> {
    each_line(reader, |_, line| sink(line))
}

/// A record without the column counts as null, unless no record has it.
pub fn json(reader: impl BufRead, column: &str, sink: Sink) -> Result<()> {
    let mut others = IndexSet::new();
    let mut found = false;
    each_line(reader, |number, line| {
        if line.trim().is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        let record: IndexMap<String, &RawValue> = serde_json::from_str(line).map_err(|cause| {
            let cause = cause.to_string().replace("line 1 ", "");
            anyhow!(
                "line {number} is not a JSON object: {cause}\nhelp: write one whole object a line"
            )
        })?;
        let names: Vec<&str> = record.keys().map(String::as_str).collect();
        let Some(at) = find_column(&names, column)? else {
            others.extend(record.keys().take(100_usize.saturating_sub(others.len())).cloned());
            return sink("");
        };
        found = true;
        let text: Option<String> = serde_json::from_str(record[at].get())
            .with_context(|| format!("line {number}: `{}` is not text", names[at]))?;
        sink(&text.unwrap_or_default())
    })?;
    if !found && !others.is_empty() {
        return Err(no_column(&others.iter().map(String::as_str).collect::<Vec<_>>(), column));
    }
    Ok(())
}

/// A line ends at LF, CRLF or CR.
fn each_line(
    mut reader: impl BufRead,
    mut take: impl FnMut(u64, &str) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut bytes = Vec::new();
    let mut number = 0;
    loop {
        bytes.clear();
        let read = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes);
        let length =
            read.with_context(|| format!("it is damaged or cut short after line {number}"))?;
        if length == 0 {
            return Ok(());
        }
        if length as u64 == MAX_LINE_BYTES {
            bail!("line {} is over the limit of 1 GiB", number + 1);
        }
        let lines = bytes.strip_suffix(b"\n").unwrap_or(&bytes);
        for line in utf8(lines.strip_suffix(b"\r").unwrap_or(lines), number + 1)?.split('\r') {
            number += 1;
            if take(number, line)?.is_break() {
                return Ok(());
            }
        }
    }
}
