//! How a spec names a file, and what a task or backend expects to find there.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use indexmap::IndexMap;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Key, Keys};

/// A path, an `hf://owner/repo[@revision][/file]`, or a download.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path, or a table with `url`")]
pub enum Source {
    Path(#[schemars(length(min = 1))] String),
    Download(Download),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Download {
    /// where to download the file from
    pub url: String,
    #[schemars(title = "64 hexadecimal digits", pattern("^[0-9a-fA-F]{64}$"))]
    pub sha256: Option<String>,
    /// used in place of the download when it exists
    pub path: Option<String>,
}

impl Source {
    /// Whether a hash says what it holds: a file's, or a commit's on the hub.
    pub fn is_pinned(&self) -> bool {
        static AT_COMMIT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^hf://[^@]+@[0-9a-f]{40}(/|$)").expect("the pattern is valid")
        });
        matches!(self, Self::Download(Download { sha256: Some(_), .. }))
            || expand(self.written()).is_ok_and(|address| AT_COMMIT.is_match(&address))
    }

    /// The path on this machine that it names, if any, with its variables expanded.
    pub fn local_path(&self) -> Option<String> {
        let written = match self {
            Self::Path(path) => path,
            Self::Download(download) => download.path.as_ref()?,
        };
        expand(written).ok().filter(|path| !path.contains("://"))
    }

    /// The same source, with another path on this machine.
    pub fn at(&self, path: &Path) -> Self {
        let path = path.to_string_lossy().replace("${", "$${");
        match self {
            Self::Path(_) => Self::Path(path),
            Self::Download(own) => Self::Download(Download { path: Some(path), ..own.clone() }),
        }
    }

    /// Its path or address, as the spec wrote it.
    pub fn written(&self) -> &str {
        match self {
            Self::Path(path) => path,
            Self::Download(download) => &download.url,
        }
    }
}

/// A file or files that a cell needs before it can run.
#[derive(Clone, Debug)]
pub struct Want {
    /// The name under which the task or backend will look for it.
    pub name: String,
    pub key: Key,
    pub source: Source,
    pub form: Form,
    /// The start of a corpus, if no more of it will be read.
    pub sample: Option<Sample>,
}

/// The first rows of a corpus that have text in all these columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    pub rows: usize,
    /// With none, it is `prompt` where a file has that, and otherwise `text`.
    pub columns: Vec<String>,
    pub quoting: bool,
}

impl Want {
    /// Asks for the source at `path` among a cell's keys, under the name `a.b` for `["a", "b"]`.
    pub fn new(keys: &Keys, path: &[&str], source: Source, form: Form) -> Self {
        Self { name: path.join("."), key: keys.key(path), source, form, sample: None }
    }

    /// Whether it is a library that runs the model, and no part of the model.
    pub fn is_runtime(&self) -> bool {
        ["library", "provider_library", "delegate"].contains(&self.name.as_str())
    }

    /// Asks, under another name, for the files that lie beside this one.
    pub fn beside(&self, name: &str, files: &'static [&'static str]) -> Self {
        Self { name: name.into(), form: Form::Beside(files), ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    File,
    /// A file; or, where there is none of that bare name, a library for the system to find.
    Library,
    /// A file, and those beside it that it names.
    FileWith(fn(&Path) -> Result<Vec<String>>),
    /// A file, a glob, or a folder's files with one of these endings.
    Items(&'static [&'static str]),
    /// A file, or those of a folder's files that the function picks from their names.
    Bundle(fn(&[String]) -> Result<Vec<String>>),
    /// A bundle that may be large, or the first part of a file that was split.
    Model(&'static ModelForm),
    /// Those of these files that lie beside a file, or in a folder. There may be none.
    Beside(&'static [&'static str]),
}

impl Form {
    /// A file, or all of a folder's.
    pub const ANY: Self = Self::Bundle(|names| Ok(names.into()));
}

#[derive(Debug)]
pub struct ModelForm {
    /// Picks a folder's files from their names.
    pub pick: fn(&[String]) -> Result<Vec<String>>,
    /// Is given the first of those and a repository's address, before any other is downloaded.
    pub vet: fn(&Path, &str) -> Result<()>,
    /// Names the other parts of a single file.
    pub parts: fn(&Path) -> Result<Vec<String>>,
}

/// A shared library that a backend loads at run time, and the wheel that has it.
#[derive(Debug)]
pub struct NativeLibrary {
    pub package: &'static str,
    pub version: &'static str,
    /// The wheel's platform tag, without the architecture.
    pub wheel_platform: &'static str,
    /// The library's path inside the wheel.
    pub member: &'static str,
    /// The library's sha256 by `os-arch`. A wheel's own varies with its Python version.
    pub sha256: &'static [(&'static str, &'static str)],
    /// The environment variable that names another copy.
    pub variable: &'static str,
}

/// A variable's name and its default, which may hold one further variable.
pub const VARIABLE_PATTERN: &str = r"\$\{(\w+)(?::-((?:\$\{[^}]*\}|[^}])*))?\}";

/// Expands a leading `~`, `${VAR}` and `${VAR:-default}`. `$${` is a literal `${`.
pub fn expand(text: &str) -> Result<String> {
    expand_with(text, &IndexMap::new())
}

/// Like [`expand`], with some variables that come before the environment's.
pub fn expand_with(text: &str, own: &IndexMap<&str, String>) -> Result<String> {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&[r"\$\$\{", VARIABLE_PATTERN].join("|")).expect("the pattern is valid")
    });
    let (mut expanded, rest) = match (text.strip_prefix('~'), std::env::home_dir()) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => {
            (home.display().to_string(), rest)
        }
        _ => (String::new(), text),
    };
    let mut done = 0;
    for found in VARIABLE.captures_iter(rest) {
        let whole = found.get_match();
        expanded += &rest[done..whole.start()];
        done = whole.end();
        let Some(name) = found.get(1).map(|name| name.as_str()) else {
            expanded += "${";
            continue;
        };
        let value = own.get(name).cloned().or_else(|| std::env::var(name).ok());
        expanded += &match (value, found.get(2)) {
            (Some(value), default) if !value.is_empty() || default.is_none() => value,
            (_, Some(default)) => expand_with(default.as_str(), own)?,
            _ => bail!(
                "the environment variable `{name}` is not set\nhelp: set it, or write `${{{name}:-default}}`"
            ),
        };
    }
    Ok(expanded + &rest[done..])
}
