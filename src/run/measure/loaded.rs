//! Keeps the models of an untimed pass loaded, as far as they fit. Start at [`Loaded::ask_each`].

use std::collections::HashMap;

use anyhow::Result;
use itertools::{Itertools, izip};
use serde_json::Value;

use crate::exec::{Failure, Staying, signals};
use crate::machine;
use crate::protocol::{Action, Reply};
use crate::run::prepare::Worker;

/// A request to one subject's worker.
pub struct Errand<'a> {
    pub subject: usize,
    pub worker: &'a Worker,
    pub action: Action,
}

impl Errand<'_> {
    /// What its task wants of the reply.
    pub fn output(&self, reply: Reply) -> Result<Value> {
        match &self.action {
            Action::Measure(asked) => Ok(reply.measurement(asked)?.output),
            _ => reply.output(),
        }
    }
}

pub struct Loaded {
    /// By the number of their subjects.
    idle: HashMap<usize, Staying>,
    /// Whether only one may be loaded at a time.
    pub is_crowded: bool,
}

impl Loaded {
    pub fn new(is_crowded: bool) -> Self {
        Self { idle: HashMap::new(), is_crowded }
    }

    /// Answers each errand, and starts a worker for any that has none.
    pub fn ask_each(&mut self, errands: &[Errand]) -> Vec<Result<Value, Failure>> {
        let mut answers = Vec::new();
        while answers.len() < errands.len() {
            let rest = &errands[answers.len()..];
            match self.load(&rest[0]) {
                Ok(()) => answers.extend(self.ask_together(&rest[..self.how_many_fit(rest)])),
                Err(failure) => answers.push(Err(failure)),
            }
        }
        answers
    }

    fn load(&mut self, Errand { subject, worker, .. }: &Errand) -> Result<(), Failure> {
        if !self.idle.contains_key(subject) {
            if self.is_crowded || !self.has_room_for(worker) {
                self.dismiss_all();
            }
            self.idle.insert(*subject, Staying::start(&worker.launch)?);
        }
        Ok(())
    }

    /// How many of the first errands have a worker, and cores of their own. The first always counts.
    fn how_many_fit(&self, errands: &[Errand]) -> usize {
        let mut free = machine::usable_cores();
        for (at, Errand { subject, worker, .. }) in errands.iter().enumerate() {
            // Pinned workers may all want the same cores.
            let needed =
                if worker.launch.affinity.is_some() { usize::MAX } else { worker.setup.threads };
            if at > 0 && (needed > free || !self.idle.contains_key(subject)) {
                return at;
            }
            free = free.saturating_sub(needed);
        }
        errands.len()
    }

    /// Each errand must have its worker. The others may hold a device, or the memory of a GPU, so one
    /// that fails beside them twice is asked alone. One that fails only once does so by itself.
    fn ask_together(&mut self, errands: &[Errand]) -> Vec<Result<Value, Failure>> {
        let has_company = self.idle.len() > 1;
        let first = self.ask_once(errands);
        if !has_company || first.iter().all(Result::is_ok) || signals::check().is_err() {
            return first;
        }
        let is_reloaded = errands.iter().all(|errand| self.load(errand).is_ok())
            && errands.iter().all(|errand| self.idle.contains_key(&errand.subject));
        let second = if is_reloaded { self.ask_once(errands) } else { first.clone() };
        let mut answers = Vec::new();
        for (errand, first, second) in izip!(errands, first, second) {
            answers.push(if second.is_err() && signals::check().is_ok() {
                self.ask_alone(errand)
            } else {
                first.and(second)
            });
        }
        answers
    }

    fn ask_alone(&mut self, errand: &Errand) -> Result<Value, Failure> {
        self.dismiss_all();
        let answer = self.ask_each(std::slice::from_ref(errand)).remove(0);
        self.is_crowded |= answer.is_ok();
        answer
    }

    fn ask_once(&mut self, errands: &[Errand]) -> Vec<Result<Value, Failure>> {
        let asked = errands.iter().filter_map(|Errand { subject, worker, action }| {
            Some((self.idle.remove(subject)?, worker.request(action.clone())))
        });
        let mut answers = Vec::new();
        for (errand, (ending, stayed)) in errands.iter().zip(Staying::ask_each(asked.collect_vec()))
        {
            let answer = errand.worker.read(ending, |reply| errand.output(reply));
            if let (Ok(_), Some(process)) = (&answer, stayed) {
                self.idle.insert(errand.subject, process);
            }
            answers.push(answer);
        }
        answers
    }

    fn has_room_for(&self, worker: &Worker) -> bool {
        let largest =
            self.idle.values().map(Staying::resident_bytes).fold(worker.model_bytes, u64::max);
        machine::has_room_to_load(largest)
    }

    pub fn dismiss_all(&mut self) {
        self.idle.drain().for_each(|(_, process)| process.dismiss());
    }
}
