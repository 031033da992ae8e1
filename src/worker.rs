//! The child's side: `runner worker` answers one request, and holds the one timing loop.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::time::ClockId;

use crate::backend::{self, Loader};
use crate::machine;
use crate::protocol::{Action, Event, Measure, Request, Score, VERSION};
use crate::task::{Engine, Workload, generate};
use crate::value::{Process, Unavailable};

/// Answers a request. Returns whether that went well.
pub fn serve(request: &str) -> Result<bool> {
    // Libraries print. From here on descriptor 1 is stderr, and only `events` reaches the parent.
    let mut events = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdout(io::stderr())?;
    let mut send =
        |event: Event| Ok(events.write_all((serde_json::to_string(&event)? + "\n").as_bytes())?);
    let Err(error) = answer(request, &mut send) else { return Ok(true) };
    send(Event::Error { message: format!("{error:#}"), unavailable: error.is::<Unavailable>() })?;
    Ok(false)
}

fn answer(line: &str, send: &mut impl FnMut(Event) -> Result<()>) -> Result<()> {
    let Request { protocol, action, setup } =
        serde_json::from_str(line).context("cannot read the request")?;
    if protocol != VERSION {
        bail!("the request is of protocol {protocol}, and this runner speaks {VERSION}");
    }
    let Some(Loader::BuiltIn(load)) =
        backend::find(&setup.backend, setup.task).map(|backend| backend.loader)
    else {
        bail!("this runner has no backend `{}` for `{}`", setup.backend, setup.task)
    };
    let start = Instant::now();
    let (engine, runtime) = load(&setup)?;
    let load_ms = milliseconds(start.elapsed());
    match action {
        Action::Describe => send(Event::Signature(engine.signature())),
        Action::Score(Score { prompt_tokens, tokens, output_folder, .. }) => {
            let Engine::Generate(mut model) = engine else {
                bail!("only a language model can score")
            };
            send(Event::Output {
                output: generate::score(model.as_mut(), &prompt_tokens, &tokens, &output_folder)?,
            })
        }
        Action::Measure(measure) => {
            let mut workload =
                engine.into_workload(measure.data.clone(), setup.threads, setup.seed)?;
            send(Event::Loaded(runtime))?;
            let timed = time(workload.as_mut(), &measure)?;
            send(Event::Samples(Process {
                load_ms,
                peak_rss_bytes: machine::peak_resident_bytes(),
                peak_device_bytes: workload.peak_device_bytes(),
                cores: Some(machine::usable_cores()),
                threads: machine::running_threads(),
                ..timed
            }))?;
            send(Event::Output { output: workload.output(&measure.output_folder)? })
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
        (lap, end) = (now - end, now);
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
            data: Payload::Infer { items: Vec::new() },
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
