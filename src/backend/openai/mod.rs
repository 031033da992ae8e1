//! The backend `openai`: a server that speaks OpenAI's completions, found at an address or started.

pub mod body;
mod client;
mod launch;
mod pace;
pub mod stream;
mod wire;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backend, Loaded, Loader, Needs, ServerNeeds};
use crate::spec::{Form, Keys, Problem, Source, Span, Table, Text, expand_with};
use crate::task::generate::served::server::{Completion, Request, Server};
use crate::task::generate::{self, served};
use crate::value::{Fault, FaultKind, Runtime, Setup, Unavailable};
use body::Body;
use client::Client;
use launch::Launched;

pub const BACKEND: Backend = Backend {
    name: "openai",
    tasks: &[generate::NAME],
    schema: OpenAiKeys::json_schema,
    needs,
    loader: Loader::BuiltIn(load),
};

const OWN_URL: &str = "http://127.0.0.1:${PORT}/v1";

#[derive(Deserialize, JsonSchema)]
struct OpenAiKeys {
    /// the server's address, up to and with `/v1`
    url: Option<String>,
    /// a server to start, run with no shell; `${PORT}` is a free loopback port
    #[schemars(length(min = 1))]
    command: Option<Vec<Text>>,
    /// files or folders for `command`, in which `${name}` is each one's path
    #[serde(default)]
    files: IndexMap<String, Source>,
    /// the name that requests give; by default the only one that the server lists
    model: Option<String>,
    /// the environment variable that holds the key
    api_key_env: Option<String>,
    /// further fields for every request, which replace runner's own; `{ remove = true }` removes one
    #[serde(default)]
    extra_body: Table,
    /// how long a server may be silent during a request; by default a minute
    stall_timeout: Option<Span>,
    /// how long one request may take; by default five minutes
    request_timeout: Option<Span>,
}

/// The keys as the worker gets them. It expands their variables itself, so no request holds a secret.
#[derive(Serialize, Deserialize)]
struct Options {
    url: String,
    command: Vec<String>,
    model: Option<String>,
    api_key_env: Option<String>,
    extra_body: Table,
    stall_timeout: Duration,
    request_timeout: Duration,
}

impl Options {
    fn at(url: &str) -> Self {
        Self {
            url: url.into(),
            command: Vec::new(),
            model: None,
            api_key_env: None,
            extra_body: Table::new(),
            stall_timeout: Duration::from_mins(1),
            request_timeout: Duration::from_mins(5),
        }
    }
}

fn needs(keys: &Keys) -> Result<Needs, Problem> {
    let own: OpenAiKeys = keys.parse()?;
    let command: Vec<String> = own.command.iter().flatten().map(|word| word.0.clone()).collect();
    check_keys(&own, &command, keys)?;
    let defaults = Options::at(OWN_URL);
    let options = Options {
        url: own.url.unwrap_or(defaults.url),
        command,
        model: own.model,
        api_key_env: own.api_key_env,
        extra_body: own.extra_body,
        stall_timeout: own.stall_timeout.map_or(defaults.stall_timeout, Duration::from),
        request_timeout: own.request_timeout.map_or(defaults.request_timeout, Duration::from),
    };
    let server =
        ServerNeeds { url: options.url.clone(), key_variable: options.api_key_env.clone() };
    Ok(Needs {
        wants: super::named_files(keys, own.files, Form::ANY),
        options: super::options(&options),
        command: options.command,
        server: Some(server),
        ..Needs::default()
    })
}

fn check_keys(own: &OpenAiKeys, command: &[String], keys: &Keys) -> Result<(), Problem> {
    let refuse =
        |key: &[&str], message: &str, help: &str| Err(keys.key(key).problem(message).help(help));
    let mentions = |name: &str| command.iter().any(|word| word.contains(&format!("${{{name}}}")));
    let url = own.url.as_deref().unwrap_or(OWN_URL);
    if own.url.is_none() && command.is_empty() {
        return refuse(
            &["backend"],
            "a server needs a `url` or a `command`",
            "`url` names one that is running, and `command` starts one",
        );
    }
    if !["http://", "https://", "${"].iter().any(|start| url.starts_with(start)) {
        return refuse(
            &["url"],
            "`url` must start with http:// or https://",
            "write it as \"http://127.0.0.1:8000/v1\"",
        );
    }
    if !command.is_empty() && !mentions("PORT") {
        return refuse(
            &["command"],
            "`command` does not say where `${PORT}` goes",
            "pass it to the server, as in \"--port\", \"${PORT}\"",
        );
    }
    if !command.is_empty() && !url.contains("${PORT}") {
        return refuse(
            &["url"],
            "this `url` is not that of the server that `command` starts",
            "drop one of the two, or write `${PORT}` in the address",
        );
    }
    if let Some(name) = own.files.keys().find(|name| !mentions(name)) {
        return refuse(
            &["files", name],
            &format!("`command` does not use the file `{name}`"),
            &format!("write `${{{name}}}` in it"),
        );
    }
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if own.api_key_env.as_deref().is_some_and(|name| !is_name(name)) {
        return refuse(
            &["api_key_env"],
            "`api_key_env` is not the name of a variable",
            "write the name alone, such as \"MY_API_KEY\", and never the key",
        );
    }
    Ok(())
}

