//! The files of a repository at one commit, as the cache keeps their list.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::files;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    #[serde(rename = "sha")]
    pub commit: String,
    #[serde(rename = "siblings")]
    pub entries: Vec<Entry>,
    /// Whether asking the hub again could tell nothing more about this commit.
    #[serde(default)]
    pub is_final: bool,
    /// Whether these are only the files that happen to have been downloaded.
    #[serde(skip)]
    pub is_partial: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "rfilename")]
    pub path: String,
    lfs: Option<LargeFile>,
    git_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct LargeFile {
    sha256: Option<String>,
}

impl Listing {
    pub fn read(record: &Path) -> Option<Self> {
        let listing: Self = serde_json::from_slice(&std::fs::read(record).ok()?).ok()?;
        is_hash(&listing.commit, 40).then_some(listing)
    }

    pub fn write(&self, record: &Path) -> Result<()> {
        files::write_atomically(record, &serde_json::to_vec(self)?)
    }
}

impl Entry {
    /// The hub knows a large file by its sha256, and any other by git's id. Whatever else `hash`
    /// is, such as the asterisks that hide it from a user without access, is dropped.
    pub fn new(path: String, hash: Option<String>) -> Self {
        let of_length = |length| hash.clone().filter(|hash| is_hash(hash, length));
        let lfs = of_length(64).map(|sha256| LargeFile { sha256: Some(sha256) });
        Self { path, lfs, git_id: of_length(40) }
    }

    pub fn sha256(&self) -> Option<&str> {
        self.lfs.as_ref()?.sha256.as_deref().filter(|hash| is_hash(hash, 64))
    }

    pub fn git_id(&self) -> Option<&str> {
        self.git_id.as_deref()
    }
}

pub fn is_hash(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
