//! CSV as spreadsheets save it: any usual separator, blank rows, and a `sep=` line.

use std::borrow::Cow;
use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};
use itertools::Itertools;

use super::columns::RowSink;
use super::quotes::{self, Recorder};
use super::{MAX_PIECE_BYTES, Options, Sink, find_column, no_column};
use crate::files::utf8;
use crate::text::count;

const SEPARATORS: &str = ",;\t|";

/// A byte that UTF-8 never has. With one column, a row is whole whichever marks it holds.
const NO_SEPARATOR: u8 = 0xFF;

/// A last row of our own. The parser lets an open quote swallow the rest of the file in
/// silence, and then this row arrives inside a field.
const END: &str = "\0end\0";

/// Hands the column's text in each row to `sink`.
pub fn read(mut reader: impl BufRead, options: Options, is_tsv: bool, sink: Sink) -> Result<()> {
    let Some(header) = Header::read(&mut reader)? else { return Ok(()) };
    let (separator, column) = header.find_column(options)?;
    let dialect = Dialect::new(separator, options, is_tsv);
    each_cells(&header, reader, dialect, &[column], &mut |cells| sink(cells[0]))
}

/// The header's names, under the separator that gives the most.
pub fn names(mut reader: impl BufRead) -> Result<Vec<String>> {
    let Some(header) = Header::read(&mut reader)? else { return Ok(Vec::new()) };
    let names = header.names(header.likeliest_separator()?, true)?;
    let mut names = names.iter().map(|name| name.trim().to_owned()).collect_vec();
    // Spreadsheets write a separator for each column that was ever used.
    while names.pop_if(|name| name.is_empty()).is_some() {}
    Ok(names)
}

/// Hands on each row's cells at some positions among the [`names`].
pub fn read_rows(
    mut reader: impl BufRead,
    options: Options,
    is_tsv: bool,
    positions: &[usize],
    sink: RowSink,
) -> Result<()> {
    let Some(header) = Header::read(&mut reader)? else { return Ok(()) };
    let dialect = Dialect::new(header.likeliest_separator()?, options, is_tsv);
    each_cells(&header, reader, dialect, positions, sink)
}

fn each_cells(
    header: &Header,
    body: impl Read,
    dialect: Dialect,
    positions: &[usize],
    sink: RowSink,
) -> Result<()> {
    let has_crlf = header.has_crlf();
    let is_spaced = is_spaced(header.names(dialect.separator, false)?.as_byte_record());
    each_row(header, body, dialect, |row, line| {
        let mut cells = Vec::with_capacity(positions.len());
        for &column in positions {
            let mut field = row.get(column).unwrap_or_default();
            if is_spaced && column > 0 {
                field = field.strip_prefix(b" ").unwrap_or(field);
            }
            let text = utf8(field, line)?;
            // A tool that turned row ends into CRLF did so inside quoted fields too.
            let is_turned = has_crlf && text.contains('\r');
            cells.push(if is_turned { text.replace("\r\n", "\n").into() } else { Cow::from(text) });
        }
        match &cells[..] {
            [only] => sink(&[only]),
            all => sink(&all.iter().map(Cow::as_ref).collect_vec()),
        }
    })
}

/// A small table whose columns' names are not known, and which may have none.
pub struct Table {
    /// Trimmed, as are the others' fields.
    pub first_row: Vec<String>,
    /// Those that are not blank, each as wide as the first; or why they are no such rows.
    pub other_rows: Result<Vec<Vec<String>>>,
}

impl Table {
    /// The separator is one that splits every row into as many fields, if there is one.
    /// Gives `None` for a blank text.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let mut body = text.as_bytes();
        let Some(header) = Header::read(&mut body)? else { return Ok(None) };
        // Commas are the likeliest of these to be a part of a name.
        let separators = header.declared_separator.map_or(b"\t;|,".to_vec(), |mark| vec![mark]);
        let mut ragged = None;
        for separator in separators {
            if header.names(separator, true)?.len() > 1 {
                let table = Self::split(&header, body, separator)?;
                if table.other_rows.is_ok() {
                    return Ok(Some(table));
                }
                ragged.get_or_insert(table);
            }
        }
        ragged.map_or_else(|| Self::split(&header, body, NO_SEPARATOR), Ok).map(Some)
    }

    fn split(header: &Header, body: &[u8], separator: u8) -> Result<Self> {
        let names = header.names(separator, true)?;
        let dialect = Dialect { separator, quoting: true, is_quoting_open: false };
        let mut rows = Vec::new();
        let read = each_row(header, body, dialect, |row, line| {
            let fields = row.iter().take(names.len());
            let fields: Vec<String> = fields
                .map(|field| utf8(field, line).map(|text| text.trim().into()))
                .try_collect()?;
            if fields.iter().any(|field| !field.is_empty()) {
                ensure!(
                    fields.len() == names.len(),
                    "line {line} has {}, and the header {}\nhelp: complete it, or remove it",
                    count(fields.len(), "field"),
                    names.len()
                );
                rows.push(fields);
            }
            Ok(ControlFlow::Continue(()))
        });
        let first_row = names.iter().map(|name| name.trim().to_owned()).collect();
        Ok(Self { first_row, other_rows: read.map(|()| rows) })
    }
}

#[derive(Clone, Copy)]
struct Dialect {
    separator: u8,
    quoting: bool,
    /// Whether quote marks may just as well be text.
    is_quoting_open: bool,
}

