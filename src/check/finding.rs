//! A verdict and its evidence, before it is filed under a cell.

use indexmap::IndexMap;
use serde_json::Value;

use crate::report::{Check, Verdict};

#[derive(Clone, Debug)]
pub struct Finding {
    pub verdict: Verdict,
    pub message: String,
    pub expected: Value,
    pub actual: Value,
    pub details: IndexMap<String, Value>,
}

impl Finding {
    pub fn new(verdict: Verdict, message: impl Into<String>) -> Self {
        Self {
            verdict,
            message: message.into(),
            expected: Value::Null,
            actual: Value::Null,
            details: IndexMap::new(),
        }
    }

    pub fn fail(message: impl Into<String>) -> Self {
        Self::new(Verdict::Fail, message)
    }

    pub fn judged(passed: bool, message: impl Into<String>) -> Self {
        Self::new(if passed { Verdict::Pass } else { Verdict::Fail }, message)
    }

    pub fn values(self, expected: impl Into<Value>, actual: impl Into<Value>) -> Self {
        Self { expected: expected.into(), actual: actual.into(), ..self }
    }

    pub fn detail(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.details.insert(name.into(), value.into());
        self
    }

    pub fn prefixed(self, prefix: &str) -> Self {
        Self { message: format!("{prefix}{}", self.message), ..self }
    }

    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Pass
    }

    /// The first of the gravest findings.
    pub fn worst(findings: impl IntoIterator<Item = Self>) -> Self {
        let worst = findings
            .into_iter()
            .reduce(|worst, next| if next.verdict > worst.verdict { next } else { worst });
        worst.unwrap_or_else(|| Self::fail("there was nothing to compare"))
    }

    /// One finding that passes only if all do. It tells of every failure, or else of all.
    pub fn joined(findings: Vec<Self>) -> Self {
        let worst = Self::worst(findings.iter().cloned());
        let told = findings.iter().filter(|finding| finding.verdict == worst.verdict);
        let messages: Vec<&str> = told.map(|finding| finding.message.as_str()).collect();
        if messages.is_empty() { worst } else { Self { message: messages.join("\n"), ..worst } }
    }

    pub fn into_check(self, kind: &str, cell: &str, reference: Option<&str>) -> Check {
        let Self { verdict, message, expected, actual, details } = self;
        Check {
            kind: kind.into(),
            cell: cell.into(),
            verdict,
            expected,
            actual,
            message,
            reference: reference.map(Into::into),
            details,
        }
    }
}

/// Four significant digits, without trailing zeros.
pub fn short(value: f64) -> String {
    let rounded = format!("{value:.3e}").parse().unwrap_or(value);
    crate::value::Real(if value.abs() >= 1e4 { value.round() } else { rounded }).to_string()
}
