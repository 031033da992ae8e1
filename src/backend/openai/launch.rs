//! A server that the worker starts. Start at [`Launched`].
//!
//! It stays in the worker's process group. So the parent stops it between turns, holds it to
//! `memory_limit`, and kills it with the worker, however that ends.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::machine;
use crate::spec::expand_with;
use crate::value::Unavailable;

/// How long a server has to stop by itself. `docker run` needs that, to stop its container.
const GRACE: Duration = Duration::from_secs(10);

pub struct Launched(Child);

pub fn free_port() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("there is no free port")?;
    Ok(listener.local_addr()?.port())
}

impl Launched {
    /// What it prints goes to the worker's stderr, whose end every error shows.
    pub fn start(command: &[String], variables: &IndexMap<&str, String>) -> Result<Self> {
        let words = command.iter().map(|word| expand_with(word, variables));
        let words: Vec<String> = words.collect::<Result<_>>().context("`command`")?;
        let program = &words[0];
        let child = Command::new(program).args(&words[1..]).stdin(Stdio::null()).spawn();
        child.map(Self).map_err(|cause| {
            let message = format!(
                "cannot start {program}: {cause}\nhelp: install it, or check the model's `command`"
            );
            match cause.kind() {
                io::ErrorKind::NotFound => Unavailable(message).into(),
                _ => anyhow!(message),
            }
        })
    }

    /// Like [`Self::check_alive`], before its first answer. A wrapper such as `env` or `sh` tells
    /// by its status that it did not find the program.
    pub fn check_starting(&mut self) -> Result<()> {
        const NOT_FOUND: i32 = 127;
        if self.0.try_wait()?.is_some_and(|status| status.code() == Some(NOT_FOUND)) {
            bail!(Unavailable(format!(
                "the server's program was not found (exit status: {NOT_FOUND})\n\
                 help: install it, or check the model's `command`"
            )));
        }
        self.check_alive()
    }

    pub fn check_alive(&mut self) -> Result<()> {
        // A process that is ending loses its memory and its sockets before it has a status.
        const ENDING: Duration = Duration::from_secs(1);
        let asked = Instant::now();
        while self.0.try_wait()?.is_none()
            && machine::resident_bytes(self.0.id()) == 0
            && asked.elapsed() < ENDING
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        match self.0.try_wait()? {
            Some(status) => bail!("the server died ({status})"),
            None => Ok(()),
        }
    }

    pub fn peak_rss_bytes(&self) -> u64 {
        machine::peak_resident_bytes_of(self.0.id())
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if self.check_alive().is_ok() {
            let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        }
        let asked = Instant::now();
        while self.check_alive().is_ok() && asked.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
