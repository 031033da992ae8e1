//! The few shapes that charts are made of, and their axes. Start at [`Svg`].

use crate::text::{self, xml};

/// Mid-tones, which stand out on white and on black; the first four also suit colour-blind readers.
pub const COLOURS: [&str; 8] =
    ["#3987e5", "#e8762c", "#1aa584", "#c96fb0", "#b8a21c", "#8d7ae6", "#e2555a", "#8b949e"];

/// A chart paints its own background: a page's theme need not be that of the browser.
const STYLE: &str = "\
.chart{--ink:#1f2328;--dim:#59636e;--grid:#d8dee4;--paper:#fff;font:12px system-ui,sans-serif}\
@media(prefers-color-scheme:dark){.chart{--ink:#e6edf3;--dim:#9ba5b0;--grid:#30363d;--paper:#0d1117}}\
.chart text{fill:var(--ink,#1f2328)}.chart .dim{fill:var(--dim,#59636e)}.chart .bold{font-weight:600}\
.chart .end{text-anchor:end}.chart .middle{text-anchor:middle}.chart .paper{fill:var(--paper,#fff)}\
.chart .grid{stroke:var(--grid,#d8dee4)}.chart .ink{stroke:var(--ink,#1f2328);stroke-width:1.5}";

/// A chart is no wider than a pull request's comment.
pub const WIDTH: f64 = 768.0;
pub const MARGIN: f64 = 16.0;

/// About the widest that a character of a label is, on average.
pub const CHARACTER: f64 = 7.2;

pub type Point = (f64, f64);

#[derive(Default)]
pub struct Svg(String);

impl Svg {
    pub fn text(&mut self, (x, y): Point, class: &str, text: &str) {
        self.0 += &format!(
            "<text x=\"{x:.1}\" y=\"{:.1}\" class=\"{class}\">{}</text>\n",
            y + 4.0,
            xml(&text.replace('\n', " "))
        );
    }

    /// Lines in the colour of the class `grid` or `ink`.
    pub fn lines(&mut self, class: &str, lines: &[[Point; 2]]) {
        self.0 += &format!(
            "<path class=\"{class}\" d=\"{}\"/>\n",
            lines.iter().map(|line| path(line)).collect::<String>()
        );
    }

    pub fn stroke(&mut self, colour: &str, width: f64, points: &[Point]) {
        self.0 += &format!(
            "<path fill=\"none\" stroke=\"{colour}\" stroke-width=\"{width}\" stroke-linejoin=\"round\" d=\"{}\"/>\n",
            path(points)
        );
    }

    /// An interval between two heights.
    pub fn upright_whisker(&mut self, colour: &str, x: f64, [low, high]: [f64; 2]) {
        let [left, right] = [x - 4.0, x + 4.0];
        let points = [(left, low), (right, low), (x, low), (x, high), (left, high), (right, high)];
        self.stroke(colour, 1.2, &points);
    }

    pub fn fill(&mut self, colour: &str, points: &[Point]) {
        self.0 += &format!("<path fill=\"{colour}\" d=\"{}z\"/>\n", path(points));
    }

    pub fn dot(&mut self, colour: &str, (x, y): Point) {
        self.0 += &format!("<circle fill=\"{colour}\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3.5\"/>\n");
    }

    /// Marks a dot as the one that matters.
    pub fn ring(&mut self, (x, y): Point) {
        self.0 +=
            &format!("<circle class=\"ink\" fill=\"none\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"8\"/>\n");
    }

    pub fn finish(self, title: &str, (width, height): Point) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"chart\" role=\"img\" width=\"{width:.0}\" height=\"{height:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\">\n\
             <title>{}</title>\n<style>{STYLE}</style>\n<rect class=\"paper\" width=\"100%\" height=\"100%\" rx=\"6\"/>\n{}</svg>\n",
            xml(title),
            self.0
        )
    }
}

fn path(points: &[Point]) -> String {
    points
        .iter()
        .enumerate()
        .map(|(at, (x, y))| format!("{}{x:.1} {y:.1}", if at == 0 { 'M' } else { ' ' }))
        .collect()
}

