//! `--base`: adds to a plan the same cells as they were at a git revision.
//! Start at [`Plan::add_base`].

mod checkout;
mod lending;
mod rules;
mod same_file;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{Job, Plan};
use crate::git::Repository;
use crate::plan::twins;
use crate::report::Revision;
use crate::run::Options;
use crate::spec::{Document, Invalid, Override, Want};
pub use checkout::Checkout;
use rules::RuleChange;
pub use same_file::same_files;

/// The help under any failure of a user's program of the older revision.
pub const WHAT_IT_HAS: &str = "if it lacks a file: the older revision cannot reach the working tree, \
    or make a file directly in a folder above that; list the data that it reads under `files` in [base]";

pub struct Base {
    pub checkout: Checkout,
    /// Whether the older revision's rules, cells and data were set aside.
    pub has_new_rules: bool,
    pub changes: Vec<RuleChange>,
    /// So many of the plan's parities, the last ones, are the older revision's.
    pub parities: usize,
}

impl Plan {
    /// Under `--base`, gives each chosen cell a twin, `<model>@base`, from the spec and files of
    /// that revision.
    pub fn add_base(
        &mut self,
        options: &Options,
        overrides: &[Override],
        out: &Path,
    ) -> Result<()> {
        let Some(revision) = &options.base else { return Ok(()) };
        let invalid = |message: String| Invalid::new(format!("--base {revision}: {message}"));
        let spec_path = self.document.path.display().to_string();
        let repository = Repository::around(self.document.folder())
            .map_err(|cause| invalid(format!("{spec_path} is in no git repository: {cause:#}")))?;
        let commit = repository.commit(revision).map_err(|_| {
            let help = repository.how_to_fetch(revision);
            invalid(format!("this repository has no such revision\nhelp: {help}"))
        })?;
        let checkout = Checkout::new(&repository, commit, out, &self.spec.name, options.offline)
            .with_context(|| format!("cannot check out {revision}"))?;
        let older_path = checkout.tree.root.join(repository.relative(&self.document.path)?);
        if !older_path.exists() {
            let help = "help: commit the spec first, or name a revision that has it";
            return Err(invalid(format!("that revision has no {spec_path}\n{help}")).into());
        }
        let older =
            self.read_older(&older_path, overrides, options.new_rules).map_err(|fault| {
                let fault =
                    fault.to_string().replace(&older_path.display().to_string(), &spec_path);
                invalid(format!("at that revision, {fault}"))
            })?;
        let changes = rules::changes(self, &older);
        let parities = if options.new_rules { 0 } else { rules::keep_older(self, &older) };
        if self.adopt(older, options.new_rules) == 0 && !options.new_rules {
            let help = "help: models, inputs and axis values must keep their names to be \
                        compared; if the change is meant, pass --new-rules";
            return Err(invalid(format!("that revision has none of these cells\n{help}")).into());
        }
        self.base = Some(Base { checkout, has_new_rules: options.new_rules, changes, parities });
        Ok(())
    }

    fn read_older(
        &self,
        path: &Path,
        overrides: &[Override],
        takes_new_data: bool,
    ) -> Result<Self, Invalid> {
        let mut document = Document::read(path, overrides)?;
        if let Some(task) = document.root["task"].as_str().filter(|task| *task != self.spec.task) {
            return Err(Invalid::new(format!("{} is of the task `{task}`", path.display())));
        }
        if takes_new_data {
            let data_keys = &self.data_keys;
            for (name, own) in &self.spec.inputs {
                let older = document.root.get_mut("inputs").and_then(|all| all.get_mut(name));
                let Some(older) = older.and_then(|table| table.as_object_mut()) else { continue };
                older.retain(|key, _| !data_keys.contains(key));
                older.extend(own.clone().into_iter().filter(|(key, _)| data_keys.contains(key)));
            }
        }
        Self::new(document)
    }

    /// Takes the older plan's jobs that this one has too, and returns how many are chosen.
    fn adopt(&mut self, older: Self, has_new_rules: bool) -> usize {
        let own_count = self.jobs.len();
        let labels = older.labels();
        let twins = twins(&labels, &self.labels());
        // A job goes only with the one that it gets its input from, which any threads will do for.
        let work = |at: usize| labels[at].id_without_threads();
        let givers = twins.keys().copied().into_grouping_map_by(|&at| work(at)).min();
        let donors = older.jobs.iter().map(|job| match twins.contains_key(&job.input_from) {
            true => Some(job.input_from),
            false => givers.get(&work(job.input_from)).copied(),
        });
        let donors = donors.collect_vec();
        let kept = twins.keys().copied().filter(|&at| donors[at].is_some()).sorted().collect_vec();
        for (at, mut job) in older.jobs.into_iter().enumerate() {
            let donor = donors[at].and_then(|donor| kept.binary_search(&donor).ok());
            let (Some(&place), Some(donor)) = (twins.get(&at), donor) else { continue };
            let twin = &mut self.jobs[place];
            if !has_new_rules {
                twin.cell.model.optional &= job.cell.model.optional;
                twin.tolerates_errors &= job.tolerates_errors;
            }
            job.cell.label = job.cell.label.at_base_of(&twin.cell.label);
            // Both are measured alike, whatever the older spec said of that.
            job.cell.run = twin.cell.run.clone();
            job.cell.model.golden = Some(false);
            job.chosen = twin.chosen;
            job.twin = Some(place);
            let reference = job.reference.and_then(|other| kept.binary_search(&other).ok());
            job.reference = reference.map(|other| own_count + other);
            job.input_from = own_count + donor;
            self.jobs.push(job);
        }
        self.jobs[own_count..].iter().filter(|job| job.chosen).count()
    }

    /// The older revision's files, if the job is of that.
    pub fn checkout_of(&self, job: &Job) -> Option<&Checkout> {
        let base = self.base.as_ref().filter(|_| job.cell.label.is_older())?;
        Some(&base.checkout)
    }

    /// Whether a file is an input's items or truth, and no part of how a model reads them.
    pub fn is_data(&self, want: &Want) -> bool {
        matches!(&want.key.0[..], [table, _, name, ..]
            if table == "inputs" && self.data_keys.contains(name))
    }

    /// The absolute path at which a job finds a file, if that is on this machine.
    pub fn local_path(&self, job: &Job, want: &Want) -> Option<PathBuf> {
        let takes_new_data =
            self.base.as_ref().is_some_and(|base| base.has_new_rules) && self.is_data(want);
        let document = if takes_new_data { &self.document } else { &job.document };
        let path = std::path::absolute(document.base(&want.key).join(want.source.local_path()?));
        match self.checkout_of(job) {
            Some(checkout) if !takes_new_data => Some(checkout.older_path(&path.ok()?)),
            _ => path.ok(),
        }
    }
}

/// The commit that the spec's folder is at, if it is in a repository that has one.
pub fn revision(plan: &Plan, out: &Path) -> Option<Revision> {
    let repository = Repository::around(plan.document.folder()).ok()?;
    Some(Revision {
        commit: repository.commit("HEAD").ok()?,
        clean: repository.is_clean(out).ok()?,
        base: plan.base.as_ref().map(|base| base.checkout.commit.clone()),
    })
}
