//! One live worker: what is sent to it, what it writes, and its limits. Start at [`Process`].

use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use bytesize::ByteSize;
use itertools::Itertools;
use nix::poll::PollFlags;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::child::Child;
use super::pipe::{self, Lines, Pipe};
use super::signals::Suspended;
use super::{Failure, Interrupted, Launch, Role, signals};
use crate::console::secrets;
use crate::value::Unavailable;
use crate::{console, machine};

const MEMORY_CHECK_PERIOD: Duration = Duration::from_millis(20);

/// A worker that has been started. Dropping it kills the worker, and all that it started.
pub struct Process {
    child: Child,
    /// This stays open to the end: its closing tells a remote worker that we are gone.
    stdin: Pipe,
    stdout: Pipe,
    stderr: Pipe,
    unsent: VecDeque<u8>,
    lines: Lines,
    stderr_tail: StderrTail,
    /// What it wrote to stderr, but is not yet shown: half a secret could not be hidden.
    unshown: Vec<u8>,
    status: Option<ExitStatus>,
    timeout: Duration,
    /// How long we have waited for it, which is what `timeout` limits. Nobody waits for it
    /// while it is stopped.
    waited: Duration,
    /// A launcher that has written nothing yet may be waiting in a cluster's queue.
    is_queued: bool,
    is_launcher: bool,
    memory_limit: Option<u64>,
    next_memory_check: Instant,
}

impl Process {
    pub fn start(launch: &Launch) -> Result<Self> {
        signals::check()?;
        let mut child = Child::start(launch)?;
        console::trace(|| {
            let command = console::command_line(&launch.command);
            format!("worker {}: started in {}: {command}", child.id(), launch.folder.display())
        });
        Ok(Self {
            stdin: Pipe::new(child.process.stdin.take())?,
            stdout: Pipe::new(child.process.stdout.take())?,
            stderr: Pipe::new(child.process.stderr.take())?,
            child,
            unsent: VecDeque::new(),
            lines: Lines::default(),
            stderr_tail: StderrTail::default(),
            unshown: Vec::new(),
            status: None,
            timeout: launch.timeout,
            waited: Duration::ZERO,
            is_queued: launch.role == Role::Launcher,
            is_launcher: launch.role == Role::Launcher,
            memory_limit: launch.memory_limit,
            next_memory_check: Instant::now(),
        })
    }

