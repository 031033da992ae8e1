//! Speed against quality: a point for each row of the decision, with both intervals.

use itertools::Itertools;

use super::svg::{Axis, MARGIN, Svg, WIDTH};
use super::{Cells, Figure};
use crate::report::{Report, decision};
use crate::task::TaskInfo;
use crate::value::Better;

/// There is none unless two models have a quality.
pub fn chart(report: &Report, cells: &Cells, task: TaskInfo, unit: &str) -> Option<String> {
    let rows = decision::best_rows(report);
    let scored = rows.values().filter_map(|row| row.iter().find(|cell| !cell.quality.is_empty()));
    let figures = scored.filter_map(|cell| Figure::of(cell, cells)).collect_vec();
    let first = &figures.first()?.cell.quality;
    let metric = task.quality_metrics.iter().find(|metric| first.contains_key(metric.name))?;
    let points = figures.iter().filter_map(|one| Some((one, one.cell.quality.get(metric.name)?)));
    let points = points.collect_vec();
    if points.len() < 2 {
        return None;
    }

    let way = if metric.better == Better::Higher { "up" } else { "down" };
    let title = format!(
        "{} against throughput, with 95 % intervals: {way} and right is better",
        metric.unit
    );
    let mut svg = Svg::default();
    svg.text((MARGIN, 20.0), "bold", &title);
    let top = cells.draw_legend(&mut svg);
    let bottom = top + 240.0;
    let [left, right] = [MARGIN + 48.0, WIDTH - 2.0 * MARGIN];
    let ends = points.iter().flat_map(|(_, quality)| quality.ci95.unwrap_or([quality.value; 2]));
    let (least, most) = ends.minmax().into_option()?;
    let upright = Axis::spanning(least, most, [bottom, top]);
    upright.draw_upright(&mut svg, left, right);
    let across = Axis::linear(figures.iter().map(Figure::reach).fold(0.0, f64::max), [left, right]);
    across.draw_below(&mut svg, top, bottom);
    svg.text((left.midpoint(right), bottom + 30.0), "dim middle", unit);
    for (figure, quality) in points {
        let x = across.at(figure.rate);
        let y = upright.at(quality.value);
        if let Some(ends) = quality.ci95 {
            svg.upright_whisker(figure.colour, x, ends.map(|end| upright.at(end)));
        }
        if let Some(ends) = figure.ends {
            svg.stroke(figure.colour, 1.2, &ends.map(|end| (across.at(end), y)));
        }
        svg.dot(figure.colour, (x, y));
    }
    Some(svg.finish(&title, (WIDTH, bottom + 46.0)))
}
