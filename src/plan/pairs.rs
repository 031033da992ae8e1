//! Which cells are compared with which, and why. Start at [`Pairs`].
//!
//! Rounds, shards, speed-ups, changes in quality and checks all take their pairs from here, so
//! that none of them can disagree with another about what a cell is held against.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;

use crate::spec::Parity;
use crate::value::Label;

/// For each older cell's place, that of the newer cell which is held against it.
///
/// Where no thread count has stayed, the fewest of each side pair, so that the answers are still held.
pub fn twins(older: &[&Label], newer: &[&Label]) -> HashMap<usize, usize> {
    let series = |labels: &[&Label]| {
        let places = (0..labels.len()).sorted_by_key(|&at| labels[at].threads());
        places.into_group_map_by(|&at| labels[at].id_without_threads())
    };
    let newer_series = series(newer);
    let mut twins = HashMap::new();
    for (work, before) in series(older) {
        let Some(after) = newer_series.get(&work) else { continue };
        let on_threads: HashMap<_, _> = after.iter().map(|&at| (newer[at].threads(), at)).collect();
        let same =
            before.iter().filter_map(|&at| Some((at, *on_threads.get(&older[at].threads())?)));
        let same = same.collect_vec();
        twins.extend(if same.is_empty() { vec![(before[0], after[0])] } else { same });
    }
    twins
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The other cell is this one at the revision that `--base` names.
    Revision,
    /// The cell's thread count is new, and the other did its work at that revision. Only their
    /// answers are compared.
    NewThreads,
    /// It is the baseline's, on the same work.
    Baseline,
    /// It is the same model's, on its fewest threads.
    Threads,
    /// It is the reference's in the `[[parity]]` at this place in the spec.
    Parity(usize),
}

/// A cell, and one that it is held against.
#[derive(Clone, Copy, Debug)]
pub struct Pairing<'a> {
    pub cell: &'a Label,
    pub against: &'a Label,
    pub reason: Reason,
}

/// Every comparison among some cells.
pub struct Pairs<'a> {
    all: Vec<Pairing<'a>>,
    by_cell: HashMap<(&'a str, Reason), Vec<&'a Label>>,
}

impl<'a> Pairs<'a> {
    pub fn among(labels: &[&'a Label], baseline: &str, parities: &[Parity]) -> Self {
        // A cell of the older revision is there only for its twin to be held against.
        let current = labels.iter().copied().filter(|label| !label.is_older()).collect_vec();
        let mut all = with_revision(labels);
        all.extend(with_older_threads(labels, &all));
        all.extend(with_baseline(&current, baseline));
        all.extend(with_fewest_threads(&current));
        for (index, parity) in parities.iter().enumerate() {
            all.extend(with_reference(&current, parity, index));
        }
        let by_cell = all.iter().map(|pair| ((pair.cell.id.as_str(), pair.reason), pair.against));
        Self { by_cell: by_cell.into_group_map(), all }
    }

    pub fn all(&self) -> impl Iterator<Item = Pairing<'a>> {
        self.all.iter().copied()
    }

    pub fn because(&self, reason: Reason) -> impl Iterator<Item = Pairing<'a>> {
        self.all().filter(move |pair| pair.reason == reason)
    }

    /// The pairs in which one model stands in for another: these have a speed-up and a change in quality.
    pub fn of_rivals(&self) -> impl Iterator<Item = Pairing<'a>> {
        self.because(Reason::Revision).chain(self.because(Reason::Baseline))
    }

    /// The pairs that hold a cell to its older revision's answers.
    pub fn of_revisions(&self) -> impl Iterator<Item = Pairing<'a>> {
        self.because(Reason::Revision).chain(self.because(Reason::NewThreads))
    }

    /// What one cell is held against for this reason.
    pub fn against(&self, cell: &'a Label, reason: Reason) -> &[&'a Label] {
        self.by_cell.get(&(cell.id.as_str(), reason)).map_or(&[], Vec::as_slice)
    }
}

