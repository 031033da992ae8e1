//! A spec, parsed down to each task's and backend's keys. Start at [`Plan`].
//!
//! This opens only the spec.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use itertools::Itertools;

use super::base::Base;
use super::gates::{self, Reporters};
use super::{build, redact, terms};
use crate::backend::{self, Backend, Needs};
use crate::check::Rule;
use crate::check::base::Terms;
use crate::check::limit::Gate;
use crate::plan::{self, Cell, Expansion, Pairing, Pairs, PathNames, Reason, Shard};
use crate::score::keys::OwnMetric;
use crate::spec::{
    Bands, Counts, Document, Invalid, Key, Limit, Override, Problem, Run, Spec, Timed, Want,
    placeholder,
};
use crate::task::{self, AnyCase, AnyTask, TaskInfo};
use crate::value::{Aspect, Label, Metric};
use crate::{machine, schema};

pub struct Plan {
    pub spec: Spec,
    pub document: Rc<Document>,
    pub task: &'static dyn AnyTask,
    /// Every cell of the spec, chosen or not.
    pub jobs: Vec<Job>,
    /// The rule of each `[[parity]]`, in their order.
    pub parity_rules: Vec<Rc<dyn Rule>>,
    /// Each `[[limit]]`, in their order.
    pub gates: Vec<Gate>,
    /// Those of the inputs' `score` that are functions of the user's own.
    pub own_metrics: Vec<OwnMetric>,
    /// The names of the keys that give an input its items and their truth.
    pub(super) data_keys: Vec<String>,
    pub shard: Option<Shard>,
    /// The ids of the cells that it left to the other shards.
    pub in_other_shards: Vec<String>,
    /// The older revision, under `--base`.
    pub base: Option<Base>,
    /// The absolute paths that the spec holds, and what reports call them.
    pub paths: PathNames,
    /// The place in `matrix.exclude` of each selector that dropped no cell.
    pub(super) idle_excludes: Vec<usize>,
}

/// A cell, with its keys parsed.
pub struct Job {
    pub cell: Cell,
    /// The spec that it was written in, which under `--base` may be the older one.
    pub document: Rc<Document>,
    pub backend: &'static Backend,
    pub needs: Needs,
    pub case: Rc<dyn AnyCase>,
    /// The files that the task needs.
    pub sources: Vec<Want>,
    /// How its outputs, and then its speed and memory, are held against its goldens.
    pub golden_rule: Rc<dyn Rule>,
    pub bands: Bands,
    /// How it is held against its older revision.
    pub base_terms: Terms,
    /// For a job of the older revision: the index of the working tree's.
    pub twin: Option<usize>,
    /// The index of the job whose input this one gets: its own, unless its model has `like`.
    pub input_from: usize,
    /// The job that parity takes as its reference, whose input its own must match.
    pub reference: Option<usize>,
    /// Whether a limit on `error_rate` lets some of its requests fail.
    pub tolerates_errors: bool,
    /// Whether this run measures it.
    pub chosen: bool,
}

impl Plan {
    pub fn load(path: &Path, overrides: &[Override]) -> Result<Self, Invalid> {
        Self::new(Document::read(path, overrides)?)
    }

    /// For a spec that is not on disk, but reads as if it were at `path`.
    pub fn parse(path: &Path, text: String) -> Result<Self, Invalid> {
        Self::new(Document::parse(path, text)?)
    }