/// Values to positions, with round values to mark.
pub struct Axis {
    values: [f64; 2],
    positions: [f64; 2],
    logarithmic: bool,
    pub ticks: Vec<f64>,
}

impl Axis {
    /// From zero, so that lengths can be compared.
    pub fn linear(most: f64, positions: [f64; 2]) -> Self {
        Self::spanning(0.0, most.clamp(1e-12, 1e300), positions)
    }

    /// From the round value below `least` to the one above `most`.
    pub fn spanning(least: f64, most: f64, positions: [f64; 2]) -> Self {
        let span = (most - least).max(1e-3 * most.abs()).max(1e-12);
        let unit = 10_f64.powf((span / 5.0).log10().floor());
        let steps = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * unit);
        let step = steps.into_iter().find(|step| span / step <= 5.0).unwrap_or(span);
        let first = (least / step).floor() as i64;
        let last = ((most / step).ceil() as i64).max(first.saturating_add(1));
        let ticks: Vec<f64> = (first..=last).map(|index| index as f64 * step).collect();
        Self { values: [ticks[0], ticks[ticks.len() - 1]], positions, logarithmic: false, ticks }
    }

    /// With a tick at each of some sorted values. Values that double get a logarithmic scale.
    pub fn through(ticks: Vec<f64>, positions: [f64; 2]) -> Self {
        let [least, most] = [ticks[0], ticks[ticks.len() - 1]];
        let logarithmic = least > 0.0 && most / least >= 4.0;
        let mut values = [least, most].map(|end| if logarithmic { end.ln() } else { end });
        if least == most {
            values = [least - 1.0, most + 1.0];
        }
        Self { values, positions, logarithmic, ticks }
    }

    pub fn logarithmic(least: f64, most: f64, positions: [f64; 2]) -> Self {
        let (least, most) = (least / 1.15, most * 1.15);
        let factors: &[f64] = match most / least {
            ..4.0 => &[1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0],
            ..1e3 => &[1.0, 2.0, 5.0],
            _ => &[1.0],
        };
        let ticks = (-10..11)
            .flat_map(|power| factors.iter().map(move |factor| factor * 10_f64.powi(power)));
        Self {
            values: [least.ln(), most.ln()],
            positions,
            logarithmic: true,
            ticks: ticks.filter(|tick| (least..=most).contains(tick)).collect(),
        }
    }

    pub fn at(&self, value: f64) -> f64 {
        let ([least, most], [from, to]) = (self.values, self.positions);
        let share = (if self.logarithmic { value.ln() } else { value } - least) / (most - least);
        from + (to - from) * share.clamp(0.0, 1.0)
    }

    /// Upright grid lines, with their values on top.
    pub fn draw_across(&self, svg: &mut Svg, top: f64, bottom: f64) {
        self.draw_upright_lines(svg, [top + 8.0, bottom], top);
    }

    /// Upright grid lines, with their values below.
    pub fn draw_below(&self, svg: &mut Svg, top: f64, bottom: f64) {
        self.draw_upright_lines(svg, [top, bottom], bottom + 12.0);
    }

    fn draw_upright_lines(&self, svg: &mut Svg, ends: [f64; 2], text_y: f64) {
        let lines = self.ticks.iter().map(|&tick| ends.map(|y| (self.at(tick), y)));
        svg.lines("grid", &lines.collect::<Vec<_>>());
        for &tick in &self.ticks {
            svg.text((self.at(tick), text_y), "dim middle", &tick_text(tick));
        }
    }

    /// Level grid lines, with their values on the left.
    pub fn draw_upright(&self, svg: &mut Svg, left: f64, right: f64) {
        let lines = self.ticks.iter().map(|&tick| [left, right].map(|x| (x, self.at(tick))));
        svg.lines("grid", &lines.collect::<Vec<_>>());
        for &tick in &self.ticks {
            svg.text((left - 6.0, self.at(tick)), "dim end", &tick_text(tick));
        }
    }
}

fn tick_text(value: f64) -> String {
    let (scaled, unit) = match value {
        1e6..1e12 => (value / 1e6, "M"),
        1e4..1e6 => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{unit}", text::short(scaled))
}
