//! One commit's files, in a folder of their own. Start at [`Tree::check_out`].

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Repository, git, output};

const SUBMODULE_MODE: &str = "160000";
const LINK_MODE: &str = "120000";

/// It is a repository of its own, so that a tool which looks for one, as DVC does, does not find
/// the user's. Files of Git LFS are pointers, until [`Self::fetch_large`].
pub struct Tree {
    /// It has no symbolic link in it.
    pub root: PathBuf,
    /// The root and then each submodule, with the user's repository that it came from.
    pub(super) origins: Vec<(PathBuf, Repository)>,
}

impl Tree {
    /// Writes a commit's files somewhere under `folder`, which must not exist.
    pub fn check_out(repository: &Repository, commit: &str, folder: &Path) -> Result<Self> {
        let root = mirror_surroundings(&repository.root, folder)?.canonicalize()?;
        let mut tree = Self { root: root.clone(), origins: Vec::new() };
        tree.write(repository, commit, &root)?;
        Ok(tree)
    }

    fn write(&mut self, repository: &Repository, commit: &str, root: &Path) -> Result<()> {
        borrow_objects(repository, commit, root)?;
        let prefix = format!("--prefix={}/", root.display());
        // These run in the user's repository, so that its filters and line ends apply.
        for step in [&["read-tree", commit][..], &["checkout-index", "--all", &prefix]] {
            let mut command = git(&repository.root);
            // A sparse or split index would leave files out, or write into the repository.
            command.args(["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"]);
            command.env("GIT_INDEX_FILE", root.join(".git/index")).env("GIT_LFS_SKIP_SMUDGE", "1");
            output(command.args(step))?;
        }
        self.origins.push((root.into(), repository.clone()));
        for entry in repository.ask(&["ls-tree", "-r", "-z", commit])?.split_terminator('\0') {
            let (fields, path) = entry.split_once('\t').context("git listed no path")?;
            match fields.split(' ').collect::<Vec<_>>()[..] {
                [SUBMODULE_MODE, _, commit] => {
                    self.write_submodule(&repository.root.join(path), commit, &root.join(path))?;
                }
                [LINK_MODE, ..] => self.keep_link_inside(&root.join(path))?,
                _ => {}
            }
        }
        Ok(())
    }

    /// One that the user has not cloned stays an empty folder, as it is in their own tree.
    fn write_submodule(&mut self, users: &Path, commit: &str, root: &Path) -> Result<()> {
        if !users.join(".git").exists() {
            return Ok(());
        }
        let submodule = Repository::around(users)?;
        if submodule.commit(commit).is_err() {
            let shown = users.display();
            bail!(
                "the submodule {shown} lacks its commit {commit:.7}\n\
                 help: run `git -C {shown} fetch origin {commit}`"
            );
        }
        self.write(&submodule, commit, root)
    }

    /// A committed link may name a file of the repository by its absolute path.
    fn keep_link_inside(&self, link: &Path) -> Result<()> {
        let Ok(target) = fs::read_link(link) else { return Ok(()) };
        if let Ok(inside) = target.strip_prefix(&self.origins[0].1.root) {
            fs::remove_file(link)?;
            symlink(self.root.join(inside), link)?;
        }
        Ok(())
    }
}

/// Makes `root` a repository at `commit`, which reads the objects of the user's.
fn borrow_objects(repository: &Repository, commit: &str, root: &Path) -> Result<()> {
    let format = repository.ask(&["rev-parse", "--show-object-format"])?;
    let format = format!("--object-format={}", format.trim());
    output(git(&repository.root).args(["init", "--quiet", "--template=", &format]).arg(root))?;
    let (users, own) = (repository.git_folder()?, root.join(".git"));
    let objects = format!("{}\n", users.join("objects").display());
    fs::write(own.join("objects/info/alternates"), objects)?;
    fs::write(own.join("HEAD"), format!("{commit}\n"))?;
    if users.join("shallow").exists() {
        fs::copy(users.join("shallow"), own.join("shallow"))?;
    }
    // The links that git-annex commits lead there, to files that are named by their hashes.
    if users.join("annex").exists() {
        symlink(users.join("annex"), own.join("annex"))?;
    }
    Ok(())
}

/// Makes under `top` the folders that lead to `root`, each with links to what else it holds,
/// so that a path such as `../data` means the same from both trees.
fn mirror_surroundings(root: &Path, top: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::from("/");
    let mut mirror = top.to_owned();
    fs::create_dir(&mirror)?;
    for step in root.strip_prefix("/")? {
        fs::create_dir(mirror.join(step))?;
        for entry in fs::read_dir(&real).into_iter().flatten().flatten() {
            let _ = symlink(entry.path(), mirror.join(entry.file_name()));
        }
        real.push(step);
        mirror.push(step);
    }
    Ok(mirror)
}