    pub(super) fn new(document: Document) -> Result<Self, Invalid> {
        let document = Rc::new(document);
        let mut spec = Spec::from_document(&document, &schema::SPEC)?;
        let task = task::find(&spec.task).expect("the schema allows only the tasks that exist");
        let Expansion { mut cells, idle_excludes } =
            plan::cells(&spec, &document, task.info().default_counts, machine::usable_cores())
                .map_err(|problems| document.invalid(problems))?;
        let labels = cells.iter().map(|cell| &cell.label);
        Spec::check_filled(&document, labels, &schema::SPEC)?;
        // A path or a secret on an axis would otherwise be in every id, and so in reports and goldens.
        let secrets = redact::secrets_on_axes(&spec.matrix, &document.root);
        let paths = PathNames::of(&document.root, secrets);
        for cell in &mut cells {
            cell.label = paths.in_label(&cell.label);
        }
        for value in spec.limit.iter_mut().flat_map(|limit| limit.selector.values_mut()) {
            paths.in_value(value);
        }
        let own_metrics = gates::own_metrics(&cells, task.info());
        let own_metrics = own_metrics.map_err(|problem| document.invalid([problem]))?;
        let info = task.info().with_own(&own_metrics);
        let gates = gates::gates(&spec, info);
        let jobs = jobs(cells, &spec, &gates, &document, task, info)
            .map_err(|problems| document.invalid(problems))?;
        let parity_rules =
            (0..spec.parity.len()).map(|index| task.read_rule(&spec.parity_tolerances(index)));
        let parity_rules =
            parity_rules.try_collect().map_err(|problem| document.invalid([problem]))?;
        let mut plan = Self {
            spec,
            document,
            task,
            jobs,
            parity_rules,
            gates,
            own_metrics,
            data_keys: schema::key_names(task.schemas().input_keys),
            shard: None,
            in_other_shards: Vec::new(),
            base: None,
            paths,
            idle_excludes,
        };
        plan.link_references();
        redact::announce(&plan);
        Ok(plan)
    }

    /// Tells each candidate of a parity its reference.
    pub(super) fn link_references(&mut self) {
        for (candidate, reference) in references(&self.jobs, &self.spec) {
            self.jobs[candidate].reference.get_or_insert(reference);
        }
    }

    /// Keeps only the cells that one of the patterns picks. Returns the patterns that picked any.
    pub fn choose<'a>(&mut self, patterns: &'a [String]) -> Result<Vec<&'a String>, Invalid> {
        for job in &mut self.jobs {
            job.chosen = patterns.is_empty();
        }
        let mut used = Vec::new();
        for pattern in patterns {
            let mut has_picked = false;
            for job in &mut self.jobs {
                let picks = plan::picks(pattern, &job.cell.label)
                    .map_err(|cause| Invalid::new(format!("--only {pattern}: {cause}")))?;
                job.chosen |= picks;
                has_picked |= picks;
            }
            if has_picked {
                used.push(pattern);
            }
        }
        Ok(used)
    }

    /// Keeps only the shard's part of the chosen cells.
    pub fn split(&mut self, shard: Shard) {
        let picks = shard.picks(self.chosen().count(), self.shard_links());
        for (job, is_picked) in self.jobs.iter_mut().filter(|job| job.chosen).zip(picks) {
            job.chosen = is_picked;
            if !is_picked {
                self.in_other_shards.push(job.cell.label.id.clone());
            }
        }
        self.shard = Some(shard);
    }

    /// The jobs that this run measures.
    pub fn chosen(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.chosen)
    }

    /// Whether an axis stands in a key that gives an input its items or their truth.
    pub fn picks_data_by(&self, axis: &str) -> bool {
        let mut keys = self.spec.inputs.values().flatten();
        keys.any(|(name, value)| self.data_keys.contains(name) && placeholder::uses(value, axis))
    }

    pub fn compares_outputs(&self) -> bool {
        !self.spec.parity.is_empty() || self.spec.golden.is_some() || self.base.is_some()
    }

    /// Whether any check or golden may rest on the cells' answers.
    pub fn checks_answers(&self) -> bool {
        self.compares_outputs()
            || self.gates.iter().any(|gate| gate.metric.about() == Aspect::Answers)
    }

    /// The pairs of one kind whose cell this run measures, each with that cell's job.
    pub fn chosen_pairs<'a>(
        &'a self,
        pairs: &Pairs<'a>,
        reason: Reason,
    ) -> Vec<(&'a Job, Pairing<'a>)> {
        let mut chosen = Vec::new();
        for job in self.chosen() {
            let cell = &job.cell.label;
            for &against in pairs.against(cell, reason) {
                chosen.push((job, Pairing { cell, against, reason }));
            }
        }
        chosen
    }

    /// The label of every job, chosen or not.
    pub fn labels(&self) -> Vec<&Label> {
        self.jobs.iter().map(|job| &job.cell.label).collect()
    }
}

