//! `runner plan`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::Choice;
use crate::files;
use crate::render::format::{count, printable};
use crate::report::Verdict;

pub fn plan(spec: &Path, as_json: bool, choice: &Choice) -> Result<Verdict> {
    let plan = super::run::load(spec, choice)?;
    let labels = plan.chosen().map(|job| &job.cell.label);
    if as_json {
        let cells = labels.map(|label| json!({ "id": label.id, "model": label.model, "input": label.input, "axes": label.axes }));
        super::print(&files::to_json(&cells.collect::<Vec<_>>())?)?;
    } else {
        super::print(&labels.map(|label| printable(&label.id) + "\n").collect::<String>())?;
        let processes = plan.chosen().map(|job| job.cell.run.processes).sum();
        files::say(&format!(
            "{}, {}",
            count(plan.chosen().count(), "cell"),
            count(processes, "process")
        ));
    }
    Ok(Verdict::Pass)
}
