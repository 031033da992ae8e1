//! Files of named tensors, read one tensor at a time. Start at [`Archive`].
//!
//! They are read, not mapped: mapped pages would count towards the model's memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use candle_core::quantized::GgmlDType as Kind;
use serde::Deserialize;

use super::matrix::Raw;

#[derive(Default)]
pub struct Archive {
    /// The tensors that have not been taken.
    entries: BTreeMap<String, Entry>,
}

#[derive(Clone)]
pub struct Entry {
    pub file: PathBuf,
    pub offset: u64,
    /// Or the name of a type that cannot be read.
    pub kind: Result<Kind, String>,
    pub shape: Vec<usize>,
}

pub fn damaged(path: &Path, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "{} is truncated or damaged: {cause}\nhelp: download it again; a clone made without git-lfs has only stubs",
        path.display()
    )
}

impl Archive {
    pub fn add_safetensors(&mut self, path: &Path) -> Result<()> {
        #[derive(Deserialize)]
        struct Header {
            dtype: String,
            shape: Vec<usize>,
            data_offsets: [u64; 2],
        }
        let mut file =
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut read = || -> Result<()> {
            let mut length = [0; 8];
            file.read_exact(&mut length)?;
            let length = u64::from_le_bytes(length);
            ensure!(length <= 100 << 20, "it does not start as safetensors do");
            let mut headers: BTreeMap<String, serde_json::Value> =
                serde_json::from_reader(std::io::BufReader::new((&file).take(length)))?;
            headers.remove("__metadata__");
            for (name, header) in headers {
                let Header { dtype, shape, data_offsets: [start, end] } =
                    Header::deserialize(header)?;
                let kinds = [("F32", Kind::F32), ("F16", Kind::F16), ("BF16", Kind::BF16)];
                let kind = kinds
                    .into_iter()
                    .find(|(known, _)| *known == dtype)
                    .map(|(_, kind)| kind)
                    .ok_or(dtype);
                let entry = Entry {
                    file: path.into(),
                    offset: start.saturating_add(8 + length),
                    kind,
                    shape,
                };
                ensure!(
                    entry.kind.is_err() || entry.length() == end.checked_sub(start),
                    "the size of {name} is not that of its shape"
                );
                self.add(name, entry)?;
            }
            Ok(())
        };
        read().map_err(|cause| damaged(path, cause))
    }

    pub fn add(&mut self, name: String, entry: Entry) -> Result<()> {
        let end = entry.length().and_then(|length| length.checked_add(entry.offset));
        ensure!(
            entry.kind.is_err()
                || end.is_some_and(|end| entry.file.metadata().is_ok_and(|file| end <= file.len())),
            "it ends before {name} does"
        );
        self.entries.insert(name, entry);
        Ok(())
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub fn remove(&mut self, name: &str) -> Option<Entry> {
        self.entries.remove(name)
    }

    /// Reads a tensor that must have this shape.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Raw> {
        let entry =
            self.remove(name).with_context(|| format!("the weights have no tensor {name}"))?;
        if entry.shape != shape {
            bail!(
                "the tensor {name} has the shape {:?}, and the model needs {shape:?}",
                entry.shape
            );
        }
        let kind = entry.kind.clone().map_err(|dtype| {
            anyhow!("the tensor {name} is of type {dtype}, which is not implemented")
        })?;
        let mut bytes = vec![0; entry.length().unwrap_or(0) as usize];
        File::open(&entry.file)
            .and_then(|file| file.read_exact_at(&mut bytes, entry.offset))
            .map_err(|cause| damaged(&entry.file, cause))?;
        let (rows, columns) = if let [rows, _, ..] = *shape {
            (rows, shape[1..].iter().product())
        } else {
            (1, shape.iter().product())
        };
        Ok(Raw { kind, rows, columns, bytes })
    }

    /// The names that nothing has taken.
    pub fn left(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }
}

impl Entry {
    pub fn length(&self) -> Option<u64> {
        let kind = self
            .kind
            .as_ref()
            .ok()
            .filter(|kind| self.shape.last().unwrap_or(&1).is_multiple_of(kind.block_size()))?;
        let count =
            self.shape.iter().try_fold(1_u64, |count, &size| count.checked_mul(size as u64))?;
        (count / kind.block_size() as u64).checked_mul(kind.type_size() as u64)
    }
}
