//! A classifier's labels file: one name a line, with or without its index.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use crate::files;

pub struct Labels {
    lines: Vec<String>,
}

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, 256 << 20)?.replace("\r\n", "\n");
        Ok(Self {
            lines: text.trim_end().split(['\n', '\r']).map(|line| line.trim().into()).collect(),
        })
    }

    pub fn count(&self) -> usize {
        self.named().count()
    }

    /// The names by index, or `None` if they do not fit a model with this many classes: a file
    /// that is one line short would name each class after its neighbour.
    pub fn for_classes(&self, classes: usize) -> Option<HashMap<usize, &str>> {
        if let Some(indexed) = self.indexed()
            && indexed.keys().all(|&index| index < classes)
            && (indexed.len() == classes || indexed.contains_key(&0))
        {
            return Some(indexed);
        }
        if self.count() == classes {
            return Some(self.named().enumerate().collect());
        }
        (self.lines.len() == classes)
            .then(|| self.lines.iter().map(String::as_str).enumerate().collect())
    }

    fn named(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().map(String::as_str).filter(|line| !line.is_empty())
    }

    /// Reads `7 name`, `7: name` or `7,name`, if every line is so and no index comes twice.
    fn indexed(&self) -> Option<HashMap<usize, &str>> {
        let separator = |c: char| c.is_whitespace() || ":,;".contains(c);
        let entries = self.named().map(|line| {
            let (index, name) = line.split_once(separator)?;
            Some((index.parse().ok()?, name.trim_start_matches(separator)))
        });
        entries.collect::<Option<HashMap<_, _>>>().filter(|indexed| indexed.len() == self.count())
    }
}
