//! Megatron-LM's inference golden-values files, and its rules for comparing two. Start at [`compare`].

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::Value;

use crate::check::speed::Band;
use crate::check::{Finding, generation, short};
use crate::report::{Check, Verdict};
use crate::spec::{Table, Tolerance};
use crate::stats;
use crate::value::Real;

const THROUGHPUT: &str = "throughput";
const MEMORY: &str = "mem-max-allocated-bytes";
const REQUEST_FIELDS: [&str; 3] = ["generated_tokens", "logprobs", "generated_text"];

/// What `--metrics` may name.
pub const METRICS: [&str; 5] =
    [REQUEST_FIELDS[0], REQUEST_FIELDS[1], REQUEST_FIELDS[2], THROUGHPUT, MEMORY];

/// Fields that mark an object as a request, although they are not compared.
const OTHER_REQUEST_FIELDS: [&str; 5] = ["input_prompt", "latency", "ttft", "tpot", "step_count"];

#[derive(Default)]
pub struct Results {
    requests: IndexMap<String, Request>,
    /// The gated figures that the file has, each as its value or why it has none.
    figures: IndexMap<&'static str, Result<f64, &'static str>>,
    counters: Table,
}

#[derive(Deserialize)]
struct Request {
    generated_tokens: Option<Vec<i64>>,
    logprobs: Option<Vec<Real>>,
    generated_text: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or a list of numbers")]
enum Series {
    One(Real),
    Each(Vec<Real>),
}

impl Results {
    pub fn read(path: &Path) -> Result<Self> {
        let value = crate::files::read_json(path, quote_non_finite)?;
        Self::of(value)
            .with_context(|| format!("{} is not a Megatron-LM inference result", path.display()))
    }

    fn of(mut value: Value) -> Result<Self> {
        if let Value::String(inner) = &value {
            value = serde_json::from_str(&quote_non_finite(inner))
                .context("it is a string that holds no JSON")?;
        }
        let Value::Object(mut top) = value else { bail!("it is not an object") };
        let mut results = Self::default();
        for name in [THROUGHPUT, MEMORY] {
            if let Some(value) = top.shift_remove(name).filter(|value| !value.is_null()) {
                results.figures.insert(
                    name,
                    figure(name, Series::deserialize(value).with_context(|| format!("`{name}`"))?),
                );
            }
        }
        if REQUEST_FIELDS.iter().any(|&field| top.contains_key(field)) {
            let id = top.get("id").map_or("0".into(), crate::value::axis_text);
            top = Table::from_iter([(id, top.into())]);
        }
        let is_request = |value: &Value| {
            REQUEST_FIELDS
                .iter()
                .chain(&OTHER_REQUEST_FIELDS)
                .any(|field| value.get(field).is_some())
        };
        let is_neutral =
            |value: &Value| value.is_number() || value.as_object().is_some_and(Table::is_empty);
        if results.figures.is_empty()
            && !top.values().any(is_request)
            && !top.values().all(is_neutral)
        {
            bail!(
                "it has no request with any of `{}`, and no `{THROUGHPUT}`",
                REQUEST_FIELDS.join("`, `")
            );
        }
        for (name, value) in top {
            if value.is_object() {
                let request = serde_path_to_error::deserialize(value)
                    .with_context(|| format!("request {name}"))?;
                results.requests.insert(name, request);
            } else {
                results.counters.insert(name, value);
            }
        }
        Ok(results)
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.figures.is_empty()
    }
}

/// Python writes `NaN` and `Infinity` bare, which is not JSON. Inside strings they stay as they are.
fn quote_non_finite(text: &str) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#).expect("the pattern is valid")
    });
    TOKEN
        .replace_all(text, |found: &Captures| {
            found.get(1).map_or_else(|| found[0].into(), |bare| format!("\"{}\"", bare.as_str()))
        })
        .into()
}

/// A list's first entry is the warm-up. For memory alone, a single entry is kept.
fn figure(name: &str, series: Series) -> Result<f64, &'static str> {
    let values = match series {
        Series::One(value) => vec![value],
        Series::Each(values) if name == MEMORY && values.len() == 1 => values,
        Series::Each(values) => values.into_iter().skip(1).collect(),
    };
    match values {
        _ if values.is_empty() => Err("has no entry after the warm-up"),
        _ if values.iter().any(|value| !value.0.is_finite()) => Err("is not finite"),
        _ => Ok(stats::median(values.iter().map(|value| value.0))),
    }
}

