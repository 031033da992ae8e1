//! Fetches one address into the cache. Start at [`Remote::cached_at`].
//!
//! A cached file has its sha256 beside it, so damage is noticed even where the spec pins
//! nothing. It only ever appears by rename, under a lock, so runs can share a cache.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ureq::Body;
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};

use crate::files;

const ATTEMPTS: u32 = 3;

/// A file to download, with the bearer token to send and the sha256 that it must have.
pub struct Remote {
    pub url: String,
    pub token: Option<String>,
    pub sha256: Option<String>,
}

impl Remote {
    /// The file `name` in the same remote folder as `url`.
    pub fn beside(url: &str, name: &str, sha256: Option<&str>) -> Self {
        let folder = without_query(url).rsplit_once('/').map_or(url, |(folder, _)| folder);
        let url =
            if name == file_name(url) { url.into() } else { format!("{folder}/{}", escape(name)) };
        Self { url, token: None, sha256: sha256.map(Into::into) }
    }

    /// Makes sure that `path` holds the file, and returns its sha256.
    pub fn cached_at(&self, path: &Path, offline: bool) -> Result<String> {
        let record = hidden_beside(path, "sha256");
        if let Some(sha256) = self.intact_sha256(path, &record) {
            return Ok(sha256);
        }
        if offline {
            let state = if path.exists() { "is damaged or outdated in" } else { "is not in" };
            bail!(
                "{} {state} the cache, and --offline forbids downloading it\n\
                 help: run once without --offline, \
                 or put the file in a folder named by RUNNER_ASSETS",
                self.shown()
            );
        }
        let _lock = lock(path)?;
        // Another run may have fetched the file while this one waited for the lock.
        if let Some(sha256) = self.intact_sha256(path, &record) {
            return Ok(sha256);
        }
        let part = hidden_beside(path, "part");
        let fetched = self.save(&part).and_then(|sha256| {
            files::write_atomically(&record, sha256.as_bytes())?;
            fs::rename(&part, path)?;
            Ok(sha256)
        });
        if fetched.is_err() {
            let _ = fs::remove_file(&part);
        }
        fetched.with_context(|| format!("cannot download {}", self.shown()))
    }

    /// Fetches a short text, without the cache.
    pub fn text(&self) -> Result<String> {
        let mut response = self.request(Some(Duration::from_secs(60)))?;
        Ok(response.body_mut().with_config().limit(64 << 20).read_to_string()?)
    }

    /// The cached file's sha256, if it is the pinned one or, with no pin, the recorded one.
    fn intact_sha256(&self, path: &Path, record: &Path) -> Option<String> {
        let expected = self.sha256.clone().or_else(|| fs::read_to_string(record).ok())?;
        files::sha256_of_file(path).ok().filter(|actual| *actual == expected)
    }

    /// Downloads the file to `part`, and returns its sha256.
    fn save(&self, part: &Path) -> Result<String> {
        let body = self.request(None)?.into_body();
        if !io::stderr().is_terminal() {
            crate::console::say(&format!("downloading {}", self.shown()));
        }
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = bar.with_style(style).with_message(file_name(&self.url));
        let mut file =
            File::create(part).with_context(|| format!("cannot write {}", part.display()))?;
        let copied = io::copy(&mut bar.wrap_read(body.into_reader()), &mut file);
        let received = bar.position();
        bar.finish_and_clear();
        copied.map_err(|cause| {
            anyhow!("it stopped after {received} bytes: {cause}\nhelp: run again")
        })?;
        file.sync_all()?;
        let actual = files::sha256_of_file(part)?;
        match &self.sha256 {
            Some(pinned) if *pinned != actual => bail!(wrong_hash("it", &actual, pinned)),
            _ => Ok(actual),
        }
    }

    /// Sends the request, and sends it again if the server is busy or has a passing fault.
    fn request(&self, limit: Option<Duration>) -> Result<Response<Body>> {
        let agent = ureq::config::Config::builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("runner/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(Duration::from_secs(20)))
            .timeout_connect(Some(Duration::from_secs(20)))
            .timeout_per_read(Some(Duration::from_mins(5)))
            .timeout_global(limit)
            .build()
            .new_agent();
        let mut attempt = 1;
        loop {
            let mut request = agent.get(&self.url);
            if let Some(token) = &self.token {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = request.call().map_err(|cause| {
                anyhow!(
                    "{cause}\n\
                     help: check the network, or put the file in a folder named by RUNNER_ASSETS"
                )
            })?;
            let status = response.status();
            match status.as_u16() {
                200 => return Ok(response),
                429 | 500 | 502..=504 if attempt < ATTEMPTS => {
                    std::thread::sleep(retry_delay(&response, attempt));
                    attempt += 1;
                }
                401 | 403 => bail!(
                    "the server answered {status}\n\
                     help: check the address; a private or gated hf:// repository needs HF_TOKEN"
                ),
                429 | 500.. => bail!("the server answered {status}\nhelp: try again later"),
                _ => bail!("the server answered {status}\nhelp: check the address"),
            }
        }
    }

    /// The address without a query, which may hold a signature.
    fn shown(&self) -> &str {
        without_query(&self.url)
    }
}

/// The wait that the server asks for, up to a minute, or else a second for each attempt so far.
fn retry_delay(response: &Response<Body>, attempt: u32) -> Duration {
    let header = response.headers().get("retry-after");
    let asked = header.and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(asked.unwrap_or(u64::from(attempt)).min(60))
}

/// Waits until no other run is filling the cache entry at `path`.
pub fn lock(path: &Path) -> Result<File> {
    take_lock(path).map_err(|cause| {
        anyhow!(
            "cannot write {}: {cause}\nhelp: set RUNNER_CACHE to a folder that you can write",
            path.display()
        )
    })
}

fn take_lock(path: &Path) -> io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let file = File::create(hidden_beside(path, "lock"))?;
    file.lock()?;
    Ok(file)
}

/// The message for a file whose sha256 is not the pinned one.
pub fn wrong_hash(what: &str, actual: &str, pinned: &str) -> super::WrongFile {
    super::WrongFile(format!(
        "{what} has sha256 {actual}, not the pinned {pinned}\n\
         help: if the file was meant to change, pin the new value"
    ))
}

/// The last part of an address, as a name that is safe to give a file in the cache.
pub fn file_name(url: &str) -> String {
    let escaped = without_query(url).rsplit('/').next().unwrap_or("");
    let last = percent_decode_str(escaped).decode_utf8_lossy();
    if last.is_empty() || last.starts_with('.') || last.contains(['/', '\0']) {
        files::file_name(&last)
    } else {
        last.into()
    }
}

/// Escapes a relative path for use in an address.
pub fn escape(path: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    utf8_percent_encode(path, RESERVED).to_string()
}

fn without_query(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}

fn hidden_beside(path: &Path, ending: &str) -> PathBuf {
    path.with_file_name(format!(".{}.{ending}", path.file_name().unwrap_or_default().display()))
}