fn jobs(
    cells: Vec<Cell>,
    spec: &Spec,
    gates: &[Gate],
    document: &Rc<Document>,
    task: &dyn AnyTask,
    info: TaskInfo,
) -> Result<Vec<Job>, Vec<Problem>> {
    let (mut jobs, problems): (Vec<Job>, Vec<Vec<Problem>>) = cells
        .into_iter()
        .map(|cell| Job::new(cell, spec, gates, document, task))
        .partition_result();
    let mut problems = problems.concat();
    let reporters = if problems.is_empty() { Reporters::among(&jobs) } else { Reporters::ANY };
    problems.extend(gates::problems(gates, info, reporters));
    problems.extend(gates::check_choice(spec, info, reporters).err());
    if !problems.is_empty() {
        return Err(problems);
    }
    for index in 0..jobs.len() {
        match input_from(&jobs, index) {
            Ok(other) => jobs[index].input_from = other,
            Err(problem) => problems.push(problem),
        }
    }
    problems.extend(build::check_own_files(&jobs).err());
    problems.extend(terms::check_answers_held(spec, &jobs).err());
    if problems.is_empty() { Ok(jobs) } else { Err(problems) }
}

/// The index of each candidate of a parity, with that of its reference.
fn references(jobs: &[Job], spec: &Spec) -> Vec<(usize, usize)> {
    let labels = jobs.iter().map(|job| &job.cell.label).collect_vec();
    let places: HashMap<_, _> =
        labels.iter().enumerate().map(|(at, label)| (&label.id, at)).collect();
    let pairs = Pairs::among(&labels, &spec.baseline, &spec.parity);
    let of_parity = pairs.all().filter(|pair| matches!(pair.reason, Reason::Parity(_)));
    of_parity.map(|pair| (places[&pair.cell.id], places[&pair.against.id])).collect()
}

impl Job {
    fn new(
        mut cell: Cell,
        spec: &Spec,
        gates: &[Gate],
        document: &Rc<Document>,
        task: &dyn AnyTask,
    ) -> Result<Self, Vec<Problem>> {
        let keys = &cell.keys;
        let backend = backend::find(&cell.model.backend, &spec.task)
            .ok_or_else(|| vec![keys.key(&["backend"]).problem("there is no such backend")])?;
        let golden_rule = task.read_rule(&[
            (&cell.model.tolerance, keys.key(&["tolerance"])),
            (&spec.tolerance, Key::of(&["tolerance"])),
        ]);
        let base_terms = terms::of_cell(&cell, spec, gates, task);
        let rules = golden_rule.and_then(|rule| Ok((rule, base_terms?)));
        let needs = (backend.needs)(keys);
        let is_served = needs.as_ref().is_ok_and(|needs| needs.server.is_some());
        let case = task.read_case(keys, is_served);
        if let Some((case, _)) = case.as_ref().ok().filter(|_| is_served) {
            cell.run = run_of_requests(&cell, spec, &**case).map_err(|problem| vec![problem])?;
        }
        match (needs, case, rules) {
            (Ok(needs), Ok((case, sources)), Ok((golden_rule, base_terms))) => Ok(Self {
                bands: Bands::of(&[&cell.model.tolerance, &spec.tolerance]),
                tolerates_errors: spec.limit.iter().any(|limit| bounds_errors(limit, &cell.label)),
                cell,
                document: Rc::clone(document),
                backend,
                sources: sources.into_iter().chain(beside_model(&needs, &*case)).collect(),
                needs,
                case,
                golden_rule,
                base_terms,
                twin: None,
                input_from: 0,
                reference: None,
                chosen: true,
            }),
            (needs, case, rule) => {
                Err([needs.err(), case.err(), rule.err()].into_iter().flatten().collect())
            }
        }
    }