fn with_revision<'a>(labels: &[&'a Label]) -> Vec<Pairing<'a>> {
    let by_id: HashMap<&String, &Label> = labels.iter().map(|&label| (&label.id, label)).collect();
    let pairs = labels.iter().filter_map(|&against| {
        let cell = by_id.get(against.base_of.as_ref()?)?;
        Some(Pairing { cell, against, reason: Reason::Revision })
    });
    pairs.collect()
}

fn with_older_threads<'a>(labels: &[&'a Label], twins: &[Pairing]) -> Vec<Pairing<'a>> {
    let has_twin: HashSet<&String> = twins.iter().map(|pair| &pair.cell.id).collect();
    let older = labels.iter().copied().filter(|label| label.is_older());
    let older = older.into_group_map_by(|label| label.id_without_threads());
    if older.is_empty() {
        return Vec::new();
    }
    let added = labels.iter().filter(|cell| !cell.is_older() && !has_twin.contains(&cell.id));
    let pairs = added.filter_map(|&cell| {
        let against = older.get(&cell.at_base().id_without_threads())?[0];
        Some(Pairing { cell, against, reason: Reason::NewThreads })
    });
    pairs.collect()
}

fn with_baseline<'a>(labels: &[&'a Label], baseline: &str) -> Vec<Pairing<'a>> {
    let mut of_baseline = WorkIndex::of(baseline, labels);
    let mut pairs = Vec::new();
    for &cell in labels.iter().filter(|label| label.model != baseline) {
        for against in of_baseline.partners(cell) {
            pairs.push(Pairing { cell, against, reason: Reason::Baseline });
        }
    }
    pairs
}

fn with_fewest_threads<'a>(labels: &[&'a Label]) -> Vec<Pairing<'a>> {
    let mut all_series: IndexMap<String, Vec<&Label>> = IndexMap::new();
    for &label in labels {
        all_series.entry(label.id_without_threads()).or_default().push(label);
    }
    let mut pairs = Vec::new();
    for mut series in all_series.into_values() {
        series.sort_by_key(|label| label.threads());
        for &cell in &series[1..] {
            pairs.push(Pairing { cell, against: series[0], reason: Reason::Threads });
        }
    }
    pairs
}

fn with_reference<'a>(labels: &[&'a Label], parity: &Parity, index: usize) -> Vec<Pairing<'a>> {
    let mut references = WorkIndex::of(&parity.reference, labels);
    let mut pairs = Vec::new();
    for &cell in labels.iter().filter(|label| label.model == parity.candidate) {
        let mut partners = references.partners(cell);
        if partners.is_empty() {
            // `exclude` took the reference's cell on these threads, and any other will do.
            partners.extend(references.same_work(cell).first());
        }
        for against in partners {
            pairs.push(Pairing { cell, against, reason: Reason::Parity(index) });
        }
    }
    pairs
}

/// Finds which of one model's cells do the same work as another cell, without trying each.
pub struct WorkIndex<'a> {
    by_input: HashMap<&'a str, Vec<&'a Label>>,
    /// For each other model and input that has been asked about, the cells by their values on
    /// the axes that they share with it.
    by_shared_axes: HashMap<(&'a str, &'a str), HashMap<String, Vec<&'a Label>>>,
}

