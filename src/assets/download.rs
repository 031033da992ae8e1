//! Fetches one address into the cache. Start at [`Remote::cached_at`].
//!
//! A cached file has its sha256 beside it, so damage is noticed even where the spec pins
//! nothing. It only ever appears by rename, under a lock, so runs can share a cache.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use ureq::Body;
use ureq::http::{Response, StatusCode};

use super::request::{self, Cut, Wanted};
use super::version::Version;
use crate::value::{Doubt, DoubtName};
use crate::{console, files};

/// How often one run takes up a download that was cut.
const RESUMPTIONS: u32 = request::ATTEMPTS - 1;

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
        if let Some(sha256) = self.intact_sha256(path) {
            return Ok(sha256);
        }
        if offline {
            let state = if path.exists() { "is damaged or outdated in" } else { "is not in" };
            bail!(
                "{} {state} the cache, and --offline forbids downloading it\n\
                 help: run once without --offline or HF_HUB_OFFLINE, \
                 or put the file in a folder named by RUNNER_ASSETS",
                self.shown()
            );
        }
        let _lock = lock(path)?;
        // Another run may have fetched the file while this one waited for the lock.
        if let Some(sha256) = self.intact_sha256(path) {
            return Ok(sha256);
        }
        let part = hidden_beside(path, "part");
        let fetched = self.save(&part).and_then(|sha256| put_in_place(&part, path, sha256));
        fetched.with_context(|| format!("cannot download {}", self.shown()))
    }

    /// Like [`Self::cached_at`], for an address with no sha256, whose file may have changed. With
    /// the sha256 comes a doubt, if the cached copy had to do.
    pub fn refreshed_at(&self, path: &Path) -> Result<(String, Option<Doubt>)> {
        let failed = || format!("cannot download {}", self.shown());
        // It is taken before asking, so that a run which waits finds the other's download. A cache
        // that cannot be written still serves a file that has not changed.
        let lock = lock(path);
        let record = hidden_beside(path, "version");
        let cached = self.intact_sha256(path);
        let known = cached.as_ref().and_then(|sha256| Version::read(&record, sha256));
        let wanted =
            known.as_ref().and_then(Version::tag).map_or(Wanted::Whole, Wanted::UnlessTagged);
        let response = match (request::get(&self.url, self.token.as_deref(), wanted), &cached) {
            (Ok(response), _) => response,
            (Err(error), Some(sha256)) if !request::is_gone(&error) => {
                let doubt = DoubtName::StaleFile.because(format!(
                    "{} could not be asked ({}), so its cached copy may be out of date; \
                     add sha256 = \"{sha256}\" beside its url, or run with --offline",
                    self.shown(),
                    error.to_string().lines().next().unwrap_or_default()
                ));
                return Ok((sha256.clone(), Some(doubt)));
            }
            (Err(error), _) => return Err(error.context(failed())),
        };
        let version = Version::of(&response);
        let is_same =
            response.status() == StatusCode::NOT_MODIFIED || (known.is_some() && known == version);
        if let Some(sha256) = cached
            && is_same
        {
            return Ok((sha256, None));
        }
        let _lock = lock?;
        let part = hidden_beside(path, "part");
        let version = self.save_whole(Some(response), &part).with_context(failed)?;
        let sha256 = put_in_place(&part, path, files::sha256_of_file(&part)?)?;
        if let Some(version) = version {
            version.write(&record, &sha256)?;
        }
        Ok((sha256, None))
    }

    /// The cached file's sha256, if it is the pinned one or, with no pin, the recorded one.
    pub fn intact_sha256(&self, path: &Path) -> Option<String> {
        let recorded = || fs::read_to_string(hidden_beside(path, "sha256")).ok();
        let expected = self.sha256.clone().or_else(recorded)?;
        files::sha256_of_file(path).ok().filter(|actual| *actual == expected)
    }

    /// Downloads the file to `part`, and returns its sha256.
    ///
    /// Only a file whose sha256 is known is resumed: nothing else would show that two pieces
    /// are of one version. Any other starts again.
    fn save(&self, part: &Path) -> Result<String> {
        let Some(pinned) = &self.sha256 else {
            self.save_whole(None, part)?;
            return Ok(files::sha256_of_file(part)?);
        };
        let was_resumed = self.complete(part)?;
        let mut actual = files::sha256_of_file(part)?;
        if actual != *pinned && was_resumed {
            fs::remove_file(part)?;
            self.complete(part)?;
            actual = files::sha256_of_file(part)?;
        }
        if actual != *pinned {
            fs::remove_file(part)?;
            bail!(wrong_hash("it", &actual, pinned));
        }
        Ok(actual)
    }

    /// Starts again after each cut, and says which version came. `first` has been asked for already.
    fn save_whole(
        &self,
        mut first: Option<Response<Body>>,
        part: &Path,
    ) -> Result<Option<Version>> {
        let received = request::with_retries(|| {
            let response = match first.take() {
                Some(response) => response,
                None => request::get_once(&self.url, self.token.as_deref(), Wanted::Whole, None)?,
            };
            let version = Version::of(&response);
            self.write(response, part, 0).map(|()| version)
        });
        received.inspect_err(|_| drop(fs::remove_file(part)))
    }

    /// Adds to `part` what it lacks, and says whether it had a beginning already.
    fn complete(&self, part: &Path) -> Result<bool> {
        let mut resumptions = 0;
        loop {
            let offset = fs::metadata(part).map_or(0, |file| file.len());
            let Err(error) = self.receive(part, offset) else { return Ok(offset > 0) };
            let status = error.downcast_ref::<request::Refusal>().map(|refusal| refusal.status);
            match error.downcast_ref::<Cut>() {
                Some(cut) if cut.received > offset && resumptions < RESUMPTIONS => resumptions += 1,
                Some(cut) => bail!("{cut}\nhelp: run again, and it goes on from there"),
                None if offset > 0 && status == Some(StatusCode::RANGE_NOT_SATISFIABLE) => {
                    return Ok(true);
                }
                None => return Err(error),
            }
        }
    }

    /// Makes one request, and writes what it brings after the first `offset` bytes of `part`.
    fn receive(&self, part: &Path, offset: u64) -> Result<()> {
        let wanted = if offset > 0 { Wanted::From(offset) } else { Wanted::Whole };
        self.write(request::get(&self.url, self.token.as_deref(), wanted)?, part, offset)
    }

    fn write(&self, response: Response<Body>, part: &Path, offset: u64) -> Result<()> {
        let offset = if response.status() == StatusCode::PARTIAL_CONTENT { offset } else { 0 };
        if offset > 0 {
            console::say(&format!("resuming {} at byte {offset}", self.shown()));
        } else if !console::is_terminal() {
            console::say(&format!("downloading {}", self.shown()));
        }
        let opened = File::options().create(true).append(true).open(part);
        let mut file = opened.with_context(|| format!("cannot write {}", part.display()))?;
        file.set_len(offset)?;
        let body = response.into_body();
        let bar = self.progress_bar(offset, body.content_length())?;
        let copied = io::copy(&mut bar.wrap_read(body.into_reader()), &mut file);
        bar.finish_and_clear();
        let received = file.metadata()?.len();
        copied.map_err(|cause| Cut { received, cause })?;
        Ok(file.sync_all()?)
    }

    fn progress_bar(&self, offset: u64, rest: Option<u64>) -> Result<ProgressBar> {
        let total = rest.map(|rest| offset.saturating_add(rest));
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let name = console::label(&file_name(&self.url));
        Ok(bar.with_style(style).with_message(name).with_position(offset))
    }

    fn shown(&self) -> String {
        shown(&self.url)
    }
}

