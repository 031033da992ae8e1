//! Times a server under its load, or searches for that load. Start at [`LoadTimer`].

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::Value;

use super::burst::{Burst, Exchange, poisson_times};
use super::capacity::{self, Trial};
use super::timer::{cpu_time, milliseconds};
use crate::protocol::{Measure, Waiting};
use crate::task::{Answer, Service};
use crate::value::{Bracket, FaultCount, Load, Process, Traffic};
use crate::{machine, stats};

/// A turn of several callers starts on an idle server and ends by draining it. With so many
/// requests for each caller, that moves the throughput by about 1 %.
const REQUESTS_A_CALLER_IN_A_TURN: usize = 50;

/// A brief trial lasts about this long, with at least and at most so many requests.
const BRIEF_SECONDS: f64 = 5.0;
const BRIEF_REQUESTS: [usize; 2] = [8, 40];
/// A server has not kept up with a rate if it ends this share of the load's time behind.
const MOST_BACKLOG: f64 = 0.05;

/// Puts a service under its load, all at once or a turn at a time.
pub struct LoadTimer<'a> {
    service: &'a mut dyn Service,
    asked: &'a Measure,
    seed: u64,
    load: Load,
    /// What a search found, and how many requests it sent before those that are `timed`.
    bracket: Option<Bracket>,
    searched: usize,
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
            load: service.load(),
            bracket: None,
            searched: 0,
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
        // One request is all that `--verify` sends.
        if let Some(highest) = self.service.highest_load().filter(|_| self.asked.timed > 1) {
            self.bracket =
                Some(capacity::search(self.load, highest, |load, trial| self.holds(load, trial))?);
            self.done = 1.0;
            return Ok(());
        }
        let burst =
            Burst::new(self.service, self.asked, self.warm_up.len() + self.timed.len(), true);
        let cpu_at_start = cpu_time()?;
        let start = Instant::now();
        let exchanges = match self.load {
            // A pause would empty the queue that an overloaded server builds up.
            Load::Rate(rate) => {
                burst.open_loop(&poisson_times(self.count_at(rate), rate, self.seed))?
            }
            Load::Concurrency(callers) => {
                let (count, span) = self.size_of_turn(callers, until);
                burst.closed_loop(callers, count, span)?
            }
        };
        self.wall += start.elapsed();
        self.cpu += cpu_time()? - cpu_at_start;
        let is_over = exchanges.iter().any(|one| one.ends_the_load(self.asked));
        self.timed.extend(exchanges);
        self.done = match (self.load, self.asked.duration_ms) {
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

    fn count_at(&self, rate: f64) -> usize {
        let in_duration = self.asked.duration_ms.map(|ms| (rate * ms / 1e3).ceil() as usize);
        in_duration.unwrap_or(usize::MAX).clamp(1, self.asked.timed)
    }

    /// Tries one load of a search, whose requests take the place of the timed ones so far.
    fn holds(&mut self, load: Load, trial: Trial) -> Result<bool> {
        let objective = self.service.objective().context("a search needs an objective")?;
        let allowed =
            |count: usize| ((1.0 - objective.least_attainment()) * count as f64 + 1e-9) as usize;
        self.searched += self.timed.len();
        let mut burst =
            Burst::new(self.service, self.asked, self.warm_up.len() + self.searched, true);
        let [fewest, most] = BRIEF_REQUESTS;
        let count = match (load, trial) {
            (Load::Rate(rate), Trial::Brief) => {
                ((rate * BRIEF_SECONDS) as usize).clamp(fewest, most)
            }
            (Load::Rate(rate), Trial::Whole) => self.count_at(rate),
            (Load::Concurrency(callers), Trial::Brief) => fewest.max(2 * callers),
            (Load::Concurrency(callers), Trial::Whole) => self.asked.timed.max(8 * callers),
        };
        burst.most_misses = Some((allowed(count), objective));
        let (start, cpu_at_start) = (Instant::now(), cpu_time()?);
        self.timed = match load {
            Load::Rate(rate) => {
                let seed = self.seed ^ ((self.asked.round as u64) << 32) ^ self.searched as u64;
                burst.open_loop(&poisson_times(count, rate, seed))?
            }
            Load::Concurrency(callers) => {
                let span = self.asked.duration_ms.map(|ms| Duration::from_secs_f64(ms / 1e3));
                burst.closed_loop(callers, count, span)?
            }
        };
        (self.load, self.wall, self.cpu) = (load, start.elapsed(), cpu_time()? - cpu_at_start);
        self.service.check_alive()?;
        let misses = self.timed.iter().filter(|one| !one.meets(objective)).count();
        let has_errors =
            !self.asked.tolerates_errors && self.timed.iter().any(|one| one.outcome.is_err());
        let is_behind =
            trial == Trial::Whole && matches!(load, Load::Rate(_)) && self.has_fallen_behind();
        Ok(misses <= allowed(self.timed.len()) && !has_errors && !is_behind)
    }

    /// A queue that grows would miss any objective in the end, however well a short load meets it.
    fn has_fallen_behind(&self) -> bool {
        let answers = self.answers().collect_vec();
        let ([(first, _), .., (last, _)], tenth @ 1..) = (&answers[..], answers.len() / 10) else {
            return false;
        };
        let wait = |some: &[(Instant, &Answer)]| {
            stats::median(some.iter().map(|(due, answer)| milliseconds(answer.end - *due)))
        };
        let growth = wait(&answers[answers.len() - tenth..]) - wait(&answers[..tenth]);
        growth > MOST_BACKLOG * milliseconds(*last - *first)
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
            bail!(
                "{errors}\nhelp: check that the server ends its answers; \
                 if it is only slow, raise `stall_timeout` or `request_timeout`"
            );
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
            load: self.load,
            search: self.bracket,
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
