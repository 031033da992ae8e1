//! One repository in the cache that `huggingface_hub` and its users share. Start at [`Shared`].
//!
//! There `refs/<revision>` names a commit, `snapshots/<commit>/<path>` links to `blobs/<hash>`,
//! and `trees/<commit>.json` may list the commit's files.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha1::{Digest, Sha1};
use walkdir::WalkDir;

use super::Address;
use super::listing::{Entry, Listing, is_hash};
use crate::files;

pub struct Shared {
    folder: PathBuf,
}

#[derive(Deserialize)]
struct Tree {
    files: BTreeMap<String, TreeFile>,
}

#[derive(Deserialize)]
struct TreeFile {
    blob_id: String,
    lfs_sha256: Option<String>,
}

impl Shared {
    pub fn new(cache: &Path, address: &Address) -> Self {
        Self { folder: cache.join(address.kind_and_name().replace('/', "--")) }
    }

    /// The file that says which commit a branch or tag was.
    pub fn reference(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision.replace("%2F", "/"))
    }

    /// What is known here of the revision's files.
    pub fn listing(&self, revision: &str) -> Option<Listing> {
        let named = fs::read_to_string(self.reference(revision)).ok();
        let commit = named.as_deref().map_or(revision, str::trim);
        if !is_hash(commit, 40) {
            return None;
        }
        let listed = self.listed(commit);
        let is_partial = listed.is_none();
        let entries = listed.unwrap_or_else(|| self.downloaded(commit));
        let listing = Listing { commit: commit.into(), entries, is_final: false, is_partial };
        (!listing.entries.is_empty()).then_some(listing)
    }

    /// The place and sha256 of a copy of the file. One that was edited or damaged is passed over.
    pub fn find(&self, commit: &str, entry: &Entry) -> Option<(PathBuf, String)> {
        let blob = entry.sha256().or(entry.git_id()).map(|hash| self.blob(hash));
        let mut places = blob.into_iter().chain([self.snapshot(commit).join(&entry.path)]);
        let place = places.find(|place| place.is_file())?;
        let sha256 = files::sha256_of_file(&place).ok()?;
        let is_intact =
            entry.sha256().is_none_or(|listed| listed == sha256) && has_git_id(&place, entry);
        is_intact.then_some((place, sha256))
    }

    /// Gives this cache a large file without copying it, and returns its place there.
    /// No reference is moved, so other programs still load the commit that they did.
    pub fn adopt(
        &self,
        file: &Path,
        commit: &str,
        path: &str,
        sha256: &str,
    ) -> io::Result<PathBuf> {
        let blob = self.blob(sha256);
        fs::create_dir_all(self.folder.join("blobs"))?;
        fs::hard_link(file, &blob)?;
        let pointer = self.snapshot(commit).join(path);
        let way_up = "../".repeat(Path::new(path).components().count() + 1);
        fs::create_dir_all(pointer.with_file_name(""))?;
        symlink(format!("{way_up}blobs/{sha256}"), pointer)?;
        Ok(blob)
    }

    fn listed(&self, commit: &str) -> Option<Vec<Entry>> {
        let bytes = fs::read(self.folder.join(format!("trees/{commit}.json"))).ok()?;
        let Tree { files } = serde_json::from_slice(&bytes).ok()?;
        let entries = files
            .into_iter()
            .map(|(path, file)| Entry::new(path, file.lfs_sha256.or(Some(file.blob_id))));
        Some(entries.collect())
    }

    fn downloaded(&self, commit: &str) -> Vec<Entry> {
        let snapshot = self.snapshot(commit);
        let paths = WalkDir::new(&snapshot).into_iter().flatten().map(walkdir::DirEntry::into_path);
        let entries = paths.filter(|path| path.is_file()).filter_map(|path| {
            let blob = fs::read_link(&path).ok();
            let hash = blob.and_then(|blob| Some(blob.file_name()?.to_str()?.into()));
            Some(Entry::new(path.strip_prefix(&snapshot).ok()?.to_str()?.into(), hash))
        });
        entries.collect()
    }

    fn blob(&self, hash: &str) -> PathBuf {
        self.folder.join("blobs").join(hash)
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }
}

/// Whether a file has the entry's id in git, if that is listed.
pub fn has_git_id(path: &Path, entry: &Entry) -> bool {
    entry.git_id().is_none_or(|listed| git_id(path).is_ok_and(|id| id == listed))
}

/// The id that git gives a file. The hub keeps only small files in git itself.
fn git_id(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    let header = format!("blob {}\0", bytes.len());
    Ok(hex::encode(Sha1::new().chain_update(header).chain_update(bytes).finalize()))
}
