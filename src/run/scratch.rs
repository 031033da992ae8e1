//! A run's own folder under `<out>/.runner/`, for bulk data. Start at [`Scratch`].

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::backend::external::PYTHON_HELPER;
use crate::files;
use crate::value::Blobs;

/// Held by a lock, so that runs can share an output folder; cleared when dropped.
pub struct Scratch {
    folder: PathBuf,
    pub blobs: Blobs,
    _lock: File,
}

impl Scratch {
    pub fn open(out: &Path, name: &str) -> Result<Self> {
        let (folder, lock) = claim(out, name).map_err(|cause| {
            anyhow!(
                "cannot write in {}: {cause}\nhelp: choose another folder with --out",
                out.display()
            )
        })?;
        let scratch = Self { blobs: Blobs::open(folder.join("blobs"))?, folder, _lock: lock };
        let helper = scratch.empty_folder("python")?.join("runner_worker.py");
        fs::write(&helper, PYTHON_HELPER)
            .with_context(|| format!("cannot write {}", helper.display()))?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Where the Python helper is.
    pub fn python(&self) -> PathBuf {
        self.folder.join("python")
    }

    pub fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(folder)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// The first of `name.0`, `name.1`, … that no live run holds, emptied of a killed run's files.
fn claim(out: &Path, name: &str) -> io::Result<(PathBuf, File)> {
    let root = std::path::absolute(out)?.join(".runner");
    fs::create_dir_all(&root)?;
    fs::write(root.join(".gitignore"), "*\n")?;
    let mut slot = 0;
    loop {
        let folder = root.join(format!("{}.{slot}", files::file_name(name)));
        slot += 1;
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => continue,
            // Some shared file systems have no locks; a run there goes on without one.
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            }
        }
        return Ok((folder, lock));
    }
}
