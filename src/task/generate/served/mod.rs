//! `generate` behind a server. A backend provides a [`Server`], which becomes a [`Service`].
//!
//! A process first answers each prompt alone, as it is written: that is its output. Timed requests
//! open with words of their own, so that no cache helps them, and ask for no log-probabilities.

pub mod compare;
pub mod figures;
mod fork;
mod opening;
mod output;
pub mod tables;

use std::sync::Mutex;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde_json::Value;

use super::output::Generation;
use super::prompt::{OnePrompt, Prompt, Serving};
use crate::task::{Answer, Engine, Service, Work};
use crate::value::{
    Fault, FaultCount, FaultKind, Load, Objective, Payload, Runtime, Setup, Traffic,
};
use opening::Openings;
pub use output::{Alternative, Served, Step};

/// How many timed requests of a process are asked again alone.
const RECHECKED: usize = 4;
/// They are picked from so many of the first.
const KEPT: usize = 256;
/// How often a prompt is tried alone, where a limit tolerates errors.
const TRIES: usize = 5;

/// What a backend provides for a model that it does not run itself.
pub trait Server: Sync {
    fn complete(&self, request: &Request) -> Result<Completion, Fault>;

    /// Turns the fault that ends a process into an error that says what to do.
    fn explain(&mut self, fault: Fault) -> anyhow::Error;

    /// Whether it was started for this process, and so has nothing in its cache.
    fn is_fresh(&self) -> bool;

    /// Fails if it is known to have died.
    fn check_alive(&mut self) -> Result<()>;

    fn peak_rss_bytes(&self) -> Option<u64>;
}

pub struct Request<'a> {
    pub prompt: &'a OnePrompt,
    pub settings: &'a Prompt,
    pub seed: u64,
    pub wants_logprobs: bool,
}

pub struct Completion {
    pub answer: Answer,
    /// Any reasoning, and then the answer itself.
    pub text: String,
    pub has_reasoning: bool,
    pub steps: Vec<Step>,
    /// What the server calls its own build.
    pub version: Option<String>,
}

/// Makes a server ready for `runner worker`.
pub fn engine(server: impl Server + 'static) -> Box<dyn Engine> {
    Box::new(Box::new(server) as Box<dyn Server>)
}

impl Engine for Box<dyn Server> {
    fn into_work(self: Box<Self>, data: &Payload, setup: &Setup) -> Result<Work> {
        let settings: Prompt = data.parse()?;
        Ok(Work::Requests(Box::new(ServedModel {
            openings: Openings::new(self.is_fresh().then_some(setup.seed)),
            server: *self,
            prompts: settings.all(),
            serving: settings.serving.unwrap_or_default(),
            settings,
            seed: setup.seed,
            gives_logprobs: true,
            answers: Vec::new(),
            under_load: Mutex::default(),
            faults: Vec::new(),
        })))
    }
}

struct ServedModel {
    server: Box<dyn Server>,
    settings: Prompt,
    serving: Serving,
    prompts: Vec<OnePrompt>,
    openings: Openings,
    seed: u64,
    gives_logprobs: bool,
    /// The answer to each prompt alone.
    answers: Vec<Generation>,
    /// The number and the text of the first timed requests.
    under_load: Mutex<Vec<(usize, String)>>,
    /// Those of the requests that were sent alone.
    faults: Vec<FaultCount>,
}

impl ServedModel {
    fn complete(&self, prompt: &OnePrompt, wants_logprobs: bool) -> Result<Completion, Fault> {
        self.server.complete(&Request {
            prompt,
            settings: &self.settings,
            seed: self.seed,
            wants_logprobs,
        })
    }

    /// The prompt of the request with this number.
    fn prompt(&self, number: usize) -> OnePrompt {
        let prompt = &self.prompts[number % self.prompts.len()];
        if self.serving.shared_prefix {
            return prompt.clone();
        }
        self.openings.put_before(prompt, number, self.settings.prompt_tokens.is_some())
    }

