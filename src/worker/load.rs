//! The timing loops for servers, closed and open. Start at [`LoadTimer`].
//!
//! Each request in flight has a thread, which sleeps in a read until the server writes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::timer::{cpu_time, milliseconds};
use crate::protocol::{Measure, Waiting};
use crate::task::{Answer, Service};
use crate::value::{Fault, FaultCount, FaultKind, Load, Process, Traffic};
use crate::{machine, stats};

/// A turn of several callers starts on an idle server and ends by draining it. With so many
/// requests for each caller, that moves the throughput by about 1 %.
const REQUESTS_A_CALLER_IN_A_TURN: usize = 50;

const STACK_BYTES: usize = 256 << 10;

/// One request, as the client saw it.
struct Exchange {
    due: Instant,
    sent: Instant,
    outcome: Result<Answer, Fault>,
}

impl Exchange {
    /// A timeout has already failed the cell, and each further request could wait as long.
    fn ends_the_load(&self, asked: &Measure) -> bool {
        let kind = self.outcome.as_ref().err().map(|fault| fault.kind);
        !asked.tolerates_errors && matches!(kind, Some(FaultKind::Stalled | FaultKind::Endless))
    }
}

/// Puts a service under its load, all at once or a turn at a time.
pub struct LoadTimer<'a> {
    service: &'a mut dyn Service,
    asked: &'a Measure,
    seed: u64,
    warm_up: Vec<Exchange>,
    timed: Vec<Exchange>,
    wall: Duration,
    cpu: Duration,
    done: f64,
}

impl<'a> LoadTimer<'a> {
    /// Makes the untimed requests.
    pub fn warm_up(service: &'a mut dyn Service, asked: &'a Measure, seed: u64) -> Result<Self> {
        // Each request in flight holds a socket. If the limit stays, the faults will say so.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files);
        let callers = match service.load() {
            Load::Concurrency(callers) => callers,
            Load::Rate(_) => 1,
        };
        let warm_up =
            Burst::new(service, asked, 0, false).closed_loop(callers, asked.warmup, None)?;
        if warm_up.iter().any(|one| one.ends_the_load(asked)) {
            bail!("some untimed requests failed: {}", count_faults(&warm_up).iter().join("; "));
        }
        Ok(Self {
            service,
            asked,
            seed,
            warm_up,
            timed: Vec::new(),
            wall: Duration::ZERO,
            cpu: Duration::ZERO,
            done: 0.0,
        })
    }

    /// How far it has come.
    pub fn progress(&self) -> Waiting {
        let latest =
            self.warm_up.last().and_then(|one| Some(one.outcome.as_ref().ok()?.end - one.due));
        let of_requests = latest.map(|latency| milliseconds(latency) * self.asked.timed as f64);
        Waiting { done: self.done, total_ms: self.asked.duration_ms.or(of_requests) }
    }

    /// Sends timed requests until at least the share `until` of them is done.
    pub fn take_turn(&mut self, until: f64) -> Result<()> {
        if self.done >= until {
            return Ok(());
        }
        let burst =
            Burst::new(self.service, self.asked, self.warm_up.len() + self.timed.len(), true);
        let cpu_at_start = cpu_time()?;
        let start = Instant::now();
        let exchanges = match self.service.load() {
            // A pause would empty the queue that an overloaded server builds up.
            Load::Rate(rate) => burst.open_loop(&self.arrivals(rate))?,
            Load::Concurrency(callers) => {
                let (count, span) = self.size_of_turn(callers, until);
                burst.closed_loop(callers, count, span)?
            }
        };
        self.wall += start.elapsed();
        self.cpu += cpu_time()? - cpu_at_start;
        let is_over = exchanges.iter().any(|one| one.ends_the_load(self.asked));
        self.timed.extend(exchanges);
        self.done = match (self.service.load(), self.asked.duration_ms) {
            _ if is_over => 1.0,
            (Load::Rate(_), _) => 1.0,
            (_, Some(ms)) if self.timed.len() < self.asked.timed => {
                (milliseconds(self.wall) / ms).min(1.0)
            }
            _ => self.timed.len() as f64 / self.asked.timed as f64,
        };
        Ok(())
    }

