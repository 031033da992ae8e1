//! `--launcher`: starts `runner worker` through a command, which then runs a round of workers.
//!
//! Nothing of the spec is on that command line, so a remote shell has nothing of it to expand.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::relay::{Greeting, RelayRequest};
use super::{Ending, Failure, Launch, OnEvent, Process, Role, Round, RoundEvent, signals};
use crate::console;
use crate::machine::Machine;

/// The time that a launcher gets beyond its workers', counted from when it leaves any queue.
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
        let nothing = Round { members: Vec::new(), seed: 0, with_probes: false };
        self.send(&nothing, Path::new("/"), &mut |_| {})
    }

    /// Like [`Round::run`], on the far side, which must be able to see `shared_folder`.
    pub fn run(&self, round: &Round, shared_folder: &Path, on_event: OnEvent) -> Result<()> {
        let mut unfinished: Vec<usize> = (0..round.members.len()).collect();
        let sent = self.send(round, shared_folder, &mut |event| {
            if let RoundEvent::Ended { member, .. } = &event {
                unfinished.retain(|other| other != member);
            }
            on_event(event);
        });
        signals::check()?;
        let failure: Failure = sent.err().unwrap_or(anyhow!("the launcher ended too early")).into();
        for member in unfinished {
            let ending = Box::new(Ending::unstarted(failure.clone(), false));
            on_event(RoundEvent::Ended { member, ending });
        }
        Ok(())
    }

    fn send(&self, round: &Round, shared_folder: &Path, on_event: OnEvent) -> Result<Machine> {
        let (mut process, machine) = self.start(round, shared_folder).map_err(|cause| {
            anyhow!(
                "the launcher `{}` did not start runner: {cause:#}\n\
                 help: it must run this same runner, at the same path, \
                 and pass on stdin and stdout",
                self.0[0]
            )
        })?;
        while let Some(line) = process.next_line()? {
            ensure!(
                serde_json::from_slice::<Greeting>(&line).is_err(),
                "the launcher started several tasks\nhelp: ask for one, as with `srun --ntasks 1`"
            );
            if line.trim_ascii().is_empty() {
                continue;
            }
            let mut event = serde_json::from_slice(&line)
                .context("the launcher wrote a line of its own to stdout")?;
            match &mut event {
                RoundEvent::Ended { ending, .. } => ending.machine = Some(machine.clone()),
                // After a suspension, the far side starts its workers again.
                RoundEvent::Started { .. } => process.restart_clock(),
                RoundEvent::Progress { .. } => {}
            }
            on_event(event);
        }
        Ok(machine)
    }

    /// Starts the far side, and waits for its greeting.
    fn start(&self, round: &Round, shared_folder: &Path) -> Result<(Process, Machine)> {
        let timeout = round.members.iter().map(|member| member.launch.timeout).sum();
        let mut process = Process::start(&self.launch(timeout)?)?;
        let request = RelayRequest {
            round: round.clone(),
            shared_folder: shared_folder.into(),
            verbose: console::is_verbose(),
        };
        process.send(&serde_json::json!({ "relay": request }))?;
        while let Some(line) = process.next_line()? {
            // Whatever comes before the greeting is a login's banner.
            if let Ok(Greeting { machine }) = serde_json::from_slice(&line) {
                return Ok((process, machine));
            }
        }
        Err(process.stderr().explain(anyhow!("it gave no answer")))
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
            fence: None,
            affinity: None,
            timeout: timeout + SLACK,
            memory_limit: None,
            role: Role::Launcher,
        })
    }
}
