//! Megatron-LM's rules for comparing two inference results. Start at [`Comparison`].

mod results;

use itertools::Itertools;
use serde_json::Value;

use super::compare;
use super::tolerance::Tolerance;
use crate::check::speed::Band;
use crate::report::{Check, CheckKind, Finding, Verdict};
use crate::spec::{Bands, Key, Problem, ToleranceKeys};
use crate::text::short;
use crate::value::MetricKind;
pub use results::Results;
use results::{Figure, Request};

const THROUGHPUT: &str = "throughput";
const MEMORY: &str = "mem-max-allocated-bytes";
const REQUEST_FIELDS: [&str; 3] = ["generated_tokens", "logprobs", "generated_text"];

/// What `--metrics` may name.
pub const METRICS: [&str; 5] =
    [REQUEST_FIELDS[0], REQUEST_FIELDS[1], REQUEST_FIELDS[2], THROUGHPUT, MEMORY];

/// What comparing a golden file with a current one found.
pub struct Comparison {
    pub checks: Vec<Check>,
    pub warnings: Vec<String>,
    /// The fields to compare. If none is named, they are all that the golden has.
    metrics: Vec<String>,
}

impl Comparison {
    pub fn of(
        golden: &Results,
        current: &Results,
        metrics: &[String],
        tolerance: &ToleranceKeys,
    ) -> Result<Self, Problem> {
        let logprobs = tolerance.for_task::<Tolerance>(&Key::of(&["tolerance"]))?.logprobs();
        let mut comparison =
            Self { checks: Vec::new(), warnings: Vec::new(), metrics: metrics.into() };
        comparison.request_ids(golden, current);
        comparison.figures(golden, current, Bands::of(&[tolerance]));
        for (id, reference) in &golden.requests {
            if let Some(candidate) = current.requests.get(id) {
                comparison.request(id, reference, candidate, logprobs);
            }
        }
        comparison.absent_metrics();
        comparison.counters(golden, current);
        Ok(comparison)
    }

    fn is_asked(&self, field: &str) -> bool {
        self.metrics.is_empty() || self.metrics.iter().any(|metric| metric == field)
    }

    fn has_checked(&self, field: &str) -> bool {
        self.checks.iter().any(|check| check.kind.name() == field)
    }

    fn add(&mut self, field: &str, subject: &str, finding: Finding) {
        self.checks.push(finding.into_check(CheckKind::Field(field.into()), subject));
    }

    /// The current requests must be some or all of the golden's.
    fn request_ids(&mut self, golden: &Results, current: &Results) {
        let extra = only_in(current, golden);
        let missing = only_in(golden, current);
        let [all, left] = [golden, current].map(|results| results.requests.len());
        let finding = if !extra.is_empty() {
            Finding::fail(format!("the golden has no request {}", extra.join(", ")))
        } else if !missing.is_empty() {
            let missing = missing.join(", ");
            let message =
                format!("the current file lacks request {missing}: {left} of {all} are left");
            self.warnings.push(message.clone());
            Finding::new(if left == 0 { Verdict::Fail } else { Verdict::Skipped }, message)
        } else {
            return;
        };
        self.add("requests", "", finding.values(all, left));
    }

    fn figures(&mut self, golden: &Results, current: &Results, bands: Bands) {
        for (&name, &reference) in &golden.figures {
            if self.is_asked(name) {
                let kind = if name == THROUGHPUT { MetricKind::Speed } else { MetricKind::Size };
                let candidate = current.figures.get(name).copied();
                let band = Band::around_golden(kind, bands);
                self.add(name, "", compare_figure(name, reference, candidate, band));
            }
        }
    }

    fn request(&mut self, id: &str, reference: &Request, candidate: &Request, tolerance: f64) {
        if !REQUEST_FIELDS.iter().any(|field| self.is_asked(field)) {
            return;
        }
        let subject = format!("request {id}");
        let checks_before = self.checks.len();
        let findings = compare_fields(reference, candidate, tolerance);
        for (field, finding) in REQUEST_FIELDS.into_iter().zip(findings) {
            if let Some(finding) = finding.filter(|_| self.is_asked(field)) {
                self.add(field, &subject, finding);
            }
        }
        if self.checks.len() == checks_before {
            let finding = Finding::fail("the golden has no field of it to compare");
            self.add("request", &subject, finding);
        }
    }

    fn absent_metrics(&mut self) {
        let has_compared = METRICS.iter().any(|field| self.has_checked(field));
        let verdict = if has_compared { Verdict::Skipped } else { Verdict::Fail };
        for metric in self.metrics.clone() {
            if !self.has_checked(&metric) {
                let message = format!("--metrics names {metric}, and there was none to compare");
                self.add(&metric, "", Finding::new(verdict, message));
            }
        }
    }

    fn counters(&mut self, golden: &Results, current: &Results) {
        for (name, reference) in &golden.counters {
            let candidate = current.counters.get(name);
            if reference.is_number() && candidate != Some(reference) {
                let candidate = candidate.map_or("none".into(), Value::to_string);
                self.warnings.push(format!(
                    "the counter {name} differs, and is not gated: \
                     expected {reference}, got {candidate}"
                ));
            }
        }
    }
}

fn only_in<'a>(one: &'a Results, other: &Results) -> Vec<&'a str> {
    let ids = one.requests.keys().map(String::as_str);
    ids.filter(|&id| !other.requests.contains_key(id)).collect()
}

fn compare_figure(name: &str, reference: Figure, candidate: Option<Figure>, band: Band) -> Finding {
    let reference = match reference {
        Ok(value) if value > 0.0 => value,
        Ok(value) => {
            return Finding::fail(format!("the golden {name} is {value}, and must be above 0"));
        }
        Err(fault) => return Finding::fail(format!("the golden {name} {fault}")),
    };
    let candidate = match candidate {
        Some(Ok(value)) => value,
        Some(Err(fault)) => return Finding::fail(format!("the current {name} {fault}")),
        None => {
            return Finding::fail(format!("the golden has {name}, and the current file has none"));
        }
    };
    let ratio = candidate / reference;
    let passed = band.contains(ratio);
    let mut message = format!(
        "{name} is {} against the golden {}; the ratio is {}, and must be {band}",
        short(candidate),
        short(reference),
        short(ratio)
    );
    if !passed && name == THROUGHPUT && ratio > 1.0 {
        message += ": if that is a real gain, bless again by updating the golden";
    }
    Finding::judged(passed, message).values(reference, candidate)
}

/// A finding for each of [`REQUEST_FIELDS`] that the golden has.
fn compare_fields(
    reference: &Request,
    candidate: &Request,
    tolerance: f64,
) -> [Option<Finding>; 3] {
    [
        compare_field(&reference.generated_tokens, &candidate.generated_tokens, |one, other| {
            compare::tokens(REQUEST_FIELDS[0], one, other)
        }),
        compare_field(&reference.logprobs, &candidate.logprobs, |one, other| {
            compare::logprobs(one, other, tolerance)
        }),
        compare_field(&reference.generated_text, &candidate.generated_text, |one, other| {
            let shorter = one.chars().count().min(other.chars().count());
            let [one, other] = [one, other].map(|text| text.chars().take(shorter).join(""));
            compare::text(&one, &other)
        }),
    ]
}

fn compare_field<T>(
    reference: &Option<T>,
    candidate: &Option<T>,
    compare: impl Fn(&T, &T) -> Finding,
) -> Option<Finding> {
    let reference = reference.as_ref()?;
    Some(match candidate {
        Some(candidate) => compare(reference, candidate),
        None => Finding::fail("the golden has it, and the current request does not"),
    })
}
