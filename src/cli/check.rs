//! `runner check`: two Megatron-LM result files, with no spec.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::CheckArgs;
use crate::machine::Machine;
use crate::report::{Asset, Report, Verdict};
use crate::spec::{Invalid, ToleranceKeys};
use crate::task::generate::{self, megatron};
use crate::{check, files, schema};

pub fn check(args: &CheckArgs) -> Result<Verdict> {
    let tolerance = ToleranceKeys::from_overrides(&args.set, &schema::SPEC)?;
    let golden = read(&args.golden)?;
    let current = read(&args.current)?;
    if golden.is_empty() {
        let path = args.golden.display();
        let message = format!("{path} has no request and no throughput to compare with");
        return Err(Invalid::new(message).into());
    }
    let keys = tolerance.band_keys().into_iter().chain(tolerance.task_keys());
    let unread = keys.filter(|key| !megatron::TOLERANCES.contains(key));
    let warnings: Vec<String> = unread
        .map(|key| format!("`tolerance.{key}` has no effect: no field is judged by it"))
        .collect();
    let metrics = match &args.model_config {
        Some(path) => megatron::gated_fields(path, !args.set.is_empty())
            .map_err(|cause| Invalid::new(format!("{cause:#}")))?,
        None => args.metrics.clone(),
    };
    let comparison =
        megatron::Comparison::of(&golden, &current, &metrics, args.subset, &tolerance)?;

    let mut report = Report::new("check", generate::NAME, Machine::this_one());
    report.spec = json!({ "metrics": metrics });
    report.checks = comparison.checks;
    report.warnings = warnings;
    report.warnings.extend(comparison.notices.iter().map(ToString::to_string));
    for path in [&args.golden, &args.current].into_iter().filter(|path| path.is_file()) {
        report.assets.push(Asset {
            path: path.file_name().unwrap_or_default().display().to_string(),
            size: path.metadata()?.len(),
            sha256: files::sha256_of_file(path)?,
        });
    }
    if args.strict {
        check::make_strict(&mut report.checks);
    }
    report.verdict = match report.checks.iter().map(|check| check.finding.verdict).max() {
        None | Some(Verdict::Skipped) => Verdict::Fail,
        Some(worst) => worst,
    };
    let saver = args.output.is_given().then(|| args.output.saver()).transpose()?;
    super::present(&report, saver.as_ref())
}

fn read(path: &Path) -> Result<megatron::Results, Invalid> {
    megatron::Results::read(path).map_err(|cause| {
        Invalid::new(format!("{cause:#}\nhelp: give the JSON file that the inference test wrote"))
    })
}
