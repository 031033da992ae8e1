//! The tables of `generate`.

use itertools::Itertools;

use super::accuracy::graded::Graded;
use super::answers::Answers;
use super::metrics::{DECODE, FIRST_TOKEN, PREFILL, TOKENS_PER_S};
use super::served::transcript::Transcript;
use crate::report::{MeasuredCell, Report};
use crate::table::cells::{by_cell, by_output, with_distinct_outputs};
use crate::table::overall::{SummaryRow, SummaryTable};
use crate::table::{Role, Table};
use crate::value::Metric;

pub fn generation(report: &Report) -> Option<Table> {
    let mut cells = report.measured();
    cells.retain(|cell| cell.load().is_none());
    let lengths = cells.iter().map(|cell| (&cell.label.input, new_tokens(cell))).unique();
    let lengths_differ = !lengths.map(|(input, _)| input).all_unique();
    by_cell("Generation", &cells)
        .mean_ms()
        .minor()
        .number("Min ms", |cell| Some(cell.latency_ms.min))
        .minor()
        .number("Max ms", |cell| Some(cell.latency_ms.max))
        .minor()
        .count("Tokens", |cell| new_tokens(cell))
        .minor()
        .metric("Tokens/s", TOKENS_PER_S)
        .metric("First token ms", FIRST_TOKEN)
        .metric("Prefill tokens/s", PREFILL)
        .minor()
        .metric("Decode tokens/s", DECODE)
        .metric("Load ms", Metric::LOAD)
        .minor()
        .note_if(
            lengths_differ,
            "The cells generated different numbers of tokens, \
             so they are compared by rate, not by latency.",
        )
        .memory_and_speedup(report)
        .finish()
}

pub fn add_summary_columns<'a, 'b>(table: SummaryTable<'a, 'b>) -> SummaryTable<'a, 'b> {
    table
        .count("Tokens", all_new_tokens)
        .minor()
        .number("Tokens/s", overall_rate)
        .number("First token ms", |row| row.mean(FIRST_TOKEN))
        .minor()
        .number("Decode tokens/s", |row| row.mean(DECODE))
        .minor()
}

/// What became of the written answers to each input's questions.
pub fn graded(report: &Report) -> Option<Table> {
    fn graded(cell: &MeasuredCell) -> Option<&Graded> {
        let graded = cell.output.get::<Answers>().ok()?.graded();
        graded.filter(|graded| graded.cut_off.or(graded.unmatched).is_some())
    }
    let mut cells = with_distinct_outputs(&report.measured());
    cells.retain(|cell| graded(cell).is_some());
    by_output("Written answers", Role::Detail, &cells)
        .count("Questions", |cell| Some(graded(cell)?.questions))
        .count("Cut off", |cell| graded(cell)?.cut_off)
        .count("Nothing matched", |cell| graded(cell)?.unmatched)
        .finish()
}

pub fn texts(report: &Report) -> Option<Table> {
    by_output("Generated text", Role::Detail, &with_distinct_outputs(&report.measured()))
        .count("Prompts", |cell| Some(transcripts(cell).len()).filter(|&count| count > 1))
        .count("Prompt tokens", |cell| transcripts(cell).iter().map(|own| own.prompt_tokens).sum())
        .text("Repetition penalty", |cell| {
            Some(cell.output.get::<Answers>().ok()?.penalty()?.to_string())
        })
        .text("Text", |cell| Some(beginning(&transcripts(cell).first()?.text_and_calls())))
        .finish()
}

fn new_tokens(cell: &MeasuredCell) -> Option<usize> {
    Some(transcripts(cell).iter().map(|own| own.new_tokens).sum()).filter(|&tokens| tokens > 0)
}

fn transcripts(cell: &MeasuredCell) -> Vec<Transcript> {
    cell.output.get().map(Answers::transcripts).unwrap_or_default()
}

fn all_new_tokens(row: &SummaryRow) -> Option<usize> {
    row.cells.iter().map(|cell| new_tokens(cell)).sum()
}

fn overall_rate(row: &SummaryRow) -> Option<f64> {
    // A server's requests overlap, so their latencies do not add up.
    if row.cells.iter().any(|cell| cell.load().is_some()) {
        return row.mean(TOKENS_PER_S);
    }
    let total_ms: f64 = row.cells.iter().map(|cell| cell.latency_ms.mean).sum();
    Some(1e3 * all_new_tokens(row)? as f64 / total_ms)
}

fn beginning(text: &str) -> String {
    const SHOWN: usize = 300;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
