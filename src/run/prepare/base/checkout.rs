//! The older revision's files, and how every path is led to them. Start at [`Checkout`].

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use regex::{Captures, Regex};
use tempfile::TempDir;

use crate::exec::Fence;
use crate::git::{self, Repository, Tree};
use crate::run::prepare::{Job, Plan, Scratch};
use crate::spec::expand;

/// A variable with one of these words in its name says where a tool keeps its own files.
const STORE_WORDS: [&str; 6] = ["CACHE", "HOME", "TMP", "TMPDIR", "TEMP", "LOG"];

/// They are removed with this.
pub struct Checkout {
    pub commit: String,
    pub tree: Tree,
    /// The root of the working tree. It has no symbolic link in it.
    pub(super) working_root: PathBuf,
    /// The files that git tracks there, from that root.
    pub(super) tracked: HashSet<PathBuf>,
    /// Each file of the older tree that came from the working tree, with its stamp then.
    pub(super) lent: RefCell<HashMap<PathBuf, String>>,
    pub(super) offline: bool,
    git_folder: PathBuf,
    /// Finds the absolute paths in a text.
    paths: Regex,
    /// A fenced program can make no file in a folder around the repository, which `/tmp` may be.
    temporary: Option<TempDir>,
    /// The scratch folder's real path.
    top: PathBuf,
    _scratch: Scratch,
}

impl Checkout {
    pub(super) fn new(
        repository: &Repository,
        commit: String,
        out: &Path,
        name: &str,
        offline: bool,
    ) -> Result<Self> {
        let scratch = Scratch::open(out, &format!("{name}@base"), "", false)?;
        let top = scratch.path().canonicalize()?;
        let tree = Tree::check_out(repository, &commit, &top.join("tree")).inspect_err(|_| {
            let _ = fs::remove_dir_all(&top);
        })?;
        fs::write(
            scratch.empty_folder("site")?.join("sitecustomize.py"),
            include_str!("sitecustomize.py"),
        )?;
        let working_root = repository.root.clone();
        // The root is spelt out, since it may have a space in it.
        let root = regex::escape(&working_root.to_string_lossy());
        let paths =
            format!(r#"(^|[\s:=,;"'(]|-[A-Za-z]|file://)((?:{root}|/[^\s/:,;"'])[^\s:,;"']*)"#);
        let is_under_temporary = working_root.starts_with(env::temp_dir().canonicalize()?);
        Ok(Self {
            commit,
            tree,
            tracked: repository.tracked()?.into_iter().collect(),
            lent: RefCell::default(),
            offline,
            git_folder: repository.git_folder()?,
            paths: Regex::new(&paths)?,
            temporary: is_under_temporary.then(TempDir::new).transpose()?,
            working_root,
            top,
            _scratch: scratch,
        })
    }

    /// The folder whose module leads Python's own search paths to the older tree.
    pub fn python(&self) -> PathBuf {
        self.top.join("site")
    }

    /// Where an absolute path leads in the working tree, from its root, by whatever links.
    pub(super) fn in_working_tree(&self, path: &Path) -> Option<PathBuf> {
        // The older tree may itself lie in the working tree.
        let first = if path.starts_with(&self.top) { self.top.components().count() } else { 0 };
        let mut start = PathBuf::new();
        let mut parts = path.components();
        while let Some(part) = parts.next() {
            start.push(part);
            if start.components().count() <= first {
                continue;
            }
            let real = start.canonicalize().ok()?;
            if let Ok(inside) = real.strip_prefix(&self.working_root)
                && !real.starts_with(&self.top)
            {
                return Some(inside.components().chain(parts).collect());
            }
        }
        None
    }

    /// The older revision's copy of an absolute path. One outside the repository stays, and so
    /// does one in an installed environment, which both revisions share.
    pub fn older_path(&self, path: &Path) -> PathBuf {
        match self.in_working_tree(path) {
            Some(inside) if self.environment_around(&inside).is_none() => {
                self.tree.root.components().chain(inside.components()).collect()
            }
            _ => path.into(),
        }
    }

    /// A text with each absolute path in it made the older revision's.
    pub fn redirect(&self, text: &str) -> String {
        // A whole path may have a space in it.
        if text.starts_with('/') && Path::new(text).exists() {
            return self.older_path(Path::new(text)).to_string_lossy().into();
        }
        let replace = |found: &Captures| {
            let older = self.older_path(Path::new(&found[2]));
            let slash =
                if older != Path::new(&found[2]) && found[2].ends_with('/') { "/" } else { "" };
            format!("{}{}{slash}", &found[1], older.display())
        };
        self.paths.replace_all(text, replace).into()
    }

    /// The folder of installed packages that a path of the working tree is in, if git lacks that.
    pub(super) fn environment_around(&self, inside: &Path) -> Option<PathBuf> {
        let mut folder = PathBuf::new();
        for part in inside.components().take_while(|part| *part != Component::ParentDir) {
            folder.push(part);
            let real = self.working_root.join(&folder);
            let older = self.tree.root.join(&folder);
            let is_in_git = older.exists() && !older.is_symlink();
            if real == self.git_folder || (!is_in_git && is_environment(&real)) {
                return Some(folder);
            }
        }
        None
    }

    /// What an older program gets in place of our own variables.
    pub fn variables(&self) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        for (name, value) in inherited() {
            let redirected = self.redirect(&value);
            if redirected != value && !self.is_shared_store(&name, &value) {
                variables.push((name, redirected));
            }
        }
        let roots = [&self.working_root, &self.tree.root].map(|root| root.display().to_string());
        variables.extend(
            ["RUNNER_WORKING_TREE", "RUNNER_OLDER_TREE"].map(String::from).into_iter().zip(roots),
        );
        if let Some(folder) = &self.temporary {
            variables.push(("TMPDIR".into(), folder.path().display().to_string()));
        }
        variables
    }

