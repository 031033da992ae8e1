//! CSV as spreadsheets save it: any usual separator, blank rows, and a `sep=` line.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail};
use csv::{ByteRecord, Reader, ReaderBuilder};

use super::{Sink, find_column, no_column, utf8};

const SEPARATORS: &str = ",;\t|";

/// A last row of our own. The parser lets an open quote swallow the rest of the file in
/// silence, and then this row arrives inside a field.
const END: &str = "\0end\0";

pub fn read(mut reader: impl BufRead, column: &str, sink: Sink) -> Result<()> {
    let (mut start, mut skipped, mut declared) = (Vec::new(), 0, None);
    let header = loop {
        start.clear();
        if reader.read_until(b'\n', &mut start)? == 0 {
            return Ok(());
        }
        let line = utf8(&start, skipped + 1)?.split(['\r', '\n']).next().unwrap_or("");
        match line.trim_matches('"').strip_prefix("sep=") {
            Some(separator) if separator.len() == 1 => declared = separator.bytes().next(),
            _ if line.chars().all(|c| c == ' ' || SEPARATORS.contains(c)) => {}
            _ => break line.to_owned(),
        }
        skipped += 1;
    };
    let (separator, width, at) = layout(&header, declared, column)?;
    // A tool that turned row ends into CRLF did so inside quoted fields too.
    let windows = start.ends_with(b"\r\n");

    let end = format!("\n{END}");
    let mut rows = parser(separator, start.as_slice().chain(reader).chain(end.as_bytes()));
    let mut row = ByteRecord::new();
    rows.read_byte_record(&mut row)?;
    let mut line = skipped + 1;
    while rows
        .read_byte_record(&mut row)
        .with_context(|| format!("it is damaged or cut short after line {line}"))?
    {
        line = skipped + row.position().map_or(0, |position| position.line() + u64::from(windows));
        if row.as_slice() == END.as_bytes() {
            break;
        } else if row.as_slice().ends_with(END.as_bytes()) {
            bail!(
                "the quote that opens on line {line} never closes\nhelp: the file may be cut short"
            );
        } else if row.iter().skip(width).any(|field| !field.is_empty()) {
            bail!(
                "line {line} has {} fields, and the header {width}\nhelp: put quotes around text that holds the separator",
                row.len()
            );
        }
        let text = utf8(row.get(at).unwrap_or_default(), line)?;
        if if windows && text.contains('\r') {
            sink(&text.replace("\r\n", "\n"))
        } else {
            sink(text)
        }?
        .is_break()
        {
            break;
        }
    }
    Ok(())
}

/// The separator under which the header has the column, the header's width, and the column's place.
fn layout(header: &str, declared: Option<u8>, column: &str) -> Result<(u8, usize, usize)> {
    // With one column nothing separates, so a row is whole whichever marks it holds.
    const NONE: u8 = 0xFF;
    let mut widest = Vec::new();
    for separator in declared
        .map_or_else(|| SEPARATORS.bytes().chain([NONE]).collect(), |separator| vec![separator])
    {
        let fields: Vec<String> = parser(separator, header.as_bytes())
            .records()
            .next()
            .transpose()?
            .iter()
            .flatten()
            .map(Into::into)
            .collect();
        let found = find_column(&fields.iter().map(String::as_str).collect::<Vec<_>>(), column)?;
        match found {
            Some(at) if fields.len() > 1 || separator == NONE || declared.is_some() => {
                return Ok((separator, fields.len(), at));
            }
            _ if fields.len() > widest.len() => widest = fields,
            _ => {}
        }
    }
    Err(no_column(&widest.iter().map(String::as_str).collect::<Vec<_>>(), column))
}

fn parser<R: Read>(separator: u8, reader: R) -> Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(reader)
}
