//! Makes a [`Server`] into a [`Service`]. Start at [`engine`].
//!
//! A process first answers each prompt alone, as it is written: that is its output. Timed requests
//! open with words of their own, so that no cache helps them, and ask for no log-probabilities.

use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::callers::{self, at_once};
use super::opening::Openings;
use super::recheck::{self, Rechecks, UnderLoad};
use super::reply::{Replies, Reply, Served, usable_steps};
use super::requests::Requests;
use super::server::{Completion, Content, Extras, Request, Server};
use super::transcript::Transcript;
use crate::protocol::Question;
use crate::task::generate::penalty::Penalty;
use crate::task::generate::questions::Complete;
use crate::task::{Answer, Engine, Service, Work};
use crate::value::{Fault, FaultCount, Load, Objective, Payload, Runtime, Setup, Table, Traffic};

/// How often a prompt is tried alone, where a limit tolerates errors.
const TRIES: usize = 5;
/// How many of the prompts from before the load are asked again after it.
const ASKED_AGAIN: usize = 2;
/// The fewest greedy requests that stand in for a load of sampled ones.
const PROBES: usize = 8;

/// Makes a server ready for `runner worker`.
pub fn engine(server: impl Server + 'static) -> Box<dyn Engine> {
    Box::new(Box::new(server) as Box<dyn Server>)
}

impl Engine for Box<dyn Server> {
    fn into_work(self: Box<Self>, data: &Payload, setup: &Setup) -> Result<Work> {
        Ok(Work::Requests(Box::new(ServedModel::new(*self, data.parse()?, setup.seed)?)))
    }

    fn answer(
        mut self: Box<Self>,
        question: &Question,
        setup: &Setup,
    ) -> Result<(Value, Box<dyn Engine>)> {
        ensure!(
            question.action == Complete::ACTION,
            "a server has no action `{}`",
            question.action
        );
        let Complete { asked } = Complete::deserialize(&question.arguments)?;
        let load = question.data.parse::<Requests>()?.load;
        let answers = callers::answer_all(&mut **self, &asked, load, setup.seed)?;
        Ok((serde_json::to_value(answers)?, self))
    }
}

struct ServedModel {
    server: Box<dyn Server>,
    requests: Requests,
    contents: Vec<Content>,
    /// So many of those are answered before the load.
    compared: usize,
    openings: Openings,
    seed: u64,
    extras: Extras,
    /// Whether the requests that are sent alone get a temperature of 0.
    asks_greedily: bool,
    before: Vec<Reply>,
    under_load: Mutex<Vec<UnderLoad>>,
    /// Those of the requests that were sent alone.
    faults: Vec<FaultCount>,
}

impl ServedModel {
    fn new(server: Box<dyn Server>, requests: Requests, seed: u64) -> Result<Self> {
        let contents = match &requests.bodies {
            Some(bodies) => {
                let all: Vec<Table> = serde_json::from_slice(&std::fs::read(&bodies.file)?)?;
                all.into_iter().map(Content::Body).collect()
            }
            None => requests.prompt.all().into_iter().map(Content::Prompt).collect_vec(),
        };
        Ok(Self {
            openings: Openings::new(server.is_fresh().then_some(seed)),
            server,
            compared: requests.bodies.as_ref().map_or(contents.len(), |bodies| bodies.compared),
            extras: Extras { logprobs: true, neutral_sampling: requests.bodies.is_none() },
            asks_greedily: requests.bodies.is_some(),
            contents,
            requests,
            seed,
            before: Vec::new(),
            under_load: Mutex::default(),
            faults: Vec::new(),
        })
    }

    /// What the request with this number holds. It goes on from those that were answered alone.
    fn content(&self, number: usize) -> Content {
        match &self.contents[(self.compared + number) % self.contents.len()] {
            Content::Prompt(prompt) if !self.requests.shared_prefix => {
                let keeps_length = self.requests.prompt.prompt_tokens.is_some();
                Content::Prompt(self.openings.put_before(prompt, number, keeps_length))
            }
            as_it_is => as_it_is.clone(),
        }
    }

