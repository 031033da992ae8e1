//! A report's pictures, as SVG. Start at [`charts`].

mod latency;
mod svg;
mod throughput;

use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::report::{MeasuredCell, Report};
use crate::task;

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    pub file: String,
    /// The file's name, as a link must write it.
    link: String,
    pub svg: String,
}

#[derive(Serialize)]
pub struct Timeline {
    cell: String,
    svg: String,
}

pub fn charts(report: &Report, stem: &str) -> Vec<Chart> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    let cells = Cells::of(report);
    let Some(task) = task::find(&report.task).filter(|_| !cells.all.is_empty()) else {
        return Vec::new();
    };
    let chart = |title, name: &str, svg| {
        let file = format!("{stem}.{name}.svg");
        Chart { title, link: utf8_percent_encode(&file, RESERVED).to_string(), file, svg }
    };
    vec![
        chart("Throughput", "throughput", throughput::chart(&cells, task.info().throughput.unit)),
        chart("Latency distribution", "latency", latency::distributions(&cells)),
    ]
}

pub fn timelines(report: &Report) -> Vec<Timeline> {
    let cells = Cells::of(report);
    cells
        .all
        .iter()
        .map(|cell| Timeline {
            cell: cell.label.id.clone(),
            svg: latency::timeline(cell, cells.colour(cell)),
        })
        .collect()
}

/// The cells that were timed.
struct Cells<'a> {
    all: Vec<&'a MeasuredCell>,
    models: IndexSet<&'a str>,
}

impl<'a> Cells<'a> {
    fn of(report: &'a Report) -> Self {
        let all = if report.verify { Vec::new() } else { report.measured() };
        Self { models: all.iter().map(|cell| cell.label.model.as_str()).collect(), all }
    }

    /// A model has one colour in every chart.
    fn colour(&self, cell: &MeasuredCell) -> &'static str {
        svg::COLOURS
            [self.models.get_index_of(cell.label.model.as_str()).unwrap_or(0) % svg::COLOURS.len()]
    }
}
