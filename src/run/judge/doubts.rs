//! Gathers the doubts of each cell, and finds those of each pair. Start at [`raise`].

use indexmap::IndexMap;
use itertools::Itertools;

use crate::check::Evidence;
use crate::plan::Reason;
use crate::report::{Cell, MeasuredCell, RaisedDoubt, difference};
use crate::stats;
use crate::text::short;
use crate::value::{Aspect, Doubt, DoubtName, Label};

/// Each doubt once, with its cells, in an order that does not depend on how the run was split.
pub fn raise(evidence: &Evidence, accepted: &[DoubtName], is_timed: bool) -> Vec<RaisedDoubt> {
    let for_speed = evidence.pairs.of_rivals().chain(evidence.pairs.because(Reason::Threads));
    raise_among(evidence, for_speed.map(|pair| [pair.cell, pair.against]), accepted, is_timed)
}

/// The same, where the speeds that are compared are those of these `pairs`.
pub fn raise_among<'a>(
    evidence: &Evidence,
    pairs: impl Iterator<Item = [&'a Label; 2]>,
    accepted: &[DoubtName],
    is_timed: bool,
) -> Vec<RaisedDoubt> {
    let mut seen: IndexMap<(Doubt, Option<String>), Vec<String>> = IndexMap::new();
    for cell in evidence.chosen().filter_map(Cell::measured) {
        let own = cell.doubts().unique().sorted_by_key(|doubt| (doubt.name, &doubt.message));
        for doubt in own {
            seen.entry((doubt.clone(), None)).or_default().push(cell.label.id.clone());
        }
    }
    for [cell, against] in pairs.filter(|[cell, against]| cell != against) {
        let Ok([own, other]) = evidence.both_measured(cell, against) else { continue };
        let finders = [unlike_work, unlike_threads, unlike_answers, unlike_machines, open_capacity];
        for doubt in finders.iter().filter_map(|find| find(own, other)) {
            seen.entry((doubt, Some(against.id.clone()))).or_default().push(cell.id.clone());
        }
    }
    // Such a run states no speed, and checks none.
    seen.retain(|(doubt, _), _| is_timed || doubt.name.aspects() != [Aspect::Speed]);
    let raised = seen.into_iter().map(|((Doubt { name, message }, against), cells)| RaisedDoubt {
        name,
        about: name.aspects()[0],
        cells,
        against,
        message,
        accepted: accepted.contains(&name),
    });
    raised.collect()
}

/// A few processes may show a trend by chance, so more rounds can end such a doubt.
pub fn is_trend(name: DoubtName) -> bool {
    matches!(name, DoubtName::SpeedingUp | DoubtName::SlowingDown)
}

fn unlike_work(cell: &MeasuredCell, against: &MeasuredCell) -> Option<Doubt> {
    let differences = difference::of_work(against, cell);
    if differences.is_empty() {
        return None;
    }
    Some(DoubtName::UnlikeWork.because(format!(
        "it was given other work than {} ({}), so the speed-up is not the model's alone",
        against.label.id,
        differences.join("; ")
    )))
}

/// More threads could hide that a revision is slower. Rival models may differ in them by design.
fn unlike_threads(cell: &MeasuredCell, against: &MeasuredCell) -> Option<Doubt> {
    (against.label.is_older() && against.label.threads() != cell.label.threads()).then(|| {
        DoubtName::UnlikeWork.because(format!(
            "it ran on other threads than {}, so the speed-up is not the revision's alone; \
             keep one of the older thread counts, or accept this to compare them as they are",
            against.label.id
        ))
    })
}

/// Servers are compared by their tokens a second, which hidden or miscounted tokens would raise.
fn unlike_answers(cell: &MeasuredCell, against: &MeasuredCell) -> Option<Doubt> {
    const WIDEST_RATIO: f64 = 1.25;
    const STANDARD_ERRORS: f64 = 3.0;
    let length = |cell: &MeasuredCell| {
        let counts =
            cell.traffic().flat_map(|own| &own.new_tokens).map(|&n| n as f64).collect_vec();
        let mean = (counts.len() > 1).then(|| stats::mean(&counts))?;
        let squares: f64 = counts.iter().map(|count| (count - mean).powi(2)).sum();
        Some((mean, squares / (counts.len() * (counts.len() - 1)) as f64))
    };
    let ((own, own_variance), (other, other_variance)) = (length(cell)?, length(against)?);
    let is_clear = (own - other).abs() > STANDARD_ERRORS * (own_variance + other_variance).sqrt();
    (is_clear && own.max(other) > WIDEST_RATIO * own.min(other)).then(|| {
        DoubtName::UnlikeWork.because(format!(
            "its answers had {} tokens on average, and those of {} had {}, \
             so more tokens a second need not be a shorter wait",
            short(own),
            against.label.id,
            short(other)
        ))
    })
}

