//! Turns each chosen job into a [`Trial`]: its model described, its input built once.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;

use super::contact::Contact;
use super::job::Plan;
use super::launcher::Launcher;
use super::resolve::{Files, Resolved};
use super::scratch::Scratch;
use super::trial::{Input, Ready, Stop, Trial};
use crate::protocol::{Action, Reply};
use crate::spec::Table;
use crate::task::{self, Case, Found};
use crate::value::Signature;

pub fn trials<'a>(
    plan: &'a Plan,
    resolved: &Resolved,
    scratch: &Scratch,
    launcher: Option<&Launcher>,
) -> Vec<Trial<'a>> {
    let mut preparer = Preparer::new(plan, resolved, scratch, launcher);
    let chosen = plan.jobs.iter().enumerate().filter(|(_, job)| job.chosen);
    chosen.map(|(index, job)| Trial::new(job, preparer.ready(index))).collect()
}

pub fn signatures(
    plan: &Plan,
    resolved: &Resolved,
    scratch: &Scratch,
) -> Vec<Result<Signature, String>> {
    let mut preparer = Preparer::new(plan, resolved, scratch, None);
    let described =
        (0..plan.jobs.len()).map(|index| preparer.signature(index, &preparer.contact(index)?));
    described
        .map(|signature| {
            signature
                .map(Rc::unwrap_or_clone)
                .map_err(|(Stop::Failed(reason) | Stop::Unavailable(reason))| reason)
        })
        .collect()
}

struct Preparer<'a> {
    plan: &'a Plan,
    resolved: &'a Resolved,
    scratch: &'a Scratch,
    launcher: Option<&'a Launcher>,
    /// The names of an input's keys and the task's settings.
    task_keys: Vec<String>,
    signatures: HashMap<String, Result<Rc<Signature>, Stop>>,
    inputs: HashMap<String, Result<Rc<Input>, Stop>>,
}

impl<'a> Preparer<'a> {
    fn new(
        plan: &'a Plan,
        resolved: &'a Resolved,
        scratch: &'a Scratch,
        launcher: Option<&'a Launcher>,
    ) -> Self {
        let schemas = task::get(plan.spec.task).schemas(&mut Default::default());
        let tables = schemas.iter().filter_map(|schema| schema.get("properties")?.as_object());
        let task_keys = tables.flat_map(Table::keys).cloned().collect();
        Self {
            plan,
            resolved,
            scratch,
            launcher,
            task_keys,
            signatures: HashMap::new(),
            inputs: HashMap::new(),
        }
    }

    fn ready(&mut self, index: usize) -> Result<Ready, Stop> {
        let job = &self.plan.jobs[index];
        let contact = self.contact(index)?;
        let input = self.input(job.donor).map_err(|stop| match &job.needs.like {
            Some(like) => {
                stop.with_context(&format!("it gets its input from `{like}`, which has none"))
            }
            None => stop,
        })?;
        let files = self.files(index)?;
        Ok(Ready::new(contact, input, sources(files), files.pinned))
    }

    fn files(&self, index: usize) -> Result<&'a Files, Stop> {
        self.resolved.jobs[&index].as_ref().map_err(|reason| Stop::Unavailable(reason.clone()))
    }

    fn contact(&self, index: usize) -> Result<Contact, Stop> {
        let (job, files) = (&self.plan.jobs[index], self.files(index)?);
        let keys = job.cell.keys.table().iter().filter(|(name, _)| self.task_keys.contains(name));
        let mut input: Value = keys.map(|(name, value)| (name.clone(), value.clone())).collect();
        for (name, asset) in &files.sources {
            *name.splitn(2, '.').fold(&mut input, |slot, part| &mut slot[part]) =
                asset.path.to_string_lossy().into();
        }
        let input = input.as_object().cloned().unwrap_or_default();
        Ok(Contact::new(self.plan, job, files, input, self.scratch, self.launcher)?)
    }

    fn input(&mut self, index: usize) -> Result<Rc<Input>, Stop> {
        let (task, cell) = (task::get(self.plan.spec.task), &self.plan.jobs[index].cell);
        let contact = self.contact(index)?;
        let signature =
            if task.needs_signature() { self.signature(index, &contact)? } else { Rc::default() };
        let sources = sources(self.files(index)?);
        let case = Case { keys: &cell.keys, sources: &sources, seed: cell.run.seed };
        let key = format!(
            "{:?}",
            (&cell.label.input, &contact.setup.input, &signature.inputs, case.seed)
        );
        let name = format!("input-{}", self.inputs.len());
        let build = || {
            let mut warnings = Vec::new();
            let payload =
                task.prepare(&case, &signature, &self.scratch.empty_folder(&name)?, &mut warnings)?;
            Ok(Rc::new(Input { payload, warnings }))
        };
        self.inputs.entry(key).or_insert_with(build).clone()
    }

    fn signature(&mut self, index: usize, contact: &Contact) -> Result<Rc<Signature>, Stop> {
        // A built-in backend's answer depends on its model alone; a user's worker may read anything.
        let job = &self.plan.jobs[index];
        let scope = if job.needs.command.is_empty() {
            job.cell.label.model.clone()
        } else {
            job.cell.label.id_without_threads()
        };
        let key = format!(
            "{:?}",
            (scope, &contact.setup.options, &contact.setup.files, &contact.launch.command)
        );
        let ask = || Ok(Rc::new(contact.ask(Action::Describe, &|_| {}, Reply::signature)?.0));
        self.signatures.entry(key).or_insert_with(ask).clone()
    }
}

fn sources(files: &Files) -> IndexMap<String, Found> {
    let found = files.sources.iter().map(|(name, asset)| {
        let files = asset.files.iter().map(|file| (file.name.clone(), file.path.clone())).collect();
        (name.clone(), Found { many: asset.many, files })
    });
    found.collect()
}
