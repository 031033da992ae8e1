//! Finds the item that a truth names. Start at [`ItemFinder`].

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::task::FoundFile;

pub struct ItemFinder<'a> {
    pub files: &'a [FoundFile],
    /// The truth's own folder, from which its paths may start.
    folder: &'a Path,
    by_name: HashMap<&'a str, usize>,
    by_last_part: HashMap<&'a OsStr, Vec<usize>>,
    /// The longer path by which each item was found, if it was.
    claimed: HashMap<usize, PathBuf>,
}

impl<'a> ItemFinder<'a> {
    pub fn new(files: &'a [FoundFile], truth: &'a Path) -> Self {
        let last_parts = files.iter().map(|file| file.path.file_name().unwrap_or_default());
        Self {
            files,
            folder: truth.parent().unwrap_or(truth),
            by_name: files.iter().map(|file| file.name.as_str()).zip(0..).collect(),
            by_last_part: last_parts.zip(0..).into_group_map(),
            claimed: HashMap::new(),
        }
    }

    /// A path may be any end of an item's. One from another machine ends with an item's whole name.
    pub fn find(&mut self, written: &str) -> Result<usize> {
        let name = written.trim().replace('\\', "/");
        let parts =
            Path::new(&name).components().filter(|part| matches!(part, Component::Normal(_)));
        let tail: PathBuf = parts.collect();
        let item = match self.by_name.get(name.trim_start_matches("./")) {
            Some(&item) => return Ok(item),
            None => self.by_ending(written, &name, &tail)?,
        };
        // A truth may be of several sets whose files have the same names, such as train and val.
        let other = self.claimed.entry(item).or_insert_with(|| tail.clone());
        if !other.ends_with(&tail) && !tail.ends_with(&*other) {
            bail!(
                "both {tail:?} and {other:?} end with the item {}\n\
                 help: give a truth of this input's files alone",
                self.files[item].name
            );
        }
        Ok(item)
    }

    fn by_ending(&self, written: &str, name: &str, tail: &Path) -> Result<usize> {
        let namesakes = tail.file_name().and_then(|last| self.by_last_part.get(last));
        let namesakes = namesakes.map_or(&[][..], Vec::as_slice);
        let mut found =
            namesakes.iter().filter(|&&item| self.files[item].path.ends_with(tail)).collect_vec();
        // A path that leads to a file here is that file, and no other machine's.
        let here = self.folder.join(name).canonicalize().ok();
        if found.is_empty() {
            let is_meant = |file: &FoundFile| match &here {
                Some(here) => file.path.canonicalize().is_ok_and(|own| own == *here),
                None => tail.ends_with(&file.name),
            };
            let longer = namesakes.iter().filter(|&&item| is_meant(&self.files[item]));
            found = longer.max_set_by_key(|&&item| self.files[item].name.len());
        }
        match found[..] {
            [&item] => Ok(item),
            [] => bail!(
                "{written:?} is not among the input's files\n\
                 help: name each as it is in the input's folder, such as {:?}",
                self.files[0].name
            ),
            [&one, &other, ..] => bail!(
                "{written:?} could be {} or {}\nhelp: give its folder too",
                self.files[one].name,
                self.files[other].name
            ),
        }
    }
}
