//! `[choose]`: finds the best candidate that the spec's rules allow. Start at [`choose`].

mod account;
mod contest;
mod field;
mod objective;
mod rules;
mod standing;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::judge::{conclude, doubts, figures};
use super::measure::{Measurements, Measurer, Steps};
use super::prepare::{PreparedCell, Setting};
use super::publish;
use crate::check::Evidence;
use crate::exec::{Interrupted, signals};
use crate::report::search::Search;
use crate::report::{Cell, Check, CheckKind, Finding, MeasuredCell, RaisedDoubt, Report, Subject};
use crate::text;
use contest::Contest;
use field::Field;
use objective::Objective;
use rules::Referee;

/// What the contests have for the report.
#[derive(Default)]
struct Found {
    searches: Vec<Search>,
    checks: Vec<Check>,
    doubts: Vec<RaisedDoubt>,
    /// The choices' cells and the baseline's, as they were in the trial that decided.
    confirmed: Vec<MeasuredCell>,
    /// The places of the baselines' cells.
    needed: Vec<usize>,
}

/// Measures as much as it takes, and gives a report that has its verdict.
pub fn choose<'a>(
    setting: &'a Setting<'a>,
    measurer: Measurer<'a>,
    cells: Vec<PreparedCell<'a>>,
) -> Result<(Measurements<'a>, Report)> {
    let objective = Objective::of(setting.plan).context("the spec has no [choose]")?;
    let mut steps = Steps::new(measurer, cells);
    let mut found = Found::default();
    for field in field::fields(setting.plan, &steps.cells) {
        if signals::check().is_ok() {
            found.add(setting, &field, &objective, &mut steps)?;
        }
    }
    let measured = steps.finish();
    setting.scratch.check_room()?;
    let mut report = publish::draft(setting, &measured);
    found.enter(setting, &mut report);
    conclude(&mut report, setting.options.strict);
    Ok((measured, report))
}

impl Found {
    fn add(
        &mut self,
        setting: &Setting,
        field: &Field,
        objective: &Objective,
        steps: &mut Steps,
    ) -> Result<()> {
        let at_work = match text::axes(&field.work) {
            work if work.is_empty() => work,
            work => format!("at {work}, "),
        };
        let Some(baseline) = field.first_of(&setting.plan.spec.baseline) else {
            let message = format!(
                "{at_work}the baseline is not part of this run, so nothing could be compared"
            );
            self.checks.push(Finding::fail(message).into_check(CheckKind::Choice, Subject::Run));
            return Ok(());
        };
        let referee = Referee { setting, field, baseline: &field.entrants[baseline], objective };
        self.needed.extend(&referee.baseline.cells);
        let mut contest = Contest::new(&referee, baseline, steps);
        let chosen = match contest.run() {
            // The interrupt stays pending, and the report says that the run is incomplete.
            Err(error) if error.is::<Interrupted>() => return Ok(()),
            chosen => chosen?,
        };
        let search = account::search(&contest, chosen);
        let name = chosen.map(|at| contest.entrant(at).name.as_str()).unwrap_or_default();
        let finding = match (&search.choice, contest.baseline_failure(), &search.nearest) {
            (Some(choice), ..) if choice.confirmed => Finding::pass(format!(
                "{name} is confirmed, on rounds and items that did not choose it"
            )),
            (Some(_), ..) => {
                Finding::inconclusive(format!("{name} seems best, but the data cannot confirm it"))
            }
            (None, Some(_), _) => {
                Finding::fail("the baseline did not run, so nothing could be compared")
            }
            (None, None, Some(nearest)) => Finding::fail(format!(
                "no candidate qualifies; the nearest is {}: {}",
                nearest.name, nearest.reason
            )),
            (None, None, None) => Finding::fail("no candidate could be run"),
        };
        self.checks.push(finding.prefixed(&at_work).into_check(CheckKind::Choice, Subject::Run));
        if let Some(trial) = chosen.and_then(|at| contest.trials.remove(&at)) {
            self.checks.extend(trial.ruling.checks);
            self.doubts.extend(trial.ruling.doubts);
            self.confirmed.extend(trial.rows.into_iter().flatten());
        }
        // Another's trial gave it the figures that are shown, but says nothing of the choice's.
        for (_, trial) in contest.trials.into_iter().sorted_by_key(|(at, _)| *at) {
            let is_its_own = |id: &String| {
                trial.rows[0].iter().any(|cell| cell.label.id == *id)
                    && !self.confirmed.iter().any(|cell| cell.label.id == *id)
            };
            for doubt in &trial.ruling.doubts {
                let cells = doubt.cells.iter().filter(|id| is_its_own(id)).cloned().collect();
                self.doubts.push(RaisedDoubt { cells, ..doubt.clone() });
            }
        }
        self.searches.push(search);
        Ok(())
    }

    fn enter(self, setting: &Setting, report: &mut Report) {
        let plan = setting.plan;
        for (at, cell) in report.cells.iter_mut().enumerate() {
            if let Some(own) = self.confirmed.iter().find(|own| own.label == *cell.label()) {
                *cell = Cell::Measured(Box::new(own.clone()));
            } else if let (Cell::Failed(failed), false) = (&*cell, self.needed.contains(&at)) {
                *cell =
                    Cell::skipped(failed.label.clone(), &format!("ruled out: {}", failed.reason));
            }
        }
        let rates = figures::process_rates(plan.task);
        let evidence =
            Evidence::new(plan.labels(), &report.cells, &plan.spec.baseline, &[], &rates);
        report.doubts = doubts::raise(&evidence, &plan.spec.accept, true);
        for mut doubt in self.doubts {
            let alike = report
                .doubts
                .iter()
                .filter(|own| own.name == doubt.name && own.against == doubt.against);
            doubt.cells.retain(|id| !alike.clone().any(|own| own.cells.contains(id)));
            if !doubt.cells.is_empty() {
                report.doubts.push(doubt);
            }
        }
        report.checks = self.checks;
        // A rule that is mistyped would otherwise allow every candidate.
        report.checks.extend(plan.gates.iter().filter_map(|gate| gate.check_targets(&evidence)));
        report.checks.extend(figures::unknown_outputs(
            &report.rules.named_outputs,
            &evidence,
            plan.task,
        ));
        report.choice = self.searches.first().and_then(|search| search.choice.clone());
        report.nearest = self.searches.first().and_then(|search| search.nearest.clone());
        report.searches = self.searches;
    }
}
