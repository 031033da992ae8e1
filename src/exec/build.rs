//! Runs a model's `build` to its end. Start at [`build`].

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nix::poll::PollFlags;

use super::child::Child;
use super::pipe::{self, Pipe};
use super::{Launch, StderrTail, signals};

const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

/// `on_progress` is told the last line of its output, several times a second.
pub fn build(launch: &Launch, on_progress: &mut dyn FnMut(&str)) -> Result<()> {
    let mut child = Child::start(launch)?;
    // A build that asks a question then fails at once, and does not wait for its timeout.
    drop(child.process.stdin.take());
    let mut pipes =
        [Pipe::new(child.process.stdout.take())?, Pipe::new(child.process.stderr.take())?];
    let mut tail = StderrTail::default();
    let start = Instant::now();
    let mut next_progress = start;
    let (fault, help) = loop {
        signals::clear();
        signals::check()?;
        // This is asked first, so that all that an ended build wrote is read below.
        let status = child.exit_status()?;
        for pipe in &mut pipes {
            tail.push(&pipe.read());
        }
        match status {
            Some(status) if status.success() => return Ok(()),
            Some(status) => break (format!("failed ({status})"), ""),
            None if start.elapsed() >= launch.timeout => {
                let timeout = humantime::format_duration(launch.timeout);
                break (format!("timed out after {timeout}"), "\nhelp: raise `build_timeout`");
            }
            None => {}
        }
        if Instant::now() >= next_progress {
            on_progress(tail.last_lines().rsplit(['\n', '\r']).next().unwrap_or_default());
            next_progress = Instant::now() + PROGRESS_PERIOD;
        }
        let awaited = pipes.iter().filter_map(|pipe| pipe.wake_on(PollFlags::POLLIN));
        pipe::sleep(next_progress, awaited.collect())?;
    };
    Err(match tail.last_lines() {
        lines if lines.is_empty() => anyhow!("its `build` {fault}{help}"),
        lines => anyhow!("its `build` {fault}\nthe end of its output:\n{lines}{help}"),
    })
}
