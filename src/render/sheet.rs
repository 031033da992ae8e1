//! The cells as a spreadsheet, with whole precision: a row of titles, then a row for each.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::check::metric::LatencyFigure;
use crate::report::decision::WorstChecks;
use crate::report::{Cell, OpenDoubts, Report, speedup};
use crate::value::axis_text;

pub fn sheet(report: &Report) -> Vec<Vec<Value>> {
    if report.cells.is_empty() {
        return Vec::new();
    }
    let mut sheet = Sheet { cells: &report.cells, rows: vec![Vec::new(); report.cells.len() + 1] };
    sheet.add("id", |cell| json!(cell.label().id));
    sheet.add("model", |cell| json!(cell.label().model));
    sheet.add("input", |cell| json!(cell.label().input));
    let axes = report.cells.iter().flat_map(|cell| cell.label().axes.keys()).unique().collect_vec();
    let first_axis = sheet.rows[0].len();
    for &axis in &axes {
        sheet.add(axis, |cell| cell.label().axes.get(axis).map(number_or_text).into());
    }
    sheet.add("status", |cell| json!(cell.status()));
    sheet.add("processes", |cell| cell.measured().map_or(0, |cell| cell.processes.len()).into());
    for (figure, _) in LatencyFigure::NAMED {
        sheet.add(&format!("{figure}_ms"), |cell| match cell.measured() {
            Some(measured) if measured.lacks_answers_for(figure) => Value::Null,
            _ => latency(cell)[figure].clone(),
        });
    }
    sheet.add("mean_low_ms", |cell| latency(cell)["ci95"][0].clone());
    sheet.add("mean_high_ms", |cell| latency(cell)["ci95"][1].clone());
    for metric in report.measured().iter().flat_map(|cell| cell.metrics.keys()).unique() {
        sheet.add(metric, |cell| json!(cell.measured().and_then(|cell| cell.metrics.get(metric))));
    }
    // Each kind of comparison, with the word that its columns' titles have.
    let mut kinds = vec![("", speedup::least(report.comparisons_with_baseline()))];
    if report.has_base() {
        kinds.push(("base_", speedup::least(report.comparisons_with_base())));
    }
    for (kind, comparisons) in &kinds {
        let comparison = |cell: &Cell| json!(comparisons.get(cell.label().id.as_str()));
        sheet.add(&format!("{kind}speedup"), |cell| comparison(cell)["speedup"].clone());
        sheet.add(&format!("{kind}speedup_low"), |cell| comparison(cell)["ci95"][0].clone());
        sheet.add(&format!("{kind}speedup_high"), |cell| comparison(cell)["ci95"][1].clone());
    }
    let checks = WorstChecks::of(report);
    sheet.add("checks", |cell| json!(checks.on(cell)));
    sheet.add("platform", |cell| cell.machine().unwrap_or(&report.machine).platform().into());
    sheet.add("reason", |cell| json!(cell.reason()));
    for metric in report.measured().iter().flat_map(|cell| cell.quality.keys()).unique() {
        let quality =
            |cell: &Cell| json!(cell.measured().and_then(|cell| cell.quality.get(metric)));
        sheet.add(metric, |cell| quality(cell)["value"].clone());
        sheet.add(&format!("{metric}_low"), |cell| quality(cell)["ci95"][0].clone());
        sheet.add(&format!("{metric}_high"), |cell| quality(cell)["ci95"][1].clone());
        for (kind, comparisons) in &kinds {
            sheet.add(&format!("{metric}_{kind}change"), |cell| {
                let comparison = comparisons.get(cell.label().id.as_str());
                json!(comparison)["quality"][metric]["change"].clone()
            });
        }
    }
    if report.doubts.iter().any(|doubt| !doubt.accepted) {
        let open = OpenDoubts::among(&report.doubts);
        sheet.add("doubts", |cell| {
            let id = cell.label().id.as_str();
            let comparisons = kinds.iter().filter_map(|(_, comparisons)| comparisons.get(id));
            let of_speedup = comparisons.flat_map(|one| one.doubts.clone());
            open.names_in(id).chain(of_speedup).unique().join(" ").into()
        });
    }
    // Its times are those of one cold call.
    if report.verify {
        sheet.add("verify", |_| true.into());
    }
    let titles = &mut sheet.rows[0];
    for (at, axis) in (first_axis..).zip(axes) {
        // Whoever reads the columns by their titles would lose one of the two.
        if titles.iter().filter(|title| *title == axis).count() > 1 {
            titles[at] = format!("matrix.{axis}").into();
        }
    }
    sheet.rows
}

struct Sheet<'a> {
    cells: &'a [Cell],
    rows: Vec<Vec<Value>>,
}

impl Sheet<'_> {
    /// Adds a column.
    fn add(&mut self, title: &str, entry: impl Fn(&Cell) -> Value) {
        self.rows[0].push(title.into());
        for (row, cell) in self.rows[1..].iter_mut().zip(self.cells) {
            row.push(entry(cell));
        }
    }
}

fn latency(cell: &Cell) -> Value {
    json!(cell.measured().map(|cell| &cell.latency_ms))
}

fn number_or_text(value: &Value) -> Value {
    if value.is_number() { value.clone() } else { axis_text(value).into() }
}
