//! Each cell's samples: how they are distributed, and how they went over time.

use super::Cells;
use super::svg::{Axis, CHARACTER, Point, Svg, WIDTH};
use crate::report::MeasuredCell;
use crate::text::{self, clipped};

const ROW: f64 = 22.0;
/// The axis is repeated, so that one is always in view.
const ROWS_AN_AXIS: usize = 25;

pub fn distributions(cells: &Cells) -> String {
    const TITLE: &str =
        "Latency in ms, on a logarithmic scale: thicker is more often, and the mark is the median";
    let name = |cell: &MeasuredCell| clipped(&cell.label.id, 44);
    let longest = cells.all.iter().map(|cell| name(cell).chars().count()).max().unwrap_or(0);
    let left = 20.0 + CHARACTER * longest as f64;
    let [least, most] = range(cells.all.iter().flat_map(|cell| cell.samples()).flatten());
    let axis = Axis::logarithmic(least, most, [left, WIDTH - 64.0]);

    let (mut svg, mut y) = (Svg::default(), 30.0);
    svg.text((16.0, 20.0), "bold", TITLE);
    for some in cells.all.chunks(ROWS_AN_AXIS) {
        axis.draw_across(&mut svg, y + 16.0, y + 26.0 + ROW * some.len() as f64);
        y += 26.0;
        for cell in some {
            let (middle, colour) = (y + ROW / 2.0, cells.colour(cell));
            let places: Vec<f64> =
                cell.samples().into_iter().flatten().map(|&ms| axis.at(ms)).collect();
            let [from, to] = range(places.iter());
            svg.text((left - 8.0, middle), "end", &name(cell));
            svg.stroke(colour, 1.0, &[(from, middle), (to, middle)]);
            svg.fill(colour, &outline(&places, [from, to], middle));
            let median = cell.latency_ms.median;
            let x = axis.at(median);
            svg.lines("ink", &[[(x, middle - 9.0), (x, middle + 9.0)]]);
            svg.text((WIDTH - 10.0, middle), "dim end", &text::number(median));
            y += ROW;
        }
    }
    svg.finish(TITLE, (WIDTH, y + 12.0))
}

/// A histogram, mirrored about `middle`.
fn outline(places: &[f64], [from, to]: [f64; 2], middle: f64) -> Vec<Point> {
    let bins = (((to - from) / 3.0) as usize).min(2 * places.len().isqrt()).clamp(1, 60);
    let (from, step) = (from - 3.0, (to - from + 6.0) / bins as f64);
    let mut counts = vec![0.0; bins];
    places.iter().for_each(|place| counts[(((place - from) / step) as usize).min(bins - 1)] += 1.0);
    let scale = 8.0 / range(counts.iter())[1];
    let tops = counts
        .iter()
        .enumerate()
        .map(|(bin, count)| (from + step * (bin as f64 + 0.5), count * scale));
    let half: Vec<Point> =
        [(from, 0.0)].into_iter().chain(tops).chain([(from + step * bins as f64, 0.0)]).collect();
    half.iter()
        .map(|&(x, height)| (x, middle - height))
        .chain(half.iter().rev().map(|&(x, height)| (x, middle + height)))
        .collect()
}

/// The samples in order, a stretch for each process. Of many, each step keeps its extremes.
pub fn timeline(cell: &MeasuredCell, colour: &str) -> String {
    const STEPS: usize = 120;
    let (size, left, bottom) = ((270.0, 104.0), 42.0, 94.0);
    let (processes, mut svg) = (cell.samples(), Svg::default());
    let axis = Axis::linear(range(processes.iter().copied().flatten())[1], [bottom, 10.0]);
    axis.draw_upright(&mut svg, left, size.0 - 4.0);
    let stretch = (size.0 - 4.0 - left) / processes.len() as f64;
    for (index, samples) in processes.iter().enumerate() {
        let start = left + stretch * index as f64;
        let steps = samples.chunks(samples.len().div_ceil(STEPS.div_ceil(processes.len())));
        let width = stretch / steps.len() as f64;
        let points = steps.enumerate().flat_map(|(at, some)| {
            range(some.iter()).map(|ms| (start + width * (at as f64 + 0.5), axis.at(ms)))
        });
        let mut points: Vec<Point> = points.collect();
        points.dedup();
        svg.lines("grid", &[[(start, 10.0), (start, bottom)]]);
        if let [only] = points[..] {
            svg.dot(colour, only)
        } else {
            svg.stroke(colour, 1.2, &points)
        }
    }
    svg.finish(&format!("{}: each call's ms", cell.label.id), size)
}

fn range<'a>(values: impl Iterator<Item = &'a f64>) -> [f64; 2] {
    values.fold([f64::MAX, f64::MIN], |[least, most], &value| [least.min(value), most.max(value)])
}
