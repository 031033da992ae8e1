//! Untimed requests, many at once. Start at [`at_once`] and [`answer_all`].

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use itertools::Itertools;

use super::server::{Content, Extras, Request, Server};
use crate::task::generate::prompt::Prompt;
use crate::task::generate::questions::Written;
use crate::value::{Fault, FaultKind, Load};

/// At least so many questions are put to a server at once.
const FEWEST_CALLERS: usize = 8;

/// Does `work` for each number below `count`, and gives the results in that order.
pub fn at_once<T: Send>(callers: usize, count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let call = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        numbers.take_while(|&number| number < count).map(|own| (own, work(own))).collect_vec()
    };
    let results = thread::scope(|scope| {
        let threads = (0..callers.min(count)).map(|_| scope.spawn(call)).collect_vec();
        threads.into_iter().flat_map(|own| own.join().expect("no caller panics")).collect_vec()
    });
    results.into_iter().sorted_by_key(|(number, _)| *number).map(|(_, result)| result).collect()
}

pub fn may_refuse_a_field(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Status(400 | 403 | 422 | 501))
}

/// The answer to each question. A request that fails is an error, and never a wrong answer.
pub fn answer_all(
    server: &mut dyn Server,
    asked: &Prompt,
    load: Load,
    seed: u64,
) -> Result<Vec<Written>> {
    let contents = asked.all().into_iter().map(Content::Prompt).collect_vec();
    let request = |index: usize, neutral_sampling: bool| Request {
        content: &contents[index],
        settings: asked,
        seed: asked.seed_of(index, seed),
        extras: Extras { logprobs: false, neutral_sampling },
        is_made_greedy: false,
    };
    // The first goes alone, and shows which fields the server takes.
    let mut first = answer(server, &request(0, true));
    let is_neutral = !first.as_ref().is_err_and(may_refuse_a_field);
    if !is_neutral {
        first = answer(server, &request(0, false));
    }
    let callers = match load {
        Load::Concurrency(callers) => callers.max(FEWEST_CALLERS),
        Load::Rate(_) => FEWEST_CALLERS,
    };
    let has_failed = AtomicBool::new(first.is_err());
    let others = at_once(callers, contents.len() - 1, |index| {
        if has_failed.load(Relaxed) {
            return None;
        }
        let outcome = answer(server, &request(index + 1, is_neutral));
        has_failed.fetch_or(outcome.is_err(), Relaxed);
        Some(outcome)
    });
    let mut answers = Vec::new();
    for (index, outcome) in [Some(first)].into_iter().chain(others).enumerate() {
        let request = request(index, is_neutral);
        // A server that cannot queue so many is given the rest one at a time.
        let is_crowded =
            |fault: &Fault| matches!(fault.kind, FaultKind::Stalled | FaultKind::Status(429 | 503));
        let outcome = outcome.filter(|own| !own.as_ref().is_err_and(is_crowded));
        match outcome.unwrap_or_else(|| answer(server, &request)) {
            Ok(written) => answers.push(written),
            Err(fault) => {
                let number = asked.first_item.unwrap_or(0) + index + 1;
                return Err(server
                    .explain(fault, Some(&request))
                    .context(format!("question {number}")));
            }
        }
    }
    Ok(answers)
}

fn answer(server: &dyn Server, request: &Request) -> Result<Written, Fault> {
    match server.complete(request) {
        Ok(mut completion) => {
            let mut text = completion.text.split_off(completion.reasoning_bytes);
            let has_stopped = request.settings.cut_at_stop(&mut text);
            Ok(Written { text, is_cut: Some(completion.is_cut && !has_stopped) })
        }
        // The model ended its answer at once, or began it with a stop.
        Err(Fault { kind: FaultKind::Empty, .. }) => {
            Ok(Written { text: String::new(), is_cut: Some(false) })
        }
        Err(fault) => Err(fault),
    }
}
