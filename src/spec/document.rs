//! A spec's TOML as plain values that remember where they were written. Start at [`Document`].

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::{Key, Problem, Table};
use crate::files;

const MAX_SPEC_BYTES: u64 = 8 << 20;
const MAX_SHOWN: usize = 50;

/// Everything that is wrong with a spec or the command line, ready to print.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n\nerror: "))]
pub struct Invalid(Vec<String>);

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self(vec![message.into()])
    }
}

/// A value set from the command line.
#[derive(Clone, Debug)]
pub struct Override {
    /// The flag as typed, for error messages.
    pub flag: String,
    pub key: Key,
    pub value: Value,
}

impl Override {
    /// Reads `key.path=value`. A value that is not TOML is text, so paths need no quotes.
    pub fn parse(setting: &str) -> Result<Self, String> {
        let key_of = |text: &str| -> Option<Key> {
            let mut value = &Value::Object(toml::from_str(&format!("{text} = 0")).ok()?);
            let mut key = Key::default();
            while let Some((name, inner)) = value.as_object().and_then(|table| table.iter().next())
            {
                (key, value) = (key.join(name), inner);
            }
            (!key.0.is_empty()).then_some(key)
        };
        let (key, text) = setting
            .match_indices('=')
            .find_map(|(at, _)| Some((key_of(&setting[..at])?, &setting[at + 1..])))
            .ok_or("expected `key.path=value`, such as `run.timed=20`")?;
        let parsed = DeValue::parse(text)
            .ok()
            .map(|value| plain(value.get_ref(), &key, &mut HashMap::new()));
        let value = parsed.filter(|value| !value.is_null()).unwrap_or_else(|| text.into());
        Ok(Self { flag: format!("--set {setting}"), key, value })
    }
}

#[derive(Clone, Debug)]
enum Place {
    Text { name: Range<usize>, value: Range<usize> },
    Flag(String),
}

#[derive(Debug)]
pub struct Document {
    pub path: PathBuf,
    pub root: Value,
    text: String,
    places: HashMap<Key, Place>,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let text = files::read_text(path, MAX_SPEC_BYTES)
            .map_err(|error| Invalid::new(format!("{error:#}")))?;
        Self::parse(path, text)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, Invalid> {
        let mut document =
            Self { path: path.into(), root: Value::Null, text, places: HashMap::new() };
        let (table, errors) = DeTable::parse_recoverable(&document.text);
        if !errors.is_empty() {
            let mut errors: Vec<_> = errors
                .iter()
                .map(|error| (error.span().unwrap_or(0..0), error.message()))
                .collect();
            // Later complaints about a line only follow from the first.
            errors.sort_by_key(|(span, _)| span.start);
            errors.truncate(MAX_SHOWN);
            errors.dedup_by_key(|(span, _)| document.line_start(span.start));
            return Err(Invalid(
                errors.into_iter().map(|(span, message)| document.excerpt(span, message)).collect(),
            ));
        }
        document.root =
            plain(&DeValue::Table(table.into_inner()), &Key::default(), &mut document.places);
        Ok(document)
    }

    pub fn apply(&mut self, change: &Override) -> Result<(), Invalid> {
        let mut slot = &mut self.root;
        let mut key = Key::default();
        for part in &change.key.0 {
            if slot.is_null() {
                *slot = Table::new().into();
                self.places.insert(key.clone(), Place::Flag(change.flag.clone()));
            }
            let inner = match slot {
                Value::Object(table) => Some(table.entry(part).or_insert(Value::Null)),
                Value::Array(list) => {
                    part.parse().ok().and_then(|index: usize| list.get_mut(index))
                }
                _ => None,
            };
            slot = inner.ok_or_else(|| {
                Invalid::new(format!("{}: `{key}` has no `{part}` to set", change.flag))
            })?;
            key = key.join(part);
        }
        *slot = change.value.clone();
        self.places.retain(|other, _| !other.0.starts_with(&key.0));
        self.places.insert(key, Place::Flag(change.flag.clone()));
        Ok(())
    }

