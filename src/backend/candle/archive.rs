//! Files of named tensors, read one tensor at a time. Start at [`Archive`].
//!
//! The files are read, not mapped: mapped pages would count towards the model's memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use safetensors::tensor::{Dtype, Metadata};

use super::kind::Kind;
use super::matrix::Raw;

/// A safetensors header that claims to be longer than this is taken for another kind of file.
const MAX_HEADER_BYTES: u64 = 100 << 20;

/// The named tensors of one or more files. Each can be taken once.
#[derive(Default)]
pub struct Archive {
    /// The tensors that have not been taken.
    entries: BTreeMap<String, Entry>,
}

/// Where a tensor's bytes are, and what they hold.
#[derive(Clone)]
pub struct Entry {
    pub file: PathBuf,
    pub offset: u64,
    /// The type of the elements, or else the name of a type that we cannot read.
    pub kind: Result<Kind, String>,
    pub shape: Vec<usize>,
}

/// The error for a file of weights that is not whole.
pub fn damaged(path: &Path, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "{} is truncated or damaged: {cause}\n\
         help: download it again; a clone made without git-lfs has only stubs",
        path.display()
    )
}

impl Archive {
    /// Adds every tensor of a safetensors file. Only the file's header is read.
    pub fn add_safetensors(&mut self, path: &Path) -> Result<()> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let entries = safetensors_entries(file, path).map_err(|cause| damaged(path, cause))?;
        for (name, entry) in entries {
            self.add(name, entry).map_err(|cause| damaged(path, cause))?;
        }
        Ok(())
    }

    /// Adds a tensor, which must end within its file. A type that we cannot read is no error
    /// until the tensor is taken.
    pub fn add(&mut self, name: String, entry: Entry) -> Result<()> {
        ensure!(entry.kind.is_err() || entry.ends_within_file(), "it ends before {name} does");
        self.entries.insert(name, entry);
        Ok(())
    }

    /// The tensor of this name, if there is one that has not been taken.
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// Reads a tensor, which must have this shape, and removes it from the archive.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Raw> {
        let Some(entry) = self.entries.remove(name) else {
            bail!("the weights have no tensor {name}");
        };
        if entry.shape != shape {
            bail!(
                "the tensor {name} has the shape {:?}, and the model needs {shape:?}",
                entry.shape
            );
        }
        let kind = match &entry.kind {
            Ok(kind) => *kind,
            Err(dtype) => bail!("the tensor {name} is of type {dtype}, which is not implemented"),
        };
        let mut bytes = vec![0; entry.byte_length().unwrap_or(0) as usize];
        File::open(&entry.file)
            .and_then(|file| file.read_exact_at(&mut bytes, entry.offset))
            .map_err(|cause| damaged(&entry.file, cause))?;
        Ok(match *shape {
            [rows, _, ..] => Raw { kind, rows, columns: shape[1..].iter().product(), bytes },
            _ => Raw { kind, rows: 1, columns: shape.iter().product(), bytes },
        })
    }

    /// Gives each tensor the name that `rename` returns, and forgets those for which it has none.
    pub fn rename(&mut self, rename: impl Fn(&str) -> Option<String>) {
        let entries = std::mem::take(&mut self.entries).into_iter();
        self.entries = entries.filter_map(|(name, entry)| Some((rename(&name)?, entry))).collect();
    }

    /// The names of the tensors that have not been taken.
    pub fn remaining(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }
}

impl Entry {
    /// The tensor's size in bytes. It has none if we cannot read its type, if its rows are not
    /// whole blocks, or if the size overflows.
    pub fn byte_length(&self) -> Option<u64> {
        let kind = self.kind.as_ref().ok()?;
        let row_length = self.shape.last().unwrap_or(&1);
        if !row_length.is_multiple_of(kind.block_size()) {
            return None;
        }
        let elements =
            self.shape.iter().try_fold(1_u64, |count, &size| count.checked_mul(size as u64))?;
        let blocks = elements / kind.block_size() as u64;
        blocks.checked_mul(kind.block_bytes() as u64)
    }

    fn ends_within_file(&self) -> bool {
        let Some(end) = self.byte_length().and_then(|length| length.checked_add(self.offset))
        else {
            return false;
        };
        self.file.metadata().is_ok_and(|file| end <= file.len())
    }
}

/// Reads a safetensors header. The crate's own `read_metadata` needs the whole file in memory, so
/// the header is cut out here. [`Metadata`] checks each tensor's offsets against its shape.
fn safetensors_entries(mut file: File, path: &Path) -> Result<BTreeMap<String, Entry>> {
    let mut prefix = [0; size_of::<u64>()];
    file.read_exact(&mut prefix)?;
    let header_bytes = u64::from_le_bytes(prefix);
    ensure!(header_bytes <= MAX_HEADER_BYTES, "it does not start as safetensors do");
    let header: Metadata = serde_json::from_reader(BufReader::new(file.take(header_bytes)))?;
    let data_start = prefix.len() as u64 + header_bytes;

    let mut entries = BTreeMap::new();
    for (name, info) in header.tensors() {
        let kind = match info.dtype {
            Dtype::F32 => Ok(Kind::F32),
            Dtype::F16 => Ok(Kind::F16),
            Dtype::BF16 => Ok(Kind::BF16),
            other => Err(other.to_string()),
        };
        let (start, _) = info.data_offsets;
        let offset = data_start.saturating_add(start as u64);
        entries.insert(name, Entry { file: path.into(), offset, kind, shape: info.shape.clone() });
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn safetensors(header: &Value, data: &[u8]) -> Vec<u8> {
        let header = header.to_string();
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn a_type_that_we_cannot_read_is_an_error_only_when_its_tensor_is_taken() {
        let header = json!({
            "__metadata__": { "format": "pt" },
            "steps": { "dtype": "I64", "shape": [1], "data_offsets": [0, 8] },
            "scale": { "dtype": "F32", "shape": [1], "data_offsets": [8, 12] },
        });
        let data = [&7_i64.to_le_bytes()[..], &1.5_f32.to_le_bytes()].concat();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, safetensors(&header, &data)).unwrap();

        let mut archive = Archive::default();
        archive.add_safetensors(file.path()).unwrap();

        assert_eq!(archive.take("scale", &[1]).unwrap().floats().unwrap(), [1.5]);
        let error = archive.take("steps", &[1]).err().unwrap();
        assert_eq!(error.to_string(), "the tensor steps is of type I64, which is not implemented");
    }

    #[test]
    fn a_damaged_file_is_named_with_what_is_wrong() {
        let two_floats = json!({ "x": { "dtype": "F32", "shape": [2], "data_offsets": [0, 8] } });
        let misshapen = json!({ "x": { "dtype": "F32", "shape": [3], "data_offsets": [0, 8] } });
        let whole = safetensors(&two_floats, &[0; 8]);
        let file = tempfile::NamedTempFile::new().unwrap();

        for (content, cause) in [
            (&b"version 1 of a git-lfs stub"[..], "it does not start as safetensors do"),
            (&whole[..20], "EOF"),
            (&whole[..whole.len() - 1], "it ends before x does"),
            (&safetensors(&misshapen, &[0; 12]), "shape"),
        ] {
            std::fs::write(&file, content).unwrap();
            let error = Archive::default().add_safetensors(file.path()).unwrap_err().to_string();

            let start = format!("{} is truncated or damaged: ", file.path().display());
            assert!(error.starts_with(&start) && error.contains(cause), "{error}");
        }
    }
}
