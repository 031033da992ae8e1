//! Runs some workers side by side, in short turns, so that all meet the same moments of the
//! machine. Start at [`Round::run`].
//!
//! Only one worker ever runs. The others are stopped, because idle thread pools spin.

use std::fs;
use std::time::Instant;

use anyhow::{Result, bail};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::probe::Prober;
use super::signals::Suspended;
use super::{Failure, Launch, Process, StderrTail, cpu, signals};
use crate::machine::{self, Machine};
use crate::protocol::{Action, Notice, Reply, Request, Turn, Waiting};
use crate::value::Probes;

/// Shorter turns cancel more of the machine's drift, and lose more time to refilling caches.
/// A shared CPU can change its speed several times in 20 ms.
const TURN_MS: f64 = 3.0;
/// Threads take a while to wake and spread out, so their turns are longer.
const THREADED_TURN_MS: f64 = 6.0;
const FEWEST_TURNS: f64 = 4.0;
const MOST_TURNS: f64 = 1000.0;
/// A scheduler that suspends jobs in turn must not keep a round starting again for ever.
const MOST_SUSPENSIONS: usize = 10;

/// One fresh process of each of some cells. A lone request is a round of one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Round {
    /// They start in this order.
    pub members: Vec<Member>,
    /// This decides the order of the turns.
    pub seed: u64,
    /// Whether the machine's own speed is probed between turns.
    pub with_probes: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub launch: Launch,
    pub request: Request,
    /// The least memory that it will need, as far as that is known.
    pub expected_bytes: u64,
    /// Only then is it put on one CPU as a turn opens: a thread that it started in that moment
    /// would stay there for life.
    pub has_one_thread: bool,
}

impl Member {
    /// A worker expects its folder to be empty, and the process before it may have written there.
    fn discard_outputs(&self) -> Result<()> {
        if let Action::Measure(asked) = &self.request.action {
            fs::remove_dir_all(&asked.output_folder)?;
            fs::create_dir(&asked.output_folder)?;
        }
        Ok(())
    }
}

/// `member` is an index into [`Round::members`].
#[derive(Serialize, Deserialize)]
pub enum RoundEvent {
    Started { member: usize },
    Progress { member: usize, message: String },
    Ended { member: usize, ending: Box<Ending> },
}

/// How one member's process went.
#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub reply: Result<Reply, Failure>,
    pub stderr: StderrTail,
    /// Whether it accepted the offer of turns.
    pub takes_turns: bool,
    /// Whether another member was loaded while it lived.
    pub had_company: bool,
    pub probes: Option<Probes>,
    /// Where it ran, under a launcher.
    pub machine: Option<Machine>,
}

impl Ending {
    /// The ending of a member that never ran.
    pub fn unstarted(failure: Failure, had_company: bool) -> Self {
        Self {
            reply: Err(failure),
            stderr: StderrTail::default(),
            takes_turns: false,
            had_company,
            probes: None,
            machine: None,
        }
    }
}

pub type OnEvent<'a> = &'a mut dyn FnMut(RoundEvent);

impl Round {
    /// Runs every member to its end on this machine. It fails if it is interrupted.
    ///
    /// A suspension may be inside a timed call, and parts the turns before it from those after. So
    /// the members that had not ended by then start again.
    pub fn run(&self, on_event: OnEvent) -> Result<()> {
        let mut unfinished: Vec<usize> = (0..self.members.len()).collect();
        for _ in 0..MOST_SUSPENSIONS {
            // One that came before any worker started has spoilt nothing.
            signals::take_suspension();
            let ended = self.run_some(&unfinished.clone(), &mut |event| {
                if let RoundEvent::Ended { member, .. } = &event {
                    unfinished.retain(|other| other != member);
                }
                on_event(event);
            });
            if !ended.as_ref().is_err_and(|error| error.is::<Suspended>()) {
                return ended;
            }
            for &member in &unfinished {
                self.members[member].discard_outputs()?;
                let message = "the run was suspended, so this process starts again".into();
                on_event(RoundEvent::Progress { member, message });
            }
        }
        let failure = Failure::Failed(format!(
            "the run was suspended {MOST_SUSPENSIONS} times before this process could end\n\
             help: run it where nothing stops it, such as a queue without time slices"
        ));
        for member in unfinished {
            let ending = Box::new(Ending::unstarted(failure.clone(), false));
            on_event(RoundEvent::Ended { member, ending });
        }
        Ok(())
    }

    fn run_some(&self, members: &[usize], on_event: OnEvent) -> Result<()> {
        let mut loaded = self.load(members, on_event)?;
        let turns = count_turns(&loaded, self.turn_ms());
        let mut order = ChaCha8Rng::seed_from_u64(self.seed);
        let mut latest_cpu = None;
        for turn in 1..=turns {
            // Each order is followed by its reverse, so that a steady drift favours nobody.
            if turn % 2 == 1 {
                loaded.shuffle(&mut order);
            } else {
                loaded.reverse();
            }
            let until = turn as f64 / turns as f64;
            for mut worker in std::mem::take(&mut loaded) {
                let step = worker.take_turn(until, latest_cpu, on_event);
                latest_cpu = machine::last_cpu(worker.process.id());
                loaded.extend(worker.keep_if_waiting(step, on_event)?);
            }
        }
        for mut worker in loaded {
            let step = worker.finish(on_event);
            worker.keep_if_waiting(step, on_event)?;
        }
        Ok(())
    }

    fn turn_ms(&self) -> f64 {
        let has_threads = self.members.iter().any(|member| member.request.setup.threads > 1);
        if has_threads { THREADED_TURN_MS } else { TURN_MS }
    }

