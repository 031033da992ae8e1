//! Megatron-LM's rules for comparing two inference results. Start at [`Comparison`].

mod config;
mod fields;
mod results;

use serde_json::Value;

use super::tolerance::Tolerance;
use crate::check::speed::Band;
use crate::report::{Check, CheckKind, Finding, Subject, Verdict};
use crate::spec::{Bands, Key, Problem, ToleranceKeys};
use crate::text::short;
use crate::value::{MetricKind, Notice, Remark};
pub use config::gated_fields;
pub use results::Results;
use results::{Figure, MEMORY, REQUEST_FIELDS, Request, THROUGHPUT};

const PREFILL_COUNT: &str = "lifetime_prefill_token_count";

/// These are gated only when they are named.
const FURTHER_REQUEST_FIELDS: [&str; 5] = [
    "prompt_logprobs",
    "generated_logprobs",
    "top_n_logprobs",
    "prompt_top_n_logprobs",
    "generated_top_n_logprobs",
];

/// Every field that can be gated.
pub fn metrics() -> Vec<&'static str> {
    [&REQUEST_FIELDS[..], &[THROUGHPUT, MEMORY], &FURTHER_REQUEST_FIELDS, &[PREFILL_COUNT]].concat()
}

/// What comparing a golden file with a current one found.
pub struct Comparison {
    pub checks: Vec<Check>,
    pub notices: Vec<Notice>,
    /// The fields to compare. If none is named, they are all that the golden has.
    metrics: Vec<String>,
}

impl Comparison {
    pub fn of(
        golden: &Results,
        current: &Results,
        metrics: &[String],
        allows_subset: bool,
        tolerance: &ToleranceKeys,
    ) -> Result<Self, Problem> {
        if let Some(name) = tolerance.task_keys().find(|name| *name != "logprobs") {
            let message = "no field is judged by it, only by `logprobs`, `throughput` and `memory`";
            return Err(Key::of(&["tolerance", name]).problem(message));
        }
        let logprobs = tolerance.for_task::<Tolerance>(&Key::of(&["tolerance"]))?.logprobs();
        let mut comparison =
            Self { checks: Vec::new(), notices: Vec::new(), metrics: metrics.into() };
        comparison.request_ids(golden, current, allows_subset);
        comparison.figures(golden, current, Bands::of(&[tolerance]));
        for (id, reference) in &golden.requests {
            if let Some(candidate) = current.requests.get(id) {
                comparison.request(id, reference, candidate, logprobs);
            }
        }
        comparison.counters(golden, current);
        comparison.absent_metrics();
        Ok(comparison)
    }

    fn is_asked(&self, field: &str) -> bool {
        if self.metrics.is_empty() {
            return !FURTHER_REQUEST_FIELDS.contains(&field) && field != PREFILL_COUNT;
        }
        self.metrics.iter().any(|metric| metric == field)
    }

    fn has_checked(&self, field: &str) -> bool {
        self.checks.iter().any(|check| check.kind.name() == field)
    }

    fn add(&mut self, field: &str, subject: Subject, finding: Finding) {
        self.checks.push(finding.into_check(CheckKind::Field(field.into()), subject));
    }

    /// The current requests must be the golden's, or some of them if a subset is allowed.
    fn request_ids(&mut self, golden: &Results, current: &Results, allows_subset: bool) {
        let extra = only_in(current, golden);
        let missing = only_in(golden, current);
        let [all, left] = [golden, current].map(|results| results.requests.len());
        let finding = if !extra.is_empty() {
            Finding::fail(format!("the golden has no request {}", extra.join(", ")))
        } else if !missing.is_empty() {
            let remark = Remark::RequestsLeftOut { ids: missing.join(", "), left, all };
            let message = remark.to_string();
            if left == 0 {
                Finding::fail(message)
            } else if allows_subset {
                self.notices.push(remark.into());
                Finding::new(Verdict::Skipped, message)
            } else {
                Finding::fail(message + "; if that is meant, add --subset")
            }
        } else {
            return;
        };
        self.add("requests", Subject::Run, finding.values(all, left));
    }

    fn figures(&mut self, golden: &Results, current: &Results, bands: Bands) {
        for (&name, &reference) in &golden.figures {
            if self.is_asked(name) {
                let kind = if name == THROUGHPUT { MetricKind::Speed } else { MetricKind::Size };
                let candidate = current.figures.get(name).copied();
                let band = Band::around_golden(kind, bands);
                self.add(name, Subject::Run, compare_figure(name, reference, candidate, band));
            }
        }
    }

    fn request(&mut self, id: &str, reference: &Request, candidate: &Request, tolerance: f64) {
        let all_fields = REQUEST_FIELDS.into_iter().chain(FURTHER_REQUEST_FIELDS);
        let asked: Vec<_> = all_fields.filter(|field| self.is_asked(field)).collect();
        if asked.is_empty() {
            return;
        }
        let subject = Subject::Request(format!("request {id}"));
        let checks_before = self.checks.len();
        for field in asked {
            if let Some(finding) = fields::compare(field, reference, candidate, tolerance) {
                self.add(field, subject.clone(), finding);
            }
        }
        if self.checks.len() == checks_before {
            let finding = Finding::fail("the golden has no field of it to compare");
            self.add("request", subject, finding);
        }
    }

    fn absent_metrics(&mut self) {
        let known = metrics();
        let has_compared = known.iter().any(|field| self.has_checked(field));
        for metric in self.metrics.clone() {
            if !known.contains(&metric.as_str()) {
                let message = format!("{metric} is to be gated, and runner has no rule for it");
                self.add(
                    &metric,
                    Subject::Run,
                    Finding::fail(message + ": name the others with --metrics"),
                );
            } else if !self.has_checked(&metric) {
                // Megatron-LM's test insists on these two, and passes over the others.
                let is_needed = !has_compared || [MEMORY, PREFILL_COUNT].contains(&metric.as_str());
                let verdict = if is_needed { Verdict::Fail } else { Verdict::Skipped };
                let message = format!("{metric} is to be gated, and there was none to compare");
                self.add(&metric, Subject::Run, Finding::new(verdict, message));
            }
        }
    }

    fn counters(&mut self, golden: &Results, current: &Results) {
        for (name, reference) in &golden.counters {
            let candidate = current.counters.get(name);
            let is_same = candidate == Some(reference);
            let candidate = candidate.map_or("none".into(), Value::to_string);
            if name == PREFILL_COUNT && self.is_asked(name) {
                let message = format!("expected {reference}, got {candidate}");
                self.add(name, Subject::Run, Finding::judged(is_same, message));
            } else if reference.is_number() && !is_same {
                let remark = Remark::CounterDiffers {
                    name: name.clone(),
                    expected: reference.to_string(),
                    actual: candidate,
                };
                self.notices.push(remark.into());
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
