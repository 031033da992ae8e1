//! `--base`: whether a cell is as fast as its older revision, and still gives its answers.

use super::parity::WholeOutputs;
use super::speed::Band;
use super::{Evidence, Rule, limit};
use crate::plan::Pairing;
use crate::report::{Check, CheckKind, Finding, Subject};
use crate::spec::Bands;
use crate::text::short;

/// The older revision's outputs stand in for goldens, and so are held to the same rule.
pub fn outputs_check(
    Pairing { cell, against, .. }: Pairing,
    rule: &dyn Rule,
    evidence: &Evidence,
    outputs: &WholeOutputs,
) -> Check {
    let finding = match evidence.both_measured(cell, against) {
        Ok([_, older]) => {
            let each = outputs.by_cell[cell.id.as_str()].iter();
            Finding::worst(
                each.map(|output| rule.same_output(&older.output, output, outputs.blobs)),
            )
        }
        Err(lack) => lack,
    };
    let kind = CheckKind::Parity { reference: Some(against.id.clone()) };
    finding.prefixed(&format!("against {}: ", against.model)).into_check(kind, Subject::cell(cell))
}

/// Only a slow-down fails: there is no golden that a gain would leave out of date.
pub fn speed_check(
    Pairing { cell, against, .. }: Pairing,
    bands: Bands,
    evidence: &Evidence,
) -> Check {
    let band = Band { min: 1.0 - bands.slower, max: f64::INFINITY, includes_max: true };
    let bounds = format!("at least {}", short(band.min));
    let finding = match evidence.both_measured(cell, against) {
        Ok([newer, older]) => limit::judge_speedup(newer, older, band, &bounds),
        Err(lack) => lack,
    };
    finding.into_check(CheckKind::BaseSpeed { base: Some(against.id.clone()) }, Subject::cell(cell))
}
