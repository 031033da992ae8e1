//! What a search knows of each candidate, and how they compare. Start at [`Standings`].

use std::rc::Rc;

use itertools::Itertools;

use super::objective::{Lead, Objective};
use crate::report::MeasuredCell;
use crate::score::Portion;
use crate::task::Evaluation;

#[derive(Clone, PartialEq)]
pub enum State {
    Open,
    /// Nothing rules it out, but confirming it would probably fail.
    Unlikely(String),
    /// It was tried, and the data could not tell.
    Unconfirmed(String),
    RuledOut(String),
    /// It could not be built or run.
    Broken(String),
    Confirmed,
}

pub struct Standing {
    pub state: State,
    /// The largest portion that it has been scored on before any confirming.
    pub scored: Option<Portion>,
    /// Its cells as they were before that, by the baseline's inputs.
    pub row: Vec<MeasuredCell>,
    /// As its latest ruling has it.
    pub miss: f64,
    /// Its scores then, where the objective is a quality.
    pub evaluation: Option<Rc<Evaluation>>,
}

pub struct Standings<'a> {
    pub all: Vec<Standing>,
    pub baseline: usize,
    pub objective: &'a Objective,
}

impl Standings<'_> {
    pub fn row(&self, at: usize) -> Vec<&MeasuredCell> {
        self.all[at].row.iter().collect()
    }

    pub fn rounds(&self, at: usize) -> usize {
        self.all[at].row.first().map_or(0, |cell| cell.processes.len())
    }

    pub fn value(&self, at: usize) -> Option<f64> {
        Some(self.objective.figure(&self.row(at), &self.row(self.baseline))?.0)
    }

    pub fn in_state(&self, is_wanted: impl Fn(&State) -> bool) -> Vec<usize> {
        self.all.iter().positions(|own| is_wanted(&own.state)).collect()
    }

    pub fn open(&self) -> Vec<usize> {
        self.in_state(|state| *state == State::Open)
    }

    fn lead(&self, at: usize, other: usize) -> Option<Lead> {
        if self.objective.is_speed() {
            return self.objective.lead_in_speed(&self.row(at), &self.row(other));
        }
        Some(self.objective.lead_in_value(self.value(at)?, self.value(other)?))
    }

    /// The same, where a quality is clearly behind only by the interval of its paired change.
    fn lead_over_items(&self, at: usize, other: usize) -> Option<Lead> {
        let mut lead = self.lead(at, other)?;
        if let Some(metric) = self.objective.quality() {
            let [own, others] =
                [at, other].map(|at| self.all[at].evaluation.as_ref()?.scores.as_ref());
            let ends = own?.changes_from(others?).get(metric.name).and_then(|change| change.ci95);
            let is_loss = |end: &f64| self.objective.better.gain(*end) < 0.0;
            lead.is_clearly_behind = ends.is_some_and(|ends| ends.iter().all(is_loss));
        }
        Some(lead)
    }

    /// Of those that are as good, the baseline or else the first in the spec.
    pub fn best(&self, among: &[usize]) -> Option<usize> {
        let in_order = among.iter().copied().sorted_by_key(|&at| at != self.baseline);
        in_order.reduce(|best, next| if self.is_ahead(next, best) { next } else { best })
    }

    pub fn is_ahead(&self, at: usize, other: usize) -> bool {
        self.lead(at, other).is_some_and(|lead| lead.gain > 0.0)
    }

    /// The open candidates that are not clearly behind this one.
    pub fn rivals(&self, leader: usize) -> Vec<(usize, Lead)> {
        let others = self.open().into_iter().filter(|&at| at != leader);
        let leads = others.filter_map(|at| Some((at, self.lead_over_items(at, leader)?)));
        leads.filter(|(_, lead)| !lead.is_clearly_behind).collect()
    }
}
