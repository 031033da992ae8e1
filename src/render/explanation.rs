//! An explanation as text: for the terminal, and as files. Start at [`files`].

use anyhow::Result;
use itertools::Itertools;
use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::Serialize;

use super::Template;
use super::charts::{Chart, explain as charts};
use crate::explain::time::{self, FamilyChange, Profile, TimeDifference};
use crate::explain::{Explanation, Layer, Pair};
use crate::report::Verdict;
use crate::table::{Builder, Role, Table};
use crate::text::{self, clipped, count, number, percent};

/// Tables list so many of the worst layers, and of the slowest nodes.
const LISTED: usize = 12;
const NAME_CHARACTERS: usize = 60;

/// A heading, and what stands under it.
#[derive(Default, Serialize)]
struct Section {
    title: String,
    paragraphs: Vec<String>,
    chart: Option<Chart>,
    tables: Vec<Table>,
}

/// Each file's name and text.
pub fn files(found: &Explanation, stem: &str) -> Result<Vec<(String, String)>> {
    let of_pairs = found
        .pairs
        .iter()
        .zip(1..)
        .map(|(pair, place)| pair_section(pair, &format!("{stem}.layers-{place}.svg")));
    let of_profiles = found
        .profiles
        .iter()
        .zip(1..)
        .map(|(profile, place)| profile_section(profile, &format!("{stem}.time-{place}.svg")));
    let sections = of_pairs
        .chain(found.differences.iter().map(difference_section))
        .chain(of_profiles)
        .collect_vec();
    let variables = context! {
        explanation => Value::from(Serde(found)),
        headline => headline(found),
        sections => Value::from(Serde(&sections)),
    };
    let markdown = concat!(
        include_str!("../../templates/parts.md.j2"),
        include_str!("../../templates/explain.md.j2")
    );
    let html = concat!(
        include_str!("../../templates/parts.html.j2"),
        include_str!("../../templates/explain.html.j2")
    );
    let mut files = vec![
        (format!("{stem}.md"), Template::built_in("md", markdown).render(&variables)?),
        (format!("{stem}.html"), Template::built_in("html", html).render(&variables)?),
        (format!("{stem}.json"), crate::files::to_json(found)?),
        (format!("{stem}.trace.json"), time::chrome_trace(&found.profiles).to_string()),
    ];
    files.extend(
        sections
            .into_iter()
            .filter_map(|section| section.chart)
            .map(|chart| (chart.file, chart.svg)),
    );
    Ok(files)
}

pub fn terminal(found: &Explanation) -> String {
    let mut parts = vec![headline(found)];
    for pair in &found.pairs {
        let lines = [&pair.diagnosis.summary].into_iter().chain(&pair.diagnosis.advice);
        parts.push(format!(
            "{}\n  {}",
            pair_title(pair),
            lines.format("\n").to_string().replace('\n', "\n  ")
        ));
    }
    let mut times = found.profiles.iter().map(describe_time).collect_vec();
    for profile in &found.profiles {
        times.extend(describe_float(profile));
    }
    times.extend(found.differences.iter().map(describe_difference));
    times.extend(
        found
            .unexplained
            .iter()
            .map(|one| format!("{}: no profile, because {}", one.cell, one.reason)),
    );
    parts.push(times.join("\n"));
    text::printable(&parts.join("\n\n")) + "\n"
}

fn headline(found: &Explanation) -> String {
    let failed = found.pairs.iter().filter(|pair| pair.parity == Verdict::Fail).collect_vec();
    let passed = found.pairs.iter().filter(|pair| pair.parity == Verdict::Pass).count();
    match &failed[..] {
        [] if found.pairs.is_empty() => "No parity was checked, so only time is explained.".into(),
        [] => format!("Parity passes for {passed} of {}.", count(found.pairs.len(), "pair")),
        [only] => format!("Failed: the parity of {} with {}.", only.candidate_cell, only.reference),
        [first, more @ ..] => format!(
            "Failed: the parity of {} with {}, and {} more.",
            first.candidate_cell,
            first.reference,
            more.len()
        ),
    }
}

fn pair_title(pair: &Pair) -> String {
    format!("{} against {}: {}", pair.candidate_cell, pair.reference, pair.parity)
}

fn pair_section(pair: &Pair, chart_file: &str) -> Section {
    let diagnosis = &pair.diagnosis;
    let mut paragraphs = [vec![diagnosis.summary.clone()], diagnosis.advice.clone()].concat();
    if diagnosis.layers.is_empty() {
        return Section { title: pair_title(pair), paragraphs, ..Section::default() };
    }
    let named = diagnosis.layers.iter().filter(|layer| layer.paired_by_name).count();
    let mut method = format!(
        "{} tensors were paired, {named} of them by name. Of the reference's, {} were \
         left unpaired, and of the candidate's, {}.",
        diagnosis.layers.len(),
        diagnosis.unpaired.reference,
        diagnosis.unpaired.candidate
    );
    if let Some(error) = diagnosis.exposed_output_error {
        method +=
            &format!(" With every tensor exposed, the outputs differ by {}.", percent(error.0));
    }
    if !diagnosis.items.is_empty() {
        method += &format!(" The items are {}.", diagnosis.items.join(", "));
    }
    paragraphs.push(method);
    Section {
        title: pair_title(pair),
        paragraphs,
        chart: Some(Chart::new(
            "Error along the graph",
            chart_file.into(),
            charts::errors(diagnosis),
        )),
        tables: layers_table(&diagnosis.layers).into_iter().collect(),
    }
}

