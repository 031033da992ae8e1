//! Which of a plan's chosen cells belong together: in one round, and in one shard.
//!
//! A cell is named here by its place among the chosen ones.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Job, Plan};
use crate::plan::{Pairing, Pairs, Reason, WorkIndex, linked_groups};
use crate::value::Label;

type Link = (usize, usize);

impl Plan {
    /// The cells that are measured in the same rounds, because their speeds are compared.
    pub fn groups(&self) -> Vec<Vec<usize>> {
        let cells = Chosen::of(self);
        let in_turns = cells.pairs.all().filter(|pair| cells.takes_turns(pair));
        linked_groups(cells.jobs.len(), in_turns.map(|pair| cells.link(&pair)))
    }

    /// The pairs of cells that no shard may part.
    pub(super) fn shard_links(&self) -> Vec<Link> {
        let cells = Chosen::of(self);
        let kept =
            cells.pairs.all().filter(|pair| cells.takes_turns(pair) || cells.needs_outputs(pair));
        kept.map(|pair| cells.link(&pair)).chain(cells.optional()).collect()
    }
}

struct Chosen<'a> {
    jobs: Vec<&'a Job>,
    labels: Vec<&'a Label>,
    places: HashMap<&'a str, usize>,
    pairs: Pairs<'a>,
}

impl<'a> Chosen<'a> {
    fn of(plan: &'a Plan) -> Self {
        let jobs = plan.chosen().collect_vec();
        let labels = jobs.iter().map(|job| &job.cell.label).collect_vec();
        let places = labels.iter().enumerate().map(|(at, label)| (label.id.as_str(), at)).collect();
        let pairs = Pairs::among(&labels, &plan.spec.baseline, &plan.spec.parity);
        Self { jobs, labels, places, pairs }
    }

    fn place(&self, label: &Label) -> usize {
        self.places[label.id.as_str()]
    }

    fn link(&self, pair: &Pairing) -> Link {
        (self.place(pair.cell), self.place(pair.against))
    }

    fn takes_turns(&self, pair: &Pairing) -> bool {
        let (one, other) = self.link(pair);
        [one, other].iter().all(|&at| self.jobs[at].cell.run.takes_turns())
    }

    /// Whether comparing them takes more than their reports hold.
    fn needs_outputs(&self, pair: &Pairing) -> bool {
        match pair.reason {
            Reason::Parity(_) | Reason::Revision | Reason::NewThreads => true,
            Reason::Baseline => self.jobs[self.place(pair.cell)].case.has_truth(),
            Reason::Threads => false,
        }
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
