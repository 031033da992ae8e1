//! After the timing: takes every item of each input through each model, once. Start at [`evaluate`].

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use super::loaded::{Errand, Loaded};
use super::progress::Progress;
use super::{CellRun, questions};
use crate::exec::{Failure, signals};
use crate::plan::{Pairs, Reason};
use crate::protocol::{Action, Measure, Reply};
use crate::run::prepare::{Ready, Setting};
use crate::score::Portion;
use crate::spec::Schedule;
use crate::task::{Diary, Subject, Workers};
use crate::value::{Blobs, Label, Payload, Table};

/// Completes the cells' outputs, and gives them their quality.
pub fn evaluate(cells: &mut [CellRun], setting: &Setting, progress: &mut Progress) {
    for sharers in passes(cells, !setting.plan.checks_answers()) {
        let labels = sharers.iter().map(|sharers| &cells[sharers[0]].job.cell.label).collect_vec();
        let name = &setting.plan.spec.baseline;
        let turns = sharers.into_iter().zip(&labels).map(|(sharers, own)| {
            let is_its_baseline =
                |other: &&Label| other.model == *name && own.model != *name && other.same_work(own);
            Turn { sharers, baseline: labels.iter().position(is_its_baseline) }
        });
        one_input(cells, &turns.collect_vec(), Portion::All, setting, progress);
    }
    for cell in cells.iter_mut() {
        cell.doubt_sampled_metrics(&setting.plan.gates, setting.plan.task);
    }
    compare_quality(cells, &setting.plan.spec.baseline);
}

/// One model's part in a pass.
pub struct Turn {
    /// The places of the cells that get its evaluation. The first one's worker makes it.
    pub sharers: Vec<usize>,
    /// The baseline's place among the turns, unless this is the baseline.
    pub baseline: Option<usize>,
}

/// Takes a portion of one input's items through each model.
pub fn one_input(
    cells: &mut [CellRun],
    turns: &[Turn],
    portion: Portion,
    setting: &Setting,
    progress: &mut Progress,
) {
    let firsts = turns.iter().map(|turn| (&cells[turn.sharers[0]], turn.baseline));
    let subjects =
        firsts.clone().filter_map(|(cell, baseline)| subject(cell, baseline, portion, setting));
    let (readies, subjects): (Vec<_>, Vec<_>) = subjects.unzip();
    // That schedule is for models that do not fit together.
    let is_crowded =
        firsts.clone().any(|(cell, _)| cell.job.cell.run.schedule == Schedule::Processes);
    let workers = PassWorkers {
        setting,
        readies,
        input: &cells[turns[0].sharers[0]].job.cell.label.input,
        loaded: RefCell::new(Loaded::new(is_crowded)),
        runs: RefCell::new(vec![0; turns.len()]),
        progress: RefCell::new(progress),
    };
    let evaluations = setting.plan.task.evaluate(&subjects, &workers);
    workers.loaded.into_inner().dismiss_all();
    for (turn, evaluation) in turns.iter().zip(evaluations) {
        let evaluation = evaluation.map(Rc::new).map_err(Failure::from);
        for &at in &turn.sharers {
            match &evaluation {
                Ok(evaluation) => cells[at].record_evaluation(evaluation),
                Err(_) if signals::check().is_err() => cells[at].forget_processes(),
                Err(failure) => {
                    setting.scratch.blames_full_disk();
                    cells[at].record(Err(failure.clone()));
                }
            }
        }
    }
}

/// For each input, the sets of cells that share one evaluation.
///
/// If they `may_share`, cells that differ only in threads and gave the very same outputs on the
/// sample have one. A check must not pass a thread count on items that it never ran.
fn passes(cells: &[CellRun], may_share: bool) -> Vec<Vec<Vec<usize>>> {
    let mut passes: IndexMap<&str, IndexMap<String, Vec<Vec<usize>>>> = IndexMap::new();
    for (at, cell) in cells.iter().enumerate() {
        let Some(ready) = cell.ready.as_ref().filter(|_| !cell.outputs().is_empty()) else {
            continue;
        };
        let label = &cell.job.cell.label;
        let sets = passes.entry(&label.input).or_default();
        let sets = sets.entry(label.id_without_threads()).or_default();
        let shared = sets.iter_mut().find(|set| {
            let other = &cells[set[0]];
            may_share
                && other.outputs() == cell.outputs()
                && other.ready.as_ref().is_some_and(|other| Rc::ptr_eq(&other.input, &ready.input))
        });
        match shared {
            Some(set) => set.push(at),
            None => sets.push(vec![at]),
        }
    }
    passes.into_values().map(|sets| sets.into_values().flatten().collect()).collect()
}