    /// The most requests of a closed loop's next turn, and for how long new ones are sent.
    fn size_of_turn(&self, callers: usize, until: f64) -> (usize, Option<Duration>) {
        let left = self.asked.timed - self.timed.len();
        if let Some(ms) = self.asked.duration_ms {
            let until = if callers == 1 { until } else { 1.0 };
            return (
                left,
                Some(Duration::from_secs_f64(ms * until / 1e3).saturating_sub(self.wall)),
            );
        }
        let fewest = if callers == 1 { 1 } else { callers * REQUESTS_A_CALLER_IN_A_TURN };
        let wanted = ((until - self.done) * self.asked.timed as f64).ceil() as usize;
        let count = wanted.max(fewest).next_multiple_of(callers);
        (if count + fewest > left { left } else { count }, None)
    }

    fn arrivals(&self, rate: f64) -> Vec<Duration> {
        let in_duration = self.asked.duration_ms.map(|ms| (rate * ms / 1e3).ceil() as usize);
        let count = in_duration.unwrap_or(usize::MAX).clamp(1, self.asked.timed);
        poisson_times(count, rate, self.seed)
    }

    /// Sends the requests that are left. Returns the figures, and the output.
    pub fn finish(mut self, load_ms: f64) -> Result<(Process, Value)> {
        while self.done < 1.0 {
            self.take_turn(1.0)?;
        }
        let mut traffic = self.traffic();
        let errors = traffic.describe_errors().unwrap_or_default();
        if let Err(death) = self.service.check_alive() {
            bail!("{}", format!("{death:#}\n{errors}").trim_end());
        }
        if traffic.answered() == 0 {
            bail!("{errors}");
        }
        if self.timed.iter().any(|one| one.ends_the_load(self.asked)) {
            bail!("{errors}\nhelp: if the server is only slow, raise that timeout");
        }
        let peak_rss_bytes = self.service.peak_rss_bytes();
        let output = self.service.finish(&mut traffic)?;
        let process = Process {
            samples_ms: self
                .answers()
                .map(|(due, answer)| milliseconds(answer.end - due))
                .collect(),
            first_token_ms: self
                .answers()
                .map(|(due, answer)| milliseconds(answer.first_token - due))
                .collect(),
            load_ms: if peak_rss_bytes.is_some() { load_ms } else { 0.0 },
            cpu_ms: milliseconds(self.cpu),
            peak_rss_bytes,
            cores: Some(machine::usable_cores()),
            work_per_call: Some(traffic.tokens() as f64 / traffic.answered() as f64),
            traffic: Some(Box::new(traffic)),
            ..Process::default()
        };
        Ok((process, output))
    }

    /// Each timed request that was answered, with the moment at which it was due.
    fn answers(&self) -> impl Iterator<Item = (Instant, &Answer)> {
        self.timed.iter().filter_map(|one| Some((one.due, one.outcome.as_ref().ok()?)))
    }

    fn traffic(&self) -> Traffic {
        let answers = self.answers().map(|(_, answer)| answer).collect_vec();
        let usages = answers.iter().filter_map(|answer| answer.usage).collect_vec();
        let delays = self.timed.iter().map(|one| milliseconds(one.sent - one.due)).collect_vec();
        Traffic {
            load: self.service.load(),
            objective: self.service.objective(),
            wall_ms: milliseconds(self.wall),
            new_tokens: answers.iter().map(|answer| answer.new_tokens()).collect(),
            tpot_ms: answers.iter().map(|answer| answer.per_token_ms).collect(),
            prompt_tokens: usages.iter().map(|usage| usage.prompt).sum(),
            cached_tokens: answers.iter().map(|answer| answer.usage?.cached).sum(),
            repeated: answers.iter().filter(|answer| answer.was_sent_before).count(),
            in_one_piece: answers.iter().filter(|answer| answer.is_in_one_piece).count(),
            uncounted: answers.len() - usages.len(),
            ended_early: answers.iter().filter(|answer| answer.ended_early).count(),
            early_answers: answers.iter().positions(|answer| answer.ended_early).collect(),
            chunks: answers.iter().map(|answer| answer.chunks).sum(),
            late_ms: stats::mean(&delays),
            errors: count_faults(&self.timed),
            untimed_errors: count_faults(&self.warm_up),
            rechecked: 0,
            differed: 0,
        }
    }
}

