//! Corpora with one document a line.

use std::io::{BufRead, Read};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};

use super::{MAX_PIECE_BYTES, Sink};
use crate::files::utf8;

pub fn text(reader: impl BufRead, sink: Sink) -> Result<()> {
    each_line(reader, |_, line| sink(line))
}

/// A line ends at LF, CRLF or CR.
pub fn each_line(
    mut reader: impl BufRead,
    mut take: impl FnMut(u64, &str) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut bytes = Vec::new();
    let mut number = 0;
    loop {
        bytes.clear();
        let read = reader.by_ref().take(MAX_PIECE_BYTES).read_until(b'\n', &mut bytes);
        let length =
            read.with_context(|| format!("it is damaged or cut short after line {number}"))?;
        if length == 0 {
            return Ok(());
        }
        if length as u64 == MAX_PIECE_BYTES {
            bail!(
                "line {} is over the limit of 1 GiB\nhelp: write one document a line",
                number + 1
            );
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
