//! The one place where checks and doubts become verdicts. Start at [`conclude`].

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::machine::Machine;
use crate::report::{
    Cell, Check, CheckKind, OpenDoubts, RaisedDoubt, Report, Status, Subject, Verdict, decision,
    speedup,
};
use crate::value::{Aspect, Remark};

/// Fills in all that follows from a report's cells, checks and doubts.
///
/// Concluding again changes nothing, so checks may be added afterwards, or come from shards.
pub fn conclude(report: &mut Report, is_strict: bool) {
    compare(report);
    gather_versions(report);
    withhold(&mut report.checks, &report.doubts, &report.cells);
    if is_strict {
        report.checks.iter_mut().for_each(make_strict);
    }
    put_in_order(report);
    gather_warnings(report);
    report.verdict = verdict(report);
    report.decision = decision::decide(report);
}

pub fn exit_code(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Pass | Verdict::Unchecked | Verdict::Skipped => 0,
        Verdict::Fail => 1,
        Verdict::Inconclusive => 3,
    }
}

fn compare(report: &mut Report) {
    let measured = report.cells.iter().filter_map(Cell::measured).collect_vec();
    let open = OpenDoubts::among(&report.doubts);
    let compared = speedup::Compared::among(&measured, &report.baseline, &open);
    report.comparisons = compared.rivals;
    report.scaling = compared.scaling;
    report.summary = speedup::summary(&measured, &report.baseline, &open);
    // The baseline's cell has the rounds that confirmed the choice, which dropped candidates never met.
    if !report.searches.is_empty() {
        report.comparisons.retain(|own| own.paired);
        report.scaling.retain(|own| own.paired);
        report.summary.clear();
    }
}

fn gather_versions(report: &mut Report) {
    let measured = report.cells.iter().filter_map(Cell::measured);
    for (name, version) in measured.flat_map(|cell| &cell.runtime.versions) {
        let known = report.machine.versions.entry(name.clone()).or_insert_with(|| version.clone());
        if !known.split(" and ").contains(version.as_str()) {
            *known += &format!(" and {version}");
        }
    }
}

/// Makes each check that rests on a doubt inconclusive.
pub fn withhold(checks: &mut [Check], doubts: &[RaisedDoubt], cells: &[Cell]) {
    let open = OpenDoubts::among(doubts);
    let measured = cells.iter().filter_map(Cell::measured);
    let measured: HashSet<&str> = measured.map(|cell| cell.label.id.as_str()).collect();
    for check in checks.iter_mut().filter(|check| check.doubts.is_empty()) {
        let Some(about) = check.kind.about() else { continue };
        let ids = check.cell_ids().collect_vec();
        // A doubted figure may be too good or too bad. But answers that differ do differ, and a
        // cell that failed has failed, whatever else is in doubt.
        let stands = (about == Aspect::Answers && check.finding.verdict == Verdict::Fail)
            || !ids.iter().all(|id| measured.contains(id));
        if stands {
            continue;
        }
        for doubt in open.on(&ids, about) {
            check.doubts.push(doubt.name);
            check.finding.verdict = Verdict::Inconclusive;
            check.finding.message +=
                &format!("\nwithheld by the doubt {}: {}", doubt.name, doubt.message);
        }
    }
}

/// For `--strict`: whatever did not pass, fails.
fn make_strict(Check { finding, .. }: &mut Check) {
    if matches!(finding.verdict, Verdict::Skipped | Verdict::Inconclusive) {
        let prefix = format!("{}, which --strict counts as failed: ", finding.verdict);
        finding.message.insert_str(0, &prefix);
        finding.verdict = Verdict::Fail;
    }
}

/// Sorts the checks by their kind, and then as their cells stand in the spec.
fn put_in_order(report: &mut Report) {
    let mut places = HashMap::new();
    for (place, cell) in report.cells.iter().enumerate() {
        for subject in Subject::around(cell.label()) {
            places.entry(subject).or_insert(place);
        }
    }
    report.checks.sort_by_key(|check| {
        let place = places.get(&check.subject);
        match check.kind {
            CheckKind::Parity { .. } => (0, place),
            CheckKind::GoldenOutputs | CheckKind::BaseQuality { .. } => (1, place),
            CheckKind::Choice => (0, None),
            CheckKind::Tolerance | CheckKind::Rules => (2, None),
            CheckKind::GoldenSpeed | CheckKind::GoldenMemory => (3, place),
            // These are always made together, in the order of the spec's limits or the file's fields.
            CheckKind::Limit { .. } | CheckKind::Field(_) => (4, None),
            CheckKind::BaseSpeed { .. } | CheckKind::Objective => (5, place),
            CheckKind::Bless => (6, place),
            CheckKind::SaveOutputs => (7, None),
        }
    });
}

/// Puts the doubts' sentences before the remarks'.
fn gather_warnings(report: &mut Report) {
    let machines = report.cells.iter().filter_map(|cell| cell.measured()?.machine.as_ref());
    let platforms = machines.map(Machine::platform).unique().collect_vec();
    if platforms.len() > 1 {
        report.warnings.push(Remark::CellsOnUnlikeMachines { platforms }.to_string());
    }
    let of_doubts = report.doubts.iter().map(ToString::to_string);
    report.warnings = of_doubts.chain(report.warnings.drain(..)).unique().collect();
}

