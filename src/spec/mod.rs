//! TOML to a validated [`Spec`].
//!
//! Only the keys common to every spec get types here. Models and inputs stay tables, because
//! they hold placeholders until the matrix is expanded; see [`Keys`].

mod checks;
mod document;
mod excerpt;
mod key;
mod keys;
mod overrides;
pub mod placeholder;
mod references;
mod report;
mod run;
mod source;
mod tolerance;
mod validate;

use std::collections::HashSet;
use std::num::NonZeroUsize;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::value::{DoubtName, Label};

pub use checks::{BaseKeys, ChooseKeys, GoldenCheck, GoldenKeys, Limit, Parity};
pub use document::{Document, Invalid};
pub use key::{Key, Problem};
pub use keys::{ByName, Keys, Text};
pub use overrides::Override;
pub use report::{ReportKeys, Update};
pub use run::{Counts, Pin, Run, RunKeys, Schedule, Span, Timed};
pub use source::{
    Form, ModelForm, NativeLibrary, Sample, Source, VARIABLE_PATTERN, Want, expand, expand_with,
};
pub use tolerance::{Bands, ToleranceKeys};

pub use crate::value::Table;

pub const MAX_THREADS: usize = 4096;

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(title = "runner spec")]
pub struct Spec {
    /// the version of the spec format
    #[schemars(extend("const" = 1))]
    #[serde(rename = "format")]
    _format: Option<u32>,
    /// names the report; by default the file's stem
    #[serde(default)]
    #[schemars(length(min = 1))]
    pub name: String,
    /// shown in the report
    #[serde(rename = "description")]
    _description: Option<String>,
    /// what is measured, such as "infer"
    pub task: String,
    /// the model that others are compared with; by default the first
    #[serde(default)]
    pub baseline: String,
    #[serde(default)]
    pub run: RunKeys,
    #[serde(default)]
    pub matrix: Matrix,
    /// a table such as [models.cpu] for each model
    #[schemars(extend("minProperties" = 1))]
    pub models: IndexMap<String, Table>,
    /// a table such as [inputs.photo] for each input
    #[schemars(extend("minProperties" = 1))]
    pub inputs: IndexMap<String, Table>,
    #[serde(default)]
    pub tolerance: ToleranceKeys,
    #[serde(default)]
    pub parity: Vec<Parity>,
    #[serde(default)]
    pub limit: Vec<Limit>,
    /// finds the best model and settings that the limits and parities allow
    pub choose: Option<ChooseKeys>,
    pub golden: Option<GoldenKeys>,
    /// how `--base` holds a model against its older revision
    pub base: Option<BaseKeys>,
    /// the doubts that are meant, and so withhold no verdict
    #[serde(default)]
    pub accept: Vec<DoubtName>,
    #[serde(default)]
    pub report: ReportKeys,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Matrix {
    /// a list of thread counts, or "powers-of-two" up to the usable cores
    pub threads: Option<Threads>,
    /// cells to drop, each by `model`, `input` and axis values
    #[serde(default)]
    #[schemars(extend("items" = { "type": "object", "minProperties": 1 }))]
    pub exclude: Vec<Table>,
    #[serde(flatten)]
    pub axes: IndexMap<String, Axis>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(extend("minItems" = 1, "uniqueItems" = true, "items" = { "type": ["string", "number", "boolean", "array", "object"] }))]
pub struct Axis(pub Vec<Value>);

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of whole numbers")]
pub enum Threads {
    Counts(
        #[schemars(length(min = 1), inner(range(max = MAX_THREADS)), extend("uniqueItems" = true))]
        Vec<NonZeroUsize>,
    ),
    Rule(ThreadRule),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ThreadRule {
    PowersOfTwo,
}

/// The keys that every model takes, whatever its backend.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ModelKeys {
    /// what does the work, such as "tflite"
    pub backend: String,
    /// the model always runs with this many, whatever the matrix lists
    #[schemars(range(max = MAX_THREADS))]
    pub threads: Option<NonZeroUsize>,
    /// environment variables for its build and its workers; their values never reach a report
    #[serde(default)]
    pub env: IndexMap<String, Text>,
    /// the command that makes its files, run with no shell in the spec's folder
    #[schemars(length(min = 1))]
    pub build: Option<Vec<Text>>,
    /// how long `build` may take; by default an hour
    pub build_timeout: Option<Span>,
    /// the inputs that it runs on; by default all
    #[schemars(length(min = 1))]
    #[serde(rename = "inputs")]
    _inputs: Option<Vec<String>>,
    /// overrides [run] for this model
    #[serde(default)]
    pub run: RunKeys,
    /// shown when its file is missing
    pub hint: Option<String>,
    /// skip it, with the reason, when its file, library or device is missing
    #[serde(default)]
    pub optional: bool,
    /// `false` leaves it out of the goldens
    pub golden: Option<bool>,
    /// overrides [tolerance] for its goldens
    #[serde(default)]
    pub tolerance: ToleranceKeys,
}

impl Spec {
    /// The tolerance tables of one `[[parity]]`, its own first, each with its key.
    pub fn parity_tolerances(&self, index: usize) -> [(&ToleranceKeys, Key); 2] {
        let home = Key::of(&["parity", &index.to_string(), "tolerance"]);
        [(&self.parity[index].tolerance, home), (&self.tolerance, Key::of(&["tolerance"]))]
    }

