//! Gives cells their processes, a round at a time. Start at [`Measurer::measure`].

mod cell;
mod evaluate;
mod group;
mod journal;
mod loaded;
mod progress;
mod questions;
mod result;
mod steps;
mod warmup;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::prepare::{PreparedCell, Scratch, Setting};
use crate::console;
use crate::exec::Interrupted;
use crate::machine::{Neighbours, Throttling};
use crate::report::warnings;
use crate::value::{DoubtName, Remark};
pub use cell::CellRun;
use group::{Group, RoundContext};
pub use journal::code_hashes;
use journal::{Entry, Fingerprint, Journal};
use progress::Progress;
pub use questions::{Questions, ask};
pub use steps::Steps;

/// Says how much measuring is enough.
pub trait Goals {
    /// The processes that a cell gets before any check is looked at.
    fn first_goal(&self, cell: &CellRun) -> usize;

    /// Whether a cell's speed will be stored or held against a stored one.
    fn needs_probes(&self, cell: &CellRun) -> bool;

    /// The ids of the cells on which a check is too noisy to decide.
    fn undecided(&self, cells: &[CellRun]) -> HashSet<String>;
}

/// What measuring gave.
pub struct Measurements<'a> {
    pub cells: Vec<CellRun<'a>>,
    /// What there is to say of the machine during the run.
    pub remarks: Vec<Remark>,
}

