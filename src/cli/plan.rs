//! `runner plan`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::Choice;
use crate::report::Verdict;
use crate::text::{count, printable};
use crate::value::Label;
use crate::{console, files};

pub fn plan(spec: &Path, as_json: bool, choice: &Choice) -> Result<Verdict> {
    let mut plan = super::run::load(spec, choice, false)?;
    if let Some(shard) = choice.shard {
        plan.split(shard);
    }
    for remark in plan.remarks() {
        console::say(&format!("warning: {remark}"));
    }
    let labels = plan.chosen().map(|job| &job.cell.label);
    if as_json {
        let cells = labels.map(|Label { id, model, input, axes, .. }| {
            json!({ "id": id, "model": model, "input": input, "axes": axes })
        });
        super::print(&files::to_json(&cells.collect::<Vec<_>>())?)?;
    } else {
        super::print(&labels.map(|label| printable(&label.id) + "\n").collect::<String>())?;
        let processes = plan.chosen().map(|job| job.cell.run.processes).sum();
        console::say(&format!(
            "{}, {}",
            count(plan.chosen().count(), "cell"),
            count(processes, "process")
        ));
    }
    Ok(Verdict::Pass)
}
