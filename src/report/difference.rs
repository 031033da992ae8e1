//! What differs between two reports, other than their figures. Each function gives [`Change`]s.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::{Cell, Report, Status};
use crate::files;
use crate::value::{Output, axis_text};

pub struct Change {
    pub subject: String,
    /// `None` where that report does not have it.
    pub before: Option<String>,
    pub after: Option<String>,
}

pub fn measured_in_both<'a>(old: &'a Report, new: &'a Report) -> Vec<(&'a Cell, &'a Cell)> {
    let measured =
        |report: &'a Report| report.cells.iter().filter(|cell| cell.status == Status::Ok);
    let known: HashMap<&str, &Cell> =
        measured(old).map(|cell| (cell.label.id.as_str(), cell)).collect();
    measured(new).filter_map(|cell| Some((*known.get(cell.label.id.as_str())?, cell))).collect()
}

/// Of the run, of each cell, and of each check.
pub fn verdicts(old: &Report, new: &Report) -> Vec<Change> {
    between([old, new].map(|report| {
        let cells =
            report.cells.iter().map(|cell| (cell.label.id.clone(), cell.status.to_string()));
        let mut facts: IndexMap<_, _> =
            [("the run".into(), report.verdict.to_string())].into_iter().chain(cells).collect();
        for check in &report.checks {
            let metric = check
                .details
                .get("metric")
                .map_or(String::new(), |metric| format!(" on {}", axis_text(metric)));
            let against =
                check.reference.as_ref().map_or(String::new(), |other| format!(" against {other}"));
            // Two limits can be on one figure of one cell.
            let known: &mut String = facts
                .entry(format!("{}{metric} of {}{against}", check.kind, check.cell))
                .or_default();
            *known = format!("{known} {}", check.verdict).trim().into();
        }
        facts
    }))
}

pub fn outputs(old: &Report, new: &Report) -> Vec<Change> {
    let changed =
        measured_in_both(old, new).into_iter().filter(|(old, new)| old.output != new.output);
    let changes = changed.flat_map(|(old, new)| {
        let parts =
            between([old, new].map(|cell| cell.output.as_ref().map(parts).unwrap_or_default()));
        parts.into_iter().map(|change| Change {
            subject: format!("{}: {}", new.label.id, change.subject),
            ..change
        })
    });
    changes.collect()
}

pub fn assets(old: &Report, new: &Report) -> Vec<Change> {
    between([old, new].map(|report| {
        report
            .assets
            .iter()
            .map(|asset| {
                (asset.path.clone(), format!("{} bytes, sha256 {:.12}", asset.size, asset.sha256))
            })
            .collect()
    }))
}

pub fn spec(old: &Report, new: &Report) -> Vec<Change> {
    fn leaves(key: String, value: &Value, found: &mut IndexMap<String, String>) {
        match value.as_object() {
            Some(table) => {
                table.iter().for_each(|(name, value)| leaves(format!("{key}.{name}"), value, found))
            }
            None => drop(found.insert(key.trim_start_matches('.').into(), axis_text(value))),
        }
    }
    between([old, new].map(|report| {
        let mut found = IndexMap::new();
        leaves(String::new(), &report.spec, &mut found);
        found
    }))
}

pub fn versions(old: &Report, new: &Report) -> Vec<Change> {
    between([old, new].map(|report| report.machine.versions.clone()))
}

/// The names whose values differ.
pub fn between([old, new]: [IndexMap<String, String>; 2]) -> Vec<Change> {
    let names: IndexSet<&String> = new.keys().chain(old.keys()).collect();
    let changed = names.into_iter().filter(|&name| old.get(name) != new.get(name));
    changed
        .map(|name| Change {
            subject: name.clone(),
            before: old.get(name).cloned(),
            after: new.get(name).cloned(),
        })
        .collect()
}

/// An output as a few short texts, of which one at least differs if the output does.
fn parts(output: &Output) -> IndexMap<String, String> {
    let hash = |text: String| format!("sha256 {:.12}", files::sha256(text.as_bytes()));
    let ids = |ids: &[u32]| format!("{} tokens, {}", ids.len(), hash(format!("{ids:?}")));
    match output {
        Output::Infer(inference) => {
            let tensors = inference.tensors.iter().map(|tensor| {
                let scale = tensor.quantization.map_or(String::new(), |q| {
                    format!(", scale {} about {}", q.scale, q.zero_point)
                });
                (
                    tensor.name.clone(),
                    format!(
                        "{} {:?}{scale}, sha256 {:.12}",
                        tensor.dtype, tensor.shape, tensor.sha256
                    ),
                )
            });
            let top = inference.top.first().map(|class| {
                ("top class".into(), class.label.clone().unwrap_or(class.index.to_string()))
            });
            let items = (!inference.items.is_empty()).then(|| {
                (
                    "all items".into(),
                    format!(
                        "{}, {}",
                        inference.items.len(),
                        hash(format!("{:?}", inference.items))
                    ),
                )
            });
            tensors.chain(top).chain(items).collect()
        }
        Output::Tokenize(encoded) => IndexMap::from([
            ("ids".into(), format!("{} tokens, sha256 {:.12}", encoded.tokens, encoded.sha256)),
            (
                "documents".into(),
                format!("{}, lengths' sha256 {:.12}", encoded.documents, encoded.lengths_sha256),
            ),
        ]),
        Output::Generate(generation) => IndexMap::from([
            ("prompt".into(), ids(&generation.prompt_tokens)),
            ("tokens".into(), ids(&generation.generated_tokens)),
            ("text".into(), generation.generated_text.clone()),
            (
                "log-probabilities".into(),
                format!(
                    "sum {:.4}, {}",
                    generation.logprobs.iter().map(|real| real.0).sum::<f64>(),
                    hash(format!("{:?}", generation.logprobs))
                ),
            ),
        ]),
        Output::Speech(speech) => IndexMap::from([("tokens".into(), ids(&speech.tokens))]),
    }
}
