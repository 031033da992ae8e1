//! The timing loop of the backends that run a model themselves. Start at [`Timer`].

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::time::ClockId;
use serde_json::Value;

use crate::machine;
use crate::protocol::{Measure, Waiting};
use crate::task::Workload;
use crate::value::Process;

/// Reading the CPU clock is a system call, so a reset's CPU time is taken out only where the
/// reset and the call together take this long.
const WORTH_A_SYSTEM_CALL: Duration = Duration::from_micros(100);

/// Another worker's turn empties the caches, which costs the next call about a tenth of a
/// millisecond. So a turn opens with an untimed call, unless calls are too long to feel that.
const TOO_LONG_FOR_A_LEAD_IN: Duration = Duration::from_millis(10);

/// Very short calls are repeated, untimed, for this long.
const LEAD_IN: Duration = Duration::from_micros(100);

/// A call that can pause does so this often, since a shared machine changes its speed within a long
/// one. More often, refilling the caches would show in its time.
const PART: Duration = Duration::from_millis(20);

/// A timed call that has paused.
#[derive(Clone, Copy, Default)]
struct Paused {
    share: f64,
    spent: Duration,
}

/// Makes a workload's calls, all at once or a turn at a time. The clock surrounds `call` alone.
pub struct Timer<'a> {
    workload: &'a mut dyn Workload,
    asked: &'a Measure,
    samples_ms: Vec<f64>,
    first_token_ms: Vec<f64>,
    first_call: Option<Duration>,
    paused: Option<Paused>,
    /// How long the latest call took, with its reset.
    lap: Option<Duration>,
    /// The sum of the timed calls' laps, which is what `duration_ms` limits.
    timed_for: Duration,
    cpu: Duration,
    /// The peak of memory before the latest output was kept.
    earlier_peak_bytes: u64,
    kept_outputs: Vec<Value>,
}

impl<'a> Timer<'a> {
    /// Makes the untimed calls.
    pub fn warm_up(workload: &'a mut dyn Workload, asked: &'a Measure) -> Result<Self> {
        let mut timer = Self {
            workload,
            asked,
            samples_ms: Vec::with_capacity(asked.timed),
            first_token_ms: Vec::new(),
            first_call: None,
            paused: None,
            lap: None,
            timed_for: Duration::ZERO,
            cpu: Duration::ZERO,
            earlier_peak_bytes: 0,
            kept_outputs: Vec::new(),
        };
        for call in 0..asked.warmup {
            timer.untimed_call(call)?;
        }
        Ok(timer)
    }

    /// How far it has come.
    pub fn progress(&self) -> Waiting {
        let of_calls = self.lap.map(|lap| milliseconds(lap) * self.asked.timed as f64);
        Waiting { done: self.done(), total_ms: self.asked.duration_ms.or(of_calls) }
    }

    /// Makes timed calls until the share `until` of them is done.
    pub fn take_turn(&mut self, until: f64) -> Result<()> {
        let is_short = self.lap.is_some_and(|lap| lap < TOO_LONG_FOR_A_LEAD_IN);
        // A spec that asks for no warm-up gets no untimed call at all.
        if self.asked.warmup > 0 && is_short && self.paused.is_none() {
            // It repeats the call before, so that a timed call never follows one on its own item.
            let call = self.samples_ms.len().checked_sub(1).unwrap_or(self.asked.warmup - 1);
            let start = Instant::now();
            self.untimed_call(call)?;
            while start.elapsed() < LEAD_IN {
                self.untimed_call(call)?;
            }
        }
        self.time_until(until)
    }

    /// Makes the calls that are left. Returns the figures, and the outputs of the checked calls.
    pub fn finish(mut self) -> Result<(Process, Vec<Value>)> {
        self.time_until(1.0)?;
        let process = Process {
            first_call_ms: self.first_call.map(milliseconds).or(self.samples_ms.first().copied()),
            samples_ms: self.samples_ms,
            first_token_ms: self.first_token_ms,
            cpu_ms: milliseconds(self.cpu),
            peak_rss_bytes: Some(machine::peak_resident_bytes().max(self.earlier_peak_bytes)),
            ..Process::default()
        };
        Ok((process, self.kept_outputs))
    }

    fn done(&self) -> f64 {
        let begun = self.paused.map_or(0.0, |paused| paused.share);
        let of_calls = (self.samples_ms.len() as f64 + begun) / self.asked.timed as f64;
        // A call that has begun must end, however long that takes.
        let most = if self.paused.is_some() { 1.0_f64.next_down() } else { 1.0 };
        match self.asked.duration_ms {
            Some(ms) if of_calls > 0.0 => of_calls.max(milliseconds(self.timed_for) / ms).min(most),
            _ => of_calls,
        }
    }

    fn untimed_call(&mut self, call: usize) -> Result<()> {
        let before = Instant::now();
        self.workload.reset(call)?;
        let start = Instant::now();
        self.workload.call()?;
        self.first_call.get_or_insert(start.elapsed());
        self.lap = Some(before.elapsed());
        Ok(())
    }

    fn time_until(&mut self, until: f64) -> Result<()> {
        while self.done() < until {
            self.time_up_to_a_checked_call(until)?;
            // The last call's output is sent anyway.
            if self.has_made_a_checked_call() && self.done() < 1.0 {
                self.keep_output()?;
            }
        }
        Ok(())
    }