    /// Whether a variable names a cache or a log in the working tree, which git lacks.
    fn is_shared_store(&self, name: &str, value: &str) -> bool {
        let inside = self.in_working_tree(Path::new(value));
        name.split('_').any(|word| STORE_WORDS.contains(&word))
            && inside.is_some_and(|inside| !self.tree.root.join(inside).exists())
    }

    /// Closes the working tree to a job's programs, but for what both revisions share.
    pub fn fence(&self, plan: &Plan, job: &Job) -> Result<Fence> {
        let mut readable = vec![self.git_folder.clone(), env::current_exe()?];
        let mut writable = Vec::from_iter(self.top.parent().map(Path::to_owned));
        let written = job.cell.model.env.values().map(|value| value.0.clone()).chain(job.words());
        let mut texts: Vec<String> = written.flat_map(|text| expand(&text)).collect();
        for (name, value) in inherited() {
            if self.is_shared_store(&name, &value) {
                make_store(&name, Path::new(&value));
                writable.push(value.into());
            } else {
                texts.push(value);
            }
        }
        let named = texts.iter().flat_map(|text| self.paths.captures_iter(text));
        for inside in named.filter_map(|found| self.in_working_tree(Path::new(&found[2]))) {
            readable
                .extend(self.environment_around(&inside).map(|own| self.working_root.join(own)));
        }
        readable.extend(self.shared_with(plan, job));
        let unset = git::HOOK_VARIABLES.map(String::from).into();
        Ok(Fence { closed: self.working_root.clone(), readable, writable, unset })
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.top);
    }
}

/// A fence can be opened only for what exists.
fn make_store(variable: &str, path: &Path) {
    if variable.ends_with("LOG") || variable.ends_with("FILE") {
        let _ = fs::File::create_new(path);
    } else {
        let _ = fs::create_dir_all(path);
    }
}

fn inherited() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// Whether a folder is a virtual environment, conda's, npm's, or one of `pip install --target`.
fn is_environment(folder: &Path) -> bool {
    let mut names = fs::read_dir(folder).into_iter().flatten().flatten().map(|own| own.file_name());
    folder.ends_with("node_modules")
        || names.any(|name| {
            name == "pyvenv.cfg"
                || name == "conda-meta"
                || name.to_string_lossy().ends_with(".dist-info")
        })
}
