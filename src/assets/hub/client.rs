//! The user's settings for the hub, read as `huggingface_hub` reads them, and the hub's API.

use std::collections::HashSet;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Address;
use super::listing::{Entry, Listing, is_hash};
use super::login;
use crate::assets::download::Remote;
use crate::assets::request::{self, Cut, Wanted};
use crate::assets::user_cache;
use crate::spec::expand;

pub struct Client {
    endpoint: String,
    token: Option<String>,
    /// The folder in which `huggingface_hub` keeps its downloads.
    pub cache: PathBuf,
    pub offline: bool,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct TreeItem {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    oid: Option<String>,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl Client {
    pub fn from_environment(offline: bool) -> Self {
        let home = path(&["HF_HOME"]).unwrap_or_else(|| user_cache().join("huggingface"));
        let token_file = path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home.join("token"));
        let offline = offline || is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]);
        let token = if offline || is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
            None
        } else {
            variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(|| login::token(&token_file))
        };
        let endpoint = variable(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".into());
        Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            token,
            cache: path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or(home.join("hub")),
            offline,
        }
    }

    pub fn remote(&self, path: &str, sha256: Option<&str>) -> Remote {
        Remote {
            url: format!("{}/{path}", self.endpoint),
            token: self.token.clone(),
            sha256: sha256.map(Into::into),
        }
    }

    /// The commit that the address's revision stands for now.
    pub fn commit(&self, address: &Address) -> Result<String> {
        let query = format!("api/{}/revision/{}", address.kind_and_name(), address.revision);
        let (Revision { sha }, _) = self.ask(&query)?;
        ensure!(is_hash(&sha, 40), "the answer names no commit");
        Ok(sha)
    }

    /// Every file of a commit, from all the pages of the hub's list.
    pub fn list(&self, address: &Address, commit: &str) -> Result<Listing> {
        let tree = format!("api/{}/tree/{commit}", address.kind_and_name());
        let mut entries = Vec::new();
        let mut has_masked_hash = false;
        let mut asked = HashSet::new();
        let mut next = Some("recursive=true&expand=false".to_owned());
        while let Some(query) = next {
            ensure!(asked.insert(query.clone()), "the pages of its list of files go in a circle");
            let items: Vec<TreeItem>;
            (items, next) = self.ask(&format!("{tree}?{query}"))?;
            for item in items.into_iter().filter(|item| item.kind == "file") {
                let is_large = item.lfs.is_some();
                let entry = Entry::new(item.path, item.lfs.map(|large| large.oid).or(item.oid));
                has_masked_hash |= is_large && entry.sha256().is_none();
                entries.push(entry);
            }
        }
        Ok(Listing {
            commit: commit.into(),
            entries,
            is_final: !has_masked_hash,
            is_partial: false,
        })
    }

    /// An answer of the API, and the query that gives its next page. The rest of that page's
    /// address is not used, so that the token goes only to the endpoint.
    fn ask<T: DeserializeOwned>(&self, path: &str) -> Result<(T, Option<String>)> {
        let url = format!("{}/{path}", self.endpoint);
        let limit = Some(Duration::from_secs(60));
        let mut body = Vec::new();
        let response = request::with_retries(|| {
            let mut response =
                request::get_once(&url, self.token.as_deref(), Wanted::Whole, limit)?;
            body.clear();
            let mut reader = response.body_mut().with_config().limit(64 << 20).reader();
            let read = reader.read_to_end(&mut body);
            read.map_err(|cause| Cut { received: body.len() as u64, cause })?;
            Ok(response)
        })?;
        let mut links = request::header(&response, "link").unwrap_or("").split('<');
        let next = links.find(|link| link.contains("rel=\"next\""));
        let next = next.and_then(|link| Some(link.split_once('>')?.0.split_once('?')?.1.into()));
        Ok((serde_json::from_slice(&body).context("the answer is not the hub's")?, next))
    }
}

/// The first of these variables that is set and not blank.
fn variable(names: &[&str]) -> Option<String> {
    let values = names.iter().filter_map(|name| std::env::var(name).ok());
    values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
}

fn path(names: &[&str]) -> Option<PathBuf> {
    std::path::absolute(expand(&variable(names)?).ok()?).ok()
}

fn is_on(names: &[&str]) -> bool {
    variable(names)
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}
