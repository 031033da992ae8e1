//! A spec, validated down to each backend's keys. Start at [`Plan`]. Opens only the spec.

use std::collections::HashMap;
use std::path::Path;

use crate::backend::{self, Backend, Needs};
use crate::check::{limit, parity};
use crate::plan::{self, Cell, Shard};
use crate::spec::{Document, Invalid, Key, Limit, Override, Problem, Spec, Want};
use crate::value::Label;
use crate::{machine, task};

pub struct Plan {
    pub spec: Spec,
    pub document: Document,
    /// Every cell of the spec, chosen or not.
    pub jobs: Vec<Job>,
    pub shard: Option<Shard>,
}

pub struct Job {
    pub cell: Cell,
    pub backend: &'static Backend,
    pub needs: Needs,
    /// The files that the task needs.
    pub sources: Vec<Want>,
    /// The job whose input this one gets: itself, unless its model has `like`.
    pub donor: usize,
    /// Whether this run measures it.
    pub chosen: bool,
}

impl Plan {
    pub fn load(path: &Path, overrides: &[Override]) -> Result<Self, Invalid> {
        let (spec, document) = Spec::load(path, overrides)?;
        Self::new(spec, document)
    }

    /// For a spec that is not on disk, but reads as if it were at `path`.
    pub fn parse(path: &Path, text: String) -> Result<Self, Invalid> {
        let document = Document::parse(path, text)?;
        Self::new(Spec::from_document(&document)?, document)
    }

    fn new(spec: Spec, document: Document) -> Result<Self, Invalid> {
        let cells = plan::cells(&spec, &document, machine::usable_cores())
            .map_err(|problems| document.invalid(problems))?;
        let (mut jobs, mut problems) = (Vec::new(), Vec::new());
        for cell in cells {
            let backend = backend::find(&cell.model.backend, spec.task);
            let backend = backend
                .ok_or_else(|| cell.keys.key(&["backend"]).problem("there is no such backend"));
            let needs = backend.and_then(|backend| Ok((backend, (backend.needs)(&cell.keys)?)));
            match (needs, task::get(spec.task).wants(&cell.keys)) {
                (Ok((backend, needs)), Ok(sources)) => jobs.push(Job {
                    cell,
                    backend,
                    needs,
                    sources,
                    donor: jobs.len(),
                    chosen: true,
                }),
                (needs, sources) => problems.extend(needs.err().into_iter().chain(sources.err())),
            }
        }
        problems.extend(unknown_metrics(&spec));
        if problems.is_empty() {
            for index in 0..jobs.len() {
                match donor(&jobs, index) {
                    Ok(donor) => jobs[index].donor = donor,
                    Err(problem) => problems.push(problem),
                }
            }
        }
        if problems.is_empty() {
            Ok(Self { spec, document, jobs, shard: None })
        } else {
            Err(document.invalid(problems))
        }
    }

    /// Keeps only the cells that one of the patterns picks.
    pub fn choose(&mut self, patterns: &[String]) -> Result<(), Invalid> {
        for job in self.jobs.iter_mut().filter(|_| !patterns.is_empty()) {
            job.chosen = false;
            for pattern in patterns {
                job.chosen |= plan::picks(pattern, &job.cell.label)
                    .map_err(|cause| Invalid::new(format!("--only {pattern}: {cause}")))?;
            }
        }
        Ok(())
    }

    /// Keeps only the shard's part of the chosen cells.
    pub fn split(&mut self, shard: Shard) {
        let labels: Vec<&Label> = self.chosen().map(|job| &job.cell.label).collect();
        let places: HashMap<&str, usize> =
            labels.iter().enumerate().map(|(at, label)| (label.id.as_str(), at)).collect();
        let compared = self.spec.parity.iter().flat_map(|parity| parity::pairs(parity, &labels));
        // Alone in a shard, a skipped model would make it a run in which no cell ran.
        let optional = self.chosen().filter(|job| job.cell.model.optional).filter_map(|job| {
            let needed = self.chosen().find(|other| {
                !other.cell.model.optional && other.cell.label.pairs_with(&job.cell.label)
            })?;
            Some((&job.cell.label, &needed.cell.label))
        });
        let links = compared
            .chain(optional)
            .map(|(one, other)| (places[one.id.as_str()], places[other.id.as_str()]));
        let picks = shard.picks(labels.len(), links);
        self.jobs
            .iter_mut()
            .filter(|job| job.chosen)
            .zip(picks)
            .for_each(|(job, picked)| job.chosen = picked);
        self.shard = Some(shard);
    }

    pub fn chosen(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.chosen)
    }
}

fn donor(jobs: &[Job], index: usize) -> Result<usize, Problem> {
    let Job { cell, needs, .. } = &jobs[index];
    let Some(like) = &needs.like else { return Ok(index) };
    let key = Key::of(&["models", &cell.label.model, "like"]);
    let mut donors = jobs
        .iter()
        .enumerate()
        .filter(|(_, job)| job.cell.label.model == *like && job.cell.label.same_work(&cell.label));
    match donors.next() {
        Some((_, donor)) if donor.needs.like.is_some() => Err(key
            .problem(format!("`{like}` has a `like` of its own"))
            .help("name a model that has none")),
        Some((found, _)) => Ok(found),
        None => Err(key
            .problem(format!("`{like}` has no cell on the input `{}` to share", cell.label.input))),
    }
}

/// A worker may report figures of its own, so with one in the spec only a near miss is a typo.
fn unknown_metrics(spec: &Spec) -> Vec<Problem> {
    let common = ["speedup", "load_ms", "peak_rss_bytes", "peak_device_bytes"];
    let known = [task::get(spec.task).metrics(), &common, &limit::LATENCY_FIGURES].concat();
    let has_worker = spec.models.values().any(|model| model.contains_key("command"));
    let is_unknown = |name: &str| {
        !known.contains(&name)
            && limit::latency_figure(name).is_none()
            && (!has_worker
                || known
                    .iter()
                    .any(|other| other.len() > 5 && strsim::damerau_levenshtein(name, other) < 2))
    };
    let unknown = spec.limit.iter().enumerate().filter(|(_, limit)| is_unknown(&limit.metric));
    let problem = |(index, Limit { metric, .. }): (usize, &Limit)| {
        let key = Key::of(&["limit", &index.to_string(), "metric"]);
        key.problem(format!("the task `{}` has no metric `{metric}`", spec.task))
            .suggest(metric, known.iter().copied())
    };
    unknown.map(problem).collect()
}
