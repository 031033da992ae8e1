//! Holds one candidate against the spec's limits and parities. Start at [`Referee::judge`].
//!
//! A plain run holds each cell against the baseline's at the same settings. Here the settings are
//! what is being chosen, so each is held against the baseline as it first stands in the spec.

use itertools::Itertools;

use super::field::{Entrant, Field};
use super::objective::Objective;
use crate::check::limit::Gate;
use crate::check::metric::LimitMetric;
use crate::check::parity::{self, WholeOutputs};
use crate::check::{Evidence, requests};
use crate::report::{
    Cell, Check, CheckKind, Finding, MeasuredCell, OpenDoubts, RaisedDoubt, Subject, Verdict,
};
use crate::run::judge::{self, doubts, figures};
use crate::run::measure::{CellRun, Questions};
use crate::run::prepare::Setting;
use crate::score::Portion;
use crate::spec::Parity;
use crate::value::{Aspect, Label};

pub struct Referee<'a> {
    pub setting: &'a Setting<'a>,
    pub field: &'a Field,
    pub baseline: &'a Entrant,
    pub objective: &'a Objective,
}

/// What the checks may rest on.
#[derive(Clone, Copy)]
pub struct Grounds {
    /// The items that have been through the candidate, if any have.
    pub portion: Option<Portion>,
    /// This try has one in so many shares of the chance of a wrong pass.
    pub shares: usize,
}

#[derive(Default)]
pub struct Ruling {
    pub checks: Vec<Check>,
    pub doubts: Vec<RaisedDoubt>,
    /// The first limit that the candidate's estimate breaks, although its interval does not.
    pub unlikely: Option<String>,
    /// By what share of its bound the estimate misses a limit, at most. A parity has no such measure.
    pub miss: f64,
}

impl Ruling {
    pub fn verdict(&self) -> Verdict {
        self.checks.iter().map(|check| check.finding.verdict).fold(Verdict::Pass, Verdict::max)
    }

    /// The first of its gravest findings.
    pub fn reason(&self) -> String {
        Finding::worst(self.checks.iter().map(|check| check.finding.clone())).message
    }
}

