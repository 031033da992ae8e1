//! A report's pictures, as SVG. Start at [`charts`].

mod latency;
mod svg;
mod throughput;

use indexmap::IndexSet;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::report::{Cell, Report, Status};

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
    if cells.all.is_empty() {
        return Vec::new();
    }
    let chart = |title, name: &str, svg| {
        let file = format!("{stem}.{name}.svg");
        Chart { title, link: utf8_percent_encode(&file, RESERVED).to_string(), file, svg }
    };
    vec![
        chart("Throughput", "throughput", throughput::chart(&cells)),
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
    all: Vec<&'a Cell>,
    models: IndexSet<&'a str>,
}

impl<'a> Cells<'a> {
    fn of(report: &'a Report) -> Self {
        let all: Vec<&Cell> = report
            .cells
            .iter()
            .filter(|cell| cell.status == Status::Ok && !report.verify)
            .collect();
        Self { models: all.iter().map(|cell| cell.label.model.as_str()).collect(), all }
    }

    /// A model has one colour in every chart.
    fn colour(&self, cell: &Cell) -> &'static str {
        svg::COLOURS
            [self.models.get_index_of(cell.label.model.as_str()).unwrap_or(0) % svg::COLOURS.len()]
    }
}
