//! A spec, parsed down to each task's and backend's keys. Start at [`Plan`].
//!
//! This opens only the spec.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use itertools::Itertools;

use super::base::Checkout;
use super::redact;
use crate::backend::{self, Backend, Needs};
use crate::check::{Rule, limit, parity};
use crate::plan::{self, Cell, Expansion, PathNames, Shard};
use crate::quality::CHANGE_SUFFIX;
use crate::spec::{
    Bands, Counts, Document, Invalid, Key, Limit, Override, Problem, Run, Spec, Timed, Want,
};
use crate::task::{self, AnyCase, AnyTask};
use crate::value::{Label, Metric};
use crate::{machine, schema};

pub struct Plan {
    pub spec: Spec,
    pub document: Rc<Document>,
    pub task: &'static dyn AnyTask,
    /// Every cell of the spec, chosen or not.
    pub jobs: Vec<Job>,
    /// The rule of each `[[parity]]`, in their order.
    pub parity_rules: Vec<Rc<dyn Rule>>,
    pub shard: Option<Shard>,
    /// The older revision, under `--base`.
    pub base: Option<Checkout>,
    /// The absolute paths that the spec holds, and what reports call them.
    pub paths: PathNames,
    /// Patterns and selectors that have picked nothing.
    pub(super) idle_patterns: Vec<String>,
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

    fn new(document: Document) -> Result<Self, Invalid> {
        let document = Rc::new(document);
        let mut spec = Spec::from_document(&document, &schema::SPEC)?;
        let task = task::find(&spec.task).expect("the schema allows only the tasks that exist");
        let Expansion { mut cells, idle_excludes } =
            plan::cells(&spec, &document, task.info().default_counts, machine::usable_cores())
                .map_err(|problems| document.invalid(problems))?;
        let labels = cells.iter().map(|cell| &cell.label);
        Spec::check_filled(&document, labels, &schema::SPEC)?;
        let idle_patterns =
            idle_excludes.iter().map(|at| format!("`matrix.exclude.{at}`")).collect();
        // A path or a secret on an axis would otherwise be in every id, and so in reports and goldens.
        let secrets = redact::secrets_on_axes(&spec.matrix, &document.root);
        let paths = PathNames::of(&document.root, secrets);
        for cell in &mut cells {
            cell.label = paths.in_label(&cell.label);
        }
        for value in spec.limit.iter_mut().flat_map(|limit| limit.selector.values_mut()) {
            paths.in_value(value);
        }
        let jobs =
            jobs(cells, &spec, &document, task).map_err(|problems| document.invalid(problems))?;
        let parity_rules =
            (0..spec.parity.len()).map(|index| task.read_rule(&spec.parity_tolerances(index)));
        let parity_rules =
            parity_rules.try_collect().map_err(|problem| document.invalid([problem]))?;
        let plan = Self {
            spec,
            document,
            task,
            jobs,
            parity_rules,
            shard: None,
            base: None,
            paths,
            idle_patterns,
        };
        redact::announce(&plan);
        Ok(plan)
    }

    /// Keeps only the cells that one of the patterns picks.
    pub fn choose(&mut self, patterns: &[String]) -> Result<(), Invalid> {
        for job in &mut self.jobs {
            job.chosen = patterns.is_empty();
        }
        for pattern in patterns {
            let mut has_picked = false;
            for job in &mut self.jobs {
                let picks = plan::picks(pattern, &job.cell.label)
                    .map_err(|cause| Invalid::new(format!("--only {pattern}: {cause}")))?;
                job.chosen |= picks;
                has_picked |= picks;
            }
            if !has_picked {
                self.idle_patterns.push(format!("--only {pattern}"));
            }
        }
        Ok(())
    }

    /// Keeps only the shard's part of the chosen cells.
    pub fn split(&mut self, shard: Shard) {
        let picks = shard.picks(self.chosen().count(), self.shard_links());
        for (job, is_picked) in self.jobs.iter_mut().filter(|job| job.chosen).zip(picks) {
            job.chosen = is_picked;
        }
        self.shard = Some(shard);
    }

    /// The jobs that this run measures.
    pub fn chosen(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.chosen)
    }

    /// The label of every job, chosen or not.
    pub fn labels(&self) -> Vec<&Label> {
        self.jobs.iter().map(|job| &job.cell.label).collect()
    }
}

