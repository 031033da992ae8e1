//! A spec's TOML as plain values that remember where they were written. Start at [`Document`].

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::excerpt::Position;
use super::references::members;
use super::{Key, Override, Problem, Table};
use crate::console::secrets;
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

#[derive(Clone, Debug)]
pub(super) enum Place {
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
    /// Reads a spec's file, and sets what the command line overrides.
    pub fn read(path: &Path, overrides: &[Override]) -> Result<Self, Invalid> {
        let text = files::read_text(path, MAX_SPEC_BYTES)
            .map_err(|error| Invalid::new(format!("{error:#}")))?;
        let mut document = Self::parse(path, text)?;
        for change in overrides {
            document.apply(change)?;
        }
        Ok(document)
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(path: &Path, text: String) -> Result<Self, Invalid> {
        let mut document =
            Self { path: path.into(), root: Value::Null, text, places: HashMap::new() };
        let (table, errors) = DeTable::parse_recoverable(&document.text);
        document.root =
            plain(&DeValue::Table(table.into_inner()), &Key::default(), &mut document.places);
        // Errors quote the spec, so this cannot wait until it is known to be valid.
        secrets::learn(secrets::found_in(&document.root));
        if !errors.is_empty() {
            return Err(document.syntax_errors(&errors));
        }
        Ok(document)
    }

    fn syntax_errors(&self, errors: &[toml::de::Error]) -> Invalid {
        let shown = errors
            .iter()
            .map(|error| (error.span().unwrap_or(0..0), error.message()))
            .sorted_by_key(|(span, _)| span.start)
            .take(MAX_SHOWN)
            // Later complaints about a line only follow from the first.
            .unique_by(|(span, _)| Position::of(&self.text, span.start).line)
            .map(|(span, message)| self.excerpt(span, message));
        Invalid(shown.collect())
    }

    /// Sets one value, making the tables on the way to it.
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
        change.remove_rivals(&mut self.root);
        secrets::learn(secrets::found_in(&self.root));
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

    /// Whether a flag set just this key.
    pub fn is_from_flag(&self, key: &Key) -> bool {
        matches!(self.places.get(key), Some(Place::Flag(_)))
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
        let problems = problems.into_iter().unique().collect_vec();
        let mut shown = problems
            .iter()
            .take(MAX_SHOWN)
            .sorted_by_key(|problem| self.span(problem).map_or(0, |span| span.start))
            .map(|problem| self.show(problem))
            .collect_vec();
        if problems.len() > MAX_SHOWN {
            shown.push(format!("and {} more", problems.len() - MAX_SHOWN));
        }
        Invalid(shown)
    }

    fn show(&self, problem: &Problem) -> String {
        let shown = match self.span(problem) {
            Some(span) => self.excerpt(span, &problem.message),
            None => format!("{}: {}", self.locate(&problem.key), problem.message),
        };
        match &problem.help {
            Some(help) => format!("{shown}\nhelp: {help}"),
            None => shown,
        }
    }

    /// The text that a problem points at, unless a flag set the value.
    fn span(&self, problem: &Problem) -> Option<Range<usize>> {
        match self.place(&problem.key)? {
            Place::Text { name, .. } if problem.at_name => Some(name.clone()),
            Place::Text { value, .. } => Some(value.clone()),
            Place::Flag(_) => None,
        }
    }

    fn place(&self, key: &Key) -> Option<&Place> {
        key.ancestors().find_map(|key| self.places.get(&key))
    }

    fn position(&self, offset: usize) -> String {
        let Position { line, column, .. } = Position::of(&self.text, offset);
        format!("{}:{line}:{column}", self.path.display())
    }

    fn excerpt(&self, span: Range<usize>, message: &str) -> String {
        let position = self.position(span.start);
        format!(
            "{position}: {message}\n{}",
            super::excerpt::underlined(&self.text_without_env(), span)
        )
    }

    /// The text, with stars over each value of an `env` that could be a secret.
    fn text_without_env(&self) -> String {
        let mut text = self.text.clone();
        for (model, keys) in members(&self.root["models"]) {
            for (name, value) in members(&keys["env"]) {
                let place = self.places.get(&Key::of(&["models", &model, "env", &name]));
                if let Some(Place::Text { value: span, .. }) = place
                    && value.as_str().is_some_and(secrets::could_be_secret)
                {
                    let stars = self.text[span.clone()].bytes();
                    let stars = stars.map(|byte| if byte == b'\n' { '\n' } else { '*' });
                    text.replace_range(span.clone(), &stars.collect::<String>());
                }
            }
        }
        text
    }
}

/// Converts TOML to JSON values, noting each one's place. A number that JSON cannot hold
/// becomes null, which no key accepts.
pub(super) fn plain(value: &DeValue, key: &Key, places: &mut HashMap<Key, Place>) -> Value {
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