    fn time_up_to_a_checked_call(&mut self, until: f64) -> Result<()> {
        let span = if until < 1.0 { PART } else { Duration::MAX };
        let mut cpu_in_resets = Duration::ZERO;
        let cpu_at_start = cpu_time()?;
        let mut lap_start = Instant::now();
        loop {
            let is_long = self.lap.is_none_or(|lap| lap >= WORTH_A_SYSTEM_CALL);
            let cpu_before_reset = is_long.then(cpu_time).transpose()?;
            if self.paused.is_none() {
                self.workload.reset(self.samples_ms.len())?;
            }
            if let Some(before) = cpu_before_reset {
                cpu_in_resets += cpu_time()? - before;
            }

            let start = Instant::now();
            let share = self.workload.call_for(span)?;
            let end = Instant::now();

            let earlier = self.paused.take().unwrap_or_default().spent;
            let spent = earlier + (end - start);
            if share < 1.0 {
                self.paused = Some(Paused { share, spent });
            } else {
                self.samples_ms.push(milliseconds(spent));
                let first_token = self.workload.first_token();
                self.first_token_ms.extend(first_token.map(|first| milliseconds(first - start)));
                self.lap = Some(earlier + (end - lap_start));
            }
            self.timed_for += end - lap_start;
            lap_start = end;
            if self.done() >= until || self.has_made_a_checked_call() {
                break;
            }
        }
        self.cpu += cpu_time()? - cpu_at_start - cpu_in_resets;
        Ok(())
    }

    fn has_made_a_checked_call(&self) -> bool {
        self.paused.is_none() && self.asked.checked_calls.contains(&(self.samples_ms.len() - 1))
    }

    /// The copy that this makes of an output is ours, and so is kept out of the memory figure.
    fn keep_output(&mut self) -> Result<()> {
        self.earlier_peak_bytes = self.earlier_peak_bytes.max(machine::peak_resident_bytes());
        let folder = self.asked.output_folder.join(format!("call-{}", self.samples_ms.len() - 1));
        fs::create_dir(&folder)?;
        self.kept_outputs.push(self.workload.keep_output(&folder)?);
        machine::reset_peak_resident_bytes();
        Ok(())
    }
}

pub fn cpu_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into())
}

pub fn milliseconds(span: Duration) -> f64 {
    span.as_nanos() as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Payload;
    use anyhow::bail;

    fn time(workload: &mut dyn Workload, asked: &Measure) -> Result<Process> {
        Ok(Timer::warm_up(workload, asked)?.finish()?.0)
    }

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
            round: 0,
            data: Payload::new(&()).unwrap(),
            warmup,
            timed,
            duration_ms: None,
            output_folder: "".into(),
            turns: false,
            checked_calls: Vec::new(),
            tolerates_errors: false,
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
    fn a_duration_is_filled_with_calls_and_does_not_count_the_wait_between_turns() {
        let asked = Measure { duration_ms: Some(40.0), ..calls(0, 1_000_000) };
        let mut workload = Logging(Vec::new());
        let mut timer = Timer::warm_up(&mut workload, &asked).unwrap();

        timer.take_turn(0.5).unwrap();
        let after_one_turn = timer.progress().done;
        std::thread::sleep(Duration::from_millis(50));
        assert!(after_one_turn >= 0.5 && timer.progress().done == after_one_turn);
        timer.take_turn(1.0).unwrap();
        assert!(timer.timed_for >= Duration::from_millis(40) && timer.samples_ms.len() <= 20);
    }

    /// A call has four parts of 2 ms. It logs each reset as its call, and each part as `None`.
    #[derive(Default)]
    struct InParts {
        log: Vec<Option<usize>>,
        parts: u8,
    }

    impl Workload for InParts {
        fn reset(&mut self, call: usize) -> Result<()> {
            self.log.push(Some(call));
            self.parts = 0;
            Ok(())
        }

        fn call(&mut self) -> Result<()> {
            Ok(())
        }

        fn call_for(&mut self, _: Duration) -> Result<f64> {
            std::thread::sleep(Duration::from_millis(2));
            self.log.push(None);
            self.parts += 1;
            Ok(f64::from(self.parts) / 4.0)
        }

        fn output(&mut self, _: &std::path::Path) -> Result<serde_json::Value> {
            Ok(self.parts.into())
        }
    }

    #[test]
    fn a_call_that_pauses_is_reset_once_timed_in_full_and_checked_when_whole() {
        let folder = tempfile::tempdir().unwrap();
        let asked =
            Measure { checked_calls: vec![0], output_folder: folder.path().into(), ..calls(0, 2) };
        let mut workload = InParts::default();
        let mut timer = Timer::warm_up(&mut workload, &asked).unwrap();

        for eighth in 1..=8 {
            timer.take_turn(f64::from(eighth) / 8.0).unwrap();
            assert_eq!(timer.done(), f64::from(eighth) / 8.0);
        }
        let (process, kept) = timer.finish().unwrap();

        assert_eq!(kept, [4]);
        assert!(process.samples_ms.len() == 2 && process.samples_ms.iter().all(|&ms| ms >= 8.0));
        assert_eq!(workload.log, [0, 1].map(|call| [Some(call), None, None, None, None]).concat());
    }

    #[test]
    fn a_duration_does_not_end_within_a_call() {
        let asked = Measure { duration_ms: Some(1.0), ..calls(0, 1_000) };
        let mut workload = InParts::default();
        let mut timer = Timer::warm_up(&mut workload, &asked).unwrap();

        timer.take_turn(0.5).unwrap();

        assert!(timer.done() < 1.0);
        assert_eq!(timer.finish().unwrap().0.samples_ms.len(), 1);
        assert_eq!(workload.parts, 4);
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
