//! Lines for the person at the terminal. They go to stderr, since stdout holds the result.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::text::printable;

static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Writes a line. Unlike with `eprintln!`, a closed stderr does not end the run.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Turns [`trace`] on or off.
pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Relaxed);
}

/// Whether `--verbose` was given.
pub fn is_verbose() -> bool {
    VERBOSE.load(Relaxed)
}

/// Under `--verbose`, writes what `line` makes.
pub fn trace(line: impl FnOnce() -> String) {
    if is_verbose() {
        say(&line());
    }
}
