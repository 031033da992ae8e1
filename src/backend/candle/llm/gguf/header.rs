//! The header of one GGUF file: its metadata, and where its tensors are. Start at [`Header`].
//!
//! candle's own reader stops at the first kind of tensor that it lacks, `IQ4_NL` among them.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::backend::candle::archive::{Entry, damaged};
use crate::backend::candle::kind::Kind;

const USUAL_ALIGNMENT: u64 = 32;
const MOST_DIMENSIONS: u32 = 4;
/// No text is this long, and no list has this many entries.
const TOO_LONG: u64 = 1 << 24;

const ARRAY: u32 = 9;

pub struct Header {
    pub metadata: Value,
    pub tensors: Vec<(String, Entry)>,
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let header = Reader(BufReader::new(file)).header(path);
        header.map_err(|cause| damaged(path, format!("it is not whole GGUF ({cause})")))
    }
}

struct Reader(BufReader<File>);

impl Reader {
    fn header(&mut self, path: &Path) -> Result<Header> {
        ensure!(&self.bytes()? == b"GGUF", "it does not start as GGUF does");
        let version = self.word()?;
        ensure!(matches!(version, 2 | 3), "its version is {version}, not 2 or 3");
        let tensor_count = self.length()?;
        let mut metadata = Value::Object(Default::default());
        for _ in 0..self.length()? {
            let key = self.text()?;
            metadata[key] = match self.word()? {
                ARRAY => self.array()?,
                other => self.value(other)?,
            };
        }
        let tensors = (0..tensor_count).map(|_| self.tensor(path));
        let mut tensors: Vec<_> = tensors.collect::<Result<_>>()?;

        let alignment = metadata["general.alignment"].as_u64().unwrap_or(USUAL_ALIGNMENT);
        let start = self.0.stream_position()?.checked_next_multiple_of(alignment);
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
            (0..dimensions).map(|_| self.length()).collect::<Result<_>>()?;
        // GGML lists the innermost dimension first.
        shape.reverse();
        let kind = Kind::of_number(self.word()?);
        let offset = u64::from_le_bytes(self.bytes()?);
        Ok((name, Entry { file: path.into(), offset, kind, shape }))
    }

    fn array(&mut self) -> Result<Value> {
        let element_type = self.word()?;
        (0..self.length()?).map(|_| self.value(element_type)).collect()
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
        let mut bytes = vec![0; self.length()?];
        self.0.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    fn length(&mut self) -> Result<usize> {
        let length = u64::from_le_bytes(self.bytes()?);
        ensure!(length < TOO_LONG, "it has a length of {length}");
        Ok(length as usize)
    }

    fn word(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.bytes()?))
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
