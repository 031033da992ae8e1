//! `--base`: adds to a plan the same cells as they were at a git revision.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::{Files, Job, Plan, Scratch};
use crate::files;
use crate::git::Repository;
use crate::report::Revision;
use crate::spec::{Invalid, Override, expand};
use crate::value::{Doubt, DoubtName};

/// The files of the older revision. They are removed with this.
pub struct Checkout {
    pub commit: String,
    /// The root of its tree.
    pub root: PathBuf,
    /// The ids of its cells that the working tree lacks.
    pub dropped: Vec<String>,
    /// The root of the working tree.
    working_root: PathBuf,
    scratch: Scratch,
}

impl Checkout {
    /// The older revision's copy of an absolute path in the working tree, if it has one.
    pub fn older_copy(&self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok().filter(|_| path.is_absolute())?;
        let root = self.root.canonicalize().ok()?;
        let inside = real.strip_prefix(&self.working_root).ok()?;
        Some(root.join(inside)).filter(|older| !real.starts_with(&root) && older.exists())
    }

    /// Fails if the older revision's worker ran a file of the working tree that has changed since.
    /// One that git lacks may have changed too, which is a doubt.
    pub fn check_imports(&self, code: &[PathBuf]) -> Result<Option<Doubt>> {
        let mut doubt = None;
        for path in code {
            let Some(older) = self.older_copy(path) else { continue };
            if files::sha256_of_file(&older).ok() != files::sha256_of_file(path).ok() {
                bail!(
                    "the older revision imported {} from the working tree, where it has changed\n\
                     help: name its package's folder in PYTHONPATH, which --base redirects",
                    path.display()
                );
            }
            if doubt.is_none() && !path.canonicalize().is_ok_and(|real| is_installed(&real)) {
                doubt = self.doubt_if_shared(&older);
            }
        }
        Ok(doubt)
    }

    /// What git does not have is only linked into the older tree, so it leads out of that.
    fn doubt_if_shared(&self, path: &Path) -> Option<Doubt> {
        let real = path.canonicalize().ok()?;
        if real.starts_with(self.root.canonicalize().ok()?) {
            return None;
        }
        let shown = real.strip_prefix(&self.working_root).unwrap_or(&real).display();
        Some(DoubtName::SameFile.because(format!(
            "`{shown}` is not in git, so both revisions ran on the same copy, and a change to it \
             cannot show; commit it, or name it by an address and a sha256"
        )))
    }
}

/// Whether it is a package's file or the Python helper, and so no part of the user's model.
fn is_installed(path: &Path) -> bool {
    path.iter()
        .any(|part| ["site-packages", "dist-packages", ".runner"].iter().any(|own| part == *own))
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(self.scratch.path());
    }
}

impl Plan {
    /// Gives each chosen cell a twin, `<model>@base`, from the spec and files of `revision`.
    pub fn add_base(&mut self, revision: &str, overrides: &[Override], out: &Path) -> Result<()> {
        let invalid = |message: String| Invalid::new(format!("--base {revision}: {message}"));
        let spec_path = self.document.path.display().to_string();
        let repository = Repository::around(self.document.folder())
            .map_err(|cause| invalid(format!("{spec_path} is in no git repository: {cause:#}")))?;
        let commit = repository.commit(revision).map_err(|_| {
            let help = repository.how_to_fetch(revision);
            invalid(format!("this repository has no such revision\nhelp: {help}"))
        })?;
        let scratch = Scratch::open(out, &format!("{}@base", self.spec.name), "", false)?;
        let mut checkout = Checkout {
            commit,
            root: PathBuf::new(),
            dropped: Vec::new(),
            working_root: repository.root.clone(),
            scratch,
        };
        checkout.root = repository
            .check_out(&checkout.commit, checkout.scratch.path())
            .with_context(|| format!("cannot check out {revision}"))?;
        let older_path = checkout.root.join(repository.relative(&self.document.path)?);
        if !older_path.exists() {
            let help = "help: commit the spec first, or name a revision that has it";
            return Err(invalid(format!("that revision has no {spec_path}\n{help}")).into());
        }
        let older = Self::load(&older_path, overrides).map_err(|fault| {
            let fault = fault.to_string().replace(&older_path.display().to_string(), &spec_path);
            invalid(format!("at that revision, {fault}"))
        })?;
        if older.spec.task != self.spec.task {
            let task = &older.spec.task;
            return Err(
                invalid(format!("at that revision, {spec_path} is of the task `{task}`")).into()
            );
        }
        let own: HashSet<&String> = self.labels().into_iter().map(|label| &label.id).collect();
        let ids = older.labels().into_iter().map(|label| &label.id);
        checkout.dropped = ids.filter(|id| !own.contains(id)).cloned().collect();
        if self.adopt(older) == 0 {
            let help = "help: models, inputs and axis values must keep their names to be compared";
            return Err(invalid(format!("that revision has none of these cells\n{help}")).into());
        }
        self.base = Some(checkout);
        Ok(())
    }

