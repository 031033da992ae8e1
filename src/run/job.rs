//! A spec, validated down to each backend's keys. Start at [`Plan`]. Opens only the spec.

use std::path::Path;

use crate::backend::{self, Backend, Needs};
use crate::plan::{self, Cell};
use crate::spec::{Document, Invalid, Key, Override, Problem, Spec, Want};
use crate::{machine, task};

pub struct Plan {
    pub spec: Spec,
    pub document: Document,
    /// Every cell of the spec, chosen or not.
    pub jobs: Vec<Job>,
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
        if problems.is_empty() {
            for index in 0..jobs.len() {
                match donor(&jobs, index) {
                    Ok(donor) => jobs[index].donor = donor,
                    Err(problem) => problems.push(problem),
                }
            }
        }
        if problems.is_empty() {
            Ok(Self { spec, document, jobs })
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
