//! One round of a group of cells: in turns where that works, and otherwise as whole processes.
//! Start at [`Group::run_round`].

use anyhow::{Context, Result};
use itertools::Itertools;

use super::cell::CellRun;
use super::progress::Progress;
use super::result::{self, Fallback, ProcessResult};
use crate::exec::{self, Failure, Interrupted, Round, RoundEvent, signals};
use crate::protocol::Action;
use crate::run::prepare::{Setting, run_round};

/// With more workers than this, a round would spend too long between one's turns to gain much.
const MOST_IN_TURNS: usize = 64;

pub type Outcome = Result<ProcessResult, Failure>;

/// Cells whose speeds are compared.
pub struct Group {
    /// Their places among the run's cells.
    pub members: Vec<usize>,
    pub next_round: usize,
    /// Why they do not take turns, once that is known.
    fallback: Option<Fallback>,
}

/// What a round needs of the run.
pub struct RoundContext<'a> {
    pub setting: &'a Setting<'a>,
    pub cells: &'a [CellRun<'a>],
    pub progress: &'a mut Progress,
    /// How many processes the whole run has, as far as that is known.
    pub total: usize,
    pub seed: u64,
    pub with_probes: bool,
    /// This gets each cell's place and outcome, as soon as that is final.
    pub on_outcome: &'a mut dyn FnMut(usize, Outcome),
}

impl Group {
    pub fn new(members: Vec<usize>, cells: &[CellRun]) -> Self {
        let has_cooldown = members.iter().any(|&at| !cells[at].job.cell.run.cooldown.is_zero());
        let fallback = match members.len() {
            1 => None,
            cells if cells > MOST_IN_TURNS => Some(Fallback::TooMany { cells }),
            _ => has_cooldown.then_some(Fallback::Cooldown),
        };
        let next_round = members.iter().map(|&at| cells[at].next_round()).max().unwrap_or(0);
        Self { members, next_round, fallback }
    }

    /// Brings members that an earlier run left at unlike stages to the same one, and raises their
    /// goals to a planned look, since judging them between two would be a further chance to pass.
    pub fn resume(&self, cells: &mut [CellRun], goals: &mut [usize]) {
        let attempt = self.members.iter().map(|&at| cells[at].warmup.attempt).max().unwrap_or(0);
        for &at in &self.members {
            while cells[at].warmup.attempt < attempt {
                cells[at].warm_longer();
            }
        }
        let beyond = self.members.iter().filter(|&&at| cells[at].finished() > goals[at]);
        let reached = beyond.map(|&at| cells[at].finished()).max().unwrap_or(0);
        for &at in &self.members {
            let run = &cells[at].job.cell.run;
            let look = run.looks().find(|&look| look >= reached).unwrap_or(run.max_processes);
            goals[at] = goals[at].max(look);
        }
    }

    /// Gives each of `owed`, which are some of its members, one more process.
    pub fn run_round(
        &mut self,
        owed: &[usize],
        context: &mut RoundContext,
    ) -> Result<(), Interrupted> {
        let round = self.next_round;
        self.next_round += 1;
        if self.fallback.is_some() {
            for &cell in owed {
                let outcome = self.run_alone(cell, round, context)?;
                (context.on_outcome)(cell, outcome);
            }
            return Ok(());
        }
        for (cell, failure) in run_together(owed, round, Keep::Results, context)? {
            let outcome = match self.run_alone(cell, round, context)? {
                Ok(result) => self.explain_failure(cell, failure, result, owed, context)?,
                failed_alone_too => failed_alone_too,
            };
            (context.on_outcome)(cell, outcome);
        }
        Ok(())
    }

    /// A cell has failed beside others, and worked alone. Trying the round again tells whether
    /// company was the cause. If it was not, the cell fails now and then, and must not pass.
    fn explain_failure(
        &mut self,
        cell: usize,
        failure: Failure,
        alone: ProcessResult,
        owed: &[usize],
        context: &mut RoundContext,
    ) -> Result<Outcome, Interrupted> {
        if self.fallback.is_none() {
            let again = run_together(owed, self.next_round - 1, Keep::Nothing, context)?;
            if again.iter().all(|(other, _)| *other != cell) {
                return Ok(Err(failure));
            }
            let reason = failure.to_string();
            let id = context.cells[cell].id();
            let cause = format!("{id} failed beside other workers ({})", telling_line(&reason));
            self.fallback = Some(Fallback::Failed { cause });
        }
        Ok(Ok(ProcessResult { fallback: self.fallback.clone(), ..alone }))
    }

