//! The cells as a spreadsheet, with whole precision: a row of titles, then a row for each.

use std::collections::HashMap;

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::report::{Cell, Report, Verdict, speedup};
use crate::value::axis_text;

pub fn sheet(report: &Report) -> Vec<Vec<Value>> {
    let axes: IndexSet<&String> =
        report.cells.iter().flat_map(|cell| cell.label.axes.keys()).collect();
    let metrics: IndexSet<&String> =
        report.cells.iter().flat_map(|cell| cell.metrics.keys()).collect();
    let speedups = speedup::least(&report.comparisons);
    let mut verdicts: HashMap<&str, Verdict> = HashMap::new();
    for check in &report.checks {
        let worst = verdicts.entry(&check.cell).or_insert(check.verdict);
        *worst = check.verdict.max(*worst);
    }
    let row = |cell: &Cell| {
        let (label, latency) = (&cell.label, json!(cell.latency_ms));
        let compared = json!(speedups.get(label.id.as_str()));
        let mut row: Vec<(String, Value)> = vec![
            ("id".into(), json!(label.id)),
            ("model".into(), json!(label.model)),
            ("input".into(), json!(label.input)),
        ];
        let plain =
            |value: &Value| if value.is_number() { value.clone() } else { axis_text(value).into() };
        row.extend(axes.iter().map(|&axis| (axis.clone(), label.axes.get(axis).map(plain).into())));
        row.extend([
            ("status".into(), json!(cell.status)),
            ("processes".into(), cell.processes.len().into()),
        ]);
        row.extend(
            ["mean", "median", "p95", "p99", "min", "max", "stddev"]
                .map(|figure| (format!("{figure}_ms"), latency[figure].clone())),
        );
        row.extend(
            [("mean_low_ms", 0), ("mean_high_ms", 1)]
                .map(|(name, end)| (name.into(), latency["ci95"][end].clone())),
        );
        row.extend(metrics.iter().map(|&name| (name.clone(), json!(cell.metrics.get(name)))));
        let last = [
            ("speedup", compared["speedup"].clone()),
            ("speedup_low", compared["ci95"][0].clone()),
            ("speedup_high", compared["ci95"][1].clone()),
            ("checks", json!(verdicts.get(label.id.as_str()))),
            ("platform", cell.machine.as_ref().unwrap_or(&report.machine).platform().into()),
            ("reason", json!(cell.reason)),
        ];
        row.into_iter().chain(last.map(|(name, value)| (name.into(), value)))
    };
    let titles =
        report.cells.first().map(|cell| row(cell).map(|(title, _)| title.into()).collect());
    titles
        .into_iter()
        .chain(report.cells.iter().map(|cell| row(cell).map(|(_, value)| value).collect()))
        .collect()
}
