//! A run's own folder under `<out>/.runner/`, for bulk data and the journal. Start at [`Scratch`].

use std::cell::Cell;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::backend::external::python_modules;
use crate::value::Blobs;
use crate::{console, files};

const LOCK: &str = "lock";
const JOURNAL: &str = "journal.jsonl";
const BLOBS: &str = "blobs";
/// Says which run the journal is of. Only the same run replaces it.
const OWNER: &str = "owner";
/// Another run has started since, so `--resume` is no longer taken to mean this journal.
const SET_ASIDE: &str = "set-aside";
const PASSES: &str = "passes";
const FOR_RESUMING: [&str; 5] = [LOCK, OWNER, BLOBS, JOURNAL, PASSES];

const ROOT: &str = ".runner";

/// Held by a lock, so that runs can share an output folder. What `--resume` needs stays until
/// [`Self::discard`].
pub struct Scratch {
    folder: PathBuf,
    pub blobs: Blobs,
    /// Whether something failed while the disk had no room.
    has_run_out: Cell<bool>,
    _lock: File,
}

impl Scratch {
    /// `owner` tells apart the runs of one name whose processes could not count together.
    pub fn open(out: &Path, name: &str, owner: &str, resume: bool) -> Result<Self> {
        let claimed = claim(out, name, owner, resume).and_then(|(folder, lock)| {
            if !resume && folder.join(JOURNAL).exists() {
                console::say(
                    "warning: this replaces the journal that --resume would have gone on from",
                );
            }
            clear(&folder, if resume { &FOR_RESUMING } else { &[LOCK] })?;
            if !folder.join(JOURNAL).exists() {
                fs::write(folder.join(OWNER), owner)?;
            }
            Ok((folder, lock))
        });
        let (folder, lock) = claimed.map_err(|cause| {
            anyhow!(
                "cannot write in {}: {cause}\nhelp: choose another folder with --out",
                out.display()
            )
        })?;
        let scratch = Self {
            blobs: Blobs::open(folder.join(BLOBS))?,
            folder,
            has_run_out: Cell::new(false),
            _lock: lock,
        };
        let python = scratch.empty_folder("python")?;
        for (name, source) in python_modules() {
            let path = python.join(format!("{name}.py"));
            fs::write(&path, source).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Where the journal is.
    pub fn journal(&self) -> PathBuf {
        self.folder.join(JOURNAL)
    }

    /// Where the untimed pass of a cell notes how far it has come.
    pub fn diary(&self, cell: &str) -> PathBuf {
        self.folder.join(PASSES).join(files::sha256(cell.as_bytes()))
    }

    pub fn forget_passes(&self) {
        let _ = fs::remove_dir_all(self.folder.join(PASSES));
    }

    /// Where the Python helper is.
    pub fn python(&self) -> PathBuf {
        self.folder.join("python")
    }

    /// Makes a folder of this name, in place of any that was there.
    pub fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(folder)
    }

    /// Looks, after a failure, whether the disk is full, in which case the model is not to blame.
    pub fn blames_full_disk(&self) -> bool {
        const LEAST_ROOM: u64 = 64 << 10;
        let disk = nix::sys::statvfs::statvfs(&self.folder);
        // A file system that has no size of its own reports no blocks at all.
        let is_full = disk.is_ok_and(|disk| {
            disk.blocks() > 0 && disk.blocks_available() * disk.fragment_size() < LEAST_ROOM
        });
        self.has_run_out.set(self.has_run_out.get() || is_full);
        is_full
    }

    /// Fails if any failure was a full disk's, since a report of that would replace a good one.
    pub fn check_room(&self) -> Result<()> {
        if self.has_run_out.get() {
            self.shrink();
            bail!(
                "there is no space left for {}\nhelp: make room, and run again with --resume",
                self.folder.display()
            );
        }
        Ok(())
    }

    /// Removes all but what `--resume` needs.
    pub fn shrink(&self) {
        let _ = clear(&self.folder, &FOR_RESUMING);
    }

    /// A text that changes whenever a file of code does.
    pub fn stamp(path: &Path) -> String {
        // Carried workers and the older revision are written anew by each run.
        if path.iter().any(|part| part == ROOT) {
            files::sha256_of_file(path).unwrap_or_default()
        } else {
            files::stamp(path)
        }
    }

    pub fn discard(self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// One of `name.0`, `name.1`, … that no live run holds, and whose journal is not another run's.
///
/// A run to resume that has no journal gets another's, so that it is told what has changed.
fn claim(out: &Path, name: &str, owner: &str, resume: bool) -> io::Result<(PathBuf, File)> {
    const SEARCHED: usize = 64;
    let root = std::path::absolute(out)?.join(ROOT);
    fs::create_dir_all(&root)?;
    fs::write(root.join(".gitignore"), "*\n")?;
    let slot = |slot: usize| root.join(format!("{}.{slot}", files::file_name(name)));
    let has_journal = |folder: &PathBuf| folder.join(JOURNAL).exists();
    let is_own =
        |folder: &PathBuf| fs::read_to_string(folder.join(OWNER)).is_ok_and(|its| its == owner);
    let (mut preferred, others): (Vec<_>, Vec<_>) =
        (0..SEARCHED).map(slot).filter(has_journal).partition(is_own);
    for other in others {
        if !resume {
            let _ = fs::write(other.join(SET_ASIDE), "");
        } else if !other.join(SET_ASIDE).exists() {
            preferred.push(other);
        }
    }
    let unused = (0..).map(slot).filter(|folder| !has_journal(folder));
    for folder in preferred.into_iter().chain(unused) {
        let opened = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(LOCK)));
        let lock = match opened {
            // Its run has just ended, and is removing it.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && root.exists() => continue,
            opened => opened?,
        };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {}
            _ if !folder.join(LOCK).exists() => {}
            // Some shared file systems have no locks; a run there goes on without one.
            Ok(()) | Err(TryLockError::Error(_)) => return Ok((folder, lock)),
        }
    }
    Err(io::ErrorKind::WouldBlock.into())
}

fn clear(folder: &Path, kept: &[&str]) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if !kept.iter().any(|name| path.ends_with(name)) {
            if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
        }
    }
    Ok(())
}
