//! The far side of a launcher: starts the real worker there, under the request's environment
//! and limits, and passes its events on. Start at [`relay`].

use std::io::{self, Write};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::exec::{self, signals};
use crate::machine::Machine;
use crate::protocol::{Arrival, Errand, Event};
use crate::value::Unavailable;

pub fn relay(errand: Errand) -> Result<()> {
    signals::install()?;
    signals::defer(true);
    // No signal crosses ssh, but the parent's end closes our stdin.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        kill(Pid::this(), Signal::SIGTERM)
    });
    let mut stdout = io::stdout();
    writeln!(stdout, "\n{}", serde_json::to_string(&Arrival { machine: Machine::this_one() })?)?;
    let work = |stdout: &mut io::Stdout| {
        let Some((launch, request)) = &errand.worker else { return Ok(()) };
        for folder in errand.shared.iter().chain([&launch.folder]) {
            ensure!(
                folder.is_dir(),
                "the worker's machine has no folder {}\nhelp: keep the spec, --out and the cache on a shared file system",
                folder.display()
            );
        }
        exec::converse(launch, request, &mut |line| Ok(stdout.write_all(line)?))?.pass_on();
        Ok(())
    };
    // Interrupted, it says nothing: the launcher's own words tell why, such as a time limit.
    if let Err(error) = work(&mut stdout) {
        signals::check()?;
        let event =
            Event::Error { message: format!("{error:#}"), unavailable: error.is::<Unavailable>() };
        writeln!(stdout, "{}", serde_json::to_string(&event)?)?;
    }
    Ok(())
}
