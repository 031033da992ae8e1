//! What a spec asks of each cell under `--base`. Start at [`of_cell`].

use indexmap::IndexMap;

use super::Job;
use crate::check::base::{Answers, Terms};
use crate::check::limit::Gate;
use crate::check::metric::LimitMetric;
use crate::plan::Cell;
use crate::spec::{Bands, Key, Parity, Problem, Spec, ToleranceKeys};
use crate::task::AnyTask;

pub fn of_cell(
    cell: &Cell,
    spec: &Spec,
    gates: &[Gate],
    task: &dyn AnyTask,
) -> Result<Terms, Problem> {
    let keys = spec.base.clone().unwrap_or_default();
    let tables = tolerances(cell, spec);
    let against_base = gates.iter().filter(|gate| gate.keys.is_against_base());
    let mut own = against_base.clone().filter(|gate| cell.label.matches(&gate.keys.selector));
    let has_speed_limit = own.clone().any(|gate| gate.metric == LimitMetric::Speedup);
    let has_quality_limit =
        own.any(|gate| is_on_quality(gate) && gate.keys.slice(&cell.label).is_none());
    // A model's other inputs, such as random ones for timing, have no truth to hold them by.
    let is_left_to_limits = keys.answers == Some(false)
        && against_base.filter(|gate| is_on_quality(gate)).any(|gate| {
            gate.keys.selector.get("model").is_none_or(|model| *model == cell.label.model)
        });
    let answers = Answers {
        rule: task.read_rule(&tables)?,
        parity: keys.is_parity().then(|| parity(cell, spec)),
    };
    let bands = Bands::of(&tables.iter().map(|(table, _)| *table).collect::<Vec<_>>());
    Ok(Terms {
        answers: (!is_left_to_limits).then_some(answers),
        slower: (!has_speed_limit).then_some(bands.slower),
        holds_quality: !has_quality_limit,
    })
}

/// The tables that hold a cell against its older revision, the most specific first.
pub fn tolerances<'a>(cell: &'a Cell, spec: &'a Spec) -> Vec<(&'a ToleranceKeys, Key)> {
    let of_base = spec.base.iter().map(|keys| (&keys.tolerance, Key::of(&["base", "tolerance"])));
    let others = [
        (&cell.model.tolerance, cell.keys.key(&["tolerance"])),
        (&spec.tolerance, Key::of(&["tolerance"])),
    ];
    of_base.chain(others).collect()
}

/// A cell's model and its older revision, as the two models of a parity.
pub fn parity(cell: &Cell, spec: &Spec) -> Parity {
    let keys = spec.base.clone().unwrap_or_default();
    Parity {
        reference: cell.label.at_base().model,
        candidate: cell.label.model.clone(),
        tolerance: keys.tolerance,
        outputs: IndexMap::new(),
        min_pass_rate: keys.min_pass_rate,
    }
}

/// Refuses `answers = false` where nothing would take the answers' place.
pub fn check_answers_held(spec: &Spec, jobs: &[Job]) -> Result<(), Problem> {
    let is_asked = spec.base.as_ref().is_some_and(|keys| keys.answers == Some(false));
    if is_asked && jobs.iter().all(|job| job.base_terms.holds_quality) {
        let problem = Key::of(&["base", "answers"]).problem("nothing would hold the answers");
        return Err(problem.help(
            "add a [[limit]] such as metric = \"top1_change\", against = \"base\", min = -0.01",
        ));
    }
    Ok(())
}

fn is_on_quality(gate: &Gate) -> bool {
    matches!(gate.metric, LimitMetric::Change(_))
}