fn subject<'a>(
    cell: &'a CellRun,
    baseline: Option<usize>,
    portion: Portion,
    setting: &Setting,
) -> Option<(&'a Ready, Subject<'a>)> {
    let ready = cell.ready.as_ref()?;
    let subject = Subject {
        dataset: &ready.input.dataset,
        sources: &ready.sources,
        outputs: cell.timed_outputs(),
        baseline,
        portion,
        stays: cell.stays,
        call_seconds: cell.call_seconds(),
        diary: Diary(setting.scratch.diary(&format!("{} {portion:?}", cell.id()))),
    };
    Some((ready, subject))
}

/// Gives each cell its changes against the baseline's cells, and against its older revision.
fn compare_quality(cells: &mut [CellRun], baseline: &str) {
    let scored = cells.iter().positions(|cell| cell.scores().is_some()).collect_vec();
    let labels = scored.iter().map(|&at| &cells[at].job.cell.label).collect_vec();
    let places: HashMap<_, _> = labels.iter().map(|label| &label.id).zip(scored).collect();
    let pairs = Pairs::among(&labels, baseline, &[]);
    for pair in pairs.of_revisions().chain(pairs.because(Reason::Baseline)) {
        let [at, base] = [pair.cell, pair.against].map(|label| places[&label.id]);
        // A change that edits the truth would otherwise be scored by its own answers.
        let readies = cells[at].ready.as_ref().zip(cells[base].ready.as_ref());
        if pair.against.is_older() && !readies.is_some_and(|(own, other)| own.has_data_of(other)) {
            continue;
        }
        note_changes(cells, at, base);
    }
}

/// Gives the cell at `at` its changes against another, if both have been scored.
pub fn note_changes(cells: &mut [CellRun], at: usize, base: usize) {
    if let Some((own, other)) = cells[at].scores().zip(cells[base].scores()) {
        let changes = own.changes_from(other);
        let id = cells[base].id().into();
        cells[at].quality_changes.insert(id, changes);
    }
}

struct PassWorkers<'a> {
    setting: &'a Setting<'a>,
    readies: Vec<&'a Ready>,
    input: &'a str,
    loaded: RefCell<Loaded>,
    /// How many payloads each subject has had.
    runs: RefCell<Vec<usize>>,
    progress: RefCell<&'a mut Progress>,
}

impl PassWorkers<'_> {
    fn ready(&self, subject: usize) -> Result<&Ready> {
        self.readies.get(subject).copied().context("there is no such subject")
    }

    fn ask_each(&self, errands: &[Errand]) -> Vec<Result<Value>> {
        let answers = if self.setting.options.launcher.is_some() {
            let ask = |own: &Errand| {
                own.worker.ask(self.setting, own.action.clone(), |reply| own.output(reply))
            };
            errands.iter().map(ask).collect()
        } else {
            self.loaded.borrow_mut().ask_each(errands)
        };
        answers.into_iter().map(|answer| Ok(answer?)).collect()
    }

    /// This is an ordinary measurement of one call, so that any worker can answer it.
    fn one_call(&self, subject: usize, payload: &Payload) -> Result<Errand<'_>> {
        let worker = &self.ready(subject)?.worker;
        let runs = &mut self.runs.borrow_mut()[subject];
        *runs += 1;
        let asked = Measure {
            data: payload.clone(),
            warmup: 0,
            timed: 1,
            duration_ms: None,
            output_folder: self.empty_folder(&format!("pass-output-{subject}-{}", *runs % 2))?,
            turns: false,
            checked_calls: Vec::new(),
            tolerates_errors: false,
            round: 0,
        };
        Ok(Errand { subject, worker, action: Action::Measure(asked) })
    }
}

impl Workers for PassWorkers<'_> {
    fn keeps_loaded(&self) -> bool {
        self.setting.options.launcher.is_none() && !self.loaded.borrow().is_crowded
    }

    fn blobs(&self) -> &Blobs {
        &self.setting.scratch.blobs
    }

    fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        self.setting.scratch.empty_folder(name)
    }

    fn run_each(&self, payloads: &[(usize, Payload)]) -> Result<Vec<Result<Value>>> {
        let errands = payloads.iter().map(|(subject, payload)| self.one_call(*subject, payload));
        Ok(self.ask_each(&errands.collect::<Result<Vec<_>>>()?))
    }

    fn ask(&self, subject: usize, action: &str, arguments: Table, folder: &str) -> Result<Value> {
        let ready = self.ready(subject)?;
        let action = questions::question(ready, self.setting, action, arguments, folder)?;
        self.ask_each(&[Errand { subject, worker: &ready.worker, action }]).remove(0)
    }

    fn ask_module(&self, subject: usize, module: &str, arguments: Table) -> Result<Value> {
        let ready = self.ready(subject)?;
        let question = questions::question(ready, self.setting, "apply", arguments, "applied")?;
        Ok(ready.worker.of_module(module)?.ask(self.setting, question, Reply::output)?)
    }

    fn show_progress(&self, done: usize, total: usize) {
        self.progress.borrow_mut().show_items(self.input, done, total);
    }
}
