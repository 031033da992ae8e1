//! The pictures of an explanation: error along the graph, and time as bars.

use itertools::Itertools;

use super::svg::{Axis, CHARACTER, COLOURS, MARGIN, Svg, WIDTH};
use crate::explain::time::Profile;
use crate::explain::{Diagnosis, Layer};
use crate::text::{self, clipped};

const MOST_BARS: usize = 12;

/// The accumulated error as a curve, over each layer's local error as a bar.
pub fn errors(diagnosis: &Diagnosis) -> String {
    let [accumulated, local] = [COLOURS[0], COLOURS[1]];
    let layers = &diagnosis.layers;
    let title = "Error in % along the graph";
    let mut svg = Svg::default();
    svg.text((MARGIN, 20.0), "bold", title);
    for (x, colour, name) in
        [(MARGIN, accumulated, "accumulated"), (MARGIN + 110.0, local, "local")]
    {
        svg.dot(colour, (x + 4.0, 44.0));
        svg.text((x + 13.0, 44.0), "", name);
    }
    let [top, bottom] = [80.0, 280.0];
    let [left, right] = [MARGIN + 48.0, WIDTH - 2.0 * MARGIN];
    let all = layers.iter().flat_map(|layer| [layer.error.0, layer.local_error.0]);
    let upright = Axis::linear(
        100.0 * all.filter(|error| error.is_finite()).fold(0.0, f64::max),
        [bottom, top],
    );
    upright.draw_upright(&mut svg, left, right);
    let across = Axis::linear(layers.len() as f64 + 1.0, [left, right]);
    for &tick in across.ticks.iter().filter(|tick| tick.fract() == 0.0) {
        svg.text((across.at(tick), bottom + 12.0), "dim middle", &tick.to_string());
    }
    svg.text((left.midpoint(right), bottom + 30.0), "dim middle", "place among the paired tensors");

    let places =
        layers.iter().zip(1..).map(|(layer, place)| (layer, across.at(place.into()))).collect_vec();
    let width = (0.6 * (across.at(1.0) - left)).clamp(0.5, 14.0);
    for &(layer, x) in &places {
        svg.stroke(local, width, &[(x, bottom), (x, upright.at(100.0 * layer.local_error.0))]);
    }
    let curve = places.iter().map(|&(layer, x)| (x, upright.at(100.0 * layer.error.0)));
    svg.stroke(accumulated, 2.0, &curve.collect_vec());
    let is_blamed = |layer: &Layer| {
        diagnosis.blame.as_ref().is_some_and(|blamed| blamed.reference == layer.reference)
    };
    if let Some(&(_, x)) = places.iter().find(|(layer, _)| is_blamed(layer)) {
        svg.text((x, top - 14.0), "middle", "▼ blamed");
    }
    svg.finish(title, (WIDTH, bottom + 46.0))
}

/// A bar for each of the slowest types. Each device has a colour, so a fall back stands out.
pub fn times(profile: &Profile) -> String {
    const ROW: f64 = 22.0;
    let types = &profile.types[..profile.types.len().min(MOST_BARS)];
    let devices = types.iter().map(|one| &one.device).unique().collect_vec();
    let title = "Time in ms, by type of operator";
    let mut svg = Svg::default();
    svg.text((MARGIN, 20.0), "bold", title);
    let names = types.iter().map(|one| clipped(&one.operator, 40)).collect_vec();
    let start = MARGIN
        + 8.0
        + CHARACTER * names.iter().map(|name| name.chars().count()).max().unwrap_or(0) as f64;
    let top = 48.0;
    let bottom = top + 10.0 + ROW * types.len() as f64;
    let axis = Axis::linear(types.first().map_or(0.0, |one| one.ms), [start, WIDTH - 150.0]);
    axis.draw_across(&mut svg, top, bottom);
    for (row, (one, name)) in types.iter().zip(&names).enumerate() {
        let y = top + 10.0 + ROW * (row as f64 + 0.5);
        let device = devices.iter().position(|device| **device == one.device).unwrap_or(0);
        svg.text((start - 8.0, y), "end", name);
        svg.stroke(COLOURS[device % COLOURS.len()], 14.0, &[(start, y), (axis.at(one.ms), y)]);
        svg.text(
            (axis.at(one.ms) + 6.0, y),
            "dim",
            &format!("{} on {}", text::number(one.ms), clipped(&one.device, 12)),
        );
    }
    svg.finish(title, (WIDTH, bottom + 12.0))
}
