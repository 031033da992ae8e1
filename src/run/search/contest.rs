//! The search among one field's candidates. Start at [`Contest::run`].
//!
//! The best of many noisy figures is a lucky one. So all that comes before [`Contest::confirm`]
//! only picks a candidate, and its verdict and its figures come from new rounds and other items.

use std::collections::HashMap;

use itertools::Itertools;

use super::field::Entrant;
use super::rules::{Grounds, Referee, Ruling};
use super::standing::{Standing, Standings, State};
use crate::exec::Interrupted;
use crate::report::{MeasuredCell, Verdict};
use crate::run::judge::doubts::is_trend;
use crate::run::measure::Steps;
use crate::score::Portion;
use crate::spec::Run;
use crate::value::DoubtName;

/// Each try has half of the chance of a wrong pass that those before it have left. After so many,
/// too little is left for any but the baseline.
const MOST_TRIES: usize = 4;
/// With fewer rounds, an interval is too wide to say anything.
const FEWEST_CONFIRMING_ROUNDS: usize = 3;

/// One candidate's confirmation.
pub struct Trial {
    pub ruling: Ruling,
    /// Its cells and the baseline's, on the fresh rounds and items.
    pub rows: [Vec<MeasuredCell>; 2],
}

pub struct Contest<'a, 'b> {
    pub referee: &'b Referee<'b>,
    pub standings: Standings<'b>,
    /// By the candidates' places.
    pub trials: HashMap<usize, Trial>,
    steps: &'b mut Steps<'a>,
}

impl<'a, 'b> Contest<'a, 'b> {
    pub fn new(referee: &'b Referee<'b>, baseline: usize, steps: &'b mut Steps<'a>) -> Self {
        let start = |_| Standing {
            state: State::Open,
            scored: None,
            row: Vec::new(),
            miss: f64::INFINITY,
            evaluation: None,
        };
        let all = referee.field.entrants.iter().map(start).collect();
        let standings = Standings { all, baseline, objective: referee.objective };
        Self { referee, standings, trials: HashMap::new(), steps }
    }

    /// Returns the choice, confirmed or not, if any candidate qualifies.
    pub fn run(&mut self) -> anyhow::Result<Option<usize>> {
        let all = self.standings.open();
        // Another field may share a cell, and have confirmed on it.
        self.cells_of(&all).into_iter().for_each(|at| self.steps.cells[at].start_over());
        self.round(&all)?;
        if self.referee.objective.quality().is_some() {
            self.score(&self.standings.open(), Portion::Choosing)?;
        }
        for at in all {
            self.referee.objective.check_inputs(&self.standings.row(at))?;
        }
        for at in self.standings.open() {
            if self.standings.value(at).is_none() && !self.has_lost_the_baseline() {
                self.set(at, State::RuledOut(self.describe_lack()));
            }
        }
        while let Some(next) = self.next_to_try()? {
            self.confirm(next)?;
            if self.standings.all[next].state == State::Confirmed {
                return Ok(Some(next));
            }
        }
        Ok(self.best_unconfirmed())
    }

    fn next_to_try(&mut self) -> Result<Option<usize>, Interrupted> {
        let leader = if self.trials.len() < MOST_TRIES { self.find_leader()? } else { None };
        let baseline = self.standings.baseline;
        let leader = leader.or(self.standings.open().into_iter().find(|&at| at == baseline));
        if self.has_lost_the_baseline() {
            return Ok(None);
        }
        if leader.is_some_and(|leader| !self.is_the_baseline_s_model(leader)) {
            return Ok(leader);
        }
        // To keep what one has is no answer while a better candidate is undecided.
        let is_better = |at: usize| leader.is_none_or(|leader| self.standings.is_ahead(at, leader));
        if self.best_unconfirmed().is_some_and(is_better) {
            return Ok(None);
        }
        let unlikely = self.standings.in_state(|state| matches!(state, State::Unlikely(_)));
        let unlikely = self.standings.best(&unlikely).filter(|&at| is_better(at));
        Ok(unlikely.filter(|_| self.trials.len() < MOST_TRIES).or(leader))
    }

    /// Spends rounds and items on the candidates that can still win, until one leads and is sound.
    fn find_leader(&mut self) -> Result<Option<usize>, Interrupted> {
        while let Some(leader) = self.standings.best(&self.standings.open()) {
            let scored = self.standings.all[leader].scored;
            let most_rounds =
                (2 * self.counts(leader).processes).min(self.counts(leader).max_processes);
            let mut racers = self.standings.rivals(leader);
            racers.retain(|&(at, lead)| lead.is_open && self.standings.rounds(at) < most_rounds);
            if self.has_lost_the_baseline() {
                break;
            } else if scored.is_none() {
                self.score(&[leader], Portion::Screening)?;
            } else if !racers.is_empty() {
                self.round(&racers.iter().map(|(at, _)| *at).chain([leader]).collect_vec())?;
            } else if scored == Some(Portion::Screening) {
                self.score(&[leader], Portion::Choosing)?;
            } else {
                return Ok(Some(leader));
            }
        }
        Ok(None)
    }

