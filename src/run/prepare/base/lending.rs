//! Completes the older tree with what a spec names and a checkout lacks: files of Git LFS, and
//! those that git does not hold. Start at [`Checkout::provide`].
//!
//! Nothing is lent that the spec does not name, since it might be the very model that has changed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Checkout;
use crate::run::prepare::{Job, Plan};
use crate::spec::{Form, Key, Want, expand};
use crate::{assets, files};

#[derive(Clone, Copy, PartialEq)]
enum Loan {
    /// For what only `runner` opens, and for data, which may be large.
    Link,
    /// For what a user's program may write over.
    Copy,
}

impl Checkout {
    /// Gives the older tree what the builds and programs of these jobs need in order to start.
    pub fn provide_for_programs(&self, plan: &Plan, jobs: &[&Job]) -> Result<()> {
        if jobs.iter().any(|job| !job.words().is_empty()) {
            // Nothing says which of them a user's program reads.
            self.tree.fetch_stored_large()?;
        }
        let key = Key::of(&["base", "files"]);
        for written in plan.spec.base.iter().flat_map(|keys| &keys.files) {
            let place = || format!("{}: `{key}`: {written}", plan.document.locate(&key));
            let path = std::path::absolute(plan.document.base(&key).join(expand(written)?))?;
            fs::metadata(&path).with_context(place)?;
            self.refuse_changed_by_dvc(&path).with_context(place)?;
            self.complete(&self.older_path(&path), Form::ANY, Loan::Copy, true)
                .with_context(place)?;
        }
        for job in jobs {
            for path in self.paths_in_words(job) {
                self.link_environment(&path)?;
                if path.is_file() {
                    self.tree.fetch_large(&path, self.offline)?;
                }
            }
        }
        Ok(())
    }

    /// DVC commits a file beside what it keeps out of git, which shows when that has changed.
    fn refuse_changed_by_dvc(&self, path: &Path) -> Result<()> {
        let inside = self.in_working_tree(path).unwrap_or_default();
        let above = inside.ancestors().map(|own| own.with_added_extension("dvc"));
        let below = self.tracked.iter().filter(|own| own.starts_with(&inside)).cloned();
        for pointer in above.chain(below).filter(|own| own.extension() == Some("dvc".as_ref())) {
            let [now, before] = [&self.working_root, &self.tree.root]
                .map(|root| fs::read(root.join(&pointer)).ok());
            if before.is_some() && now != before {
                bail!(
                    "{} has changed, so the older revision would be built from the newer data\n\
                     help: fetch it in `build`, with `dvc pull`, and take it out of `files`",
                    pointer.display()
                );
            }
        }
        Ok(())
    }

    /// After the builds, gives it the files that a job's program is told of.
    pub fn provide_named(&self, job: &Job) -> Result<()> {
        for path in self.paths_in_program(job) {
            if !path.exists() {
                self.complete(&path, Form::ANY, Loan::Copy, false)?;
            }
        }
        Ok(())
    }

    /// After the builds, gives it a file that a job wants at `path`.
    pub fn provide(&self, plan: &Plan, job: &Job, want: &Want, path: &Path) -> Result<()> {
        let is_users = !job.needs.command.is_empty() && !plan.is_data(want);
        let loan = if is_users { Loan::Copy } else { Loan::Link };
        // What a build has made is whole, and the working tree's other files are no part of it.
        let has_builds =
            plan.jobs.iter().any(|job| job.cell.label.is_older() && job.build().is_some());
        self.complete(path, want.form, loan, !has_builds)?;
        if path.is_file() {
            for companion in assets::companions(path, want.form) {
                self.complete(&companion, Form::File, loan, false)?;
            }
        }
        Ok(())
    }

    /// If it `adds_to_folders`, a folder that git holds gets the files in it that git does not.
    fn complete(&self, path: &Path, form: Form, loan: Loan, adds_to_folders: bool) -> Result<()> {
        let Some(inside) = self.in_older_tree(path) else { return Ok(()) };
        let mut own = assets::listed(path, form);
        if loan == Loan::Copy {
            // Another model may have been lent a link, which a fenced program cannot follow.
            for link in own.extract_if(.., |file| file.is_symlink() && self.is_lent(file)) {
                fs::remove_file(link)?;
            }
        }
        if own.is_empty() || adds_to_folders {
            // The older revision is rightly without a file that has only since been committed.
            let takes_tracked = own.is_empty() && !matches!(form, Form::Beside(_));
            for file in assets::listed(&self.working_root.join(inside), form) {
                let file = without_dots(&file);
                let Ok(name) = file.strip_prefix(&self.working_root) else { continue };
                if takes_tracked || !self.tracked.contains(name) {
                    self.lend(name, loan)?;
                }
            }
        }
        own.iter().try_for_each(|file| self.tree.fetch_large(file, self.offline))
    }

