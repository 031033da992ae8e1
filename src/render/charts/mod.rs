//! A report's pictures, as SVG. Start at [`charts`].

pub mod explain;
mod front;
mod latency;
mod load;
mod quality;
mod svg;
mod throughput;

use indexmap::IndexSet;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::report::{MeasuredCell, Report, speedup};
use crate::stats::{Estimate, Interval};
use crate::task::{self, AnyTask, Timing};
use crate::text::clipped;
use crate::value::Metric;
use svg::{CHARACTER, COLOURS, MARGIN, Svg, WIDTH};

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    pub file: String,
    /// The file's name, as a link must write it.
    link: String,
    pub svg: String,
}

impl Chart {
    pub fn new(title: &'static str, file: String, svg: String) -> Self {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
        Self { title, link: utf8_percent_encode(&file, RESERVED).to_string(), file, svg }
    }
}

#[derive(Serialize)]
pub struct Timeline {
    cell: String,
    svg: String,
}

pub fn charts(report: &Report, stem: &str) -> Vec<Chart> {
    let cells = Cells::of(report);
    let Some(task) = task::find(&report.task).filter(|_| !cells.all.is_empty()) else {
        return Vec::new();
    };
    let chart = |title, name: &str, svg| Chart::new(title, format!("{stem}.{name}.svg"), svg);
    if !report.searches.is_empty() {
        let task = task.info().with_own(&report.rules.own_metrics);
        let fronts = report.searches.iter().filter_map(|search| front::chart(search, &cells, task));
        return fronts
            .zip(1..)
            .map(|(svg, number)| chart("Candidates", &format!("choice-{number}"), svg))
            .collect();
    }
    let has_batches = cells
        .all
        .iter()
        .any(|cell| cell.metric(Metric::ITEMS_PER_S).is_some_and(|own| own != cell.throughput));
    let unit = if has_batches { Metric::ITEMS_PER_S } else { task.info().throughput }.unit;
    let mut charts = vec![
        chart(
            "Throughput",
            "throughput",
            throughput::chart(&cells, &cells.figures(), "Throughput", unit),
        ),
        chart("Latency distribution", "latency", latency::distributions(&cells)),
    ];
    let under_load = load::chart(&cells, task.info().throughput.unit);
    charts.extend(under_load.map(|svg| chart("Throughput against latency", "load", svg)));
    let swept = cells.along_a_number();
    for &(title, metric) in task.info().curves {
        let figures =
            swept.all.iter().filter_map(|cell| Figure::of_rate(cell, &swept, task, metric));
        let figures = figures.collect_vec();
        if !figures.is_empty() {
            let svg = throughput::chart(&swept, &figures, title, metric.unit);
            charts.push(chart(title, &title.to_lowercase(), svg));
        }
    }
    let against_quality =
        quality::chart(report, &cells, task.info().with_own(&report.rules.own_metrics), unit);
    charts.extend(against_quality.map(|svg| chart("Speed against quality", "quality", svg)));
    charts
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

    /// Those that have a number on some axis other than `threads`.
    fn along_a_number(&self) -> Self {
        let has_number =
            |cell: &&MeasuredCell| cell.label.free_axes().any(|axis| axis.1.is_number());
        Self {
            all: self.all.iter().copied().filter(has_number).collect(),
            models: self.models.clone(),
        }
    }

    /// A model has one colour in every chart.
    fn colour(&self, cell: &MeasuredCell) -> &'static str {
        self.colour_of_model(&cell.label.model)
    }

    fn colour_of_model(&self, model: &str) -> &'static str {
        COLOURS[self.models.get_index_of(model).unwrap_or(0) % COLOURS.len()]
    }

    fn have_thread_counts(&self) -> bool {
        !self.all.iter().map(|cell| cell.label.threads()).all_equal()
    }

    fn figures(&self) -> Vec<Figure<'a>> {
        self.all.iter().filter_map(|cell| Figure::of(cell, self)).collect()
    }

    /// Names each model's colour, and returns where there is room below.
    fn draw_legend(&self, svg: &mut Svg) -> f64 {
        let mut x = MARGIN;
        let mut y = 44.0;
        for (model, colour) in self.models.iter().zip(COLOURS.iter().cycle()) {
            let name = clipped(model, 40);
            let width = 30.0 + CHARACTER * name.chars().count() as f64;
            if x + width > WIDTH {
                x = MARGIN;
                y += 20.0;
            }
            svg.dot(colour, (x + 4.0, y));
            svg.text((x + 13.0, y), "", &name);
            x += width;
        }
        y + 28.0
    }
}

/// One cell's throughput, or another of its rates.
struct Figure<'a> {
    cell: &'a MeasuredCell,
    colour: &'static str,
    rate: f64,
    ends: Option<Interval>,
}

impl<'a> Figure<'a> {
    fn of(cell: &'a MeasuredCell, cells: &Cells) -> Option<Self> {
        let (rate, ends) = speedup::log_items_or_throughput(cell)?.exp();
        Some(Self { cell, colour: cells.colour(cell), rate, ends })
    }

    /// Its interval comes from each process's own rate.
    fn of_rate(
        cell: &'a MeasuredCell,
        cells: &Cells,
        task: &dyn AnyTask,
        metric: Metric,
    ) -> Option<Self> {
        let processes = cell.processes.iter();
        let rates = processes.flat_map(|process| task.rates(&cell.output, Timing::of_one(process)));
        let logarithms = rates.filter(|(own, _)| *own == metric).map(|(_, rate)| rate.ln());
        let (rate, ends) =
            Estimate::around(cell.metric(metric)?.ln(), &logarithms.collect_vec()).exp();
        Some(Self { cell, colour: cells.colour(cell), rate, ends })
    }

    /// How far a scale must go for it. A very wide interval runs to the scale's end, and does not
    /// flatten the rest.
    fn reach(&self) -> f64 {
        self.ends.map_or(self.rate, |[_, high]| high.min(1.5 * self.rate))
    }
}
