//! The token that `hf auth login` stored. Start at [`token`].
//!
//! A login through the browser expires. Renewing it may spend its refresh token and rewrites the
//! user's files under a lock, so that is left to the hub's own client.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use crate::{console, files};

/// A token should outlast the downloads that start with it.
const MARGIN: Duration = Duration::from_hours(1);

/// The token in `file`, renewed first if it is about to expire.
pub fn token(file: &Path) -> Option<String> {
    static RENEWAL: Once = Once::new();
    if expires_within(file, MARGIN) {
        RENEWAL.call_once(|| renew(file));
    }
    read(file)
}

fn read(file: &Path) -> Option<String> {
    let token = files::read_text(file, 1 << 16).ok()?.trim().to_owned();
    (!token.is_empty()).then_some(token)
}

fn renew(file: &Path) {
    let mut command = Command::new("hf");
    command.args(["auth", "token"]).env("HF_HUB_DISABLE_UPDATE_CHECK", "1");
    // It prints the token. Whether it worked shows in the files.
    let _ = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
    if expires_within(file, Duration::ZERO) {
        console::say("the hub's login has expired, and `hf` did not renew it: run `hf auth login`");
    }
}

fn expires_within(file: &Path, margin: Duration) -> bool {
    expiry(file).is_some_and(|expiry| expiry < SystemTime::now() + margin)
}

/// `stored_tokens` has a section for each login, with lines of the form `name = value`.
fn expiry(file: &Path) -> Option<SystemTime> {
    let token = read(file)?;
    let logins = files::read_text(&file.with_file_name("stored_tokens"), 1 << 20).ok()?;
    let login = logins.split("\n[").find(|login| field(login, "hf_token") == Some(&token))?;
    let seconds = field(login, "expires_at")?.parse().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
}

fn field<'a>(section: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = section.lines().filter_map(|line| line.split_once('='));
    Some(fields.find(|(key, _)| key.trim() == name)?.1.trim())
}
