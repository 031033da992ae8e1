//! Starts, watches and reaps one worker. Start at [`converse`].
//!
//! One thread does it all, asleep in `poll`, so that the parent keeps off the CPU.

#[allow(unsafe_code)]
mod child;
#[allow(unsafe_code)]
pub mod signals;

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use bytesize::ByteSize;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;

use crate::machine;
use crate::protocol::{Launch, MAX_LINE_BYTES};
use crate::value::Unavailable;
use child::Child;
pub use signals::Interrupted;

const STDERR_TAIL_BYTES: usize = 4096;
const MEMORY_CHECK_PERIOD: Duration = Duration::from_millis(20);

/// A worker died of a signal.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Crashed {
    message: String,
}

/// Sends `request` to a fresh worker, and hands each line of its stdout to `take`, until it exits.
///
/// Returns the end of its stderr, for the caller to show if the answer falls short.
pub fn converse(
    launch: &Launch,
    request: &impl serde::Serialize,
    take: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<Stderr> {
    let mut stderr = Stderr::default();
    let request = serde_json::to_string(request)? + "\n";
    let ended = watch(launch, request.as_bytes(), take, &mut stderr);
    match ended.map(|status| (status.code(), status.signal())) {
        Ok((Some(0), _)) => Ok(stderr),
        Ok((Some(code), _)) => Err(stderr.explain(anyhow!("the worker exited with status {code}"))),
        Ok((None, signal)) => {
            let name = signal
                .and_then(|number| Signal::try_from(number).ok())
                .map_or("a signal", Signal::as_str);
            let guess = if name == "SIGKILL" {
                " (as happens when the machine runs out of memory)"
            } else {
                ""
            };
            let message =
                stderr.explain(anyhow!("the worker was killed by {name}{guess}")).to_string();
            Err(Crashed { message }.into())
        }
        Err(error) if error.is::<Interrupted>() || error.is::<Unavailable>() => Err(error),
        Err(error) => Err(stderr.explain(error)),
    }
}

/// The end of a worker's stderr.
#[derive(Default)]
pub struct Stderr(Vec<u8>);

impl Stderr {
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let text = String::from_utf8_lossy(&self.0);
        let lines: Vec<&str> = text
            .lines()
            .filter(|line| !line.trim().is_empty() && !line.starts_with("INFO: "))
            .collect();
        match &lines[lines.len().saturating_sub(25)..] {
            [] => error,
            last => anyhow!("{error:#}\nthe end of its stderr:\n{}", last.join("\n")),
        }
    }

    pub fn pass_on(&self) {
        let _ = std::io::stderr().write_all(&self.0);
    }

    fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(STDERR_TAIL_BYTES));
    }
}

fn watch(
    launch: &Launch,
    mut request: &[u8],
    take: &mut dyn FnMut(&[u8]) -> Result<()>,
    stderr: &mut Stderr,
) -> Result<ExitStatus> {
    signals::check()?;
    let mut child = Child::start(launch)?;
    let (mut deadline, mut queued) = (Instant::now() + launch.timeout, launch.is_launcher);
    // Stdin stays open to the end: its closing tells a remote worker that we are gone.
    let mut input = Pipe::new(child.process.stdin.take())?;
    let mut output = Pipe::new(child.process.stdout.take())?;
    let mut errors = Pipe::new(child.process.stderr.take())?;
    let mut lines = Lines::default();
    let mut next_memory_check = Instant::now();
    loop {
        signals::clear();
        signals::check()?;
        // Asked first, so that all that an ended worker wrote is read below.
        let ended = child.ended()?;
        input.write(&mut request);
        let written = output.read();
        let said = errors.read();
        stderr.push(&said);
        if queued {
            // Only the launcher can tell the user what it is waiting for.
            Stderr(if ended.is_none() && written.is_empty() { said } else { Vec::new() }).pass_on();
            (deadline, queued) = (Instant::now() + launch.timeout, written.is_empty());
        }
        lines.push(&written, take)?;
        if let Some(status) = ended {
            // A line that a crash cut short is not the cause worth reporting.
            return if status.success() {
                lines.push(b"\n", take).map(|()| status)
            } else {
                Ok(status)
            };
        }
        let now = Instant::now();
        if now >= deadline {
            let timeout = humantime::format_duration(launch.timeout);
            bail!(
                "the worker timed out after {timeout}\nhelp: raise `timeout` under [run], or make fewer calls"
            );
        }
        let mut wake = deadline;
        if let Some(limit) = launch.memory_limit {
            if now >= next_memory_check {
                within_memory(machine::resident_bytes(child.process.id()), limit)?;
                next_memory_check = now + MEMORY_CHECK_PERIOD;
            }
            wake = wake.min(next_memory_check);
        }
        let writable = input.wait_for(PollFlags::POLLOUT).filter(|_| !request.is_empty());
        sleep(
            wake,
            [writable, output.wait_for(PollFlags::POLLIN), errors.wait_for(PollFlags::POLLIN)]
                .into_iter()
                .flatten()
                .collect(),
        )?;
    }
}

