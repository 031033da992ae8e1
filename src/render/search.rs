//! What a report with `[choose]` opens with. Start at [`headline`] and [`table`].

use bytesize::ByteSize;
use itertools::Itertools;

use super::decision::{change_text, decimals};
use crate::report::decision::doubts_on;
use crate::report::search::{Candidate, Choice, Outcome, Search};
use crate::report::warnings::name_some;
use crate::report::{CheckKind, Report, Status};
use crate::table::cells::doubted;
use crate::table::{Builder, Role, Table};
use crate::text::{self, clipped};
use crate::value::{Aspect, DoubtName};

/// A sentence or two for each search, after any trouble that they do not tell of.
pub fn headline(report: &Report) -> String {
    let worst = report.checks.iter().map(|check| check.finding.verdict).max();
    let of_choices = report.checks.iter().filter(|check| check.kind == CheckKind::Choice);
    let is_told = !report.searches.is_empty()
        && !report.is_interrupted()
        && report.cells.iter().all(|cell| cell.status() != Status::Failed)
        && of_choices.map(|check| check.finding.verdict).max() == worst;
    let trouble = super::headline::trouble(report).filter(|_| !is_told);
    trouble.into_iter().chain(report.searches.iter().map(describe)).join(" ")
}

fn describe(search: &Search) -> String {
    let place = match text::axes(&search.work) {
        work if work.is_empty() => work,
        work => format!("At {work}: "),
    };
    let nearest = search.nearest.as_ref().map(|own| (&own.name, first_line(&own.reason)));
    let Some((choice, candidate)) = chosen(search) else {
        let nearest = nearest.map(|(name, reason)| format!(" The nearest is {name}: {reason}."));
        return format!("{place}No candidate qualifies.{}", nearest.unwrap_or_default());
    };
    let name = &candidate.name;
    let ends = choice.ci95.map(|[low, high]| {
        format!(" (95 % interval {} to {})", figure(search, low), figure(search, high))
    });
    let joining = choice.of_inputs.as_ref().map(|way| format!(", as the {way} over its inputs"));
    let figures = format!(
        "its {} is {}{}{}",
        search.metric,
        figure(search, choice.value),
        ends.unwrap_or_default(),
        joining.unwrap_or_default()
    );
    let mut sentences = vec![match &candidate.reason {
        Some(reason) => {
            format!("{place}{name} seems best, but is not confirmed: {}.", first_line(reason))
        }
        None if *name == search.baseline => format!("{place}Keep {name}, the baseline: {figures}."),
        None => format!("{place}Choose {name}: confirmed on fresh measurements, {figures}."),
    }];
    if !choice.answers_checked && *name != search.baseline {
        sentences
            .push("Nothing checked its answers: add a parity, or a limit on a quality.".into());
    }
    if !choice.ties.is_empty() {
        sentences.push(format!("It cannot be told from {}.", name_some(&choice.ties)));
    }
    sentences.extend(
        nearest
            .map(|(name, reason)| format!("Of those ahead of it, {name} came nearest: {reason}.")),
    );
    sentences.join(" ")
}

pub fn chosen(search: &Search) -> Option<(&Choice, &Candidate)> {
    let choice = search.choice.as_ref()?;
    let is_it = |own: &&Candidate| own.model == choice.model && own.axes == choice.axes;
    Some((choice, search.candidates.iter().find(is_it)?))
}

fn first_line(reason: &str) -> String {
    clipped(reason.lines().next().unwrap_or_default(), 200)
}

fn figure(search: &Search, value: f64) -> String {
    if search.metric.ends_with("_bytes") {
        return ByteSize(value as u64).to_string();
    }
    if value.abs() < 1.0 { format!("{value:.*}", decimals(value)) } else { text::number(value) }
}

/// The lines of a spec that run each choice.
pub fn pins(report: &Report) -> Vec<String> {
    let choices = report.searches.iter().filter_map(|search| search.choice.as_ref());
    choices.map(|choice| choice.pin.trim_end().to_owned()).unique().collect()
}

fn rows(report: &Report) -> Vec<(&Search, &Candidate)> {
    report
        .searches
        .iter()
        .flat_map(|search| search.candidates.iter().map(move |own| (search, own)))
        .collect()
}

/// It stands in place of the decision.
pub fn table(report: &Report) -> Option<Table> {
    let first = report.searches.first()?;
    let rows = rows(report);
    let quality =
        rows.iter().find_map(|(_, own)| own.quality_metric.as_deref()).unwrap_or_default();
    let is_speedup = first.metric == "speedup";
    Builder::new("Candidates", Role::Detail, &rows)
        .text("Work", |(search, _)| Some(text::axes(&search.work)).filter(|own| !own.is_empty()))
        .text("Candidate", |(_, own)| Some(own.name.clone()))
        .text("Outcome", |(_, own)| Some(text::word(&own.outcome).replace('-', " ")))
        .figure(&first.metric, |(search, own)| Some(figure(search, own.value?)).filter(|_| !is_speedup))
        .figure("Speed-up", |(search, own)| match own.name == search.baseline {
            true => Some("baseline".into()),
            // An interval from a round or two is too wide to read.
            false => {
                let entry = text::speedup(own.speedup?, own.speedup_ci95.filter(|_| own.rounds > 2));
                Some(doubted(entry, &doubts(report, search, own)))
            }
        })
        .text("Doubts", |(search, own)| Some(doubts(report, search, own).iter().join(", ")).filter(|own| !own.is_empty()))
        .figure(&format!("Change in {quality}"), |(_, own)| own.quality_change.as_ref().map(change_text))
        .count("Items", |(_, own)| Some(own.quality_change.as_ref()?.items))
        .count("Rounds", |(_, own)| Some(own.rounds))
        .note(
            "The choice's figures are from rounds and items that played no part in choosing it. \
             Most of the others only steered the search, and a candidate that could not win was not scored. \
             Of several inputs, the greatest change is shown.",
        )
        .finish()
}

/// Those about a candidate's speed, and so about the baseline's too.
fn doubts(report: &Report, search: &Search, candidate: &Candidate) -> Vec<DoubtName> {
    let baseline = search.candidates.iter().filter(|own| own.name == search.baseline);
    let ids = baseline.chain([candidate]).flat_map(|own| &own.cells).collect_vec();
    let mut cells = report.measured();
    cells.retain(|cell| ids.contains(&&cell.label.id));
    doubts_on(report, &cells, Aspect::Speed)
}

pub fn reasons(report: &Report) -> Option<Table> {
    let mut rows = rows(report);
    rows.retain(|(_, own)| matches!(own.outcome, Outcome::RuledOut | Outcome::Unconfirmed));
    Builder::new("Candidates that were passed over", Role::Detail, &rows)
        .text("Work", |(search, _)| Some(text::axes(&search.work)).filter(|own| !own.is_empty()))
        .text("Candidate", |(_, own)| Some(own.name.clone()))
        .text("Reason", |(_, own)| Some(clipped(own.reason.as_ref()?, 600)))
        .finish()
}
