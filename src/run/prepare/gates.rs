//! Parses each `[[limit]]`, and refuses one that names no metric or cannot fail. Start at [`gates`].

use serde::Deserialize;

use super::Job;
use crate::check::limit::Gate;
use crate::check::metric::{LatencyFigure, LimitMetric};
use crate::plan::Cell;
use crate::score::CHANGE_SUFFIX;
use crate::score::keys::{OwnMetric, ScoreKey};
use crate::spec::{Key, Limit, Problem, Spec};
use crate::task::TaskInfo;
use crate::value::{Better, Metric};

/// What a spec has that brings metrics of its own.
#[derive(Clone, Copy)]
pub struct Reporters {
    has_truth: bool,
    has_server: bool,
    has_worker: bool,
}

impl Reporters {
    /// For a spec whose jobs could not all be read.
    pub const ANY: Self = Self { has_truth: true, has_server: true, has_worker: true };

    pub fn among(jobs: &[Job]) -> Self {
        Self {
            has_truth: jobs.iter().any(|job| job.case.has_truth()),
            has_server: jobs.iter().any(|job| job.needs.server.is_some()),
            has_worker: jobs.iter().any(|job| job.backend.is_external()),
        }
    }
}

/// Each must have a name that means nothing else, and the same in every input.
pub fn own_metrics(cells: &[Cell], task: TaskInfo) -> Result<Vec<OwnMetric>, Problem> {
    let taken = known_names(task, Reporters::ANY);
    let mut all: Vec<OwnMetric> = Vec::new();
    for Cell { keys, .. } in cells {
        let score = keys.table().get("score").and_then(|own| Vec::deserialize(own).ok());
        for function in score.iter().flatten().filter_map(ScoreKey::function) {
            let own = function.own_metric();
            let namesake = all.iter().find(|other| other.name == own.name);
            let is_taken = taken.contains(&own.name) || own.name.ends_with(CHANGE_SUFFIX);
            if is_taken || namesake.is_some_and(|other| *other != own) {
                let message = format!("`{}` is the name of another metric", own.name);
                return Err(keys.key(&["score"]).problem(message).help("choose another `name`"));
            }
            if namesake.is_none() {
                all.push(own);
            }
        }
    }
    Ok(all)
}

pub fn gates(spec: &Spec, task: TaskInfo) -> Vec<Gate> {
    let metrics = task.metrics();
    spec.limit.iter().map(|limit| Gate::new(limit, &metrics)).collect()
}

pub fn problems(gates: &[Gate], task: TaskInfo, reporters: Reporters) -> Vec<Problem> {
    let known = known_names(task, reporters);
    let mut problems = Vec::new();
    for (index, gate) in gates.iter().enumerate() {
        let home = Key::of(&["limit"]).join(index);
        if known.contains(&gate.keys.metric) {
            problems.extend(gate.check_bounds(&home).err());
        } else {
            problems.extend(unknown_metric(gate, &home.join("metric"), &known, task, reporters));
        }
    }
    problems
}

/// Refuses a `[choose]` that names no metric, seeks the worst, or stands beside what it cannot use.
pub fn check_choice(spec: &Spec, task: TaskInfo, reporters: Reporters) -> Result<(), Problem> {
    let Some(keys) = &spec.choose else { return Ok(()) };
    let home = Key::of(&["choose"]);
    let Some((name, way)) = keys.goal() else {
        return Err(home
            .problem("`choose` needs exactly one of `maximize` and `minimize`")
            .at_name());
    };
    let [key, other] =
        if way == Better::Higher { ["maximize", "minimize"] } else { ["minimize", "maximize"] };
    let gate = Gate::new(&Limit { metric: name.into(), ..Limit::default() }, &task.metrics());
    let known = known_names(task, reporters);
    if !known.contains(&gate.keys.metric) {
        unknown_metric(&gate, &home.join(key), &known, task, reporters).map_or(Ok(()), Err)?;
    }
    if gate.metric.better().is_some_and(|better| better != way) {
        let problem = home.join(key).problem(format!("this would choose the worst {name}"));
        return Err(problem.at_name().help(format!("write `{other}`")));
    }
    if gate.needs_baseline() && matches!(gate.metric, LimitMetric::Quality(_)) {
        let problem =
            home.join(key).problem(format!("the baseline itself always has the best {name}"));
        return Err(problem.help("choose by speed or size, and put a [[limit]] on this"));
    }
    if spec.golden.is_some() {
        let problem = Key::of(&["golden"])
            .problem("a search has no goldens, since it drops most of its cells");
        return Err(problem.at_name().help("pin the choice in a spec of its own, and gate that"));
    }
    Ok(())
}

fn known_names(task: TaskInfo, reporters: Reporters) -> Vec<String> {
    let mut metrics = [&[task.throughput], task.other_metrics, &Metric::COMMON].concat();
    if reporters.has_server {
        metrics.extend(task.served_metrics);
    }
    let mut names: Vec<String> = metrics.iter().map(|metric| metric.name.into()).collect();
    names.push(LimitMetric::SPEEDUP.into());
    if reporters.has_server {
        names.push(LimitMetric::CAPACITY_RATIO.into());
    }
    names.extend(LatencyFigure::NAMED.map(|(name, _)| name.into()));
    if reporters.has_truth {
        for Metric { name, .. } in task.quality_metrics {
            names.extend([name.to_string(), format!("{name}{CHANGE_SUFFIX}")]);
        }
    }
    names
}

/// A worker may report figures of its own, so with one in the spec only a near miss is a typo.
fn unknown_metric(
    gate: &Gate,
    key: &Key,
    known: &[String],
    task: TaskInfo,
    reporters: Reporters,
) -> Option<Problem> {
    let name = &gate.keys.metric;
    let unknown = key.problem(format!("the task `{}` has no metric `{name}`", task.name));
    let unscored = key
        .problem(format!("no input is scored, so there is no `{name}`"))
        .help("give an input a `truth`, or for perplexity a `corpus`");
    if let Some(figure) = LatencyFigure::respell(name) {
        return Some(unknown.help(format!("write `{figure}`, which is in milliseconds")));
    }
    let is_near_miss =
        known.iter().any(|other| other.len() > 5 && strsim::damerau_levenshtein(name, other) < 2);
    match gate.metric {
        LimitMetric::Change(_) => Some(unscored),
        _ if reporters.has_worker && !is_near_miss => None,
        LimitMetric::Quality(_) => Some(unscored),
        _ => Some(unknown.suggest(name, known.iter().map(String::as_str))),
    }
}
