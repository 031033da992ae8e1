//! Reads one of Megatron-LM's inference result files. Start at [`Results`].

use std::path::Path;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::input::python_json;
use crate::value::{Real, Table, axis_text};
use crate::{files, stats};

pub const THROUGHPUT: &str = "throughput";
pub const MEMORY: &str = "mem-max-allocated-bytes";
pub const ROUTING: &str = "routing_indices";

/// These are gated wherever the golden has them, unless fields are named.
pub const REQUEST_FIELDS: [&str; 4] = ["generated_tokens", "logprobs", "generated_text", ROUTING];

/// Fields that mark an object as a request, although they are not compared.
const OTHER_REQUEST_FIELDS: [&str; 5] = ["input_prompt", "latency", "ttft", "tpot", "step_count"];

/// A gated figure's value, or why it has none.
pub type Figure = Result<f64, &'static str>;

#[derive(Default)]
pub struct Results {
    pub(super) requests: IndexMap<String, Request>,
    pub(super) figures: IndexMap<&'static str, Figure>,
    pub(super) counters: Table,
}

#[derive(Deserialize)]
pub struct Request {
    pub generated_tokens: Option<Vec<i64>>,
    pub logprobs: Option<Vec<Real>>,
    pub generated_text: Option<String>,
    #[serde(flatten)]
    pub others: Table,
}

impl Request {
    /// One of its other fields, unless that is null.
    pub fn other(&self, field: &str) -> Option<&Value> {
        self.others.get(field).filter(|value| !value.is_null())
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or a list of numbers")]
enum Series {
    One(Real),
    Each(Vec<Real>),
}

impl Results {
    pub fn read(path: &Path) -> Result<Self> {
        let text = quote_non_finite(&files::read_text(path, files::MAX_JSON_BYTES)?);
        Self::from_json(files::parse_json(path, &text)?)
            .with_context(|| format!("{} is not a Megatron-LM inference result", path.display()))
    }

    fn from_json(mut value: Value) -> Result<Self> {
        if let Value::String(inner) = &value {
            value = serde_json::from_str(&quote_non_finite(inner))
                .context("it is a string that holds no JSON")?;
        }
        let Value::Object(mut top) = value else { bail!("it is not an object") };
        let mut results = Self::default();
        for name in [THROUGHPUT, MEMORY] {
            if let Some(value) = top.shift_remove(name).filter(|value| !value.is_null()) {
                let series = Series::deserialize(value).with_context(|| format!("`{name}`"))?;
                results.figures.insert(name, figure(name, series));
            }
        }
        if REQUEST_FIELDS.iter().any(|&field| top.contains_key(field)) {
            let id = top.get("id").map_or("0".into(), axis_text);
            top = Table::from_iter([(id, top.into())]);
        }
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

    /// Whether it has nothing that could be compared.
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.figures.is_empty()
    }
}

fn is_request(value: &Value) -> bool {
    REQUEST_FIELDS.iter().chain(&OTHER_REQUEST_FIELDS).any(|field| value.get(field).is_some())
}

/// A counter or an empty object, which says nothing of what kind of file this is.
fn is_neutral(value: &Value) -> bool {
    value.is_number() || value.as_object().is_some_and(Table::is_empty)
}

fn quote_non_finite(text: &str) -> String {
    python_json::replace_non_finite(text, |bare| format!("\"{bare}\""))
}

/// A list's first entry is the warm-up. For memory alone, a single entry is kept.
fn figure(name: &str, series: Series) -> Figure {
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
