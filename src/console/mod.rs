//! All that `runner` prints: results on stdout, and lines for the person at the terminal on stderr.
//!
//! Everything here passes through [`secrets`]. A test keeps other modules off the two streams.

pub mod secrets;

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail};

use crate::text::printable;

static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Writes a result to stdout. A reader that has gone, as `head` does, is not an error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(secrets::hide(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write to stdout: {cause}")
        }
        _ => Ok(()),
    }
}

/// Writes a line to stderr. A closed stderr does not end the run.
pub fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(&secrets::hide(line)));
}

/// Text that is fit for a progress bar, which draws itself.
pub fn label(text: &str) -> String {
    printable(&secrets::hide(text)).replace('\n', " ")
}

/// Words as a shell takes them. Secrets go first, since quoting could change their spelling.
pub fn command_line(words: &[String]) -> String {
    let words: Vec<String> = words.iter().map(|word| secrets::hide(word)).collect();
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// Whether a progress bar would be seen.
pub fn is_terminal() -> bool {
    io::stderr().is_terminal()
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
        say(&secrets::hide_all(&line()));
    }
}
