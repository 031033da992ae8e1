//! Which of a plan's chosen cells belong together: in one round, and in one shard.
//!
//! A cell is named here by its place among the chosen ones.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Job, Plan};
use crate::check::parity;
use crate::plan::linked_groups;
use crate::spec::Schedule;
use crate::value::{Label, WorkIndex};

type Link = (usize, usize);

impl Plan {
    /// The cells that are measured in the same rounds, because their speeds are compared.
    pub fn groups(&self) -> Vec<Vec<usize>> {
        let cells = Chosen::of(self);
        linked_groups(cells.jobs.len(), cells.in_turns())
    }

    /// The pairs of cells that no shard may part.
    pub(super) fn shard_links(&self) -> Vec<Link> {
        let cells = Chosen::of(self);
        let links = [cells.in_turns(), cells.with_parity(), cells.with_base(), cells.optional()];
        let mut scored = cells.with_baseline();
        scored.retain(|&(at, _)| cells.jobs[at].case.has_truth());
        [links.concat(), scored].concat()
    }
}

struct Chosen<'a> {
    plan: &'a Plan,
    jobs: Vec<&'a Job>,
    labels: Vec<&'a Label>,
    places: HashMap<&'a str, usize>,
}

impl<'a> Chosen<'a> {
    fn of(plan: &'a Plan) -> Self {
        let jobs = plan.chosen().collect_vec();
        let labels = jobs.iter().map(|job| &job.cell.label).collect_vec();
        let places = labels.iter().enumerate().map(|(at, label)| (label.id.as_str(), at)).collect();
        Self { plan, jobs, labels, places }
    }

    fn place(&self, label: &Label) -> usize {
        self.places[label.id.as_str()]
    }

    fn in_turns(&self) -> Vec<Link> {
        let mut links =
            [self.with_baseline(), self.across_threads(), self.with_parity(), self.with_base()]
                .concat();
        links.retain(|&(one, other)| {
            [one, other].iter().all(|&at| self.jobs[at].cell.run.schedule == Schedule::Turns)
        });
        links
    }

    /// The cells of the working tree, each with its place.
    fn current(&self) -> impl Iterator<Item = (usize, &'a Label)> {
        self.labels.iter().copied().enumerate().filter(|(_, label)| label.base_of.is_none())
    }

    fn with_baseline(&self) -> Vec<Link> {
        let mut bases = WorkIndex::of(&self.plan.spec.baseline, &self.labels);
        let mut links = Vec::new();
        for (at, label) in self.current() {
            links.extend(bases.partners(label).into_iter().map(|base| (at, self.place(base))));
        }
        links
    }

    fn across_threads(&self) -> Vec<Link> {
        let mut firsts = HashMap::new();
        let links = self
            .current()
            .map(|(at, label)| (at, *firsts.entry(label.id_without_threads()).or_insert(at)));
        links.collect()
    }

    fn with_parity(&self) -> Vec<Link> {
        let parities = self.plan.spec.parity.iter();
        let pairs = parities.flat_map(|parity| parity::pairs(parity, &self.labels));
        pairs.map(|[one, other]| (self.place(one), self.place(other))).collect()
    }

    fn with_base(&self) -> Vec<Link> {
        let links = self
            .labels
            .iter()
            .enumerate()
            .filter_map(|(at, label)| Some((at, *self.places.get(label.base_of.as_deref()?)?)));
        links.collect()
    }

    /// Alone in a shard, a skipped model would make it a run in which no cell ran.
    fn optional(&self) -> Vec<Link> {
        let required = self.jobs.iter().filter(|job| !job.cell.model.optional);
        let models = required.map(|job| job.cell.label.model.as_str()).unique();
        let mut indexes = models.map(|model| WorkIndex::of(model, &self.labels)).collect_vec();
        let mut links = Vec::new();
        for at in self.jobs.iter().positions(|job| job.cell.model.optional) {
            let partner = indexes
                .iter_mut()
                .find_map(|index| index.partners(self.labels[at]).into_iter().next());
            links.extend(partner.map(|partner| (at, self.place(partner))));
        }
        links
    }
}
