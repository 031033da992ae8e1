//! Ctrl-C and its kin, and the socket that lets one `poll` wait for them and for a child's end.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};

use signal_hook::consts::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::machine;

pub const INTERRUPTED_EXIT_CODE: u8 = 130;

static WAKER: OnceLock<UnixStream> = OnceLock::new();
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static CONTINUED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static EXITS_AT_ONCE: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// This process was stopped for a while, as by Ctrl-Z or `scontrol suspend`.
#[derive(Debug, thiserror::Error)]
#[error("suspended")]
pub(super) struct Suspended;

/// From here on an interrupt exits with 130: at once, or after [`defer`] when the run has
/// saved what it measured. Workers die with us either way.
pub fn install() -> io::Result<()> {
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    WAKER.get_or_init(|| reader);
    let mut interrupts = vec![SIGINT, SIGTERM];
    if !machine::ignores_signal(SIGHUP) {
        interrupts.push(SIGHUP);
    }
    for signal in interrupts {
        let code = INTERRUPTED_EXIT_CODE.into();
        flag::register_conditional_shutdown(signal, code, Arc::clone(&EXITS_AT_ONCE))?;
        flag::register(signal, Arc::clone(&INTERRUPTED))?;
        low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    // SIGSTOP cannot be caught, but every suspension ends with this.
    flag::register(SIGCONT, Arc::clone(&CONTINUED))?;
    low_level::pipe::register(SIGCONT, writer.try_clone()?)?;
    low_level::pipe::register(SIGCHLD, writer)?;
    Ok(())
}

/// While on, an interrupt only makes [`check`] fail.
pub fn defer(on: bool) {
    EXITS_AT_ONCE.store(!on, SeqCst);
}

/// Fails once an interrupt has come.
pub fn check() -> Result<(), Interrupted> {
    if INTERRUPTED.load(SeqCst) { Err(Interrupted) } else { Ok(()) }
}

/// Whether this process was suspended since this was last asked.
pub(super) fn take_suspension() -> bool {
    CONTINUED.swap(false, SeqCst)
}

/// This is readable after a signal, until [`clear`].
pub(super) fn descriptor() -> Option<BorrowedFd<'static>> {
    WAKER.get().map(AsFd::as_fd)
}

pub(super) fn clear() {
    if let Some(mut waker) = WAKER.get() {
        let _ = waker.read(&mut [0; 256]);
    }
}
