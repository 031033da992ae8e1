//! Which tables a report has, and what is in each. The first is the one that answers the question.

use std::collections::{BTreeSet, HashMap};

use indexmap::{IndexMap, IndexSet};

use super::format::{self, number};
use super::table::{Builder, Table};
use crate::report::{Cell, Comparison, Report, Status, Summary, speedup};
use crate::spec::TaskName;
use crate::stats;
use crate::value::{Generation, Label, Output, axis_text};

pub fn tables(report: &Report) -> Vec<Table> {
    let cells: Vec<&Cell> = report.cells.iter().filter(|cell| cell.status == Status::Ok).collect();
    let (speed, outputs) = match report.task {
        TaskName::Infer => (vec![latency(report, &cells)], classes(&cells)),
        TaskName::Generate => (vec![generation(report, &cells)], texts(&cells)),
        TaskName::Tokenize => (vec![pivot(report), rates(report, &cells)], corpora(&cells)),
    };
    let speed =
        speed.into_iter().chain([summary(report), pinned(report)]).filter(|_| !report.verify);
    speed.chain([outputs]).flatten().collect()
}

/// Starts a table with the columns that tell its cells apart.
fn by_cell<'a, 'b>(title: &str, cells: &'a [&'b Cell]) -> Builder<'a, &'b Cell> {
    let inputs: IndexSet<&str> = cells.iter().map(|cell| cell.label.input.as_str()).collect();
    let axes: IndexSet<&String> =
        cells.iter().flat_map(|cell| cell.label.free_axes().map(|(name, _)| name)).collect();
    let table = Builder::new(title, cells)
        .text("Model", |cell| Some(cell.label.model.clone()))
        .text("Input", |cell| (inputs.len() > 1).then(|| cell.label.input.clone()));
    axes.into_iter().fold(table, |table, axis| {
        table.column(axis, true, |cell| cell.label.axes.get(axis).map(axis_text))
    })
}

fn with_threads<'a, 'b>(table: Builder<'a, &'b Cell>, cells: &[&Cell]) -> Builder<'a, &'b Cell> {
    let marked = cells.iter().any(|cell| cell.oversubscribed);
    table.column("Threads", true, |cell| Some(threads(cell))).note(if marked {
        "† More threads than usable cores."
    } else {
        ""
    })
}

fn threads(cell: &Cell) -> String {
    format!("{}{}", cell.label.threads(), if cell.oversubscribed { " †" } else { "" })
}

/// Ends a table with the columns that every task has.
fn with_cost<'a, 'b>(table: Builder<'a, &'b Cell>, report: &Report) -> Builder<'a, &'b Cell> {
    // Of several comparisons, the least flattering: that with the baseline's fastest cell.
    let least = |comparisons: &[Comparison]| {
        let mut least: HashMap<String, Comparison> = HashMap::new();
        for comparison in comparisons {
            if least.get(&comparison.cell).is_none_or(|kept| comparison.speedup < kept.speedup) {
                least.insert(comparison.cell.clone(), comparison.clone());
            }
        }
        least
    };
    let (speedups, scaling) = (least(&report.comparisons), least(&report.scaling));
    let shown = |found: &Comparison| format::speedup(found.speedup, found.ci95);
    let table = table
        .column("Memory MiB", true, |cell| cell.metric("peak_rss_bytes").map(format::mebibytes))
        .column("Device MiB", true, |cell| cell.metric("peak_device_bytes").map(format::mebibytes));
    if speedups.is_empty() {
        let note = if scaling.is_empty() {
            ""
        } else {
            "Speed-up is over the same model on its fewest threads, with the 95 % interval."
        };
        return table
            .column("Speed-up", true, |cell| scaling.get(&cell.label.id).map(shown))
            .note(note);
    }
    let baseline = |cell: &Cell| (cell.label.model == report.baseline).then(|| "baseline".into());
    table
        .column("Speed-up", true, |cell| speedups.get(&cell.label.id).map(shown).or(baseline(cell)))
        .note(&format!("Speed-up is over {} on the same threads (for a pinned model, its fastest), with the 95 % interval.", report.baseline))
}

fn latency(report: &Report, cells: &[&Cell]) -> Option<Table> {
    let table = with_threads(by_cell("Latency", cells), cells)
        .number("Mean ms", |cell| Some(cell.latency_ms.as_ref()?.mean))
        .column("95 % interval", true, |cell| cell.latency_ms.as_ref()?.ci95.map(format::interval))
        .number("Median ms", |cell| Some(cell.latency_ms.as_ref()?.median))
        .number("p95 ms", |cell| Some(cell.latency_ms.as_ref()?.p95))
        .number("FPS", |cell| cell.metric("fps"));
    with_cost(table, report).finish()
}

