//! Ctrl-C and its kin, and the pipe that lets one `poll` wait for them and for a child's end.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::errno::Errno;
use nix::libc::c_int;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static PIPE: OnceLock<(PipeReader, PipeWriter)> = OnceLock::new();
static DEFERRED: AtomicBool = AtomicBool::new(false);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub const INTERRUPTED_EXIT_CODE: u8 = 130;

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// From here on an interrupt exits with 130: at once, or after [`defer`] when the run has
/// saved what it measured.
pub fn install() -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    super::child::set_nonblocking(&reader)?;
    super::child::set_nonblocking(&writer)?;
    PIPE.get_or_init(|| (reader, writer));
    let action = SigAction::new(SigHandler::Handler(handle), SaFlags::SA_RESTART, SigSet::empty());
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGCHLD] {
        // SAFETY: `handle` only touches atomics and calls `write` and `_exit`.
        let before = unsafe { sigaction(signal, &action) }?;
        if signal == Signal::SIGHUP && matches!(before.handler(), SigHandler::SigIgn) {
            // SAFETY: this puts back what `nohup` had set.
            unsafe { sigaction(signal, &before) }?;
        }
    }
    Ok(())
}

extern "C" fn handle(signal: c_int) {
    if signal != Signal::SIGCHLD as c_int {
        INTERRUPTED.store(true, SeqCst);
        if !DEFERRED.load(SeqCst) {
            // SAFETY: `_exit` is async-signal-safe. Workers die with us; see `child`.
            unsafe { nix::libc::_exit(INTERRUPTED_EXIT_CODE.into()) }
        }
    }
    if let Some((_, writer)) = PIPE.get() {
        let errno = Errno::last_raw();
        let _ = nix::unistd::write(writer, &[0]);
        Errno::set_raw(errno);
    }
}

/// While on, an interrupt only makes [`check`] fail.
pub fn defer(on: bool) {
    DEFERRED.store(on, SeqCst);
}

pub fn check() -> Result<(), Interrupted> {
    if INTERRUPTED.load(SeqCst) { Err(Interrupted) } else { Ok(()) }
}

/// Readable after a signal, until [`clear`].
pub fn descriptor() -> Option<BorrowedFd<'static>> {
    PIPE.get().map(|(reader, _)| reader.as_fd())
}

pub fn clear() {
    if let Some((reader, _)) = PIPE.get() {
        let _ = { reader }.read(&mut [0; 256]);
    }
}