pub struct Measurer<'a> {
    setting: &'a Setting<'a>,
    /// This is `None` once it could not be written: the run is worth more than its journal.
    journal: Option<Journal>,
    /// What an earlier run finished.
    resumed: Vec<Entry>,
    order: ChaCha8Rng,
    progress: Progress,
    /// How many processes this run has made.
    finished: usize,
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
            finished: 0,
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
        let throttling = Throttling::watch();
        if options.resume {
            let count = self.replay(&mut cells);
            console::say(&format!("resuming, with {count} of the processes finished"));
        }
        let mut groups = self.groups(&mut cells);
        // An interrupt stays pending, and whoever writes the report will see it.
        let _ = self.until_decided(&mut cells, &mut groups, goals);
        self.tell_of_fallbacks(&cells);
        let was_timed_here = options.launcher.is_none() && !options.verify;
        let remarks =
            if was_timed_here { of_machine(&neighbours, &throttling) } else { Vec::new() };
        evaluate::evaluate(&mut cells, self.setting, &mut self.progress);
        Measurements { cells, remarks }
    }

    /// Gives the cells what an earlier run finished, and returns how many processes that was.
    fn replay(&mut self, cells: &mut [CellRun]) -> usize {
        let places: HashMap<&str, usize> =
            cells.iter().enumerate().map(|(at, cell)| (cell.id(), at)).collect();
        let mut replayed = 0;
        for Entry { cell, outcome } in self.take_sound_entries() {
            if let Some(&at) = places.get(cell.as_str()) {
                cells[at].record(outcome);
                replayed += 1;
            }
        }
        replayed
    }

    /// What an earlier run finished, as far as its files and its code are as they were.
    fn take_sound_entries(&mut self) -> Vec<Entry> {
        let blobs = &self.setting.scratch.blobs;
        blobs.remove_damaged();
        let mut entries = std::mem::take(&mut self.resumed);
        let all = entries.len();
        entries.retain(|Entry { outcome, .. }| {
            let mut bulk = outcome
                .iter()
                .flat_map(|done| &done.outputs)
                .flat_map(|output| self.setting.plan.task.bulk(output));
            bulk.all(|sha256| blobs.has(sha256)) && outcome.iter().all(|done| done.is_current())
        });
        // What has spoilt a process, such as a change in its code, may have spoilt a pass too.
        if entries.len() < all || all == 0 {
            self.setting.scratch.forget_passes();
        }
        entries
    }

    /// Sorts the cells into groups, and numbers those that have several.
    fn groups(&self, cells: &mut [CellRun]) -> Vec<Group> {
        let plan = self.setting.plan;
        // A place in the whole plan gives a number that no other shard's group has.
        let in_plan = plan.jobs.iter().positions(|job| job.chosen).collect_vec();
        let mut groups = Vec::new();
        for members in plan.groups() {
            for &at in members.iter().filter(|_| members.len() > 1) {
                cells[at].group = Some(in_plan[members[0]]);
            }
            groups.push(Group::new(members, cells));
        }
        groups
    }

    fn until_decided(
        &mut self,
        cells: &mut [CellRun],
        groups: &mut [Group],
        judge: &dyn Goals,
    ) -> Result<(), Interrupted> {
        let mut goals = cells.iter().map(|cell| judge.first_goal(cell)).collect_vec();
        for group in groups.iter() {
            group.resume(cells, &mut goals);
        }
        loop {
            while self.one_round_each(cells, groups, &goals, judge)? {}
            if self.warm_longer(cells, groups) {
                continue;
            }
            let undecided = judge.undecided(cells);
            let reached = goals.clone();
            for (cell, goal) in cells.iter().zip(&mut goals) {
                if undecided.contains(cell.id()) {
                    *goal = cell.job.cell.run.looks().find(|look| look > goal).unwrap_or(*goal);
                }
            }
            if goals == reached {
                return Ok(());
            }
        }
    }

    /// Starts afresh each group in which a cell is still speeding up. Returns whether there was any.
    fn warm_longer(&self, cells: &mut [CellRun], groups: &[Group]) -> bool {
        let plan = self.setting.plan;
        if plan.spec.accept.contains(&DoubtName::SpeedingUp) {
            return false;
        }
        let mut has_restarted = false;
        for group in groups {
            // Starting afresh would drop the process that shows the fault.
            if group.members.iter().any(|&at| cells[at].has_a_wrong_process(&plan.gates)) {
                continue;
            }
            if group.members.iter().any(|&at| cells[at].needs_longer_warmup(plan.task)) {
                // All start again, since a speed-up takes only the rounds that both cells had.
                for &at in &group.members {
                    cells[at].warm_longer();
                }
                has_restarted = true;
            }
        }
        has_restarted
    }

    /// Gives one round to each group that is short of its goals, in a fresh order, so that drift
    /// in the machine hits every group alike. Returns whether there was any.
    fn one_round_each(
        &mut self,
        cells: &mut [CellRun],
        groups: &mut [Group],
        goals: &[usize],
        judge: &dyn Goals,
    ) -> Result<bool, Interrupted> {
        let mut rounds = Vec::new();
        for group in groups {
            let owed = group.members.iter().copied().filter(|&at| cells[at].owed(goals[at]) > 0);
            let owed = owed.collect_vec();
            if !owed.is_empty() {
                rounds.push((group, owed));
            }
        }
        rounds.shuffle(&mut self.order);
        let mut left: usize = cells.iter().zip(goals).map(|(cell, &goal)| cell.owed(goal)).sum();
        for (group, owed) in &mut rounds {
            owed.shuffle(&mut self.order);
            let with_probes = owed.iter().any(|&at| judge.needs_probes(&cells[at]));
            let mut outcomes = Vec::new();
            let mut context = RoundContext {
                setting: self.setting,
                cells,
                progress: &mut self.progress,
                total: self.finished + left,
                seed: self.order.random(),
                with_probes,
                on_outcome: &mut |at, outcome| {
                    let entry = Entry { cell: cells[at].id().into(), outcome };
                    write_down(&mut self.journal, &entry, &self.setting.scratch);
                    outcomes.push((at, entry.outcome));
                },
            };
            let ended = group.run_round(owed, &mut context);
            for (at, outcome) in outcomes {
                left -= cells[at].owed(goals[at]);
                cells[at].record(outcome);
                left += cells[at].owed(goals[at]);
                self.finished += 1;
            }
            ended?;
        }
        Ok(!rounds.is_empty())
    }

    fn tell_of_fallbacks(&self, cells: &[CellRun]) {
        let fallbacks = cells.iter().filter_map(|cell| Some((cell.id(), cell.fallback()?)));
        for note in warnings::gather(fallbacks) {
            self.progress.say(&format!("note: {note}"));
        }
    }
}

/// Both meet the two sides of a speed-up alike, and so widen its interval and no more.
fn of_machine(neighbours: &Neighbours, throttling: &Throttling) -> Vec<Remark> {
    let busy = neighbours.share().filter(|&share| share > Neighbours::BUSY);
    let busy = busy.map(|share| Remark::BusyMachine { percent: (100.0 * share).round() as u32 });
    let throttled = throttling.cause().map(|cause| Remark::Throttled { cause: cause.to_string() });
    busy.into_iter().chain(throttled).collect()
}

fn write_down(journal: &mut Option<Journal>, entry: &Entry, scratch: &Scratch) {
    if entry.outcome.is_err() && scratch.blames_full_disk() {
        return;
    }
    if let Some(Err(cause)) = journal.as_mut().map(|journal| journal.append(entry)) {
        console::say(&format!("warning: --resume will repeat the work from here on: {cause:#}"));
        *journal = None;
    }
}
