//! Throughput with its 95 % interval, in a panel for each input: lines by threads where those
//! vary, and otherwise bars.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::Cells;
use super::svg::{Axis, CHARACTER, COLOURS, Point, Svg};
use crate::report::{MeasuredCell, speedup};
use crate::stats::Interval;
use crate::text::{self, clipped};

const WIDTH: f64 = 840.0;
const MARGIN: f64 = 16.0;

struct Figure<'a> {
    cell: &'a MeasuredCell,
    colour: &'static str,
    rate: f64,
    ends: Option<Interval>,
}

pub fn chart(cells: &Cells, unit: &str) -> String {
    let mut panels: IndexMap<String, Vec<Figure>> = IndexMap::new();
    for &cell in &cells.all {
        let Some((rate, ends)) = speedup::log_throughput(cell).map(|rate| rate.exp()) else {
            continue;
        };
        let free = text::axes(cell.label.free_axes());
        let work = format!("{}, {free}", cell.label.input).trim_end_matches(", ").into();
        panels.entry(work).or_default().push(Figure {
            cell,
            colour: cells.colour(cell),
            rate,
            ends,
        });
    }
    let threads: Vec<usize> = cells
        .all
        .iter()
        .map(|cell| cell.label.threads())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    let by_threads = threads.len() > 1 && cells.models.len() <= COLOURS.len();
    let title = format!(
        "Throughput in {unit}{}, with 95 % intervals",
        if by_threads { " by threads" } else { "" }
    );

    let mut svg = Svg::default();
    svg.text((MARGIN, 20.0), "bold", &title);
    let columns = panels.len().clamp(1, if by_threads { 3 } else { 2 });
    let width = (WIDTH - MARGIN) / columns as f64;
    let mut top = if by_threads { legend(&mut svg, cells) } else { 48.0 };
    for row in panels.iter().collect::<Vec<_>>().chunks(columns) {
        let mut bottom = top;
        for (column, (name, figures)) in row.iter().enumerate() {
            let left = MARGIN + column as f64 * width;
            svg.text((left, top), "", &clipped(name, (width / CHARACTER) as usize - 2));
            let corner = (left, top + 20.0);
            bottom = bottom.max(if by_threads {
                lines(&mut svg, figures, &threads, corner, width)
            } else {
                bars(&mut svg, figures, threads.len() > 1, corner, width)
            });
        }
        top = bottom + 28.0;
    }
    svg.finish(&title, (WIDTH, top - 16.0))
}

/// Returns where there is room below it.
fn legend(svg: &mut Svg, cells: &Cells) -> f64 {
    let mut x = MARGIN;
    let mut y = 44.0;
    for (model, colour) in cells.models.iter().zip(COLOURS) {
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

/// A very wide interval runs to the axis's end, and does not flatten the rest.
fn greatest(figures: &[Figure]) -> f64 {
    figures
        .iter()
        .map(|figure| figure.ends.map_or(figure.rate, |[_, high]| high.min(1.5 * figure.rate)))
        .fold(0.0, f64::max)
}

fn lines(
    svg: &mut Svg,
    figures: &[Figure],
    threads: &[usize],
    (left, top): Point,
    width: f64,
) -> f64 {
    let (left, right, bottom) =
        (left + 44.0, left + width - MARGIN, top + (width * 0.6).min(240.0));
    let axis = Axis::linear(greatest(figures), [bottom, top]);
    axis.draw_upright(svg, left, right);
    let step = (right - left) / threads.len() as f64;
    let across =
        |count: usize| left + step * (0.5 + threads.partition_point(|&other| other < count) as f64);
    for &count in threads.iter().step_by((28.0 / step).ceil() as usize) {
        let marked = figures
            .iter()
            .any(|figure| figure.cell.oversubscribed && figure.cell.label.threads() == count);
        svg.text(
            (across(count), bottom + 12.0),
            "dim middle",
            &format!("{count}{}", if marked { " †" } else { "" }),
        );
    }
    svg.text(((left + right) / 2.0, bottom + 28.0), "dim middle", "threads");
    for series in figures.chunk_by(|a, b| a.colour == b.colour) {
        let mut points = Vec::new();
        for Figure { cell, colour, rate, ends } in series {
            let x = across(cell.label.threads());
            points.push((x, axis.at(*rate)));
            svg.dot(colour, (x, axis.at(*rate)));
            if let Some([low, high]) = ends.map(|ends| ends.map(|end| axis.at(end))) {
                svg.stroke(
                    colour,
                    1.2,
                    &[
                        (x - 4.0, low),
                        (x + 4.0, low),
                        (x, low),
                        (x, high),
                        (x - 4.0, high),
                        (x + 4.0, high),
                    ],
                );
            }
        }
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        svg.stroke(series[0].colour, 2.0, &points);
    }
    bottom + 32.0
}

fn bars(
    svg: &mut Svg,
    figures: &[Figure],
    name_threads: bool,
    (left, top): Point,
    width: f64,
) -> f64 {
    const ROW: f64 = 22.0;
    let name = |cell: &MeasuredCell| {
        let threads = if name_threads {
            format!(", {}", text::count(cell.label.threads(), "thread"))
        } else {
            String::new()
        };
        clipped(&cell.label.model, (width / 3.0 / CHARACTER) as usize) + &threads
    };
    let longest = figures.iter().map(|figure| name(figure.cell).chars().count()).max().unwrap_or(0);
    let (start, bottom) =
        (left + 8.0 + CHARACTER * longest as f64, top + 10.0 + ROW * figures.len() as f64);
    let axis = Axis::linear(greatest(figures), [start, left + width - 76.0]);
    axis.draw_across(svg, top, bottom);
    for (row, Figure { cell, colour, rate, ends }) in figures.iter().enumerate() {
        let y = top + 10.0 + ROW * (row as f64 + 0.5);
        svg.text((start - 8.0, y), "end", &name(cell));
        svg.stroke(colour, 14.0, &[(start, y), (axis.at(*rate), y)]);
        if let Some([low, high]) = ends.map(|ends| ends.map(|end| axis.at(end))) {
            svg.lines(
                "ink",
                &[
                    [(low, y), (high, y)],
                    [(low, y - 4.0), (low, y + 4.0)],
                    [(high, y - 4.0), (high, y + 4.0)],
                ],
            );
        }
        svg.text(
            (axis.at(ends.map_or(*rate, |[_, high]| high)) + 6.0, y),
            "dim",
            &text::number(*rate),
        );
    }
    bottom
}
