//! `runner check`: two Megatron-LM result files, with no spec.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::CheckArgs;
use crate::golden::megatron::{self, Results};
use crate::machine::Machine;
use crate::report::{Asset, Report, Verdict};
use crate::spec::{Invalid, TaskName, Tolerance, ToleranceKeys};
use crate::{check, files};

pub fn check(args: &CheckArgs) -> Result<Verdict> {
    let tolerance = ToleranceKeys::from_overrides(&args.set)?;
    let read = |path: &Path| {
        Results::read(path).map_err(|cause| {
            Invalid::new(format!(
                "{cause:#}\nhelp: give the JSON file that the inference test wrote"
            ))
        })
    };
    let (golden, current) = (read(&args.golden)?, read(&args.current)?);
    if golden.is_empty() {
        return Err(Invalid::new(format!(
            "{} has no request and no throughput to compare with",
            args.golden.display()
        ))
        .into());
    }

    let mut report = Report::new("check", TaskName::Generate, Machine::this_one());
    report.spec = json!({ "metrics": args.metrics });
    for path in [&args.golden, &args.current].into_iter().filter(|path| path.is_file()) {
        let name = path.file_name().unwrap_or_default().display().to_string();
        report.assets.push(Asset {
            path: name,
            size: path.metadata()?.len(),
            sha256: files::sha256_of_file(path)?,
        });
    }
    report.checks = megatron::compare(
        &golden,
        &current,
        &args.metrics,
        Tolerance(&[&tolerance]),
        &mut report.warnings,
    );
    if args.strict {
        check::make_strict(&mut report.checks);
    }
    report.verdict = report
        .checks
        .iter()
        .map(|check| check.verdict)
        .max()
        .filter(|&verdict| verdict != Verdict::Skipped)
        .unwrap_or(Verdict::Fail);
    super::present(
        &report,
        args.output.is_given().then(|| args.output.saver()).transpose()?.as_ref(),
    )
}
