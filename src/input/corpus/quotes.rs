//! Refuses a table whose quote marks may be text. Start at [`check`].
//!
//! Spreadsheets and pandas quote a TSV's fields, and most scripts do not. The parser takes any
//! quote mark at a field's start as an opening one, and never complains.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::{Result, bail};
use csv::ByteRecord;

const HELP: &str = "help: set `quoting = false` if quote marks are only text in this file, \
                    or `quoting = true` if they enclose fields";

/// Holds a parsed row against the bytes that it was `written` as.
pub fn check(row: &ByteRecord, written: &[u8], line: u64, width: usize) -> Result<()> {
    if !written.contains(&b'"') {
        return Ok(());
    }
    // Rows that were joined leave a line break in a field, with a tab unless there is one column.
    let bytes = row.as_slice();
    let has_break = bytes.contains(&b'\n') || bytes.contains(&b'\r');
    if has_break && (width == 1 || bytes.contains(&b'\t')) {
        bail!("a quote mark on line {line} joins several lines into one row\n{HELP}");
    }
    if row.len() < width && bytes.contains(&b'\t') {
        bail!("a quote mark on line {line} joins several fields into one\n{HELP}");
    }
    check_enclosed(row, written, line)
}

/// Fails where text goes on after a closing quote mark, which no writer of tables does.
pub fn check_enclosed(row: &ByteRecord, written: &[u8], line: u64) -> Result<()> {
    // Blank lines before the row come with it.
    let start = written.iter().take_while(|byte| b"\r\n".contains(byte)).count();
    let mut rest = &written[start..];
    for field in row {
        let mut length = field.len();
        if rest.starts_with(b"\"") {
            let quoted = quoted(field);
            if !rest.starts_with(&quoted) {
                bail!("the quote marks on line {line} enclose only a part of a field\n{HELP}");
            }
            length = quoted.len();
        }
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    Ok(())
}

/// A field as a writer that quotes would put it.
fn quoted(field: &[u8]) -> Vec<u8> {
    let parts: Vec<&[u8]> = field.split(|&byte| byte == b'"').collect();
    [b"\"", &parts.join(&b"\"\""[..])[..], b"\""].concat()
}

/// A reader that keeps what the parser has read, until that is asked for.
pub struct Recorder<R> {
    inner: R,
    kept: Vec<u8>,
    /// The place in the file of the first byte that is kept.
    offset: u64,
}

impl<R> Recorder<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, kept: Vec::new(), offset: 0 }
    }

    /// These bytes of the file. Earlier ones cannot be asked for afterwards.
    pub fn written(&mut self, span: Range<u64>) -> &[u8] {
        let passed = (span.start - self.offset) as usize;
        // Dropping them at every row would move the parser's whole buffer each time.
        if passed > self.kept.len() / 2 {
            self.kept.drain(..passed);
            self.offset = span.start;
        }
        &self.kept[(span.start - self.offset) as usize..(span.end - self.offset) as usize]
    }
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.kept.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}
