//! Turns the Git LFS pointers of a [`Tree`] into their files, one at a time.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail};
use walkdir::WalkDir;

use super::{Repository, Tree, git, output};

const POINTER_START: &str = "version https://git-lfs.github.com/spec/";
/// Git LFS takes no larger file for a pointer.
const MOST_POINTER_BYTES: u64 = 1024;

impl Tree {
    /// If `file` is a pointer, puts the file itself in its place.
    pub fn fetch_large(&self, file: &Path, offline: bool) -> Result<()> {
        let Ok(file) = file.canonicalize() else { return Ok(()) };
        let origin = self.origins.iter().rfind(|(root, _)| file.starts_with(root));
        let Some(((root, repository), hash)) = origin.zip(pointed_hash(&file)) else {
            return Ok(());
        };
        let name = file.strip_prefix(root)?;
        let shown = name.display();
        if offline && !is_stored(&repository.git_folder()?, &hash) {
            bail!(
                "the older {shown} is in Git LFS, and not here\nhelp: run once without --offline"
            );
        }
        smudge(repository, name, &file).with_context(|| format!("cannot fetch the older {shown}"))
    }

    /// Does so for each pointer whose file needs no download.
    pub fn fetch_stored_large(&self) -> Result<()> {
        for (root, repository) in &self.origins {
            let git_folder = repository.git_folder()?;
            if !git_folder.join("lfs/objects").exists() {
                continue;
            }
            let walk = WalkDir::new(root).into_iter().filter_entry(|own| own.file_name() != ".git");
            for entry in walk.flatten().filter(|entry| entry.file_type().is_file()) {
                if pointed_hash(entry.path()).is_some_and(|hash| is_stored(&git_folder, &hash)) {
                    self.fetch_large(entry.path(), true)?;
                }
            }
        }
        Ok(())
    }
}

fn pointed_hash(file: &Path) -> Option<String> {
    if fs::metadata(file).ok()?.len() >= MOST_POINTER_BYTES {
        return None;
    }
    let text = fs::read_to_string(file).ok().filter(|text| text.starts_with(POINTER_START))?;
    let hash = text.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    (hash.len() == 64 && hash.is_ascii()).then(|| hash.into())
}

fn is_stored(git_folder: &Path, hash: &str) -> bool {
    git_folder.join("lfs/objects").join(&hash[..2]).join(&hash[2..4]).join(hash).exists()
}

fn smudge(repository: &Repository, name: &Path, file: &Path) -> Result<()> {
    let pointer = File::open(file)?;
    let permissions = pointer.metadata()?.permissions();
    let staged = tempfile::NamedTempFile::new_in(file.parent().context("it is no file")?)?;
    let mut command = git(&repository.root);
    command.args(["lfs", "smudge", "--"]).arg(name).env_remove("GIT_LFS_SKIP_SMUDGE");
    output(command.stdin(pointer).stdout(staged.reopen()?))?;
    Ok(staged.persist(file)?.set_permissions(permissions)?)
}