fn count_faults(exchanges: &[Exchange]) -> Vec<FaultCount> {
    let mut counts = Vec::new();
    for fault in exchanges.iter().filter_map(|one| one.outcome.as_ref().err()) {
        FaultCount::add(&mut counts, fault.clone(), 1);
    }
    counts
}

/// The arrivals of a Poisson process, given that the last of `count` comes when the rate says.
///
/// Left free, a hundred arrivals would miss their rate by a tenth.
fn poisson_times(count: usize, rate: f64, seed: u64) -> Vec<Duration> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let shares = (1..count).map(|_| rng.random::<f64>()).sorted_by(f64::total_cmp);
    // A lone request, as under `--verify`, has nothing to wait for.
    let span = if count == 1 { 0.0 } else { count as f64 / rate };
    shares.chain([1.0]).map(|share| Duration::from_secs_f64(share * span)).collect()
}

/// Some requests that are sent with no pause.
struct Burst<'a> {
    service: &'a dyn Service,
    asked: &'a Measure,
    first_number: usize,
    is_timed: bool,
    is_over: AtomicBool,
    exchanges: Mutex<Vec<Exchange>>,
}

impl<'a> Burst<'a> {
    fn new(
        service: &'a dyn Service,
        asked: &'a Measure,
        first_number: usize,
        is_timed: bool,
    ) -> Self {
        Self {
            service,
            asked,
            first_number,
            is_timed,
            is_over: false.into(),
            exchanges: Mutex::default(),
        }
    }

    /// Each caller sends one request after another, until `count` are sent or `span` is over.
    fn closed_loop(
        self,
        callers: usize,
        count: usize,
        span: Option<Duration>,
    ) -> Result<Vec<Exchange>> {
        let start = Instant::now();
        let next = AtomicUsize::new(0);
        let caller = || {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let is_over = index >= callers && span.is_some_and(|span| start.elapsed() >= span);
                if index >= count || is_over || self.is_over.load(Ordering::Relaxed) {
                    return;
                }
                self.send(index, Instant::now());
            }
        };
        thread::scope(|scope| (0..callers.min(count)).try_for_each(|_| spawn(scope, caller)))?;
        Ok(self.into_exchanges())
    }

    /// Sends a request at each of these times, however many are still in flight.
    fn open_loop(self, arrivals: &[Duration]) -> Result<Vec<Exchange>> {
        let start = Instant::now();
        let burst = &self;
        thread::scope(|scope| {
            let wanted = arrivals.iter().take_while(|_| !burst.is_over.load(Ordering::Relaxed));
            wanted.enumerate().try_for_each(|(index, &arrival)| {
                thread::sleep(arrival.saturating_sub(start.elapsed()));
                spawn(scope, move || burst.send(index, start + arrival))
            })
        })?;
        Ok(self.into_exchanges())
    }

    fn send(&self, index: usize, due: Instant) {
        let sent = Instant::now();
        let outcome = self.service.request(self.first_number + index, self.is_timed);
        let exchange = Exchange { due, sent, outcome };
        self.is_over.fetch_or(exchange.ends_the_load(self.asked), Ordering::Relaxed);
        self.exchanges.lock().expect("no caller panics").push(exchange);
    }

    fn into_exchanges(self) -> Vec<Exchange> {
        let mut exchanges = self.exchanges.into_inner().expect("no caller panics");
        exchanges.sort_by_key(|exchange| exchange.due);
        exchanges
    }
}

fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() + Send + 'scope,
) -> Result<()> {
    let started = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
    started
        .map(drop)
        .context("the client cannot hold more requests in flight\nhelp: lower the load")
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    proptest! {
        #![proptest_config(crate::stats::seeded(30))]

        #[test]
        fn arrivals_keep_their_rate_and_have_exponential_gaps(rate in 0.1..1000.0, seed: u64) {
            let times = poisson_times(4000, rate, seed);
            let gaps = times.iter().tuple_windows().map(|(one, next)| (*next - *one).as_secs_f64());
            let longer_than_the_mean = gaps.filter(|gap| gap * rate > 1.0).count() as f64 / 4000.0;

            assert!((times[3999].as_secs_f64() * rate - 4000.0).abs() < 1e-3);
            assert!((longer_than_the_mean - (-1.0_f64).exp()).abs() < 0.03);
        }
    }
}