    /// Holds the numbers that placeholders stand for against the schema's bounds.
    pub fn check_filled<'a>(
        document: &Document,
        cells: impl Iterator<Item = &'a Label>,
        schema: &Value,
    ) -> Result<(), Invalid> {
        let root = &document.root;
        let task = root["task"].as_str().unwrap_or_default();
        let mut seen = HashSet::new();
        let mut filled = Vec::new();
        for Label { model, input, axes, .. } in cells {
            // It is enough to try each value of each axis once.
            let numbers =
                axes.iter().filter(|(axis, value)| *axis != "threads" && !value.is_string());
            let new = numbers.filter(|(axis, value)| seen.insert((model, input, *axis, *value)));
            if new.count() > 0 {
                let tables = json!({
                    "task": task,
                    task: root.get(task).unwrap_or(&json!({})),
                    "models": { model: root["models"][model] },
                    "inputs": { input: root["inputs"][input] },
                });
                filled.push(placeholder::fill(&tables, axes));
            }
        }
        let problems = validate::broken_bounds(&filled, schema);
        if problems.is_empty() { Ok(()) } else { Err(document.invalid(problems)) }
    }

    /// Holds a document against the spec's `schema`, which the tasks and backends decide, and
    /// reads it.
    pub fn from_document(document: &Document, schema: &Value) -> Result<Self, Invalid> {
        let root = &document.root;
        if root["format"].as_u64().is_some_and(|format| format > 1) {
            let problem =
                Key::of(&["format"]).problem(format!("this spec is of format {}", root["format"]));
            return Err(document.invalid([problem.help("this runner reads format 1: upgrade it")]));
        }
        let mut problems = [validate::problems(root, schema), references::problems(root)].concat();
        if problems.is_empty() {
            // The schema does not look into a table that takes any key, such as `options`.
            problems = validate::lost_numbers(&Key::default(), root);
        }
        if !problems.is_empty() {
            return Err(document.invalid(problems));
        }
        let mut spec: Self =
            keys::parse(root, Key::of).map_err(|problem| document.invalid([problem]))?;
        if spec.name.is_empty() {
            spec.name = document.path.file_stem().unwrap_or_default().to_string_lossy().into();
        }
        if spec.baseline.is_empty() {
            spec.baseline = spec.models.keys().next().cloned().unwrap_or_default();
        }
        Ok(spec)
    }
}
