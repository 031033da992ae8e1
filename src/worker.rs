//! The child's side: `runner worker` answers one request, and holds the one timing loop.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::time::ClockId;

use crate::backend::{self, Loader};
use crate::machine;
use crate::protocol::{Action, Event, Measure, Request, VERSION};
use crate::task::Workload;
use crate::value::Process;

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
}

fn answer(line: &str, events: &mut Events) -> Result<()> {
    let Request { protocol, action, setup } =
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
    let (mut engine, runtime) = load(&setup)?;
    let load_ms = milliseconds(start.elapsed());
    match action {
        Action::Describe => events.send(&Event::Signature(engine.signature())),
        Action::Ask(question) => events.send(&Event::Output { output: engine.answer(&question)? }),
        Action::Measure(measure) => {
            let mut workload = engine.into_workload(&measure.data, &setup)?;
            events.send(&Event::Loaded(runtime))?;
            let timed = time(workload.as_mut(), &measure)?;
            events.send(&Event::Samples(Process {
                load_ms,
                peak_rss_bytes: machine::peak_resident_bytes(),
                peak_device_bytes: workload.peak_device_bytes(),
                cores: Some(machine::usable_cores()),
                threads: machine::running_threads(),
                ..timed
            }))?;
            events.send(&Event::Output { output: workload.output(&measure.output_folder)? })
        }
    }
}

/// The timing loop. The clock surrounds `call` alone.
fn time(workload: &mut dyn Workload, measure: &Measure) -> Result<Process> {
    /// Reading the CPU clock is a system call, so a reset's CPU time is taken out only where
    /// the reset or the call is long enough to make that cheap.
    const LONG: Duration = Duration::from_micros(100);

    let mut first = None;
    let mut lap = LONG;
    for call in 0..measure.warmup {
        let before = Instant::now();
        workload.reset(call)?;
        let start = Instant::now();
        workload.call()?;
        first.get_or_insert(start.elapsed());
        lap = before.elapsed();
    }

    let duration =
        measure.duration_ms.map_or(Duration::MAX, |ms| Duration::from_secs_f64(ms / 1e3));
    let mut samples_ms = Vec::with_capacity(measure.timed);
    let mut first_token_ms = Vec::new();
    let mut cpu_in_resets = Duration::ZERO;
    let cpu_at_start = cpu_time()?;
    let began = Instant::now();
    let mut end = began;
    for call in 0..measure.timed {
        let cpu_before = if lap >= LONG { Some(cpu_time()?) } else { None };
        workload.reset(call)?;
        if let Some(before) = cpu_before {
            cpu_in_resets += cpu_time()? - before;
        }

        let start = Instant::now();
        workload.call()?;
        let now = Instant::now();

        samples_ms.push(milliseconds(now - start));
        first_token_ms.extend(workload.first_token().map(|first| milliseconds(first - start)));
        lap = now - end;
        end = now;
        if end - began >= duration {
            break;
        }
    }
    let cpu_ms = milliseconds(cpu_time()? - cpu_at_start - cpu_in_resets);
    let first_call_ms = first.map(milliseconds).or(samples_ms.first().copied());
    Ok(Process { samples_ms, cpu_ms, first_call_ms, first_token_ms, ..Process::default() })
}

fn cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into())
}

fn milliseconds(span: Duration) -> f64 {
    span.as_nanos() as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Payload;

    struct Nothing;

    impl Workload for Nothing {
        fn reset(&mut self, _: usize) -> Result<()> {
            Ok(())
        }

        fn call(&mut self) -> Result<()> {
            Ok(())
        }

        fn output(&mut self, _: &std::path::Path) -> Result<serde_json::Value> {
            bail!("nothing has no output")
        }
    }

    /// Logs when each of its resets ended.
    struct Logging(Vec<Instant>);

    impl Workload for Logging {
        fn reset(&mut self, _: usize) -> Result<()> {
            std::thread::sleep(Duration::from_millis(2));
            self.0.push(Instant::now());
            Ok(())
        }

        fn call(&mut self) -> Result<()> {
            Ok(())
        }

        fn output(&mut self, _: &std::path::Path) -> Result<serde_json::Value> {
            bail!("a log has no output")
        }
    }

    fn calls(warmup: usize, timed: usize) -> Measure {
        Measure {
            data: Payload::new(&()).unwrap(),
            warmup,
            timed,
            duration_ms: None,
            output_folder: "".into(),
        }
    }

    #[test]
    fn every_call_is_reset_and_no_sample_includes_its_reset() {
        let mut workload = Logging(Vec::new());
        let samples = time(&mut workload, &calls(2, 1)).unwrap().samples_ms;

        assert_eq!(workload.0.len(), 3);
        assert!(samples[0] <= milliseconds(workload.0[2].elapsed()));
    }

    #[test]
    #[ignore = "a benchmark: scripts/benchmark.py runs it"]
    fn benchmark_the_timing_loop() {
        let measure = calls(10, 1_000_000);
        let start = Instant::now();
        let samples = time(std::hint::black_box(&mut Nothing), &measure).unwrap().samples_ms;
        let whole = start.elapsed().as_nanos() as f64 / 1e6;

        assert_eq!(samples.len(), 1_000_000);
        println!(
            "timing loop: {:.0} ns in each sample, {whole:.0} ns a turn in all",
            samples.iter().sum::<f64>()
        );
    }
}
