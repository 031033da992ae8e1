//! The files under one report's name, which are replaced together. Start at [`FileSet`].

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;

use super::mark;
use crate::files::{self, Staged};

/// The ending of the file that lists what users' templates wrote, as `sha256sum` would.
pub const LIST: &str = "templates.sha256";
const LIST_MARK: &str = "# Written by runner, which replaces these files while they are unchanged.";

/// Its files are `<out>/<stem>.<ending>`, and each is known here by its ending.
#[derive(Clone, Copy)]
pub struct FileSet<'a> {
    pub out: &'a Path,
    pub stem: &'a str,
}

impl FileSet<'_> {
    pub fn path(&self, ending: &str) -> PathBuf {
        self.out.join(format!("{}.{ending}", self.stem))
    }

    /// The ending of a file's name, if that is under this report's.
    pub fn ending<'n>(&self, name: &'n str) -> Option<&'n str> {
        name.strip_prefix(self.stem)?.strip_prefix('.')
    }

    pub fn read(&self, ending: &str) -> Option<String> {
        let path = self.path(ending);
        if !path.is_file() {
            return None;
        }
        files::read_text(&path, files::MAX_JSON_BYTES).ok()
    }

    /// Whether that file is there, and as `runner` wrote it.
    pub fn has(&self, ending: &str) -> bool {
        if ending == LIST {
            return self.read(LIST).is_some_and(|list| list.starts_with(LIST_MARK));
        }
        let list = self.read(LIST).unwrap_or_default();
        let is_listed = list.contains(&format!("  {}.{ending}", self.stem));
        if !is_listed && !mark::is_possible(ending) {
            return false;
        }
        self.read(ending).is_some_and(|text| {
            mark::is_ours(ending, &text) || list.lines().contains(&&*self.entry(ending, &text))
        })
    }

    /// Whether writing that file would lose something that is not ours.
    pub fn is_taken(&self, ending: &str) -> bool {
        self.path(ending).is_file()
            && !self.has(ending)
            && !self.read(ending).is_some_and(|text| text.trim().is_empty())
    }

    /// Writes built-in files and templates' outputs, each a name with its text, and removes every
    /// other file of ours. The caller has seen that none [`Self::is_taken`].
    pub fn replace(
        &self,
        built_in: &[(String, String)],
        outputs: &[(String, String)],
    ) -> Result<()> {
        let mut written = Vec::new();
        for (name, text) in built_in {
            written
                .push((self.out.join(name), mark::marked(self.ending(name).unwrap_or(name), text)));
        }
        let mut list = format!("{LIST_MARK}\n");
        for (name, text) in outputs {
            written.push((self.out.join(name), text.clone()));
            list += &(self.entry(self.ending(name).unwrap_or(name), text) + "\n");
        }
        if !outputs.is_empty() {
            written.push((self.path(LIST), list));
        }
        let _lock = files::lock_folder(self.out);
        let stale = self.others_of_ours(&written.iter().map(|(path, _)| path).collect_vec());
        // All are on disk before any is replaced, so that a full disk leaves the old set whole.
        let staged = written.iter().map(|(path, text)| Staged::new(path, text.as_bytes()));
        staged.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Staged::commit)?;
        for path in stale {
            let _ = fs::remove_file(path);
        }
        Ok(())
    }

    /// Removes that file, if it is ours.
    pub fn remove(&self, ending: &str) {
        if self.has(ending) {
            let _ = fs::remove_file(self.path(ending));
        }
    }

    /// Removes every file of ours.
    pub fn clear(&self) {
        for path in self.others_of_ours(&[]) {
            let _ = fs::remove_file(path);
        }
    }

    fn others_of_ours(&self, kept: &[&PathBuf]) -> Vec<PathBuf> {
        let entries = fs::read_dir(Path::new(".").join(self.out)).into_iter().flatten().flatten();
        let names = entries.flat_map(|entry| entry.file_name().into_string()).collect_vec();
        let endings = names.iter().filter_map(|name| self.ending(name));
        let others = endings.filter(|ending| !kept.contains(&&self.path(ending)));
        others.filter(|ending| self.has(ending)).map(|ending| self.path(ending)).collect()
    }

    /// An output's line in the list. git may have changed its line ends.
    fn entry(&self, ending: &str, text: &str) -> String {
        let sha256 = files::sha256(text.replace("\r\n", "\n").as_bytes());
        format!("{sha256}  {}.{ending}", self.stem)
    }
}
