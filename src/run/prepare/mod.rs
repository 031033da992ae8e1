//! All that comes before the first measurement: jobs, files and inputs. Start at [`Setting`].

mod base;
mod build;
mod gates;
mod groups;
mod inputs;
mod plan;
mod program;
mod redact;
mod resolve;
mod scratch;
pub mod terms;
mod unused;
mod worker;

use std::path::Path;
use std::rc::Rc;

use anyhow::Result;

use super::Options;
use crate::exec::{Failure, Launcher};
use crate::files;
use crate::machine::Machine;
use crate::report::Revision;
use crate::value::Signature;
use inputs::Preparer;
pub use inputs::Ready;
pub use plan::{Job, Plan};
use redact::Redactor;
pub use resolve::{Files, Resolved};
pub use scratch::Scratch;
pub use worker::{Worker, run_round};

/// What every later stage of one run works with.
pub struct Setting<'a> {
    pub plan: &'a Plan,
    pub options: &'a Options,
    /// Under a launcher, this is one that it starts workers on.
    pub machine: Machine,
    pub resolved: Resolved,
    pub scratch: Scratch,
    pub redactor: Redactor<'a>,
    pub revision: Option<Revision>,
}

impl<'a> Setting<'a> {
    /// Builds, finds or fetches every file, and claims a scratch folder under `out`.
    pub fn new(plan: &'a Plan, options: &'a Options, machine: Machine, out: &Path) -> Result<Self> {
        let resolved = resolve::resolve(plan, options)?;
        let scratch = Scratch::open(
            out,
            &scratch_name(plan, options),
            &owner(plan, options),
            options.resume,
        )?;
        let redactor = Redactor::new(plan, scratch.path());
        let revision = base::revision(plan, out);
        Ok(Self { plan, options, machine, resolved, scratch, redactor, revision })
    }
}

/// The machine that workers will run on.
pub fn machine(options: &Options) -> Result<Machine> {
    options.launcher.as_ref().map_or_else(|| Ok(Machine::this_one()), Launcher::machine)
}

/// A quick run of a few cells, or another shard, must not take a long run's journal.
fn scratch_name(plan: &Plan, options: &Options) -> String {
    let mut name = plan.spec.name.clone();
    let chosen: Vec<bool> = plan.jobs.iter().map(|job| job.chosen).collect();
    if chosen.contains(&false) {
        name += &format!(".{:.12}", files::sha256(format!("{chosen:?}").as_bytes()));
    }
    if options.verify {
        name += ".verify";
    }
    name
}

/// Neither must a run with other counts, other keys or another `--base`.
fn owner(plan: &Plan, options: &Options) -> String {
    let base = plan.base.as_ref().map(|base| (&base.checkout.commit, base.has_new_rules));
    let is_launched = options.launcher.is_some();
    files::sha256(format!("{} {base:?} {is_launched}", plan.document.root).as_bytes())
}

/// A chosen job, ready to be measured or not.
pub struct PreparedCell<'a> {
    pub job: &'a Job,
    pub ready: Result<Ready, Failure>,
}

/// Builds the input of each chosen job. Jobs that get the same input share it.
pub fn cells<'a>(setting: &Setting<'a>) -> Vec<PreparedCell<'a>> {
    let mut preparer = Preparer::new(setting);
    let chosen = setting.plan.jobs.iter().enumerate().filter(|(_, job)| job.chosen);
    chosen.map(|(index, job)| PreparedCell { job, ready: preparer.ready(index) }).collect()
}

/// The inputs and outputs of each job's model, as its worker describes them.
pub fn describe(plan: &Plan, options: &Options) -> Result<Vec<Result<Signature, Failure>>> {
    let folder = tempfile::tempdir()?;
    let setting = Setting::new(plan, options, Machine::this_one(), folder.path())?;
    let mut preparer = Preparer::new(&setting);
    let signatures = (0..plan.jobs.len()).map(|index| preparer.signature(index));
    Ok(signatures.map(|signature| signature.map(Rc::unwrap_or_clone)).collect())
}