fn jobs(
    cells: Vec<Cell>,
    spec: &Spec,
    document: &Rc<Document>,
    task: &dyn AnyTask,
) -> Result<Vec<Job>, Vec<Problem>> {
    let (mut jobs, problems): (Vec<Job>, Vec<Vec<Problem>>) =
        cells.into_iter().map(|cell| Job::new(cell, spec, document, task)).partition_result();
    let mut problems = problems.concat();
    let has_truth = !problems.is_empty() || jobs.iter().any(|job| job.case.has_truth());
    let has_server = !problems.is_empty() || jobs.iter().any(|job| job.needs.server.is_some());
    let has_worker = !problems.is_empty() || jobs.iter().any(|job| !job.needs.command.is_empty());
    problems.extend(unknown_metrics(spec, task, Reporters { has_truth, has_server, has_worker }));
    if !problems.is_empty() {
        return Err(problems);
    }
    for index in 0..jobs.len() {
        match input_from(&jobs, index) {
            Ok(other) => jobs[index].input_from = other,
            Err(problem) => problems.push(problem),
        }
    }
    for (candidate, reference) in references(&jobs, spec) {
        jobs[candidate].reference.get_or_insert(reference);
    }
    if problems.is_empty() { Ok(jobs) } else { Err(problems) }
}

/// The index of each candidate of a parity, with that of its reference.
fn references(jobs: &[Job], spec: &Spec) -> Vec<(usize, usize)> {
    let labels = jobs.iter().map(|job| &job.cell.label).collect_vec();
    let places: HashMap<_, _> =
        labels.iter().enumerate().map(|(at, label)| (&label.id, at)).collect();
    let pairs = spec.parity.iter().flat_map(|parity| parity::pairs(parity, &labels));
    pairs.map(|[reference, candidate]| (places[&candidate.id], places[&reference.id])).collect()
}

impl Job {
    fn new(
        mut cell: Cell,
        spec: &Spec,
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
        let needs = (backend.needs)(keys);
        let is_served = needs.as_ref().is_ok_and(|needs| needs.server.is_some());
        let case = task.read_case(keys, is_served);
        if let Some((case, _)) = case.as_ref().ok().filter(|_| is_served) {
            cell.run =
                run_of_requests(&cell, spec, case.callers()).map_err(|problem| vec![problem])?;
        }
        match (needs, case, golden_rule) {
            (Ok(needs), Ok((case, sources)), Ok(golden_rule)) => Ok(Self {
                bands: Bands::of(&[&cell.model.tolerance, &spec.tolerance]),
                tolerates_errors: spec.limit.iter().any(|limit| bounds_errors(limit, &cell.label)),
                cell,
                document: Rc::clone(document),
                backend,
                needs,
                case,
                sources,
                golden_rule,
                input_from: 0,
                reference: None,
                chosen: true,
            }),
            (needs, case, rule) => {
                Err([needs.err(), case.err(), rule.err()].into_iter().flatten().collect())
            }
        }
    }
}

/// A server's counts are of requests, and so have defaults of their own.
fn run_of_requests(cell: &Cell, spec: &Spec, callers: usize) -> Result<Run, Problem> {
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

/// What a spec has that brings metrics of its own.
struct Reporters {
    has_truth: bool,
    has_server: bool,
    has_worker: bool,
}

/// A worker may report figures of its own, so with one in the spec only a near miss is a typo.
fn unknown_metrics(spec: &Spec, task: &dyn AnyTask, reporters: Reporters) -> Vec<Problem> {
    let Reporters { has_truth, has_server, has_worker } = reporters;
    let info = task.info();
    let mut known = vec![info.throughput.name];
    known.extend(info.other_metrics.iter().map(|metric| metric.name));
    known.push(limit::SPEEDUP);
    known.extend(Metric::COMMON.map(|metric| metric.name));
    known.extend(limit::LATENCY_FIGURES);
    let qualities = info.quality_metrics.iter().map(|metric| metric.name);
    let qualities = qualities.flat_map(|name| [name.into(), format!("{name}{CHANGE_SUFFIX}")]);
    let qualities: Vec<String> = qualities.collect();
    if has_truth {
        known.extend(qualities.iter().map(String::as_str));
    }
    if has_server {
        known.extend(info.served_metrics.iter().map(|metric| metric.name));
    }
    let mut problems = Vec::new();
    for (index, name) in spec.limit.iter().map(|limit| limit.metric.as_str()).enumerate() {
        let is_known = known.contains(&name) || limit::latency_figure(name).is_some();
        let is_near_miss = known
            .iter()
            .any(|other| other.len() > 5 && strsim::damerau_levenshtein(name, other) < 2);
        if !is_known && (is_near_miss || !has_worker) {
            let key = Key::of(&["limit", &index.to_string(), "metric"]);
            if qualities.iter().any(|quality| quality == name) {
                let problem = key.problem(format!("no input is scored, so there is no `{name}`"));
                problems
                    .push(problem.help("give an input a `truth`, or for perplexity a `corpus`"));
                continue;
            }
            let problem = key.problem(format!("the task `{}` has no metric `{name}`", spec.task));
            problems.push(problem.suggest(name, known.iter().copied()));
        }
    }
    problems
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
