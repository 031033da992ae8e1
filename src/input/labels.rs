//! A classifier's labels file: lines, CSV or JSON, with or without indices. Start at [`Labels`].

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::Value;

use crate::files;

/// The headings under which a CSV file may have its names, the likeliest first.
const NAME_HEADINGS: [&str; 7] =
    ["display_name", "name", "class_name", "label_name", "label", "class", "category"];

pub type Names = BTreeMap<usize, String>;

pub struct Labels {
    /// Each way in which the file can be read, the likeliest first.
    readings: Vec<Names>,
}

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, 256 << 20)?.replace("\r\n", "\n").replace('\r', "\n");
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut readings = Vec::new();
        match ending.as_str() {
            "json" => readings
                .push(from_json(&files::parse_json(path, &text)?).with_context(|| {
                format!(
                    "{} holds no labels\nhelp: give a list of names, or a table of them by index",
                    path.display()
                )
            })?),
            "csv" | "tsv" => {
                readings.extend(from_table(&text).into_iter().chain(from_lines(&text)))
            }
            _ => readings.extend(from_lines(&text)),
        }
        Ok(Self { readings })
    }

    /// The names by index, where the number of classes is not known.
    pub fn likeliest(&self) -> &Names {
        &self.readings[0]
    }

    /// The names by index, or `None` if they do not fit a model with this many classes: a file
    /// that is one line short would name each class after its neighbour. There may be gaps.
    pub fn for_classes(&self, classes: usize) -> Option<&Names> {
        self.readings.iter().find(|names| {
            names.contains_key(&0) && names.keys().next_back() == Some(&(classes - 1))
        })
    }
}

/// Finds classes by name.
pub struct LabelIndex {
    by_whole_name: HashMap<String, Vec<usize>>,
    /// ImageNet's labels list synonyms, and may start with a WordNet id.
    by_part: HashMap<String, Vec<usize>>,
}

impl LabelIndex {
    pub fn new(names: &Names) -> Self {
        let mut parts = Vec::new();
        for (&index, name) in names {
            let (id, synonyms) = match name.split_once(' ') {
                Some((id, rest)) if is_wordnet_id(id) => (Some(id), rest),
                _ => (None, name.as_str()),
            };
            parts.extend(synonyms.split(',').chain(id).map(|part| (loosely(part), index)).unique());
        }
        let whole_names = names.iter().map(|(&index, name)| (loosely(name), index));
        Self {
            by_whole_name: whole_names.into_group_map(),
            by_part: parts.into_iter().into_group_map(),
        }
    }

    /// Every class that goes by this name, whatever its case, and with `_` for a space.
    pub fn find(&self, name: &str) -> &[usize] {
        let name = loosely(name);
        self.by_whole_name.get(&name).or(self.by_part.get(&name)).map_or(&[], Vec::as_slice)
    }
}

fn loosely(name: &str) -> String {
    name.trim().to_lowercase().replace('_', " ")
}

fn is_wordnet_id(word: &str) -> bool {
    word.len() == 9 && word.strip_prefix('n').is_some_and(|digits| digits.parse::<u32>().is_ok())
}

fn in_order<'a>(names: impl IntoIterator<Item = &'a str>) -> Names {
    names.into_iter().map(String::from).enumerate().collect()
}

/// Gives `None` unless every entry has an index, and no index comes twice.
fn by_index<'a>(entries: impl Iterator<Item = Option<(usize, &'a str)>>) -> Option<Names> {
    let mut names = Names::new();
    for entry in entries {
        let (index, name) = entry?;
        if names.insert(index, name.into()).is_some() {
            return None;
        }
    }
    Some(names)
}

/// A line is a name, or `7 name`, `7: name` or `7,name`. A blank one may stand for a class.
fn from_lines(text: &str) -> Vec<Names> {
    let lines = text.trim_end().split('\n').map(str::trim);
    let named = lines.clone().filter(|line| !line.is_empty());
    let is_separator = |c: char| c.is_whitespace() || ":,;".contains(c);
    let numbered = by_index(named.clone().map(|line| {
        let (index, name) = line.split_once(is_separator)?;
        Some((index.parse().ok()?, name.trim_start_matches(is_separator)))
    }));
    numbered.into_iter().chain([in_order(named), in_order(lines)]).collect()
}

/// A table has indices in one column, or a heading over its names, or both.
fn from_table(text: &str) -> Option<Names> {
    let first_line = text.lines().next()?;
    let separator = b"\t;".iter().find(|&&mark| first_line.as_bytes().contains(&mark));
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(*separator.unwrap_or(&b',')).has_headers(false).trim(csv::Trim::All);
    let rows: Vec<_> = builder.from_reader(text.as_bytes()).into_records().try_collect().ok()?;
    let first = rows.first()?;
    let body_has_numbers_in =
        |column: usize| rows[1..].iter().all(|row| row[column].parse::<usize>().is_ok());
    let (index_columns, text_columns): (Vec<_>, Vec<_>) =
        (0..first.len()).partition(|&column| body_has_numbers_in(column));
    let headed = NAME_HEADINGS.iter().find_map(|heading| {
        text_columns.iter().find(|&&column| first[column].eq_ignore_ascii_case(heading))
    });
    let name_column = *headed.or(text_columns.last())?;
    let Some(&index_column) = index_columns.first() else {
        return headed.map(|_| in_order(rows[1..].iter().map(|row| &row[name_column])));
    };
    let heading_rows = usize::from(first[index_column].parse::<usize>().is_err());
    let body = rows[heading_rows..].iter();
    by_index(body.map(|row| Some((row[index_column].parse().ok()?, &row[name_column]))))
}

/// JSON has a list of names, or a table from index to name or back. A `config.json` has `id2label`.
fn from_json(json: &Value) -> Option<Names> {
    match json.get("id2label").unwrap_or(json) {
        Value::Array(list) => {
            Some(in_order(list.iter().map(json_name).collect::<Option<Vec<_>>>()?))
        }
        Value::Object(table) => by_index(table.iter().map(|(key, value)| match value.as_u64() {
            Some(index) => Some((index as usize, key.as_str())),
            None => Some((key.parse().ok()?, json_name(value)?)),
        })),
        _ => None,
    }
}

/// Keras lists each class as its WordNet id and then its name.
fn json_name(value: &Value) -> Option<&str> {
    value.as_array().and_then(|parts| parts.last()).unwrap_or(value).as_str()
}
