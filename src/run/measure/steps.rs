//! Measuring for a search, which says itself what to measure next. Start at [`Steps`].
//!
//! A search is a function of its measurements. So `--resume` runs it again from the start, and
//! answers each round from the journal for as long as that has it.

use std::collections::HashMap;

use itertools::Itertools;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::evaluate::{self, Turn};
use super::group::{Group, Outcome, RoundContext};
use super::journal::Entry;
use super::{CellRun, Measurements, Measurer, of_machine, write_down};
use crate::console;
use crate::exec::{Interrupted, signals};
use crate::machine::{Neighbours, Throttling};
use crate::run::prepare::PreparedCell;
use crate::score::Portion;

pub struct Steps<'a> {
    pub cells: Vec<CellRun<'a>>,
    measurer: Measurer<'a>,
    /// One for each input.
    groups: Vec<Group>,
    next_round: usize,
    /// What an earlier run finished, by cell and round. A failure has no round.
    finished: HashMap<(String, Option<usize>), Outcome>,
    neighbours: Neighbours,
    throttling: Throttling,
}

impl<'a> Steps<'a> {
    pub fn new(mut measurer: Measurer<'a>, cells: Vec<PreparedCell<'a>>) -> Self {
        let mut cells = cells.into_iter().map(CellRun::new).collect_vec();
        let finished = measurer.take_sound_entries().into_iter().map(|Entry { cell, outcome }| {
            ((cell, outcome.as_ref().ok().and_then(|done| done.process.round)), outcome)
        });
        let finished: HashMap<_, _> = finished.collect();
        if measurer.setting.options.resume {
            console::say(&format!("resuming, with {} of the processes finished", finished.len()));
        }
        let mut groups = Vec::new();
        for input in measurer.setting.plan.spec.inputs.keys() {
            let members = cells.iter().positions(|cell| cell.job.cell.label.input == *input);
            let members = members.collect_vec();
            members.iter().for_each(|&at| cells[at].group = Some(groups.len()));
            groups.push(Group::new(members, &cells));
        }
        let (neighbours, throttling) = (Neighbours::watch(), Throttling::watch());
        Self { cells, measurer, groups, next_round: 0, finished, neighbours, throttling }
    }

    /// Gives one more process to each of these cells that has not failed.
    pub fn round(&mut self, members: &[usize]) -> Result<(), Interrupted> {
        let round = self.next_round;
        self.next_round += 1;
        let mut owed = members.iter().copied().unique().collect_vec();
        owed.retain(|&at| self.cells[at].failure().is_none());
        if self.replay(&mut owed, round) {
            return Ok(());
        }
        owed.shuffle(&mut self.measurer.order);
        let total = self.measurer.finished + owed.len();
        for group in 0..self.groups.len() {
            let of_group = owed.iter().filter(|at| self.groups[group].members.contains(at));
            let (in_turns, alone): (Vec<_>, Vec<_>) =
                of_group.partition(|&&at| self.cells[at].job.cell.run.takes_turns());
            for together in alone.chunks(1).chain([&in_turns[..]]).filter(|own| !own.is_empty()) {
                self.run(group, together, round, total)?;
            }
        }
        Ok(())
    }

    /// Returns whether the journal had the whole round. A failure counts even if it had not.
    fn replay(&mut self, owed: &mut Vec<usize>, round: usize) -> bool {
        let key = |cell: &CellRun, round| (cell.id().to_owned(), round);
        owed.retain(|&at| {
            let cell = &mut self.cells[at];
            if !self.finished.contains_key(&key(cell, Some(round)))
                && let Some(failure) = self.finished.remove(&key(cell, None))
            {
                cell.record(failure);
            }
            cell.failure().is_none()
        });
        if !owed.iter().all(|&at| self.finished.contains_key(&key(&self.cells[at], Some(round)))) {
            // From here on the search may take another way.
            self.finished.retain(|(_, round), _| round.is_none());
            return false;
        }
        for &at in owed.iter() {
            let outcome = self.finished.remove(&key(&self.cells[at], Some(round)));
            outcome.into_iter().for_each(|outcome| self.cells[at].record(outcome));
        }
        true
    }

    fn run(
        &mut self,
        group: usize,
        together: &[usize],
        round: usize,
        total: usize,
    ) -> Result<(), Interrupted> {
        let Self { cells, measurer, .. } = self;
        let mut outcomes = Vec::new();
        let mut context = RoundContext {
            setting: measurer.setting,
            cells,
            progress: &mut measurer.progress,
            total,
            seed: measurer.order.random(),
            with_probes: false,
            on_outcome: &mut |at, outcome| {
                let entry = Entry { cell: cells[at].id().into(), outcome };
                write_down(&mut measurer.journal, &entry, &measurer.setting.scratch);
                outcomes.push((at, entry.outcome));
            },
        };
        self.groups[group].next_round = round;
        let ended = self.groups[group].run_round(together, &mut context);
        for (at, outcome) in outcomes {
            cells[at].record(outcome);
            measurer.finished += 1;
        }
        ended
    }

    /// Takes a portion of each input's items through these cells' models. Each cell comes with
    /// the baseline's, which must be among them.
    pub fn evaluate(&mut self, pairs: &[[usize; 2]], portion: Portion) -> Result<(), Interrupted> {
        let mut pairs = pairs.iter().copied().unique_by(|[cell, _]| *cell).collect_vec();
        pairs.retain(|&[cell, _]| !self.cells[cell].outputs().is_empty());
        pairs.sort_by_key(|&[cell, _]| self.cells[cell].group);
        let groups = self.cells.iter().map(|cell| cell.group).collect_vec();
        for of_input in pairs.chunk_by(|one, other| groups[one[0]] == groups[other[0]]) {
            let Some(portion) = portion.of(self.cells[of_input[0][1]].items()) else { continue };
            let turns = of_input.iter().map(|&[cell, baseline]| Turn {
                sharers: vec![cell],
                baseline: of_input.iter().position(|own| own[0] == baseline && cell != baseline),
            });
            let Measurer { setting, progress, .. } = &mut self.measurer;
            evaluate::one_input(&mut self.cells, &turns.collect_vec(), portion, setting, progress);
            signals::check()?;
            for &[cell, _] in of_input {
                self.cells[cell].doubt_sampled_metrics(&setting.plan.gates, setting.plan.task);
            }
            for &[cell, baseline] in of_input.iter().filter(|[cell, baseline]| cell != baseline) {
                evaluate::note_changes(&mut self.cells, cell, baseline);
            }
        }
        Ok(())
    }

    pub fn say(&self, line: &str) {
        if !self.measurer.setting.options.quiet {
            self.measurer.progress.say(line);
        }
    }

    pub fn finish(self) -> Measurements<'a> {
        self.measurer.tell_of_fallbacks(&self.cells);
        let is_here = self.measurer.setting.options.launcher.is_none();
        let remarks =
            if is_here { of_machine(&self.neighbours, &self.throttling) } else { Vec::new() };
        Measurements { cells: self.cells, remarks }
    }
}
