//! Commands, what they print, and exit codes. Start at [`main`].

mod args;
mod check;
mod doctor;
mod explain;
mod init;
mod plan;
mod run;
mod saved;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use serde::Deserialize;

use crate::console::{print, secrets};
use crate::exec::signals::{self, INTERRUPTED_EXIT_CODE};
use crate::report::{Cell, Report, Verdict, warnings};
use crate::run::Saver;
use crate::spec::Invalid;
use crate::{console, exec, render, worker};
use args::{Cli, Command};

pub fn main() -> ExitCode {
    let arguments = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    secrets::learn(secrets::found_in(&arguments.collect()));
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // A complaint quotes the argument.
        Err(complaint) if complaint.use_stderr() => {
            console::say(complaint.to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    let outcome = match cli.command {
        None => run::run(&cli.run),
        Some(Command::Plan { spec, json, choice }) => plan::plan(&spec, json, &choice),
        Some(Command::Check(args)) => check::check(&args),
        Some(Command::Init(args)) => init::init(&args),
        Some(Command::Explain(args)) => explain::explain(&args),
        Some(Command::Doctor) => doctor::doctor(),
        Some(Command::Render { report, output }) => saved::render(&report, &output),
        Some(Command::Compare { before, after }) => saved::compare(&before, &after),
        Some(Command::History { report, last }) => saved::history(&report, last),
        Some(Command::Merge { reports, strict, output }) => saved::merge(&reports, strict, &output),
        Some(Command::Completions { shell }) => completions(shell),
        Some(Command::Worker) => work(),
    };
    if let Err(error) = &outcome {
        complain(error);
    }
    ExitCode::from(exit_code(&outcome))
}

fn completions(shell: clap_complete::Shell) -> Result<Verdict> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "runner", &mut script);
    print(&String::from_utf8(script)?).map(|()| Verdict::Pass)
}

/// Does the work that stdin asks for; or, behind a launcher, starts whoever does.
fn work() -> Result<Verdict> {
    #[derive(Deserialize)]
    struct Launched {
        relay: exec::RelayRequest,
    }
    let mut request = String::new();
    io::stdin().read_line(&mut request)?;
    if let Ok(Launched { relay }) = serde_json::from_str(&request) {
        exec::relay(&relay)?;
        return Ok(Verdict::Pass);
    }
    Ok(if worker::serve(&request)? { Verdict::Pass } else { Verdict::Fail })
}

fn exit_code(outcome: &Result<Verdict>) -> u8 {
    match outcome {
        _ if signals::check().is_err() => INTERRUPTED_EXIT_CODE,
        Ok(verdict) => crate::run::exit_code(*verdict),
        Err(error) if error.is::<Invalid>() || error.is::<render::Faulty>() => 2,
        Err(_) => 1,
    }
}

/// Saves a report, and shows it.
fn present(report: &Report, saver: Option<&Saver>) -> Result<Verdict> {
    let saved = saver.map(|saver| {
        let stem = saver.stem(report);
        if saver.is_current(report, &stem) {
            console::say(&format!(
                "left the report {stem} alone: nothing changed beyond tolerance"
            ));
            return Ok(());
        }
        saver.save(report, &stem)
    });
    for warning in &report.warnings {
        console::say(&format!("warning: {warning}"));
    }
    let failed = report.cells.iter().filter_map(|cell| match cell {
        Cell::Failed(cell) => Some((cell.label.id.as_str(), &cell.reason)),
        Cell::Measured(_) | Cell::Skipped(_) => None,
    });
    for failure in warnings::gather(failed) {
        console::say(&format!("error: {failure}"));
    }
    // Printed even if saving failed, so that the measurement is not lost.
    print(&render::terminal(report))?;
    saved.transpose()?;
    Ok(report.verdict)
}

fn complain(error: &anyhow::Error) {
    console::say(&format!("error: {error:#}"));
}