/// One cell for each distinct output: thread counts that agree are not repeated.
fn distinct<'a>(cells: &[&'a Cell]) -> Vec<&'a Cell> {
    let mut kept: IndexMap<String, Vec<&Cell>> = IndexMap::new();
    for &cell in cells {
        let same_work = kept.entry(cell.label.id_without_threads()).or_default();
        if same_work.iter().all(|other| other.output != cell.output) {
            same_work.push(cell);
        }
    }
    kept.into_values().flatten().collect()
}

fn by_output<'a, 'b>(title: &str, distinct: &'a [&'b Cell]) -> Builder<'a, &'b Cell> {
    let works: IndexSet<String> =
        distinct.iter().map(|cell| cell.label.id_without_threads()).collect();
    by_cell(title, distinct).column("Threads", true, |cell| {
        (works.len() < distinct.len()).then(|| cell.label.threads().to_string())
    })
}

fn classes(cells: &[&Cell]) -> Option<Table> {
    let inference = |cell: &Cell| match &cell.output {
        Some(Output::Infer(inference)) => Some(inference.clone()),
        _ => None,
    };
    by_output("Outputs", &distinct(cells))
        .column("Items", true, |cell| {
            Some(inference(cell)?.items.len())
                .filter(|&count| count > 0)
                .map(|count| count.to_string())
        })
        .text("First item", |cell| Some(inference(cell)?.items.first()?.name.clone()))
        .text("Tensors", |cell| {
            let tensors = inference(cell)?
                .tensors
                .into_iter()
                .map(|tensor| format!("{}: {} {:?}", tensor.name, tensor.dtype, tensor.shape));
            Some(tensors.take(8).collect::<Vec<_>>().join("; "))
        })
        .text("Top classes", |cell| {
            let classes = inference(cell)?.top.into_iter().map(|class| {
                format!(
                    "{} ({})",
                    class.label.unwrap_or_else(|| format!("class {}", class.index)),
                    number(class.score.0)
                )
            });
            Some(classes.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
        })
        .finish()
}

fn summary(report: &Report) -> Option<Table> {
    let measured = report.cells.iter().filter(|cell| cell.status == Status::Ok).count();
    let rows = speedup::rows(&report.cells);
    let cells: HashMap<String, &Vec<&Cell>> = rows
        .iter()
        .map(|row| (format!("{:?}", (&row[0].label.model, &row[0].label.axes)), row))
        .collect();
    let each = |row: &Summary, figure: &dyn Fn(&Cell) -> Option<f64>| -> Option<Vec<f64>> {
        cells
            .get(&format!("{:?}", (&row.model, &row.axes)))?
            .iter()
            .map(|cell| figure(cell))
            .collect()
    };
    let mean =
        |row: &Summary, metric: &str| Some(stats::mean(&each(row, &|cell| cell.metric(metric))?));
    let tokens = |row: &Summary| {
        Some(
            each(row, &|cell| Some(generated(cell)?.generated_tokens.len() as f64))?
                .iter()
                .sum::<f64>(),
        )
    };
    Builder::new("Over all inputs", &report.summary)
        .text("Model", |row| Some(row.model.clone()))
        .text("Axes", |row| Some(format::axes(&row.axes)))
        .number("Mean ms", |row| Some(row.latency_ms.mean))
        .number("Min ms", |row| Some(row.latency_ms.min))
        .number("Max ms", |row| Some(row.latency_ms.max))
        .column("Tokens", true, |row| Some(tokens(row)?.to_string()))
        .number("Tokens/s", |row| Some(1e3 * tokens(row)? / each(row, &|cell| Some(cell.latency_ms.as_ref()?.mean))?.iter().sum::<f64>()))
        .number("First token ms", |row| mean(row, "ttft_ms"))
        .number("Decode tokens/s", |row| mean(row, "decode_tokens_per_s"))
        .number("Load ms", |row| mean(row, "load_ms"))
        .column("Memory MiB", true, |row| each(row, &|cell| cell.metric("peak_rss_bytes"))?.into_iter().reduce(f64::max).map(format::mebibytes))
        .column("Speed-up", true, |row| match row.model == report.baseline {
            true => Some("baseline".into()),
            false => Some(format::speedup(row.speedup?, row.ci95)),
        })
        .column("Improvement", true, |row| row.improvement_percent.filter(|_| row.model != report.baseline).map(|percent| format!("{percent:.1} %")))
        .note("Speed-up is the geometric mean over inputs. Improvement is the share of the baseline's time saved on the same work.")
        .finish()
        .filter(|_| report.summary.len() < measured)
}

/// A pinned model meets each of the baseline's thread counts.
fn pinned(report: &Report) -> Option<Table> {
    let labels: HashMap<&str, &Label> =
        report.cells.iter().map(|cell| (cell.label.id.as_str(), &cell.label)).collect();
    let is_pinned = |comparison: &&Comparison| {
        labels.get(comparison.cell.as_str()).is_some_and(|label| label.pinned)
    };
    let comparisons: Vec<&Comparison> = report.comparisons.iter().filter(is_pinned).collect();
    let cells: IndexSet<&str> =
        comparisons.iter().map(|comparison| comparison.cell.as_str()).collect();
    Builder::new("Pinned models", &comparisons)
        .text("Cell", |row| Some(row.cell.clone()))
        .text("Against", |row| Some(row.baseline.clone()))
        .column("Speed-up", true, |row| Some(format::speedup(row.speedup, row.ci95)))
        .finish()
        .filter(|_| cells.len() < comparisons.len())
}

/// Tokenizers down, threads across.
fn pivot(report: &Report) -> Option<Table> {
    let mut series: IndexMap<String, Vec<&Cell>> = IndexMap::new();
    report
        .cells
        .iter()
        .for_each(|cell| series.entry(cell.label.id_without_threads()).or_default().push(cell));
    let firsts: Vec<&Cell> = series
        .values()
        .map(|cells| {
            cells.iter().copied().find(|cell| cell.status == Status::Ok).unwrap_or(cells[0])
        })
        .collect();
    let table = by_cell("Throughput in MB/s", &firsts).text("Runs on", |cell| {
        let versions = cell.runtime.versions.iter().filter(|(name, _)| *name != "python");
        Some(
            versions
                .map(|(name, version)| format!("{name} {version}"))
                .collect::<Vec<_>>()
                .join(", "),
        )
    });
    let counts: BTreeSet<usize> = report.cells.iter().map(|cell| cell.label.threads()).collect();
    let table = counts.into_iter().fold(table, |table, threads| {
        table.column(&format::count(threads, "thread"), true, |first| {
            let cell = series[&first.label.id_without_threads()]
                .iter()
                .find(|cell| cell.label.threads() == threads)?;
            Some(
                cell.metric("mb_per_s").map_or("N/A".into(), number)
                    + if cell.oversubscribed { " †" } else { "" },
            )
        })
    });
    let any = |test: fn(&Cell) -> bool, note| if report.cells.iter().any(test) { note } else { "" };
    table
        .note(any(|cell| cell.oversubscribed, "† More threads than usable cores."))
        .note(any(
            |cell| cell.status != Status::Ok,
            "N/A: the cell failed or was skipped, for the reason given below.",
        ))
        .finish()
}

fn rates(report: &Report, cells: &[&Cell]) -> Option<Table> {
    let threads: HashMap<&str, usize> =
        cells.iter().map(|cell| (cell.label.id.as_str(), cell.label.threads())).collect();
    let efficiency = report.scaling.iter().filter_map(|scaled| {
        let ideal = *threads.get(scaled.cell.as_str())? as f64
            / *threads.get(scaled.baseline.as_str())? as f64;
        Some((scaled.cell.as_str(), format!("{:.0} %", 100.0 * scaled.speedup / ideal)))
    });
    let efficiency: HashMap<&str, String> = efficiency.collect();
    let table = with_threads(by_cell("Rates", cells), cells)
        .number("MB/s", |cell| cell.metric("mb_per_s"))
        .number("First pass", |cell| cell.metric("first_pass_mb_per_s"))
        .number("Texts/s", |cell| cell.metric("texts_per_s"))
        .number("Tokens/s", |cell| cell.metric("tokens_per_s"))
        .number("Bytes/token", |cell| cell.metric("bytes_per_token"))
        .column("Efficiency", true, |cell| efficiency.get(cell.label.id.as_str()).cloned())
        .note("First pass is the MB/s of each process's first call.");
    with_cost(table, report).finish()
}

fn corpora(cells: &[&Cell]) -> Option<Table> {
    let encoded = |cell: &Cell| match &cell.output {
        Some(Output::Tokenize(encoded)) => Some(encoded.clone()),
        _ => None,
    };
    by_output("Outputs", &distinct(cells))
        .column("Documents", true, |cell| Some(encoded(cell)?.documents.to_string()))
        .column("Null or empty", true, |cell| Some(encoded(cell)?.skipped.to_string()))
        .column("Corpus MB", true, |cell| Some(format::mebibytes(encoded(cell)?.bytes as f64)))
        .number("Mean bytes", |cell| {
            encoded(cell).map(|encoded| encoded.bytes as f64 / encoded.documents as f64)
        })
        .column("Tokens", true, |cell| Some(encoded(cell)?.tokens.to_string()))
        .finish()
}

fn generated(cell: &Cell) -> Option<&Generation> {
    match &cell.output {
        Some(Output::Generate(generation)) => Some(generation),
        _ => None,
    }
}

fn generation(report: &Report, cells: &[&Cell]) -> Option<Table> {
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

fn texts(cells: &[&Cell]) -> Option<Table> {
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