pub fn within_memory(resident: u64, limit: u64) -> Result<()> {
    if resident > limit {
        bail!(
            "the worker held {} of memory, over its `memory_limit` of {}",
            ByteSize(resident),
            ByteSize(limit)
        );
    }
    Ok(())
}

/// Waits for `span`, unless interrupted.
pub fn pause(span: Duration) -> Result<()> {
    let end = Instant::now() + span;
    while Instant::now() < end {
        signals::clear();
        signals::check()?;
        sleep(end, Vec::new())?;
    }
    Ok(())
}

/// Sleeps until `wake`, a signal, or one of `pipes` is ready.
fn sleep(wake: Instant, mut pipes: Vec<PollFd>) -> Result<()> {
    pipes.extend(signals::descriptor().map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)));
    let span = wake.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
    match poll(&mut pipes, PollTimeout::try_from(span).unwrap_or(PollTimeout::MAX)) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Our end of a pipe, which never blocks; `None` once the other end has closed.
struct Pipe(Option<File>);

impl Pipe {
    fn new(end: Option<impl Into<OwnedFd>>) -> Result<Self> {
        let file = end.map(|end| File::from(end.into()));
        file.as_ref().map(child::set_nonblocking).transpose()?;
        Ok(Self(file))
    }

    /// What is waiting, up to the most that a pipe can hold, so that a flood cannot keep us here.
    fn read(&mut self) -> Vec<u8> {
        const MOST: usize = 1 << 20;
        let mut bytes = Vec::new();
        match self.0.as_ref().map(|file| file.take(MOST as u64).read_to_end(&mut bytes)) {
            Some(Ok(MOST)) => {}
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.0 = None,
        }
        bytes
    }

    /// A worker that closed its stdin is not an error here: its exit will say more.
    fn write(&mut self, bytes: &mut &[u8]) {
        match self.0.as_mut().filter(|_| !bytes.is_empty()).map(|file| file.write(bytes)) {
            Some(Ok(count)) => *bytes = &bytes[count..],
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => self.0 = None,
            _ => {}
        }
    }

    fn wait_for(&self, event: PollFlags) -> Option<PollFd<'_>> {
        self.0.as_ref().map(|file| PollFd::new(file.as_fd(), event))
    }
}

/// Cuts a stream into lines of bounded length.
#[derive(Default)]
struct Lines(Vec<u8>);

impl Lines {
    fn push(&mut self, bytes: &[u8], take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.0.extend(piece);
            if self.0.len() > MAX_LINE_BYTES {
                bail!(
                    "the worker wrote a line of over {}\nhelp: send bulk data as files",
                    ByteSize(MAX_LINE_BYTES as u64)
                );
            }
            if piece.ends_with(b"\n") {
                take(&std::mem::take(&mut self.0))?;
            }
        }
        Ok(())
    }
}