impl Referee<'_> {
    /// The place of a candidate's cell on the same input as the cell at `at`.
    pub fn partner(entrant: &Entrant, at: usize, cells: &[CellRun]) -> Option<usize> {
        let input = |at: usize| &cells[at].job.cell.label.input;
        entrant.cells.iter().copied().find(|&own| input(own) == input(at))
    }

    /// The candidates that one is held against: the baseline, and its parities' references.
    pub fn supports(&self, entrant: &Entrant) -> Vec<&Entrant> {
        let parities =
            self.setting.plan.spec.parity.iter().filter(|own| names(own, &entrant.model));
        let references = parities.filter_map(|parity| self.field.first_of(&parity.reference));
        [self.baseline].into_iter().chain(references.map(|at| &self.field.entrants[at])).collect()
    }

    pub fn judge(&self, entrant: &Entrant, cells: &[CellRun], grounds: Grounds) -> Ruling {
        let plan = self.setting.plan;
        let involved =
            self.supports(entrant).into_iter().chain([entrant]).flat_map(|own| &own.cells);
        let mut results = involved.unique().map(|&at| cells[at].to_cell(plan.task)).collect_vec();
        for result in &mut results {
            if let Cell::Measured(cell) = result {
                cell.looks *= grounds.shares;
            }
        }
        let rates = figures::process_rates(plan.task);
        let labels = results.iter().map(Cell::label).collect();
        let evidence = Evidence::new(labels, &results, &plan.spec.baseline, &[], &rates);

        let mut ruling = Ruling::default();
        let mut pairs = Vec::new();
        for &at in &entrant.cells {
            let base = Self::partner(self.baseline, at, cells).map(|base| &cells[base]);
            let cell = &cells[at];
            let has_items = grounds.portion.is_some_and(|own| own.of(cell.items()).is_some());
            self.add_limits(&mut ruling, (cell, base), &evidence, has_items, grounds.shares);
            if grounds.portion.is_some() {
                self.add_parities(
                    &mut ruling,
                    at,
                    cells,
                    &evidence,
                    grounds.portion.filter(|_| has_items),
                );
            }
            pairs.extend(base.map(|base| [label(cell), label(base)]));
        }
        let is_own = |id: &str| entrant.cells.iter().any(|&at| cells[at].id() == id);
        let objectives = requests::objectives(&plan.gates, &evidence).into_iter();
        ruling
            .checks
            .extend(objectives.filter(|check| check.subject.cell_id().is_some_and(is_own)));

        if self.objective.is_speed() {
            let own = results.iter().filter_map(Cell::measured).filter(|own| is_own(&own.label.id));
            ruling.checks.extend(own.filter(|own| own.has_held_the_top()).map(open_capacity));
        }

        ruling.doubts =
            doubts::raise_among(&evidence, pairs.iter().copied(), &plan.spec.accept, true);
        judge::withhold(&mut ruling.checks, &ruling.doubts, &results);
        let open = OpenDoubts::among(&ruling.doubts);
        for [cell, base] in pairs {
            for doubt in open.on(&[&cell.id, &base.id], self.objective.metric.about()) {
                let whose = if doubt.cells.contains(&cell.id) { "its" } else { "the baseline's" };
                let message = format!(
                    "{whose} {} is in doubt ({}): {}",
                    self.objective.name, doubt.name, doubt.message
                );
                let check = Finding::inconclusive(message)
                    .into_check(CheckKind::Choice, Subject::cell(cell));
                ruling.checks.push(Check { doubts: vec![doubt.name], ..check });
            }
        }
        ruling
    }

    fn add_limits(
        &self,
        ruling: &mut Ruling,
        (cell, base): (&CellRun, Option<&CellRun>),
        evidence: &Evidence,
        has_items: bool,
        shares: usize,
    ) {
        let own = label(cell);
        for gate in &self.setting.plan.gates {
            let needs_items =
                matches!(gate.metric, LimitMetric::Quality(_) | LimitMetric::Change(_));
            if !own.matches(&gate.keys.selector)
                || gate.keys.is_against_base()
                || (needs_items && !has_items)
            {
                continue;
            }
            // Other threads that gave the baseline's very answers have lost nothing, however few the items.
            let is_baseline = base.is_some_and(|base| {
                let is_twin = label(base).id_without_threads() == own.id_without_threads();
                base.id() == cell.id()
                    || (is_twin
                        && gate.metric.about() == Aspect::Answers
                        && base.outputs() == cell.outputs())
            });
            if is_baseline && gate.needs_baseline() {
                if let Some(check) = gate.check_baseline(own) {
                    ruling.miss = ruling.miss.max(gate.miss(&check.finding));
                    ruling.checks.push(check);
                }
                continue;
            }
            let gate = Gate { shares, ..gate.clone() };
            let check = gate.check(own, base.map(label), evidence);
            let miss = gate.miss(&check.finding);
            ruling.miss = ruling.miss.max(miss);
            if needs_items && miss > 0.0 {
                ruling.unlikely.get_or_insert(check.finding.message.clone());
            }
            ruling.checks.push(check);
        }
    }

    /// With no `portion`, they look at the timed sample.
    fn add_parities(
        &self,
        ruling: &mut Ruling,
        at: usize,
        cells: &[CellRun],
        evidence: &Evidence,
        portion: Option<Portion>,
    ) {
        let Setting { plan, scratch, .. } = self.setting;
        let own = label(&cells[at]);
        let with_outputs = cells.iter().filter(|cell| !cell.outputs().is_empty());
        let outputs = WholeOutputs {
            by_cell: with_outputs
                .map(|cell| {
                    (
                        cell.id(),
                        if portion.is_some() { cell.outputs() } else { cell.timed_outputs() },
                    )
                })
                .collect(),
            blobs: &scratch.blobs,
            workers: &Questions::new(cells, self.setting),
        };
        for (keys, rule) in plan.spec.parity.iter().zip(&plan.parity_rules) {
            // A share of a few items says little of the share of all.
            let is_early =
                keys.min_pass_rate.is_some() && portion.is_none_or(|own| own == Portion::Screening);
            if !names(keys, &own.model) || is_early {
                continue;
            }
            let of_one_model = Parity { outputs: Default::default(), ..keys.clone() };
            let first =
                self.field.first_of(&keys.reference).map(|first| &self.field.entrants[first]);
            let check = match first.and_then(|first| Self::partner(first, at, cells)) {
                Some(reference) if reference == at => continue,
                Some(reference) => parity::check(
                    if keys.reference == own.model { &of_one_model } else { keys },
                    rule.as_ref(),
                    [label(&cells[reference]), own],
                    evidence,
                    &outputs,
                ),
                None => Finding::inconclusive(format!(
                    "{} is not part of this run on this work",
                    keys.reference
                ))
                .into_check(CheckKind::Parity { reference: None }, Subject::cell(own)),
            };
            if !check.finding.passed() {
                ruling.miss = f64::INFINITY;
            }
            ruling.checks.push(check);
        }
    }
}

fn open_capacity(cell: &MeasuredCell) -> Check {
    let message =
        "it held the highest load of its `search`, so its capacity is not known; raise that load";
    Finding::inconclusive(message).into_check(CheckKind::Choice, Subject::cell(&cell.label))
}

/// A reference at other settings, such as a larger batch, can be as wrong as any candidate.
fn names(parity: &Parity, model: &str) -> bool {
    parity.candidate == model || parity.reference == model
}

fn label<'a>(cell: &CellRun<'a>) -> &'a Label {
    &cell.job.cell.label
}
