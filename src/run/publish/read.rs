//! Reads a saved report, and refuses one whose figures could not have been measured.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use crate::report::{Cell, FORMAT, Report, Rules, Verdict, decision};
use crate::spec::{Bands, ToleranceKeys};
use crate::value::Metric;
use crate::{files, task};

/// The report that it returns is of a task that exists.
pub fn read_report(path: &Path) -> Result<Report> {
    parse_report(path, &files::read_text(path, files::MAX_JSON_BYTES)?)
}

/// Like [`read_report`], for the text of the file at `path`.
pub fn parse_report(path: &Path, text: &str) -> Result<Report> {
    let name = path.display();
    let value = files::parse_json(path, text)?;
    match value["format"].as_u64() {
        Some(format) if format > FORMAT.into() => {
            bail!("{name} is of format {format}, and this runner reads {FORMAT}: upgrade runner")
        }
        Some(1..) if value["cells"].is_array() => {}
        _ => bail!("{name} is not a report: it has no `format` and list of `cells`"),
    }
    from_json(value).with_context(|| format!("{name} is not a report"))
}

fn from_json(value: Value) -> Result<Report> {
    let has_rules = value.get("rules").is_some();
    let mut report: Report = serde_path_to_error::deserialize(value)?;
    if !has_rules {
        report.rules = migrate_rules(&report.spec)?;
    }
    let task = task::find(&report.task)
        .with_context(|| format!("this runner has no task `{}`", report.task))?;
    let throughput = task.info().throughput;
    for cell in &mut report.cells {
        let Cell::Measured(cell) = cell else { continue };
        let id = &cell.label.id;
        let is_uncounted = cell.total(|traffic| traffic.uncounted) > 0
            || cell.metric(Metric::CHARACTERS_PER_S).is_some();
        cell.throughput = cell
            .metric(throughput)
            .or(is_uncounted.then_some(f64::NAN))
            .with_context(|| format!("the cell {id} is ok, but has no {}", throughput.name))?;
        cell.output = task
            .read_output(&cell.output)
            .with_context(|| format!("the output of the cell {id}"))?;
        // A report shows its throughput first, also after a tool has sorted its keys.
        cell.metrics.sort_by_key(|name, _| name != throughput.name);
    }
    // A stored `pass` may only mean that no check objected.
    if report.verdict == Verdict::Pass && !report.checks.iter().any(|check| check.finding.passed())
    {
        report.verdict = Verdict::Unchecked;
    }
    if report.decision.is_empty() {
        report.decision = decision::decide(&report);
    }
    Ok(report)
}

/// A report without `rules` has them only in its copy of the spec.
fn migrate_rules(spec: &Value) -> Result<Rules> {
    let tolerance = Option::<ToleranceKeys>::deserialize(&spec["tolerance"])?.unwrap_or_default();
    Ok(Rules {
        files: Option::deserialize(&spec["report"])?.unwrap_or_default(),
        bands: Bands::of(&[&tolerance]),
        limits: Option::deserialize(&spec["limit"])?.unwrap_or_default(),
        ..Rules::default()
    })
}
