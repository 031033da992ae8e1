//! One text column of a Parquet file. No other column is read.

use std::fs::File;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, bail};
use parquet::basic::Type;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{AsBytes, DataType};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::{Sink, find_column, no_column};

const DAMAGED: &str = "it is not a whole Parquet file";

pub fn read(file: File, column: &str, sink: Sink) -> Result<()> {
    crate::input::guarded(DAMAGED, || read_groups(file, column, sink))
}

fn read_groups(file: File, column: &str, sink: Sink) -> Result<()> {
    let reader = SerializedFileReader::new(file).context(DAMAGED)?;
    let columns = reader.metadata().file_metadata().schema_descr().columns();
    let names: Vec<String> = columns.iter().map(|column| column.path().string()).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let at = find_column(&names, column)?.ok_or_else(|| no_column(&names, column))?;
    let found = &columns[at];
    if found.max_rep_level() > 0
        || !matches!(found.physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY)
    {
        let holds = if found.max_rep_level() > 0 {
            "lists".into()
        } else {
            found.physical_type().to_string()
        };
        bail!(
            "the column `{}` holds {holds}, not text\nhelp: set `column` to another of `{}`",
            names[at],
            names.join("`, `")
        );
    }
    let mut row = 0;
    for group in 0..reader.num_row_groups() {
        let flow = match reader
            .get_row_group(group)
            .and_then(|group| group.get_column_reader(at))
            .context(DAMAGED)?
        {
            ColumnReader::ByteArrayColumnReader(values) => read_values(values, &mut row, sink)?,
            ColumnReader::FixedLenByteArrayColumnReader(values) => {
                read_values(values, &mut row, sink)?
            }
            _ => bail!(DAMAGED),
        };
        if flow.is_break() {
            break;
        }
    }
    Ok(())
}

fn read_values<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    row: &mut u64,
    sink: Sink,
) -> Result<ControlFlow<()>> {
    loop {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        let (records, ..) =
            reader.read_records(256, Some(&mut levels), None, &mut values).context(DAMAGED)?;
        if records == 0 {
            return Ok(ControlFlow::Continue(()));
        }
        // A required column has no levels; in any other, a value's level is the highest.
        let present =
            if values.is_empty() { i16::MAX } else { levels.iter().copied().max().unwrap_or(0) };
        let mut values = values.iter();
        for index in 0..records {
            *row += 1;
            let value = levels
                .get(index)
                .is_none_or(|&level| level == present)
                .then(|| values.next())
                .flatten();
            let text = std::str::from_utf8(value.map_or(&[], AsBytes::as_bytes));
            if sink(text.map_err(|_| {
                anyhow!("row {row} is not UTF-8 text\nhelp: set `column` to one that holds text")
            })?)?
            .is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
        }
    }
}
