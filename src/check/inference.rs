//! Whether two `infer` outputs agree: which tensors are paired, and how many items must pass.

use std::collections::HashSet;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::finding::{Finding, short};
use super::tensor::{self, Comparison, Side};
use super::{Evidence, Load};
use crate::report::Check;
use crate::spec::{Spec, Tolerance};
use crate::value::{Inference, Output, Tensor, TensorDigest};

pub struct Rules<'a> {
    pub tolerance: Tolerance<'a>,
    /// The actual side's name for each of the expected side's outputs. With `None`, both sides
    /// must have the same names.
    pub names: Option<&'a IndexMap<String, String>>,
    pub min_pass_rate: f64,
}

pub fn compare(expected: (&Inference, Load), actual: (&Inference, Load), rules: &Rules) -> Finding {
    let (wanted, got) = (expected.0.each_item(), actual.0.each_item());
    let names = |items: &[(&str, _)]| {
        items.iter().map(|(name, _)| name.to_string()).collect::<IndexSet<_>>()
    };
    let (wanted_names, got_names) = (names(&wanted), names(&got));
    if let Some(odd) = wanted_names.symmetric_difference(&got_names).next() {
        let message = format!(
            "expected {} items, got {}; only one side has {odd:?}",
            wanted.len(),
            got.len()
        );
        return Finding::fail(message).values(wanted.len(), got.len());
    }
    let got: IndexMap<&str, _> = got.into_iter().collect();
    let mut items: Vec<(&str, Comparison)> = wanted
        .iter()
        .map(|&(name, wanted)| (name, item((wanted, expected.1), (got[name], actual.1), rules)))
        .collect();
    let rank = |item: &Comparison| (item.fatal, !item.finding.passed());
    items.sort_by(|(_, a), (_, b)| rank(b).cmp(&rank(a)).then(b.distance.total_cmp(&a.distance)));
    let (name, worst) = &items[0];
    if name.is_empty() {
        return worst.finding.clone();
    }
    let failing: Vec<&str> =
        items.iter().filter(|(_, item)| !item.finding.passed()).map(|(name, _)| *name).collect();
    let (count, agree) = (items.len(), items.len() - failing.len());
    let rate = agree as f64 / count as f64;
    let asked = if rules.min_pass_rate < 1.0 {
        format!(", and {} % must", short(100.0 * rules.min_pass_rate))
    } else {
        String::new()
    };
    let others = match failing.get(1..).unwrap_or_default() {
        [] => String::new(),
        others => format!(
            "\nalso off: {}{}",
            others[..others.len().min(10)].join(", "),
            if others.len() > 10 { ", …" } else { "" }
        ),
    };
    let message = format!(
        "{agree} of {count} items agree{asked}; the worst is {name}: {}{others}",
        worst.finding.message
    );
    Finding::judged(rate >= rules.min_pass_rate && !worst.fatal, message)
        .values(rules.min_pass_rate, rate)
        .detail("worst_item", *name)
        .detail("items_off", failing.len())
}

fn item(
    expected: (&[TensorDigest], Load),
    actual: (&[TensorDigest], Load),
    rules: &Rules,
) -> Comparison {
    let (pairs, notes) = match pair(expected.0, actual.0, rules.names) {
        Ok(paired) => paired,
        Err(message) => return Comparison::fatal(Finding::fail(message)),
    };
    if pairs.iter().all(|(wanted, got)| wanted.shape.contains(&0) && got.shape.contains(&0)) {
        return Comparison::fatal(Finding::fail(
            "every output is empty, so there was nothing to compare",
        ));
    }
    let side = |digest: &TensorDigest, load: Load| -> Result<Side> {
        let tensor = Tensor::new(digest.dtype, digest.shape.clone(), load(&digest.sha256)?)?;
        Ok(Side { tensor, quantization: digest.quantization })
    };
    let compare = |(wanted, got): (&TensorDigest, &TensorDigest)| {
        let sides = side(wanted, expected.1).and_then(|wanted| Ok((wanted, side(got, actual.1)?)));
        let comparison = sides.map(|(expected, actual)| {
            let rule =
                rules.tolerance.tensor(&[&wanted.name, &got.name], expected.is_plain_integer());
            tensor::compare(&expected, &actual, rule)
        });
        let comparison = comparison
            .unwrap_or_else(|error| Comparison::fatal(Finding::fail(format!("{error:#}"))));
        Comparison {
            finding: comparison
                .finding
                .prefixed(&format!("{}: ", wanted.name))
                .detail("output", wanted.name.as_str()),
            ..comparison
        }
    };
    let mut joined = Comparison::joined(pairs.into_iter().map(compare).collect());
    joined.finding.message.extend(notes.iter().map(|note| format!(" ({note})")));
    joined
}

