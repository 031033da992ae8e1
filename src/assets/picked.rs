//! Which of a folder's files a source stands for.

use std::path::Path;

use anyhow::{Context, Result, bail};
use glob::{MatchOptions, Pattern};
use itertools::Itertools;

use super::{WrongFile, local};
use crate::input::corpus::{self, Kind};
use crate::spec::{Form, ModelForm};
use crate::text::count;

const USE_A_GLOB: &str = "help: name the files that are meant with a glob";

/// The files that a source stands for, relative to their origin.
pub enum Picked {
    One(String),
    Many(Vec<String>),
}

impl Picked {
    pub fn into_names(self) -> Vec<String> {
        match self {
            Self::One(name) => vec![name],
            Self::Many(names) => names,
        }
    }

    /// Chooses among the files of a folder, which is shown as `folder` in errors.
    pub fn from_folder(folder: &str, mut names: Vec<String>, form: Form) -> Result<Self> {
        names.retain(|name| local::is_visible(name));
        names.sort();
        match form {
            Form::File | Form::Library | Form::FileWith(_) | Form::Beside(_) => {
                names.truncate(12);
                let names = names.join(", ");
                bail!(WrongFile(format!(
                    "{folder} is a folder\nhelp: name one of its files: {names}"
                )))
            }
            Form::Items(endings) => items(folder, names, endings).map(Self::Many),
            Form::Bundle(pick) | Form::Model(&ModelForm { pick, .. }) => {
                pick(&names).map(Self::Many).with_context(|| folder.to_owned())
            }
        }
    }

    /// Takes every name that matches, whatever its ending. The source is `shown` in errors.
    pub fn from_glob(
        shown: &str,
        pattern: &str,
        mut names: Vec<String>,
        endings: &[&str],
    ) -> Result<Self> {
        let pattern = Pattern::new(pattern).with_context(|| shown.to_owned())?;
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        names.retain(|name| local::is_visible(name) && pattern.matches_with(name, options));
        names.sort();
        if names.is_empty() {
            bail!("{shown}: no file matches");
        }
        if endings == corpus::ENDINGS {
            refuse_mixed_corpus(shown, &names)?;
        }
        Ok(Self::Many(names))
    }
}

/// All of a folder's data, or an error if some file that may be data would be left out.
fn items(folder: &str, mut names: Vec<String>, endings: &[&str]) -> Result<Vec<String>> {
    let is_corpus = endings == corpus::ENDINGS;
    names.retain(|name| !is_paperwork(name));
    if !is_corpus {
        names.retain(|name| !ends_in(name, COMPANIONS));
    }
    // Beside other data, a bare `.json` as often describes it as adds to it.
    let has_only_json = is_corpus && !names.iter().any(|name| ends_in(name, endings));
    let taken = if has_only_json { &[".json"] } else { endings };
    let (items, others): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| ends_in(name, taken));
    if items.is_empty() {
        bail!("{folder} has no file that ends in {}", endings.join(", "));
    }
    if !others.is_empty() {
        let more = if others.len() > 5 { ", …" } else { "" };
        bail!(WrongFile(format!(
            "{folder} has {} that may be data and would not be read: {}{more}\n\
             {USE_A_GLOB}, such as `{}`, or convert the others",
            count(others.len(), "file"),
            others.iter().take(5).join(", "),
            glob_like(folder, &items[0])
        )));
    }
    if is_corpus {
        refuse_mixed_corpus(folder, &items)?;
    }
    Ok(items)
}

/// Beside pictures or arrays, these hold their labels or their truth, or are a program or a model.
const COMPANIONS: &[&str] = &[
    ".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".names",
    ".cache", ".md", ".toml", ".py", ".sh", ".ipynb", ".onnx", ".tflite",
];

/// Whether a file is a README, a licence, or what a desktop or `datasets` notes about a folder.
fn is_paperwork(path: &str) -> bool {
    const NOTES: [&str; 4] =
        ["thumbs.db", "desktop.ini", "dataset_info.json", "dataset_infos.json"];
    const TITLES: [&str; 5] = ["README", "LICENSE", "LICENCE", "NOTICE", "COPYING"];
    let name = path.rsplit('/').next().unwrap_or(path);
    let lower = name.to_lowercase();
    let is_prose = !name.contains('.') || ends_in(name, &[".txt", ".md", ".rst", ".html", ".pdf"]);
    // `LICENSE-MIT` and `readme.txt` are such files, but `license_plate_7.txt` is data.
    let has_title = name.split(['.', '-', '_']).next().is_some_and(|word| TITLES.contains(&word))
        || matches!(lower.split('.').next(), Some("readme" | "license" | "licence"));
    (is_prose && has_title) || NOTES.contains(&&*lower) || ends_in(name, &[".license", ".licence"])
}

/// Plain text beside tables is seldom more of the same data, and a copy would count twice.
fn refuse_mixed_corpus(shown: &str, names: &[String]) -> Result<()> {
    let is_plain = |name: &&String| Kind::of(Path::new(name)) == Kind::Text;
    let (plain, tables): (Vec<_>, Vec<_>) = names.iter().partition(is_plain);
    if let (Some(plain), Some(table)) = (plain.first(), tables.first()) {
        bail!(WrongFile(format!(
            "{shown} mixes plain text with tables, as in {plain} and {table}\n{USE_A_GLOB}"
        )));
    }
    let by_stem = names.iter().map(|name| (without_ending(name), name)).sorted();
    if let Some(((_, one), (_, other))) = by_stem.tuple_windows().find(|(a, b)| a.0 == b.0) {
        bail!(WrongFile(format!(
            "{shown} has both {one} and {other}, which may be the same data twice\n{USE_A_GLOB}"
        )));
    }
    Ok(())
}

fn without_ending(name: &str) -> &str {
    let mut endings = corpus::ENDINGS.iter().chain(&[".json"]);
    endings.find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

/// A glob for the files that end as `name` does.
fn glob_like(folder: &str, name: &str) -> String {
    let ending = name.rsplit('.').next().unwrap_or(name);
    let subfolders = if name.contains('/') { "**/" } else { "" };
    format!("{}/{subfolders}*.{ending}", folder.trim_end_matches('/'))
}

fn ends_in(name: &str, endings: &[&str]) -> bool {
    let name = name.to_lowercase();
    endings.iter().any(|ending| name.ends_with(ending))
}
