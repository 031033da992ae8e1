//! Reads a git repository, through the user's own `git`. Start at [`Repository`].
//!
//! Nothing here changes the repository's working tree, its index or its refs.

mod lfs;
mod tree;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

pub use tree::Tree;

/// Git sets these for a hook. They would lead every command to that one repository and index,
/// whatever folder it runs in.
pub const HOOK_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR"];

#[derive(Clone)]
pub struct Repository {
    /// The top of its working tree, with no symbolic link in it.
    pub root: PathBuf,
}

/// One commit that changed a file.
pub struct FileVersion {
    pub commit: String,
    pub date: String,
    pub subject: String,
    /// What the file was called then, from the repository's root.
    pub path: String,
}

impl Repository {
    /// The repository that `folder` is in.
    pub fn around(folder: &Path) -> Result<Self> {
        let root = output(git(folder).args(["rev-parse", "--show-toplevel"]))?;
        Ok(Self { root: root.trim_end_matches('\n').into() })
    }

    /// A file's path from the root. The file itself may be a symbolic link.
    pub fn relative(&self, file: &Path) -> Result<PathBuf> {
        let file = std::path::absolute(file)?;
        let folder = file.parent().context("it is no file")?.canonicalize()?;
        Ok(folder.strip_prefix(&self.root)?.join(file.file_name().unwrap_or_default()))
    }

    /// The full hash of the commit that a revision names.
    pub fn commit(&self, revision: &str) -> Result<String> {
        let name = format!("{revision}^{{commit}}");
        Ok(self.ask(&["rev-parse", "--verify", "--end-of-options", &name])?.trim().into())
    }

    /// The command that would fetch a revision which this clone lacks.
    pub fn how_to_fetch(&self, revision: &str) -> String {
        let name = revision.split(['~', '^']).next().unwrap_or(revision);
        let is_shallow = self.ask(&["rev-parse", "--is-shallow-repository"]);
        let is_shallow = is_shallow.is_ok_and(|answer| answer.trim() == "true");
        let is_hash = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let target = match name.strip_prefix("origin/") {
            _ if is_hash || self.commit(name).is_ok() => String::new(),
            Some(branch) => format!(" {branch}:refs/remotes/origin/{branch}"),
            None => format!(" {name}:{name}"),
        };
        if is_shallow {
            format!("this clone is shallow: run `git fetch --unshallow origin{target}`")
        } else {
            format!("check its spelling, or run `git fetch origin{target}`")
        }
    }

    /// Whether no tracked file has changed since the last commit, outside the folder `except`.
    pub fn is_clean(&self, except: &Path) -> Result<bool> {
        let mut status = git(&self.root);
        status.args(["status", "--porcelain", "--untracked-files=no", "--", "."]);
        if let Some(inside) = self.relative(except).ok().filter(|path| !path.as_os_str().is_empty())
        {
            status.arg(format!(":(exclude,literal){}", inside.display()));
        }
        Ok(output(&mut status)?.is_empty())
    }

    /// The commits that changed a file, the newest first.
    pub fn versions(&self, file: &Path, most: usize) -> Result<Vec<FileVersion>> {
        let mut log = git(&self.root);
        log.args(["log", "-z", "--follow", "--name-only", "--diff-filter=d", "--format=%H %cs %s"]);
        let log = output(log.arg(format!("--max-count={most}")).arg("--").arg(file))?;
        let fields: Vec<&str> = log.split_terminator('\0').collect();
        let versions = fields.as_chunks().0.iter().filter_map(|[header, path]| {
            let mut parts = header.splitn(3, ' ').map(String::from);
            Some(FileVersion {
                commit: parts.next()?,
                date: parts.next()?,
                subject: parts.next()?,
                path: path.trim_start_matches('\n').into(),
            })
        });
        Ok(versions.collect())
    }

    /// A text file's content in one of its versions.
    pub fn read(&self, version: &FileVersion) -> Result<String> {
        self.ask(&["cat-file", "--filters", &format!("{}:{}", version.commit, version.path)])
    }

    /// The path of each file in its index or a submodule's, from the root.
    pub fn tracked(&self) -> Result<Vec<PathBuf>> {
        let listing = self.ask(&["ls-files", "-z", "--recurse-submodules"])?;
        Ok(listing.split_terminator('\0').map(PathBuf::from).collect())
    }

    /// Where its objects are. Linked worktrees share that folder.
    pub fn git_folder(&self) -> Result<PathBuf> {
        let folder = self.ask(&["rev-parse", "--git-common-dir"])?;
        Ok(self.root.join(folder.trim_end_matches('\n')).canonicalize()?)
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        output(git(&self.root).args(arguments))
    }
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    // Without this flag, even `git status` may rewrite the index.
    command.arg("--no-optional-locks").current_dir(folder).stdin(Stdio::null());
    for name in HOOK_VARIABLES {
        command.env_remove(name);
    }
    command
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().context("cannot run git")?;
    if !output.status.success() {
        bail!("git said: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
