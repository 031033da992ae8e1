//! Keeps the models of an untimed pass loaded, as far as they fit. Start at [`Loaded::ask`].

use std::collections::HashMap;

use anyhow::Result;

use crate::exec::{Failure, Staying, signals};
use crate::machine;
use crate::protocol::{Action, Reply};
use crate::run::prepare::Worker;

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

    /// Asks a subject's worker, and starts one if it has none.
    pub fn ask<T>(
        &mut self,
        subject: usize,
        worker: &Worker,
        action: &Action,
        read: impl Fn(Reply) -> Result<T>,
    ) -> Result<T, Failure> {
        let process = match self.idle.remove(&subject) {
            Some(process) => process,
            None => {
                if self.is_crowded || !self.has_room_for(worker) {
                    self.dismiss_all();
                }
                Staying::start(&worker.launch)?
            }
        };
        let (ending, stayed) = process.ask(worker.request(action.clone()));
        let answer = worker.read(ending, &read);
        // The others may hold a device, or the memory of a GPU.
        if answer.is_err() && !self.idle.is_empty() && signals::check().is_ok() {
            drop(stayed);
            self.dismiss_all();
            let alone = self.ask(subject, worker, action, read);
            self.is_crowded |= alone.is_ok();
            return alone;
        }
        self.idle.extend(stayed.map(|process| (subject, process)));
        answer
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
