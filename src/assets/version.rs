//! What a server says of a file's version, by which a cached copy is known to be current.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use ureq::Body;
use ureq::http::Response;

use super::request::header;
use crate::files;

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Version {
    Tag(String),
    /// It is compared here, and not sent as `If-Modified-Since`: a server would answer that a file
    /// which was put back to an older one is not modified.
    Dated {
        modified: String,
        length: Option<String>,
    },
}

impl Version {
    pub fn of(response: &Response<Body>) -> Option<Self> {
        let modified = header(response, "last-modified");
        // Dates count seconds, and tags are often made from them, so the file may change unseen.
        if modified.is_some() && modified == header(response, "date") {
            return None;
        }
        if let Some(tag) = header(response, "etag") {
            return Some(Self::Tag(tag.into()));
        }
        let length = header(response, "content-length").map(Into::into);
        Some(Self::Dated { modified: modified?.into(), length })
    }

    pub fn tag(&self) -> Option<&str> {
        match self {
            Self::Tag(tag) => Some(tag),
            Self::Dated { .. } => None,
        }
    }

    /// The version that is on record, if it is of the file with this sha256.
    pub fn read(record: &Path, sha256: &str) -> Option<Self> {
        let (of, version): (String, Self) = serde_json::from_slice(&fs::read(record).ok()?).ok()?;
        (of == sha256).then_some(version)
    }

    pub fn write(&self, record: &Path, sha256: &str) -> Result<()> {
        files::write_atomically(record, &serde_json::to_vec(&(sha256, self))?)
    }
}
