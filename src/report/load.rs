//! What the cells that were measured under load have in common. Start at [`sweeps`].

use indexmap::IndexMap;
use itertools::Itertools;

use super::MeasuredCell;
use crate::score::proportion::wilson;
use crate::stats::{Estimate, Interval, mean, share_of_items, supports_percentile};
use crate::value::{Doubt, DoubtName, FaultCount, Load, Metric, Notice, Process, Remark, Traffic};

/// With fewer requests for each caller, the start and the drain are much of the figure.
const REQUESTS_A_CALLER: usize = 4;

impl MeasuredCell {
    /// Each process's requests. A cell that has no server has none.
    pub fn traffic(&self) -> impl Iterator<Item = &Traffic> + Clone {
        self.processes.iter().filter_map(|process| process.traffic.as_deref())
    }

    pub fn load(&self) -> Option<Load> {
        Some(self.traffic().next()?.load)
    }

    /// The sum of a count over its processes.
    pub fn total(&self, count: impl Fn(&Traffic) -> usize) -> usize {
        self.traffic().map(count).sum()
    }

    /// Whether a figure's name is that of a percentile, for which a load gave too few answers.
    pub fn lacks_answers_for(&self, figure: &str) -> bool {
        let percent = [95, 99].into_iter().find(|percent| figure.contains(&format!("p{percent}")));
        let answered = self.load().map(|_| self.total(Traffic::answered));
        answered.zip(percent).is_some_and(|(count, percent)| !supports_percentile(count, percent))
    }

    /// The share of its requests that has this name, if it has one.
    pub fn share(&self, name: &str) -> Option<Share> {
        let counts = self.processes.iter().map(|process| {
            let traffic = process.traffic.as_deref()?;
            let count = match name {
                Metric::ERROR_RATE => traffic.failed(),
                Metric::ATTAINMENT => process.good_requests()?,
                _ => return None,
            };
            Some([count, traffic.sent()].map(|count| count as f64))
        });
        counts.collect::<Option<_>>().map(Share)
    }

    /// The faults of its timed requests, by kind.
    pub fn errors(&self) -> Vec<FaultCount> {
        let mut all = Vec::new();
        for kind in self.traffic().flat_map(|traffic| &traffic.errors) {
            FaultCount::add(&mut all, kind.first.clone(), kind.count);
        }
        all
    }
}

/// For each process: how many of its requests were of some kind, and how many it sent.
pub struct Share(pub Vec<[f64; 2]>);

impl Share {
    pub fn requests(&self) -> f64 {
        self.0.iter().map(|[_, sent]| sent).sum()
    }

    pub fn value(&self) -> f64 {
        self.0.iter().map(|[count, _]| count).sum::<f64>() / self.requests()
    }

    /// Wilson's interval, for one of so many looks. Requests that wait in one queue fare alike, so
    /// it is widened to what the processes' own shares allow.
    pub fn interval_after(&self, looks: usize) -> Interval {
        let [low, high] = wilson(self.value(), self.requests() * share_of_items(looks));
        let each = self.0.iter().map(|[count, sent]| count / sent).collect_vec();
        let between = Estimate::around(self.value(), &each).interval_after(looks);
        let [least, most] = between.unwrap_or([low, high]);
        [low.min(least).max(0.0), high.max(most).min(1.0)]
    }
}

/// The cells that differ only in their load, each lot from the lightest to the heaviest.
pub fn sweeps<'a>(cells: &[&'a MeasuredCell]) -> IndexMap<String, Vec<&'a MeasuredCell>> {
    let loaded = cells.iter().filter_map(|&cell| Some((cell, cell.load()?.value()))).collect_vec();
    let mut sweeps: IndexMap<String, Vec<&MeasuredCell>> = IndexMap::new();
    for (cell, _) in &loaded {
        let label = &cell.label;
        let kin = loaded.iter().filter(|(other, _)| {
            other.label.model == label.model && other.label.input == label.input
        });
        let load_axis = label.free_axes().map(|(name, _)| name).find(|&name| {
            kin.clone().all(|(other, load)| {
                other.label.axes.get(name).and_then(|value| value.as_f64()) == Some(*load)
            })
        });
        sweeps
            .entry(label.id_without(load_axis.map_or("", String::as_str)))
            .or_default()
            .push(cell);
    }
    let load = |cell: &MeasuredCell| cell.load().map_or(0.0, Load::value);
    for sweep in sweeps.values_mut() {
        sweep.sort_by(|one, other| load(one).total_cmp(&load(other)));
    }
    sweeps
}