    /// The baseline is in every round, so that each candidate has a speed-up.
    fn round(&mut self, entrants: &[usize]) -> Result<(), Interrupted> {
        let entrants =
            entrants.iter().copied().chain([self.standings.baseline]).unique().collect_vec();
        self.steps.round(&self.cells_of(&entrants))?;
        for at in entrants {
            self.review(at, None);
        }
        Ok(())
    }

    fn score(&mut self, entrants: &[usize], portion: Portion) -> Result<(), Interrupted> {
        self.evaluate(entrants, portion)?;
        for &at in entrants {
            self.standings.all[at].scored = Some(portion);
            self.review(at, Some(portion));
        }
        Ok(())
    }

    fn evaluate(&mut self, entrants: &[usize], portion: Portion) -> Result<(), Interrupted> {
        let entrants = entrants.iter().map(|&at| self.entrant(at));
        let involved = entrants.flat_map(|own| self.referee.supports(own).into_iter().chain([own]));
        let pairs = involved.flat_map(|entrant| &entrant.cells).map(|&at| {
            [at, Referee::partner(self.referee.baseline, at, &self.steps.cells).unwrap_or(at)]
        });
        let pairs = pairs.collect_vec();
        self.steps.evaluate(&pairs, portion)
    }

    /// Takes in what is new of a candidate, and rules it out if it clearly breaks a rule.
    fn review(&mut self, at: usize, portion: Option<Portion>) {
        let row = match self.row(at) {
            Ok(row) => row,
            Err(reason) => return self.set(at, State::Broken(reason)),
        };
        if let Some(metric) = self.referee.objective.quality().filter(|_| portion.is_some()) {
            let scored = row.iter().find(|cell| cell.quality.contains_key(metric.name));
            let cell = scored
                .and_then(|own| self.steps.cells.iter().find(|cell| cell.id() == own.label.id));
            self.standings.all[at].evaluation = cell.and_then(|cell| cell.evaluation());
        }
        self.keep_row(at, row, portion.is_some());
        if self.standings.all[at].state != State::Open || self.has_lost_the_baseline() {
            return;
        }
        let ruling =
            self.referee.judge(self.entrant(at), &self.steps.cells, Grounds { portion, shares: 1 });
        self.standings.all[at].miss = ruling.miss;
        let doubted =
            ruling.checks.iter().find(|check| !check.doubts.iter().copied().all(is_trend));
        let unlikely =
            ruling.unlikely.clone().or(doubted.map(|check| check.finding.message.clone()));
        if ruling.verdict() == Verdict::Fail {
            self.set(at, State::RuledOut(ruling.reason()));
        } else if let Some(reason) = unlikely.filter(|_| portion == Some(Portion::Choosing)) {
            self.set(at, State::Unlikely(reason));
        }
    }

    /// A cell that several candidates share, or the baseline's, has been scored for others since.
    fn keep_row(&mut self, at: usize, mut row: Vec<MeasuredCell>, is_newly_scored: bool) {
        if !is_newly_scored {
            for (cell, before) in row.iter_mut().zip(&self.standings.all[at].row) {
                cell.quality.clone_from(&before.quality);
                cell.quality_changes.clone_from(&before.quality_changes);
            }
        }
        self.standings.all[at].row = row;
    }

    fn confirm(&mut self, at: usize) -> Result<(), Interrupted> {
        self.steps.say(&format!("confirming {}", self.entrant(at).name));
        let baseline = self.standings.baseline;
        let cells = self.cells_of(&[at, baseline]);
        let before = cells.iter().map(|&own| self.steps.cells[own].take_processes()).collect_vec();
        let trial = self.try_afresh(at, &cells)?;
        let state = match &trial {
            Err(reason) => State::Broken(reason.clone()),
            Ok(trial) => self.outcome(at, trial),
        };
        // The search goes on from its own rounds, and a later try gets new ones again.
        if state != State::Confirmed {
            for (&own, processes) in cells.iter().zip(before) {
                self.steps.cells[own].put_back(processes);
            }
        }
        self.set(at, state);
        if let Ok(trial) = trial {
            self.standings.all[at].miss = trial.ruling.miss;
            self.trials.insert(at, trial);
        }
        Ok(())
    }

