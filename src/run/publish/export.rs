//! `--save-outputs`: each cell's whole inputs and outputs, so that a failure can be replayed.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::files::{self, file_name};
use crate::run::measure::CellRun;
use crate::run::prepare::{Ready, Setting};
use crate::task::AnyTask;
use crate::value::{Label, Tensor, axis_text, npy};

/// Writes under `root/model/input/axes/`, then `item/` where there are several.
///
/// An input that several cells share is saved once, and the others get links to its files.
pub fn export(cells: &[CellRun], setting: &Setting, root: &Path) -> Result<()> {
    let task = setting.plan.task;
    let mut saved_inputs: HashMap<_, (PathBuf, Vec<PathBuf>)> = HashMap::new();
    for cell in cells {
        let folder = cell_folder(root, &cell.job.cell.label);
        remove_earlier(&folder);
        let Some(ready) = &cell.ready else { continue };
        if let Some((first_folder, paths)) = saved_inputs.get(&Rc::as_ptr(&ready.input)) {
            for path in paths {
                link(&first_folder.join(path), &folder.join(path))?;
            }
        } else {
            let paths = save_input(task, ready, &folder)?;
            saved_inputs.insert(Rc::as_ptr(&ready.input), (folder.clone(), paths));
        }
        let Some(output) = cell.outputs().first() else { continue };
        task.export_output(output, &setting.scratch.blobs, &mut |item, name, tensor| {
            save(&folder.join(tensor_path(item, "outputs", name)), &tensor)
        })?;
        files::write_atomically(&folder.join("output.json"), files::to_json(output)?.as_bytes())?;
    }
    Ok(())
}

/// An earlier run may have had more items, or outputs where this one failed.
fn remove_earlier(folder: &Path) {
    let _ = fs::remove_file(folder.join("output.json"));
    for entry in walkdir::WalkDir::new(folder).max_depth(3).into_iter().flatten() {
        let path = entry.path();
        let side = path.parent().and_then(Path::file_name).unwrap_or_default();
        if (side == "inputs" || side == "outputs") && path.extension() == Some("npy".as_ref()) {
            let _ = fs::remove_file(path);
        }
    }
}

fn cell_folder(root: &Path, label: &Label) -> PathBuf {
    let mut axes = label.axes.iter().map(|(name, value)| format!("{name}={}", axis_text(value)));
    let mut folder = root.to_owned();
    folder.extend([&label.model, &label.input, &axes.join(",")].map(|part| file_name(part)));
    folder
}

/// Returns the path of each file within the folder.
fn save_input(task: &dyn AnyTask, ready: &Ready, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    task.export_input(&ready.input.payload, &ready.input.dataset, &mut |item, name, tensor| {
        let path = tensor_path(item, "inputs", name);
        save(&folder.join(&path), &tensor)?;
        paths.push(path);
        Ok(())
    })?;
    Ok(paths)
}

fn tensor_path(item: &str, side: &str, name: &str) -> PathBuf {
    let mut path = PathBuf::new();
    if !item.is_empty() {
        path.push(file_name(item));
    }
    path.join(side).join(file_name(name) + ".npy")
}

fn save(path: &Path, tensor: &Tensor) -> Result<()> {
    replace(path, || fs::write(path, npy::encode(tensor)))
}

/// A file system without hard links gets a copy.
fn link(saved: &Path, path: &Path) -> Result<()> {
    replace(path, || fs::hard_link(saved, path).or_else(|_| fs::copy(saved, path).map(drop)))
}

/// A file that is there is removed first, since other cells may have links to it.
fn replace(path: &Path, create: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
    let _ = fs::remove_file(path);
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| create())
        .with_context(|| format!("cannot write {}", path.display()))
}
