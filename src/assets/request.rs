//! One HTTP request for a download, sent again after a passing fault. Start at [`get`].

use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::redirect;
use crate::{console, text};

/// As many as the hub's own client makes, and with its waits: 1, 2, 4, 8 and 8 seconds.
pub const ATTEMPTS: u32 = 6;

/// Each is a long wait already, and behind a firewall every attempt ends so.
const MOST_TIMEOUTS: u32 = 2;

const MOST_REDIRECTS: u32 = 10;

/// The hub counts requests in windows of five minutes.
const LONGEST_WAIT_SECONDS: u64 = 301;

/// The hub's words for a token that it does not take.
const BAD_TOKEN: &str = "Invalid credentials in Authorization header";

/// The server answered, but not with what was asked for.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}{}\nhelp: {help}", self.reason())]
pub struct Refusal {
    pub status: StatusCode,
    /// The hub names its cause, and explains it.
    code: Option<String>,
    message: Option<String>,
    asked_wait: Option<u64>,
    pub help: String,
}

/// No answer came.
#[derive(Debug, thiserror::Error)]
#[error("{0}\nhelp: check the network, or put the file in a folder named by RUNNER_ASSETS")]
struct Unanswered(ureq::Error);

/// The connection ended before the answer did.
#[derive(Debug, thiserror::Error)]
#[error("it stopped after {received} bytes: {cause}")]
pub struct Cut {
    pub received: u64,
    pub cause: io::Error,
}

/// What is asked for. A server may send the whole file nevertheless.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Whole,
    /// From this byte on.
    From(u64),
    /// Nothing, if the file still has this `ETag`.
    UnlessTagged(&'a str),
}

/// Whether the server said that there is no such file, for which a cached copy cannot stand.
pub fn is_gone(error: &anyhow::Error) -> bool {
    let status = error.downcast_ref::<Refusal>().map(|refusal| refusal.status);
    matches!(status, Some(StatusCode::NOT_FOUND | StatusCode::GONE))
}

/// Like [`is_gone`], for the hub's API. That does not tell a repository that was deleted from one
/// that is private, and answers 401 for both.
pub fn is_gone_from_hub(error: &anyhow::Error) -> bool {
    let Some(refusal) = error.downcast_ref::<Refusal>() else { return false };
    match (refusal.code.as_deref(), refusal.message.as_deref()) {
        (Some("RepoNotFound"), _) | (_, Some("Access to this resource is disabled.")) => true,
        (Some("GatedRepo"), _) | (_, Some(BAD_TOKEN)) => false,
        _ => refusal.status == StatusCode::UNAUTHORIZED || is_gone(error),
    }
}

pub fn get(url: &str, token: Option<&str>, wanted: Wanted) -> Result<Response<Body>> {
    with_retries(|| get_once(url, token, wanted, None))
}

/// Repeats `attempt` while the server is busy, or the connection drops or times out.
pub fn with_retries<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut attempts = 0;
    let mut timeouts = 0;
    loop {
        let error = match attempt() {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        attempts += 1;
        let usual_wait = u64::min(1 << (attempts - 1), 8);
        let seconds = match PassingFault::of(&error) {
            Some(PassingFault::Busy { asked_wait }) => asked_wait.unwrap_or(usual_wait),
            Some(PassingFault::Dropped) => usual_wait,
            Some(PassingFault::TimedOut) => {
                timeouts += 1;
                usual_wait
            }
            None => return Err(error),
        };
        if attempts == ATTEMPTS || timeouts == MOST_TIMEOUTS {
            return Err(error);
        }
        let seconds = seconds.min(LONGEST_WAIT_SECONDS);
        let cause = error.to_string();
        console::say(&format!("{}: waiting {seconds} s", cause.lines().next().unwrap_or("")));
        std::thread::sleep(Duration::from_secs(seconds));
    }
}

/// A name that does not resolve, or a connection that is refused, is none: a machine with no
/// network should not wait to be told so.
enum PassingFault {
    Busy { asked_wait: Option<u64> },
    Dropped,
    TimedOut,
}

impl PassingFault {
    fn of(error: &anyhow::Error) -> Option<Self> {
        if let Some(&Refusal { status, asked_wait, .. }) = error.downcast_ref() {
            let is_busy = matches!(status.as_u16(), 408 | 429 | 500 | 502..=504);
            return is_busy.then_some(Self::Busy { asked_wait });
        }
        match error.downcast_ref() {
            Some(Unanswered(cause)) => Self::of_transport(cause),
            None => Self::of_connection(&error.downcast_ref::<Cut>()?.cause),
        }
    }

    fn of_transport(cause: &ureq::Error) -> Option<Self> {
        match cause {
            ureq::Error::Timeout(_) => Some(Self::TimedOut),
            ureq::Error::Io(cause) => Self::of_connection(cause),
            _ => None,
        }
    }