    fn try_afresh(
        &mut self,
        at: usize,
        cells: &[usize],
    ) -> Result<Result<Trial, String>, Interrupted> {
        let plan = self.referee.setting.plan;
        let shares = 2_usize.pow(1 + self.trials.len() as u32);
        let of_rounds = Grounds { portion: None, shares };
        for look in self.counts(at).looks() {
            let goal = look.max(FEWEST_CONFIRMING_ROUNDS);
            let is_owed = |steps: &Steps| cells.iter().all(|&own| steps.cells[own].owed(goal) > 0);
            while is_owed(self.steps) {
                self.steps.round(cells)?;
                let is_warming =
                    |&own: &usize| self.steps.cells[own].needs_longer_warmup(plan.task);
                if !is_owed(self.steps)
                    && !plan.spec.accept.contains(&DoubtName::SpeedingUp)
                    && cells.iter().any(is_warming)
                {
                    cells.iter().for_each(|&own| self.steps.cells[own].warm_longer());
                }
            }
            let checks = self.referee.judge(self.entrant(at), &self.steps.cells, of_rounds).checks;
            if !checks.iter().any(|check| check.finding.wants_rounds && check.doubts.is_empty()) {
                break;
            }
        }
        self.evaluate(&[at], Portion::Confirming)?;
        let rows = self.row(at).and_then(|row| Ok([row, self.row(self.standings.baseline)?]));
        let grounds = Grounds { portion: Some(Portion::Confirming), shares };
        Ok(rows.map(|rows| Trial {
            ruling: self.referee.judge(self.entrant(at), &self.steps.cells, grounds),
            rows,
        }))
    }

    fn outcome(&self, at: usize, Trial { ruling, rows }: &Trial) -> State {
        let objective = self.referee.objective;
        let [row, of_baseline] = rows.each_ref().map(|row| row.iter().collect_vec());
        let could_keep = self.standings.all[self.standings.baseline].state == State::Open;
        let is_slower = objective.is_speed()
            && objective
                .lead_in_speed(&row, &of_baseline)
                .is_some_and(|lead| lead.is_clearly_behind);
        match ruling.verdict() {
            Verdict::Fail => State::RuledOut(format!("when it was confirmed, {}", ruling.reason())),
            _ if objective.figure(&row, &of_baseline).is_none() => {
                State::RuledOut(self.describe_lack())
            }
            _ if is_slower && could_keep && at != self.standings.baseline => State::RuledOut(
                format!("on fresh rounds its {} was worse than the baseline's", objective.name),
            ),
            Verdict::Pass => State::Confirmed,
            _ => State::Unconfirmed(ruling.reason()),
        }
    }

    /// Its measured cell on each of the baseline's inputs, or why it has none.
    fn row(&self, at: usize) -> Result<Vec<MeasuredCell>, String> {
        let cells = &self.steps.cells;
        if let Some(failure) = self.entrant(at).cells.iter().find_map(|&own| cells[own].failure()) {
            return Err(failure.to_string());
        }
        let row = self.referee.baseline.cells.iter().map(|&base| {
            let own = Referee::partner(self.entrant(at), base, cells);
            let cell = own.and_then(|own| cells[own].measured(self.referee.setting.plan.task));
            cell.ok_or_else(|| {
                format!("it has no cell on the input `{}`", cells[base].job.cell.label.input)
            })
        });
        row.collect()
    }

    fn describe_lack(&self) -> String {
        let name = &self.referee.objective.name;
        match self.referee.objective.quality() {
            Some(_) => {
                format!("it has no {name} to choose by, which takes an input of 90 items or more")
            }
            None => format!("it has no {name}"),
        }
    }

    fn set(&mut self, at: usize, state: State) {
        if let State::RuledOut(reason) | State::Broken(reason) = &state
            && self.standings.all[at].state != state
        {
            let line = reason.lines().next().unwrap_or_default();
            self.steps.say(&format!("ruled out {}: {line}", self.entrant(at).name));
        }
        self.standings.all[at].state = state;
    }

    /// Why nothing can be compared, if that is so.
    pub fn baseline_failure(&self) -> Option<String> {
        let mut cells = self.referee.baseline.cells.iter();
        cells.find_map(|&at| self.steps.cells[at].failure()).map(ToString::to_string)
    }

    fn has_lost_the_baseline(&self) -> bool {
        self.baseline_failure().is_some()
    }

    /// Whether it differs from the baseline in nothing but its threads.
    fn is_the_baseline_s_model(&self, at: usize) -> bool {
        let [own, baseline] = [self.entrant(at), self.referee.baseline];
        let is_same = |(axis, value): (&String, _)| {
            axis == "threads" || baseline.axes.get(axis) == Some(value)
        };
        own.model == baseline.model && own.axes.iter().all(is_same)
    }

    fn best_unconfirmed(&self) -> Option<usize> {
        let tried = self.standings.in_state(|state| matches!(state, State::Unconfirmed(_)));
        self.standings.best(&tried).filter(|_| !self.has_lost_the_baseline())
    }

    pub fn entrant(&self, at: usize) -> &'b Entrant {
        &self.referee.field.entrants[at]
    }

    fn cells_of(&self, entrants: &[usize]) -> Vec<usize> {
        entrants.iter().flat_map(|&at| &self.entrant(at).cells).copied().unique().collect()
    }

    fn counts(&self, at: usize) -> &'a Run {
        &self.steps.cells[self.entrant(at).cells[0]].job.cell.run
    }
}
