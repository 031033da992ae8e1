//! A class, a number or a transcript for each item. Start at [`Answers`].

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Error, Result, anyhow, bail};
use itertools::Itertools;

use super::finder::ItemFinder;
use crate::input::corpus;
use crate::score::sheet::slice_name;
use crate::task::{Found, FoundFile};

/// The headings under which a table may have its files and its labels, the likeliest first.
const FILE_COLUMNS: [&str; 6] = ["file", "file_name", "filename", "path", "image", "audio"];
const LABEL_COLUMNS: [&str; 7] =
    ["label", "class", "target", "transcript", "transcription", "sentence", "text"];

/// A class, a number or a transcript for each item, as it was written.
#[derive(Clone, Default)]
pub struct Answers {
    /// What messages call the place that they came from.
    pub source: String,
    /// For a corpus, there is one for each row.
    pub answers: Vec<Option<String>>,
    /// What messages call each item.
    pub places: Vec<String>,
    pub are_folders: bool,
    /// Each one's value in the column `by`, if there is one.
    pub slices: Vec<String>,
    numbers: OnceLock<Vec<Option<f64>>>,
}

impl Answers {
    /// Those of a column of the input itself, which are added row by row.
    pub fn of_column() -> Self {
        Self { source: "the column `truth` names".into(), ..Self::default() }
    }

    pub fn add(&mut self, place: String, answer: &str, slice: Option<&str>) {
        self.places.push(place);
        self.answers.push(non_empty(answer));
        self.slices.extend(slice.map(slice_name));
    }

    /// Each file's class is the folder that holds it.
    pub fn of_folders(items: &Found) -> Self {
        let class = |file: &FoundFile| file.name.rsplit('/').nth(1).map(String::from);
        Self {
            source: "the folders".into(),
            answers: items.files.iter().map(class).collect(),
            places: items.files.iter().map(|file| file.name.clone()).collect(),
            are_folders: true,
            ..Self::default()
        }
    }

    pub fn of_table(
        path: &Path,
        finder: &mut ItemFinder,
        by: Option<&str>,
        quoting: Option<bool>,
    ) -> Result<Self> {
        let source = path.display().to_string();
        let read = |headings: &[&'static str]| {
            let column = corpus::first_column(path, headings)?.with_context(|| {
                format!(
                    "{source} has no column `{}`\n\
                     help: a truth is CSV or JSON lines with `file` and `label` or `transcript`, or COCO's JSON",
                    headings[0]
                )
            })?;
            let options = corpus::Options {
                takes_numbers: true,
                ..corpus::Options::of(column).with_keys(None, quoting)
            };
            corpus::read_all(path, options)
        };
        let rows = read(&FILE_COLUMNS)?.into_iter().zip(read(&LABEL_COLUMNS)?);
        let mut answers = vec![None; finder.files.len()];
        let cells =
            by.map(|by| corpus::read_cells(path, by, quoting)).transpose().context("`by`")?;
        let mut slices = vec![String::new(); if by.is_some() { answers.len() } else { 0 }];
        for ((file, label), number) in rows.zip(1..) {
            let Some(label) = non_empty(&label) else { continue };
            let item = finder.find(&file).with_context(|| format!("{source}: row {number}"))?;
            if let Some(cell) = cells.as_ref().and_then(|cells| cells.get(number - 1)) {
                slices[item] = slice_name(cell);
            }
            if let Some(other) =
                answers[item].replace(label.clone()).filter(|other| *other != label)
            {
                bail!("{source}: row {number}: {file} is both {other} and {label}\nhelp: keep one");
            }
        }
        let places = finder.files.iter().map(|file| file.name.clone()).collect();
        Ok(Self { source, answers, places, slices, ..Self::default() })
    }

    /// Each answer once, in sorted order.
    pub fn distinct(&self) -> Vec<&String> {
        self.answers.iter().flatten().unique().sorted().collect()
    }

    /// The error for an answer that names no class. `cause` ends the sentence.
    pub fn refusal(&self, answer: &str, cause: &str) -> Error {
        let item = self.answers.iter().position(|own| own.as_deref() == Some(answer));
        let place = &self.places[item.unwrap_or(0)];
        anyhow!("{}: the class of {place} is {answer:?}, {cause}", self.source)
    }

    /// Each answer as a number.
    pub fn numbers(&self) -> Result<&[Option<f64>]> {
        if let Some(numbers) = self.numbers.get() {
            return Ok(numbers);
        }
        let mut numbers = Vec::new();
        for (answer, place) in self.answers.iter().zip(&self.places) {
            let number = answer.as_ref().map(|answer| {
                answer.parse().ok().filter(|number: &f64| number.is_finite()).with_context(|| {
                    format!(
                        "{}: the truth of {place} is {answer:?}, which is no number\n\
                         help: a model that gives one score is held against numbers, such as 3.5",
                        self.source
                    )
                })
            });
            numbers.push(number.transpose()?);
        }
        Ok(self.numbers.get_or_init(|| numbers))
    }
}

fn non_empty(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