    fn of_connection(cause: &io::Error) -> Option<Self> {
        match cause.kind() {
            ErrorKind::ConnectionReset
            | ErrorKind::ConnectionAborted
            | ErrorKind::BrokenPipe
            | ErrorKind::UnexpectedEof => Some(Self::Dropped),
            ErrorKind::TimedOut => Some(Self::TimedOut),
            _ => Self::of_transport(cause.get_ref()?.downcast_ref()?),
        }
    }
}

/// Makes one attempt, which may take as long as `limit`. The `token` is the hub's.
pub fn get_once(
    url: &str,
    token: Option<&str>,
    wanted: Wanted,
    limit: Option<Duration>,
) -> Result<Response<Body>> {
    let mut place = url.to_owned();
    let mut token = token;
    for _ in 0..=MOST_REDIRECTS {
        let response = send(&place, token, wanted, limit).map_err(Unanswered)?;
        match (response.status().as_u16(), header(&response, "location")) {
            (200, _) => return Ok(response),
            (206, _) if matches!(wanted, Wanted::From(_)) => return Ok(response),
            (304, _) if matches!(wanted, Wanted::UnlessTagged(_)) => return Ok(response),
            (301..=303 | 307 | 308, Some(location)) => {
                place = redirect::target(&place, location);
                if !redirect::may_have_token(url, &place) {
                    token = None;
                }
            }
            _ => return Err(Refusal::of(&response).into()),
        }
    }
    bail!("the server redirected it more than {MOST_REDIRECTS} times\nhelp: check the address")
}

fn send(
    url: &str,
    token: Option<&str>,
    wanted: Wanted,
    limit: Option<Duration>,
) -> Result<Response<Body>, ureq::Error> {
    let mut request = agent(limit).get(url);
    if let Some(token) = token {
        // The library would keep the token for any port of this host, and for no other host.
        request = request.config().max_redirects(0).build();
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    request = match wanted {
        Wanted::Whole => request,
        Wanted::From(offset) => request.header("Range", format!("bytes={offset}-")),
        Wanted::UnlessTagged(tag) => request.header("If-None-Match", tag),
    };
    request.call()
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn agent(limit: Option<Duration>) -> Agent {
    Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .user_agent(concat!("runner/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_resolve(Some(Duration::from_secs(20)))
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_per_read(Some(Duration::from_mins(5)))
        .timeout_global(limit)
        .build()
        .new_agent()
}

/// The seconds that the server asks for. The hub writes them as `"api";r=0;t=55`, rounded down.
fn asked_wait(response: &Response<Body>) -> Option<u64> {
    let parts = header(response, "ratelimit").unwrap_or("").split(';');
    let number = |name| parts.clone().find_map(|part| part.trim().strip_prefix(name)?.parse().ok());
    match (number("r="), number("t=")) {
        (Some(0), Some(seconds)) => Some(u64::saturating_add(seconds, 1)),
        _ => {
            let after = header(response, "retry-after")?;
            let until = |date: SystemTime| date.duration_since(SystemTime::now()).ok();
            let of_date = || Some(until(httpdate::parse_http_date(after).ok()?)?.as_secs() + 1);
            after.parse().ok().or_else(of_date)
        }
    }
}

impl Refusal {
    fn of(response: &Response<Body>) -> Self {
        let status = response.status();
        let code = header(response, "x-error-code");
        let message = header(response, "x-error-message");
        let help = match (code, status.as_u16()) {
            _ if message == Some(BAD_TOKEN) => {
                "the token is wrong or has expired: run `hf auth login`, or correct HF_TOKEN"
            }
            (Some("GatedRepo"), _) => {
                "accept the repository's terms on its page, and run `hf auth login` or set HF_TOKEN"
            }
            (Some("RevisionNotFound"), _) => "check the revision, after the `@`",
            (Some("RepoNotFound"), _) | (_, 401 | 403) => {
                "check the address; a private hf:// repository needs `hf auth login` or HF_TOKEN"
            }
            (_, 408 | 429 | 500..) => "try again later",
            _ => "check the address",
        };
        Self {
            status,
            code: code.map(Into::into),
            message: message.map(Into::into),
            asked_wait: asked_wait(response),
            help: help.into(),
        }
    }

    fn reason(&self) -> String {
        let reason = self.message.as_ref().or(self.code.as_ref());
        reason.map(|reason| format!(": {}", text::clipped(reason, 300))).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_in_seconds_or_as_a_date() {
        let asked = |after: &str| {
            let response = Response::builder().header("Retry-After", after);
            asked_wait(&response.body(Body::builder().data("")).unwrap())
        };

        assert_eq!(asked("7"), Some(7));
        assert!(asked("Fri, 31 Dec 2100 23:59:59 GMT") > Some(LONGEST_WAIT_SECONDS));
        assert_eq!(asked("Fri, 31 Dec 1999 23:59:59 GMT"), None);
    }
}
