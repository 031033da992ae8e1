//! CSV as spreadsheets save it: any usual separator, blank rows, and a `sep=` line.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};
use itertools::Itertools;

use super::{MAX_PIECE_BYTES, Options, Sink, find_column, no_column};
use crate::files::utf8;

const SEPARATORS: &str = ",;\t|";

/// A byte that UTF-8 never has. With one column, a row is whole whichever marks it holds.
const NO_SEPARATOR: u8 = 0xFF;

/// A last row of our own. The parser lets an open quote swallow the rest of the file in
/// silence, and then this row arrives inside a field.
const END: &str = "\0end\0";

/// Hands the column's text in each row to `sink`.
///
/// Files with tabs are often written with no quoting. For one of those, this returns the first
/// line on which a quote mark seems to have joined rows.
pub fn read(
    mut reader: impl BufRead,
    options: Options,
    is_tsv: bool,
    sink: Sink,
) -> Result<Option<u64>> {
    let Some(header) = Header::read(&mut reader)? else { return Ok(None) };
    let layout = header.layout(options)?;
    let has_crlf = header.bytes.ends_with(b"\r\n");

    let end = format!("\n{END}");
    let whole_file = header.bytes.as_slice().chain(reader).chain(end.as_bytes());
    let mut rows = parser(layout.separator, options, whole_file.take(MAX_PIECE_BYTES));
    let mut row = ByteRecord::new();
    rows.read_byte_record(&mut row)?;
    let mut line = header.lines_before + 1;
    let mut first_joined = None;
    loop {
        rows.get_mut().set_limit(MAX_PIECE_BYTES);
        let has_row = rows
            .read_byte_record(&mut row)
            .with_context(|| format!("it is damaged or cut short after line {line}"))?;
        ensure!(rows.get_ref().limit() > 0, "the row after line {line} is over the limit of 1 GiB");
        if !has_row || row.as_slice() == END.as_bytes() {
            return Ok(first_joined);
        }
        // The parser ends a row at its CR, and so has not yet counted the LF before this one.
        let counted = row.position().map_or(0, |position| position.line() + u64::from(has_crlf));
        line = header.lines_before + counted;
        if layout.seems_joined(&row, is_tsv) {
            first_joined.get_or_insert(line);
        }
        let mut text = Cow::from(layout.text(&row, line)?);
        // A tool that turned row ends into CRLF did so inside quoted fields too.
        if has_crlf && text.contains('\r') {
            text = text.replace("\r\n", "\n").into();
        }
        if sink(&text)?.is_break() {
            return Ok(first_joined);
        }
    }
}

/// The first line that is neither blank nor a `sep=` line.
struct Header {
    /// All that was read of it, up to and with the first LF.
    bytes: Vec<u8>,
    text: String,
    lines_before: u64,
    declared_separator: Option<u8>,
}

impl Header {
    /// Returns `None` for a file that has no such line.
    fn read(reader: &mut impl BufRead) -> Result<Option<Self>> {
        let mut declared_separator = None;
        let mut lines_before = 0;
        loop {
            let mut bytes = Vec::new();
            if reader.take(MAX_PIECE_BYTES).read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            ensure!(
                (bytes.len() as u64) < MAX_PIECE_BYTES,
                "its header is over the limit of 1 GiB"
            );
            let line = utf8(&bytes, lines_before + 1)?.split(['\r', '\n']).next().unwrap_or("");
            let is_blank = line.chars().all(|c| c == ' ' || SEPARATORS.contains(c));
            if let Some(&[separator]) = line.trim_matches('"').as_bytes().strip_prefix(b"sep=") {
                declared_separator = Some(separator);
            } else if !is_blank {
                let text = line.to_owned();
                return Ok(Some(Self { bytes, text, lines_before, declared_separator }));
            }
            lines_before += 1;
        }
    }

    /// Finds the separator under which the header has the column.
    fn layout(&self, options: Options) -> Result<Layout> {
        let column = options.column;
        let separators = match self.declared_separator {
            Some(declared) => vec![declared],
            None => SEPARATORS.bytes().chain([NO_SEPARATOR]).collect(),
        };
        let mut widest = StringRecord::new();
        for (index, &separator) in separators.iter().enumerate() {
            let mut names = StringRecord::new();
            parser(separator, options, self.text.as_bytes()).read_record(&mut names)?;
            // A separator that splits nothing is not the file's, unless no other is left to try.
            let is_plausible = names.len() > 1 || index + 1 == separators.len();
            match find_column(&names.iter().collect_vec(), column)? {
                Some(column) if is_plausible => {
                    return Ok(Layout { separator, width: names.len(), column });
                }
                _ if names.len() > widest.len() => widest = names,
                _ => {}
            }
        }
        Err(no_column(&widest.iter().collect_vec(), column))
    }
}

struct Layout {
    separator: u8,
    /// How many fields the header has.
    width: usize,
    /// Which of them holds the documents.
    column: usize,
}

impl Layout {
    /// Rows that were joined leave a line break in a field, with a tab unless there is one column.
    fn seems_joined(&self, row: &ByteRecord, is_tsv: bool) -> bool {
        let bytes = row.as_slice();
        match self.separator {
            b'\t' => bytes.contains(&b'\t') && bytes.contains(&b'\n'),
            NO_SEPARATOR => is_tsv && bytes.contains(&b'\n'),
            _ => false,
        }
    }

    fn text<'a>(&self, row: &'a ByteRecord, line: u64) -> Result<&'a str> {
        if row.as_slice().ends_with(END.as_bytes()) {
            bail!(
                "the quote that opens on line {line} never closes\n\
                 help: the file may be cut short; if quote marks are only text, set `quoting = false`"
            );
        }
        if row.iter().skip(self.width).any(|field| !field.is_empty()) {
            bail!(
                "line {line} has {} fields, and the header {}\n\
                 help: put quotes around text that holds the separator; \
                 if quote marks are only text, set `quoting = false`",
                row.len(),
                self.width
            );
        }
        Ok(utf8(row.get(self.column).unwrap_or_default(), line)?)
    }
}

fn parser<R: Read>(separator: u8, options: Options, reader: R) -> Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).quoting(options.quoting).has_headers(false).flexible(true);
    builder.from_reader(reader)
}