/// An address without its login, or its query, which may hold a signature.
pub fn shown(url: &str) -> String {
    let url = without_query(url);
    let Some((scheme, rest)) = url.split_once("://") else { return url.into() };
    let host_end = rest.find('/').unwrap_or(rest.len());
    let host_start = rest[..host_end].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..])
}

/// A file that a model names is fetched after the model. So one that is older than the model's
/// file in the cache belongs to an earlier version of it.
pub fn forget_if_older(companion: &Path, model: &Path) {
    if written(companion) < written(model) {
        let _ = fs::remove_file(companion);
    }
}

/// When a file was last written. One that is missing counts as older than any other.
pub fn written(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

/// Makes the cache entry at `path` a link to `target`, whose sha256 is known.
pub fn link(path: &Path, target: &Path, sha256: String) -> Result<String> {
    let _lock = lock(path)?;
    let staged = hidden_beside(path, "link");
    let _ = fs::remove_file(&staged);
    std::os::unix::fs::symlink(target, &staged)?;
    put_in_place(&staged, path, sha256)
}

fn put_in_place(staged: &Path, path: &Path, sha256: String) -> Result<String> {
    files::write_atomically(&hidden_beside(path, "sha256"), sha256.as_bytes())?;
    fs::rename(staged, path)?;
    Ok(sha256)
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

/// An address without its query and its fragment. A path stays whole.
pub fn without_query(source: &str) -> &str {
    match source.split_once(['?', '#']) {
        Some((address, _)) if address.contains("://") => address,
        _ => source,
    }
}

fn hidden_beside(path: &Path, ending: &str) -> PathBuf {
    path.with_file_name(format!(".{}.{ending}", path.file_name().unwrap_or_default().display()))
}
