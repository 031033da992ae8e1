//! Every candidate of a search: its speed-up against its change in quality, and their front.

use itertools::Itertools;

use super::Cells;
use super::svg::{Axis, CHARACTER, MARGIN, Svg, WIDTH};
use crate::render::search::chosen;
use crate::report::search::{Candidate, Outcome, Search};
use crate::task::TaskInfo;
use crate::text::clipped;
use crate::value::Better;

struct Dot<'a> {
    candidate: &'a Candidate,
    speedup: f64,
    /// There is none unless it was scored.
    change: Option<f64>,
}

/// A change is on the same items as the baseline's, so candidates that saw other items compare.
pub fn chart(search: &Search, cells: &Cells, task: TaskInfo) -> Option<String> {
    let name = search.candidates.iter().find_map(|own| own.quality_metric.as_deref());
    let metric = task.quality_metrics.iter().find(|metric| Some(metric.name) == name);
    let better = metric.map_or(Better::Higher, |metric| metric.better);
    let dots = search.candidates.iter().filter_map(|candidate| {
        let change = match candidate.name == search.baseline {
            true => metric.map(|_| 0.0),
            false => candidate.quality_change.as_ref().map(|own| own.change),
        };
        Some(Dot { candidate, speedup: candidate.speedup?, change })
    });
    let dots = dots.collect_vec();
    let fastest = dots.iter().map(|dot| dot.speedup).reduce(f64::max)?;

    let title = match metric {
        Some(metric) => {
            format!("Change in {} against speed-up: the line is the front", metric.unit)
        }
        None => "Each candidate's speed-up".into(),
    };
    let mut svg = Svg::default();
    svg.text((MARGIN, 20.0), "bold", &title);
    let top = cells.draw_legend(&mut svg);
    let bottom = top + if metric.is_some() { 240.0 } else { 0.0 };
    let unscored = bottom + 28.0;
    let [left, right] = [MARGIN + 72.0, WIDTH - 2.0 * MARGIN];
    let across = Axis::linear(1.05 * fastest, [left, right]);
    across.draw_below(&mut svg, top, unscored + 16.0);
    svg.text((left - 6.0, unscored), "dim end", "not scored");
    let note = "speed-up over the baseline; a cross is ruled out, and the ring is the choice";
    svg.text((left.midpoint(right), unscored + 46.0), "dim middle", note);
    let ends = dots.iter().filter_map(|dot| dot.candidate.quality_change.as_ref()?.ci95).flatten();
    let (least, most) = ends
        .chain(dots.iter().filter_map(|dot| dot.change))
        .minmax()
        .into_option()
        .unwrap_or_default();
    let upright = Axis::spanning(least, most, [bottom, top]);
    if metric.is_some() {
        upright.draw_upright(&mut svg, left, right);
    }
    let place =
        |dot: &Dot| (across.at(dot.speedup), dot.change.map_or(unscored, |own| upright.at(own)));
    let front = front(&dots, better).into_iter().map(place).tuple_windows();
    svg.lines("ink", &front.map(|(one, next)| [one, next]).collect_vec());

    let choice = chosen(search).map(|(_, candidate)| &candidate.name);
    for dot @ Dot { candidate, .. } in &dots {
        let colour = cells.colour_of_model(&candidate.model);
        let (x, y) = place(dot);
        if let Some(ends) = candidate.quality_change.as_ref().and_then(|own| own.ci95) {
            svg.upright_whisker(colour, x, ends.map(|end| upright.at(end)));
        }
        if candidate.outcome == Outcome::RuledOut {
            svg.stroke(
                colour,
                2.0,
                &[
                    (x - 4.5, y - 4.5),
                    (x + 4.5, y + 4.5),
                    (x, y),
                    (x - 4.5, y + 4.5),
                    (x + 4.5, y - 4.5),
                ],
            );
        } else {
            svg.dot(colour, (x, y));
        }
        if Some(&candidate.name) == choice {
            svg.ring((x, y));
            let name = clipped(&candidate.name, 50);
            let fits_right = x + 14.0 + CHARACTER * name.chars().count() as f64 <= WIDTH;
            let (x, class) = if fits_right { (x + 14.0, "bold") } else { (x - 14.0, "bold end") };
            // The front leaves the dot towards better quality, so the name goes on the other side.
            svg.text((x, y + 16.0 * better.gain(1.0)), class, &name);
        }
    }
    Some(svg.finish(&title, (WIDTH, unscored + 62.0)))
}

/// The scored candidates that no faster one matches in quality, the fastest first.
fn front<'a>(dots: &'a [Dot<'a>], better: Better) -> Vec<&'a Dot<'a>> {
    let mut best = f64::NEG_INFINITY;
    let mut front = Vec::new();
    for dot in dots.iter().sorted_by(|one, other| other.speedup.total_cmp(&one.speedup)) {
        if let Some(gain) = dot.change.map(|own| better.gain(own)).filter(|&gain| gain > best) {
            best = gain;
            front.push(dot);
        }
    }
    front
}