    /// Starts the members one by one. One that does not take turns runs to its end here.
    fn load(&self, members: &[usize], on_event: OnEvent) -> Result<Vec<Worker>> {
        let mut loaded: Vec<Worker> = Vec::new();
        for &index in members {
            let member = &self.members[index];
            on_event(RoundEvent::Started { member: index });
            let had_company = !loaded.is_empty();
            let started = check_room(member, &loaded).and_then(|()| Worker::start(index, member));
            let mut worker = match started {
                Ok(worker) => worker,
                Err(error) => {
                    signals::check()?;
                    let ending = Box::new(Ending::unstarted(error.into(), had_company));
                    on_event(RoundEvent::Ended { member: index, ending });
                    continue;
                }
            };
            worker.had_company = had_company;
            worker.prober = self.with_probes.then(Prober::default);
            let step = worker.listen(on_event);
            if let Some(worker) = worker.keep_if_waiting(step, on_event)? {
                for other in &mut loaded {
                    other.had_company = true;
                }
                loaded.push(worker);
            }
        }
        Ok(loaded)
    }
}

/// Fails if starting the member beside those that are loaded might exhaust the memory.
fn check_room(member: &Member, loaded: &[Worker]) -> Result<()> {
    let Some(largest) = loaded.iter().map(|worker| worker.resident_bytes).max() else {
        return Ok(());
    };
    if !machine::has_room_to_load(largest.max(member.expected_bytes)) {
        bail!("the models do not fit in memory together");
    }
    Ok(())
}

/// Every member takes the same number of turns, so that each one's calls span the whole round.
fn count_turns(loaded: &[Worker], turn_ms: f64) -> usize {
    let estimates = loaded.iter().filter_map(|worker| worker.waiting?.total_ms);
    let quickest_ms = estimates.reduce(f64::min).unwrap_or(0.0);
    let turns = (quickest_ms / turn_ms).clamp(FEWEST_TURNS, MOST_TURNS) as usize;
    turns.next_multiple_of(2)
}

/// Where a worker is when it has stopped running.
enum Step {
    Waits,
    Exited,
}

struct Worker {
    member: usize,
    process: Process,
    reply: Reply,
    /// What it said when it last began to wait.
    waiting: Option<Waiting>,
    /// Its memory once it was loaded.
    resident_bytes: u64,
    had_company: bool,
    has_one_thread: bool,
    prober: Option<Prober>,
}

impl Worker {
    fn start(index: usize, member: &Member) -> Result<Self> {
        let mut process = Process::start(&member.launch)?;
        process.send(&member.request)?;
        Ok(Self {
            member: index,
            process,
            reply: Reply::default(),
            waiting: None,
            resident_bytes: 0,
            had_company: false,
            has_one_thread: member.has_one_thread,
            prober: None,
        })
    }

    /// Takes its events until it waits for a turn, when it is stopped, or until it exits.
    fn listen(&mut self, on_event: OnEvent) -> Result<Step> {
        while let Some(line) = self.process.next_line()? {
            let notice = self.reply.take(&line);
            match notice.map_err(|error| self.process.stderr().explain(error))? {
                Some(Notice::Waiting(waiting)) => {
                    self.process.suspend();
                    if self.waiting.replace(waiting).is_none() {
                        self.resident_bytes = machine::resident_bytes(self.process.id());
                    }
                    return Ok(Step::Waits);
                }
                Some(Notice::Progress(message)) => {
                    on_event(RoundEvent::Progress { member: self.member, message });
                }
                None => {}
            }
        }
        Ok(Step::Exited)
    }

    /// Lets it run until it has done the share `until` of its timed calls. It starts on
    /// `cpu`, where the turn before it ended.
    fn take_turn(&mut self, until: f64, cpu: Option<usize>, on_event: OnEvent) -> Result<Step> {
        if self.waiting.is_some_and(|waiting| waiting.done >= until) {
            return Ok(Step::Waits);
        }
        let id = self.process.id();
        if let Some(prober) = &mut self.prober {
            prober.before_turn(id, cpu);
        }
        let start = Instant::now();
        self.process.send(&Turn { until: Some(until) })?;
        cpu::hold(id, cpu.filter(|_| self.has_one_thread), || self.process.resume());
        let step = self.listen(on_event)?;
        let span = start.elapsed();
        if let Some(prober) = &mut self.prober {
            prober.after_turn(id, span);
        }
        Ok(step)
    }

    fn finish(&mut self, on_event: OnEvent) -> Result<Step> {
        self.process.send(&Turn { until: None })?;
        self.process.resume();
        match self.listen(on_event)? {
            Step::Waits => bail!("the worker sent `waiting` after it was told to finish"),
            Step::Exited => Ok(Step::Exited),
        }
    }

    /// Gives it back if it waits for a turn, and otherwise reports its end.
    fn keep_if_waiting(self, step: Result<Step>, on_event: OnEvent) -> Result<Option<Self>> {
        let reply = match step {
            Ok(Step::Waits) => return Ok(Some(self)),
            Ok(Step::Exited) => Ok(self.reply),
            Err(error) => {
                signals::check()?;
                if error.is::<Suspended>() {
                    return Err(error);
                }
                Err(error.into())
            }
        };
        let ending = Ending {
            reply,
            stderr: self.process.stderr().clone(),
            takes_turns: self.waiting.is_some(),
            had_company: self.had_company,
            probes: self.prober.and_then(Prober::finish),
            machine: None,
        };
        drop(self.process);
        on_event(RoundEvent::Ended { member: self.member, ending: Box::new(ending) });
        Ok(None)
    }
}