impl<'a> WorkIndex<'a> {
    /// Indexes the cells of `model` among `labels`.
    pub fn of(model: &str, labels: &[&'a Label]) -> Self {
        let own = labels.iter().copied().filter(|label| label.model == model);
        let by_input = own.into_group_map_by(|label| label.input.as_str());
        Self { by_input, by_shared_axes: HashMap::new() }
    }

    /// The indexed cells for which [`Label::same_work`] holds, in their order.
    fn same_work(&mut self, label: &'a Label) -> &[&'a Label] {
        let Some(cells) = self.by_input.get(label.input.as_str()) else { return &[] };
        let index = self.by_shared_axes.entry((&label.model, &label.input)).or_insert_with(|| {
            cells.iter().copied().into_group_map_by(|cell| shared_values(cell, label))
        });
        index.get(&shared_values(label, cells[0])).map_or(&[], Vec::as_slice)
    }

    /// The indexed cells for which [`Label::pairs_with`] holds.
    pub fn partners(&mut self, label: &'a Label) -> Vec<&'a Label> {
        self.same_work(label).iter().copied().filter(|cell| cell.pairs_with(label)).collect()
    }
}

/// A cell's values on the free axes that `other` has too.
fn shared_values(label: &Label, other: &Label) -> String {
    let shared = label.free_axes().filter(|(name, _)| other.axes.contains_key(*name));
    shared.sorted_by_key(|(name, _)| *name).map(|(_, value)| value).join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::value::Axes;

    fn label(model: &str, input: &str, threads: usize) -> Label {
        Label::new(model, input, Axes::from([("threads".into(), threads.into())]), false)
    }

    fn listed(labels: &[Label], reason: Reason) -> Vec<String> {
        let parity = serde_json::from_value(json!({ "reference": "b", "candidate": "a" })).unwrap();
        let pairs = Pairs::among(&labels.iter().collect_vec(), "a", &[parity]);
        let both =
            pairs.because(reason).map(|pair| format!("{} {}", pair.cell.id, pair.against.id));
        both.map(|text| text.replace("/threads=", "")).collect()
    }

    #[test]
    fn each_reason_pairs_only_cells_that_do_the_same_work() {
        let labels =
            [label("a", "x", 2), label("a", "x", 1), label("b", "x", 1), label("b", "y", 1)];

        assert_eq!(listed(&labels, Reason::Baseline), ["b/x1 a/x1"]);
        assert_eq!(listed(&labels, Reason::Threads), ["a/x2 a/x1"]);
        assert_eq!(listed(&labels, Reason::Parity(0)), ["a/x2 b/x1", "a/x1 b/x1"]);
    }

    #[test]
    fn a_pinned_model_meets_each_of_the_baselines_thread_counts() {
        let pinned = Label { pinned: true, ..label("b", "x", 4) };
        let labels = [label("a", "x", 1), label("a", "x", 2), pinned];

        assert_eq!(listed(&labels, Reason::Baseline), ["b/x4 a/x1", "b/x4 a/x2"]);
    }

    #[test]
    fn an_older_cell_meets_its_twin_and_no_other() {
        let current = [label("a", "x", 1), label("a", "x", 2)];
        let labels = [current.clone(), current.map(|label| label.at_base())].concat();

        assert_eq!(listed(&labels, Reason::Revision), ["a/x1 a@base/x1", "a/x2 a@base/x2"]);
        assert_eq!(listed(&labels, Reason::Threads), ["a/x2 a/x1"]);
        assert!(listed(&labels, Reason::Baseline).is_empty());
        assert!(listed(&labels, Reason::NewThreads).is_empty());
    }

    #[test]
    fn a_new_thread_count_meets_an_older_cell_of_the_same_work() {
        let labels =
            [label("a", "x", 2), label("b", "x", 1).at_base(), label("a", "x", 1).at_base()];

        assert_eq!(listed(&labels, Reason::NewThreads), ["a/x2 a@base/x1"]);
    }

    #[test]
    fn cells_at_other_values_of_an_axis_are_no_pair() {
        let at = |model, size: usize| {
            let axes = Axes::from([("size".into(), size.into()), ("threads".into(), 1.into())]);
            Label::new(model, "x", axes, false)
        };

        let labels = [at("a", 1), at("a", 2), at("b", 2)];

        assert_eq!(listed(&labels, Reason::Baseline), ["b/x/size=21 a/x/size=21"]);
        assert_eq!(listed(&labels, Reason::Parity(0)), ["a/x/size=21 b/x/size=21"]);
    }
}
