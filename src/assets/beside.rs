//! The small files that describe a model, and lie beside it: [`Form::Beside`].

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::{Asset, File, Origin, Store, hub};
use crate::input::conventions::nearby_folders;
use crate::spec::Form;

impl Store {
    /// No folder is listed, since a model may lie among any number of other files.
    pub(super) fn beside_on_disk(&mut self, path: &Path, wanted: &[&str]) -> Result<Asset> {
        let is_folder = path.is_dir();
        let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
        let folder = std::path::absolute(Path::new(".").join(folder))?;
        let mut files = Vec::new();
        for name in names(&folder.file_name().unwrap_or_default().to_string_lossy(), wanted) {
            if folder.join(&name).is_file() {
                files.push(self.file(name.clone(), folder.join(name))?);
            }
        }
        Ok(Asset { path: folder, many: is_folder, files, notices: Vec::new() })
    }

    pub(super) fn beside_on_hub(
        &mut self,
        snapshot: hub::Snapshot,
        path: &str,
        wanted: &[&str],
    ) -> Result<Asset> {
        let everything = Form::Bundle(|names| Ok(names.into()));
        let (snapshot, picked) = snapshot.pick("", everything, &mut self.notices)?;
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

/// Each place where a wanted file may be, seen from a folder of this name. The nearest come first.
fn names(folder_name: &str, wanted: &[&str]) -> Vec<String> {
    let places = nearby_folders(folder_name).iter().cartesian_product(wanted);
    places.map(|(folder, name)| format!("{folder}{name}")).collect()
}
