//! `runner check`: two Megatron-LM result files, with no spec.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::CheckArgs;
use crate::machine::Machine;
use crate::report::{Asset, Report, Verdict};
use crate::spec::{Invalid, ToleranceKeys};
use crate::task::generate::{self, megatron};
use crate::{files, run, schema};

pub fn check(args: &CheckArgs) -> Result<Verdict> {
    let tolerance = ToleranceKeys::from_overrides(&args.set, &schema::SPEC)?;
    let golden = read(&args.golden)?;
    let current = read(&args.current)?;
    if golden.is_empty() {
        let path = args.golden.display();
        let message = format!("{path} has no request and no throughput to compare with");
        return Err(Invalid::new(message).into());
    }
    let metrics = match &args.model_config {
        Some(path) => megatron::gated_fields(path, !args.set.is_empty())
            .map_err(|cause| Invalid::new(format!("{cause:#}")))?,
        None => args.metrics.clone(),
    };
    let comparison = megatron::Comparison::of(&golden, &current, &metrics, args.subset, &tolerance)
        .map_err(|problem| Invalid::new(problem.to_string()))?;

    let mut report = Report::new("check", generate::NAME, Machine::this_one());
    report.spec = json!({ "metrics": metrics });
    report.checks = comparison.checks;
    report.warnings.extend(comparison.notices.iter().map(ToString::to_string));
    for path in [&args.golden, &args.current].into_iter().filter(|path| path.is_file()) {
        report.assets.push(Asset {
            path: path.file_name().unwrap_or_default().display().to_string(),
            size: path.metadata()?.len(),
            sha256: files::sha256_of_file(path)?,
        });
    }
    run::conclude(&mut report, args.strict);
    let saver = args.output.is_given().then(|| args.output.saver()).transpose()?;
    super::present(&report, saver.as_ref())
}

fn read(path: &Path) -> Result<megatron::Results, Invalid> {
    megatron::Results::read(path).map_err(|cause| {
        Invalid::new(format!("{cause:#}\nhelp: give the JSON file that the inference test wrote"))
    })
}