impl Dialect {
    fn new(separator: u8, options: Options, is_tsv: bool) -> Self {
        // Files with tabs are often written with no quoting at all.
        let has_tabs = separator == b'\t' || (separator == NO_SEPARATOR && is_tsv);
        let is_quoting_open = has_tabs && options.quoting && !options.has_quoting_key;
        Self { separator, quoting: options.quoting, is_quoting_open }
    }
}

/// Hands on each row below the header, with the line on which it starts.
fn each_row(
    header: &Header,
    body: impl Read,
    dialect: Dialect,
    mut take: impl FnMut(&ByteRecord, u64) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let Dialect { separator, quoting, is_quoting_open } = dialect;
    let end = format!("\n{END}");
    let whole_file = header.bytes.as_slice().chain(body).chain(end.as_bytes());
    let recorder = Recorder::new(whole_file);
    let mut rows = parser(separator, quoting, recorder.take(MAX_PIECE_BYTES));
    let mut row = ByteRecord::new();
    rows.read_byte_record(&mut row)?;
    let width = row.len();
    let is_spaced = is_spaced(&row);
    let mut line = header.lines_before + 1;
    loop {
        rows.get_mut().set_limit(MAX_PIECE_BYTES);
        let start = rows.position().byte();
        let has_row = rows
            .read_byte_record(&mut row)
            .with_context(|| format!("it is damaged or cut short after line {line}"))?;
        ensure!(
            rows.get_ref().limit() > 0,
            "the row after line {line} is over the limit of 1 GiB\nhelp: check its quote marks"
        );
        if !has_row || row.as_slice() == END.as_bytes() {
            return Ok(());
        }
        // The parser ends a row at its CR, and so has not yet counted the LF before this one.
        let counted = row.position().map_or(0, |position| position.line());
        line = header.lines_before + counted + u64::from(header.has_crlf());
        if is_spaced && quoting && row.iter().skip(1).any(|field| field.starts_with(b" \"")) {
            bail!(
                "line {line} has a space before a quote mark, which then encloses nothing\n\
                 help: remove the space; if quote marks are only text, set `quoting = false`"
            );
        }
        check_fields(&row, width, line)?;
        let span = start..rows.position().byte();
        let written = rows.get_mut().get_mut().written(span);
        if is_quoting_open {
            quotes::check(&row, written, line, width)?;
        } else if quoting && separator != b'\t' && row.as_slice().contains(&b'\n') {
            // A stray quote mark swallows the rows up to the next one.
            quotes::check_enclosed(&row, written, line)?;
        }
        if take(&row, line)?.is_break() {
            return Ok(());
        }
    }
}

/// Whether a header was typed with a space after each separator, as its rows then are too.
fn is_spaced(header: &ByteRecord) -> bool {
    header.len() > 1 && header.iter().skip(1).all(|name| name.starts_with(b" "))
}

fn check_fields(row: &ByteRecord, width: usize, line: u64) -> Result<()> {
    if row.as_slice().ends_with(END.as_bytes()) {
        bail!(
            "the quote that opens on line {line} never closes\n\
             help: the file may be cut short; if quote marks are only text, set `quoting = false`"
        );
    }
    if row.iter().skip(width).any(|field| !field.is_empty()) {
        bail!(
            "line {line} has {} fields, and the header {width}\n\
             help: put quotes around text that holds the separator; \
             if quote marks are only text, set `quoting = false`",
            row.len()
        );
    }
    Ok(())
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
                "its header is over the limit of 1 GiB\nhelp: check its quote marks"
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

    fn has_crlf(&self) -> bool {
        self.bytes.ends_with(b"\r\n")
    }

    fn names(&self, separator: u8, quoting: bool) -> Result<StringRecord> {
        let mut names = StringRecord::new();
        parser(separator, quoting, self.text.as_bytes()).read_record(&mut names)?;
        Ok(names)
    }

    fn likeliest_separator(&self) -> Result<u8> {
        let mut best = (1, NO_SEPARATOR);
        for separator in SEPARATORS.bytes() {
            best = best.max((self.names(separator, true)?.len(), separator));
        }
        Ok(self.declared_separator.unwrap_or(best.1))
    }

    /// The separator under which the header has the column, and the column's position.
    fn find_column(&self, options: Options) -> Result<(u8, usize)> {
        let column = options.column;
        let separators = match self.declared_separator {
            Some(declared) => vec![declared],
            None => SEPARATORS.bytes().chain([NO_SEPARATOR]).collect(),
        };
        let mut widest = StringRecord::new();
        for (index, &separator) in separators.iter().enumerate() {
            let names = self.names(separator, options.quoting)?;
            // A separator that splits nothing is not the file's, unless no other is left to try.
            let is_plausible = names.len() > 1 || index + 1 == separators.len();
            match find_column(&names.iter().collect_vec(), column)? {
                Some(column) if is_plausible => return Ok((separator, column)),
                _ if names.len() > widest.len() => widest = names,
                _ => {}
            }
        }
        let place = format!("line {} must be the header", self.lines_before + 1);
        Err(no_column(&widest.iter().collect_vec(), column).context(place))
    }
}

fn parser<R: Read>(separator: u8, quoting: bool, reader: R) -> Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).quoting(quoting).has_headers(false).flexible(true);
    builder.from_reader(reader)
}
