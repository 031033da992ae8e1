//! The far side of a launcher: runs a round there, under each worker's environment and limits,
//! and passes its events on. Start at [`relay`].

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{Ending, Failure, Round, RoundEvent, signals};
use crate::console;
use crate::machine::Machine;

/// What `runner worker` gets behind a launcher, as `{"relay": …}`. Only `runner` writes it.
#[derive(Serialize, Deserialize)]
pub struct RelayRequest {
    pub round: Round,
    /// A folder that it must be able to see.
    pub shared_folder: PathBuf,
    pub verbose: bool,
}

/// Its first line, after which come the round's events.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub machine: Machine,
}

/// Greets the parent, and runs the round that it asks for.
pub fn relay(request: &RelayRequest) -> Result<()> {
    console::set_verbose(request.verbose);
    signals::install()?;
    signals::defer(true);
    // No signal crosses ssh, but the parent's end closes our stdin.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        kill(Pid::this(), Signal::SIGTERM)
    });
    writeln!(io::stdout())?;
    send(&Greeting { machine: Machine::this_one() });
    let members = &request.round.members;
    let mut folders = members.iter().flat_map(|one| [&request.shared_folder, &one.launch.folder]);
    let Some(absent) = folders.find(|folder| !folder.is_dir()) else {
        return request.round.run(&mut |event| send(&event));
    };
    let failure = Failure::Failed(format!(
        "the worker's machine has no folder {}\n\
         help: keep the spec, --out and the cache on a shared file system",
        absent.display()
    ));
    for member in 0..members.len() {
        let ending = Box::new(Ending::unstarted(failure.clone(), false));
        send(&RoundEvent::Ended { member, ending });
    }
    Ok(())
}

/// If the parent has gone, its closing of our stdin ends us.
fn send(message: &impl Serialize) {
    if let Ok(line) = serde_json::to_string(message) {
        let _ = writeln!(io::stdout(), "{line}");
    }
}