    /// Asks with log-probabilities, and without them once the server has refused those.
    fn ask_alone(&mut self, prompt: &OnePrompt) -> Result<Completion, Fault> {
        match self.complete(prompt, self.gives_logprobs) {
            Err(fault)
                if self.gives_logprobs
                    && matches!(fault.kind, FaultKind::Status(400 | 422 | 501)) =>
            {
                let plain = self.complete(prompt, false)?;
                self.gives_logprobs = false;
                Ok(plain)
            }
            outcome => outcome,
        }
    }

    fn insist(&mut self, prompt: &OnePrompt, tries: usize) -> Result<Completion> {
        for _ in 1..tries {
            match self.ask_alone(prompt) {
                Ok(completion) => return Ok(completion),
                Err(fault) => FaultCount::add(&mut self.faults, fault, 1),
            }
        }
        self.ask_alone(prompt).map_err(|fault| self.server.explain(fault))
    }

    /// Asks some timed requests again. Returns what was wrong with the first that forked far from a tie.
    fn recheck(&mut self, traffic: &mut Traffic) -> Option<String> {
        let kept = std::mem::take(self.under_load.get_mut().expect("no caller panics"));
        let spread = kept.iter().sorted().step_by(kept.len().div_ceil(RECHECKED).max(1));
        let mut wrong = None;
        for (number, text) in spread {
            let alone = match self.ask_alone(&self.prompt(*number)) {
                Ok(completion) => Served::generation(completion),
                Err(fault) => {
                    FaultCount::add(&mut self.faults, fault, 1);
                    continue;
                }
            };
            traffic.rechecked += 1;
            if alone.generated_text != *text {
                traffic.differed += 1;
                wrong = wrong.or(compare::describe_far_fork(&alone, text));
            }
        }
        wrong
    }
}

impl Service for ServedModel {
    fn load(&self) -> Load {
        self.serving.load
    }

    fn objective(&self) -> Option<Objective> {
        self.serving.objective
    }

    fn answer_alone(&mut self, tolerates_errors: bool, runtime: &mut Runtime) -> Result<()> {
        for prompt in self.prompts.clone() {
            let completion = self.insist(&prompt, if tolerates_errors { TRIES } else { 1 })?;
            runtime
                .versions
                .extend(completion.version.clone().map(|version| ("server".into(), version)));
            self.answers.push(Served::generation(completion));
        }
        if !self.gives_logprobs {
            runtime.notes.push(
                "the server refused to give log-probabilities, and was asked again without".into(),
            );
        }
        Ok(())
    }

    fn request(&self, number: usize, is_timed: bool) -> Result<Answer, Fault> {
        let Completion { answer, text, .. } = self.complete(&self.prompt(number), false)?;
        // Sampled answers need not repeat.
        if is_timed && self.settings.temperature == 0.0 {
            let mut kept = self.under_load.lock().expect("no caller panics");
            if kept.len() < KEPT {
                kept.push((number, text));
            }
        }
        Ok(answer)
    }

    fn check_alive(&mut self) -> Result<()> {
        self.server.check_alive()
    }

    fn peak_rss_bytes(&self) -> Option<u64> {
        self.server.peak_rss_bytes()
    }

    fn finish(&mut self, traffic: &mut Traffic) -> Result<Value> {
        let wrong_under_load = self.recheck(traffic);
        for FaultCount { first, count } in self.faults.drain(..) {
            FaultCount::add(&mut traffic.untimed_errors, first, count);
        }
        let mut answers = self.answers.drain(..);
        let Some(mut first) = answers.next() else { bail!("no prompt was answered") };
        first.others = answers.collect();
        if let Some(served) = &mut first.served {
            served.wrong_under_load = wrong_under_load;
        }
        Ok(serde_json::to_value(first)?)
    }
}
