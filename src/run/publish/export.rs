//! `--save-outputs`: each cell's whole inputs and outputs, so that a failure can be replayed.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::files::{self, file_name};
use crate::run::measure::CellRun;
use crate::run::prepare::Setting;
use crate::value::{Tensor, axis_text, npy};

/// Writes under `folder/model/input/axes/`, then `item/` where there are several.
pub fn export(cell: &CellRun, setting: &Setting, folder: &Path) -> Result<()> {
    let task = setting.plan.task;
    let label = &cell.job.cell.label;
    let axes =
        label.axes.iter().map(|(name, value)| format!("{name}={}", axis_text(value))).join(",");
    let mut folder = folder.to_owned();
    folder.extend([&label.model, &label.input, &axes].map(|part| file_name(part)));
    if let Some(ready) = &cell.ready {
        task.export_input(&ready.input.payload, &mut |item, name, tensor| {
            save(&folder, item, "inputs", name, &tensor)
        })?;
    }
    let Some(output) = cell.outputs().first() else { return Ok(()) };
    task.export_output(output, &setting.scratch.blobs, &mut |item, name, tensor| {
        save(&folder, item, "outputs", name, &tensor)
    })?;
    files::write_atomically(&folder.join("output.json"), files::to_json(output)?.as_bytes())
}

fn save(cell_folder: &Path, item: &str, side: &str, name: &str, tensor: &Tensor) -> Result<()> {
    let mut folder = cell_folder.to_owned();
    if !item.is_empty() {
        folder.push(file_name(item));
    }
    folder.push(side);
    let path = folder.join(file_name(name) + ".npy");
    fs::create_dir_all(&folder)
        .and_then(|()| fs::write(&path, npy::encode(tensor)))
        .with_context(|| format!("cannot write {}", path.display()))
}
