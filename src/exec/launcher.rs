//! `--launcher`: starts `runner worker` through a command, which then starts the real worker.
//!
//! Nothing of the spec is on that command line, so a remote shell has nothing of it to expand.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::relay::{Greeting, RelayRequest};
use super::{Launch, OnLine, StderrTail};
use crate::console;
use crate::machine::Machine;
use crate::protocol::Request;

/// The time that a launcher gets beyond its worker's, counted from the worker's start.
const SLACK: Duration = Duration::from_mins(1);

#[derive(Clone, Debug)]
pub struct Launcher(Vec<String>);

impl Launcher {
    pub fn parse(text: &str) -> Result<Self, String> {
        let words = shlex::split(text).filter(|words| !words.is_empty());
        words
            .map(Self)
            .ok_or("expected a command, with its quotes closed, such as \"srun -c 4\"".into())
    }

    /// The machine on which it starts things.
    pub fn machine(&self) -> Result<Machine> {
        let nothing = RelayRequest { shared_folder: None, worker: None, verbose: false };
        let (machine, _) = self.send(&nothing, Duration::ZERO, &mut |_| Ok(()))?;
        Ok(machine)
    }

    /// Like [`super::run`], on the far side, which must be able to see `shared_folder`.
    pub fn run(
        &self,
        launch: &Launch,
        request: Request,
        shared_folder: &Path,
        on_line: OnLine,
    ) -> Result<(Machine, StderrTail)> {
        let request = RelayRequest {
            shared_folder: Some(shared_folder.into()),
            worker: Some((launch.clone(), request)),
            verbose: console::is_verbose(),
        };
        self.send(&request, launch.timeout, on_line)
    }

    fn send(
        &self,
        request: &RelayRequest,
        timeout: Duration,
        on_line: OnLine,
    ) -> Result<(Machine, StderrTail)> {
        let mut machine = None;
        let message = serde_json::json!({ "relay": request });
        let ended = super::run(&self.launch(timeout)?, &message, &mut |line| {
            if machine.is_none() {
                // Whatever comes before the greeting is a login's banner.
                machine = serde_json::from_slice(line).ok().map(|Greeting { machine }| machine);
                return Ok(());
            }
            ensure!(
                !line.starts_with(b"{\"machine\""),
                "the launcher started several tasks\nhelp: ask for one, as with `srun --ntasks 1`"
            );
            on_line(line)
        });
        let cause = match (machine, ended) {
            (Some(machine), ended) => return Ok((machine, ended?)),
            (None, Ok(stderr)) => stderr.explain(anyhow!("it gave no answer")),
            (None, Err(cause)) => cause,
        };
        Err(anyhow!(
            "the launcher `{}` did not start runner: {cause:#}\n\
             help: it must run this same runner, at the same path, and pass on stdin and stdout",
            self.0[0]
        ))
    }

    fn launch(&self, timeout: Duration) -> Result<Launch> {
        let mut program = std::env::current_exe()?.display().to_string();
        // ssh alone hands its words to a shell.
        if self.0.iter().any(|word| Path::new(word).ends_with("ssh")) {
            program = shlex::try_quote(&program)?.into();
        }
        Ok(Launch {
            command: [&self.0[..], &[program, "worker".into()]].concat(),
            folder: ".".into(),
            env: Vec::new(),
            affinity: None,
            timeout: timeout + SLACK,
            memory_limit: None,
            is_launcher: true,
        })
    }
}
