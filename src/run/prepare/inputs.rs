//! Describes each model and builds each input, once however many cells share it.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use serde_json::Value;

use super::resolve::Files;
use super::worker::Worker;
use super::{Job, Setting, base};
use crate::assets::Asset;
use crate::backend::Loader;
use crate::exec::Failure;
use crate::protocol::{Action, Reply};
use crate::report::difference::Facts;
use crate::spec::Table;
use crate::task::{Dataset, Extent, Preparation, Reference, Sources};
use crate::value::{Doubt, DoubtName, Notice, Payload, Signature};

/// A cell that has all it needs to be measured.
pub struct Ready {
    pub worker: Worker,
    pub input: Rc<Input>,
    pub sources: Sources,
    /// The files of its items and their truth.
    data: Vec<Rc<Asset>>,
    /// What there is to say of its program, its files, and those that its input was made from.
    pub notices: Vec<Notice>,
    /// The package and version of its native runtime, if that is the pinned one.
    pub pinned: Option<(&'static str, &'static str)>,
}

impl Ready {
    /// Whether two cells' items and truth came from files of the same content.
    pub fn has_data_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other]
            .map(|ready| ready.data.iter().flat_map(|asset| &asset.files).map(|file| &file.sha256));
        own.eq(others)
    }
}

/// A prepared input.
pub struct Input {
    pub payload: Payload,
    pub dataset: Dataset,
    /// What in it decides how much work it is.
    pub work: Facts,
    pub extent: Extent,
    pub notices: Vec<Notice>,
}

/// All that a model and its keys decide of its input.
struct Consumer {
    signature: Rc<Signature>,
    keys: Table,
    sources: Sources,
    /// The name and sha256 of each file beside its model.
    beside: Vec<(String, String)>,
}

impl Consumer {
    /// Two that have the same text get the same input.
    fn text(&self) -> String {
        let Signature { inputs, outputs, metadata } = &*self.signature;
        let outputs = outputs.iter().map(|output| (&output.name, output.shape.len()));
        format!("{:?}", (inputs, outputs.collect::<Vec<_>>(), metadata, &self.keys, &self.beside))
    }
}

pub struct Preparer<'a> {
    setting: &'a Setting<'a>,
    /// The names of an input's keys and of the task's settings.
    task_keys: Vec<String>,
    /// These two are kept under a text of all that decides them.
    signatures: HashMap<String, Result<Rc<Signature>, Failure>>,
    inputs: HashMap<String, Result<Rc<Input>, Failure>>,
}

impl<'a> Preparer<'a> {
    pub fn new(setting: &'a Setting) -> Self {
        let schemas = setting.plan.task.schemas();
        let task_keys =
            [schemas.input_keys, schemas.settings].map(crate::schema::key_names).concat();
        Self { setting, task_keys, signatures: HashMap::new(), inputs: HashMap::new() }
    }

    /// Prepares the job at `index`.
    pub fn ready(&mut self, index: usize) -> Result<Ready, Failure> {
        let job = self.job(index);
        let worker = self.worker(index)?;
        let input = self.input(job.input_from).map_err(|failure| match &job.needs.like {
            Some(like) => {
                failure.prefixed(&format!("it gets its input from `{like}`, which has none: "))
            }
            None => failure,
        })?;
        let files = self.files(index)?;
        let donor = self.files(job.input_from)?;
        let of_input = donor.sources.values().chain(donor.beside.values());
        let assets = files.model.values().chain(files.sources.values()).chain(of_input);
        let mut notices: Vec<Notice> = assets.flat_map(|asset| asset.notices.clone()).collect();
        notices.extend(debug_build(job).map(Notice::from));
        let plan = self.setting.plan;
        let twins = job.twin.and_then(|twin| self.setting.resolved.jobs.get(&twin)?.as_ref().ok());
        notices.extend(base::same_files(plan, job, files, twins).into_iter().map(Notice::from));
        let data = job.sources.iter().filter(|want| plan.is_data(want));
        let data = data.filter_map(|want| files.sources.get(&want.name)).cloned().collect();
        let sources = files.task_sources();
        Ok(Ready { worker, input, sources, data, notices, pinned: files.pinned })
    }

    /// Asks the job's worker what its model takes and gives.
    pub fn signature(&mut self, index: usize) -> Result<Rc<Signature>, Failure> {
        let job = self.job(index);
        let worker = self.worker(index)?;
        // A built-in backend's answer depends on its model alone; a user's worker may read anything.
        let scope = if job.backend.is_external() {
            job.cell.label.id_without_threads()
        } else {
            job.cell.label.model.clone()
        };
        let Worker { setup, launch, .. } = &worker;
        let key = format!("{:?}", (scope, &setup.options, &setup.files, &launch.command));
        let signature = self.signatures.entry(key).or_insert_with(|| {
            worker.ask(self.setting, Action::Describe, Reply::signature).map(Rc::new)
        });
        signature.clone()
    }