    /// Takes the older plan's jobs that this one has too, and returns how many are chosen.
    fn adopt(&mut self, older: Self) -> usize {
        let own_count = self.jobs.len();
        let places: HashMap<String, usize> =
            self.jobs.iter().enumerate().map(|(at, job)| (job.cell.label.id.clone(), at)).collect();
        let has_twin = older.jobs.iter().map(|job| places.contains_key(&job.cell.label.id));
        let has_twin = has_twin.collect_vec();
        // A job goes only with the one that it gets its input from.
        let kept = (0..older.jobs.len())
            .filter(|&at| has_twin[at] && has_twin[older.jobs[at].input_from])
            .collect_vec();
        for (at, mut job) in older.jobs.into_iter().enumerate() {
            let (Ok(_), Ok(donor)) = (kept.binary_search(&at), kept.binary_search(&job.input_from))
            else {
                continue;
            };
            let twin = &self.jobs[places[&job.cell.label.id]];
            job.cell.label = twin.cell.label.at_base();
            // Both are measured alike, whatever the older spec said of that.
            job.cell.run = twin.cell.run.clone();
            job.cell.model.golden = Some(false);
            job.chosen = twin.chosen;
            let reference = job.reference.and_then(|other| kept.binary_search(&other).ok());
            job.reference = reference.map(|other| own_count + other);
            job.input_from = own_count + donor;
            self.jobs.push(job);
        }
        self.jobs[own_count..].iter().filter(|job| job.chosen).count()
    }
}

/// The commit that the spec's folder is at, if it is in a repository that has one.
pub fn revision(plan: &Plan, out: &Path) -> Option<Revision> {
    let repository = Repository::around(plan.document.folder()).ok()?;
    Some(Revision {
        commit: repository.commit("HEAD").ok()?,
        clean: repository.is_clean(out).ok()?,
        base: plan.base.as_ref().map(|checkout| checkout.commit.clone()),
    })
}

/// A doubt for each model and program that a job of the older revision shares with its twin.
pub fn same_files(checkout: &Checkout, job: &Job, files: &Files) -> Vec<Doubt> {
    const RUNTIMES: [&str; 3] = ["library", "provider_library", "delegate"];
    let mut doubts = Vec::new();
    for want in job.needs.wants.iter().filter(|want| want.source.may_be_local()) {
        let Some(asset) = files.model.get(&want.name) else { continue };
        if !RUNTIMES.contains(&want.name.as_str()) {
            doubts.extend(asset.files.iter().find_map(|file| checkout.doubt_if_shared(&file.path)));
        }
    }
    for word in job.needs.command.iter().flat_map(|word| expand(word)) {
        let Ok(program) = job.document.folder().join(word).canonicalize() else { continue };
        // A program of the system, such as Python, is rightly the same for both.
        if program.is_file() && program.starts_with(&checkout.working_root) {
            doubts.extend(checkout.doubt_if_shared(&program));
        }
    }
    doubts
}
