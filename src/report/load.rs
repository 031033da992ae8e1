//! What the cells that were measured under load have in common. Start at [`sweeps`].

use indexmap::IndexMap;
use itertools::Itertools;

use super::{MeasuredCell, Warning};
use crate::stats::{mean, supports_percentile};
use crate::value::{FaultCount, Load, Traffic};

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

    /// The faults of its timed requests, by kind.
    pub fn errors(&self) -> Vec<FaultCount> {
        let mut all = Vec::new();
        for kind in self.traffic().flat_map(|traffic| &traffic.errors) {
            FaultCount::add(&mut all, kind.first.clone(), kind.count);
        }
        all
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

/// What is doubtful in the figures of a cell under load.
pub fn warnings(cell: &MeasuredCell) -> Vec<Warning> {
    let errors = cell.errors();
    let untimed = cell.total(|traffic| FaultCount::total(&traffic.untimed_errors));
    let in_one_piece = cell.total(|traffic| {
        let answers = traffic.new_tokens.iter().zip(&traffic.tpot_ms);
        answers.filter(|(tokens, tpot_ms)| **tokens > 2 && tpot_ms.is_none()).count()
    });
    let is_short = cell.traffic().any(|traffic| match traffic.load {
        Load::Concurrency(1) | Load::Rate(_) => false,
        // One request is all that `--verify` sends.
        Load::Concurrency(callers) => (2..callers * REQUESTS_A_CALLER).contains(&traffic.sent()),
    });
    // A chat template is cached for new prompts too, and can be half of a short one.
    let is_cached = 5 * cell.total(|traffic| traffic.cached_tokens)
        > 4 * cell.total(|traffic| traffic.prompt_tokens);
    let found = [
        (!errors.is_empty(), Warning::RequestsFailed { kinds: errors.iter().join("; ") }),
        (untimed > 0, Warning::UntimedRequestsFailed { count: untimed }),
        (fell_behind(cell), Warning::ClientFellBehind),
        (cell.total(|traffic| traffic.uncounted) > 0, Warning::TokensUncounted),
        (2 * in_one_piece > cell.total(Traffic::answered), Warning::NotStreamed),
        (cell.total(|traffic| traffic.ended_early) > 0, Warning::EndedEarly),
        (is_short, Warning::FewRequests),
        (is_cached, Warning::PromptsCached),
    ];
    found.into_iter().filter_map(|(holds, warning)| holds.then_some(warning)).collect()
}

/// Whether the client sent late by a twentieth of the wait for a first token, or was itself busy.
fn fell_behind(cell: &MeasuredCell) -> bool {
    const NOTICEABLE_MS: f64 = 2.0;
    cell.processes.iter().any(|process| {
        let Some(traffic) = &process.traffic else { return false };
        let is_late = traffic.late_ms > NOTICEABLE_MS.max(mean(&process.first_token_ms) / 20.0);
        let cores = process.cores.unwrap_or(1) as f64;
        is_late || (traffic.wall_ms > 50.0 && process.cpu_ms > 0.4 * cores * traffic.wall_ms)
    })
}