fn verdict(report: &Report) -> Verdict {
    let has = |status| report.cells.iter().any(|cell| cell.status() == status);
    let of_cells = if has(Status::Failed) {
        Verdict::Fail
    } else if report.is_interrupted() {
        Verdict::Inconclusive
    } else if has(Status::Ok) || report.is_empty_shard() {
        Verdict::Unchecked
    } else {
        Verdict::Skipped
    };
    let of_checks = report.checks.iter().map(|check| check.finding.verdict);
    match of_checks.fold(of_cells, Verdict::max) {
        // Nothing ran, and nothing was compared.
        Verdict::Skipped => Verdict::Fail,
        verdict => verdict,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::{Finding, examples};
    use crate::value::DoubtName;
    use Verdict::{Fail, Inconclusive, Pass, Skipped, Unchecked};

    const A: &str = "a/x/threads=1";
    const B: &str = "b/x/threads=1";

    fn pair() -> Report {
        examples::report(["a", "b"].map(|model| examples::measured(model, &[1.0; 5])))
    }

    fn doubt(name: DoubtName, cell: &str, against: Option<&str>) -> RaisedDoubt {
        RaisedDoubt {
            name,
            about: name.aspects()[0],
            cells: vec![cell.into()],
            against: against.map(Into::into),
            message: "it is so".into(),
            accepted: false,
        }
    }

    /// A limit on `b`, which is held against `a` if `compares`.
    fn limit(verdict: Verdict, about: Aspect, compares: bool) -> Check {
        let baseline = compares.then(|| A.into());
        let kind = CheckKind::Limit { metric: Some("m".into()), about: Some(about), baseline };
        Finding::new(verdict, "found").into_check(kind, Subject::Cell(B.into()))
    }

    fn concluded(check: Check, doubt: RaisedDoubt) -> Report {
        let mut report = Report { checks: vec![check], doubts: vec![doubt], ..pair() };
        conclude(&mut report, false);
        report
    }

    #[test]
    fn a_doubt_withholds_just_the_checks_that_rest_on_it() {
        let slow = |cell| doubt(DoubtName::SlowEngine, cell, None);
        let unlike = doubt(DoubtName::UnlikeWork, B, Some(A));
        let guessing = doubt(DoubtName::Guessing, A, None);
        for (row, (check, doubt, verdict)) in [
            (limit(Pass, Aspect::Speed, false), slow(B), Inconclusive),
            (limit(Fail, Aspect::Speed, false), slow(B), Inconclusive),
            (limit(Pass, Aspect::Speed, true), slow(A), Inconclusive),
            (limit(Pass, Aspect::Speed, false), slow(A), Pass),
            (limit(Pass, Aspect::Memory, false), slow(B), Pass),
            (limit(Pass, Aspect::Speed, false), RaisedDoubt { accepted: true, ..slow(B) }, Pass),
            (limit(Pass, Aspect::Speed, true), unlike.clone(), Inconclusive),
            (limit(Pass, Aspect::Speed, false), unlike, Pass),
            (limit(Pass, Aspect::Answers, true), guessing.clone(), Inconclusive),
            (limit(Fail, Aspect::Answers, true), guessing, Fail),
        ]
        .into_iter()
        .enumerate()
        {
            let report = concluded(check, doubt);

            assert_eq!([report.verdict, report.decision[1].verdict], [verdict; 2], "row {row}");
        }
    }

    #[test]
    fn the_decision_has_no_speedup_that_is_in_doubt() {
        let unlike = doubt(DoubtName::UnlikeWork, B, Some(A));
        let check = limit(Pass, Aspect::Answers, false);
        let accepted = concluded(check.clone(), RaisedDoubt { accepted: true, ..unlike.clone() });
        let open = concluded(check, unlike);

        assert_eq!(accepted.decision[1].speedup, Some(1.0));
        assert_eq!(open.decision[1].speedup, None);
        assert_eq!(open.decision[1].doubts, [DoubtName::UnlikeWork]);
    }

    #[test]
    fn concluding_again_changes_nothing() {
        let check = limit(Pass, Aspect::Speed, false);
        let mut report = concluded(check, doubt(DoubtName::SlowEngine, B, None));
        conclude(&mut report, true);
        let once = json!(report);
        conclude(&mut report, true);

        assert_eq!((report.verdict, json!(report)), (Fail, once));
    }

    #[test]
    fn a_run_passes_only_if_a_check_did() {
        let skipped = vec![Cell::skipped(examples::label("b"), "no device")];
        for (cells, of_checks, verdict) in [
            (pair().cells, vec![], Unchecked),
            (pair().cells, vec![Skipped], Unchecked),
            (pair().cells, vec![Skipped, Pass], Pass),
            (pair().cells, vec![Inconclusive, Pass], Inconclusive),
            (skipped, vec![Skipped], Fail),
            (vec![], vec![], Fail),
        ] {
            let checks = of_checks.iter().map(|&own| limit(own, Aspect::Speed, false)).collect();
            let mut report = Report { cells, checks, ..pair() };
            conclude(&mut report, false);

            assert_eq!(report.verdict, verdict, "{of_checks:?}");
        }
    }

    #[test]
    fn a_check_counts_for_each_model_that_its_subject_covers() {
        for (subject, verdicts) in [
            (Subject::Cell(B.into()), [Pass, Fail]),
            (Subject::Work("b/x".into()), [Pass, Fail]),
            (Subject::Model("b".into()), [Pass, Fail]),
            (Subject::Run, [Inconclusive, Unchecked]),
        ] {
            let of_a =
                Finding::pass("").into_check(CheckKind::GoldenOutputs, Subject::Cell(A.into()));
            let failed = Finding::fail("").into_check(CheckKind::Bless, subject);
            let mut report = Report { checks: vec![of_a, failed], ..pair() };
            conclude(&mut report, false);

            assert_eq!(report.decision.iter().map(|row| row.verdict).collect_vec(), verdicts);
        }
    }
}