    fn job(&self, index: usize) -> &'a Job {
        &self.setting.plan.jobs[index]
    }

    fn files(&self, index: usize) -> Result<&'a Files, Failure> {
        self.setting.resolved.jobs[&index].as_ref().map_err(Failure::clone)
    }

    fn worker(&self, index: usize) -> Result<Worker, Failure> {
        let input = self.input_keys(index)?;
        Ok(Worker::new(self.job(index), self.files(index)?, input, self.setting)?)
    }

    /// The job's input keys and task settings, with each file as its absolute path.
    fn input_keys(&self, index: usize) -> Result<Table, Failure> {
        let mut keys = self.job(index).cell.keys.table().clone();
        keys.retain(|name, _| self.task_keys.contains(name));
        for (name, asset) in &self.files(index)?.sources {
            let path = Value::from(asset.path.to_string_lossy());
            match name.split_once('.') {
                Some((table, member)) => keys[table][member] = path,
                // A function's file has no key of its own.
                None if !keys.contains_key(name) => {}
                None => keys[name] = path,
            }
        }
        Ok(keys)
    }

    fn input(&mut self, index: usize) -> Result<Rc<Input>, Failure> {
        let own = self.consumer(index)?;
        // A reference that takes the same tensors under the same keys changes nothing.
        let reference = self.reference(index).filter(|reference| reference.text() != own.text());
        let Job { cell, needs, .. } = self.job(index);
        let texts = (own.text(), reference.as_ref().map(Consumer::text));
        let key =
            format!("{:?}", (&cell.label.input, texts, cell.run.seed, needs.server.is_some()));
        if !self.inputs.contains_key(&key) {
            let reference =
                reference.as_ref().map(|Consumer { signature, keys, sources, .. }| Reference {
                    sources,
                    signature,
                    keys,
                });
            self.inputs.insert(key.clone(), self.build_input(index, &own, reference));
        }
        self.inputs[&key].clone()
    }

    fn consumer(&mut self, index: usize) -> Result<Consumer, Failure> {
        let needs_signature = self.setting.plan.task.info().needs_signature;
        let files = self.files(index)?;
        let beside = files.beside.values().flat_map(|asset| &asset.files);
        Ok(Consumer {
            signature: if needs_signature { self.signature(index)? } else { Rc::default() },
            keys: self.input_keys(index)?,
            sources: files.task_sources(),
            beside: beside.map(|file| (file.name.clone(), file.sha256.clone())).collect(),
        })
    }

    /// The job's reference, if its input must match that one's. One that fails is reported as itself.
    fn reference(&mut self, index: usize) -> Option<Consumer> {
        if !self.setting.plan.task.info().needs_signature {
            return None;
        }
        let reference = self.job(self.job(index).reference?).input_from;
        self.setting.resolved.jobs.get(&reference)?;
        self.consumer(reference).ok()
    }

    fn build_input(
        &self,
        index: usize,
        own: &Consumer,
        reference: Option<Reference>,
    ) -> Result<Rc<Input>, Failure> {
        let job = self.job(index);
        let mut preparation = Preparation {
            sources: &own.sources,
            signature: &own.signature,
            reference,
            seed: job.cell.run.seed,
            keeps_nan: self.setting.options.keeps_nan,
            compares_outputs: self.setting.plan.compares_outputs(),
            saves_outputs: self.setting.options.save_outputs.is_some(),
            folder: &self.setting.scratch.empty_folder(&format!("input-{}", self.inputs.len()))?,
            dataset: Dataset::default(),
            extent: Extent::default(),
            notices: Vec::new(),
        };
        let payload = job.case.prepare(&mut preparation).inspect_err(|_| {
            self.setting.scratch.blames_full_disk();
        })?;
        let work = self.setting.plan.task.describe_work(&payload, &preparation.dataset);
        Ok(Rc::new(Input {
            payload,
            work,
            extent: preparation.extent,
            dataset: preparation.dataset,
            notices: preparation.notices,
        }))
    }
}

/// A server does its own work, and a client that is too slow for it has a doubt of its own.
fn debug_build(job: &Job) -> Option<Doubt> {
    let runs_here = matches!(job.backend.loader, Loader::BuiltIn(_)) && job.needs.server.is_none();
    let message = "this is a debug build of runner, whose own code is many times slower; \
                   build it with --release";
    (cfg!(debug_assertions) && runs_here).then(|| DoubtName::DebugBuild.because(message))
}