    fn is_sent_again(&self, number: usize) -> bool {
        let is_as_it_is = self.requests.shared_prefix || self.requests.bodies.is_some();
        is_as_it_is && self.compared + number >= self.contents.len()
    }

    fn alone<'a>(&'a self, content: &'a Content, extras: Extras) -> Request<'a> {
        let (settings, seed) = (&self.requests.prompt, self.seed);
        Request { content, settings, seed, extras, is_made_greedy: self.asks_greedily }
    }

    fn send(&self, number: usize, is_made_greedy: bool) -> Result<(Answer, UnderLoad), Fault> {
        let (content, extras) = (self.content(number), Extras { logprobs: false, ..self.extras });
        let request = Request { is_made_greedy, ..self.alone(&content, extras) };
        let Completion { answer, text, tool_calls, is_greedy, .. } =
            self.server.complete(&request)?;
        let text = Transcript { text, tool_calls, ..Transcript::default() }.text_and_calls();
        Ok((answer, UnderLoad { number, text, is_greedy }))
    }

    /// Sampled answers cannot be compared, so the load is put on once more, greedy and untimed.
    fn probe(&mut self) -> Vec<UnderLoad> {
        let callers = match self.requests.load {
            Load::Concurrency(callers) => callers,
            Load::Rate(_) => PROBES,
        };
        let outcomes = at_once(callers, PROBES.max(callers), |number| self.send(number, true));
        let (answers, faults): (Vec<_>, Vec<_>) = outcomes.into_iter().partition_result();
        faults.into_iter().for_each(|fault| FaultCount::add(&mut self.faults, fault, 1));
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    /// Asks for all that it can, and from then on without whatever the server has refused.
    fn ask_alone(&mut self, content: &Content) -> Result<Completion, Fault> {
        let all = self.extras;
        let fewer = [
            Extras { logprobs: false, ..all },
            Extras { neutral_sampling: false, ..all },
            Extras { logprobs: false, neutral_sampling: false },
        ];
        let mut outcome = self.server.complete(&self.alone(content, all));
        for extras in fewer.into_iter().filter(|extras| *extras != all).dedup() {
            if !outcome.as_ref().is_err_and(callers::may_refuse_a_field) {
                break;
            }
            outcome = self.server.complete(&self.alone(content, extras));
            if outcome.is_ok() {
                self.extras = extras;
            }
        }
        outcome
    }

    fn insist(&mut self, content: &Content, tries: usize) -> Result<Completion> {
        for _ in 1..tries {
            match self.ask_alone(content) {
                Ok(completion) => return Ok(completion),
                Err(fault) => FaultCount::add(&mut self.faults, fault, 1),
            }
        }
        self.ask_alone(content).map_err(|fault| {
            let (settings, seed, extras) = (&self.requests.prompt, self.seed, self.extras);
            let request =
                Request { content, settings, seed, extras, is_made_greedy: self.asks_greedily };
            self.server.explain(fault, Some(&request))
        })
    }

    fn ask_again(&mut self, content: &Content) -> Option<Transcript> {
        match self.ask_alone(content) {
            Ok(completion) => Some(Transcript::of_reply(&self.reply(completion))),
            Err(fault) => {
                FaultCount::add(&mut self.faults, fault, 1);
                None
            }
        }
    }

    fn reply(&self, completion: Completion) -> Reply {
        let Completion { answer, text, reasoning_bytes, tool_calls, steps, is_greedy, .. } =
            completion;
        let served = Served {
            prompt_tokens: answer.usage.map(|usage| usage.prompt).filter(|&count| count > 0),
            new_tokens: answer.new_tokens(),
            steps: usable_steps(steps, &text, answer.new_tokens()),
            has_reasoning: reasoning_bytes > 0,
            tool_calls,
            wrong_under_load: None,
        };
        let penalty = self.requests.prompt.repetition_penalty.map(Penalty::of_spec);
        Reply { generated_text: text, sampled: !is_greedy, penalty, served, ..Reply::default() }
    }

    /// Fails if load has changed an answer by more than rounding does.
    fn recheck(&mut self) -> Result<Rechecks> {
        const HELP: &str = "help: check the server's batching and its cache";
        let mut after_load = Rechecks::default();
        for at in 0..self.before.len().min(ASKED_AGAIN) {
            let before = Transcript::of_reply(&self.before[at]);
            let Some(after) = self.ask_again(&self.contents[at].clone()) else { continue };
            after_load.add(&before, &after.text_and_calls(), !before.is_sampled).map_err(|how| {
                anyhow!("once it had been under load, it gave another answer than before: {how}\n{HELP}")
            })?;
        }
        let answers = std::mem::take(self.under_load.get_mut().expect("no caller panics"));
        let is_greedy = answers.iter().all(|own| own.is_greedy);
        let probes = if is_greedy { Vec::new() } else { self.probe() };
        let picked = [recheck::pick(&answers), recheck::pick(&probes)].concat();
        self.asks_greedily = true;
        let mut rechecks = Rechecks::after(&after_load);
        for UnderLoad { number, text, is_greedy } in picked {
            let Some(alone) = self.ask_again(&self.content(*number)) else { continue };
            rechecks.add(&alone, text, *is_greedy).map_err(|how| {
                anyhow!(
                    "an answer under load was not the same request's answer alone: {how}\n{HELP}"
                )
            })?;
        }
        Ok(rechecks)
    }
}

impl Service for ServedModel {
    fn load(&self) -> Load {
        self.requests.load
    }

