//! The small files that describe a model, and lie beside it: [`Form::Beside`].

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;

use super::{Asset, File, Origin, Store, hub};
use crate::input::conventions::nearby_folders;
use crate::spec::Form;

impl Store {
    /// No folder is listed, since a model may lie among any number of other files.
    pub(super) fn beside_on_disk(&mut self, path: &Path, wanted: &[&str]) -> Result<Asset> {
        let (folder, names) = pick(path, wanted)?;
        let files = names.into_iter().map(|name| self.file(name.clone(), folder.join(name)));
        let files = files.try_collect()?;
        Ok(Asset { path: folder, many: path.is_dir(), files, notices: Vec::new() })
    }

    pub(super) fn beside_on_hub(
        &mut self,
        snapshot: hub::Snapshot,
        path: &str,
        wanted: &[&str],
    ) -> Result<Asset> {
        let (snapshot, picked) = snapshot.pick("", Form::ANY, &mut self.notices)?;
        let all = picked.into_names();
        let is_folder = !all.iter().any(|name| name == path);
        let mut folder = path.split('/').filter(|part| !part.is_empty()).collect_vec();
        if !is_folder {
            folder.pop();
        }
        let origin = Origin::Hub(Box::new(snapshot));
        let mut files = Vec::new();
        for name in names(folder.last().unwrap_or(&""), wanted) {
            let whole = match name.strip_prefix("../") {
                Some(name) => folder[..folder.len() - 1].iter().chain([&name]).join("/"),
                None => folder.iter().chain([&name.as_str()]).join("/"),
            };
            if all.contains(&whole) {
                files.push(File { name, ..self.fetch(&origin, &whole, None)? });
            }
        }
        Ok(Asset { path: self.folder(&origin), many: is_folder, files, notices: Vec::new() })
    }
}

impl File {
    /// Its path or address, where that of the folder from which it was found is `folder`.
    pub fn written_from(&self, folder: &str) -> String {
        match (self.name.strip_prefix("../"), folder.strip_suffix('/')) {
            (Some(name), Some(own)) if !own.ends_with('.') => {
                format!("{}{name}", own.trim_end_matches(|c| c != '/'))
            }
            _ => format!("{folder}{}", self.name),
        }
    }
}

/// The folder of a model on this machine, and the way from it to each wanted file that is there.
pub(super) fn pick(path: &Path, wanted: &[&str]) -> Result<(PathBuf, Vec<String>)> {
    let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
    let folder = std::path::absolute(Path::new(".").join(folder))?;
    let mut names = names(&folder.file_name().unwrap_or_default().to_string_lossy(), wanted);
    names.retain(|name| folder.join(name).is_file());
    Ok((folder, names))
}

/// Each place where a wanted file may be, seen from a folder of this name. The nearest come first.
fn names(folder_name: &str, wanted: &[&str]) -> Vec<String> {
    let places = nearby_folders(folder_name).iter().cartesian_product(wanted);
    places.map(|(folder, name)| format!("{folder}{name}")).collect()
}
