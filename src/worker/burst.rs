//! Requests that are sent with no pause, in a closed loop or an open one. Start at [`Burst`].
//!
//! Each request in flight has a thread, which sleeps in a read until the server writes.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::timer::milliseconds;
use crate::protocol::Measure;
use crate::task::{Answer, Service};
use crate::value::{Fault, FaultKind, Objective};

const STACK_BYTES: usize = 256 << 10;

/// One request, as the client saw it.
pub struct Exchange {
    pub due: Instant,
    pub sent: Instant,
    pub outcome: Result<Answer, Fault>,
}

impl Exchange {
    /// A timeout has already failed the cell, and each further request could wait as long.
    pub fn ends_the_load(&self, asked: &Measure) -> bool {
        let kind = self.outcome.as_ref().err().map(|fault| fault.kind);
        !asked.tolerates_errors && matches!(kind, Some(FaultKind::Stalled | FaultKind::Endless))
    }

    pub fn meets(&self, objective: Objective) -> bool {
        self.outcome.as_ref().is_ok_and(|answer| {
            let times =
                [answer.first_token, answer.end].map(|moment| milliseconds(moment - self.due));
            !answer.ended_early
                && objective.is_met(
                    times,
                    answer.per_token_ms,
                    answer.new_tokens(),
                    answer.usage.is_some(),
                )
        })
    }
}

/// The arrivals of a Poisson process, given that the last of `count` comes when the rate says.
///
/// Left free, a hundred arrivals would miss their rate by a tenth.
pub fn poisson_times(count: usize, rate: f64, seed: u64) -> Vec<Duration> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let shares = (1..count).map(|_| rng.random::<f64>()).sorted_by(f64::total_cmp);
    // A lone request, as under `--verify`, has nothing to wait for.
    let span = if count == 1 { 0.0 } else { count as f64 / rate };
    shares.chain([1.0]).map(|share| Duration::from_secs_f64(share * span)).collect()
}

/// Some requests that are sent with no pause.
pub struct Burst<'a> {
    service: &'a dyn Service,
    asked: &'a Measure,
    first_number: usize,
    is_timed: bool,
    is_over: AtomicBool,
    /// In a search: it ends once more requests than this have missed the objective.
    pub most_misses: Option<(usize, Objective)>,
    misses: AtomicUsize,
    exchanges: Mutex<Vec<Exchange>>,
}

impl<'a> Burst<'a> {
    pub fn new(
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
            most_misses: None,
            misses: 0.into(),
            exchanges: Mutex::default(),
        }
    }

    /// Each caller sends one request after another, until `count` are sent or `span` is over.
    pub fn closed_loop(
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
    pub fn open_loop(self, arrivals: &[Duration]) -> Result<Vec<Exchange>> {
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
        if let Some((most, objective)) = self.most_misses
            && !exchange.meets(objective)
        {
            let earlier = self.misses.fetch_add(1, Ordering::Relaxed);
            self.is_over.fetch_or(earlier >= most, Ordering::Relaxed);
        }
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