fn open_capacity(cell: &MeasuredCell, against: &MeasuredCell) -> Option<Doubt> {
    (cell.has_held_the_top() || against.has_held_the_top()).then(|| {
        DoubtName::OpenCapacity.because(format!(
            "it or {} held the highest load of its `search`, so the ratio of their capacities \
             is not known; raise that load",
            against.label.id
        ))
    })
}

fn unlike_machines(cell: &MeasuredCell, against: &MeasuredCell) -> Option<Doubt> {
    cell.ran_unlike(against).then(|| {
        DoubtName::UnlikeMachines.because(format!(
            "it and {} ran on unlike machines, so the speed-up may be the machines'",
            against.label.id
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::examples;
    use serde_json::json;

    fn raised(cells: [MeasuredCell; 2], is_timed: bool) -> Vec<RaisedDoubt> {
        let cells = examples::report(cells).cells;
        let labels = cells.iter().map(Cell::label).collect();
        let evidence = Evidence::new(labels, &cells, "a", &[], &|_, _| Vec::new());
        raise(&evidence, &[DoubtName::Guessing], is_timed)
    }

    #[test]
    fn cells_share_a_doubt_and_a_run_that_is_not_timed_has_none_about_speed() {
        let cells = ["a", "b"].map(|model| {
            let doubts =
                [DoubtName::Guessing, DoubtName::SlowEngine].map(|name| name.because("so"));
            MeasuredCell {
                notices: doubts.map(Into::into).into(),
                ..examples::measured(model, &[1.0])
            }
        });
        let brief = |doubt: &RaisedDoubt| (doubt.name, doubt.cells.len(), doubt.accepted);

        assert_eq!(
            raised(cells.clone(), true).iter().map(brief).collect_vec(),
            [(DoubtName::SlowEngine, 2, false), (DoubtName::Guessing, 2, true)]
        );
        assert_eq!(raised(cells, false).len(), 1);
    }

    #[test]
    fn unlike_work_is_a_doubt_about_the_pair_and_names_what_differs() {
        let cells = [("a", "[1, 400]"), ("b", "[1, 100]")].map(|(model, shape)| {
            let work = [("the shape".into(), shape.into()), (model.into(), "its own".into())];
            MeasuredCell { work: work.into(), ..examples::measured(model, &[1.0]) }
        });
        let [doubt] = &raised(cells, true)[..] else { panic!("expected one doubt") };

        assert_eq!(doubt.cells, ["b/x/threads=1"]);
        assert_eq!(doubt.against.as_deref(), Some("a/x/threads=1"));
        assert!(doubt.message.contains("(the shape is [1, 100], against [1, 400])"));
    }

    fn answering(new_tokens: &[usize]) -> MeasuredCell {
        examples::served(json!({ "new_tokens": new_tokens }))
    }

    #[test]
    fn answers_are_unlike_if_they_are_a_quarter_longer_and_three_standard_errors_apart() {
        // The standard errors of the last two pairs are 6 and 8, and so that of their difference 10.
        for (own, other, is_unlike) in [
            (&[125, 125][..], &[100, 100][..], false),
            (&[126, 126], &[100, 100], true),
            (&[126], &[100, 100], false),
            (&[74, 74, 92], &[42, 42, 66], false),
            (&[75, 75, 93], &[42, 42, 66], true),
        ] {
            let doubt = unlike_answers(&answering(own), &answering(other));
            assert_eq!(doubt.is_some(), is_unlike, "{own:?}");
        }
    }

    #[test]
    fn a_capacity_is_open_if_either_side_held_the_top_of_its_search() {
        let [open, closed] = [None, Some(9)]
            .map(|missed| examples::served(json!({ "search": { "held": 8, "missed": missed } })));

        let doubted = [[&open, &closed], [&closed, &open], [&closed, &closed]]
            .map(|[cell, against]| open_capacity(cell, against).is_some());

        assert_eq!(doubted, [true, true, false]);
    }
}
