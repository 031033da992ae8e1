//! The child's side: `runner worker` answers one request, or several where it is asked to stay.

mod burst;
mod capacity;
mod load;
mod timer;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::backend::{self, Loader};
use crate::machine;
use crate::protocol::{Action, Event, Measure, Request, Turn, VERSION, Waiting};
use crate::task::{Engine, Service, Work, Workload};
use crate::value::Process;
use load::LoadTimer;
use timer::{Timer, milliseconds};

/// Answers a request. Returns whether that went well.
pub fn serve(request: &str) -> Result<bool> {
    let mut events = Events::take_stdout()?;
    let Err(error) = answer(request, &mut events) else { return Ok(true) };
    events.send(&Event::from(&error))?;
    Ok(false)
}

/// The stream that reaches the parent.
struct Events(File);

impl Events {
    /// Libraries print, so from here on descriptor 1 is stderr.
    fn take_stdout() -> Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        nix::unistd::dup2_stdout(io::stderr())?;
        Ok(Self(stdout))
    }

    fn send(&mut self, event: &Event) -> Result<()> {
        let line = serde_json::to_string(event)? + "\n";
        Ok(self.0.write_all(line.as_bytes())?)
    }

    fn send_output(
        &mut self,
        output: Value,
        earlier_outputs: Vec<Value>,
        stays: bool,
    ) -> Result<()> {
        self.send(&Event::Output { output, earlier_outputs, code: Vec::new(), stays })
    }
}

fn answer(line: &str, events: &mut Events) -> Result<()> {
    let Request { protocol, mut action, setup, stays } =
        serde_json::from_str(line).context("cannot read the request")?;
    if protocol != VERSION {
        bail!("the request is of protocol {protocol}, and this runner speaks {VERSION}");
    }
    let Some(Loader::BuiltIn(load)) =
        backend::find(&setup.backend, &setup.task).map(|backend| backend.loader)
    else {
        bail!("this runner has no backend `{}` for `{}`", setup.backend, setup.task)
    };
    let start = Instant::now();
    let (mut engine, mut runtime) = load(&setup)?;
    let load_ms = milliseconds(start.elapsed());
    loop {
        let kept = match action {
            Action::Describe => return events.send(&Event::Signature(engine.signature())),
            Action::Ask(question) => {
                let (output, engine) = engine.answer(&question, &setup)?;
                events.send_output(output, Vec::new(), true)?;
                Some(engine)
            }
            Action::Measure(asked) => match engine.into_work(&asked.data, &setup)? {
                Work::Calls(workload) => {
                    events.send(&Event::Loaded(runtime.clone()))?;
                    measure(workload, &asked, load_ms, events)?
                }
                Work::Requests(mut service) => {
                    service.answer_alone(asked.tolerates_errors, &mut runtime)?;
                    events.send(&Event::Loaded(runtime))?;
                    return measure_under_load(
                        service.as_mut(),
                        &asked,
                        setup.seed,
                        load_ms,
                        events,
                    );
                }
            },
        };
        let Some(kept) = kept.filter(|_| stays) else { return Ok(()) };
        let Some(next) = read_line::<Option<Request>>()? else { return Ok(()) };
        (engine, action) = (kept, next.action);
    }
}

fn read_line<T: DeserializeOwned>() -> Result<T> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    serde_json::from_str(&line).context("cannot read the parent's next line")
}

fn measure_under_load(
    service: &mut dyn Service,
    asked: &Measure,
    seed: u64,
    load_ms: f64,
    events: &mut Events,
) -> Result<()> {
    let mut timer = LoadTimer::warm_up(service, asked, seed)?;
    if asked.turns {
        while let Some(until) = wait_for_turn(timer.progress(), events)? {
            timer.take_turn(until)?;
        }
    }
    let (process, output) = timer.finish(load_ms)?;
    events.send(&Event::Samples(process))?;
    events.send_output(output, Vec::new(), false)
}

/// Returns the model, if it can take other data.
fn measure(
    mut workload: Box<dyn Workload>,
    asked: &Measure,
    load_ms: f64,
    events: &mut Events,
) -> Result<Option<Box<dyn Engine>>> {
    let mut timer = Timer::warm_up(workload.as_mut(), asked)?;
    if asked.turns {
        while let Some(until) = wait_for_turn(timer.progress(), events)? {
            timer.take_turn(until)?;
        }
    }
    let (process, kept_outputs) = timer.finish()?;
    events.send(&Event::Samples(Process {
        load_ms,
        peak_device_bytes: workload.peak_device_bytes(),
        cores: Some(machine::usable_cores()),
        threads: machine::running_threads(),
        ..process
    }))?;
    let output = workload.output(&asked.output_folder)?;
    let completed = kept_outputs.into_iter().map(|kept| workload.complete_output(kept, &output));
    let earlier_outputs = completed.collect::<Result<_>>()?;
    let engine = workload.into_engine();
    events.send_output(output, earlier_outputs, engine.is_some())?;
    Ok(engine)
}

/// Returns how far to go in the next turn, or `None` when the turns are over.
fn wait_for_turn(progress: Waiting, events: &mut Events) -> Result<Option<f64>> {
    events.send(&Event::Waiting(progress))?;
    Ok(read_line::<Turn>()?.until)
}