    fn run_alone(
        &self,
        cell: usize,
        round: usize,
        context: &mut RoundContext,
    ) -> Result<Outcome, Interrupted> {
        let mut outcome = Err(Failure::Failed("the worker never ended".into()));
        let RoundContext { setting, cells, total, seed, with_probes, .. } = *context;
        let mut context = RoundContext {
            setting,
            cells,
            progress: context.progress,
            total,
            seed,
            with_probes,
            on_outcome: &mut |_, own| outcome = own,
        };
        run_together(&[cell], round, Keep::Results, &mut context)?;
        Ok(outcome.map(|result| ProcessResult { fallback: self.fallback.clone(), ..result }))
    }
}

/// A Python traceback ends with its cause, and any other reason starts with it.
fn telling_line(reason: &str) -> &str {
    let mut lines = reason.lines().take_while(|line| !line.starts_with("the end of its stderr"));
    if reason.starts_with("Traceback") { lines.last() } else { lines.next() }.unwrap_or(reason)
}

#[derive(PartialEq)]
enum Keep {
    Results,
    Nothing,
}

/// Runs one process of each cell, and hands on their outcomes. The failures of processes that had
/// company are returned in place of that, since the company may be their cause.
fn run_together(
    cells: &[usize],
    round: usize,
    keep: Keep,
    context: &mut RoundContext,
) -> Result<Vec<(usize, Failure)>, Interrupted> {
    let mut doubtful = Vec::new();
    if let Err(error) = try_together(cells, round, &keep, context, &mut doubtful) {
        signals::check()?;
        let failure = Failure::from(error);
        for &cell in cells.iter().filter(|_| keep == Keep::Results) {
            (context.on_outcome)(cell, Err(failure.clone()));
        }
    }
    Ok(doubtful)
}

fn try_together(
    places: &[usize],
    round: usize,
    keep: &Keep,
    context: &mut RoundContext,
    doubtful: &mut Vec<(usize, Failure)>,
) -> Result<()> {
    let setting = context.setting;
    let cells = places.iter().map(|&at| &context.cells[at]).collect_vec();
    // Probes run between turns, so a lone worker that is probed takes turns too.
    let offers_turns = cells.len() > 1 || context.with_probes;
    let mut requests = Vec::new();
    let mut members = Vec::new();
    for (member, cell) in cells.iter().enumerate() {
        let ready = cell.ready.as_ref().context("the cell was never prepared")?;
        exec::pause(cell.job.cell.run.cooldown)?;
        let folder = setting.scratch.empty_folder(&format!("output-{member}"))?;
        let asked = result::request(ready, cell, round, offers_turns, folder);
        members.push(ready.worker.member(Action::Measure(asked.clone())));
        requests.push((ready, asked));
    }
    let all = Round { members, seed: context.seed, with_probes: context.with_probes };
    run_round(setting, &all, &mut |event| match event {
        RoundEvent::Started { member } => context.progress.start(cells[member].id(), context.total),
        RoundEvent::Progress { member, message } => {
            context.progress.say(&format!("{}: {message}", cells[member].id()));
        }
        RoundEvent::Ended { member, ending } => {
            let (ready, asked) = &requests[member];
            let had_company = ending.had_company;
            let has_declined = cells.len() > 1 && !ending.takes_turns;
            match ProcessResult::of(*ending, asked, ready, setting) {
                Err(failure) if had_company => doubtful.push((places[member], failure)),
                _ if *keep == Keep::Nothing => {}
                Err(failure) => (context.on_outcome)(places[member], Err(failure)),
                Ok(mut result) => {
                    result.process.round = Some(round);
                    result.warmup = cells[member].warmup;
                    result.fallback = has_declined.then_some(Fallback::Declined);
                    (context.on_outcome)(places[member], Ok(result));
                }
            }
        }
    })
}
