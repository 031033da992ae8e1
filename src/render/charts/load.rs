//! Throughput against latency: a curve for each server, through its loads.

use itertools::Itertools;

use super::svg::{Axis, MARGIN, Svg, WIDTH};
use super::{Cells, Figure};
use crate::report::load;

/// There is none unless some cell was measured under load.
pub fn chart(cells: &Cells, unit: &str) -> Option<String> {
    let sweeps = load::sweeps(&cells.all);
    let curves = sweeps
        .values()
        .map(|sweep| sweep.iter().filter_map(|cell| Figure::of(cell, cells)).collect_vec());
    let curves = curves.collect_vec();
    let longest_ms =
        curves.iter().flatten().map(|figure| figure.cell.latency_ms.median).reduce(f64::max)?;
    let fastest = curves.iter().flatten().map(Figure::reach).fold(0.0, f64::max);

    let title = "Median latency in ms against throughput, at each load: down and right is better";
    let mut svg = Svg::default();
    svg.text((MARGIN, 20.0), "bold", title);
    let top = cells.draw_legend(&mut svg);
    let bottom = top + 260.0;
    let [left, right] = [MARGIN + 48.0, WIDTH - 3.0 * MARGIN];
    let upright = Axis::linear(longest_ms, [bottom, top]);
    upright.draw_upright(&mut svg, left, right);
    let across = Axis::linear(fastest, [left, right]);
    across.draw_below(&mut svg, top, bottom);
    svg.text(
        (left.midpoint(right), bottom + 30.0),
        "dim middle",
        &format!("{unit}, with 95 % intervals"),
    );
    let mut labelled: Vec<(f64, f64)> = Vec::new();
    for curve in curves.iter().filter(|curve| !curve.is_empty()) {
        let mut points = Vec::new();
        for figure in curve {
            let x = across.at(figure.rate);
            let y = upright.at(figure.cell.latency_ms.median);
            if let Some(ends) = figure.ends {
                svg.stroke(figure.colour, 1.2, &ends.map(|end| (across.at(end), y)));
            }
            svg.dot(figure.colour, (x, y));
            let load = figure.cell.load().map(|load| load.to_string()).unwrap_or_default();
            let is_near =
                |other: &(f64, f64)| (x - other.0).abs() < 50.0 && (y - other.1).abs() < 10.0;
            if !labelled.iter().any(is_near) {
                svg.text((x - 6.0, y - 10.0), "dim end", &load);
                labelled.push((x, y));
            }
            points.push((x, y));
        }
        svg.stroke(curve[0].colour, 2.0, &points);
    }
    Some(svg.finish(title, (WIDTH, bottom + 46.0)))
}
