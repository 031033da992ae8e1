//! Expands a spec's matrix into cells. Start at [`cells`].

mod pairs;
mod paths;
mod shard;

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use crate::spec::{
    Counts, Document, Key, Keys, MAX_THREADS, ModelKeys, Problem, Run, Spec, ThreadRule, Threads,
    placeholder,
};
use crate::value::{Axes, Label};
pub use pairs::{Pairing, Pairs, Reason, WorkIndex, twins};
pub use paths::PathNames;
pub use shard::{Shard, linked_groups};

const MAX_CELLS: usize = 100_000;
/// Of all cells' keys together, with their placeholders filled.
const MAX_EXPANDED_BYTES: usize = 256 << 20;

/// One model on one input, at one value of each axis that the pair uses.
#[derive(Clone, Debug)]
pub struct Cell {
    pub label: Label,
    pub model: ModelKeys,
    pub run: Run,
    /// Its task settings, input and model, with placeholders filled.
    pub keys: Keys,
}

pub struct Expansion {
    pub cells: Vec<Cell>,
    /// The place in `matrix.exclude` of each selector that dropped no cell.
    pub idle_excludes: Vec<usize>,
}

/// The cells in the spec's order: by model, then input, then each axis as written.
pub fn cells(
    spec: &Spec,
    document: &Document,
    defaults: Counts,
    cores: usize,
) -> Result<Expansion, Vec<Problem>> {
    let axes = axes(spec, document, cores);
    let mut cells = Vec::new();
    let mut problems = Vec::new();
    let mut ids = HashSet::new();
    let mut idle_excludes = (0..spec.matrix.exclude.len()).collect_vec();
    let mut size = Size::default();
    for pair in models_with_inputs(spec, document) {
        let used = pair.used_axes(&axes);
        let count =
            used.iter().fold(1_usize, |count, (_, values)| count.saturating_mul(values.len()));
        size.add(count, filled_size(&pair.keys, &used)).map_err(|problem| vec![problem])?;
        for index in 0..count {
            match pair.cell(spec, defaults, combination(&used, index)) {
                Ok(cell)
                    if spec.matrix.exclude.iter().any(|selector| cell.label.matches(selector)) =>
                {
                    idle_excludes.retain(|&at| !cell.label.matches(&spec.matrix.exclude[at]));
                }
                Ok(cell) if ids.insert(cell.label.id.clone()) => cells.push(cell),
                Ok(cell) => problems.push(doubled_id(&cell.label)),
                Err(problem) => problems.push(problem),
            }
        }
    }
    if problems.is_empty() { Ok(Expansion { cells, idle_excludes }) } else { Err(problems) }
}

fn doubled_id(label: &Label) -> Problem {
    Key::of(&["models", &label.model])
        .problem(format!("two cells would have the id `{}`", label.id))
        .help("rename a model or input, or make the axis values differ as text")
}

/// How far the matrix has expanded, counted before any cell is made.
#[derive(Default)]
struct Size {
    cells: usize,
    bytes: usize,
}

impl Size {
    fn add(&mut self, cells: usize, bytes_each: usize) -> Result<(), Problem> {
        let matrix = Key::of(&["matrix"]);
        self.cells = self.cells.saturating_add(cells);
        self.bytes = self.bytes.saturating_add(cells.saturating_mul(bytes_each));
        if self.cells > MAX_CELLS {
            let problem = matrix.problem(format!("the matrix has more than {MAX_CELLS} cells"));
            return Err(problem.help("split the spec, or drop values from an axis"));
        }
        if self.bytes > MAX_EXPANDED_BYTES {
            let most = MAX_EXPANDED_BYTES >> 20;
            let problem = matrix.problem(format!("the matrix expands to more than {most} MiB"));
            return Err(problem.help("keep long texts in files, or split the spec"));
        }
        Ok(())
    }
}

/// Every axis and its values, as the spec orders them.
fn axes<'a>(spec: &'a Spec, document: &Document, cores: usize) -> IndexMap<&'a str, Vec<Value>> {
    let threads = match &spec.matrix.threads {
        Some(Threads::Counts(counts)) => counts.iter().map(|count| count.get().into()).collect(),
        Some(Threads::Rule(ThreadRule::PowersOfTwo)) => {
            (0..=cores.ilog2()).map(|power| (1 << power).into()).collect()
        }
        None => vec![1.into()],
    };
    let free = spec.matrix.axes.iter().map(|(name, axis)| (name.as_str(), axis.0.clone()));
    let mut axes: IndexMap<_, _> = free.chain([("threads", threads)]).collect();
    let written: Vec<&String> =
        document.root["matrix"].as_object().into_iter().flat_map(|table| table.keys()).collect();
    axes.sort_by_cached_key(|name, _| {
        written.iter().position(|other| other == name).unwrap_or(usize::MAX)
    });
    axes
}

