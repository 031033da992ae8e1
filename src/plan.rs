//! Expands a spec's matrix into cells. Start at [`cells`].

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::Value;

use crate::spec::{
    Document, Key, Keys, MAX_THREADS, ModelKeys, Problem, Run, Spec, ThreadRule, Threads,
    placeholder,
};
use crate::value::{Axes, Label};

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

/// The cells in the spec's order: by model, then input, then each axis as written.
pub fn cells(spec: &Spec, document: &Document, cores: usize) -> Result<Vec<Cell>, Vec<Problem>> {
    let matrix = Key::of(&["matrix"]);
    let axes = axes(spec, document, cores);
    let (mut cells, mut problems, mut ids, mut expanded) =
        (Vec::new(), Vec::new(), HashSet::new(), 0_usize);
    let mut bytes = 0_usize;
    for (model, input, keys) in pairs(spec, document) {
        let pinned = keys.table().contains_key("threads");
        let used: Vec<(&str, &[Value])> = axes
            .iter()
            .filter(|(name, _)| **name == "threads" || keys.uses(name))
            .map(|(&name, values)| {
                (name, if pinned && name == "threads" { &values[..1] } else { &values[..] })
            })
            .collect();
        let count =
            used.iter().fold(1_usize, |count, (_, values)| count.saturating_mul(values.len()));
        expanded = expanded.saturating_add(count);
        if expanded > MAX_CELLS {
            let problem = matrix.problem(format!("the matrix has more than {MAX_CELLS} cells"));
            return Err(vec![problem.help("split the spec, or drop values from an axis")]);
        }
        bytes = bytes.saturating_add(count.saturating_mul(filled_size(&keys, &used)));
        if bytes > MAX_EXPANDED_BYTES {
            let problem = matrix.problem(format!(
                "the matrix expands to more than {} MiB",
                MAX_EXPANDED_BYTES >> 20
            ));
            return Err(vec![problem.help("keep long texts in files, or split the spec")]);
        }
        for index in 0..count {
            match cell(spec, model, input, &keys, combination(&used, index)) {
                Ok(cell)
                    if spec.matrix.exclude.iter().any(|selector| cell.label.matches(selector)) => {}
                Ok(cell) if ids.insert(cell.label.id.clone()) => cells.push(cell),
                Ok(cell) => problems.push(
                    Key::of(&["models", model])
                        .problem(format!("two cells would have the id `{}`", cell.label.id))
                        .help("rename a model or input, or make the axis values differ as text"),
                ),
                Err(problem) => problems.push(problem),
            }
        }
    }
    if problems.is_empty() { Ok(cells) } else { Err(problems) }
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

/// Each model with each of its inputs, and their merged keys.
fn pairs<'a>(
    spec: &'a Spec,
    document: &'a Document,
) -> impl Iterator<Item = (&'a str, &'a str, Keys)> {
    spec.models.iter().flat_map(move |(model, model_table)| {
        let chosen = model_table.get("inputs").and_then(Value::as_array);
        let inputs = spec.inputs.iter().filter(move |(input, _)| {
            chosen.is_none_or(|names| names.iter().any(|name| name == *input))
        });
        inputs.map(move |(input, input_table)| {
            let task = spec.task.to_string();
            let mut keys = Keys::for_input(Key::of(&["inputs", input]));
            if let Some(settings) = document.root[&task].as_object() {
                keys.overlay(&Key::of(&[&task]), settings);
            }
            keys.overlay(&Key::of(&["inputs", input]), input_table);
            keys.overlay(&Key::of(&["models", model]), model_table);
            (model.as_str(), input.as_str(), keys)
        })
    })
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

fn cell(
    spec: &Spec,
    name: &str,
    input: &str,
    unfilled: &Keys,
    mut axes: Axes,
) -> Result<Cell, Problem> {
    let mut keys = unfilled.fill(&axes);
    let mut model: ModelKeys = keys.parse()?;
    if let Some(threads) = model.threads {
        if threads.get() > MAX_THREADS {
            return Err(keys
                .key(&["threads"])
                .problem(format!("`threads` must be at most {MAX_THREADS}")));
        }
        // `{{ threads }}` in a pinned model means its own count.
        axes.insert("threads".into(), threads.get().into());
        keys = unfilled.fill(&axes);
        model = keys.parse()?;
    }
    Ok(Cell {
        label: Label::new(name, input, axes, model.threads.is_some()),
        run: Run::new(spec.task, &spec.run, &model.run),
        model,
        keys,
    })
}

/// `--shard K/N`.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub fn parse(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| {
            Some(Self { index: index.parse().ok()?, count: count.parse().ok()? })
        });
        numbers
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or("expected K/N with K from 1 to N, such as 2/3".into())
    }

    /// Which of so many cells are this shard's. Linked cells stay together, and each group, in
    /// order, goes to the shard that has the fewest cells so far.
    pub fn picks(self, cells: usize, links: impl IntoIterator<Item = (usize, usize)>) -> Vec<bool> {
        fn first_of(leads: &[usize], cell: usize) -> usize {
            std::iter::successors(Some(cell), |&cell| {
                Some(leads[cell]).filter(|&lead| lead != cell)
            })
            .last()
            .unwrap_or(cell)
        }
        let mut leads: Vec<usize> = (0..cells).collect();
        for (one, other) in links {
            let (one, other) = (first_of(&leads, one), first_of(&leads, other));
            leads[one.max(other)] = one.min(other);
        }
        let mut groups: IndexMap<usize, Vec<usize>> = IndexMap::new();
        (0..cells).for_each(|cell| groups.entry(first_of(&leads, cell)).or_default().push(cell));
        let (mut loads, mut picked) = (vec![0; self.count.min(cells)], vec![false; cells]);
        for group in groups.values() {
            let lightest = (0..loads.len()).min_by_key(|&shard| loads[shard]).unwrap_or(0);
            loads[lightest] += group.len();
            group.iter().for_each(|&cell| picked[cell] = lightest + 1 == self.index);
        }
        picked
    }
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
