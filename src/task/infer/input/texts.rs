//! The rows of the source `text`, before they are encoded. Start at [`Texts::read`].

use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use itertools::Itertools;

use super::truth::answers::Answers;
use super::truth::queries::{Queries, Query};
use crate::input::corpus;
use crate::task::infer::keys::settings::{Columns, InputKeys, Settings};
use crate::task::{Found, Preparation};
use crate::text::clipped;
use crate::value::Remark;

/// An item's name quotes this many characters of its text.
const QUOTED: usize = 80;

pub struct Texts {
    pub items: Vec<Text>,
    pub truth: TextTruth,
}

pub enum TextTruth {
    /// There is one for each row.
    Answers(Answers),
    Queries(Queries),
}

pub struct Text {
    pub name: String,
    pub first: String,
    pub second: Option<String>,
    pub is_document: bool,
}

impl Texts {
    /// With `splits_pairs`, a row of two texts is two items.
    pub fn read(
        input: &InputKeys,
        settings: &Settings,
        splits_pairs: bool,
        context: &mut Preparation,
    ) -> Result<Self> {
        let rows = read_rows(input, settings, context)?;
        let mut items = Vec::new();
        let mut answers = Answers::of_column();
        for Row { number, texts, answer, slice } in &rows {
            let is_split = splits_pairs && texts.len() == 2;
            for (texts, letter) in texts.chunks(if is_split { 1 } else { 2 }).zip(["a", "b"]) {
                let quoted = texts.iter().map(|text| quote(text)).join(" and ");
                let name = format!("{quoted} (row {number}{})", if is_split { letter } else { "" });
                if letter == "a" {
                    answers.add(name.clone(), answer, slice.as_deref());
                }
                let is_document = letter == "b" && input.query.is_some();
                items.push(Text {
                    name,
                    first: texts[0].clone(),
                    second: texts.get(1).cloned(),
                    is_document,
                });
            }
        }
        let truth = match input.query {
            Some(_) => TextTruth::Queries(by_query(&rows, &answers)?),
            None => TextTruth::Answers(answers),
        };
        Ok(Self { items, truth })
    }
}

fn by_query(rows: &[Row], answers: &Answers) -> Result<Queries> {
    let mut queries: IndexMap<&str, Query> = IndexMap::new();
    for (at, (row, grade)) in rows.iter().zip(answers.numbers()?).enumerate() {
        let grade = grade.with_context(|| {
            format!("{} has no grade\nhelp: write 0 for a pair of no use", answers.places[at])
        })?;
        let query = queries.entry(&row.texts[0]).or_insert_with(|| Query {
            name: format!("{} (from row {})", quote(&row.texts[0]), row.number),
            slice: answers.slices.get(at).cloned(),
            graded: Vec::new(),
            itself: None,
        });
        if query.slice.as_ref() != answers.slices.get(at) {
            bail!(
                "row {}: its query has another value of `by` in an earlier row\nhelp: give each query one",
                row.number
            );
        }
        query.graded.push((at, grade));
    }
    if queries.values().all(|query| query.graded.len() == 1) {
        bail!(
            "each query has one row, so there is nothing to rank\nhelp: add rows of texts that do not answer it"
        );
    }
    Ok(Queries { queries: queries.into_values().collect(), documents: 0..0, candidates: 0 })
}

pub fn quote(text: &str) -> String {
    format!("“{}”", clipped(&text.split_whitespace().join(" "), QUOTED))
}

struct Row {
    /// Its place among the corpus's rows, from 1.
    number: usize,
    /// One sentence, or a pair.
    texts: Vec<String>,
    answer: String,
    slice: Option<String>,
}

/// The rows that have text, up to `samples`. There is at least one.
fn read_rows(
    input: &InputKeys,
    settings: &Settings,
    context: &mut Preparation,
) -> Result<Vec<Row>> {
    let Found { files, .. } = &context.sources.0["text"];
    let mut columns = settings.column.as_ref().map_or(vec!["text"], Columns::names);
    columns.splice(..0, input.query.as_deref());
    if columns.len() > 2 {
        bail!("`query` and `column` make a pair\nhelp: give `column` one name");
    }
    let truth = input.truth_column();
    let most = settings.samples.map_or(usize::MAX, usize::from);
    let mut rows = Vec::new();
    let mut seen = 0;
    for file in files {
        let room = most - rows.len();
        if room == 0 {
            break;
        }
        if (columns.len() > 1 || truth.is_some())
            && corpus::Kind::of(&file.path) == corpus::Kind::Text
        {
            bail!(
                "{} is plain text, and has no columns\nhelp: use CSV, JSON lines or Parquet",
                file.path.display()
            );
        }
        let options = |column| {
            let named = (settings.column.is_some() || input.query.is_some()).then_some(column);
            corpus::Options::of(column).with_keys(named, settings.quoting)
        };
        let of_texts = columns.iter().map(|column| options(column)).collect_vec();
        let texts = read_columns(&file.path, &of_texts, room)?;
        let answers = truth.map(|column| {
            let options = corpus::Options { takes_numbers: true, ..options(column) };
            corpus::read_first(&file.path, options, texts[0].len())
        });
        let answers = answers.transpose().context("`truth`")?;
        let slices =
            input.by.as_ref().map(|by| corpus::read_cells(&file.path, by, settings.quoting));
        let slices = slices.transpose().context("`by`")?;
        for at in 0..texts[0].len() {
            if rows.len() == most {
                break;
            }
            seen += 1;
            let entry = |column: &Vec<String>| column.get(at).cloned().unwrap_or_default();
            let texts = texts.iter().map(entry).collect_vec();
            if texts.iter().all(|text| !text.trim().is_empty()) {
                let answer = answers.as_ref().map(entry).unwrap_or_default();
                rows.push(Row { number: seen, texts, answer, slice: slices.as_ref().map(entry) });
            } else if input.query.is_some() && texts.iter().any(|text| !text.trim().is_empty()) {
                bail!(
                    "{}: row {} lacks its query or its text, and would drop out of the ranking\n\
                     help: complete it, or remove it",
                    file.path.display(),
                    at + 1
                );
            }
        }
    }
    if rows.is_empty() {
        bail!("{} has no text\nhelp: check the file, and `column`", files[0].path.display());
    }
    if seen > rows.len() {
        context.notices.push(Remark::EmptyRows { rows: seen - rows.len() }.into());
    }
    Ok(rows)
}

/// The start of each column, far enough to have `wanted` rows with text in all, or to the end.
fn read_columns(
    path: &Path,
    columns: &[corpus::Options],
    wanted: usize,
) -> Result<Vec<Vec<String>>> {
    let mut length = wanted;
    loop {
        let read = |&column| corpus::read_first(path, column, length);
        let texts: Vec<Vec<String>> = columns.iter().map(read).try_collect()?;
        let has_text = |&row: &usize| {
            texts.iter().all(|column| column.get(row).is_some_and(|text| !text.trim().is_empty()))
        };
        if texts[0].len() < length || (0..length).filter(has_text).count() >= wanted {
            return Ok(texts);
        }
        length = length.saturating_mul(2);
    }
}