/// Compares the named `metrics`, or with none named, all that the golden has.
pub fn compare(
    golden: &Results,
    current: &Results,
    metrics: &[String],
    tolerance: Tolerance,
    warnings: &mut Vec<String>,
) -> Vec<Check> {
    let asked = |name: &str| metrics.is_empty() || metrics.iter().any(|metric| metric == name);
    let mut checks = Vec::from_iter(request_ids(golden, current, warnings));
    for (&name, &expected) in golden.figures.iter().filter(|(name, _)| asked(name)) {
        let band = if name == THROUGHPUT {
            Band::for_throughput(tolerance)
        } else {
            Band::for_memory(tolerance)
        };
        checks.push(
            within(name, expected, current.figures.get(name).copied(), band)
                .into_check(name, "", None),
        );
    }
    for (id, expected) in golden.requests.iter().filter(|_| REQUEST_FIELDS.into_iter().any(asked)) {
        let Some(actual) = current.requests.get(id) else { continue };
        let fields = REQUEST_FIELDS
            .into_iter()
            .zip(fields(expected, actual, tolerance))
            .filter(|(name, _)| asked(name));
        let (before, cell) = (checks.len(), format!("request {id}"));
        checks.extend(
            fields.filter_map(|(name, finding)| Some(finding?.into_check(name, &cell, None))),
        );
        if checks.len() == before {
            checks.push(
                Finding::fail("the golden has no field of it to compare")
                    .into_check("request", &cell, None),
            );
        }
    }
    let compared = checks.iter().any(|check| METRICS.contains(&check.kind.as_str()));
    for metric in metrics
        .iter()
        .filter(|metric| !checks.iter().any(|check| check.kind == **metric))
        .collect::<Vec<_>>()
    {
        let verdict = if compared { Verdict::Skipped } else { Verdict::Fail };
        checks.push(
            Finding::new(
                verdict,
                format!("--metrics names {metric}, and there was none to compare"),
            )
            .into_check(metric, "", None),
        );
    }
    for (name, expected) in golden
        .counters
        .iter()
        .filter(|(name, value)| value.is_number() && current.counters.get(*name) != Some(value))
    {
        let actual = current.counters.get(name).map_or("none".into(), Value::to_string);
        warnings.push(format!(
            "the counter {name} differs, and is not gated: expected {expected}, got {actual}"
        ));
    }
    checks
}

/// The current requests must be some or all of the golden's.
fn request_ids(golden: &Results, current: &Results, warnings: &mut Vec<String>) -> Option<Check> {
    let only_in = |one: &Results, other: &Results| {
        one.requests
            .keys()
            .filter(|id| !other.requests.contains_key(*id))
            .cloned()
            .collect::<Vec<_>>()
    };
    let (extra, missing) = (only_in(current, golden), only_in(golden, current));
    let finding = if !extra.is_empty() {
        Finding::fail(format!("the golden has no request {}", extra.join(", ")))
    } else if missing.is_empty() {
        return None;
    } else {
        let message = format!(
            "the current file lacks request {}: {} of {} are left",
            missing.join(", "),
            current.requests.len(),
            golden.requests.len()
        );
        warnings.push(message.clone());
        Finding::new(
            if current.requests.is_empty() { Verdict::Fail } else { Verdict::Skipped },
            message,
        )
    };
    Some(
        finding
            .values(golden.requests.len(), current.requests.len())
            .into_check("requests", "", None),
    )
}

fn within(
    name: &str,
    expected: Result<f64, &str>,
    actual: Option<Result<f64, &str>>,
    band: Band,
) -> Finding {
    let (expected, actual) = match (expected, actual) {
        (Err(fault), _) => return Finding::fail(format!("the golden {name} {fault}")),
        (Ok(expected), _) if expected <= 0.0 => {
            return Finding::fail(format!("the golden {name} is {expected}, and must be above 0"));
        }
        (_, None) => {
            return Finding::fail(format!("the golden has {name}, and the current file has none"));
        }
        (_, Some(Err(fault))) => return Finding::fail(format!("the current {name} {fault}")),
        (Ok(expected), Some(Ok(actual))) => (expected, actual),
    };
    let (ratio, passed) = (actual / expected, band.contains(actual / expected));
    let advice = if !passed && name == THROUGHPUT && ratio > 1.0 {
        ": if that is a real gain, bless again by updating the golden"
    } else {
        ""
    };
    let message = format!(
        "{name} is {} against the golden {}; the ratio is {}, and must be {band}{advice}",
        short(actual),
        short(expected),
        short(ratio)
    );
    Finding::judged(passed, message).values(expected, actual)
}

/// A finding for each of [`REQUEST_FIELDS`] that the golden has.
fn fields(expected: &Request, actual: &Request, tolerance: Tolerance) -> [Option<Finding>; 3] {
    fn field<T>(
        expected: &Option<T>,
        actual: &Option<T>,
        compare: impl Fn(&T, &T) -> Finding,
    ) -> Option<Finding> {
        let expected = expected.as_ref()?;
        Some(actual.as_ref().map_or_else(
            || Finding::fail("the golden has it, and the current request does not"),
            |actual| compare(expected, actual),
        ))
    }
    [
        field(&expected.generated_tokens, &actual.generated_tokens, |expected, actual| {
            generation::tokens(REQUEST_FIELDS[0], expected, actual)
        }),
        field(&expected.logprobs, &actual.logprobs, |expected, actual| {
            generation::logprobs(expected, actual, tolerance.logprobs())
        }),
        field(&expected.generated_text, &actual.generated_text, |expected, actual| {
            let shorter = expected.chars().count().min(actual.chars().count());
            let [expected, actual] =
                [expected, actual].map(|text| text.chars().take(shorter).collect::<String>());
            generation::text(&expected, &actual)
        }),
    ]
}
