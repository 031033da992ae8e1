//! Which files a path, folder or glob on this machine stands for.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use walkdir::WalkDir;

use super::{File, Picked, beside};
use crate::spec::{Form, ModelForm};

/// The folder that the files are in, and their names within it.
pub fn pick(path: &Path, form: Form) -> Result<(PathBuf, Picked)> {
    let shown = path.display().to_string();
    if path.is_dir() {
        return Ok((path.into(), Picked::from_folder(&shown, list(path, usize::MAX)?, form)?));
    }
    if path.exists() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        return Ok((path.parent().unwrap_or(path).into(), Picked::One(name.into())));
    }
    // A folder that exists is taken literally, even with brackets in its name.
    let folder = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(""));
    let pattern = path.strip_prefix(folder)?;
    let endings = match form {
        Form::Items(endings) if is_glob(&pattern.to_string_lossy()) => endings,
        _ => bail!("{shown} does not exist"),
    };
    let depth =
        if pattern.iter().any(|part| part == "**") { usize::MAX } else { pattern.iter().count() };
    let names = list(&Path::new(".").join(folder), depth)?;
    Ok((folder.into(), Picked::from_glob(&shown, &pattern.to_string_lossy(), names, endings)?))
}

/// The files that a path stands for, none of which is opened. There are none if it is wrong.
pub fn listed(path: &Path, form: Form) -> Vec<PathBuf> {
    let picked = match form {
        Form::Beside(wanted) => beside::pick(path, wanted),
        _ => pick(path, form).map(|(folder, picked)| (folder, picked.into_names())),
    };
    let (folder, names) = picked.unwrap_or_default();
    names.iter().map(|name| folder.join(name)).collect()
}

/// The files beside it that a model's file names, such as its external data.
pub fn companions(file: &Path, form: Form) -> Vec<PathBuf> {
    let (Form::FileWith(read) | Form::Model(&ModelForm { parts: read, .. })) = form else {
        return Vec::new();
    };
    let names = read(file).unwrap_or_default();
    names.iter().filter(|name| stays_inside(name)).map(|name| file.with_file_name(name)).collect()
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Leaves out what tools drop into folders unasked: `.DS_Store`, `._photo.jpg`, `.git`.
pub fn is_visible(name: &str) -> bool {
    !name.split('/').any(|part| part.starts_with('.') || part == "__MACOSX")
}

/// Whether a name that came from a file or a server can be joined to a folder safely.
pub fn stays_inside(name: &str) -> bool {
    Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Whether, with links resolved, all the files are in or below the first one's folder.
pub fn are_together(files: &[File]) -> Result<bool> {
    let real = files.iter().map(|file| file.path.canonicalize()).collect::<Result<Vec<_>, _>>()?;
    Ok(real.iter().all(|path| real[0].parent().is_some_and(|folder| path.starts_with(folder))))
}

fn list(folder: &Path, depth: usize) -> Result<Vec<String>> {
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true).into_iter();
    let mut names = Vec::new();
    for entry in walk.filter_entry(|entry| is_visible(&entry.file_name().to_string_lossy())) {
        let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
        if entry.file_type().is_file() {
            names.push(entry.path().strip_prefix(folder)?.to_string_lossy().into());
        }
    }
    Ok(names)
}
