//! Parquet files. Only [`read_records`] reads more than the one column that is asked for.

use std::fs::File;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, bail};
use half::f16;
use itertools::Itertools;
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{AsBytes, DataType, Decimal};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, Type as Schema};
use serde_json::Value;

use super::columns::RecordSink;
use super::{Options, Sink, chat, find_column_or_chat, no_column};

const DAMAGED: &str = "it is not a whole Parquet file";

pub fn read(file: File, options: Options, sink: Sink) -> Result<()> {
    crate::input::guarded(DAMAGED, || read_groups(file, options, sink))
}

pub fn names(file: File) -> Result<Vec<String>> {
    crate::input::guarded(DAMAGED, || {
        let reader = SerializedFileReader::new(file).context(DAMAGED)?;
        Ok(reader
            .metadata()
            .file_metadata()
            .schema_descr()
            .columns()
            .iter()
            .map(|own| name(own))
            .collect())
    })
}

fn read_groups(file: File, options: Options, sink: Sink) -> Result<()> {
    let reader = SerializedFileReader::new(file).context(DAMAGED)?;
    let columns = reader.metadata().file_metadata().schema_descr().columns();
    let at = choose_column(columns, options)?;
    let column = &columns[at];
    let mut rows = Rows { sink, present_level: column.max_def_level(), count: 0 };
    for group in 0..reader.num_row_groups() {
        let group = reader.get_row_group(group).context(DAMAGED)?;
        let flow = match group.get_column_reader(at).context(DAMAGED)? {
            ColumnReader::Int32ColumnReader(values) if is_coded(column) => {
                let field = |value: &i32| Field::convert_int32(column, *value);
                rows.read(values, |value, text| add_field(&field(value), text))?
            }
            ColumnReader::Int64ColumnReader(values) if is_coded(column) => {
                let field = |value: &i64| Field::convert_int64(column, *value);
                rows.read(values, |value, text| add_field(&field(value), text))?
            }
            ColumnReader::ByteArrayColumnReader(values) if is_coded(column) => {
                rows.read(values, |value, text| add_field(&number(column, value), text))?
            }
            ColumnReader::FixedLenByteArrayColumnReader(values) if is_coded(column) => {
                rows.read(values, |value, text| add_field(&number(column, value), text))?
            }
            ColumnReader::ByteArrayColumnReader(values) => rows.read(values, add_bytes)?,
            ColumnReader::FixedLenByteArrayColumnReader(values) => rows.read(values, add_bytes)?,
            ColumnReader::BoolColumnReader(values) => rows.read(values, add_number)?,
            ColumnReader::Int32ColumnReader(values) => rows.read(values, add_number)?,
            ColumnReader::Int64ColumnReader(values) => rows.read(values, add_number)?,
            ColumnReader::FloatColumnReader(values) => rows.read(values, add_number)?,
            ColumnReader::DoubleColumnReader(values) => rows.read(values, add_number)?,
            _ => bail!(DAMAGED),
        };
        if flow.is_break() {
            break;
        }
    }
    Ok(())
}

/// Hands on each row's entry whole. This is slower than [`read`], but a chat keeps its roles.
pub fn read_values(
    file: File,
    options: Options,
    take: &mut dyn FnMut(Value) -> Result<ControlFlow<()>>,
) -> Result<()> {
    crate::input::guarded(DAMAGED, || {
        let reader = SerializedFileReader::new(file).context(DAMAGED)?;
        let schema = reader.metadata().file_metadata().schema_descr();
        // A list that is no chat has no column under its own name, but only under its leaves'.
        let fields = schema.root_schema().get_fields();
        let field = match fields.iter().find(|field| field.name() == options.column) {
            Some(field) => field.clone(),
            None => schema.get_column_root_ptr(choose_column(schema.columns(), options)?),
        };
        let only_that =
            Schema::group_type_builder(schema.name()).with_fields(vec![field]).build()?;
        for row in reader.get_row_iter(Some(only_that)).context(DAMAGED)? {
            let entry = row.context(DAMAGED)?.into_columns().pop().context(DAMAGED)?.1;
            if take(to_value(&entry))?.is_break() {
                break;
            }
        }
        Ok(())
    })
}

pub fn read_records(file: File, sink: RecordSink) -> Result<()> {
    crate::input::guarded(DAMAGED, || {
        for row in SerializedFileReader::new(file).context(DAMAGED)? {
            let cells = row.context(DAMAGED)?.into_columns().into_iter();
            if sink(cells.map(|(name, own)| (name, to_value(&own))).collect())?.is_break() {
                break;
            }
        }
        Ok(())
    })
}

fn to_value(field: &Field) -> Value {
    match field {
        Field::Str(text) => text.as_str().into(),
        Field::Bytes(bytes) => bytes.as_utf8().ok().into(),
        Field::ListInternal(list) => list.elements().iter().map(to_value).collect(),
        Field::Group(row) => {
            row.get_column_iter().map(|(name, own)| (name, to_value(own))).collect()
        }
        Field::MapInternal(map) => {
            let name = |key| to_value(key).as_str().map_or_else(|| key.to_string(), Into::into);
            map.entries().iter().map(|(key, own)| (name(key), to_value(own))).collect()
        }
        Field::Float(real) if real.is_nan() => Value::Null,
        Field::Double(real) if real.is_nan() => Value::Null,
        Field::Float16(real) if real.is_nan() => Value::Null,
        Field::Double(real) if real.is_finite() => (*real).into(),
        // Nulls, booleans and numbers are written as JSON has them, and dates are texts.
        other => {
            let text = written(other);
            serde_json::from_str(&text).unwrap_or_else(|_| text.as_str().into())
        }
    }
}