/// One model with one of its inputs.
struct ModelWithInput<'a> {
    model: &'a str,
    input: &'a str,
    /// Their merged keys, with the placeholders still in them.
    keys: Keys,
}

fn models_with_inputs<'a>(
    spec: &'a Spec,
    document: &'a Document,
) -> impl Iterator<Item = ModelWithInput<'a>> {
    let all = spec.models.iter().cartesian_product(&spec.inputs);
    all.filter_map(|((model, model_table), (input, input_table))| {
        let chosen = model_table.get("inputs").and_then(Value::as_array);
        if chosen.is_some_and(|names| !names.iter().any(|name| name == input)) {
            return None;
        }
        let mut keys = Keys::for_input(Key::of(&["inputs", input]));
        if let Some(settings) = document.root[&spec.task].as_object() {
            keys.overlay(&Key::of(&[&spec.task]), settings);
        }
        keys.overlay(&Key::of(&["inputs", input]), input_table);
        keys.overlay(&Key::of(&["models", model]), model_table);
        Some(ModelWithInput { model, input, keys })
    })
}

impl ModelWithInput<'_> {
    /// The axes along which the pair has cells. A model that sets `threads` has one along that.
    fn used_axes<'a>(
        &self,
        axes: &'a IndexMap<&'a str, Vec<Value>>,
    ) -> Vec<(&'a str, &'a [Value])> {
        let is_pinned = self.keys.table().contains_key("threads");
        let used = axes.iter().filter_map(|(&name, values)| match name {
            "threads" if is_pinned => Some((name, &values[..1])),
            "threads" => Some((name, &values[..])),
            _ => self.keys.uses(name).then_some((name, &values[..])),
        });
        used.collect()
    }

    fn cell(&self, spec: &Spec, defaults: Counts, mut axes: Axes) -> Result<Cell, Problem> {
        let mut keys = self.keys.fill(&axes);
        let mut model: ModelKeys = keys.parse()?;
        if let Some(threads) = model.threads {
            if threads.get() > MAX_THREADS {
                let message = format!("`threads` must be at most {MAX_THREADS}");
                return Err(keys.key(&["threads"]).problem(message));
            }
            // `{{ threads }}` in a model with fixed threads means its own count.
            axes.insert("threads".into(), threads.get().into());
            keys = self.keys.fill(&axes);
            model = keys.parse()?;
        }
        Ok(Cell {
            label: Label::new(self.model, self.input, axes, model.threads.is_some()),
            run: Run::new(defaults, &spec.run, &model.run),
            model,
            keys,
        })
    }
}

/// The most bytes that one cell's keys can have, without filling them.
fn filled_size(keys: &Keys, axes: &[(&str, &[Value])]) -> usize {
    let text = Value::from(keys.table().clone()).to_string();
    let longest =
        |values: &[Value]| values.iter().map(|value| value.to_string().len()).max().unwrap_or(0);
    let sizes: IndexMap<&str, usize> =
        axes.iter().map(|(name, values)| (*name, longest(values))).collect();
    text.len() + placeholder::names(&text).filter_map(|name| sizes.get(name)).sum::<usize>()
}

/// The `index`th combination of values, the last axis changing fastest.
fn combination(axes: &[(&str, &[Value])], mut index: usize) -> Axes {
    let mut chosen = Axes::new();
    for (name, values) in axes.iter().rev() {
        chosen.insert((*name).into(), values[index % values.len()].clone());
        index /= values.len();
    }
    chosen.reverse();
    chosen
}

/// Whether `--only` picks the cell: by its id, or by the start of it up to a slash.
pub fn picks(pattern: &str, label: &Label) -> Result<bool, glob::PatternError> {
    let id = &label.id;
    let mut starts = id.match_indices('/').map(|(at, _)| &id[..at]).chain([id.as_str()]);
    if starts.clone().any(|start| start == pattern) {
        return Ok(true);
    }
    let pattern = glob::Pattern::new(pattern)?;
    Ok(starts.any(|start| pattern.matches(start)))
}