    fn lend(&self, name: &Path, loan: Loan) -> Result<()> {
        let (working, older) = (self.working_root.join(name), self.tree.root.join(name));
        if older.symlink_metadata().is_ok() || name.iter().any(|part| part == "__pycache__") {
            return Ok(());
        }
        let placed =
            fs::create_dir_all(older.parent().unwrap_or(&older)).and_then(|()| match loan {
                Loan::Link => symlink(&working, &older),
                Loan::Copy => fs::copy(&working, &older).map(drop),
            });
        placed.with_context(|| format!("cannot give the older revision {}", name.display()))?;
        self.lent.borrow_mut().insert(older.clone(), files::stamp(&older));
        Ok(())
    }

    /// Whether a file of the older tree is still the one that it got from the working tree.
    pub(super) fn is_lent(&self, file: &Path) -> bool {
        self.lent.borrow().get(&without_dots(file)) == Some(&files::stamp(file))
    }

    /// Whether that is so of a file, or of all in a folder. One that git holds may have data added.
    pub(super) fn is_all_lent(&self, path: &Path) -> bool {
        let path = without_dots(path);
        self.lent.borrow().keys().any(|file| file.starts_with(&path))
            && assets::listed(&path, Form::ANY).iter().all(|file| self.is_lent(file))
    }

    fn link_environment(&self, path: &Path) -> Result<()> {
        let environment = self.in_older_tree(path).and_then(|own| self.environment_around(&own));
        let Some(name) = environment else { return Ok(()) };
        let older = self.tree.root.join(&name);
        if !older.exists() {
            fs::create_dir_all(older.parent().unwrap_or(&older))?;
            symlink(self.working_root.join(name), older)?;
        }
        Ok(())
    }

    /// What a job's programs may read of the working tree: the environments that they name, and
    /// their data.
    pub(super) fn shared_with(&self, plan: &Plan, job: &Job) -> Vec<PathBuf> {
        let named = self.paths_in_words(job).into_iter().filter_map(|own| self.in_older_tree(&own));
        let mut names: Vec<_> = named.filter_map(|own| self.environment_around(&own)).collect();
        for want in job.sources.iter().filter(|want| plan.is_data(want)) {
            let Some(path) = plan.local_path(job, want) else { continue };
            names.extend(self.in_older_tree(&path).or_else(|| self.in_working_tree(&path)));
        }
        names.retain(|name| !name.as_os_str().is_empty());
        names.iter().map(|name| self.working_root.join(name)).collect()
    }

    /// A path from the older tree's root, if it is under that.
    pub(super) fn in_older_tree(&self, path: &Path) -> Option<PathBuf> {
        Some(without_dots(path).strip_prefix(&self.tree.root).ok()?.into())
    }

    /// Each path that a job's worker or server may be told of: in its command, options or `env`.
    pub(super) fn paths_in_program(&self, job: &Job) -> Vec<PathBuf> {
        if job.needs.command.is_empty() {
            return Vec::new();
        }
        let env = job.cell.model.env.values().map(|value| value.0.as_str());
        let options = job.needs.options.values().filter_map(|value| value.as_str());
        self.paths_in(job, job.needs.command.iter().map(String::as_str).chain(env).chain(options))
    }

    /// Where its build's program or script may be: in the first word, or after an interpreter.
    pub(super) fn paths_of_builder(&self, job: &Job) -> Vec<PathBuf> {
        let build = job.build().unwrap_or_default();
        self.paths_in(job, build.iter().take(2).map(String::as_str))
    }

    /// Those of its program, and of its build.
    fn paths_in_words(&self, job: &Job) -> Vec<PathBuf> {
        let build = job.build().unwrap_or_default();
        let env = job.cell.model.env.values().map(|value| value.0.as_str());
        let of_build = self.paths_in(job, build.iter().map(String::as_str).chain(env));
        [of_build, self.paths_in_program(job)].concat()
    }

    fn paths_in<'a>(&self, job: &Job, words: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for word in words {
            let word = expand(word).unwrap_or_else(|_| word.into());
            // In a line for a shell, a bare word is more often a command than a file.
            let in_line =
                word.split([' ', '"', '\'', ';']).filter(|part| part.contains(['/', '.']));
            let parts = in_line.chain([word.as_str()]).flat_map(|part| part.split(['=', ':']));
            for part in parts.filter(|part| !part.is_empty()) {
                paths.push(self.older_path(&job.document.folder().join(part)));
            }
        }
        paths
    }
}

/// The path with each `..` taken by its spelling, since it may not exist yet.
pub(super) fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}
