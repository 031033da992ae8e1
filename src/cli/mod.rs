//! Commands, what they print, and exit codes. Start at [`main`].

mod args;
mod check;
mod plan;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::exec::signals::{self, INTERRUPTED_EXIT_CODE};
use crate::render::format::printable;
use crate::report::{Report, Status, Verdict, warnings};
use crate::spec::Invalid;
use crate::{files, render, worker};
use args::{Cli, Command};

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        None => run::run(&cli.run),
        Some(Command::Plan { spec, json, choice }) => plan::plan(&spec, json, &choice),
        Some(Command::Check(args)) => check::check(&args),
        Some(Command::Worker) => {
            worker::serve().map(|well| if well { Verdict::Pass } else { Verdict::Fail })
        }
    };
    if let Err(error) = &outcome {
        complain(error);
    }
    ExitCode::from(exit_code(&outcome))
}

fn exit_code(outcome: &Result<Verdict>) -> u8 {
    match outcome {
        _ if signals::check().is_err() => INTERRUPTED_EXIT_CODE,
        Ok(Verdict::Pass | Verdict::Skipped) => 0,
        Ok(Verdict::Inconclusive) => 3,
        Err(error) if error.is::<Invalid>() => 2,
        Ok(Verdict::Fail) | Err(_) => 1,
    }
}

/// Saves a report where `output` says, and shows it.
fn present(report: &Report, output: Option<&args::Output>) -> Result<Verdict> {
    let saved = output
        .map(|output| crate::run::save(report, output.folder(), output.formats()))
        .transpose();
    for warning in &report.warnings {
        files::say(&printable(&format!("warning: {warning}")));
    }
    let failed = report.cells.iter().filter(|cell| cell.status == Status::Failed);
    for failure in warnings::gather(
        failed.filter_map(|cell| Some((cell.label.id.as_str(), cell.reason.clone()?))),
    ) {
        files::say(&printable(&format!("error: {failure}")));
    }
    // Printed even if saving failed, so that the measurement is not lost.
    print(&render::terminal(report))?;
    for path in saved?.into_iter().flatten() {
        files::say(&printable(&format!("wrote {}", path.display())));
    }
    Ok(report.verdict)
}

fn complain(error: &anyhow::Error) {
    files::say(&printable(&format!("error: {error:#}")));
}

/// Writes a result to stdout. A reader that has gone, as `head` does, is not an error.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write to stdout: {cause}")
        }
        _ => Ok(()),
    }
}
