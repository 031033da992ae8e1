//! The tables of `generate`.

use indexmap::IndexSet;

use super::{by_cell, by_output, distinct, with_cost, with_threads};
use crate::render::table::Table;
use crate::report::{Cell, Report};
use crate::value::{Generation, Output};

pub fn generated(cell: &Cell) -> Option<&Generation> {
    match &cell.output {
        Some(Output::Generate(generation)) => Some(generation),
        _ => None,
    }
}

pub fn generation(report: &Report, cells: &[&Cell]) -> Option<Table> {
    let length = |cell: &Cell| generated(cell).map(|generation| generation.generated_tokens.len());
    let inputs: IndexSet<&str> = cells.iter().map(|cell| cell.label.input.as_str()).collect();
    let lengths: IndexSet<_> = cells.iter().map(|cell| (&cell.label.input, length(cell))).collect();
    let table = with_threads(by_cell("Generation", cells), cells)
        .number("Mean ms", |cell| Some(cell.latency_ms.as_ref()?.mean))
        .number("Min ms", |cell| Some(cell.latency_ms.as_ref()?.min))
        .number("Max ms", |cell| Some(cell.latency_ms.as_ref()?.max))
        .column("Tokens", true, |cell| Some(length(cell)?.to_string()))
        .number("Tokens/s", |cell| cell.metric("tokens_per_s"))
        .number("First token ms", |cell| cell.metric("ttft_ms"))
        .number("Decode tokens/s", |cell| cell.metric("decode_tokens_per_s"))
        .number("Load ms", |cell| cell.metric("load_ms"))
        .note(if lengths.len() > inputs.len() { "The cells generated different numbers of tokens, so they are compared by rate, not by latency." } else { "" });
    with_cost(table, report).finish()
}

pub fn texts(cells: &[&Cell]) -> Option<Table> {
    const SHOWN: usize = 300;
    by_output("Generated text", &distinct(cells))
        .column("Prompt tokens", true, |cell| {
            Some(generated(cell)?.prompt_tokens.len().to_string())
        })
        .text("Text", |cell| {
            let text = &generated(cell)?.generated_text;
            Some(text.chars().take(SHOWN).chain(text.chars().nth(SHOWN).map(|_| '…')).collect())
        })
        .finish()
}
