//! Gives cells their processes, one at a time. Start at [`Rounds::until_decided`].

use std::collections::HashMap;

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::journal::{Entry, Journal};
use super::judge::Judge;
use super::progress::Progress;
use super::scratch::Scratch;
use super::trial::{Stop, Trial};
use crate::check::speed;
use crate::exec::{Interrupted, signals};

pub struct Rounds<'a> {
    scratch: &'a Scratch,
    /// `None` once it could not be written: the run is worth more than its journal.
    journal: Option<Journal>,
    order: ChaCha8Rng,
    progress: Progress,
}

impl<'a> Rounds<'a> {
    pub fn new(scratch: &'a Scratch, journal: Journal, seed: u64, quiet: bool) -> Self {
        Self {
            scratch,
            journal: Some(journal),
            order: ChaCha8Rng::seed_from_u64(seed),
            progress: Progress::new(quiet),
        }
    }

    /// Gives the trials what an earlier run finished, and returns how many processes that was.
    pub fn replay(&self, trials: &mut [Trial], entries: Vec<Entry>) -> usize {
        let places: HashMap<&str, usize> = trials
            .iter()
            .enumerate()
            .map(|(at, trial)| (trial.job.cell.label.id.as_str(), at))
            .collect();
        self.scratch.blobs.remove_damaged();
        let mut replayed = 0;
        for Entry { cell, outcome } in entries {
            let whole = outcome
                .iter()
                .flat_map(|measured| measured.output.blobs())
                .all(|sha256| self.scratch.blobs.has(sha256));
            if let (Some(&at), true) = (places.get(cell.as_str()), whole) {
                trials[at].record(outcome);
                replayed += 1;
            }
        }
        replayed
    }

    /// Gives every cell its processes, then more to those on which a check is in doubt.
    pub fn until_decided(mut self, trials: &mut [Trial], judge: &Judge) -> Result<(), Interrupted> {
        let mut goals: Vec<usize> = trials.iter().map(|trial| judge.first_goal(trial)).collect();
        loop {
            self.measure(trials, &goals)?;
            let (doubtful, before) = (judge.in_doubt(trials), goals.clone());
            for (trial, goal) in trials.iter().zip(&mut goals) {
                if doubtful.contains(&trial.job.cell.label.id) {
                    *goal = speed::next_goal(*goal, trial.job.cell.run.max_processes);
                }
            }
            if goals == before {
                return Ok(());
            }
        }
    }

    /// Brings each trial to its goal of processes: one a round, in a fresh order each round,
    /// so that drift in the machine hits every cell alike.
    fn measure(&mut self, trials: &mut [Trial], goals: &[usize]) -> Result<(), Interrupted> {
        let owed = |trials: &[Trial], index: usize| {
            trials[index]
                .state
                .as_ref()
                .map_or(0, |ready| goals[index].saturating_sub(ready.processes.len()))
        };
        loop {
            let mut round: Vec<usize> =
                (0..trials.len()).filter(|&index| owed(trials, index) > 0).collect();
            if round.is_empty() {
                return Ok(());
            }
            round.shuffle(&mut self.order);
            let mut left: usize = round.iter().map(|&index| owed(trials, index)).sum();
            for index in round {
                let before = owed(trials, index);
                self.one_process(&mut trials[index], left)?;
                left -= before - owed(trials, index);
            }
        }
    }

    fn one_process(&mut self, trial: &mut Trial, left: usize) -> Result<(), Interrupted> {
        let (Ok(ready), id) = (&trial.state, &trial.job.cell.label.id) else { return Ok(()) };
        self.progress.start(id, left);
        let outcome = ready.measure(trial.job, self.scratch, &|message| {
            self.progress.say(&format!("{id}: {message}"))
        });
        if outcome.is_err() {
            signals::check()?;
        }
        let entry = Entry { cell: id.clone(), outcome: outcome.map_err(Stop::from) };
        if let Some(Err(cause)) = self.journal.as_mut().map(|journal| journal.append(&entry)) {
            self.progress
                .say(&format!("warning: --resume will repeat the work from here on: {cause:#}"));
            self.journal = None;
        }
        trial.record(entry.outcome);
        Ok(())
    }
}
