//! A folder of masks, which are paired with the pictures by stem. Start at [`Masks`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::input::mask::{self, Mask};
use crate::task::{Found, FoundFile};

const USUALLY_IGNORED: u16 = 255;

/// A mask's stem may be its picture's with one of these.
const SUFFIXES: [&str; 2] = ["", "_mask"];

pub struct Masks {
    /// For each picture.
    pub files: Vec<Option<PathBuf>>,
    pub ignored: u16,
    /// Whether the model has no class for 0, and counts the others from 0.
    reduces: bool,
}

impl Masks {
    pub fn pair(
        masks: &Found,
        pictures: &Found,
        ignored: Option<u16>,
        reduces: bool,
    ) -> Result<Self> {
        let stem =
            |file: &FoundFile| Path::new(&file.name).with_extension("").display().to_string();
        let mut by_stem = HashMap::new();
        for mask in &masks.files {
            if let Some(other) = by_stem.insert(stem(mask), mask) {
                bail!("{} and {} are masks of one picture\nhelp: keep one", other.name, mask.name);
            }
        }
        let mut files = Vec::new();
        for picture in &pictures.files {
            let own = SUFFIXES.iter().find_map(|suffix| by_stem.get(&(stem(picture) + suffix)));
            let own =
                own.copied().or(masks.files.first().filter(|_| !masks.many && !pictures.many));
            if own.is_some_and(|own| own.path == picture.path) {
                bail!(
                    "{} would be its own mask\nhelp: keep the masks in another folder",
                    picture.name
                );
            }
            files.push(own.map(|own| own.path.clone()));
        }
        if let Some(shared) = files.iter().flatten().duplicates().next() {
            bail!(
                "two pictures have the mask {}\nhelp: give each a stem of its own",
                shared.display()
            );
        }
        // Reducing drops 0 already, and then gives that number to the model's first class.
        let ignored = if reduces && ignored == Some(0) { None } else { ignored };
        Ok(Self { files, ignored: ignored.unwrap_or(USUALLY_IGNORED), reduces })
    }

    /// A mask in the model's own numbering.
    pub fn read(&self, path: &Path) -> Result<Mask> {
        let mut mask = mask::read(path)?;
        if self.reduces {
            for class in mask.classes.iter_mut().filter(|class| **class != self.ignored) {
                *class = class.checked_sub(1).unwrap_or(self.ignored);
            }
        }
        Ok(mask)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reduced_labels_keep_their_first_class_where_0_is_ignored() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.png");
        image::GrayImage::from_raw(3, 1, vec![0, 1, 2]).unwrap().save(&path).unwrap();
        let none = Found { many: true, files: Vec::new() };

        let masks = Masks::pair(&none, &none, Some(0), true).unwrap();

        assert_eq!(masks.read(&path).unwrap().classes, [255, 0, 1]);
        assert_eq!(masks.ignored, 255);
    }
}