    /// The command that makes its model's files, if there is one.
    pub fn build(&self) -> Option<Vec<String>> {
        Some(self.cell.model.build.as_ref()?.iter().map(|word| word.0.clone()).collect())
    }

    /// The words of each program of the user's that it runs, as the spec has them.
    pub fn words(&self) -> Vec<String> {
        [self.needs.command.clone(), self.build().unwrap_or_default()].concat()
    }
}

fn beside_model(needs: &Needs, case: &dyn AnyCase) -> Option<Want> {
    let model = needs.wants.iter().find(|want| Some(want.name.as_str()) == needs.model)?;
    let files = case.files_beside_model();
    (!files.is_empty()).then(|| model.beside(task::BESIDE_MODEL, files))
}

/// A server's counts are of requests, and so have defaults of their own.
fn run_of_requests(cell: &Cell, spec: &Spec, case: &dyn AnyCase) -> Result<Run, Problem> {
    let Some(callers) = case.callers() else {
        return Ok(Run::new(Counts::OF_SEARCH, &spec.run, &cell.model.run));
    };
    let run = Run::new(Counts::of_requests(callers), &spec.run, &cell.model.run);
    match run.timed {
        Timed::Calls(requests) if requests < callers => {
            let message = format!("{callers} callers cannot all be at work on {requests} requests");
            let problem = cell.keys.key(&["concurrency"]).problem(message);
            Err(problem.help("raise `timed` under [run], or leave it out"))
        }
        _ => Ok(run),
    }
}

fn bounds_errors(limit: &Limit, label: &Label) -> bool {
    limit.metric == Metric::ERROR_RATE && limit.max.is_some() && label.matches(&limit.selector)
}

fn input_from(jobs: &[Job], index: usize) -> Result<usize, Problem> {
    let label = &jobs[index].cell.label;
    let Some(like) = &jobs[index].needs.like else { return Ok(index) };
    let key = Key::of(&["models", &label.model, "like"]);
    let Some(found) = jobs
        .iter()
        .position(|job| job.cell.label.model == *like && job.cell.label.same_work(label))
    else {
        let input = &label.input;
        return Err(key.problem(format!("`{like}` has no cell on the input `{input}` to share")));
    };
    if jobs[found].needs.like.is_some() {
        let problem = key.problem(format!("`{like}` has a `like` of its own"));
        return Err(problem.help("name a model that has none"));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use proptest::sample::{Index, select};

    use super::*;

    const SCRAPS: &[&str] =
        &["\"", "[", "]", "{{ x }}", "\n", "=", "é", "0", "-", "\r", "nan", ".", "\u{2028}", ""];

    proptest! {
        #![proptest_config(crate::stats::seeded(300))]

        #[test]
        fn a_damaged_spec_is_read_or_refused_with_a_place(
            place: Index,
            length in 0..4_usize,
            scrap in select(SCRAPS),
        ) {
            let mut text = include_str!("../../../specs/coral.toml").chars().collect_vec();
            let start = place.index(text.len() - length);
            text.splice(start..start + length, scrap.chars());

            if let Err(invalid) = Plan::parse(Path::new("s.toml"), text.into_iter().collect()) {
                assert!(invalid.to_string().starts_with("s.toml:"), "{invalid}");
            }
        }
    }

    #[test]
    fn a_spec_with_a_stray_mark_at_the_start_of_any_line_is_refused_at_that_line() {
        let lines = include_str!("../../../specs/coral.toml").lines().collect_vec();
        for number in lines.iter().positions(|line| line.starts_with('[')) {
            let text = format!("{}\n={}", lines[..number].join("\n"), lines[number..].join("\n"));
            let invalid = Plan::parse(Path::new("s.toml"), text).err().unwrap().to_string();

            assert!(invalid.starts_with(&format!("s.toml:{}:", number + 1)), "{invalid}");
        }
    }
}
