//! The tables of `infer`.

use itertools::Itertools;

use super::metrics::FPS;
use super::output::inference::Inference;
use crate::report::{MeasuredCell, Report};
use crate::table::cells::{by_cell, by_label, by_output, with_distinct_outputs};
use crate::table::{Role, Table};
use crate::text;
use crate::value::Metric;

fn inference(cell: &MeasuredCell) -> Option<&Inference> {
    cell.output.get().ok()
}

pub fn latency(report: &Report) -> Option<Table> {
    let cells = report.measured();
    let has_batches =
        cells.iter().any(|cell| inference(cell).is_some_and(|own| own.batch.is_some()));
    by_cell("Latency", &cells)
        .mean_ms()
        .figure("95 % interval", |cell| cell.latency_ms.ci95.map(text::interval))
        .minor()
        .number("Median ms", |cell| Some(cell.latency_ms.median))
        .minor()
        .number("p95 ms", |cell| Some(cell.latency_ms.p95))
        .metric(if has_batches { "Calls/s" } else { "FPS" }, FPS)
        .number("Items/s", |cell| cell.metric(Metric::ITEMS_PER_S).filter(|_| has_batches))
        .memory_and_speedup(report)
        .finish()
}

pub fn outputs(report: &Report) -> Option<Table> {
    by_output("Outputs", Role::Outputs, &with_distinct_outputs(&report.measured()))
        .count("Items", |cell| Some(inference(cell)?.item_count()).filter(|&count| count > 0))
        .text("First item", |cell| Some(inference(cell)?.items.first()?.name.clone()))
        .text("Tensors", |cell| inference(cell).and_then(first_tensors))
        .text("Top classes", |cell| inference(cell).and_then(top_classes))
        .text("Text", |cell| Some(text::clipped(inference(cell)?.text.as_ref()?, 80)))
        .text("Objects", |cell| inference(cell).and_then(best_objects))
        .finish()
}

/// How each model's pictures or texts were prepared.
pub fn conventions(report: &Report) -> Option<Table> {
    let cells = report.measured();
    let handled =
        cells.iter().filter_map(|cell| Some((*cell, inference(cell)?.conventions.as_ref()?)));
    let rows = handled.unique_by(|(cell, _)| cell.label.id_without_threads()).collect_vec();
    by_label("Conventions", Role::Detail, &rows, |(cell, _)| &cell.label)
        .text("Follows", |(_, own)| Some(own.source.clone().unwrap_or("only the spec".into())))
        .text("Steps", |(_, own)| Some(own.steps.join("; ")))
        .finish()
}

/// The objects in each detector's first item.
pub fn objects(report: &Report) -> Option<Table> {
    const LISTED: usize = 10;
    let mut rows = Vec::new();
    for cell in with_distinct_outputs(&report.measured()) {
        let detections = inference(cell).and_then(|output| output.detections.as_ref());
        rows.extend(detections.into_iter().flatten().take(LISTED).map(|one| (cell, one)));
    }
    by_label("Objects", Role::Detail, &rows, |(cell, _)| &cell.label)
        .text("Class", |(_, one)| Some(one.class_name()))
        .number("Score", |(_, one)| Some(one.score.0))
        .figure("Left, top, right, bottom", |(_, one)| {
            Some(one.corners().map(text::number).join(", "))
        })
        .note(
            "These are the ten best of the first item. The JSON report has the best of every item.",
        )
        .finish()
}

fn best_objects(output: &Inference) -> Option<String> {
    let detections = output.detections.as_ref()?;
    let mut best = detections
        .iter()
        .take(3)
        .map(|one| format!("{} ({})", one.class_name(), text::number(one.score.0)));
    Some(match detections.len() {
        0 => "none".into(),
        // The report has only the best, and not their number.
        _ if output.all_detections.is_some() => format!("{}, and more", best.join(", ")),
        1..=3 => best.join(", "),
        all => format!("{}, and {} more", best.join(", "), all - 3),
    })
}

/// Those that a detector's objects were read from say no more than the objects do.
fn first_tensors(output: &Inference) -> Option<String> {
    const LISTED: usize = 4;
    let tensors = output.tensors.iter().filter(|own| !output.detection_outputs.contains(&own.name));
    let mut forms =
        tensors.map(|own| format!("{}: {} {:?}", own.name, own.dtype, own.shape)).collect_vec();
    if forms.len() > LISTED {
        let more = forms.drain(LISTED..).count();
        forms.push(format!("and {more} more"));
    }
    (!forms.is_empty()).then(|| forms.join("; "))
}

fn top_classes(output: &Inference) -> Option<String> {
    let mut classes = output.top.iter().map(|class| {
        let name = class.label.clone().unwrap_or_else(|| format!("class {}", class.index));
        format!("{name} ({})", text::number(class.score.0))
    });
    (!output.top.is_empty()).then(|| classes.join(", "))
}