/// The names of the models that the server at `url` lists.
pub fn list_models(url: &str, api_key_env: Option<&str>) -> Result<Vec<String>> {
    let options = Options { api_key_env: api_key_env.map(Into::into), ..Options::at(url) };
    Client::new(url, &options)?.list_models().map_err(|fault| {
        let help = match fault.kind {
            FaultKind::Status(401 | 403) => {
                "name the variable that holds the key, with --api-key-env"
            }
            _ => "give the address of a running server, such as http://127.0.0.1:8000/v1",
        };
        anyhow!("cannot list the server's models: {fault}\nhelp: {help}")
    })
}

struct OpenAi {
    client: Client,
    options: Options,
    model: String,
    launched: Option<Launched>,
}

fn load(setup: &Setup) -> Result<Loaded> {
    let options: Options = setup.options()?;
    let mut variables: IndexMap<&str, String> = setup
        .files
        .iter()
        .map(|(name, path)| (name.as_str(), path.display().to_string()))
        .collect();
    let mut launched = None;
    if !options.command.is_empty() {
        variables.insert("PORT", launch::free_port()?.to_string());
        launched = Some(Launched::start(&options.command, &variables)?);
    }
    let url = expand_with(&options.url, &variables).context("`url`")?;
    let mut server =
        OpenAi { client: Client::new(&url, &options)?, options, model: String::new(), launched };
    server.wait_until(|server| server.client.list_models())?;
    server.model = server.choose_model()?;
    // Some servers list a model before they have loaded it.
    server.wait_until(|server| server.client.probe(&server.model))?;
    let note = match server.launched {
        Some(_) => {
            "memory is that of the server's whole process tree, and loading lasts until its first token"
        }
        None => "runner did not start this server, so it has no figure for memory or loading",
    };
    Ok((served::model::engine(server), Runtime::default().with_note(note)))
}

impl OpenAi {
    /// Repeats a request while a server that we started is still loading. `run.timeout` ends the wait.
    fn wait_until<T>(&mut self, request: impl Fn(&Self) -> Result<T, Fault>) -> Result<()> {
        while let Some(launched) = &mut self.launched {
            launched.check_starting()?;
            match request(self).map_err(|fault| fault.kind) {
                Err(
                    FaultKind::Refused
                    | FaultKind::Cut
                    | FaultKind::Stalled
                    | FaultKind::Status(502 | 503),
                ) => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn choose_model(&mut self) -> Result<String> {
        if let Some(model) = &self.options.model {
            return Ok(model.clone());
        }
        match &self.client.list_models().map_err(|fault| self.explain(fault, None))?[..] {
            [only] => Ok(only.clone()),
            several => bail!(
                "the server lists {} models: {}\nhelp: choose one with `model`",
                several.len(),
                several.join(", ")
            ),
        }
    }

    fn describe_models(&self) -> String {
        match self.client.list_models() {
            Ok(models) => format!("check `model`; the server lists: {}", models.join(", ")),
            Err(_) => "check `model`, and that `url` goes up to and with /v1".into(),
        }
    }
}

fn describe_removal(field: &str) -> String {
    let help =
        format!("the server refuses `{field}`: set extra_body.{field} = {{ remove = true }}");
    match field {
        "max_tokens" => help + ", and give it extra_body.max_completion_tokens",
        _ => help,
    }
}

impl Server for OpenAi {
    fn complete(&self, request: &Request) -> Result<Completion, Fault> {
        self.client.complete(&Body::new(request, &self.model, &self.options.extra_body))
    }

    fn explain(&mut self, fault: Fault, request: Option<&Request>) -> anyhow::Error {
        if let Err(death) = self.check_alive() {
            return anyhow!("{death:#}\na request failed with {fault}");
        }
        let body = request.map(|own| Body::new(own, &self.model, &self.options.extra_body));
        let refused = body.iter().flat_map(|body| body.fields_named_in(&fault.detail)).next();
        let help = match fault.kind {
            FaultKind::Status(400 | 403 | 422) if refused.is_some() => {
                describe_removal(refused.unwrap_or_default())
            }
            FaultKind::Empty => "set `chat = true` for a model that was tuned on chats".into(),
            FaultKind::Short => "give the server a longer context, or ask for fewer tokens".into(),
            FaultKind::Malformed => {
                "check that the server follows it, and that `max_tokens` is enough".into()
            }
            FaultKind::Refused | FaultKind::Unreachable => {
                "check `url`, and that the server is running".into()
            }
            FaultKind::Status(401 | 403) => {
                "check the key, whose variable `api_key_env` names".into()
            }
            FaultKind::Status(404) => self.describe_models(),
            FaultKind::Status(300..=399) => {
                "no redirect is followed, so write the final address as `url`".into()
            }
            FaultKind::Stalled => "if the server is only slow, raise `stall_timeout`".into(),
            FaultKind::Endless => {
                "check that the server keeps to `max_tokens`; if it is only slow, raise `request_timeout`".into()
            }
            _ => "look at the server's log".into(),
        };
        let message =
            format!("a request to {} failed with {fault}\nhelp: {help}", self.options.url);
        let is_absent = fault.kind == FaultKind::Refused && !self.client.has_connected();
        if is_absent { Unavailable(message).into() } else { anyhow!(message) }
    }

    fn is_fresh(&self) -> bool {
        self.launched.is_some()
    }

    fn check_alive(&mut self) -> Result<()> {
        self.launched.as_mut().map_or(Ok(()), Launched::check_alive)
    }

    fn peak_rss_bytes(&self) -> Option<u64> {
        self.launched.as_ref().map(Launched::peak_rss_bytes)
    }
}
