//! The parent's ends of a worker's pipes, which never block, and how it sleeps on them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::signals;
use crate::protocol::MAX_LINE_BYTES;

/// Our end of a pipe, or `None` once the other end has closed.
pub struct Pipe(Option<File>);

impl Pipe {
    pub fn new(end: Option<impl Into<OwnedFd>>) -> io::Result<Self> {
        let file = end.map(|end| File::from(end.into()));
        if let Some(file) = &file {
            fcntl(file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self(file))
    }

    /// What is waiting, up to the most that a pipe can hold, so that a flood cannot keep us here.
    pub fn read(&mut self) -> Vec<u8> {
        const MOST: usize = 1 << 20;
        let mut bytes = Vec::new();
        let Some(file) = &self.0 else { return bytes };
        match file.take(MOST as u64).read_to_end(&mut bytes) {
            Ok(MOST) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.0 = None,
        }
        bytes
    }

    /// Writes what fits, and removes that from `bytes`.
    ///
    /// A worker that closed its stdin is not an error here: its exit will say more.
    pub fn write(&mut self, bytes: &mut VecDeque<u8>) {
        let Some(file) = self.0.as_mut().filter(|_| !bytes.is_empty()) else { return };
        match file.write(bytes.make_contiguous()) {
            Ok(count) => drop(bytes.drain(..count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.0 = None,
        }
    }

    /// What to give [`sleep`] so that `event` on this pipe wakes it.
    pub fn wake_on(&self, event: PollFlags) -> Option<PollFd<'_>> {
        self.0.as_ref().map(|file| PollFd::new(file.as_fd(), event))
    }
}

/// Sleeps until `wake`, a signal, or one of `pipes` is ready.
pub fn sleep(wake: Instant, mut pipes: Vec<PollFd>) -> Result<()> {
    pipes.extend(signals::descriptor().map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)));
    let span = wake.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
    match poll(&mut pipes, PollTimeout::try_from(span).unwrap_or(PollTimeout::MAX)) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Cuts a stream into lines of bounded length.
#[derive(Default)]
pub struct Lines {
    whole: VecDeque<Vec<u8>>,
    unfinished: Vec<u8>,
}

impl Lines {
    /// Takes the next bytes of the stream.
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(piece);
            if self.unfinished.len() > MAX_LINE_BYTES {
                bail!(
                    "the worker wrote a line of over {}\nhelp: send bulk data as files",
                    ByteSize(MAX_LINE_BYTES as u64)
                );
            }
            if piece.ends_with(b"\n") {
                self.whole.push_back(std::mem::take(&mut self.unfinished));
            }
        }
        Ok(())
    }

    /// The oldest whole line, with its line end.
    pub fn pop(&mut self) -> Option<Vec<u8>> {
        self.whole.pop_front()
    }
}