    fn highest_load(&self) -> Option<f64> {
        self.requests.highest_load
    }

    fn objective(&self) -> Option<Objective> {
        self.requests.objective
    }

    fn answer_alone(&mut self, tolerates_errors: bool, runtime: &mut Runtime) -> Result<()> {
        let asked = self.extras;
        for at in 0..self.compared {
            let tries = if tolerates_errors { TRIES } else { 1 };
            let completion = self.insist(&self.contents[at].clone(), tries)?;
            runtime.versions.extend(completion.version.clone().map(|own| ("server".into(), own)));
            self.before.push(self.reply(completion));
        }
        if asked.logprobs != self.extras.logprobs {
            let note = "the server refused to give log-probabilities, and was asked again without";
            runtime.notes.push(note.into());
        }
        if asked.neutral_sampling != self.extras.neutral_sampling {
            let note =
                "the server refused the fields that turn off its model's own penalty and cuts";
            runtime.notes.push(note.into());
        }
        if self.requests.bodies.is_some() {
            let (all, compared) = (self.contents.len(), self.compared);
            runtime.notes.push(format!(
                "the answers to {compared} of the {all} requests are compared, \
                 and the load goes on from there for `timed` requests"
            ));
        }
        Ok(())
    }

    fn request(&self, number: usize, is_timed: bool) -> Result<Answer, Fault> {
        let (answer, kept) = self.send(number, false)?;
        if is_timed {
            self.under_load.lock().expect("no caller panics").push(kept);
        }
        Ok(Answer { was_sent_before: self.is_sent_again(number), ..answer })
    }

    fn check_alive(&mut self) -> Result<()> {
        self.server.check_alive()
    }

    fn peak_rss_bytes(&self) -> Option<u64> {
        self.server.peak_rss_bytes()
    }

    fn finish(&mut self, traffic: &mut Traffic) -> Result<Value> {
        self.requests.load = traffic.load;
        let rechecks = self.recheck()?;
        (traffic.rechecked, traffic.differed) = (rechecks.count, rechecks.differed);
        for FaultCount { first, count } in self.faults.drain(..) {
            FaultCount::add(&mut traffic.untimed_errors, first, count);
        }
        let mut before = self.before.drain(..);
        let mut first = before.next().context("no prompt was answered")?;
        first.served.wrong_under_load = rechecks.doubt();
        Ok(serde_json::to_value(Replies { first, others: before.collect(), graded: None })?)
    }
}