    /// The spec's own folder.
    pub fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// The folder that a relative path at `key` starts from.
    pub fn base(&self, key: &Key) -> &Path {
        match self.place(key) {
            Some(Place::Flag(_)) => Path::new(""),
            _ => self.path.parent().unwrap_or(Path::new("")),
        }
    }

    /// `file:line:column` of the value at `key`, or the flag that set it.
    pub fn locate(&self, key: &Key) -> String {
        match self.place(key) {
            Some(Place::Text { value, .. }) => self.position(value.start),
            Some(Place::Flag(flag)) => flag.clone(),
            None => self.position(0),
        }
    }

    /// Shows each problem beside the text that caused it, in the file's order.
    pub fn invalid(&self, problems: impl IntoIterator<Item = Problem>) -> Invalid {
        let problems: IndexSet<Problem> = problems.into_iter().collect();
        let show = |problem: &Problem| {
            let (at, shown) = match self.place(&problem.key) {
                Some(Place::Text { name, value }) => {
                    let span = if problem.at_name { name } else { value };
                    (span.start, self.excerpt(span.clone(), &problem.message))
                }
                _ => (0, format!("{}: {}", self.locate(&problem.key), problem.message)),
            };
            (
                at,
                shown
                    + &problem
                        .help
                        .as_ref()
                        .map(|help| format!("\nhelp: {help}"))
                        .unwrap_or_default(),
            )
        };
        let mut shown: Vec<_> = problems.iter().take(MAX_SHOWN).map(show).collect();
        shown.sort_by_key(|(at, _)| *at);
        let rest = (problems.len() > MAX_SHOWN)
            .then(|| format!("and {} more", problems.len() - MAX_SHOWN));
        Invalid(shown.into_iter().map(|(_, text)| text).chain(rest).collect())
    }

    fn place(&self, key: &Key) -> Option<&Place> {
        key.ancestors().find_map(|key| self.places.get(&key))
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..self.text.floor_char_boundary(at)].rfind('\n').map_or(0, |newline| newline + 1)
    }

    fn line_and_column(&self, at: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(at)];
        (before.matches('\n').count() + 1, before[self.line_start(at)..].chars().count() + 1)
    }

    fn position(&self, at: usize) -> String {
        let (line, column) = self.line_and_column(at);
        format!("{}:{line}:{column}", self.path.display())
    }

    fn excerpt(&self, span: Range<usize>, message: &str) -> String {
        const CONTEXT: usize = 80;
        let (number, column) = self.line_and_column(span.start);
        let line = self.text[self.line_start(span.start)..].lines().next().unwrap_or("");
        let skipped = column.saturating_sub(CONTEXT);
        let visible = line.chars().skip(skipped).take(2 * CONTEXT);
        let line: String = visible.map(|c| if c.is_control() { ' ' } else { c }).collect();
        let indent = column - 1 - skipped;
        let width = self.text.get(span.clone()).map_or(1, |text| text.chars().count());
        let marks = "^".repeat(width.min(line.chars().count().saturating_sub(indent)).max(1));
        format!(
            "{}: {message}\n{number:>4} | {line}\n     | {:indent$}{marks}",
            self.position(span.start),
            ""
        )
    }
}

/// Converts TOML to JSON values, noting each one's place. A number that JSON cannot hold
/// becomes null, which no key accepts.
fn plain(value: &DeValue, key: &Key, places: &mut HashMap<Key, Place>) -> Value {
    let mut member = |key: Key, name: Range<usize>, value: &toml::Spanned<DeValue>| {
        let converted = plain(value.get_ref(), &key, places);
        places.insert(key, Place::Text { name, value: value.span() });
        converted
    };
    match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).ok().into()
        }
        DeValue::Float(number) => number.as_str().parse::<f64>().ok().into(),
        DeValue::Boolean(truth) => (*truth).into(),
        DeValue::Datetime(date) => date.to_string().into(),
        DeValue::Array(list) => list
            .iter()
            .enumerate()
            .map(|(index, item)| member(key.join(index), item.span(), item))
            .collect(),
        DeValue::Table(table) => table
            .iter()
            .map(|(name, value)| {
                (name.get_ref().to_string(), member(key.join(name.get_ref()), name.span(), value))
            })
            .collect(),
    }
}
