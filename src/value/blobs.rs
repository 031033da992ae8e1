//! The whole outputs of a run, kept on disk by sha256 so that only two are in memory at a time.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pack::{LARGEST_PIECE, Pack};
use super::{Dtype, Quantization, Tensor};
use crate::files;

/// A tensor whose bytes are in [`Blobs`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TensorDigest {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Of the raw bytes, row-major, as the model gave them.
    pub sha256: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<Quantization>,
    /// Whether `pooling` made it from a vector for each token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pooled: bool,
}

const PACK: &str = "small";

pub struct Blobs {
    folder: PathBuf,
    small: Mutex<Pack>,
}

impl Blobs {
    pub fn open(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let small = Pack::open(&folder.join(PACK))
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self { folder, small: small.into() })
    }

    fn small(&self) -> MutexGuard<'_, Pack> {
        self.small.lock().expect("nothing panics while it holds the pack")
    }

    /// Puts on disk all that it has been given, for `--resume` to find.
    pub fn flush(&self) -> Result<()> {
        self.small().flush().with_context(|| format!("cannot write in {}", self.folder.display()))
    }

    /// Keeps `bytes`, and returns their sha256.
    pub fn put(&self, bytes: &[u8]) -> Result<String> {
        let sha256 = files::sha256(bytes);
        if bytes.len() <= LARGEST_PIECE {
            let kept = self.small().put(&sha256, bytes);
            kept.with_context(|| format!("cannot write in {}", self.folder.display()))?;
            return Ok(sha256);
        }
        let path = self.path(&sha256);
        if !fs::metadata(&path).is_ok_and(|kept| kept.len() == bytes.len() as u64) {
            fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(sha256)
    }

    /// Like [`Self::put`], for a file that may be too large to hold.
    pub fn put_file(&self, source: &Path) -> Result<String> {
        let sha256 = files::sha256_of_file(source)
            .with_context(|| format!("cannot read {}", source.display()))?;
        let path = self.path(&sha256);
        if fs::metadata(&path).map(|kept| kept.len()).ok() != Some(fs::metadata(source)?.len()) {
            fs::copy(source, &path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(sha256)
    }

    pub fn has(&self, sha256: &str) -> bool {
        self.small().has(sha256) || self.path(sha256).is_file()
    }

    /// After a power cut, a file may not hold what its name says.
    pub fn remove_damaged(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_whole =
                || files::sha256_of_file(&path).is_ok_and(|sha256| path.ends_with(sha256));
            if !path.ends_with(PACK) && !is_whole() {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn path(&self, sha256: &str) -> PathBuf {
        // A golden file, which anyone can edit, may be what gives the hash.
        self.folder.join(files::file_name(sha256))
    }

    /// The bytes that have this sha256.
    pub fn get(&self, sha256: &str) -> Result<Vec<u8>> {
        if let Some(piece) = self.small().get(sha256)? {
            return Ok(piece);
        }
        let path = self.path(sha256);
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The tensor that a digest stands for.
    pub fn tensor(&self, digest: &TensorDigest) -> Result<Tensor> {
        Tensor::new(digest.dtype, digest.shape.clone(), self.get(&digest.sha256)?)
    }
}
