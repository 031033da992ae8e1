//! `--launcher`: starts `runner worker` through a command, which then starts the real worker.
//!
//! Nothing of the spec is on that command line, so a remote shell has nothing of it to expand.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::exec::{self, Stderr};
use crate::machine::Machine;
use crate::protocol::{Arrival, Errand, Launch, Request};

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
        let errand = Errand { shared: None, worker: None };
        let (machine, _) = self.send(&errand, Duration::ZERO, &mut |_| Ok(()))?;
        Ok(machine)
    }

    /// Like [`exec::converse`], from afar. `shared` is a folder that the far side must see.
    pub fn converse(
        &self,
        launch: &Launch,
        request: Request,
        shared: &Path,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<(Machine, Stderr)> {
        let errand =
            Errand { shared: Some(shared.into()), worker: Some((launch.clone(), request)) };
        self.send(&errand, launch.timeout, take)
    }

    fn send(
        &self,
        errand: &Errand,
        timeout: Duration,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<(Machine, Stderr)> {
        let mut program = std::env::current_exe()?.display().to_string();
        // ssh alone hands its words to a shell.
        if self.0.iter().any(|word| Path::new(word).ends_with("ssh")) {
            program = shlex::try_quote(&program)?.into();
        }
        let launch = Launch {
            command: [&self.0[..], &[program, "worker".into()]].concat(),
            folder: ".".into(),
            env: Vec::new(),
            affinity: None,
            timeout: timeout + SLACK,
            memory_limit: None,
            is_launcher: true,
        };
        let mut machine = None;
        let ended = exec::converse(
            &launch,
            &serde_json::json!({ "errand": errand }),
            &mut |line| {
                if machine.is_some() {
                    let again = line.starts_with(b"{\"machine\"");
                    ensure!(
                        !again,
                        "the launcher started several tasks\nhelp: ask for one, as with `srun --ntasks 1`"
                    );
                    return take(line);
                }
                // Whatever comes first is a login's greeting.
                machine = serde_json::from_slice(line).ok().map(|Arrival { machine }| machine);
                Ok(())
            },
        );
        let failed = |cause| {
            anyhow!(
                "the launcher `{}` did not start runner: {cause:#}\nhelp: it must run this same runner, at the same path, and pass on stdin and stdout",
                self.0[0]
            )
        };
        match (machine, ended) {
            (Some(machine), ended) => Ok((machine, ended?)),
            (None, ended) => Err(failed(ended.map_or_else(
                |cause| cause,
                |stderr| stderr.explain(anyhow!("it gave no answer")),
            ))),
        }
    }
}
