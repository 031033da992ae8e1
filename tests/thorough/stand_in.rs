//! What the tests of served models share: specs and processes of `tests/workers/stand_in.py`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::support::{Project, root};

/// A model that `runner` starts, with the stand-in's flags.
pub fn started(name: &str, flags: &str) -> String {
    let flags: String = flags.split_whitespace().map(|flag| format!(", '{flag}'")).collect();
    format!(
        "[models.{name}]\nbackend = 'openai'\n\
         command = ['python3', '-S', '${{ROOT}}/tests/workers/stand_in.py', '--port', '${{PORT}}'{flags}]\n"
    )
}

/// A spec of one process a cell, with these settings and tables.
pub fn spec(settings: &str, tables: &str) -> String {
    format!(
        "task = 'generate'\n[run]\nprocesses = 1\nmax_processes = 1\nwarmup = 0\ntimed = 12\n\
         [inputs.x]\nprompt = 'Tell me of the sea'\nmax_new_tokens = 24\n{settings}\n{tables}"
    )
}

/// A stand-in that the test starts, and that stops when it is dropped.
pub struct Running {
    child: Child,
    pub port: String,
}

impl Running {
    pub fn new(project: &Project, flags: &str) -> Self {
        let mut command = project.program("python3");
        command.arg(root("tests/workers/stand_in.py")).args(flags.split_whitespace());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, port }
    }

    pub fn model(&self, name: &str) -> String {
        format!("[models.{name}]\nbackend = 'openai'\nurl = 'http://127.0.0.1:{}/v1'\n", self.port)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// What a stand-in with `--log log` was asked.
pub fn log(project: &Project) -> Vec<Value> {
    project.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Of those, the requests that ask for no log-probabilities, which are the ones under load.
pub fn under_load(project: &Project) -> Vec<Value> {
    log(project)
        .into_iter()
        .filter(|line| line["body"]["logprobs"].is_null())
        .filter(|line| line["prompt"] != "Hello")
        .collect()
}