type Pairs<'a> = Vec<(&'a TensorDigest, &'a TensorDigest)>;

/// Pairs tensors by `names`, else by equal names, else by position. Also returns what a
/// reader should know of how that went.
fn pair<'a>(
    expected: &'a [TensorDigest],
    actual: &'a [TensorDigest],
    names: Option<&IndexMap<String, String>>,
) -> Result<(Pairs<'a>, Vec<String>), String> {
    let list = |tensors: &[&TensorDigest]| {
        tensors.iter().map(|tensor| tensor.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let (mut wanted, mut got): (Vec<_>, Vec<_>) =
        (expected.iter().collect(), actual.iter().collect());
    let both = format!("the reference gives {}, and the candidate {}", list(&wanted), list(&got));
    let mut take = |theirs: &str, ours: &str| {
        let at = wanted
            .iter()
            .position(|tensor| tensor.name == theirs)
            .zip(got.iter().position(|tensor| tensor.name == ours))?;
        Some((wanted.remove(at.0), got.remove(at.1)))
    };
    let mut pairs = Vec::new();
    for (theirs, ours) in names.into_iter().flatten() {
        let found = take(theirs, ours).or_else(|| take(ours, theirs));
        pairs.push(
            found.ok_or_else(|| format!("`outputs` pairs {theirs} with {ours}, but {both}"))?,
        );
    }
    pairs.extend(expected.iter().filter_map(|tensor| take(&tensor.name, &tensor.name)));
    let mut notes = Vec::new();
    if names.is_none() && wanted.len() + got.len() > 0 {
        return Err(format!(
            "the outputs' names have changed: only one side has {}",
            list(&[wanted, got].concat())
        ));
    } else if wanted.len() == got.len() {
        notes.extend(
            (!wanted.is_empty())
                .then(|| format!("{} paired with {} by position", list(&wanted), list(&got))),
        );
        pairs.extend(wanted.into_iter().zip(got));
    } else if wanted.is_empty() || names.is_some_and(|names| !names.is_empty()) {
        notes.push(format!("not compared: {}", list(&[wanted, got].concat())));
    } else {
        return Err(format!("{} has no partner: {both}; pair them with `outputs`", list(&wanted)));
    }
    Ok((pairs, notes))
}

/// A tolerance for an output that nothing gives is a typo, and would leave the real output
/// under a rule that its author did not mean.
pub fn unused_tolerances(spec: &Spec, evidence: &Evidence) -> Vec<Check> {
    let mut given = HashSet::new();
    for label in evidence.labels {
        match evidence.outputs.get(label.id.as_str()).and_then(|outputs| outputs.first()) {
            Some(Output::Infer(inference)) => {
                given.extend(inference.tensors.iter().map(|tensor| &tensor.name))
            }
            Some(_) => {}
            // A cell without a result might have given it.
            None => return Vec::new(),
        }
    }
    let tables =
        [&spec.tolerance].into_iter().chain(spec.parity.iter().map(|parity| &parity.tolerance));
    let of_models = spec
        .models
        .values()
        .filter_map(|model| model.get("tolerance")?.get("outputs")?.as_object());
    let unused = tables
        .flat_map(|table| table.outputs.keys())
        .chain(of_models.flat_map(|table| table.keys()))
        .filter(|name| !given.contains(name));
    unused
        .map(|name| {
            Finding::fail(format!("`tolerance.outputs` names {name}, which no model gives"))
                .into_check("tolerance", "", None)
        })
        .collect()
}
