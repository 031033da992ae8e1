//! `hf://` sources: a Hugging Face repository at one commit. Start at [`Snapshot`].

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::download::{Remote, escape};
use super::{Picked, local};
use crate::files;
use crate::spec::Form;

/// A source of the form `[datasets/]owner/repo[@revision][/path]`.
pub struct Address {
    dataset: bool,
    repository: String,
    revision: String,
    pub path: String,
}

impl Address {
    /// Parses what follows `hf://`. The revision is `main` unless one is given.
    pub fn parse(text: &str) -> Result<Self> {
        let dataset = text.starts_with("datasets/");
        let rest = text.strip_prefix("datasets/").unwrap_or(text);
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

/// The part of the hub's repository information that matters here.
#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    rfilename: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    sha256: Option<String>,
}

/// The files of a repository at one commit, and their place in the cache.
pub struct Snapshot {
    /// The repository's name, as `[datasets/]owner/repo`.
    name: String,
    cache: PathBuf,
    listing: Listing,
    /// The folder within the repository that names are relative to.
    prefix: String,
}

impl Snapshot {
    /// Asks the hub which commit the revision is, unless it is a commit that the cache knows.
    pub fn open(
        address: &Address,
        cache: &Path,
        offline: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let Address { repository, revision, .. } = address;
        let kind = if address.dataset { "datasets" } else { "models" };
        let name =
            if address.dataset { format!("datasets/{repository}") } else { repository.clone() };
        let cache = cache.join("hub").join(&name);
        let record = cache.join(files::file_name(revision) + ".json");
        let query = format!("api/{kind}/{repository}/revision/{revision}?blobs=true");
        let cached =
            std::fs::read_to_string(&record).ok().and_then(|text| parse_listing(&text).ok());
        let listing = match cached {
            Some(cached) if offline || cached.sha == *revision => cached,
            Some(cached) => match fetch_listing(&query, &record) {
                Ok(fetched) => fetched,
                Err(_) => {
                    warnings.push(format!(
                        "hf://{name} could not be reached: using the cached commit {}",
                        cached.sha
                    ));
                    cached
                }
            },
            None if offline => bail!(
                "hf://{name} is not in the cache, and --offline forbids downloading it\n\
                 help: run once without --offline"
            ),
            None => fetch_listing(&query, &record)
                .with_context(|| format!("cannot look up hf://{name}@{revision}"))?,
        };
        Ok(Self { name, cache, listing, prefix: String::new() })
    }

    /// Narrows to the folder that holds `path`, and picks its files.
    pub fn pick(
        mut self,
        path: &str,
        form: Form,
        warnings: &mut Vec<String>,
    ) -> Result<(Self, Picked)> {
        let shown = format!("hf://{}/{path}", self.name);
        let all = self.names();
        if all.iter().any(|name| name == path) {
            let name = path.rsplit('/').next().unwrap_or(path);
            self.prefix = path[..path.len() - name.len()].into();
            return Ok((self, Picked::One(name.into())));
        }
        if matches!(form, Form::Items(_)) && local::is_glob(path) {
            return Ok((self, local::matching(path, all).context(shown)?));
        }
        self.prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let names = self.names();
        if names.is_empty() {
            let nearest = all.iter().min_by_key(|name| strsim::levenshtein(name, path));
            bail!(
                "{shown} does not exist\nhelp: the nearest name is {}",
                nearest.map_or("none", String::as_str)
            );
        }
        Ok((self, Picked::from_folder(&shown, names, form, warnings)?))
    }

    /// The folder in the cache that holds the picked files.
    pub fn folder(&self) -> PathBuf {
        self.cache.join(&self.listing.sha).join(&self.prefix)
    }

    /// Where to download a picked file. A pinned `sha256` wins over the one that the hub lists.
    pub fn remote(&self, name: &str, sha256: Option<&str>) -> Result<Remote> {
        let path = format!("{}{}", self.prefix, name.trim_start_matches("./"));
        let entry = self.listing.siblings.iter().find(|entry| entry.rfilename == path);
        let entry = entry.with_context(|| format!("hf://{}/{path} does not exist", self.name))?;
        let sha256 = sha256.or(entry.lfs.as_ref().and_then(|large| large.sha256.as_deref()));
        let location = format!("{}/resolve/{}/{}", self.name, self.listing.sha, escape(&path));
        Ok(hub_remote(&location, sha256))
    }

    fn names(&self) -> Vec<String> {
        let paths = self.listing.siblings.iter().map(|entry| &entry.rfilename);
        let inside = paths.filter_map(|path| path.strip_prefix(&self.prefix));
        inside.filter(|name| local::stays_inside(name)).map(Into::into).collect()
    }
}

/// Asks the hub for a listing, and keeps the answer at `record`.
fn fetch_listing(query: &str, record: &Path) -> Result<Listing> {
    let text = hub_remote(query, None).text()?;
    let listing = parse_listing(&text)?;
    files::write_atomically(record, text.as_bytes())?;
    Ok(listing)
}

fn parse_listing(text: &str) -> Result<Listing> {
    let listing: Listing =
        serde_json::from_str(text).context("the answer is not a list of files")?;
    if listing.sha.is_empty() || !listing.sha.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        bail!("the answer names no commit");
    }
    Ok(listing)
}

fn hub_remote(path: &str, sha256: Option<&str>) -> Remote {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    Remote {
        url: format!("{}/{path}", endpoint.trim_end_matches('/')),
        token: variable("HF_TOKEN"),
        sha256: sha256.map(Into::into),
    }
}
