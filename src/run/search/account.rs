//! What the report says of a contest that has ended. Start at [`search`].

use itertools::Itertools;
use serde_json::Value;

use super::contest::Contest;
use super::field::Entrant;
use super::standing::State;
use crate::report::search::{Candidate, Choice, Nearest, Outcome, Search};
use crate::report::{MeasuredCell, speedup};
use crate::run::prepare::Setting;
use crate::spec::placeholder;
use crate::stats::Estimate;
use crate::value::{Aspect, Axes};

pub fn search(contest: &Contest, chosen: Option<usize>) -> Search {
    let Contest { referee, standings, .. } = contest;
    let rivals = chosen.map(|chosen| standings.rivals(chosen)).unwrap_or_default();
    let ties = rivals.into_iter().map(|(at, _)| at).collect_vec();
    let candidate = |at: usize| {
        let outcome = match standings.all[at].state {
            State::Confirmed => Outcome::Chosen,
            State::Unlikely(_) | State::Unconfirmed(_) => Outcome::Unconfirmed,
            State::RuledOut(_) | State::Broken(_) => Outcome::RuledOut,
            State::Open if ties.contains(&at) => Outcome::Tie,
            State::Open => Outcome::Behind,
        };
        candidate(contest, at, outcome)
    };
    let gain = |own: &Candidate| {
        own.value.map_or(f64::NEG_INFINITY, |own| referee.objective.better.gain(own))
    };
    let candidates = (0..standings.all.len()).map(candidate);
    Search {
        work: referee.field.work.clone(),
        metric: referee.objective.name.clone(),
        better: referee.objective.better,
        baseline: referee.baseline.name.clone(),
        choice: chosen.and_then(|at| choice(contest, at, &ties)),
        nearest: nearest(contest, chosen),
        candidates: candidates.sorted_by(|one, other| gain(other).total_cmp(&gain(one))).collect(),
    }
}

/// A candidate's cells and the baseline's: those of its trial, if it had one.
fn rows<'a>(contest: &'a Contest, at: usize) -> [Vec<&'a MeasuredCell>; 2] {
    match contest.trials.get(&at) {
        Some(trial) => trial.rows.each_ref().map(|row| row.iter().collect()),
        None => [at, contest.standings.baseline].map(|at| contest.standings.row(at)),
    }
}

fn reason(state: &State) -> Option<String> {
    match state {
        State::Open | State::Confirmed => None,
        State::Unlikely(reason)
        | State::Unconfirmed(reason)
        | State::RuledOut(reason)
        | State::Broken(reason) => Some(reason.clone()),
    }
}

fn all_axes(contest: &Contest, entrant: &Entrant) -> Axes {
    contest.referee.field.work.clone().into_iter().chain(entrant.axes.clone()).collect()
}

fn candidate(contest: &Contest, at: usize, outcome: Outcome) -> Candidate {
    let (entrant, standing) = (contest.entrant(at), &contest.standings.all[at]);
    let [row, of_baseline] = rows(contest, at);
    let ratio = match at == contest.standings.baseline {
        true => Some((1.0, None)),
        false => speedup::of(&row, &of_baseline).map(Estimate::exp),
    };
    let changes = row.iter().flat_map(|cell| cell.quality_changes.values()).flatten().collect_vec();
    let sought = contest.referee.objective.quality().map(|metric| metric.name);
    let shown = changes.iter().find_or_first(|(name, _)| Some(name.as_str()) == sought);
    let of_inputs =
        changes.iter().copied().filter(|(name, _)| shown.is_some_and(|(own, _)| own == name));
    let change =
        of_inputs.max_by(|(_, one), (_, other)| one.change.abs().total_cmp(&other.change.abs()));
    Candidate {
        name: entrant.name.clone(),
        model: entrant.model.clone(),
        axes: all_axes(contest, entrant),
        cells: row.iter().map(|cell| cell.label.id.clone()).collect(),
        outcome,
        reason: reason(&standing.state),
        rounds: row.first().map_or(0, |cell| cell.processes.len()),
        value: contest.referee.objective.figure(&row, &of_baseline).map(|(value, _)| value),
        speedup: ratio.map(|(speedup, _)| speedup),
        speedup_ci95: ratio.and_then(|(_, ends)| ends),
        quality_metric: change.map(|(name, _)| name.clone()),
        quality_change: change.map(|(_, change)| change.clone()),
    }
}

fn choice(contest: &Contest, at: usize, ties: &[usize]) -> Option<Choice> {
    let entrant = contest.entrant(at);
    let [row, of_baseline] = rows(contest, at);
    let (value, ci95) = contest.referee.objective.figure(&row, &of_baseline)?;
    Some(Choice {
        model: entrant.model.clone(),
        axes: all_axes(contest, entrant),
        confirmed: contest.standings.all[at].state == State::Confirmed,
        value,
        ci95,
        of_inputs: contest.referee.objective.joining().filter(|_| row.len() > 1).map(Into::into),
        answers_checked: contest.trials.get(&at).is_some_and(|trial| {
            trial.ruling.checks.iter().any(|check| check.kind.about() == Some(Aspect::Answers))
        }),
        ties: ties.iter().map(|&tie| contest.entrant(tie).name.clone()).collect(),
        pin: pin(contest.referee.setting, entrant, &all_axes(contest, entrant)),
    })
}

/// Of those that a rule kept from winning, the one whose figure is nearest to its bound.
fn nearest(contest: &Contest, chosen: Option<usize>) -> Option<Nearest> {
    let standings = &contest.standings;
    let mut passed_over = standings.in_state(|state| {
        matches!(state, State::Unlikely(_) | State::Unconfirmed(_) | State::RuledOut(_))
    });
    passed_over
        .retain(|&at| chosen.is_none_or(|chosen| at != chosen && standings.is_ahead(at, chosen)));
    let at = passed_over
        .into_iter()
        .min_by(|&one, &other| standings.all[one].miss.total_cmp(&standings.all[other].miss))?;
    let entrant = contest.entrant(at);
    Some(Nearest {
        model: entrant.model.clone(),
        axes: all_axes(contest, entrant),
        name: entrant.name.clone(),
        reason: reason(&standings.all[at].state)?,
    })
}

/// The model's table with its placeholders filled, and each other table that a chosen axis enters.
fn pin(setting: &Setting, entrant: &Entrant, axes: &Axes) -> String {
    let spec = setting.redactor.spec(&setting.plan.document.root);
    let task = &setting.plan.spec.task;
    let is_chosen = |table: &Value| entrant.axes.keys().any(|axis| placeholder::uses(table, axis));
    let mut pin = Value::Null;
    pin["models"][&entrant.model] = placeholder::fill(&spec["models"][&entrant.model], axes);
    if let Some(threads) = axes.get("threads") {
        pin["models"][&entrant.model]["threads"] = threads.clone();
    }
    if is_chosen(&spec[task]) {
        pin[task] = placeholder::fill(&spec[task], axes);
    }
    for (name, input) in spec["inputs"].as_object().into_iter().flatten() {
        if is_chosen(input) {
            pin["inputs"][name] = placeholder::fill(input, axes);
        }
    }
    toml::to_string(&pin).unwrap_or_default()
}
