//! Finds where the older revision is not really older. Start at [`same_files`].

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Checkout;
use crate::files;
use crate::run::prepare::{Files, Job, Plan};
use crate::spec::expand;
use crate::value::{Doubt, DoubtName};

/// A doubt for each model and program that a job of the older revision shares with its twin,
/// where neither git, a build nor a hash says that it is the same.
pub fn same_files(plan: &Plan, job: &Job, files: &Files, twins: Option<&Files>) -> Vec<Doubt> {
    let Some((checkout, twin)) = plan.checkout_of(job).zip(job.twin) else { return Vec::new() };
    let twin = &plan.jobs[twin];
    let of_twin = twins.iter().flat_map(|files| files.model.values()).flat_map(|own| &own.files);
    let of_twin: Vec<&String> = of_twin.map(|file| &file.sha256).collect();
    let mut doubts = Vec::new();
    for want in job.needs.wants.iter().filter(|own| !own.is_runtime() && !own.source.is_pinned()) {
        let mut own = files.model.get(&want.name).into_iter().flat_map(|asset| &asset.files);
        let shared = own.find(|file| {
            // Without the build, what the working tree has there may be left from an earlier one.
            let is_left_over =
                job.build().is_some() && twin.build().is_none() && !checkout.is_tracked(&file.path);
            of_twin.contains(&&file.sha256) && (is_left_over || !checkout.owns(&file.path))
        });
        match shared {
            Some(file) if want.source.local_path().is_some() => {
                doubts.push(checkout.doubt(&file.path))
            }
            Some(_) => doubts.push(DoubtName::SameFile.because(format!(
                "`{}` is not pinned, so both revisions ran on today's copy, and a change to it \
                 cannot show; name its commit or its sha256, or fetch it with `build`",
                want.source.written()
            ))),
            None => {}
        }
    }
    let data = job.sources.iter().filter_map(|want| plan.local_path(job, want));
    let data: Vec<PathBuf> = data.flat_map(|path| path.canonicalize()).collect();
    let [own, of_twin] = [job, twin]
        .map(|job| [checkout.paths_in_program(job), checkout.paths_of_builder(job)].concat());
    for path in own {
        if !path.canonicalize().is_ok_and(|real| !data.contains(&real)) {
            continue;
        }
        let is_shared = match checkout.in_older_tree(&path) {
            Some(_) => checkout.is_all_lent(&path),
            None => is_script(&path) && of_twin.iter().any(|other| is_same_place(other, &path)),
        };
        if is_shared {
            doubts.push(checkout.doubt(&path));
        }
    }
    if running_server(job).is_some() && running_server(job) == running_server(twin) {
        doubts.push(DoubtName::SameFile.because(
            "both revisions asked the same running server, so a change to it cannot show; \
             start it with `command`",
        ));
    }
    doubts
}

/// What tells apart the servers that `runner` does not start.
fn running_server(job: &Job) -> Option<(String, Option<&str>)> {
    let server = job.needs.server.as_ref().filter(|_| job.needs.command.is_empty())?;
    Some((expand(&server.url).ok()?, job.needs.options.get("model")?.as_str()))
}

/// A program of the system, such as Python, is rightly the same for both.
fn is_script(path: &Path) -> bool {
    let is_plain =
        |file: std::fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 == 0;
    path.metadata().is_ok_and(is_plain) && !is_installed(path)
}

fn is_same_place(one: &Path, other: &Path) -> bool {
    one.canonicalize().ok() == other.canonicalize().ok()
}

/// Whether it is a package's file or the Python helper, and so no part of the user's model.
fn is_installed(path: &Path) -> bool {
    let real = path.canonicalize().unwrap_or_default();
    real.iter().any(|part| part == "site-packages" || part == "dist-packages")
}

impl Checkout {
    /// Whether the working tree's copy of a file of the older tree is in git.
    fn is_tracked(&self, file: &Path) -> bool {
        self.in_older_tree(file).is_some_and(|name| self.tracked.contains(&name))
    }

    /// Whether a file came from the older revision's commit, or from its build.
    fn owns(&self, file: &Path) -> bool {
        let folder = file.parent().and_then(|folder| folder.canonicalize().ok());
        if !folder.is_some_and(|folder| folder.starts_with(&self.tree.root)) || self.is_lent(file) {
            return false;
        }
        // A build may link to a store of files that are named by their hashes, as git-annex does.
        let real = file.canonicalize().unwrap_or_default();
        !self.is_tracked(file)
            || real.starts_with(&self.tree.root)
            || real.iter().any(|part| part == "annex")
    }

    fn doubt(&self, path: &Path) -> Doubt {
        let name = self.in_older_tree(path).or_else(|| path.canonicalize().ok());
        DoubtName::SameFile.because(format!(
            "`{}` is not in git at the older revision, so both ran on the same copy, and a change \
             to it cannot show; make it with `build`, commit it, or pin it by a sha256",
            name.unwrap_or_default().display()
        ))
    }

    /// Fails if the older revision's worker ran a file of the working tree that has changed since.
    /// Only where the kernel cannot fence it in can it have.
    pub fn check_imports(&self, code: &[PathBuf]) -> Result<Option<Doubt>> {
        for path in code.iter().filter(|path| !path.iter().any(|part| part == ".runner")) {
            let older = self.older_path(path);
            if older != *path
                && files::sha256_of_file(&older).ok() != files::sha256_of_file(path).ok()
            {
                bail!(
                    "the older revision imported {} from the working tree, where it has changed\n\
                     help: name its package's folder in PYTHONPATH, which --base redirects",
                    path.display()
                );
            }
        }
        Ok(code.iter().find(|path| self.is_lent(path)).map(|path| self.doubt(path)))
    }
}
