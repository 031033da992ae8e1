//! One HTTP request for a download, sent again while the server is busy. Start at [`get`].

use std::time::Duration;

use anyhow::{Result, anyhow};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::{console, text};

const ATTEMPTS: u32 = 3;

/// The hub counts requests in windows of five minutes.
const LONGEST_WAIT_SECONDS: u64 = 301;

/// The server answered, but not with what was asked for.
#[derive(Debug, thiserror::Error)]
#[error("the server answered {status}{reason}\nhelp: {help}")]
pub struct Refusal {
    pub status: StatusCode,
    reason: String,
    help: &'static str,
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

pub fn get(
    url: &str,
    token: Option<&str>,
    wanted: Wanted,
    limit: Option<Duration>,
) -> Result<Response<Body>> {
    let agent = agent(limit);
    let mut attempt = 1;
    loop {
        let mut request = agent.get(url);
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        request = match wanted {
            Wanted::Whole => request,
            Wanted::From(offset) => request.header("Range", format!("bytes={offset}-")),
            Wanted::UnlessTagged(tag) => request.header("If-None-Match", tag),
        };
        let response = request.call().map_err(|cause| {
            anyhow!(
                "{cause}\n\
                 help: check the network, or put the file in a folder named by RUNNER_ASSETS"
            )
        })?;
        match response.status().as_u16() {
            200 => return Ok(response),
            206 if matches!(wanted, Wanted::From(_)) => return Ok(response),
            304 if matches!(wanted, Wanted::UnlessTagged(_)) => return Ok(response),
            429 | 500 | 502..=504 if attempt < ATTEMPTS => {
                let seconds = asked_wait(&response).unwrap_or(attempt.into());
                let seconds = seconds.min(LONGEST_WAIT_SECONDS);
                let status = response.status();
                console::say(&format!("the server answered {status}: waiting {seconds} s"));
                std::thread::sleep(Duration::from_secs(seconds));
                attempt += 1;
            }
            _ => return Err(refusal(&response).into()),
        }
    }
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
        _ => header(response, "retry-after")?.parse().ok(),
    }
}

fn refusal(response: &Response<Body>) -> Refusal {
    let status = response.status();
    let help = match (header(response, "x-error-code"), status.as_u16()) {
        (Some("GatedRepo"), _) => {
            "accept the repository's terms on its page, and run `hf auth login` or set HF_TOKEN"
        }
        (Some("RevisionNotFound"), _) => "check the revision, after the `@`",
        (Some("RepoNotFound"), _) | (_, 401 | 403) => {
            "check the address; a private hf:// repository needs `hf auth login` or HF_TOKEN"
        }
        (_, 429 | 500..) => "try again later",
        _ => "check the address",
    };
    let reason = header(response, "x-error-message").or(header(response, "x-error-code"));
    let reason = reason.map(|reason| format!(": {}", text::clipped(reason, 300)));
    Refusal { status, reason: reason.unwrap_or_default(), help }
}
