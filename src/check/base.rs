//! `--base`: whether a cell is as fast as its older revision, and still gives its answers.

use super::parity::WholeOutputs;
use super::speed::Band;
use super::{Evidence, Rule, limit};
use crate::report::{Check, CheckKind, Finding};
use crate::spec::Bands;
use crate::text::short;
use crate::value::Label;

/// The older revision's outputs stand in for goldens, and so are held to the same rule.
pub fn outputs_check(
    label: &Label,
    base: &Label,
    rule: &dyn Rule,
    evidence: &Evidence,
    outputs: &WholeOutputs,
) -> Check {
    let finding = match evidence.both_measured([label, base]) {
        Ok([_, older]) => {
            let each = outputs.by_cell[label.id.as_str()].iter();
            Finding::worst(
                each.map(|output| rule.same_output(&older.output, output, outputs.blobs)),
            )
        }
        Err(lack) => lack,
    };
    let kind = CheckKind::Parity { reference: Some(base.id.clone()) };
    finding.prefixed(&format!("against {}: ", base.model)).into_check(kind, &label.id)
}

/// Only a slow-down fails: there is no golden that a gain would leave out of date.
pub fn speed_check(label: &Label, base: &Label, bands: Bands, evidence: &Evidence) -> Check {
    let band = Band { min: 1.0 - bands.slower, max: f64::INFINITY, includes_max: true };
    let bounds = format!("at least {}", short(band.min));
    let finding =
        limit::judge_speedup(label, base, band, &bounds, evidence).unwrap_or_else(|lack| lack);
    finding.into_check(CheckKind::BaseSpeed { base: Some(base.id.clone()) }, &label.id)
}
