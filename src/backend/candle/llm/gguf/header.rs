//! The header of one GGUF file: its metadata, and where its tensors are. Start at [`Header`].
//!
//! candle's own reader stops at the first kind of tensor that it lacks, `IQ4_NL` among them.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::backend::candle::archive::{Entry, damaged};
use crate::backend::candle::kind::Kind;

const USUAL_ALIGNMENT: u64 = 32;
const MOST_DIMENSIONS: u32 = 4;
/// The greatest vocabularies take under a quarter of these bytes, and a third of these entries.
const MOST_BYTES: u64 = 64 << 20;
/// An entry of one byte takes far more than that in memory.
const MOST_ENTRIES: u64 = 4_000_000;

const ARRAY: u32 = 9;

pub struct Header {
    pub metadata: Value,
    pub tensors: Vec<(String, Entry)>,
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file_bytes = file.metadata()?.len();
        let mut reader = Reader { file: BufReader::new(file), file_bytes, position: 0, entries: 0 };
        reader.header(path).map_err(|cause| {
            if cause.is::<TooLarge>() {
                cause.context(path.display().to_string())
            } else {
                damaged(path, format!("it is not whole GGUF ({cause})"))
            }
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "its header is over the maximum of {} MiB, or of {MOST_ENTRIES} entries\n\
     help: no model needs that much; convert it again, with less metadata",
    MOST_BYTES >> 20
)]
struct TooLarge;

struct Reader {
    file: BufReader<File>,
    file_bytes: u64,
    position: u64,
    /// The keys, tensors and elements of lists so far.
    entries: u64,
}

impl Reader {
    fn header(&mut self, path: &Path) -> Result<Header> {
        ensure!(&self.bytes()? == b"GGUF", "it does not start as GGUF does");
        let version = self.word()?;
        ensure!(matches!(version, 2 | 3), "its version is {version}, not 2 or 3");
        let tensor_count = self.count()?;
        let mut metadata = Value::Object(Default::default());
        for _ in 0..self.count()? {
            let key = self.text()?;
            metadata[key] = match self.word()? {
                ARRAY => self.array()?,
                other => self.value(other)?,
            };
        }
        let tensors = (0..tensor_count).map(|_| self.tensor(path));
        let mut tensors: Vec<_> = tensors.collect::<Result<_>>()?;

        let alignment = metadata["general.alignment"].as_u64().unwrap_or(USUAL_ALIGNMENT);
        let start = self.position.checked_next_multiple_of(alignment);
        let start = start.context("its alignment is 0")?;
        for (_, entry) in &mut tensors {
            entry.offset = entry.offset.saturating_add(start);
        }
        Ok(Header { metadata, tensors })
    }

    fn tensor(&mut self, path: &Path) -> Result<(String, Entry)> {
        let name = self.text()?;
        let dimensions = self.word()?;
        ensure!(dimensions <= MOST_DIMENSIONS, "{name} has {dimensions} dimensions");
        let mut shape: Vec<usize> =
            (0..dimensions).map(|_| self.dimension()).collect::<Result<_>>()?;
        // GGML lists the innermost dimension first.
        shape.reverse();
        let kind = Kind::of_number(self.word()?);
        let offset = u64::from_le_bytes(self.bytes()?);
        Ok((name, Entry { file: path.into(), offset, kind, shape }))
    }

    fn array(&mut self) -> Result<Value> {
        let element_type = self.word()?;
        (0..self.count()?).map(|_| self.value(element_type)).collect()
    }

    fn value(&mut self, value_type: u32) -> Result<Value> {
        Ok(match value_type {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.word()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.text()?.into(),
            10 => u64::from_le_bytes(self.bytes()?).into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            other => bail!("it has a value of the type {other}"),
        })
    }

    fn text(&mut self) -> Result<String> {
        let length = self.length()?;
        self.advance(length)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    fn dimension(&mut self) -> Result<usize> {
        let size = u64::from_le_bytes(self.bytes()?);
        ensure!(size < 1 << 24, "it has a dimension of {size}");
        Ok(size as usize)
    }

    /// The number of entries that follow.
    fn count(&mut self) -> Result<u64> {
        let count = self.length()?;
        self.entries += count;
        ensure!(self.entries <= MOST_ENTRIES, TooLarge);
        Ok(count)
    }

    /// A length that the file could not hold is damage, whatever the maximum.
    fn length(&mut self) -> Result<u64> {
        let length = u64::from_le_bytes(self.bytes()?);
        ensure!(length <= self.file_bytes, "it has a length of {length}");
        Ok(length)
    }

    fn advance(&mut self, bytes: u64) -> Result<()> {
        self.position += bytes;
        ensure!(self.position <= MOST_BYTES, TooLarge);
        Ok(())
    }

    fn word(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.bytes()?))
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
