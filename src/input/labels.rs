//! A classifier's labels file: lines, CSV or JSON, with or without indices. Start at [`Labels`].

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::Value;

use super::corpus::Table;
use crate::files;

/// The labels of ImageNet-21k take about 1 MiB. Held in memory, a file takes many times its size.
const MAX_BYTES: u64 = 8 << 20;

/// The headings under which a CSV file may have its names, the likeliest first.
const NAME_HEADINGS: [&str; 7] =
    ["display_name", "name", "class_name", "label_name", "label", "class", "category"];

pub type Names = BTreeMap<usize, String>;

pub struct Labels {
    /// Each way in which the file can be read, the likeliest first.
    readings: Vec<Names>,
    /// The WordNet id of each class, where the file has that apart from its name.
    ids: Names,
}

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, MAX_BYTES)?.replace("\r\n", "\n").replace('\r', "\n");
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut readings = Vec::new();
        let mut ids = Names::new();
        match ending.as_str() {
            "json" => {
                let json = files::parse_json(path, &text)?;
                readings.push(from_json(&json, <[Value]>::last).with_context(|| {
                    format!(
                        "{} holds no labels\nhelp: give a list of names, or a table of them by index",
                        path.display()
                    )
                })?);
                ids = from_json(&json, <[Value]>::first).unwrap_or_default();
            }
            "csv" | "tsv" => {
                readings.extend(from_table(&text).with_context(|| path.display().to_string())?)
            }
            _ => readings.extend(from_lines(&text)),
        }
        Ok(Self { readings, ids })
    }

    /// The labels in a model's own settings, unless they are only `transformers`' placeholders.
    pub fn of_model(json: &Value) -> Option<Self> {
        let names = from_json(json, <[Value]>::last)?;
        let are_placeholders = names.iter().all(|(index, name)| *name == format!("LABEL_{index}"));
        (!are_placeholders).then(|| Self { readings: vec![names], ids: Names::new() })
    }

    /// Finds the classes of one of its readings by name.
    pub fn index(&self, names: &Names) -> LabelIndex {
        LabelIndex::new(names, &self.ids)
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
    fn new(names: &Names, ids: &Names) -> Self {
        let mut parts = ids.iter().map(|(&index, id)| (loosely(id), index)).collect_vec();
        for (&index, name) in names {
            let (id, synonyms) = match name.split_once(' ') {
                Some((id, rest)) if is_wordnet_id(id) => (Some(id), rest),
                _ => (None, name.as_str()),
            };
            parts.extend(synonyms.split(',').chain(id).map(|part| (loosely(part), index)));
        }
        let whole_names = names.iter().map(|(&index, name)| (loosely(name), index));
        Self {
            by_whole_name: whole_names.into_group_map(),
            by_part: parts.into_iter().unique().into_group_map(),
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

pub fn is_wordnet_id(word: &str) -> bool {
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

/// A table has indices in one column, or a heading over its names, or both. A file that has
/// neither is lines, whose commas are a part of the names.
fn from_table(text: &str) -> Result<Vec<Names>> {
    let Some(Table { first_row, other_rows }) = Table::parse(text)? else {
        return Ok(from_lines(text));
    };
    let is_name_heading =
        |field: &String| NAME_HEADINGS.iter().any(|heading| field.eq_ignore_ascii_case(heading));
    let has_name_heading = first_row.iter().any(is_name_heading);
    let other_rows = match other_rows {
        Ok(rows) => rows,
        Err(fault) if has_name_heading => return Err(fault),
        Err(_) => return refuse_broken_table(text).map(|()| from_lines(text)),
    };
    let mut readings = Vec::from_iter(from_columns(&first_row, &other_rows));
    ensure!(
        !readings.is_empty() || !has_name_heading,
        "it has no names, or an index comes twice or is no whole number\n\
         help: give each class one row, with its index and its name"
    );
    if first_row.len() == 1 || readings.is_empty() {
        refuse_broken_table(text)?;
    }
    if first_row.len() == 1 {
        // Quotes are no part of a name, and a class may be called `label`.
        let names = [&first_row].into_iter().chain(&other_rows).map(|row| &row[0]).join("\n");
        readings.extend(from_lines(&names));
    }
    if first_row.len() == 1 || readings.is_empty() {
        readings.extend(from_lines(text));
    }
    Ok(readings)
}

/// As lines, a table below a title would give that title to the first class.
fn refuse_broken_table(text: &str) -> Result<()> {
    const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
    let has_index = |line: &str| {
        line.split_once(SEPARATORS).is_some_and(|(start, _)| index(start.trim()).is_some())
    };
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let (indexed, others): (Vec<_>, Vec<_>) = lines.partition(|(line, _)| has_index(line));
    match others.first() {
        Some((_, number)) if indexed.len() >= others.len() => bail!(
            "line {number} is neither a class with its index nor the header of these columns\n\
             help: remove any title or note, and put quotes around a name that holds the separator"
        ),
        _ => Ok(()),
    }
}

fn from_columns(first: &[String], others: &[Vec<String>]) -> Option<Names> {
    // One that is miswritten must not turn the other indices into text.
    let has_numbers = |&column: &usize| {
        2 * others.iter().filter(|row| index(&row[column]).is_some()).count() > others.len()
    };
    let (number_columns, mut text_columns): (Vec<_>, Vec<_>) =
        (0..first.len()).partition(has_numbers);
    text_columns.retain(|&column| others.iter().any(|row| !row[column].is_empty()));
    let headed = |columns: &[usize]| {
        NAME_HEADINGS.iter().find_map(|heading| {
            columns.iter().copied().find(|&column| first[column].eq_ignore_ascii_case(heading))
        })
    };
    let name_column =
        headed(&text_columns).or(text_columns.last().copied()).or(headed(&number_columns))?;
    let index_columns = number_columns.into_iter().filter(|&column| column != name_column);
    // pandas puts its own numbers of the rows first, under no heading.
    let Some(index_column) = index_columns.min_by_key(|&column| first[column].is_empty()) else {
        headed(&[name_column])?;
        return Some(in_order(others.iter().map(|row| row[name_column].as_str())));
    };
    let first_class = index(&first[index_column]).map(|_| first);
    let rows = first_class.into_iter().chain(others.iter().map(Vec::as_slice));
    by_index(rows.map(|row| Some((index(&row[index_column])?, row[name_column].as_str()))))
}

/// pandas writes `7.0` in a column that has ever had a gap.
fn index(field: &str) -> Option<usize> {
    field.strip_suffix(".0").unwrap_or(field).parse().ok()
}

/// JSON has a list of names, or a table from index to name or back. A `config.json` has `id2label`.
///
/// Keras lists each class as its WordNet id and then its name, of which `part` takes one.
fn from_json(json: &Value, part: fn(&[Value]) -> Option<&Value>) -> Option<Names> {
    let name = |value| json_name(value, part);
    match json.get("id2label").unwrap_or(json) {
        Value::Array(list) => Some(in_order(list.iter().map(name).collect::<Option<Vec<_>>>()?)),
        Value::Object(table) => by_index(table.iter().map(|(key, value)| match value.as_u64() {
            Some(index) => Some((index as usize, key.as_str())),
            None => Some((key.parse().ok()?, name(value)?)),
        })),
        _ => None,
    }
}

fn json_name(value: &Value, part: fn(&[Value]) -> Option<&Value>) -> Option<&str> {
    value.as_array().and_then(|parts| part(parts)).unwrap_or(value).as_str()
}
