//! Sorts a run's cells into candidates, and those by their work. Start at [`fields`].

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use crate::report::difference;
use crate::run::measure::CellRun;
use crate::run::prepare::Plan;
use crate::text;
use crate::value::{Axes, DoubtName, Label};

/// One model at one value of each axis.
#[derive(Clone)]
pub struct Entrant {
    pub name: String,
    pub model: String,
    /// Without those that change the work.
    pub axes: Axes,
    /// The place of its cell on each input.
    pub cells: Vec<usize>,
}

/// The candidates that do the same work.
pub struct Field {
    /// The value of each axis that changes the work.
    pub work: Axes,
    /// In the spec's order.
    pub entrants: Vec<Entrant>,
}

impl Field {
    /// A model's first candidate, which stands for it where others are held against it.
    pub fn first_of(&self, model: &str) -> Option<usize> {
        self.entrants.iter().position(|entrant| entrant.model == model)
    }
}

pub fn fields(plan: &Plan, cells: &[CellRun]) -> Vec<Field> {
    let labels = cells.iter().map(|cell| &cell.job.cell.label).collect_vec();
    let mut of_work = values_by_axis(labels.iter().copied());
    of_work.retain(|axis, _| *axis != "threads" && changes_work(axis, plan, cells));
    let fields = combinations(&of_work).into_iter().map(|work| {
        let members = labels.iter().positions(|label| fits(label, &work)).collect_vec();
        let entrants = plan.spec.models.keys().flat_map(|model| {
            let own = members.iter().copied().filter(|&at| labels[at].model == *model);
            entrants(model, &own.collect_vec(), &labels, &work)
        });
        Field { entrants: entrants.collect(), work }
    });
    fields.filter(|field| !field.entrants.is_empty()).collect()
}

/// Whether it picks the data, or two cells that differ only along it were given unlike work.
fn changes_work(axis: &str, plan: &Plan, cells: &[CellRun]) -> bool {
    if plan.picks_data_by(axis) {
        return true;
    }
    if plan.spec.accept.contains(&DoubtName::UnlikeWork) {
        return false;
    }
    let works = cells.iter().filter_map(|cell| {
        Some((cell.job.cell.label.id_without(axis), &cell.ready.as_ref()?.input.work))
    });
    let along_it = works.into_group_map().into_values();
    along_it
        .into_iter()
        .any(|all| all.iter().any(|own| !difference::of_facts(all[0], own).is_empty()))
}

fn entrants(model: &str, members: &[usize], labels: &[&Label], work: &Axes) -> Vec<Entrant> {
    let mut values = values_by_axis(members.iter().map(|&at| labels[at]));
    values.retain(|axis, _| !work.contains_key(*axis));
    let has_thread_counts = !labels.iter().map(|label| label.threads()).all_equal();
    let entrants = combinations(&values).into_iter().filter_map(|axes| {
        let cells = members.iter().copied().filter(|&at| fits(labels[at], &axes)).collect_vec();
        // `exclude` may have taken every cell that has one of these values.
        let is_run = |axis: &String| cells.iter().any(|&at| labels[at].axes.contains_key(axis));
        let shown =
            text::axes(axes.iter().filter(|(axis, _)| has_thread_counts || *axis != "threads"));
        let name = if shown.is_empty() { model.into() } else { format!("{model} at {shown}") };
        let exists = !cells.is_empty() && axes.keys().all(is_run);
        exists.then(|| Entrant { name, model: model.into(), axes, cells })
    });
    entrants.collect()
}

fn fits(label: &Label, axes: &Axes) -> bool {
    axes.iter().all(|(axis, value)| label.axes.get(axis).is_none_or(|own| own == value))
}

fn values_by_axis<'a>(
    labels: impl Iterator<Item = &'a Label>,
) -> IndexMap<&'a str, Vec<&'a Value>> {
    let mut values: IndexMap<&str, Vec<&Value>> = IndexMap::new();
    for (axis, value) in labels.flat_map(|label| &label.axes).unique() {
        values.entry(axis).or_default().push(value);
    }
    values
}

/// With no axis there is one, which is empty.
fn combinations(values: &IndexMap<&str, Vec<&Value>>) -> Vec<Axes> {
    let of_axes =
        values.iter().map(|(&axis, all)| all.iter().map(move |&own| (axis.into(), own.clone())));
    of_axes.multi_cartesian_product().map(Axes::from_iter).collect()
}
