//! Reads an input's `truth`, and gives each item its own. Start at [`Truth::read`].

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::coco::Coco;
use crate::files;
use crate::input::corpus;
use crate::task::infer::feed::{Feed, Origin};
use crate::task::infer::keys::InputKeys;
use crate::task::{Found, FoundFile, Preparation};
use crate::value::DoubtName;

/// The headings under which a table may have its files and its labels, the likeliest first.
const FILE_COLUMNS: [&str; 5] = ["file", "file_name", "filename", "path", "image"];
const LABEL_COLUMNS: [&str; 3] = ["label", "class", "target"];

pub enum Truth {
    Answers(Answers),
    Boxes(Coco),
}

/// A class or a number for each item, as it was written.
pub struct Answers {
    /// What messages call the place that they came from.
    pub source: String,
    /// For a corpus, there is one for each row.
    pub answers: Vec<Option<String>>,
    /// What messages call each item.
    pub places: Vec<String>,
    pub are_folders: bool,
}

impl Truth {
    pub fn read(keys: &InputKeys, feed: &Feed, context: &mut Preparation) -> Result<Option<Self>> {
        let truth = match (&feed.origin, context.sources.file("truth")) {
            _ if keys.truth.is_none() => return Ok(None),
            (Origin::Random { .. }, _) => return Ok(None),
            (Origin::Text(text), _) => Self::Answers(Answers {
                source: "the column `truth` names".into(),
                answers: text.answers.iter().map(|answer| non_empty(answer)).collect(),
                places: text
                    .names
                    .iter()
                    .step_by(1 + usize::from(text.has_split_pairs))
                    .cloned()
                    .collect(),
                are_folders: false,
            }),
            (Origin::Files { items, .. }, None) => Self::Answers(Answers::of_folders(items)),
            (Origin::Files { items, .. }, Some(path)) => Self::of_file(path, items, context)?,
        };
        let (known, all) = match &truth {
            Self::Answers(own) => (own.answers.iter().flatten().count(), own.answers.len()),
            Self::Boxes(coco) => (coco.pictures.len(), feed.count()),
        };
        if known == 0 {
            bail!(
                "none of the {all} items has a truth\n\
                 help: \"folders\" needs a folder for each class; a table needs `file` and `label`"
            );
        }
        if known < all {
            let message = format!(
                "{} of {all} items have no truth, and are not scored; \
                 complete the truth, or leave them out of the input",
                all - known
            );
            context.notices.push(DoubtName::PartialData.because(message).into());
        }
        Ok(Some(truth))
    }

    fn of_file(path: &Path, items: &Found, context: &mut Preparation) -> Result<Self> {
        let finder = ItemFinder::new(items);
        let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        // Any other JSON, whole or not, is a table, whose reader says what is wrong with it.
        let json = is_json.then(|| files::read_json(path).ok()).flatten();
        if let Some(json) = json.filter(|json| json.get("annotations").is_some()) {
            let coco = Coco::parse(json, &finder).with_context(|| path.display().to_string())?;
            return Ok(Self::Boxes(coco));
        }
        Answers::of_table(path, &finder, context).map(Self::Answers)
    }
}

impl Answers {
    /// Each file's class is the folder that holds it.
    fn of_folders(items: &Found) -> Self {
        let class = |file: &FoundFile| file.name.rsplit('/').nth(1).map(String::from);
        Self {
            source: "the folders".into(),
            answers: items.files.iter().map(class).collect(),
            places: items.files.iter().map(|file| file.name.clone()).collect(),
            are_folders: true,
        }
    }

    fn of_table(path: &Path, finder: &ItemFinder, context: &mut Preparation) -> Result<Self> {
        let source = path.display().to_string();
        let mut read = |headings: &[&'static str]| {
            let column = corpus::first_column(path, headings)?.with_context(|| {
                format!(
                    "{source} has no column `{}`\n\
                     help: a truth is CSV or JSON lines with `file` and `label`, or COCO's JSON",
                    headings[0]
                )
            })?;
            let options = corpus::Options { takes_numbers: true, ..corpus::Options::of(column) };
            corpus::read_all(path, options, &mut context.notices)
        };
        let rows = read(&FILE_COLUMNS)?.into_iter().zip(read(&LABEL_COLUMNS)?);
        let mut answers = vec![None; finder.files.len()];
        for ((file, label), number) in rows.zip(1..) {
            let Some(label) = non_empty(&label) else { continue };
            let item = finder.find(&file).with_context(|| format!("{source}: row {number}"))?;
            if let Some(other) =
                answers[item].replace(label.clone()).filter(|other| *other != label)
            {
                bail!("{source}: row {number}: {file} is both {other} and {label}\nhelp: keep one");
            }
        }
        let places = finder.files.iter().map(|file| file.name.clone()).collect();
        Ok(Self { source, answers, places, are_folders: false })
    }

    /// Each answer as a number.
    pub fn numbers(&self) -> Result<Vec<Option<f64>>> {
        let mut numbers = Vec::new();
        for (answer, place) in self.answers.iter().zip(&self.places) {
            let number = answer.as_ref().map(|answer| {
                answer.parse().ok().filter(|number: &f64| number.is_finite()).with_context(|| {
                    format!(
                        "{}: the truth of {place} is {answer:?}, which is no number\n\
                         help: a model that gives one score is ranked against numbers, such as 3.5",
                        self.source
                    )
                })
            });
            numbers.push(number.transpose()?);
        }
        Ok(numbers)
    }
}

fn non_empty(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Finds the item that a truth names, by the end of its path.
pub struct ItemFinder<'a> {
    files: &'a [FoundFile],
    by_name: HashMap<&'a str, usize>,
    by_last_part: HashMap<&'a std::ffi::OsStr, Vec<usize>>,
}

impl<'a> ItemFinder<'a> {
    fn new(items: &'a Found) -> Self {
        let files = &items.files[..];
        let last_parts = files.iter().map(|file| file.path.file_name().unwrap_or_default());
        Self {
            files,
            by_name: files.iter().map(|file| file.name.as_str()).zip(0..).collect(),
            by_last_part: last_parts.zip(0..).into_group_map(),
        }
    }

    pub fn find(&self, written: &str) -> Result<usize> {
        let name = written.trim().replace('\\', "/");
        if let Some(&item) = self.by_name.get(name.trim_start_matches("./")) {
            return Ok(item);
        }
        let parts =
            Path::new(&name).components().filter(|part| matches!(part, Component::Normal(_)));
        let tail: PathBuf = parts.collect();
        let namesakes = tail.file_name().and_then(|last| self.by_last_part.get(last));
        let found =
            namesakes.into_iter().flatten().filter(|&&item| self.files[item].path.ends_with(&tail));
        match found.collect_vec()[..] {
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
