//! `hf://` sources: a Hugging Face repository at one commit. Start at [`Snapshot`].
//!
//! A snapshot's files lie together in our own cache. Each is a download, or a link into the cache
//! of the hub's own client.

mod address;
mod client;
mod listing;
mod login;
mod shared;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ureq::http::StatusCode;

use super::download::{self, escape, written};
use super::request::{Refusal, is_gone_from_hub};
use super::{Picked, WrongFile, local};
use crate::files;
use crate::spec::Form;
use crate::text::count;
use crate::value::{DoubtName, Notice};
pub use address::Address;
use client::Client;
use listing::Listing;
use shared::Shared;

const GO_ONLINE: &str = "help: run once online, without --offline or HF_HUB_OFFLINE";

/// The files of a repository at one commit, and their place in the cache.
pub struct Snapshot {
    /// The repository's name, as `[datasets/]owner/repo`.
    name: String,
    client: Client,
    cache: PathBuf,
    shared: Shared,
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
        notices: &mut Vec<Notice>,
    ) -> Result<Self> {
        let Address { revision, .. } = address;
        let name = address.name();
        let client = Client::from_environment(offline);
        let shared = Shared::new(&client.cache, address);
        let cache = cache.join("hub").join(&name);
        let record = cache.join(files::file_name(revision) + ".json");
        let listing = match known_listing(&record, &shared, revision) {
            Some(known) if client.offline || (known.is_final && known.commit == *revision) => known,
            None if client.offline => bail!(
                "hf://{name} is not in the cache, and --offline forbids downloading it\n{GO_ONLINE}"
            ),
            known => match (look_up(&client, address, &record), known) {
                (Ok(listing), _) => listing,
                (Err(_), Some(known)) if known.commit == *revision => known,
                (Err(error), Some(known)) if !is_gone_from_hub(&error) => {
                    let doubt = DoubtName::StaleFile.because(format!(
                        "hf://{name} could not be looked up ({}): using the cached commit {}; \
                         name that commit after an `@`, or run with --offline",
                        error.to_string().lines().next().unwrap_or_default(),
                        known.commit
                    ));
                    notices.push(doubt.into());
                    known
                }
                (Err(error), _) => {
                    return Err(error.context(format!("cannot look up hf://{name}@{revision}")));
                }
            },
        };
        Ok(Self { name, client, cache, shared, listing, prefix: String::new() })
    }

    /// Narrows to the folder that holds `path`, and picks its files.
    pub fn pick(
        mut self,
        path: &str,
        form: Form,
        notices: &mut Vec<Notice>,
    ) -> Result<(Self, Picked)> {
        let shown = format!("hf://{}/{path}", self.name);
        let all = self.names();
        if all.iter().any(|name| name == path) {
            let name = path.rsplit('/').next().unwrap_or(path);
            self.prefix = path[..path.len() - name.len()].into();
            return Ok((self, Picked::One(name.into())));
        }
        if self.listing.is_partial {
            // A data set would just be smaller, and a model loads without an optional file.
            let message = format!(
                "{shown} was taken from the {} that the hub's cache has of that repository, \
                 which may not be all; run once online",
                count(all.len(), "file")
            );
            notices.push(DoubtName::StaleFile.because(message).into());
        }
        if let Form::Items(endings) = form
            && local::is_glob(path)
        {
            return Ok((self, Picked::from_glob(&shown, path, all, endings)?));
        }
        self.prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let names = self.names();
        if names.is_empty() && self.listing.is_partial {
            bail!("{shown} is not in the cache\n{GO_ONLINE}");
        }
        if names.is_empty() {
            let nearest = all.iter().min_by_key(|name| strsim::levenshtein(name, path));
            bail!(
                "{shown} does not exist\nhelp: the nearest name is {}",
                nearest.map_or("none", String::as_str)
            );
        }
        Ok((self, Picked::from_folder(&shown, names, form)?))
    }

    /// The folder in the cache that holds the picked files.
    pub fn folder(&self) -> PathBuf {
        self.cache.join(&self.listing.commit).join(&self.prefix)
    }

    /// Brings a picked file into [`Self::folder`], and returns its sha256. A `pinned` one wins
    /// over the one that the hub lists. With `shares`, a large download goes to the hub's cache.
    pub fn fetch(&self, name: &str, pinned: Option<&str>, shares: bool) -> Result<String> {
        let Listing { commit, entries, .. } = &self.listing;
        let path = format!("{}{}", self.prefix, name.trim_start_matches("./"));
        let Some(entry) = entries.iter().find(|entry| entry.path == path) else {
            if self.listing.is_partial {
                bail!("hf://{}/{path} is not in the cache\n{GO_ONLINE}", self.name);
            }
            bail!("hf://{}/{path} does not exist", self.name);
        };
        let location = format!("{}/resolve/{commit}/{}", self.name, escape(&path));
        let remote = self.client.remote(&location, pinned.or(entry.sha256()));
        let place = self.folder().join(name);
        if let Some(sha256) = remote.intact_sha256(&place) {
            return Ok(sha256);
        }
        if let Some((copy, sha256)) = self.shared.find(commit, entry) {
            return download::link(&place, &copy, sha256);
        }
        let fetched = remote.cached_at(&place, self.client.offline);
        let sha256 = fetched.map_err(|error| self.advise_on_size(error, &path))?;
        if pinned.is_none() && !shared::has_git_id(&place, entry) {
            let _ = std::fs::remove_file(&place);
            bail!(WrongFile(format!(
                "what came for hf://{}/{path} is not the file that the hub lists\n\
                 help: check any proxy, and run again",
                self.name
            )));
        }
        // Where that cache is on another disk, or cannot be written, the file stays in ours.
        if shares
            && entry.sha256() == Some(&sha256)
            && let Ok(blob) = self.shared.adopt(&place, commit, &path, &sha256)
        {
            return download::link(&place, &blob, sha256);
        }
        Ok(sha256)
    }

    /// The hub may refuse a plain request for a file of over 50 GB. Its own client has another
    /// protocol for those, and leaves them where [`Shared::find`] looks.
    fn advise_on_size(&self, mut error: anyhow::Error, path: &str) -> anyhow::Error {
        if let Some(refusal) = error.downcast_mut::<Refusal>()
            && refusal.status == StatusCode::BAD_REQUEST
        {
            let (repository, kind) = match self.name.strip_prefix("datasets/") {
                Some(repository) => (repository, " --repo-type dataset"),
                None => (&*self.name, ""),
            };
            refusal.help = format!(
                "a file of over 50 GB needs the hub's own client: run \
                 `hf download {repository} {} --revision {}{kind}`, and then this again",
                shlex::try_quote(path).unwrap_or_default(),
                self.listing.commit
            );
        }
        error
    }

    fn names(&self) -> Vec<String> {
        let paths = self.listing.entries.iter().map(|entry| &entry.path);
        let inside = paths.filter_map(|path| path.strip_prefix(&self.prefix));
        inside.filter(|name| local::stays_inside(name)).map(Into::into).collect()
    }
}

/// What the two caches know of a revision. If they disagree, the one that asked later wins.
fn known_listing(record: &Path, shared: &Shared, revision: &str) -> Option<Listing> {
    let theirs_is_later = written(&shared.reference(revision)) > written(record);
    match (Listing::read(record), shared.listing(revision)) {
        (Some(ours), Some(theirs)) if theirs_is_later && theirs.commit != ours.commit => {
            Some(theirs)
        }
        (ours, theirs) => ours.or(theirs),
    }
}

/// Asks the hub for the revision's listing, and keeps it at `record`.
fn look_up(client: &Client, address: &Address, record: &Path) -> Result<Listing> {
    let commit = client.commit(address)?;
    let listing = match Listing::read(record) {
        Some(kept) if kept.is_final && kept.commit == commit => kept,
        _ => client.list(address, &commit)?,
    };
    listing.write(record)?;
    Ok(listing)
}