    /// Queues a message as one line of JSON. It is written while we wait for the answer.
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)?;
        // What a launcher is sent holds the values of `env`. The far side logs the request itself.
        if !self.is_queued {
            console::trace(|| format!("worker {}: request: {line}", self.child.id()));
        }
        self.unsent.extend(line.bytes().chain([b'\n']));
        Ok(())
    }

    /// Waits for the next line of its stdout. Returns `None` once it has exited with 0.
    ///
    /// After a suspension it fails with [`Suspended`], since a call may have spanned that.
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        Self::next_line_of_any(&mut [self]).1
    }

    /// The same for workers that run side by side. Also gives the place of the one that it is of.
    pub fn next_line_of_any(all: &mut [&mut Self]) -> (usize, Result<Option<Vec<u8>>>) {
        loop {
            for (at, process) in all.iter_mut().enumerate() {
                if let Some(line) = process.lines.pop() {
                    return (at, Ok(Some(line)));
                }
                if let Some(status) = process.status {
                    return (at, process.check_exit(status).map(|()| None));
                }
            }
            let start = Instant::now();
            // A launcher has no company.
            let (is_launcher, was_queued) = (all[0].is_launcher, all[0].is_queued);
            let waited = Self::wait(all);
            let span = start.elapsed();
            let was_suspended = signals::take_suspension();
            // Behind a launcher, the far side sees for itself whether its workers were stopped.
            if was_suspended && !is_launcher {
                return (0, Err(Suspended.into()));
            }
            if let Err((at, error)) = waited {
                return (at, Err(all[at].stderr_tail.explain(error)));
            }
            if !was_queued && !was_suspended {
                for process in all.iter_mut() {
                    process.waited += span;
                }
            }
        }
    }

    /// Gives it the whole of its `timeout` again.
    pub fn restart_clock(&mut self) {
        self.waited = Duration::ZERO;
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Stops its process group, until [`Self::resume`].
    pub fn suspend(&self) {
        self.child.signal_group(Signal::SIGSTOP);
    }

    /// Lets it run again, with what was sent to it already there to read.
    pub fn resume(&mut self) {
        self.stdin.write(&mut self.unsent);
        self.child.signal_group(Signal::SIGCONT);
    }

    /// The end of what it has written to stderr.
    pub fn stderr(&self) -> &StderrTail {
        &self.stderr_tail
    }

    /// Sleeps until one of them has news, unless one has some already.
    fn wait(all: &mut [&mut Self]) -> Result<(), (usize, anyhow::Error)> {
        signals::clear();
        signals::check().map_err(|interrupted| (0, interrupted.into()))?;
        let mut wakes = Vec::new();
        for (at, process) in all.iter_mut().enumerate() {
            wakes.push(process.move_bytes().map_err(|error| (at, error))?);
        }
        // `None` is the least of all.
        let Some(Some(wake)) = wakes.into_iter().min() else { return Ok(()) };
        let pipes = all.iter().flat_map(|process| {
            let has_unsent = !process.unsent.is_empty();
            [
                if has_unsent { process.stdin.wake_on(PollFlags::POLLOUT) } else { None },
                process.stdout.wake_on(PollFlags::POLLIN),
                process.stderr.wake_on(PollFlags::POLLIN),
            ]
        });
        pipe::sleep(wake, pipes.flatten().collect()).map_err(|error| (0, error))
    }

    /// Moves what can be moved through the pipes. If that gave no news, says when to look again.
    fn move_bytes(&mut self) -> Result<Option<Instant>> {
        // This is asked first, so that all that an ended worker wrote is read below.
        self.status = self.child.exit_status()?;
        self.stdin.write(&mut self.unsent);
        let written = self.stdout.read();
        self.is_queued &= written.is_empty();
        self.read_stderr();
        self.lines.push(&written)?;
        if let Some(status) = self.status {
            // A line that a crash cut short is not the cause worth reporting.
            if status.success() {
                self.lines.push(b"\n")?;
            }
            return Ok(None);
        }
        let wake = self.check_limits()?;
        Ok(written.is_empty().then_some(wake))
    }

    fn read_stderr(&mut self) {
        const LONGEST_LINE: usize = 1 << 16;
        let bytes = self.stderr.read();
        self.stderr_tail.push(&bytes);
        // Only a launcher can tell the user what it is waiting for.
        let is_waiting = self.is_queued && self.status.is_none();
        if !console::is_verbose() && !is_waiting {
            return;
        }
        self.unshown.extend(bytes);
        let line_end = self.unshown.iter().rposition(|byte| matches!(byte, b'\n' | b'\r'));
        let mut end = line_end.map_or(0, |at| at + 1);
        if self.unshown.len() - end > LONGEST_LINE {
            let word_end = self.unshown[end..].iter().rposition(u8::is_ascii_whitespace);
            end = word_end.map_or(self.unshown.len(), |at| end + at + 1);
        }
        self.show_stderr(end);
    }

    /// Shows the first `count` bytes of what is not yet shown.
    fn show_stderr(&mut self, count: usize) {
        let bytes = self.unshown.drain(..count).collect_vec();
        let text = String::from_utf8_lossy(&bytes);
        for line in text.split(['\n', '\r']).filter(|line| !line.is_empty()) {
            if console::is_verbose() {
                console::trace(|| format!("worker {}: stderr: {line}", self.child.id()));
            } else {
                console::say(&secrets::hide_all(line));
            }
        }
    }

    /// Fails if it is over its time or its memory, and otherwise says when to look again.
    fn check_limits(&mut self) -> Result<Instant> {
        let now = Instant::now();
        if self.waited >= self.timeout {
            bail!(
                "the worker timed out after {}\n\
                 help: raise `timeout` under [run], or make fewer calls",
                humantime::format_duration(self.timeout)
            );
        }
        let deadline = now + (self.timeout - self.waited);
        let Some(limit) = self.memory_limit else { return Ok(deadline) };
        if now >= self.next_memory_check {
            check_memory(machine::resident_bytes(self.child.id()), limit)?;
            self.next_memory_check = now + MEMORY_CHECK_PERIOD;
        }
        Ok(deadline.min(self.next_memory_check))
    }

    fn check_exit(&self, status: ExitStatus) -> Result<()> {
        if status.success() {
            return Ok(());
        }
        if let Some(code) = status.code() {
            return Err(self.stderr_tail.explain(anyhow!("the worker exited with status {code}")));
        }
        let signal = status.signal().and_then(|number| Signal::try_from(number).ok());
        let cause = match signal {
            Some(Signal::SIGKILL) => "SIGKILL (as happens when the machine runs out of memory)",
            Some(signal) => signal.as_str(),
            None => "a signal",
        };
        let error = self.stderr_tail.explain(anyhow!("the worker was killed by {cause}"));
        Err(Failure::Crashed(error.to_string()).into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.show_stderr(self.unshown.len());
    }
}

/// Fails if a worker's resident memory is over its `memory_limit`.
pub fn check_memory(resident: u64, limit: u64) -> Result<()> {
    if resident > limit {
        bail!(
            "the worker held {} of memory, over its `memory_limit` of {}",
            ByteSize(resident),
            ByteSize(limit)
        );
    }
    Ok(())
}

/// The end of a worker's stderr.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StderrTail(Vec<u8>);

impl StderrTail {
    const BYTES: usize = 4096;
    const LINES: usize = 25;

    /// Adds its last lines to an error, unless that is one which the worker did not cause.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<Interrupted>() || error.is::<Unavailable>() {
            return error;
        }
        let last_lines = self.last_lines();
        if last_lines.is_empty() {
            return error;
        }
        anyhow!("{error:#}\nthe end of its stderr:\n{last_lines}")
    }

    pub(super) fn last_lines(&self) -> String {
        let text = String::from_utf8_lossy(&self.0);
        let telling =
            text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("INFO: "));
        telling.tail(Self::LINES).join("\n")
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        let excess = self.0.len().saturating_sub(Self::BYTES);
        if excess > 0 {
            // A secret is hidden only while it is whole, so no word is cut in two.
            let rest_of_word = self.0[excess..].iter().position(u8::is_ascii_whitespace);
            self.0.drain(..excess + rest_of_word.unwrap_or(0));
        }
    }
}
