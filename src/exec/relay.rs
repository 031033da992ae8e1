//! The far side of a launcher: starts the real worker there, under the request's environment
//! and limits, and passes its events on. Start at [`relay`].

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Launch, signals};
use crate::console;
use crate::machine::Machine;
use crate::protocol::{Event, Request};

/// What `runner worker` gets behind a launcher, as `{"relay": …}`. Only `runner` writes it.
#[derive(Serialize, Deserialize)]
pub struct RelayRequest {
    /// A folder that it must be able to see.
    pub shared_folder: Option<PathBuf>,
    pub worker: Option<(Launch, Request)>,
    pub verbose: bool,
}

/// Its first line, after which come the worker's own.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub machine: Machine,
}

/// Greets the parent, and runs the worker that it asks for.
pub fn relay(request: &RelayRequest) -> Result<()> {
    console::set_verbose(request.verbose);
    signals::install()?;
    signals::defer(true);
    // No signal crosses ssh, but the parent's end closes our stdin.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        kill(Pid::this(), Signal::SIGTERM)
    });
    let greeting = Greeting { machine: Machine::this_one() };
    writeln!(io::stdout(), "\n{}", serde_json::to_string(&greeting)?)?;
    if let Err(error) = run_worker(request) {
        // Interrupted, it says nothing: the launcher's own words tell why, such as a time limit.
        signals::check()?;
        writeln!(io::stdout(), "{}", serde_json::to_string(&Event::from(&error))?)?;
    }
    Ok(())
}

fn run_worker(relayed: &RelayRequest) -> Result<()> {
    let Some((launch, request)) = &relayed.worker else { return Ok(()) };
    for folder in relayed.shared_folder.iter().chain([&launch.folder]) {
        ensure!(
            folder.is_dir(),
            "the worker's machine has no folder {}\n\
             help: keep the spec, --out and the cache on a shared file system",
            folder.display()
        );
    }
    super::run(launch, request, &mut |line| Ok(io::stdout().write_all(line)?))?.pass_on();
    Ok(())
}