/// What there is to say of the figures of a cell under load. Any other cell has nothing.
pub fn notices(cell: &MeasuredCell) -> Vec<Notice> {
    let mut notices = Vec::new();
    let errors = cell.errors();
    if !errors.is_empty() {
        notices.push(Remark::RequestsFailed { kinds: errors.iter().join("; ") }.into());
    }
    let untimed = cell.total(|traffic| FaultCount::total(&traffic.untimed_errors));
    if untimed > 0 {
        notices.push(Remark::UntimedRequestsFailed { count: untimed }.into());
    }
    notices.extend(doubts(cell).into_iter().map(Notice::from));
    notices
}

fn doubts(cell: &MeasuredCell) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    // One process that was held up is noise, which the interval between processes covers.
    let behind = cell.processes.iter().filter(|process| fell_behind(process)).count();
    if 2 * behind > cell.processes.len() {
        doubts.push(DoubtName::SlowClient.because(
            "the client itself fell behind, so the figures are in part its own; \
             give it cores that the server does not use, or lower the load",
        ));
    }
    if cell.total(|traffic| traffic.uncounted) > 0 {
        doubts.push(DoubtName::UncountedTokens.because(
            "the server gave no `usage`, so nothing tells how many tokens its answers had",
        ));
    }
    if 2 * cell.total(|traffic| traffic.in_one_piece) > cell.total(Traffic::answered) {
        doubts.push(DoubtName::NotStreamed.because(
            "most answers came in one piece, as through a proxy that buffers, \
             so the time to the first token is that of the whole answer",
        ));
    }
    if cell.total(|traffic| traffic.ended_early) > 0 {
        doubts.push(DoubtName::EndedEarly.because(
            "the server ended answers early in spite of `ignore_eos`, \
             so it did less work than was asked",
        ));
    }
    // A search sends enough, and ends a trial early only once it has missed.
    if !cell.has_searched() && cell.traffic().any(is_short_of_requests) {
        doubts.push(DoubtName::FewRequests.because(
            "with under four requests for each caller, the server was often short of its load; \
             raise `timed`",
        ));
    }
    // A chat template is cached for new prompts too, and can be half of a short one.
    let cached: Option<usize> = cell.traffic().map(|traffic| traffic.cached_tokens).sum();
    let cause = match cached {
        Some(cached) if 5 * cached > 4 * cell.total(|traffic| traffic.prompt_tokens) => {
            Some("the server had most of each prompt in its cache")
        }
        None if 2 * cell.total(|traffic| traffic.repeated) > cell.total(Traffic::answered) => {
            Some("most prompts had been sent before, and the server does not say what it cached")
        }
        _ => None,
    };
    doubts.extend(cause.map(|cause| {
        let message = format!("{cause}, so new prompts may wait longer for their first token");
        DoubtName::CachedPrompts.because(message)
    }));
    doubts
}

fn is_short_of_requests(traffic: &Traffic) -> bool {
    match traffic.load {
        Load::Concurrency(1) | Load::Rate(_) => false,
        // One request is all that `--verify` sends.
        Load::Concurrency(callers) => (2..callers * REQUESTS_A_CALLER).contains(&traffic.sent()),
    }
}

/// Whether the client sent late by a twentieth of the wait for a first token, or was itself busy.
fn fell_behind(process: &Process) -> bool {
    const NOTICEABLE_MS: f64 = 2.0;
    let Some(traffic) = &process.traffic else { return false };
    let is_late = traffic.late_ms > NOTICEABLE_MS.max(mean(&process.first_token_ms) / 20.0);
    let cores = process.cores.unwrap_or(1) as f64;
    is_late || (traffic.wall_ms > 50.0 && process.cpu_ms > 0.4 * cores * traffic.wall_ms)
}
