//! What follows `hf://` in a source.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::assets::local;

/// A source of the form `[datasets/ or models/]owner/repo[@revision][/path]`.
pub struct Address {
    dataset: bool,
    repository: String,
    /// With any slash escaped.
    pub revision: String,
    pub path: String,
}

impl Address {
    /// Parses what follows `hf://`. The revision is `main` unless one is given.
    pub fn parse(text: &str) -> Result<Self> {
        let dataset = text.starts_with("datasets/");
        let rest = text.strip_prefix("datasets/").or(text.strip_prefix("models/")).unwrap_or(text);
        // These two kinds of revision have slashes of their own.
        let rest = rest.replacen("@refs/pr/", "@refs%2Fpr%2F", 1);
        let rest = rest.replacen("@refs/convert/", "@refs%2Fconvert%2F", 1);
        let mut parts = rest.trim_end_matches('/').splitn(3, '/');
        let owner = parts.next().unwrap_or("");
        let name = parts.next().unwrap_or("");
        let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
        if [owner, name, revision].contains(&"") || !local::stays_inside(&rest) {
            bail!("hf://{text} is not of the form hf://owner/repo[@revision][/file]");
        }
        let path = parts.next().unwrap_or("").into();
        Ok(Self { dataset, repository: format!("{owner}/{name}"), revision: revision.into(), path })
    }

    /// The repository as its web address has it: `[datasets/]owner/repo`.
    pub fn name(&self) -> String {
        if self.dataset { self.kind_and_name() } else { self.repository.clone() }
    }

    /// The repository as the hub's API and cache have it: `models/owner/repo`.
    pub fn kind_and_name(&self) -> String {
        format!("{}/{}", if self.dataset { "datasets" } else { "models" }, self.repository)
    }

    /// The address without its path, as `hf://owner/repo@revision`.
    pub fn repository_at_revision(&self) -> String {
        format!("hf://{}@{}", self.repository, self.revision)
    }

    /// The last part of the path, or the repository's name if there is no path.
    pub fn file_name(&self) -> PathBuf {
        self.name_and_path().file_name().unwrap_or_default().into()
    }

    /// Where the source would be below a folder of cloned repositories.
    pub fn name_and_path(&self) -> PathBuf {
        self.repository.split('/').skip(1).chain([self.path.as_str()]).collect()
    }
}
