//! Gives cells their processes, one at a time. Start at [`Measurer::measure`].

mod cell;
mod journal;
mod progress;
mod questions;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::prepare::{Failure, PreparedCell, Setting};
use crate::check::speed;
use crate::console;
use crate::exec::{Interrupted, signals};
use crate::machine::Neighbours;
use crate::report::{Warning, warnings};
pub use cell::CellRun;
use journal::{Entry, Fingerprint, Journal};
use progress::Progress;
pub use questions::Questions;

/// Says how much measuring is enough.
pub trait Goals {
    /// The processes that a cell gets before any check is looked at.
    fn first_goal(&self, cell: &CellRun) -> usize;

    /// The ids of the cells on which a check is too noisy to decide.
    fn in_doubt(&self, cells: &[CellRun]) -> HashSet<String>;
}

/// What measuring gave.
pub struct Measurements<'a> {
    pub cells: Vec<CellRun<'a>>,
    /// What was doubtful about the run as a whole.
    pub warnings: Vec<Warning>,
}

pub struct Measurer<'a> {
    setting: &'a Setting<'a>,
    /// This is `None` once it could not be written: the run is worth more than its journal.
    journal: Option<Journal>,
    /// What an earlier run finished.
    resumed: Vec<Entry>,
    order: ChaCha8Rng,
    progress: Progress,
}

impl<'a> Measurer<'a> {
    /// Opens the journal. That fails if the run to resume was of something else.
    pub fn new(setting: &'a Setting) -> Result<Self> {
        let Setting { plan, options, .. } = setting;
        // Under a launcher, each process has its own machine on record.
        let platform = match options.launcher {
            Some(_) => "a launcher's".into(),
            None => setting.machine.platform(),
        };
        let fingerprint = Fingerprint::of(plan, &setting.resolved, &platform);
        let (journal, resumed) = Journal::open(setting.scratch.journal(), &fingerprint)?;
        Ok(Self {
            setting,
            journal: Some(journal),
            resumed,
            order: ChaCha8Rng::seed_from_u64(plan.spec.run.seed()),
            progress: Progress::new(options.quiet),
        })
    }

    /// Measures until every check is decided, the cells have had their most processes, or an
    /// interrupt comes.
    pub fn measure<'c>(
        mut self,
        cells: Vec<PreparedCell<'c>>,
        goals: &dyn Goals,
    ) -> Measurements<'c> {
        let options = self.setting.options;
        let mut cells = cells.into_iter().map(CellRun::new).collect_vec();
        let neighbours = Neighbours::watch();
        if options.resume {
            let count = self.replay(&mut cells);
            console::say(&format!("resuming, with {count} of the processes finished"));
        }
        // An interrupt stays pending, and whoever writes the report will see it.
        let _ = self.until_decided(&mut cells, goals);
        let was_timed_here = options.launcher.is_none() && !options.verify;
        let busy = warnings::of_neighbours(&neighbours).filter(|_| was_timed_here);
        Measurements { cells, warnings: busy.into_iter().collect() }
    }

    /// Gives the cells what an earlier run finished, and returns how many processes that was.
    fn replay(&mut self, cells: &mut [CellRun]) -> usize {
        let blobs = &self.setting.scratch.blobs;
        blobs.remove_damaged();
        let places: HashMap<&str, usize> =
            cells.iter().enumerate().map(|(at, cell)| (cell.id(), at)).collect();
        let mut replayed = 0;
        for Entry { cell, outcome } in self.resumed.drain(..) {
            let mut bulk =
                outcome.iter().flat_map(|done| self.setting.plan.task.bulk(&done.output));
            let is_whole = bulk.all(|sha256| blobs.has(sha256));
            if let Some(&at) = places.get(cell.as_str()).filter(|_| is_whole) {
                cells[at].record(outcome);
                replayed += 1;
            }
        }
        replayed
    }

    fn until_decided(
        &mut self,
        cells: &mut [CellRun],
        judge: &dyn Goals,
    ) -> Result<(), Interrupted> {
        let mut goals = cells.iter().map(|cell| judge.first_goal(cell)).collect_vec();
        loop {
            self.reach(cells, &goals)?;
            let doubtful = judge.in_doubt(cells);
            let reached = goals.clone();
            for (cell, goal) in cells.iter().zip(&mut goals) {
                if doubtful.contains(cell.id()) {
                    *goal = speed::next_goal(*goal, cell.job.cell.run.max_processes);
                }
            }
            if goals == reached {
                return Ok(());
            }
        }
    }

    /// Brings each cell to its goal of processes: one a round, in a fresh order each round,
    /// so that drift in the machine hits every cell alike.
    fn reach(&mut self, cells: &mut [CellRun], goals: &[usize]) -> Result<(), Interrupted> {
        loop {
            let mut round =
                (0..cells.len()).filter(|&at| cells[at].owed(goals[at]) > 0).collect_vec();
            if round.is_empty() {
                return Ok(());
            }
            round.shuffle(&mut self.order);
            let mut left: usize = round.iter().map(|&at| cells[at].owed(goals[at])).sum();
            for at in round {
                let owed_before = cells[at].owed(goals[at]);
                self.one_process(&mut cells[at], left)?;
                left -= owed_before - cells[at].owed(goals[at]);
            }
        }
    }

    fn one_process(&mut self, cell: &mut CellRun, left: usize) -> Result<(), Interrupted> {
        let id = cell.id();
        self.progress.start(id, left);
        let outcome =
            cell.measure(self.setting, &|message| self.progress.say(&format!("{id}: {message}")));
        if outcome.is_err() {
            signals::check()?;
        }
        let entry = Entry { cell: id.into(), outcome: outcome.map_err(Failure::from) };
        if let Some(Err(cause)) = self.journal.as_mut().map(|journal| journal.append(&entry)) {
            let warning = format!("warning: --resume will repeat the work from here on: {cause:#}");
            self.progress.say(&warning);
            self.journal = None;
        }
        cell.record(entry.outcome);
        Ok(())
    }
}
