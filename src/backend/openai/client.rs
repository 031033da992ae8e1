//! Requests to one address. Start at [`Client`].
//!
//! It uses no proxy and follows no redirect, so the key goes nowhere else. It retries nothing.

use std::io::{self, BufReader, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::json;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithBody;
use ureq::{Agent, Body, RequestBuilder, Timeout};

use super::{Options, stream, wire};
use crate::task::generate::served::server::Completion;
use crate::text::clipped;
use crate::value::{Fault, FaultKind, Unavailable};

/// The default of 128 KiB each way would be most of the client's memory, with hundreds of streams.
const BUFFER_BYTES: usize = 16 << 10;

pub struct Client {
    agent: Agent,
    url: String,
    key: Option<String>,
    /// A server that we stop between turns would close its idle connections just as it wakes.
    is_ours: bool,
    /// This is false until an answer shows that a connection can be used again.
    keeps_connections: AtomicBool,
    has_connected: AtomicBool,
}

impl Client {
    pub fn new(url: &str, options: &Options) -> Result<Self> {
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("runner/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .max_response_header_size(BUFFER_BYTES)
            .max_idle_connections(usize::MAX)
            .max_idle_connections_per_host(usize::MAX)
            // Servers commonly close an idle connection after five seconds.
            .max_idle_age(std::time::Duration::from_secs(3))
            .timeout_connect(Some(options.stall_timeout))
            .timeout_per_read(Some(options.stall_timeout))
            .timeout_global(Some(options.request_timeout));
        Ok(Self {
            agent: config.build().into(),
            url: url.trim_end_matches('/').into(),
            key: options.api_key_env.as_deref().map(read_key).transpose()?,
            is_ours: !options.command.is_empty(),
            keeps_connections: AtomicBool::new(false),
            has_connected: AtomicBool::new(false),
        })
    }

    /// Whether the server has ever answered.
    pub fn has_connected(&self) -> bool {
        self.has_connected.load(Ordering::Relaxed)
    }

    pub fn list_models(&self) -> Result<Vec<String>, Fault> {
        let request = self.with_headers(self.agent.get(format!("{}/models", self.url)));
        let text = self.accept(request.call())?.body_mut().read_to_string().map_err(to_fault)?;
        wire::model_names(&text).ok_or_else(|| self.shown(Fault::new(FaultKind::Unreadable, text)))
    }

    /// Asks for one token.
    pub fn probe(&self, model: &str) -> Result<(), Fault> {
        let body = json!({ "model": model, "prompt": "Hello", "max_tokens": 1, "stream": true });
        // Ollama gives up loading a model when its client hangs up. `run.timeout` ends the wait.
        let patient = self.post("completions").config().timeout_per_read(None).timeout_global(None);
        let mut response = self.accept(patient.build().send(body.to_string()))?;
        response.body_mut().read_to_vec().map(drop).map_err(to_fault)
    }

    pub fn complete(&self, asked: &super::Body) -> Result<Completion, Fault> {
        let sent = Instant::now();
        let mut response = self.accept(self.post(asked.path()).send(asked.0.to_string()))?;
        if response.body().mime_type() == Some("application/json") {
            let text = beginning(response.body_mut());
            return Err(self.shown(wire::unstreamed_fault(&text)));
        }
        let mut body = BufReader::new(response.body_mut().as_reader());
        let completion = stream::read(&mut body, asked, sent).map_err(|fault| self.shown(fault))?;
        if self.keeps_connections.load(Ordering::Relaxed) {
            // Only a connection whose body was read to its end is used again.
            let drained = io::copy(&mut body.take(BUFFER_BYTES as u64), &mut io::sink());
            let fault = drained.err().map(|cause| to_fault(cause.into()));
            if let Some(kind @ (FaultKind::Stalled | FaultKind::Endless)) =
                fault.map(|fault| fault.kind)
            {
                return Err(Fault::new(kind, "it stayed open after `[DONE]`"));
            }
        }
        Ok(completion)
    }

    fn post(&self, path: &str) -> RequestBuilder<WithBody> {
        let request = self.with_headers(self.agent.post(format!("{}/{path}", self.url)));
        request.content_type("application/json")
    }

    fn with_headers<B>(&self, mut request: RequestBuilder<B>) -> RequestBuilder<B> {
        if !self.keeps_connections.load(Ordering::Relaxed) {
            request = request.header("Connection", "close");
        }
        match &self.key {
            Some(key) => request.header("Authorization", format!("Bearer {key}")),
            None => request,
        }
    }

    fn accept(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>, Fault> {
        let mut response = sent.map_err(to_fault)?;
        self.has_connected.store(true, Ordering::Relaxed);
        // llama-server offers to keep a connection, and then hangs up at the end of a stream.
        let hangs_up = response.headers().get("server").is_some_and(|name| name == "llama.cpp");
        self.keeps_connections.store(!self.is_ours && !hangs_up, Ordering::Relaxed);
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = wire::error_message(&beginning(response.body_mut()));
        let detail = if message.is_empty() { status.to_string() } else { message };
        Err(self.shown(Fault::new(FaultKind::Status(status.as_u16()), detail)))
    }

    /// A fault as one short line. A server may quote the key that it refuses.
    fn shown(&self, fault: Fault) -> Fault {
        let detail = match &self.key {
            Some(key) => fault.detail.replace(key, "<hidden>"),
            None => fault.detail,
        };
        let words: Vec<&str> = detail.split_whitespace().collect();
        Fault::new(fault.kind, clipped(&words.join(" "), 300))
    }
}

fn read_key(variable: &str) -> Result<String> {
    let key = std::env::var(variable).unwrap_or_default().trim().to_owned();
    if key.is_empty() {
        bail!(Unavailable(format!(
            "the variable {variable}, which should hold the server's key, is not set"
        )));
    }
    if !key.chars().all(|c| c.is_ascii_graphic()) {
        bail!("the key in {variable} has a space or a character that no header can hold");
    }
    Ok(key)
}

fn beginning(body: &mut Body) -> String {
    let mut bytes = Vec::new();
    let _ = body.as_reader().take(BUFFER_BYTES as u64).read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

pub fn to_fault(error: ureq::Error) -> Fault {
    use io::ErrorKind::{
        BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, UnexpectedEof,
    };
    let kind = match &error {
        ureq::Error::Timeout(Timeout::PerRead) => {
            return Fault::new(FaultKind::Stalled, "nothing came within `stall_timeout`");
        }
        ureq::Error::Timeout(Timeout::Global) => {
            return Fault::new(FaultKind::Endless, "it had not ended within `request_timeout`");
        }
        ureq::Error::Io(cause) => match cause.kind() {
            ConnectionRefused => FaultKind::Refused,
            BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => FaultKind::Cut,
            _ => FaultKind::Unreachable,
        },
        ureq::Error::Protocol(_) => FaultKind::Unreadable,
        _ => FaultKind::Unreachable,
    };
    Fault::new(kind, error.to_string())
}
