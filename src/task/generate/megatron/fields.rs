//! Compares one field of two requests. Start at [`compare`].

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::results::{ROUTING, Request};
use crate::report::Finding;
use crate::task::generate::compare as rules;
use crate::value::Real;

const ROUTED_TOKENS: &str = "routing_indices_token_indices";

/// For each token and layer, the experts that it was sent to.
type Routing = Vec<Vec<Vec<i64>>>;

/// Gives `None` if the golden lacks the field.
pub fn compare(
    field: &str,
    golden: &Request,
    current: &Request,
    tolerance: f64,
) -> Option<Finding> {
    match field {
        "generated_tokens" => both(
            golden.generated_tokens.as_ref(),
            current.generated_tokens.as_ref(),
            |one, other| rules::tokens(field, one, other),
        ),
        "logprobs" => both(golden.logprobs.as_ref(), current.logprobs.as_ref(), |one, other| {
            rules::logprobs(one, other, tolerance)
        }),
        "generated_text" => {
            both(golden.generated_text.as_ref(), current.generated_text.as_ref(), |one, other| {
                let shorter = one.chars().count().min(other.chars().count());
                let [one, other] = [one, other].map(|text| text.chars().take(shorter).join(""));
                rules::text(&one, &other)
            })
        }
        ROUTING => both(golden.other(field), current.other(field), |_, _| {
            routing(golden, current).unwrap_or_else(|cause| Finding::fail(format!("{cause:#}")))
        }),
        _ => both(golden.other(field), current.other(field), |one, other| {
            nested_logprobs(one, other, tolerance)
        }),
    }
}

fn both<T>(
    reference: Option<&T>,
    candidate: Option<&T>,
    compare: impl Fn(&T, &T) -> Finding,
) -> Option<Finding> {
    let reference = reference?;
    Some(match candidate {
        Some(candidate) => compare(reference, candidate),
        None => Finding::fail("the golden has it, and the current request does not"),
    })
}

/// A golden keeps the routing of only some tokens, and lists which. Experts count in any order.
fn routing(golden: &Request, current: &Request) -> Result<Finding> {
    let reference = routing_by_token(golden).context("the golden's routing")?;
    let candidate = routing_by_token(current).context("the current routing")?;
    for (token, layers) in &reference {
        let Some((_, routed)) = candidate.iter().find(|(other, _)| other == token) else {
            return Ok(Finding::fail(format!(
                "the current request has no routing for token {token}"
            )));
        };
        let layer_count = layers.len().max(routed.len());
        let mut pairs = (0..layer_count)
            .map(|layer| [layers, routed].map(|side| side.get(layer).cloned().unwrap_or_default()));
        if let Some((layer, [expected, got])) = pairs.find_position(|[one, other]| one != other) {
            let message = format!(
                "token {token} in layer {layer}: expected the experts {expected:?}, got {got:?}"
            );
            return Ok(Finding::fail(message));
        }
    }
    Ok(Finding::judged(
        !reference.is_empty(),
        format!("{} tokens were routed alike", reference.len()),
    ))
}

fn routing_by_token(request: &Request) -> Result<Vec<(usize, Vec<Vec<i64>>)>> {
    let mut routing = Routing::deserialize(&request.others[ROUTING])?;
    for experts in routing.iter_mut().flatten() {
        experts.sort_unstable();
    }
    let listed = request.other(ROUTED_TOKENS).map(Vec::<usize>::deserialize).transpose()?;
    let tokens = listed.unwrap_or_else(|| (0..routing.len()).collect());
    anyhow::ensure!(
        tokens.len() == routing.len(),
        "`{ROUTED_TOKENS}` does not list each of its tokens"
    );
    Ok(tokens.into_iter().zip(routing).collect())
}

/// Compares lists of log-probabilities, or lists of tables of them by token.
fn nested_logprobs(reference: &Value, candidate: &Value, tolerance: f64) -> Finding {
    let [references, candidates] = [reference, candidate].map(|value| leaves(String::new(), value));
    let mut places = references.iter().zip(&candidates).map(|(one, other)| [&one.0, &other.0]);
    if let Some([expected, got]) = places.find(|[one, other]| one != other) {
        return Finding::fail(format!("expected an entry at {expected}, got one at {got}"));
    }
    let [references, candidates] = [references, candidates]
        .map(|leaves| leaves.into_iter().map(|(_, real)| real).collect_vec());
    rules::logprobs(&references, &candidates, tolerance)
}

/// Each number within a value, with its place. Anything else is NaN, which never passes.
fn leaves(place: String, value: &Value) -> Vec<(String, Real)> {
    let members: Vec<(String, &Value)> = match value {
        Value::Array(list) => {
            list.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect()
        }
        Value::Object(table) => {
            table.keys().sorted().map(|key| (format!("{key:?}"), &table[key])).collect()
        }
        Value::Null => Vec::new(),
        plain => return vec![(place, Real::deserialize(plain).unwrap_or(Real(f64::NAN)))],
    };
    members
        .into_iter()
        .flat_map(|(key, member)| leaves(format!("{place}[{key}]"), member))
        .collect()
}