/// The position of the column, which must hold what the caller can take.
fn choose_column(columns: &[ColumnDescPtr], options: Options) -> Result<usize> {
    let names = columns.iter().map(|column| name(column)).collect_vec();
    let names = names.iter().map(String::as_str).collect_vec();
    let found = find_column_or_chat(&names, options.column)?;
    let at = found.ok_or_else(|| no_column(&names, options.column))?;
    let column = &columns[at];
    let is_usable = match column.physical_type() {
        _ if column.max_rep_level() > 0 => is_chat(column),
        Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => options.takes_numbers || !is_coded(column),
        Type::BOOLEAN | Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE => {
            options.takes_numbers
        }
        Type::INT96 => false,
    };
    if !is_usable {
        let is_list = column.max_rep_level() > 0;
        let holds = if is_list { "lists".into() } else { column.physical_type().to_string() };
        bail!(
            "the column `{}` holds {holds}, not text\nhelp: set `column` to another of `{}`",
            names[at],
            names.join("`, `")
        );
    }
    Ok(at)
}

/// What was said in a list of messages goes by the list's own name.
fn name(column: &ColumnDescriptor) -> String {
    if is_chat(column) { column.path().parts()[0].clone() } else { column.path().string() }
}

fn is_chat(column: &ColumnDescriptor) -> bool {
    let is_spoken = |part: &String| chat::SPOKEN_FIELDS.contains(&part.as_str());
    let inner = &column.path().parts()[1..];
    let is_part_of_content = column.name() == "text" && inner.iter().any(is_spoken);
    let is_of_a_map = inner.iter().any(|part| part == "key_value");
    column.max_rep_level() > 0
        && column.physical_type() == Type::BYTE_ARRAY
        && (inner.last().is_some_and(is_spoken) || is_part_of_content)
        && !is_of_a_map
}

/// Whether a column holds other values than those that are stored, as decimals and dates do.
fn is_coded(column: &ColumnDescriptor) -> bool {
    use ConvertedType::{DATE, DECIMAL, TIMESTAMP_MICROS, TIMESTAMP_MILLIS, UINT_32, UINT_64};
    let coded = [DECIMAL, UINT_32, UINT_64, DATE, TIMESTAMP_MILLIS, TIMESTAMP_MICROS];
    coded.contains(&column.converted_type()) || is_float16(column)
}

fn is_float16(column: &ColumnDescriptor) -> bool {
    column.logical_type_ref() == Some(&LogicalType::Float16)
}

/// A number that is stored as bytes.
fn number(column: &ColumnDescriptor, stored: &impl AsBytes) -> Field {
    match *stored.as_bytes() {
        [low, high] if is_float16(column) => Field::Double(f16::from_le_bytes([low, high]).into()),
        ref bytes => {
            let [precision, scale] = [column.type_precision(), column.type_scale()];
            Field::Decimal(Decimal::from_bytes(bytes.to_vec().into(), precision, scale))
        }
    }
}

fn written(field: &Field) -> String {
    match field {
        // The library gives zero and negative numbers an exponent.
        Field::Double(real) => real.to_string(),
        // It ends a decimal that has no fraction with a point.
        _ => field.to_string().trim_end_matches('.').into(),
    }
}

fn add_field(field: &Field, text: &mut Vec<u8>) {
    text.extend(written(field).bytes());
}

fn add_bytes(value: &impl AsBytes, text: &mut Vec<u8>) {
    text.extend(value.as_bytes());
}

fn add_number(value: &impl ToString, text: &mut Vec<u8>) {
    text.extend(value.to_string().bytes());
}

struct Rows<'a> {
    sink: Sink<'a>,
    /// The definition level of a value that is not null.
    present_level: i16,
    count: u64,
}

impl Rows<'_> {
    /// Hands on each row of one group. The values of a list are joined, a line apart.
    fn read<T: DataType>(
        &mut self,
        mut reader: ColumnReaderImpl<T>,
        add: impl Fn(&T::T, &mut Vec<u8>),
    ) -> Result<ControlFlow<()>> {
        let mut text = Vec::new();
        loop {
            let mut definitions = Vec::new();
            let mut repetitions = Vec::new();
            let mut values = Vec::new();
            let (rows, _, slots) = reader
                .read_records(256, Some(&mut definitions), Some(&mut repetitions), &mut values)
                .context(DAMAGED)?;
            if rows == 0 {
                return Ok(ControlFlow::Continue(()));
            }
            let mut values = values.iter();
            // A column that cannot be null has no definition levels, and one that is no list has
            // no repetition levels.
            for slot in 0..slots {
                if definitions.get(slot).is_none_or(|&level| level == self.present_level) {
                    if !text.is_empty() {
                        text.push(b'\n');
                    }
                    add(values.next().context(DAMAGED)?, &mut text);
                }
                let ends_row = repetitions.get(slot + 1).is_none_or(|&level| level == 0);
                if ends_row && self.hand_on(&mut text)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
    }

    fn hand_on(&mut self, bytes: &mut Vec<u8>) -> Result<ControlFlow<()>> {
        self.count += 1;
        let text = std::str::from_utf8(bytes).map_err(|_| {
            anyhow!(
                "row {} is not UTF-8 text\nhelp: set `column` to one that holds text",
                self.count
            )
        })?;
        let flow = (self.sink)(text);
        bytes.clear();
        flow
    }
}
