//! Throughput with its 95 % interval: curves along an axis of numbers where the spec has one, and
//! otherwise bars. Start at [`chart`].

use indexmap::IndexMap;
use itertools::Itertools;

use super::svg::{Axis, CHARACTER, COLOURS, MARGIN, Point, Svg, WIDTH};
use super::{Cells, Figure};
use crate::report::MeasuredCell;
use crate::text::{self, clipped};

/// `figures` are the cells' rates, which the title calls `name`.
pub fn chart(cells: &Cells, figures: &[Figure], name: &str, unit: &str) -> String {
    let along = curve_axis(cells);
    let mut panels: IndexMap<String, Vec<&Figure>> = IndexMap::new();
    for figure in figures {
        panels.entry(panel_name(figure.cell, along, cells)).or_default().push(figure);
    }
    let by_axis = along.map(|axis| format!(" by {axis}")).unwrap_or_default();
    let title = format!("{name} in {unit}{by_axis}, with 95 % intervals");

    let mut svg = Svg::default();
    svg.text((MARGIN, 20.0), "bold", &title);
    let columns = panels.len().clamp(1, if along.is_some() { 3 } else { 2 });
    let width = (WIDTH - MARGIN) / columns as f64;
    let mut top = if along.is_some() { cells.draw_legend(&mut svg) } else { 48.0 };
    for row in panels.iter().collect_vec().chunks(columns) {
        let mut bottom = top;
        for (column, (name, own)) in row.iter().enumerate() {
            let left = MARGIN + column as f64 * width;
            svg.text((left, top), "", &clipped(name, (width / CHARACTER) as usize - 2));
            // The panels of one input share a scale.
            let of_input =
                figures.iter().filter(|one| one.cell.label.input == own[0].cell.label.input);
            let most = of_input.map(Figure::reach).fold(0.0, f64::max);
            let panel = Panel { figures: own, corner: (left, top + 20.0), width, most };
            bottom = bottom.max(match along {
                Some(axis) => panel.draw_curves(&mut svg, axis),
                None => panel.draw_bars(&mut svg, cells.have_thread_counts()),
            });
        }
        top = bottom + 28.0;
    }
    svg.finish(&title, (WIDTH, top - 16.0))
}

/// The first axis on which every cell has a number, and not all the same one. `threads` comes last.
fn curve_axis<'a>(cells: &Cells<'a>) -> Option<&'a str> {
    let first = &cells.all.first()?.label;
    let mut names = first.free_axes().map(|(name, _)| name.as_str()).chain(["threads"]);
    let found = names.find(|name| {
        let values = cells.all.iter().map(|cell| value_on(cell, name)).collect_vec();
        values.iter().all(Option::is_some) && !values.iter().all_equal()
    });
    found.filter(|_| cells.models.len() <= COLOURS.len())
}

fn value_on(cell: &MeasuredCell, axis: &str) -> Option<f64> {
    cell.label.axes.get(axis)?.as_f64()
}

/// The input, and each axis that is not drawn within the panel.
fn panel_name(cell: &MeasuredCell, along: Option<&str>, cells: &Cells) -> String {
    let has_panel_for_threads = along.is_some() && cells.have_thread_counts();
    let axes = cell.label.axes.iter().filter(|(name, _)| {
        Some(name.as_str()) != along && (*name != "threads" || has_panel_for_threads)
    });
    format!("{}, {}", cell.label.input, text::axes(axes)).trim_end_matches(", ").into()
}

struct Panel<'a> {
    figures: &'a [&'a Figure<'a>],
    corner: Point,
    width: f64,
    /// The greatest throughput that its scale must show.
    most: f64,
}

impl Panel<'_> {
    /// Draws a curve for each model, and returns where the panel ends.
    fn draw_curves(&self, svg: &mut Svg, along: &str) -> f64 {
        let (corner, top) = self.corner;
        let left = corner + 44.0;
        let right = corner + self.width - MARGIN;
        let bottom = top + (self.width * 0.6).min(240.0);
        let upright = Axis::linear(self.most, [bottom, top]);
        upright.draw_upright(svg, left, right);

        let value = |figure: &Figure| value_on(figure.cell, along).unwrap_or(0.0);
        let values = self.figures.iter().map(|figure| value(figure)).sorted_by(f64::total_cmp);
        let across = Axis::through(values.dedup().collect(), [left + 20.0, right - 20.0]);
        let mut last_x = f64::MIN;
        for &tick in &across.ticks {
            let x = across.at(tick);
            let mut there = self.figures.iter().filter(|figure| value(figure) == tick);
            let is_marked = along == "threads" && there.any(|figure| figure.cell.oversubscribed);
            if x - last_x >= 30.0 {
                let mark = if is_marked { " †" } else { "" };
                svg.text((x, bottom + 12.0), "dim middle", &format!("{tick}{mark}"));
                last_x = x;
            }
        }
        svg.text((left.midpoint(right), bottom + 28.0), "dim middle", along);

        let by_model = self.figures.iter().sorted_by_key(|figure| figure.colour).collect_vec();
        for curve in by_model.chunk_by(|one, other| one.colour == other.colour) {
            let mut points = Vec::new();
            for figure in curve {
                let point = (across.at(value(figure)), upright.at(figure.rate));
                points.push(point);
                svg.dot(figure.colour, point);
                if let Some(ends) = figure.ends {
                    svg.upright_whisker(figure.colour, point.0, ends.map(|end| upright.at(end)));
                }
            }
            points.sort_by(|one, other| one.0.total_cmp(&other.0));
            svg.stroke(curve[0].colour, 2.0, &points);
        }
        bottom + 32.0
    }

    /// Draws a bar for each cell, and returns where the panel ends.
    fn draw_bars(&self, svg: &mut Svg, names_threads: bool) -> f64 {
        const ROW: f64 = 22.0;
        let (left, top) = self.corner;
        let names = self.figures.iter().map(|figure| self.bar_name(figure.cell, names_threads));
        let names = names.collect_vec();
        let longest = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let start = left + 8.0 + CHARACTER * longest as f64;
        let bottom = top + 10.0 + ROW * self.figures.len() as f64;
        let axis = Axis::linear(self.most, [start, left + self.width - 76.0]);
        axis.draw_across(svg, top, bottom);
        for (row, (figure, name)) in self.figures.iter().zip(&names).enumerate() {
            let y = top + 10.0 + ROW * (row as f64 + 0.5);
            let [low, high] = figure.ends.unwrap_or([figure.rate; 2]).map(|end| axis.at(end));
            svg.text((start - 8.0, y), "end", name);
            svg.stroke(figure.colour, 14.0, &[(start, y), (axis.at(figure.rate), y)]);
            if figure.ends.is_some() {
                let [low_end, high_end] = [low, high].map(|x| [(x, y - 4.0), (x, y + 4.0)]);
                svg.lines("ink", &[[(low, y), (high, y)], low_end, high_end]);
            }
            svg.text((high + 6.0, y), "dim", &text::number(figure.rate));
        }
        bottom
    }

    fn bar_name(&self, cell: &MeasuredCell, names_threads: bool) -> String {
        let model = clipped(&cell.label.model, (self.width / 3.0 / CHARACTER) as usize);
        if !names_threads {
            return model;
        }
        format!("{model}, {}", text::count(cell.label.threads(), "thread"))
    }
}
