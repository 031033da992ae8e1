//! The address of a value in a spec, and a complaint about the value there.

use std::fmt;

/// A path of table keys and list indices, such as `models.cpu.path`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(pub Vec<String>);

impl Key {
    pub fn of(parts: &[&str]) -> Self {
        Self(parts.iter().map(|&part| part.into()).collect())
    }

    pub fn from_pointer(pointer: &str) -> Self {
        Self(
            pointer
                .split('/')
                .skip(1)
                .map(|part| part.replace("~1", "/").replace("~0", "~"))
                .collect(),
        )
    }

    pub fn join(&self, part: impl ToString) -> Self {
        Self([&self.0[..], &[part.to_string()]].concat())
    }

    /// This key, then each table that holds it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        (0..=self.0.len()).rev().map(|length| Self(self.0[..length].into()))
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { key: self.clone(), message: message.into(), help: None, at_name: false }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bare = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let parts =
            self.0.iter().map(|part| if bare(part) { part.clone() } else { format!("{part:?}") });
        f.write_str(&parts.collect::<Vec<_>>().join("."))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("`{key}`: {message}")]
pub struct Problem {
    pub key: Key,
    pub message: String,
    pub help: Option<String>,
    /// Point at the key's name, not at its value.
    pub at_name: bool,
}

impl Problem {
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub fn at_name(self) -> Self {
        Self { at_name: true, ..self }
    }

    /// Offers the nearest of the `known` names to `name`, or else all of them.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let likeness =
            |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
        match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(nearest) if likeness(nearest) > 0.8 => {
                self.help(format!("did you mean `{nearest}`?"))
            }
            Some(_) => self.help(format!("use one of `{}`", known.join("`, `"))),
            None => self,
        }
    }
}
