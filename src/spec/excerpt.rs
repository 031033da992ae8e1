//! Shows a place in a spec's text.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use itertools::Itertools;

use crate::console::secrets;

/// Where a byte of a text is, counting lines and characters from 1.
pub struct Position {
    pub line: usize,
    pub column: usize,
    /// The offset at which its line starts.
    line_start: usize,
}

impl Position {
    pub fn of(text: &str, offset: usize) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self {
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
            line_start,
        }
    }
}

/// The line on which `span` starts, with its number, and marks under the span.
pub fn underlined(text: &str, span: Range<usize>) -> String {
    /// Every excerpt's numbers take this many columns, so that several errors line up.
    const NUMBER_WIDTH: usize = 4;

    let position = Position::of(text, span.start);
    // A long line is cut, after which a secret in it could not be found.
    let line = &secrets::masked(text[position.line_start..].lines().next().unwrap_or(""));
    let [start, end] = [span.start, span.end]
        .map(|offset| line.floor_char_boundary(offset.saturating_sub(position.line_start)));
    let snippet = Snippet::source(line)
        .line_start(position.line)
        .annotation(AnnotationKind::Primary.span(start..end));
    let rendered = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
    let indent = " ".repeat(NUMBER_WIDTH.saturating_sub(position.line.to_string().len()));
    rendered.lines().filter(|row| row.trim() != "|").map(|row| format!("{indent}{row}")).join("\n")
}