fn layers_table(layers: &[Layer]) -> Option<Table> {
    let harm = |layer: &Layer| layer.harm.map_or(0.0, |harm| harm.0);
    let worst = layers
        .iter()
        .zip(1..)
        .sorted_by(|one, other| harm(other.0).total_cmp(&harm(one.0)))
        .take(LISTED)
        .collect_vec();
    Builder::new("The layers that do most harm", Role::Detail, &worst)
        .count("Place", |(_, place)| Some(*place))
        .text("Reference", |(layer, _)| Some(clipped(&layer.reference, NAME_CHARACTERS)))
        .text("Candidate", |(layer, _)| {
            (!layer.paired_by_name).then(|| clipped(&layer.candidate, NAME_CHARACTERS / 2))
        })
        .text("Operators", |(layer, _)| Some(layer.operators.iter().take(4).join(", ")))
        .figure("Error", |(layer, _)| Some(percent(layer.error.0)))
        .figure("Local error", |(layer, _)| Some(percent(layer.local_error.0)))
        .figure("Harm", |(layer, _)| Some(percent(layer.harm?.0)))
        .number("Step", |(layer, _)| layer.step)
        .figure("Clipped", |(layer, _)| layer.clipped.map(percent))
        .note("Local error is that of the candidate's layer when it is fed the reference's input.")
        .note(
            "Harm is the output's error when that layer alone is the candidate's. The \
             JSON file has every layer.",
        )
        .finish()
}

fn describe_time(profile: &Profile) -> String {
    let mut types = profile
        .types
        .iter()
        .take(3)
        .map(|one| format!("{} {} on {}", percent(one.share), one.operator, one.device));
    format!(
        "{}: {} ms in operators: {}",
        profile.cell,
        number(profile.operators_ms()),
        types.join(", ")
    )
}

fn describe_float(profile: &Profile) -> Option<String> {
    let in_float = profile.in_float.as_ref()?;
    let mut sentence = format!(
        "{} is quantised, but much of it still runs in float: {} of its operators' time",
        profile.cell,
        percent(in_float.share)
    );
    if in_float.products > 0 {
        sentence += &format!(
            ", and {} of its {} convolutions and matrix products",
            in_float.products, in_float.all_products
        );
    }
    Some(format!("{sentence}. The slowest in float: {}.", in_float.types.iter().take(3).join(", ")))
}

fn profile_section(profile: &Profile, chart_file: &str) -> Section {
    let devices = profile
        .types
        .iter()
        .into_grouping_map_by(|one| &one.device)
        .fold(0.0, |sum, _, one| sum + one.share);
    let mut devices = devices
        .into_iter()
        .sorted_by_key(|(device, _)| *device)
        .map(|(device, share)| format!("{} on {device}", percent(share)));
    let sentence = format!(
        "A call takes {} ms under the profiler, of which {} ms is in operators: {}.",
        number(profile.call_ms),
        number(profile.operators_ms()),
        devices.join(", ")
    );
    let slowest = profile
        .operators
        .iter()
        .sorted_by(|one, other| other.ms.total_cmp(&one.ms))
        .take(LISTED)
        .collect_vec();
    let by_type = Builder::new("By type", Role::Detail, &profile.types)
        .text("Type", |one| Some(one.operator.clone()))
        .text("Device", |one| Some(one.device.clone()))
        .count("Nodes", |one| Some(one.count))
        .number("ms", |one| Some(one.ms))
        .figure("Share", |one| Some(percent(one.share)));
    let by_node = Builder::new("The slowest nodes", Role::Detail, &slowest)
        .text("Node", |one| Some(clipped(&one.name, NAME_CHARACTERS)))
        .text("Type", |one| (!one.name.ends_with(&one.operator)).then(|| one.operator.clone()))
        .text("Device", |one| Some(one.device.clone()))
        .number("ms", |one| Some(one.ms))
        .figure("Share", |one| Some(percent(one.share)));
    Section {
        title: format!("Time of {}", profile.cell),
        paragraphs: [sentence].into_iter().chain(describe_float(profile)).collect(),
        chart: Some(Chart::new("Time by type", chart_file.into(), charts::times(profile))),
        tables: by_type.finish().into_iter().chain(by_node.finish()).collect(),
    }
}

fn change_text(change: &FamilyChange) -> String {
    let signed = |ms: f64| format!("{}{}", if ms < 0.0 { "-" } else { "+" }, number(ms.abs()));
    let ends = change.ci95.map(|[low, high]| format!(" ({} to {})", signed(low), signed(high)));
    format!("{} ms{}", signed(change.change_ms), ends.unwrap_or_default())
}

fn describe_difference(difference: &TimeDifference) -> String {
    let is_clear =
        |change: &&FamilyChange| change.ci95.is_some_and(|[low, high]| low > 0.0 || high < 0.0);
    let clear = difference
        .families
        .iter()
        .filter(is_clear)
        .take(2)
        .map(|change| format!("{} {}", change.family, change_text(change)));
    let changes = Some(clear.collect_vec().join(", ")).filter(|text| !text.is_empty());
    format!(
        "{} against {}: {}",
        difference.cell,
        difference.baseline,
        changes.unwrap_or("no operator clearly differs".into())
    )
}

fn difference_section(difference: &TimeDifference) -> Section {
    let table = Builder::new("By family", Role::Detail, &difference.families)
        .text("Family", |one| Some(one.family.clone()))
        .text("Types", |one| Some(clipped(&one.types.join(", "), NAME_CHARACTERS)))
        .number("Before, ms", |one| Some(one.baseline_ms))
        .number("After, ms", |one| Some(one.ms))
        .figure("Change", |one| Some(change_text(one)))
        .note("The 95 % intervals come from the changes within rounds.");
    Section {
        title: format!("Time from {} to {}", difference.baseline, difference.cell),
        tables: table.finish().into_iter().collect(),
        ..Section::default()
    }
}
